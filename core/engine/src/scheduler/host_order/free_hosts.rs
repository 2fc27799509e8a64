//! Indexes of hosts that have a free slot, in which a search skips the hosts that are too small.

use crate::{
    cluster::Hosts,
    ids::HostId,
    policy::MAX_HOST_KEYS,
    scheduler::{
        host_changes::{HostChanges, LogPosition},
        sorted_set::{ChunkedSortedSet, Item},
        summary::{CapacitySummary, RequestSummary},
    },
};

/// The sort keys that a host-order policy gives one host, and then the host's position in the
/// configuration. The smallest go first.
pub(in crate::scheduler) type HostKeys = [u64; MAX_HOST_KEYS + 1];

#[derive(Clone)]
struct FreeHost {
    keys: HostKeys,
    id: HostId,
    capacity: CapacitySummary,
}

impl Item for FreeHost {
    type Key = (HostKeys, HostId);
    type Summary = CapacitySummary;
    const CHUNK: usize = 32;

    fn key(&self) -> Self::Key {
        (self.keys, self.id)
    }

    fn add_to(&self, summary: &mut CapacitySummary) {
        summary.add(&self.capacity);
    }
}

/// Open hosts in the order of their keys.
#[derive(Default)]
pub(super) struct FreeHostIndex(ChunkedSortedSet<FreeHost>);

impl FreeHostIndex {
    /// Notes what a host has available now, or removes the host if it is not open.
    pub(super) fn update(&mut self, keys: HostKeys, id: HostId, hosts: &Hosts) {
        if hosts[id].is_open() {
            let capacity = CapacitySummary::of(hosts[id].resources.available());
            self.0.insert(FreeHost { keys, id, capacity });
        } else {
            self.remove(keys, id);
        }
    }

    pub(super) fn remove(&mut self, keys: HostKeys, id: HostId) {
        self.0.remove((keys, id));
    }

    /// The hosts that may be able to give such a request its smallest allocation, in order.
    pub(super) fn matching(&self, request: &RequestSummary) -> impl Iterator<Item = HostId> {
        self.0.search(None, |capacity| capacity.may_meet(request)).map(|host| host.id)
    }

    /// The summary of all the hosts, or `None` if there are none.
    fn capacity(&self) -> Option<CapacitySummary> {
        let mut chunks = self.0.summaries();
        let mut all = *chunks.next()?;
        for chunk in chunks {
            all.add(chunk);
        }
        Some(all)
    }
}

/// The hosts that have gained resources since the last pass. A class that did not fit then needs
/// at least one of them to fit now.
pub(in crate::scheduler) struct FreedHosts {
    /// The hosts, sorted.
    ids: Vec<HostId>,
    /// The freed hosts that still have a free slot.
    open: FreeHostIndex,
    capacity: Option<CapacitySummary>,
    /// How far `open` has followed the changes to hosts. It is built when it is first needed.
    followed_to: Option<LogPosition>,
    /// Whether `capacity` leaves out hosts that have been added.
    has_grown: bool,
}

impl FreedHosts {
    /// With more hosts than this, summing their capacity after every start would cost too much.
    pub(in crate::scheduler) const MAX_FOR_EXACT_CAPACITY: usize = 64;

    pub(in crate::scheduler) fn new(mut ids: Vec<HostId>) -> Self {
        ids.sort_unstable();
        ids.dedup();
        Self {
            ids,
            open: FreeHostIndex::default(),
            capacity: None,
            followed_to: None,
            has_grown: true,
        }
    }

    pub(in crate::scheduler) fn ids(&self) -> &[HostId] {
        &self.ids
    }

    /// Adds more hosts, which must be in the log of changes too.
    pub(in crate::scheduler) fn add(&mut self, more: &[HostId]) {
        self.ids.extend(more);
        self.ids.sort();
        self.ids.dedup();
        self.has_grown = true;
    }

    /// An upper bound on what the hosts have available, or `None` if they have nothing.
    ///
    /// For many hosts the bound is left stale until it has misled a search, and [`Self::matching`]
    /// then corrects it. Starts only lower the true value, so a stale bound never hides a job.
    pub(in crate::scheduler) fn capacity(
        &mut self,
        hosts: &Hosts,
        changes: &HostChanges,
    ) -> Option<CapacitySummary> {
        if std::mem::take(&mut self.has_grown) || self.ids.len() <= Self::MAX_FOR_EXACT_CAPACITY {
            self.catch_up(hosts, changes);
        }
        self.capacity
    }

    /// The hosts that may be able to give such a request its smallest allocation.
    pub(in crate::scheduler) fn matching(
        &mut self,
        request: &RequestSummary,
        hosts: &Hosts,
        changes: &HostChanges,
    ) -> impl Iterator<Item = HostId> {
        self.catch_up(hosts, changes);
        self.open.matching(request)
    }

    fn catch_up(&mut self, hosts: &Hosts, changes: &HostChanges) {
        let followed_to = self.followed_to.replace(changes.end());
        let mut changed = match followed_to.and_then(|position| changes.since(position)) {
            Some([]) => return,
            Some(changed) => changed.to_vec(),
            None => self.ids.clone(),
        };
        changed.sort_unstable();
        changed.dedup();
        for id in changed {
            if self.ids.binary_search(&id).is_ok() {
                hosts.count_evaluations(1);
                self.open.update(HostKeys::default(), id, hosts);
            }
        }
        self.capacity = self.open.capacity();
    }
}
