//! The waiting jobs of one class.

use std::collections::{BTreeMap, BTreeSet};

use capstan_model::JobRef;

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

#[derive(Clone, Default)]
pub(crate) struct Line {
    /// In no order, but side by side in memory, since scoring them is bound by reading them.
    entries: Vec<Entry>,
    positions: BTreeMap<JobRef, usize>,
    order: BTreeSet<Rank>,
}

impl Line {
    pub(crate) fn entries(&self) -> &[Entry] {
        &self.entries
    }

    /// The same jobs, with the next of these keys for each of its entries.
    pub(crate) fn rescored(&self, keys: impl Iterator<Item = u64>) -> Self {
        let entries: Vec<_> = self
            .entries
            .iter()
            .zip(keys)
            .map(|(entry, key)| Entry { key, ..entry.clone() })
            .collect();
        Self {
            order: entries.iter().map(Entry::rank).collect(),
            positions: self.positions.clone(),
            entries,
        }
    }

    pub(crate) fn first(&self) -> Option<Rank> {
        self.order.first().copied()
    }

    pub(super) fn after(&self, rank: Rank) -> Option<Rank> {
        self.order.range(rank..).find(|other| **other != rank).copied()
    }

    pub(super) fn get(&self, job: JobRef) -> Option<&Entry> {
        self.positions.get(&job).map(|position| &self.entries[*position])
    }

    pub(super) fn insert(&mut self, entry: Entry) {
        self.order.insert(entry.rank());
        self.positions.insert(entry.job, self.entries.len());
        self.entries.push(entry);
    }

    pub(super) fn remove(&mut self, job: JobRef) {
        let Some(position) = self.positions.remove(&job) else { return };
        self.order.remove(&self.entries.swap_remove(position).rank());
        self.positions.extend(self.entries.get(position).map(|moved| (moved.job, position)));
        if self.entries.len() < self.entries.capacity() / 8 {
            self.entries.shrink_to(2 * self.entries.len());
        }
    }
}
