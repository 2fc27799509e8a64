//! A set of hosts, each with its level of preference, as a queue or a job lists them.

use std::sync::Arc;

use crate::ids::HostId;

/// Hosts in the order of their ids. Its size follows the hosts listed, not the cluster's size, and
/// copies share their memory.
#[derive(Clone, Default)]
pub(crate) struct HostList(Arc<[(HostId, u32)]>);

impl FromIterator<(HostId, u32)> for HostList {
    fn from_iter<I: IntoIterator<Item = (HostId, u32)>>(hosts: I) -> Self {
        let mut hosts: Vec<_> = hosts.into_iter().collect();
        hosts.sort_unstable();
        Self(hosts.into())
    }
}

/// Comparing two long lists would cost every class of a queue all the queue's hosts, so a long list
/// equals only its own copies.
impl PartialEq for HostList {
    fn eq(&self, other: &Self) -> bool {
        const LONGEST_COMPARED: usize = 64;
        Arc::ptr_eq(&self.0, &other.0)
            || (self.count() <= LONGEST_COMPARED && self.has_same_hosts_as(other))
    }
}

impl HostList {
    pub(crate) fn has_same_hosts_as(&self, other: &Self) -> bool {
        self.0 == other.0
    }

    /// A host's level of preference, or `None` if the host is not on the list.
    pub(crate) fn preference(&self, host: HostId) -> Option<u32> {
        // Most lists have no gaps, so the host's position can be guessed before searching.
        let (first, _) = self.0.first()?;
        let guess = host.index().checked_sub(first.index())?;
        if let Some((id, level)) = self.0.get(guess)
            && *id == host
        {
            return Some(*level);
        }
        let position = self.0.binary_search_by_key(&host, |(id, _)| *id).ok()?;
        Some(self.0[position].1)
    }

    pub(crate) fn contains(&self, host: HostId) -> bool {
        self.preference(host).is_some()
    }

    pub(crate) fn count(&self) -> usize {
        self.0.len()
    }

    pub(crate) fn ids(&self) -> impl Iterator<Item = HostId> {
        self.0.iter().map(|(id, _)| *id)
    }

    pub(crate) fn without(self, avoided: &[HostId]) -> Self {
        if avoided.is_empty() {
            return self;
        }
        Self(self.0.iter().filter(|(id, _)| !avoided.contains(id)).copied().collect())
    }

    /// The hosts that are also in `outer`. They take their preferences from `outer`, unless this
    /// list states any of its own.
    pub(crate) fn within(&self, outer: &Self) -> Self {
        let has_own_preferences = self.0.iter().any(|(_, level)| *level > 0);
        let mut shared = Vec::new();
        for &(id, own_level) in self.0.iter() {
            if let Some(outer_level) = outer.preference(id) {
                shared.push((id, if has_own_preferences { own_level } else { outer_level }));
            }
        }
        Self(shared.into())
    }
}
