//! What one host, or the cluster-wide pool, has, how much of that is taken, and until when.

use std::{collections::BTreeMap, time::Duration};

use capstan_model::{JobRef, Run, Timestamp};

use super::Resources;
use crate::dump::IndexDump;

/// How long a job with no run limit is assumed to run.
pub(crate) const UNLIMITED_RUN: Duration = Duration::from_secs(366 * 86_400);

/// The ways in which resources can be taken, from the strongest claim to the weakest.
#[derive(Debug, Clone, Copy)]
pub(crate) enum Commitment {
    /// A job is using the resources.
    Allocated,
    /// The resources are promised to a preemptor. Its victims may still be using them.
    Nominated,
    /// The resources are kept from new jobs: for a suspended job that is owed its slots, or by a
    /// slot reservation.
    Reserved,
}

/// When a running job reaches its run limit. Ordered by time, with the job as a tie-break.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct ExpectedEnd {
    at: Timestamp,
    job: JobRef,
}

impl ExpectedEnd {
    /// Stands for the end of a job that is suspended or terminating, which depends on the present time.
    const NOT_FIXED: Timestamp = Timestamp(u64::MAX);

    pub(super) fn of(job: JobRef, run: &Run) -> Self {
        if run.paused_since.is_some() || run.is_terminating() {
            return Self { at: Self::NOT_FIXED, job };
        }
        let run_limit = run.limits.run.unwrap_or(UNLIMITED_RUN);
        Self { at: run.started + run.paused_for + run.setup + run_limit, job }
    }

    /// The key that divides the jobs with a fixed end, which sort before it, from the others.
    fn first_not_fixed() -> Self {
        Self { at: Self::NOT_FIXED, job: JobRef::plain(0) }
    }
}

/// The resources of a host or of the pool.
///
/// Only what is [`Commitment::Allocated`] must stay within the total. The other commitments may
/// overlap it, since they are claims on resources that a job has yet to leave.
#[derive(Debug, Clone, Default)]
pub(crate) struct HostResources {
    total: Resources,
    /// What is taken, indexed by [`Commitment`].
    taken: [Resources; 3],
    /// The total less all that is taken. Placement reads this so often that it is kept up to date.
    available: Resources,
    /// All that each running job holds here, in the order of the jobs' ends.
    by_end: BTreeMap<ExpectedEnd, Resources>,
}

impl HostResources {
    pub(crate) fn total(&self) -> &Resources {
        &self.total
    }

    /// What a new job may take.
    pub(crate) fn available(&self) -> &Resources {
        &self.available
    }

    pub(crate) fn allocated(&self) -> &Resources {
        self.taken(Commitment::Allocated)
    }

    pub(crate) fn taken(&self, commitment: Commitment) -> &Resources {
        &self.taken[commitment as usize]
    }

    /// What is taken by this commitment and all stronger ones together.
    pub(crate) fn taken_up_to(&self, weakest: Commitment) -> Resources {
        let mut sum = Resources::default();
        for taken in &self.taken[..=weakest as usize] {
            sum.add(taken);
        }
        sum
    }

    /// What is taken in any way.
    pub(crate) fn all_taken(&self) -> Resources {
        self.taken_up_to(Commitment::Reserved)
    }

    /// What no job is using, though it may be nominated or reserved.
    pub(crate) fn idle(&self) -> Resources {
        self.total.available_after(self.allocated())
    }

    /// When each job whose run clock is going reaches its limit, earliest first, and what it holds.
    pub(crate) fn fixed_ends(&self) -> impl Iterator<Item = (Timestamp, &Resources)> {
        let fixed = self.by_end.range(..ExpectedEnd::first_not_fixed());
        fixed.map(|(end, resources)| (end.at, resources))
    }

    /// The suspended and terminating jobs, which have no fixed end, and what each holds.
    pub(crate) fn jobs_without_fixed_end(&self) -> impl Iterator<Item = (JobRef, &Resources)> {
        let others = self.by_end.range(ExpectedEnd::first_not_fixed()..);
        others.map(|(end, resources)| (end.job, resources))
    }

    pub(super) fn set_total(&mut self, total: Resources) {
        self.total = total;
        self.update_available();
    }

    pub(super) fn take(&mut self, commitment: Commitment, resources: &Resources) {
        self.taken[commitment as usize].add(resources);
        self.update_available();
    }

    pub(super) fn give_back(&mut self, commitment: Commitment, resources: &Resources) {
        self.taken[commitment as usize].subtract(resources);
        self.update_available();
    }

    pub(super) fn add_end(&mut self, end: ExpectedEnd, held: Resources) {
        self.by_end.insert(end, held);
    }

    pub(super) fn remove_end(&mut self, end: ExpectedEnd) {
        self.by_end.remove(&end);
    }

    fn update_available(&mut self) {
        self.available = self.total.available_after(&self.all_taken());
    }

    pub(super) fn dump(&self, owner: &str, dump: &mut IndexDump) {
        dump.add(format!("{owner}: total"), self.total.without_zeros());
        dump.add(format!("{owner}: available"), self.available.without_zeros());
        for commitment in [Commitment::Allocated, Commitment::Nominated, Commitment::Reserved] {
            dump.add(format!("{owner}: {commitment:?}"), self.taken(commitment).without_zeros());
        }
        for (ExpectedEnd { at, job }, held) in &self.by_end {
            dump.add(format!("{owner}: expected end of job {job}"), (at, held.without_zeros()));
        }
    }
}
