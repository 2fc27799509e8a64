//! Some of the hosts, each with its level of preference.

use std::sync::Arc;

use super::HostId;

/// In the order of their ids. It costs what it lists, however many hosts there are.
#[derive(Clone, Default)]
pub(crate) struct HostList(Arc<[(u32, u32)]>);

impl FromIterator<(HostId, u32)> for HostList {
    fn from_iter<I: IntoIterator<Item = (HostId, u32)>>(hosts: I) -> Self {
        let mut hosts: Vec<_> = hosts.into_iter().map(|(id, level)| (id as u32, level)).collect();
        hosts.sort_unstable();
        Self(hosts.into())
    }
}

impl HostList {
    /// `None` if the host is not on the list.
    pub(crate) fn level(&self, host: HostId) -> Option<u32> {
        let host = u32::try_from(host).ok()?;
        // Most lists have no gaps.
        let guess = self.0.get(host.checked_sub(self.0.first()?.0)? as usize);
        let search = || self.0.get(self.0.binary_search_by_key(&host, |it| it.0).ok()?);
        guess.filter(|it| it.0 == host).or_else(search).map(|it| it.1)
    }

    pub(crate) fn ids(&self) -> impl ExactSizeIterator<Item = HostId> {
        self.0.iter().map(|it| it.0 as HostId)
    }

    pub(crate) fn without(self, avoided: &[HostId]) -> Self {
        if avoided.is_empty() {
            return self;
        }
        Self(self.0.iter().filter(|(id, _)| !avoided.contains(&(*id as HostId))).copied().collect())
    }

    /// The hosts that are also in `outer`. Its preferences hold unless this list has its own.
    pub(crate) fn within(&self, outer: &Self) -> Self {
        let has_own = self.0.iter().any(|it| it.1 > 0);
        let shared = |&(id, own): &(u32, u32)| {
            outer.level(id as HostId).map(|outer| (id as HostId, if has_own { own } else { outer }))
        };
        self.0.iter().filter_map(shared).collect()
    }
}
