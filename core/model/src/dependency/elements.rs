//! Looks up the states of an array's elements by their indices.

use std::collections::BTreeMap;

use super::StateCounts;
use crate::{Indices, Job};

/// The states of some of one array's elements.
#[derive(Debug, Clone, Default)]
pub struct ElementStates {
    /// The elements that have a record each.
    single: BTreeMap<u32, StateCounts>,
    /// The elements that share a record, with the state of each of them.
    folded: Vec<(Indices, StateCounts)>,
}

impl<'a> FromIterator<&'a Job> for ElementStates {
    fn from_iter<I: IntoIterator<Item = &'a Job>>(records: I) -> Self {
        let mut states = Self::default();
        for job in records {
            let Some(first) = job.reference.index else { continue };
            if job.rest.is_empty() {
                states.single.insert(first, StateCounts::of_one(job));
            } else {
                states.folded.push((job.indices(), StateCounts::of_one(job)));
            }
        }
        states
    }
}

impl ElementStates {
    /// The state of one element, if it is among these.
    pub fn get(&self, index: u32) -> Option<StateCounts> {
        let in_folded = || self.folded.iter().find(|(indices, _)| indices.contains(index));
        self.single.get(&index).or_else(|| Some(&in_folded()?.1)).copied()
    }

    /// Cuts `indices` into groups whose elements have one state, as `observe` sees it. The group of
    /// the indices that no source has gets `None`.
    pub fn group(
        sources: &[&Self],
        indices: &Indices,
        observe: impl Fn(StateCounts) -> StateCounts,
    ) -> Vec<(Indices, Option<StateCounts>)> {
        let Some(span) = indices.span() else { return Vec::new() };
        // Pending elements are left as what remains, so that they stay one group however many
        // records they have.
        let pending = StateCounts { pending: 1, ..StateCounts::default() };
        let mut singles: BTreeMap<StateCounts, Vec<u32>> = BTreeMap::new();
        for (index, state) in sources.iter().flat_map(|source| source.single.range(span.clone())) {
            if indices.contains(*index) {
                singles.entry(observe(*state)).or_default().push(*index);
            }
        }
        let all_but = |singles: &BTreeMap<_, Vec<u32>>| {
            indices.split(&singles.values().flatten().copied().collect::<Vec<_>>().into()).1
        };
        let mut unknown = all_but(&singles);
        singles.remove(&pending);
        let mut remaining = all_but(&singles);

        let mut groups = Vec::new();
        groups.extend(singles.into_iter().map(|(state, own)| (own.into(), Some(state))));
        for (folded, state) in sources.iter().flat_map(|source| &source.folded) {
            let (inside, outside) = unknown.split(folded);
            unknown = outside;
            if !inside.is_empty() && observe(*state) != pending {
                remaining = remaining.split(&inside).1;
                groups.push((inside, Some(observe(*state))));
            }
        }
        groups.push((remaining.split(&unknown).1, Some(pending)));
        groups.push((unknown, None));
        groups.retain(|(indices, _)| !indices.is_empty());
        groups
    }
}
