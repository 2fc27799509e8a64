//! What keeps a pending job from being eligible: a dependency, a begin time, or its array's limit.
//!
//! Jobs are not polled. When something changes, only the jobs that it may concern are marked dirty,
//! and `Transition::UpdateEligibility` then checks those. Each kind of cause has an index of its own
//! in this folder, which says whom a change concerns.

mod alarms;
mod array_limits;
mod counterparts;
mod namesakes;
mod targets;

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use capstan_model::{
    Dependency, ElementStates, Facts, Job, JobId, JobRef, Phase, StateCounts, Timestamp,
};

use crate::dump::IndexDump;
use alarms::Alarms;
use array_limits::ArrayLimits;
pub(super) use counterparts::CounterpartChange;
use counterparts::Counterparts;
use namesakes::Namesakes;
use targets::Targets;

/// What has ended of the jobs that a dependency names. The engine knows only the rest.
#[derive(Debug, Clone, Default)]
pub struct History {
    /// For each job, array or element, the counts of its part that has ended.
    pub counts: BTreeMap<JobRef, StateCounts>,
    /// For each array that is named with `[*]`, its elements that have ended.
    pub elements: BTreeMap<JobId, Arc<ElementStates>>,
}

/// Why a pending job is not eligible.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) enum IneligibleReason {
    /// The job's dependency is not met. If it is lost, it never will be.
    Dependency { is_lost: bool },
    /// The job may not begin before this time.
    Begin(Timestamp),
    /// The job's array has this many elements running, which is its limit.
    ArrayLimit(u32),
    /// The job's array has a limit, and earlier elements that are like the job go first.
    EarlierElements,
}

/// The jobs whose eligibility may have changed.
type Dirty = BTreeSet<JobRef>;

#[derive(Default)]
pub(crate) struct Eligibility {
    targets: Targets,
    counterparts: Counterparts,
    namesakes: Namesakes,
    array_limits: ArrayLimits,
    alarms: Alarms,
    dirty: Dirty,
    /// The submission and the state of the record that was removed last. Its elements come back in
    /// one or more records, and those in the same state concern no dependent.
    last_removed: Option<(JobId, StateCounts)>,
}

/// The dependency that a job waits for. A dependency holds back only a job's first start, and a trial
/// run that was thrown away is none.
pub(super) fn dependency_of(job: &Job) -> Option<&Dependency> {
    if job.has_ever_started() || job.end().is_some() { None } else { job.spec.dependency.as_ref() }
}

/// The facts about one job's dependency.
struct FactsOf<'a> {
    job: &'a Job,
    eligibility: &'a Eligibility,
    now: Timestamp,
}

impl Facts for FactsOf<'_> {
    fn counts(&self, target: JobRef) -> StateCounts {
        self.eligibility.targets.counts(target)
    }

    fn counterpart(&self, array: JobId) -> StateCounts {
        self.eligibility.counterparts.state(self.job.reference, array).unwrap_or_default()
    }

    fn is_singleton(&self) -> bool {
        self.eligibility.namesakes.is_singleton(self.job)
    }

    fn now(&self) -> Timestamp {
        self.now
    }
}

impl Eligibility {
    /// The first thing that holds back a pending job, if anything does.
    pub(crate) fn reason(&self, job: &Job, now: Timestamp) -> Option<IneligibleReason> {
        self.reason_outside_array(job, now).or_else(|| self.array_limits.reason(job))
    }

    fn reason_outside_array(&self, job: &Job, now: Timestamp) -> Option<IneligibleReason> {
        if let Some(dependency) = dependency_of(job) {
            let verdict = dependency.verdict(&FactsOf { job, eligibility: self, now });
            if verdict != Some(true) {
                return Some(IneligibleReason::Dependency { is_lost: verdict.is_some() });
            }
        }
        job.spec.future_begin(now).map(IneligibleReason::Begin)
    }

    /// Whether any job that has yet to start depends on this submission.
    pub(crate) fn is_depended_on(&self, id: JobId) -> bool {
        self.targets.has_any_of(id) || self.counterparts.dependents(id).next().is_some()
    }

    /// Whether any job's eligibility has to be checked again.
    pub(crate) fn is_dirty(&self) -> bool {
        !self.dirty.is_empty() || self.targets.have_changed()
    }

    /// The next time at which a job's begin time comes, or a delay in its dependency ends.
    pub(crate) fn next_begin_time(&self) -> Option<Timestamp> {
        self.alarms.next()
    }

    /// Whether `Transition::UpdateEligibility` has anything to do.
    pub(crate) fn needs_update(&self, now: Timestamp) -> bool {
        self.is_dirty() || self.alarms.next().is_some_and(|alarm| alarm <= now)
    }

