//! The numbers by which the engine's parts refer to hosts, queues and request classes.
//!
//! None of these numbers is stored. Hosts and classes keep theirs through a reconfig. Queues are few,
//! and are numbered afresh: see [`PerQueue::renumber`].

use std::ops::{Index, IndexMut};

/// A host's number, which says nothing of its position in the configuration.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct HostId(u32);

impl HostId {
    pub(crate) fn new(index: usize) -> Self {
        Self(index as u32)
    }

    pub(crate) fn index(self) -> usize {
        self.0 as usize
    }
}

/// A queue's position in the configuration.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct QueueId(usize);

impl QueueId {
    /// The queue that the configuration lists first. Every configuration has at least one queue.
    pub(crate) const FIRST: Self = Self(0);
    /// An id that no queue has.
    pub(crate) const NONE: Self = Self(usize::MAX);
}

/// The number of a class of equal requests. An engine never uses the same number twice.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct ClassId(u64);

impl ClassId {
    pub(crate) fn next(self) -> Self {
        Self(self.0 + 1)
    }
}

/// One value for each configured queue, in the order of the configuration.
pub(crate) struct PerQueue<T>(Vec<T>);

impl<T> PerQueue<T> {
    /// The ids of all queues. The iterator borrows nothing, so a loop over it may change the values.
    pub(crate) fn ids(&self) -> impl Iterator<Item = QueueId> + use<T> {
        (0..self.0.len()).map(QueueId)
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = (QueueId, &T)> {
        self.ids().zip(&self.0)
    }

    pub(crate) fn values(&self) -> impl Iterator<Item = &T> {
        self.0.iter()
    }

    pub(crate) fn values_mut(&mut self) -> impl Iterator<Item = &mut T> {
        self.0.iter_mut()
    }

    /// Puts the values in the order of a new configuration. `old_ids` has the id that each of its
    /// queues had, and `make` gives the value of a queue that is new.
    pub(crate) fn renumber(
        &mut self,
        old_ids: &PerQueue<Option<QueueId>>,
        mut make: impl FnMut(QueueId) -> T,
    ) {
        let mut old: Vec<_> = self.0.drain(..).map(Some).collect();
        for (id, old_id) in old_ids.iter() {
            let kept = old_id.and_then(|QueueId(old_id)| old[old_id].take());
            self.0.push(kept.unwrap_or_else(|| make(id)));
        }
    }

    /// A default value of another type for each of the same queues.
    pub(crate) fn defaults<U: Default>(&self) -> PerQueue<U> {
        self.0.iter().map(|_| U::default()).collect()
    }
}

impl<T> FromIterator<T> for PerQueue<T> {
    fn from_iter<I: IntoIterator<Item = T>>(values: I) -> Self {
        Self(values.into_iter().collect())
    }
}

impl<T> Index<QueueId> for PerQueue<T> {
    type Output = T;

    fn index(&self, id: QueueId) -> &T {
        &self.0[id.0]
    }
}

impl<T> IndexMut<QueueId> for PerQueue<T> {
    fn index_mut(&mut self, id: QueueId) -> &mut T {
        &mut self.0[id.0]
    }
}
