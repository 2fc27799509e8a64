//! Which hosts have changed lately. The scheduler's caches of hosts read this log to catch up, so
//! that a cache costs nothing while it is not being used.

use std::collections::BTreeSet;

use crate::{cluster::Hosts, ids::HostId};

/// A position in the log: how many changes there had been.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) struct LogPosition(u64);

pub(super) struct HostChanges {
    /// The host of each of the latest changes, oldest first.
    log: Vec<HostId>,
    /// How many changes have been trimmed from the front of the log.
    trimmed: u64,
    /// The hosts that may have gained resources since the last pass began.
    freed: BTreeSet<HostId>,
}

impl HostChanges {
    /// No pass has seen these hosts, so each one that takes jobs counts as freed.
    pub(super) fn new(hosts: &Hosts) -> Self {
        let mut changes = Self { log: Vec::new(), trimmed: 0, freed: BTreeSet::new() };
        changes.free_all(hosts);
        changes
    }

    pub(super) fn free_all(&mut self, hosts: &Hosts) {
        self.freed = hosts.iter().filter(|(_, host)| host.takes_jobs()).map(|(id, _)| id).collect();
    }

    pub(super) fn add(&mut self, changed: &[HostId], freed: &[HostId]) {
        self.log.extend(changed);
        self.freed.extend(freed);
    }

    pub(super) fn end(&self) -> LogPosition {
        LogPosition(self.trimmed + self.log.len() as u64)
    }

    /// The host of each change after a position, or `None` if some of those have been trimmed.
    pub(super) fn since(&self, LogPosition(position): LogPosition) -> Option<&[HostId]> {
        self.log.get(position.checked_sub(self.trimmed)? as usize..)
    }

    /// Keeps about as many changes as there are hosts. Catching up with more than that is no
    /// quicker than starting afresh.
    pub(super) fn trim(&mut self, hosts: usize) {
        if self.log.len() > 2 * hosts {
            let excess = self.log.len() - hosts;
            self.log.drain(..excess);
            self.trimmed += excess as u64;
        }
    }

    pub(super) fn has_freed(&self) -> bool {
        !self.freed.is_empty()
    }

    pub(super) fn take_freed(&mut self) -> Vec<HostId> {
        std::mem::take(&mut self.freed).into_iter().collect()
    }
}
