//! What one host, or the cluster-wide pool, has, how much of that is taken, and until when.

use super::{Hold, Resources, Timeline};
use crate::dump::IndexDump;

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
    /// A trial run is using the resources. They stay available, since it gives way to any other job.
    Trial,
}

/// The resources of a host or of the pool.
///
/// Only what is [`Commitment::Allocated`] must stay within the total. The other commitments may
/// overlap it, since they are claims on resources that a job has yet to leave.
#[derive(Debug, Clone, Default)]
pub(crate) struct HostResources {
    total: Resources,
    /// What is taken, indexed by [`Commitment`].
    taken: [Resources; 4],
    /// The total less all that is taken. Placement reads this so often that it is kept up to date.
    available: Resources,
    timeline: Timeline,
    /// Rises at every change, so that what was worked out from these resources can be seen to be stale.
    revision: u64,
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

    /// What is taken in any way but by trial runs.
    pub(crate) fn all_taken(&self) -> Resources {
        self.taken_up_to(Commitment::Reserved)
    }

    /// What no job is using, though it may be nominated or reserved.
    pub(crate) fn idle(&self) -> Resources {
        self.total.available_after(&self.in_use())
    }

    /// What jobs are using, in regular runs and in trial runs.
    pub(crate) fn in_use(&self) -> Resources {
        let mut in_use = self.allocated().clone();
        in_use.add(self.taken(Commitment::Trial));
        in_use
    }

    /// What a new trial run may take.
    pub(crate) fn available_for_trial(&self) -> Resources {
        self.total.available_after(&self.taken_up_to(Commitment::Trial))
    }

    pub(crate) fn timeline(&self) -> &Timeline {
        &self.timeline
    }

    pub(crate) fn revision(&self) -> u64 {
        self.revision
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

    /// Notes until when resources that have been taken are held.
    pub(super) fn add_hold(&mut self, hold: Hold, held: Resources) {
        self.timeline.add(hold, held);
    }

    pub(super) fn remove_hold(&mut self, hold: Hold) {
        self.timeline.remove(hold);
    }

    fn update_available(&mut self) {
        self.available = self.total.available_after(&self.all_taken());
        self.revision += 1;
    }

    pub(super) fn dump(&self, owner: &str, dump: &mut IndexDump) {
        dump.add(format!("{owner}: total"), self.total.without_zeros());
        dump.add(format!("{owner}: available"), self.available.without_zeros());
        for commitment in
            [Commitment::Allocated, Commitment::Nominated, Commitment::Reserved, Commitment::Trial]
        {
            dump.add(format!("{owner}: {commitment:?}"), self.taken(commitment).without_zeros());
        }
        self.timeline.dump(owner, dump);
    }
}
