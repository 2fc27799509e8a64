//! The jobs, arrays and elements that dependencies name without `[*]`, and who depends on each.

use std::collections::{BTreeMap, BTreeSet};

use capstan_model::{Dependency, Job, JobId, JobRef, StateCounts};

use super::Dirty;
use crate::dump::IndexDump;

#[derive(Default)]
struct Target {
    /// How many of its elements are in each state.
    counts: StateCounts,
    dependents: BTreeSet<JobRef>,
    /// The dependents that compare a count with a number, so that any change may concern them. The
    /// others care only for milestones, such as "all have ended".
    counting_dependents: BTreeSet<JobRef>,
}

#[derive(Default)]
pub(super) struct Targets {
    by_name: BTreeMap<JobRef, Target>,
    /// The targets that may have no dependents left.
    maybe_unused: Vec<JobRef>,
    /// The targets whose counts have changed, each with the counts that its dependents last saw.
    changed: BTreeMap<JobRef, StateCounts>,
}

impl Targets {
    pub(super) fn counts(&self, name: JobRef) -> StateCounts {
        self.by_name.get(&name).map(|target| target.counts).unwrap_or_default()
    }

    /// Whether a submission, or any of its elements, is a target.
    pub(super) fn has_any_of(&self, id: JobId) -> bool {
        self.by_name.range(id.all()).next().is_some()
    }

    pub(super) fn have_changed(&self) -> bool {
        !self.changed.is_empty()
    }

    /// The ended part of each target.
    pub(super) fn history(&self) -> impl Iterator<Item = (JobRef, StateCounts)> {
        self.by_name.iter().map(|(name, target)| (*name, target.counts.ended()))
    }

    pub(super) fn follow(&mut self, name: JobRef, counts: impl FnOnce() -> StateCounts) {
        self.by_name
            .entry(name)
            .or_insert_with(|| Target { counts: counts(), ..Target::default() });
        self.maybe_unused.push(name);
    }

    /// Counts a record towards its whole submission.
    pub(super) fn add_to_whole(&mut self, job: &Job) {
        self.change_whole(job, StateCounts::add);
    }

    pub(super) fn remove_from_whole(&mut self, job: &Job) {
        self.change_whole(job, StateCounts::remove);
    }

    fn change_whole(&mut self, job: &Job, change: fn(&mut StateCounts, &Job, JobRef)) {
        let name = JobRef { index: None, ..job.reference };
        if let Some(target) = self.by_name.get_mut(&name) {
            self.changed.entry(name).or_insert(target.counts);
            change(&mut target.counts, job, name);
        }
    }

    /// Gives a new state to those of a record's elements that are targets.
    pub(super) fn set_elements(&mut self, job: &Job, state: StateCounts) {
        let first = job.reference;
        if first.index.is_none() {
            return;
        }
        let last = JobRef { index: job.rest.last().or(first.index), ..first };
        for (name, target) in self.by_name.range_mut(first..=last) {
            if job.covers(*name) {
                self.changed.entry(*name).or_insert(target.counts);
                target.counts = state;
            }
        }
    }

    pub(super) fn add_dependent(&mut self, job: JobRef, dependency: &Dependency) {
        let is_counting = dependency.counts();
        for name in dependency.unpaired_targets() {
            let target = self.by_name.entry(name).or_default();
            target.dependents.insert(job);
            if is_counting {
                target.counting_dependents.insert(job);
            }
        }
    }

    pub(super) fn remove_dependent(&mut self, job: JobRef, dependency: &Dependency) {
        for name in dependency.unpaired_targets() {
            let Some(target) = self.by_name.get_mut(&name) else { continue };
            target.dependents.remove(&job);
            target.counting_dependents.remove(&job);
            self.maybe_unused.push(name);
        }
    }

    /// Marks the dependents that the changes since the last call may concern.
    pub(super) fn notify_dependents(&mut self, dirty: &mut Dirty) {
        for (name, last_seen) in std::mem::take(&mut self.changed) {
            let Some(target) = self.by_name.get(&name) else { continue };
            if target.counts.milestones() == last_seen.milestones() {
                dirty.extend(&target.counting_dependents);
            } else {
                dirty.extend(&target.dependents);
            }
        }
    }

    /// Stops following the targets that have no dependents.
    pub(super) fn sweep(&mut self) {
        for name in std::mem::take(&mut self.maybe_unused) {
            if self.by_name.get(&name).is_some_and(|target| target.dependents.is_empty()) {
                self.by_name.remove(&name);
            }
        }
    }

    pub(super) fn dump(&self, dump: &mut IndexDump) {
        for (name, Target { counts, dependents, counting_dependents }) in &self.by_name {
            // A requeued job's start stays in the live counts until the job starts again.
            let (last_start, ..) = counts.milestones();
            let counts = StateCounts { last_start: last_start.unwrap_or_default(), ..*counts };
            dump.add(format!("dependencies on {name}"), (counts, dependents, counting_dependents));
        }
    }
}