    /// The ended part of each job's [targets](Job::dependency_targets), as the store would give it.
    pub(super) fn history(&self) -> BTreeMap<JobRef, StateCounts> {
        let mut history = self.counterparts.history();
        history.extend(self.targets.history());
        history
    }

    /// Starts to follow a target from these counts, unless it is followed already.
    pub(super) fn follow(&mut self, name: JobRef, counts: impl FnOnce() -> StateCounts) {
        self.targets.follow(name, counts);
    }

    pub(super) fn counterparts(&mut self) -> &mut Counterparts {
        &mut self.counterparts
    }

    /// Notes that a job has entered its present state.
    pub(super) fn add(&mut self, job: &Job) {
        let state = StateCounts::of_one(job);
        self.targets.add_to_whole(job);
        if self.last_removed != Some((job.reference.id, state)) {
            self.targets.set_elements(job, state);
            self.counterparts.note_change(job, state);
        }
        if job.end().is_some() {
            return;
        }
        self.namesakes.add(job, &mut self.dirty);
        if job.run().is_some() {
            return self.add_started(job);
        }
        if let Some(dependency) = dependency_of(job) {
            self.targets.add_dependent(job.reference, dependency);
            self.counterparts.add_dependent(job.reference, dependency);
        }
        let spec = &job.spec;
        if spec.dependency.is_some() || spec.begin.is_some() || spec.array_limit.is_some() {
            self.dirty.insert(job.reference);
        }
    }

    /// Notes that a job is about to leave its present state.
    pub(super) fn remove(&mut self, job: &Job) {
        self.last_removed = Some((job.reference.id, StateCounts::of_one(job)));
        self.targets.remove_from_whole(job);
        if job.end().is_some() {
            return;
        }
        self.namesakes.remove(job, &mut self.dirty);
        if job.run().is_some() {
            return self.remove_started(job);
        }
        if let Some(dependency) = dependency_of(job) {
            self.targets.remove_dependent(job.reference, dependency);
            self.counterparts.remove_dependent(job.reference);
        }
        self.alarms.set(job.reference, None);
        self.array_limits.set_ready(job, false, &mut self.dirty);
    }

    /// Counts a job that has started, or is nominated, against its array's limit and its namesakes.
    pub(super) fn add_started(&mut self, job: &Job) {
        self.array_limits.add_started(job.reference, &mut self.dirty);
        self.namesakes.add_started(job, &mut self.dirty);
    }

    pub(super) fn remove_started(&mut self, job: &Job) {
        self.array_limits.remove_started(job.reference, &mut self.dirty);
        self.namesakes.remove_started(job, &mut self.dirty);
        if job.run().is_none() {
            // Nothing was checked while the job was nominated.
            self.dirty.insert(job.reference);
        }
    }

    /// Builds the index of names if a job is the first to need it. `jobs` has every job, with whether
    /// it has started or is nominated.
    pub(super) fn index_namesakes<'a>(&mut self, jobs: impl Iterator<Item = (&'a Job, bool)>) {
        self.namesakes.build_if_needed(jobs);
    }

    pub(super) fn mark_dirty(&mut self, job: JobRef) {
        self.dirty.insert(job);
    }

    pub(super) fn mark_begin_times_dirty(&mut self) {
        self.dirty.extend(self.alarms.jobs());
    }

    /// Takes the jobs whose eligibility has to be checked again. Each must be [reviewed](Self::review).
    pub(super) fn take_dirty(&mut self, now: Timestamp) -> BTreeSet<JobRef> {
        self.alarms.ring(now, &mut self.dirty);
        self.targets.notify_dependents(&mut self.dirty);
        std::mem::take(&mut self.dirty)
    }

    /// Sets the alarm of a pending or held job, and its place under its array's limit. Returns
    /// whether its dependency is lost.
    pub(super) fn review(&mut self, job: &Job, now: Timestamp) -> bool {
        let facts = FactsOf { job, eligibility: self, now };
        let delay_end = dependency_of(job).and_then(|dependency| dependency.next_delay_end(&facts));
        let begin = job.spec.begin.filter(|begin| now < *begin);
        self.alarms.set(job.reference, delay_end.into_iter().chain(begin).min());

        let reason = self.reason_outside_array(job, now);
        let is_ready = job.phase == Phase::Pending && reason.is_none();
        self.array_limits.set_ready(job, is_ready, &mut self.dirty);
        reason == Some(IneligibleReason::Dependency { is_lost: true })
    }

    /// Stops following the targets that have no dependents.
    pub(super) fn sweep(&mut self) {
        self.targets.sweep();
    }

    pub(super) fn dump(&self, dump: &mut IndexDump) {
        self.targets.dump(dump);
        self.counterparts.dump(dump);
        self.namesakes.dump(dump);
        self.array_limits.dump(dump);
        self.alarms.dump(dump);
    }
}
