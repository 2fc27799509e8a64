//! A sorted set that is cheap to copy, and that can be searched by a summary of its items.
//!
//! Items are kept in short chunks. Copies of a set share the chunks that neither has changed, and a
//! search skips every chunk whose summary rules it out.

use std::{collections::VecDeque, sync::Arc};

/// Something that a [`ChunkedSortedSet`] holds.
pub(super) trait Item: Clone {
    /// What items are sorted by. No two items of a set have the same key.
    type Key: Ord + Copy;
    /// What is kept about each chunk. The default is the summary of no items.
    type Summary: Default + Clone;
    /// The most items in a chunk.
    const CHUNK: usize;

    fn key(&self) -> Self::Key;

    /// Adds this item to a summary.
    fn add_to(&self, _summary: &mut Self::Summary) {}
}

#[derive(Clone)]
struct Chunk<T: Item> {
    /// A lower bound on this chunk's keys. Every key of the previous chunk is below it.
    floor: T::Key,
    summary: T::Summary,
    /// The items in order. A chunk is never empty.
    items: Arc<VecDeque<T>>,
}

fn summary_of<T: Item>(items: &VecDeque<T>) -> T::Summary {
    let mut summary = T::Summary::default();
    for item in items {
        item.add_to(&mut summary);
    }
    summary
}

impl<T: Item> Chunk<T> {
    fn new(items: VecDeque<T>) -> Self {
        Self { floor: items[0].key(), summary: summary_of(&items), items: Arc::new(items) }
    }

    /// The position of a key, or where it would be inserted.
    fn position(&self, key: T::Key) -> Result<usize, usize> {
        // Most changes are at the front, where a binary search would read memory that is not cached.
        if self.items[0].key() == key {
            return Ok(0);
        }
        self.items.binary_search_by_key(&key, T::key)
    }

    /// The items whose keys are above `after`.
    fn items_after(&self, after: Option<T::Key>) -> impl Iterator<Item = &T> {
        let first = match after {
            Some(key) if self.floor <= key => self.items.partition_point(|item| item.key() <= key),
            _ => 0,
        };
        self.items.range(first..)
    }

    fn is_full_and_below(&self, key: T::Key) -> bool {
        self.items.get(T::CHUNK - 1).is_some_and(|last| last.key() < key)
    }
}

#[derive(Clone)]
pub(super) struct ChunkedSortedSet<T: Item> {
    chunks: VecDeque<Chunk<T>>,
}

impl<T: Item> Default for ChunkedSortedSet<T> {
    fn default() -> Self {
        Self { chunks: VecDeque::new() }
    }
}

impl<T: Item> ChunkedSortedSet<T> {
    pub(super) fn from_sorted(items: impl IntoIterator<Item = T>) -> Self {
        let mut items = items.into_iter();
        let mut chunks = VecDeque::new();
        loop {
            let chunk: VecDeque<T> = items.by_ref().take(T::CHUNK).collect();
            if chunk.is_empty() {
                return Self { chunks };
            }
            chunks.push_back(Chunk::new(chunk));
        }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.chunks.is_empty()
    }

    pub(super) fn len(&self) -> usize {
        self.chunks.iter().map(|chunk| chunk.items.len()).sum()
    }

