//! The waiting jobs of one class.

use capstan_model::JobRef;

use super::{ChunkedSortedSet, Item};
use crate::policy::JobRow;

/// A job's place in the order; the smallest goes first.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Rank {
    key: u64,
    scored_as: JobRef,
    offset: i64,
    pub(crate) job: JobRef,
}

/// A waiting job as it is scored.
#[derive(Clone)]
pub(crate) struct Entry {
    pub(crate) job: JobRef,
    /// Its own row, or that of the job beside which it was placed.
    pub(crate) row: JobRow,
    pub(crate) offset: i64,
    /// Its last score, as a sort key.
    pub(crate) key: u64,
}

impl Entry {
    /// The key of a job that has no score. It follows all that have one.
    pub(crate) const UNSCORED: u64 = u64::MAX;

    pub(crate) fn rank(&self) -> Rank {
        Rank { key: self.key, scored_as: self.row.job, offset: self.offset, job: self.job }
    }
}

impl Item for Entry {
    type Key = JobRef;
    type Summary = ();
    const RUN: usize = 128;

    fn key(&self) -> JobRef {
        self.job
    }
}

impl Item for Rank {
    type Key = Self;
    type Summary = ();
    const RUN: usize = 128;

    fn key(&self) -> Self {
        *self
    }
}

#[derive(Clone, Default)]
pub(crate) struct ClassQueue {
    entries: ChunkedSortedSet<Entry>,
    order: ChunkedSortedSet<Rank>,
}

impl ClassQueue {
    /// By job, which is mostly how they and what they point to lie in memory.
    pub(crate) fn entries(&self) -> impl Iterator<Item = &Entry> {
        self.entries.iter()
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    pub(crate) fn len(&self) -> usize {
        self.entries.len()
    }

    /// The same jobs, with the next of these keys for each of its entries.
    pub(crate) fn rescored(&self, keys: impl Iterator<Item = u64>) -> Self {
        let rescored = self.entries().zip(keys).map(|(entry, key)| Entry { key, ..entry.clone() });
        let entries = ChunkedSortedSet::from_sorted(rescored);
        let mut order: Vec<_> = entries.iter().map(Entry::rank).collect();
        order.sort_unstable();
        Self { entries, order: ChunkedSortedSet::from_sorted(order) }
    }

    pub(crate) fn first(&self) -> Option<Rank> {
        self.order.first().copied()
    }

    pub(super) fn after(&self, rank: Rank) -> Option<Rank> {
        self.order.search(Some(rank), |()| true).next().copied()
    }

    pub(super) fn get(&self, job: JobRef) -> Option<&Entry> {
        self.entries.get(job)
    }

    pub(super) fn insert(&mut self, entry: Entry) {
        self.order.insert(entry.rank());
        self.entries.insert(entry);
    }

    pub(super) fn remove(&mut self, job: JobRef) {
        self.entries.remove(job).and_then(|entry| self.order.remove(entry.rank()));
    }
}
