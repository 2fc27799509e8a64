//! What keeps a pending job from being eligible: a dependency, a begin time, or its array's limit.
//!
//! Jobs are not polled. When something changes, only the jobs that it may concern are marked dirty,
//! and `Transition::UpdateEligibility` then checks those.

use std::{
    collections::{BTreeMap, BTreeSet},
    ops::RangeInclusive,
};

use capstan_model::{Dependency, Job, JobId, JobRef, Phase, StateCounts, Timestamp};

use crate::dump::IndexDump;

/// For each job or array that a dependency names, the counts of its part that has ended.
pub type History = BTreeMap<JobRef, StateCounts>;

/// Why a pending job is not eligible.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) enum IneligibleReason {
    /// The job's dependency is not met. If it is lost, it never will be.
    Dependency { is_lost: bool },
    /// The job may not begin before this time.
    Begin(Timestamp),
    /// The job's array has this many elements running, which is its limit.
    ArrayLimit(u32),
}

/// A job or array that other jobs depend on.
#[derive(Default)]
struct Target {
    /// How many of its elements are in each state.
    counts: StateCounts,
    dependents: BTreeSet<JobRef>,
    /// The dependents that compare a count with a number, so that any change may concern them. The
    /// others care only for milestones, such as "all have ended".
    counting_dependents: BTreeSet<JobRef>,
}

/// What an array's limit on running elements needs to know.
#[derive(Default)]
struct Array {
    /// The elements that have started or are nominated.
    running: u32,
    /// The pending records that have a limit.
    pending: BTreeSet<JobRef>,
}

#[derive(Default)]
pub(crate) struct Eligibility {
    targets: BTreeMap<JobRef, Target>,
    /// The targets that may have no dependents left.
    maybe_unused: Vec<JobRef>,
    /// The targets whose counts have changed, each with the counts that its dependents last saw.
    changed_targets: BTreeMap<JobRef, StateCounts>,
    arrays: BTreeMap<JobId, Array>,
    /// The begin times that are still to come.
    begin_times: BTreeSet<(Timestamp, JobRef)>,
    /// The jobs whose eligibility may have changed.
    dirty: BTreeSet<JobRef>,
}

/// A job's dependency, which holds back only its first start.
fn dependency_of(job: &Job) -> Option<&Dependency> {
    if job.attempts > 0 { None } else { job.spec.dependency.as_ref() }
}

/// The targets whose counts include a job record: its whole submission, and each of its elements.
fn targets_including(job: &Job) -> [RangeInclusive<JobRef>; 2] {
    let JobRef { id, index } = job.reference;
    let whole = JobRef { id, index: None };
    let first = JobRef { id, index: index.or(Some(0)) };
    let last = JobRef { id, index: job.rest.last().or(first.index) };
    [whole..=whole, first..=last]
}

impl Eligibility {
    /// The first thing that holds back a pending job, if anything does.
    pub(crate) fn reason(&self, job: &Job, now: Timestamp) -> Option<IneligibleReason> {
        if let Some(dependency) = dependency_of(job) {
            let counts = |name| self.targets.get(&name).map(|it| it.counts).unwrap_or_default();
            match dependency.verdict(counts) {
                Some(true) => {}
                Some(false) => return Some(IneligibleReason::Dependency { is_lost: true }),
                None => return Some(IneligibleReason::Dependency { is_lost: false }),
            }
        }
        if let Some(begin) = job.spec.future_begin(now) {
            return Some(IneligibleReason::Begin(begin));
        }
        let limit = job.spec.array_limit?;
        let running = self.arrays.get(&job.reference.id).map_or(0, |array| array.running);
        (running >= limit).then_some(IneligibleReason::ArrayLimit(limit))
    }

    /// Whether any job that has yet to start depends on this submission.
    pub(crate) fn is_depended_on(&self, id: JobId) -> bool {
        self.targets.range(id.all()).next().is_some()
    }

    /// Whether any job's eligibility has to be checked again.
    pub(crate) fn is_dirty(&self) -> bool {
        !self.dirty.is_empty() || !self.changed_targets.is_empty()
    }

    pub(crate) fn next_begin_time(&self) -> Option<Timestamp> {
        self.begin_times.first().map(|(begin, _)| *begin)
    }

    /// Whether `Transition::UpdateEligibility` has anything to do.
    pub(crate) fn needs_update(&self, now: Timestamp) -> bool {
        self.is_dirty() || self.next_begin_time().is_some_and(|begin| begin <= now)
    }

    /// The ended part of each target.
    pub(super) fn history(&self) -> History {
        let ended = |counts| StateCounts { pending: 0, held: 0, running: 0, ..counts };
        self.targets.iter().map(|(name, target)| (*name, ended(target.counts))).collect()
    }

    /// Starts to follow a target from these counts, unless it is followed already.
    pub(super) fn follow(&mut self, name: JobRef, counts: impl FnOnce() -> StateCounts) {
        self.targets
            .entry(name)
            .or_insert_with(|| Target { counts: counts(), ..Target::default() });
        self.maybe_unused.push(name);
    }