    pub(super) fn first(&self) -> Option<&T> {
        self.chunks.front()?.items.front()
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = &T> {
        self.chunks.iter().flat_map(|chunk| chunk.items.iter())
    }

    /// The summary of each chunk.
    pub(super) fn summaries(&self) -> impl Iterator<Item = &T::Summary> {
        self.chunks.iter().map(|chunk| &chunk.summary)
    }

    /// The index of the chunk in which a key belongs.
    fn chunk_of(&self, key: T::Key) -> usize {
        self.chunks.partition_point(|chunk| chunk.floor <= key).saturating_sub(1)
    }

    pub(super) fn get(&self, key: T::Key) -> Option<&T> {
        let chunk = self.chunks.get(self.chunk_of(key))?;
        chunk.items.get(chunk.position(key).ok()?)
    }

    /// The items above `after` whose own summary passes a test, in order. The test must pass the
    /// summary of a chunk whenever it passes that of any item in the chunk.
    pub(super) fn search(
        &self,
        after: Option<T::Key>,
        passes: impl Fn(&T::Summary) -> bool + Copy,
    ) -> impl Iterator<Item = &T> {
        let first_chunk = after.map_or(0, |key| self.chunk_of(key));
        let chunks = self.chunks.range(first_chunk..).filter(move |chunk| passes(&chunk.summary));
        chunks.flat_map(move |chunk| chunk.items_after(after)).filter(move |item| {
            let mut own = T::Summary::default();
            item.add_to(&mut own);
            passes(&own)
        })
    }

    /// The sum of the weights of the items below `before`, or of all items, and the last of those
    /// items. A chunk whose summary `weighs_one_each` is not read.
    pub(super) fn weigh_before(
        &self,
        before: Option<T::Key>,
        weighs_one_each: impl Fn(&T::Summary) -> bool,
        weight_of: impl Fn(&T) -> u64,
    ) -> (u64, Option<&T>) {
        let is_in_range = |key: T::Key| before.is_none_or(|before| key < before);
        let mut total = 0;
        let mut last = None;
        for chunk in self.chunks.iter().take_while(|chunk| is_in_range(chunk.floor)) {
            let count = chunk.items.partition_point(|item| is_in_range(item.key()));
            if weighs_one_each(&chunk.summary) {
                total += count as u64;
            } else {
                total += chunk.items.range(..count).map(&weight_of).sum::<u64>();
            }
            last = chunk.items.range(..count).next_back().or(last);
        }
        (total, last)
    }

    /// The first item between two keys that passes a test, in the chunks whose summaries pass another.
    pub(super) fn find_between(
        &self,
        after: Option<T::Key>,
        before: Option<T::Key>,
        chunk_passes: impl Fn(&T::Summary) -> bool,
        item_passes: impl Fn(&T) -> bool,
    ) -> Option<&T> {
        let is_in_range = |key: T::Key| before.is_none_or(|before| key < before);
        let first_chunk = after.map_or(0, |key| self.chunk_of(key));
        for chunk in self.chunks.range(first_chunk..).take_while(|chunk| is_in_range(chunk.floor)) {
            if chunk_passes(&chunk.summary)
                && let Some(item) = chunk.items_after(after).find(|item| item_passes(item))
            {
                return is_in_range(item.key()).then_some(item);
            }
        }
        None
    }

    /// All items of the chunks whose summaries pass a test, in order.
    pub(super) fn in_chunks_that(
        &self,
        passes: impl Fn(&T::Summary) -> bool,
    ) -> impl Iterator<Item = &T> {
        self.chunks
            .iter()
            .filter(move |chunk| passes(&chunk.summary))
            .flat_map(|chunk| chunk.items.iter())
    }

    /// Adds an item, in place of any that has the same key.
    pub(super) fn insert(&mut self, item: T) {
        let key = item.key();
        if self.chunks.is_empty() {
            // Most sets never need a second chunk, so no memory is set aside for one.
            self.chunks.reserve_exact(1);
            return self.chunks.push_back(Chunk::new([item].into()));
        }
        let nth = self.chunk_of(key);
        if nth + 1 == self.chunks.len() && self.chunks[nth].is_full_and_below(key) {
            // Items that come in order begin a new chunk, where a split would leave half-empty ones.
            return self.chunks.push_back(Chunk::new([item].into()));
        }
        let chunk = &mut self.chunks[nth];
        let position = chunk.position(key);
        let items = Arc::make_mut(&mut chunk.items);
        match position {
            Ok(at) => {
                items[at] = item;
                chunk.summary = summary_of(items);
            }
            Err(_) if items.len() == T::CHUNK => {
                let upper_half = Chunk::new(items.split_off(T::CHUNK / 2));
                chunk.summary = summary_of(items);
                self.chunks.insert(nth + 1, upper_half);
                self.insert(item);
            }
            Err(at) => {
                item.add_to(&mut chunk.summary);
                items.insert(at, item);
                chunk.floor = chunk.floor.min(key);
            }
        }
    }

    pub(super) fn remove(&mut self, key: T::Key) -> Option<T> {
        let nth = self.chunk_of(key);
        let chunk = self.chunks.get_mut(nth)?;
        let at = chunk.position(key).ok()?;
        let items = Arc::make_mut(&mut chunk.items);
        let item = items.remove(at);
        if items.is_empty() {
            self.chunks.remove(nth);
            return item;
        }
        chunk.summary = summary_of(items);
        if items.len() < items.capacity() / 8 {
            items.shrink_to(2 * items.len());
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
        const CHUNK: usize = 4;

        fn key(&self) -> u8 {
            self.0
        }

        fn add_to(&self, most: &mut u8) {
            *most = self.1.max(*most);
        }
    }

    proptest! {
        #[test]
        fn the_set_agrees_with_a_map_and_leaves_its_copies_alone(
            changes in vec((0..40u8, proptest::option::weighted(0.6, any::<u8>())), 0..200),
            after in proptest::option::of(0..40u8),
            least: u8,
        ) {
            let mut set = ChunkedSortedSet::<(u8, u8)>::default();
            let mut map = BTreeMap::new();
            for (key, value) in changes {
                let copy = set.clone();
                let before = map.clone();
                match value {
                    Some(value) => {
                        set.insert((key, value));
                        map.insert(key, value);
                    }
                    None => assert_eq!(set.remove(key), map.remove_entry(&key)),
                }
                assert!(copy.iter().copied().eq(before));
                assert_eq!(set.get(key).map(|it| it.1), value);
                let wanted = map.clone().into_iter().filter(|it| Some(it.0) > after && it.1 >= least);
                assert!(set.search(after, |most| *most >= least).copied().eq(wanted));
            }
            assert!(ChunkedSortedSet::from_sorted(map.clone()).iter().eq(set.iter()));
        }
    }
}
