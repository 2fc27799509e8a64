//! Hosts that have room, in some order, such that those too small for a job are passed over unseen.

use crate::{
    policy::MAX_HOST_KEYS,
    state::{CapacitySummary, ChunkedSortedSet, HostId, Hosts, Item, RequestSummary},
};

const MANY: usize = 64;

pub(super) type Keys = [u64; MAX_HOST_KEYS];

#[derive(Clone)]
struct Opening(Keys, HostId, CapacitySummary);

impl Item for Opening {
    type Key = (Keys, HostId);
    type Summary = CapacitySummary;
    const RUN: usize = 32;

    fn key(&self) -> Self::Key {
        (self.0, self.1)
    }

    fn add_to(&self, most: &mut CapacitySummary) {
        most.add(&self.2);
    }
}

#[derive(Default)]
pub(super) struct FreeHostIndex(ChunkedSortedSet<Opening>);

impl FreeHostIndex {
    /// Notes what a host has free, or takes it out if it is not open.
    pub(super) fn put(&mut self, keys: Keys, id: HostId, hosts: &Hosts) {
        match hosts[id].is_open() {
            true => self.0.insert(Opening(keys, id, CapacitySummary::of(hosts[id].books.free()))),
            false => self.remove(keys, id),
        }
    }

    pub(super) fn remove(&mut self, keys: Keys, id: HostId) {
        self.0.remove((keys, id));
    }

    /// The hosts that may have a seat for this, in order.
    pub(super) fn suiting(&self, want: &RequestSummary) -> impl Iterator<Item = HostId> {
        self.0.search(None, |offer| offer.may_meet(want)).map(|opening| opening.1)
    }
}

/// The hosts that have gained room since the last pass. A class that did not fit then needs one of them.
#[derive(Default)]
pub(super) struct Freed {
    /// In order, and fixed once the turns have begun.
    pub(super) ids: Vec<HostId>,
    open: FreeHostIndex,
    offer: Option<CapacitySummary>,
    /// How far it has caught up with the changes to hosts.
    seen: Option<u64>,
}

impl Freed {
    /// No less than the most that they have free, if they have anything. Of many hosts it is brought
    /// up to date only when it has misled, by the search that then finds nothing.
    pub(super) fn offer(&mut self, hosts: &Hosts) -> Option<CapacitySummary> {
        if self.seen.is_some() && self.ids.len() > MANY { self.offer } else { self.catch_up(hosts) }
    }

    fn catch_up(&mut self, hosts: &Hosts) -> Option<CapacitySummary> {
        let changed = match self
            .seen
            .replace(hosts.change_count())
            .and_then(|seen| hosts.changes_since(seen))
        {
            Some([]) => return self.offer,
            Some(changed) => changed,
            None => {
                self.ids.sort_unstable();
                &self.ids
            }
        };
        let mut changed = changed.to_vec();
        changed.sort_unstable();
        changed.dedup();
        for id in changed.into_iter().filter(|id| self.ids.binary_search(id).is_ok()) {
            hosts.count_evaluations(1);
            self.open.put(Keys::default(), id, hosts);
        }
        self.offer = self.open.0.summaries().copied().reduce(|mut most, offer| {
            most.add(&offer);
            most
        });
        self.offer
    }

    pub(super) fn suiting(
        &mut self,
        want: &RequestSummary,
        hosts: &Hosts,
    ) -> impl Iterator<Item = HostId> {
        self.catch_up(hosts);
        self.open.suiting(want)
    }
}