    /// Notes that a job has entered its present state.
    pub(super) fn add(&mut self, job: &Job, now: Timestamp) {
        self.change_counts(job, StateCounts::add);
        match job.phase {
            Phase::Held | Phase::Pending => self.add_pending(job, now),
            Phase::Running(_) => self.add_running(job.reference),
            Phase::Ended(_) => {}
        }
    }

    /// Notes that a job is about to leave its present state.
    pub(super) fn remove(&mut self, job: &Job) {
        self.change_counts(job, StateCounts::remove);
        match job.phase {
            Phase::Held | Phase::Pending => self.remove_pending(job),
            Phase::Running(_) => self.remove_running(job.reference),
            Phase::Ended(_) => {}
        }
    }

    fn change_counts(&mut self, job: &Job, change: fn(&mut StateCounts, &Job, JobRef)) {
        for names in targets_including(job) {
            for (name, target) in self.targets.range_mut(names) {
                self.changed_targets.entry(*name).or_insert(target.counts);
                change(&mut target.counts, job, *name);
            }
        }
    }

    fn add_pending(&mut self, job: &Job, now: Timestamp) {
        let this = job.reference;
        if let Some(dependency) = dependency_of(job) {
            let is_counting = dependency.counts();
            for name in dependency.targets() {
                let target = self.touch_target(*name, this);
                target.dependents.insert(this);
                if is_counting {
                    target.counting_dependents.insert(this);
                }
            }
        }
        if let Some(begin) = job.spec.begin
            && now < begin
        {
            self.begin_times.insert((begin, this));
        }
        if job.spec.array_limit.is_some() {
            self.arrays.entry(this.id).or_default().pending.insert(this);
        }
    }

    fn remove_pending(&mut self, job: &Job) {
        let this = job.reference;
        for name in dependency_of(job).into_iter().flat_map(Dependency::targets) {
            let target = self.touch_target(*name, this);
            target.dependents.remove(&this);
            target.counting_dependents.remove(&this);
        }
        if let Some(begin) = job.spec.begin {
            self.begin_times.remove(&(begin, this));
        }
        if job.spec.array_limit.is_some() {
            self.arrays.entry(this.id).or_default().pending.remove(&this);
            self.drop_array_if_idle(this.id);
        }
    }

    /// A target that a dependent is joining or leaving.
    fn touch_target(&mut self, name: JobRef, dependent: JobRef) -> &mut Target {
        // The target's counts may yet return to what its other dependents last saw. This dependent
        // sees them in between, so it has to be checked again either way.
        if self.changed_targets.contains_key(&name) {
            self.dirty.insert(dependent);
        }
        self.maybe_unused.push(name);
        self.targets.entry(name).or_default()
    }

    /// Counts an element that has started, or is nominated, against its array's limit.
    pub(super) fn add_running(&mut self, job: JobRef) {
        if job.index.is_some() {
            let array = self.arrays.entry(job.id).or_default();
            array.running += 1;
            self.dirty.extend(&array.pending);
        }
    }

    pub(super) fn remove_running(&mut self, job: JobRef) {
        if job.index.is_some() {
            let array = self.arrays.entry(job.id).or_default();
            array.running -= 1;
            self.dirty.extend(&array.pending);
            self.drop_array_if_idle(job.id);
        }
    }

    fn drop_array_if_idle(&mut self, id: JobId) {
        if self.arrays.get(&id).is_some_and(|array| array.running == 0 && array.pending.is_empty())
        {
            self.arrays.remove(&id);
        }
    }

    pub(super) fn mark_begin_times_dirty(&mut self) {
        self.dirty.extend(self.begin_times.iter().map(|(_, job)| *job));
    }

    /// Takes the jobs whose eligibility has to be checked again.
    pub(super) fn take_dirty(&mut self, now: Timestamp) -> BTreeSet<JobRef> {
        while let Some(&(begin, job)) = self.begin_times.first()
            && begin <= now
        {
            self.begin_times.pop_first();
            self.dirty.insert(job);
        }
        for (name, last_seen) in std::mem::take(&mut self.changed_targets) {
            let Some(target) = self.targets.get(&name) else { continue };
            if target.counts.milestones() == last_seen.milestones() {
                self.dirty.extend(&target.counting_dependents);
            } else {
                self.dirty.extend(&target.dependents);
            }
        }
        std::mem::take(&mut self.dirty)
    }

    /// Stops following the targets that have no dependents.
    pub(super) fn sweep(&mut self) {
        for name in std::mem::take(&mut self.maybe_unused) {
            if self.targets.get(&name).is_some_and(|target| target.dependents.is_empty()) {
                self.targets.remove(&name);
            }
        }
    }

    pub(super) fn dump(&self, dump: &mut IndexDump) {
        for (name, Target { counts, dependents, counting_dependents }) in &self.targets {
            dump.add(format!("dependencies on {name}"), (counts, dependents, counting_dependents));
        }
        for (id, Array { running, pending }) in &self.arrays {
            dump.add(format!("array {id}: running, pending"), (running, pending));
        }
        dump.add("begin times".into(), &self.begin_times);
    }
}
