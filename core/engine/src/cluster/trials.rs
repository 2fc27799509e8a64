//! The jobs that are in a trial run.
//!
//! A trial run takes nothing from regular scheduling. Its resources stay available, it has no hold on
//! any timeline, and no limit counts it. So this index is the only way to find it.

use std::collections::{BTreeMap, BTreeSet};

use capstan_model::{JobRef, Run, Timestamp};

use super::{
    ResolvedRequest,
    limits::{self, LimitHolder},
};
use crate::dump::IndexDump;

#[derive(Default)]
pub(crate) struct Trials {
    /// Every trial run, with everyone whose limits it has to keep within.
    all: BTreeMap<JobRef, Vec<LimitHolder>>,
    /// The trial runs that have not been told to stop, by their ends and by those holders.
    by_end: BTreeSet<(Timestamp, JobRef)>,
    by_limit_holder: BTreeSet<(LimitHolder, JobRef)>,
}

impl Trials {
    pub(crate) fn is_empty(&self) -> bool {
        self.all.is_empty()
    }

    pub(crate) fn contains(&self, job: JobRef) -> bool {
        self.all.contains_key(&job)
    }

    pub(crate) fn jobs(&self) -> impl Iterator<Item = JobRef> {
        self.all.keys().copied()
    }

    /// The end and the job of the trial run whose time is up first.
    pub(crate) fn next_end(&self) -> Option<(Timestamp, JobRef)> {
        self.by_end.first().copied()
    }

    /// The trial runs that go on, and that a holder's limits would count.
    pub(crate) fn of_holder(&self, holder: LimitHolder) -> impl Iterator<Item = JobRef> {
        let from_first = self.by_limit_holder.range((holder.clone(), JobRef::plain(0))..);
        from_first.take_while(move |(other, _)| *other == holder).map(|(_, job)| *job)
    }

    pub(super) fn add(&mut self, job: JobRef, run: &Run, request: &ResolvedRequest) {
        let holders: Vec<_> = limits::holders_of(request).collect();
        if let Some(until) = run.trial_until
            && !run.is_terminating()
        {
            self.by_end.insert((until, job));
            self.by_limit_holder.extend(holders.iter().map(|holder| (holder.clone(), job)));
        }
        self.all.insert(job, holders);
    }

    pub(super) fn remove(&mut self, job: JobRef, run: &Run) {
        self.by_end.remove(&(run.trial_until.unwrap_or_default(), job));
        for holder in self.all.remove(&job).unwrap_or_default() {
            self.by_limit_holder.remove(&(holder, job));
        }
    }

    pub(super) fn dump(&self, dump: &mut IndexDump) {
        dump.add("trial runs".into(), (self.all.keys(), &self.by_end, self.by_limit_holder.len()));
    }
}
