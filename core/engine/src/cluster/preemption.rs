//! Resources that are changing hands: promised to a preemptor, being left by a terminating job, or
//! owed to a suspended one.
//!
//! None of this is stored. Terminating and suspended jobs are known by their records. After a restart
//! a preemptor finds the resources that its victims are leaving, and is nominated for them again.

use std::collections::{BTreeMap, BTreeSet};

use capstan_model::{JobRef, Run};

use super::Placement;
use crate::dump::IndexDump;

/// What preemption does to a victim. The numbers are those of the policy contract.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum PreemptAction {
    /// The victim is frozen. It gives up its slots, and keeps its memory, GPUs and licences.
    Suspend = 0,
    /// The victim is killed, and goes back to its queue.
    Requeue = 1,
    /// The victim is killed, and ends.
    Cancel = 2,
}

#[derive(Default)]
pub(crate) struct PreemptionState {
    /// The placement that is promised to each preemptor.
    nominations: BTreeMap<JobRef, Placement>,
    /// The running jobs that have been told to stop, or have begun to leave their hosts.
    terminating: BTreeSet<JobRef>,
    /// The suspended jobs that have given up their slots: victims, and jobs between time slices.
    suspended: BTreeSet<JobRef>,
}

impl PreemptionState {
    pub(crate) fn nomination(&self, job: JobRef) -> Option<&Placement> {
        self.nominations.get(&job)
    }

    pub(crate) fn is_nominated(&self, job: JobRef) -> bool {
        self.nominations.contains_key(&job)
    }

    pub(crate) fn nominations(&self) -> impl Iterator<Item = (JobRef, &Placement)> {
        self.nominations.iter().map(|(job, placement)| (*job, placement))
    }

    pub(crate) fn terminating(&self) -> &BTreeSet<JobRef> {
        &self.terminating
    }

    pub(crate) fn suspended(&self) -> &BTreeSet<JobRef> {
        &self.suspended
    }

    pub(super) fn add_nomination(&mut self, job: JobRef, placement: Placement) {
        self.nominations.insert(job, placement);
    }

    pub(super) fn remove_nomination(&mut self, job: JobRef) -> Option<Placement> {
        self.nominations.remove(&job)
    }

    pub(super) fn add_run(&mut self, job: JobRef, run: &Run) {
        if let Some(jobs) = self.set_for(run) {
            jobs.insert(job);
        }
    }

    pub(super) fn remove_run(&mut self, job: JobRef, run: &Run) {
        if let Some(jobs) = self.set_for(run) {
            jobs.remove(&job);
        }
    }

    /// The set in which a job with this run belongs, if any.
    fn set_for(&mut self, run: &Run) -> Option<&mut BTreeSet<JobRef>> {
        if run.is_terminating() {
            Some(&mut self.terminating)
        } else if run.suspension.gives_up_slots() {
            Some(&mut self.suspended)
        } else {
            None
        }
    }

    pub(super) fn dump(&self, dump: &mut IndexDump) {
        dump.add("terminating jobs".into(), &self.terminating);
        dump.add("jobs that have given up their slots".into(), &self.suspended);
    }
}
