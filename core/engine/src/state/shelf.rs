//! A sorted collection that is cheap to copy, and can be searched by a summary of its items.
//!
//! Items stand in short runs. Copies share the runs that neither has changed, and a search passes
//! over every run whose summary rules it out.

use std::{collections::VecDeque, sync::Arc};

/// Something that a [`ChunkedSortedSet`] holds.
pub(crate) trait Item: Clone {
    /// No two items on a shelf have the same.
    type Key: Ord + Copy;
    /// What is kept of each run. The default is that of no items.
    type Summary: Default + Clone;
    /// The most items in a run.
    const RUN: usize;

    fn key(&self) -> Self::Key;

    fn add_to(&self, _summary: &mut Self::Summary) {}
}

#[derive(Clone)]
struct Run<T: Item> {
    /// Above every key of the run before, and above none of its own.
    floor: T::Key,
    summary: T::Summary,
    /// Never empty.
    items: Arc<VecDeque<T>>,
}

fn summary_of<T: Item>(items: &VecDeque<T>) -> T::Summary {
    let mut summary = T::Summary::default();
    items.iter().for_each(|item| item.add_to(&mut summary));
    summary
}

impl<T: Item> Run<T> {
    fn new(items: VecDeque<T>) -> Self {
        Self { floor: items[0].key(), summary: summary_of(&items), items: Arc::new(items) }
    }

    /// Most changes are at the front, and a search would read memory that is not in the cache.
    fn position(&self, key: T::Key) -> Result<usize, usize> {
        if self.items[0].key() == key {
            Ok(0)
        } else {
            self.items.binary_search_by_key(&key, T::key)
        }
    }
}

#[derive(Clone)]
pub(crate) struct ChunkedSortedSet<T: Item>(VecDeque<Run<T>>);

impl<T: Item> Default for ChunkedSortedSet<T> {
    fn default() -> Self {
        Self(VecDeque::new())
    }
}

impl<T: Item> ChunkedSortedSet<T> {
    pub(crate) fn from_sorted(items: impl IntoIterator<Item = T>) -> Self {
        let mut items = items.into_iter();
        let runs = std::iter::repeat_with(|| items.by_ref().take(T::RUN).collect::<VecDeque<_>>());
        Self(runs.take_while(|run| !run.is_empty()).map(Run::new).collect())
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(crate) fn len(&self) -> usize {
        self.0.iter().map(|run| run.items.len()).sum()
    }

    pub(crate) fn first(&self) -> Option<&T> {
        self.0.front()?.items.front()
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = &T> {
        self.0.iter().flat_map(|run| run.items.iter())
    }

    pub(crate) fn summaries(&self) -> impl Iterator<Item = &T::Summary> {
        self.0.iter().map(|run| &run.summary)
    }

    fn run_of(&self, key: T::Key) -> usize {
        self.0.partition_point(|run| run.floor <= key).saturating_sub(1)
    }

    pub(crate) fn get(&self, key: T::Key) -> Option<&T> {
        let run = self.0.get(self.run_of(key))?;
        run.items.get(run.position(key).ok()?)
    }

    /// The items past a key, or all, that pass a test. It must pass a run if it passes any item of that.
    pub(crate) fn search(
        &self,
        after: Option<T::Key>,
        passes: impl Fn(&T::Summary) -> bool + Copy,
    ) -> impl Iterator<Item = &T> {
        let runs = self.0.range(after.map_or(0, |key| self.run_of(key))..);
        let items = runs.filter(move |run| passes(&run.summary)).flat_map(move |run| {
            let earlier = after.filter(|key| run.floor <= *key);
            run.items
                .range(earlier.map_or(0, |key| run.items.partition_point(|it| it.key() <= key))..)
        });
        items.filter(move |item| {
            let mut own = T::Summary::default();
            item.add_to(&mut own);
            passes(&own)
        })
    }

    /// Adds an item, in place of any that has its key.
    pub(crate) fn insert(&mut self, item: T) {
        let (key, nth) = (item.key(), self.run_of(item.key()));
        let is_last = nth + 1 >= self.0.len();
        // Items that come in order leave full runs behind them.
        let is_past =
            |run: &Run<T>| is_last && run.items.get(T::RUN - 1).is_some_and(|it| it.key() < key);
        let Some(run) = self.0.get_mut(nth).filter(|run| !is_past(run)) else {
            self.0.reserve_exact(self.0.is_empty().into());
            return self.0.push_back(Run::new([item].into()));
        };
        let (position, items) = (run.position(key), Arc::make_mut(&mut run.items));
        match position {
            Ok(at) => {
                items[at] = item;
                run.summary = summary_of(items);
            }
            Err(_) if items.len() == T::RUN => {
                let upper = Run::new(items.split_off(T::RUN / 2));
                run.summary = summary_of(items);
                self.0.insert(nth + 1, upper);
                self.insert(item);
            }
            Err(at) => {
                item.add_to(&mut run.summary);
                items.insert(at, item);
                run.floor = run.floor.min(key);
            }
        }
    }

    pub(crate) fn remove(&mut self, key: T::Key) -> Option<T> {
        let nth = self.run_of(key);
        let run = self.0.get_mut(nth)?;
        let (at, items) = (run.position(key).ok()?, Arc::make_mut(&mut run.items));
        let item = items.remove(at);
        if items.is_empty() {
            self.0.remove(nth);
        } else {
            run.summary = summary_of(items);
            if items.len() < items.capacity() / 8 {
                items.shrink_to(2 * items.len());
            }
        }
        item
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use proptest::{collection::vec, prelude::*};

    use super::*;

    impl Item for (u8, u8) {
        type Key = u8;
        type Summary = u8;
        const RUN: usize = 4;

        fn key(&self) -> u8 {
            self.0
        }

        fn add_to(&self, most: &mut u8) {
            *most = self.1.max(*most);
        }
    }

    proptest! {
        #[test]
        fn it_agrees_with_a_map_and_leaves_its_copies_alone(
            changes in vec((0..40u8, proptest::option::weighted(0.6, any::<u8>())), 0..200),
            after in proptest::option::of(0..40u8),
            least: u8,
        ) {
            let (mut shelf, mut map) = (ChunkedSortedSet::<(u8, u8)>::default(), BTreeMap::new());
            for (key, value) in changes {
                let (copy, before) = (shelf.clone(), map.clone());
                match value {
                    Some(value) => _ = (shelf.insert((key, value)), map.insert(key, value)),
                    None => assert_eq!(shelf.remove(key), map.remove_entry(&key)),
                }
                assert!(copy.iter().copied().eq(before));
                assert_eq!(shelf.get(key).map(|it| it.1), value);
                let wanted = map.clone().into_iter().filter(|it| Some(it.0) > after && it.1 >= least);
                assert!(shelf.search(after, |most| *most >= least).copied().eq(wanted));
            }
            assert!(ChunkedSortedSet::from_sorted(map.clone()).iter().eq(shelf.iter()));
        }
    }
}
