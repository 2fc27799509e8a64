//! Keeps count of what some hosts could give one job, while what they have available changes.
//!
//! A search through time, or through victims, changes one host at a step. The count says in
//! constant time whether the job may fit yet, so the search lays the job out only once.

use std::collections::BTreeMap;

use super::{allocate, place, slots_that_fit};
use crate::{
    cluster::{Placement, ResolvedRequest, Resources},
    ids::HostId,
};

/// What some hosts could give a job.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Tally {
    /// The hosts that could give the job its smallest allocation.
    hosts: u64,
    /// For a job whose `span[]` fixes its layout, the hosts that could give its larger allocation.
    /// For any other job, slots in whole blocks.
    units: u64,
}

impl Tally {
    fn of_host(request: &ResolvedRequest, available: &Resources) -> Self {
        if allocate(request, available, request.smallest_allocation()).is_err() {
            return Self::default();
        }
        let units = match request.tiles() {
            Some([_, smaller]) if smaller.is_empty() => 1,
            Some([larger, _]) => allocate(request, available, larger.slots).is_ok().into(),
            None => slots_that_fit(request, available, request.slots()).into(),
        };
        Self { hosts: 1, units }
    }

    pub(crate) fn is_empty(self) -> bool {
        self.hosts == 0
    }

    pub(crate) fn add(&mut self, other: Self) {
        self.hosts += other.hosts;
        self.units += other.units;
    }

    /// Whether the job may fit. It does fit, unless its last block is a short one.
    pub(crate) fn may_suffice(self, request: &ResolvedRequest) -> bool {
        let units = match request.tiles() {
            Some([larger, _]) => larger.hosts,
            None => request.slots() - request.slots() % request.block(),
        };
        self.units >= units.into() && self.hosts >= request.fewest_hosts().into()
    }
}

/// The hosts that could give one job something, each with what it has available.
#[derive(Default)]
pub(crate) struct Supply {
    hosts: BTreeMap<HostId, (Tally, Resources)>,
    total: Tally,
}

impl Supply {
    /// Notes what a host now has available, and returns what it could give the job.
    pub(crate) fn set(
        &mut self,
        request: &ResolvedRequest,
        id: HostId,
        available: Resources,
    ) -> Tally {
        self.remove(id);
        let tally = Tally::of_host(request, &available);
        if !tally.is_empty() {
            self.total.add(tally);
            self.hosts.insert(id, (tally, available));
        }
        tally
    }

    pub(crate) fn remove(&mut self, id: HostId) {
        if let Some((tally, _)) = self.hosts.remove(&id) {
            self.total.hosts -= tally.hosts;
            self.total.units -= tally.units;
        }
    }

    pub(crate) fn may_suffice(&self, request: &ResolvedRequest) -> bool {
        self.total.may_suffice(request)
    }

    /// The hosts, in the order of their ids.
    pub(crate) fn hosts(&self) -> impl Iterator<Item = (HostId, &Resources)> {
        self.hosts.iter().map(|(id, (_, available))| (*id, available))
    }

    /// Places the job on the hosts with the lowest ids.
    pub(crate) fn place(&self, request: &ResolvedRequest) -> Option<Placement> {
        if !self.may_suffice(request) {
            return None;
        }
        place(request, self.hosts())
    }
}
