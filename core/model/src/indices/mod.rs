//! Represents sets of array indices compactly, however large the arrays are.

mod list;
mod selector;
mod stride;

use std::{
    fmt,
    ops::{Range, RangeInclusive},
    str::FromStr,
    sync::Arc,
};

use list::{MAX_INTERLEAVED, StrideList};
pub use selector::JobSelector;
pub use stride::Stride;

use crate::ParseError;

/// A set of indices, written `1-100:2,200`.
///
/// A set is the tail of a list of strides, and its clones share that list. So cloning a set, counting
/// it and removing its smallest index take the same time however scattered it is.
#[derive(Clone, Default)]
pub struct Indices {
    /// Strides that ascend and do not overlap. An empty set has no list.
    list: Option<Arc<[Entry]>>,
    /// The position in `list` of the stride that has `first`.
    start: u32,
    /// The smallest index. The list's indices below it are not in the set.
    first: u32,
}

#[derive(Clone, Copy)]
struct Entry {
    stride: Stride,
    /// How many indices the list has before this stride.
    before: u32,
}

impl Entry {
    /// How many indices of the list are below `index`, which must not be past this stride.
    fn count_below(self, index: u32) -> u64 {
        let Stride { first, step, .. } = self.stride;
        u64::from(self.before) + u64::from(index.saturating_sub(first).div_ceil(step))
    }
}

impl From<StrideList> for Indices {
    fn from(StrideList(strides): StrideList) -> Self {
        let Some(&Stride { first, .. }) = strides.first() else { return Self::default() };
        let mut count = 0;
        let entry = |stride: Stride| {
            let before = count as u32;
            count += stride.len();
            Entry { stride, before }
        };
        Self { list: Some(strides.into_iter().map(entry).collect()), start: 0, first }
    }
}

impl TryFrom<Vec<Stride>> for Indices {
    type Error = &'static str;

    /// Checks strides that come from the store, because arithmetic on damaged strides could panic.
    fn try_from(strides: Vec<Stride>) -> Result<Self, Self::Error> {
        let is_sound = |it: &Stride| it.step > 0 && it.first <= it.last && it.contains(it.last);
        if strides.iter().all(is_sound) && strides.is_sorted_by(|a, b| a.last < b.first) {
            Ok(StrideList(strides).into())
        } else {
            Err("its array indices are out of order")
        }
    }
}

impl Indices {
    /// The most elements in an array.
    pub const MAX: u64 = 4_000_000;

    /// The indices from `first` to `last`.
    pub fn range(first: u32, last: u32) -> Self {
        Self::try_from(vec![Stride { first, last, step: 1 }]).unwrap_or_default()
    }

    /// The entries that have indices of the set. The first may have smaller indices too.
    fn entries(&self) -> &[Entry] {
        self.list.as_ref().map_or(&[], |list| &list[self.start as usize..])
    }

    /// The position among the entries of the first stride that reaches `index`.
    fn position(&self, index: u32) -> usize {
        self.entries().partition_point(|entry| entry.stride.last < index)
    }

    /// How many indices of the list are not in the set.
    fn removed(&self) -> u64 {
        self.entries().first().map_or(0, |entry| entry.count_below(self.first))
    }

    /// The strides from a position among the entries on.
    fn strides_at(&self, position: usize) -> impl Iterator<Item = Stride> {
        let trimmed =
            |entry: &Entry| Stride { first: entry.stride.first.max(self.first), ..entry.stride };
        self.entries()[position..].iter().map(trimmed)
    }

    /// The strides that make up the set, in ascending order.
    pub fn strides(&self) -> impl Iterator<Item = Stride> {
        self.strides_at(0)
    }

    /// The number of indices.
    pub fn len(&self) -> u64 {
        let Some(last) = self.entries().last() else { return 0 };
        u64::from(last.before) + last.stride.len() - self.removed()
    }

    /// Whether the set has no indices.
    pub fn is_empty(&self) -> bool {
        self.list.is_none()
    }

    /// The indices, in ascending order.
    pub fn iter(&self) -> impl Iterator<Item = u32> {
        self.strides().flat_map(Stride::iter)
    }

    /// Whether the set has this index.
    pub fn contains(&self, index: u32) -> bool {
        self.strides_at(self.position(index)).next().is_some_and(|stride| stride.contains(index))
    }

    /// The smallest index.
    pub fn first(&self) -> Option<u32> {
        self.list.as_ref().map(|_| self.first)
    }

    /// The largest index.
    pub fn last(&self) -> Option<u32> {
        self.entries().last().map(|entry| entry.stride.last)
    }

    /// The index, if the set has exactly one.
    pub fn only(&self) -> Option<u32> {
        self.last().filter(|last| *last == self.first)
    }

    /// The range from the smallest index to the largest.
    pub fn span(&self) -> Option<RangeInclusive<u32>> {
        Some(self.first()?..=self.last()?)
    }

    /// The distance between the indices if it is regular, and otherwise 1.
    pub fn step(&self) -> u32 {
        if let [only] = self.entries() { only.stride.step } else { 1 }
    }

    /// How many indices are smaller than `index`.
    pub(crate) fn count_below(&self, index: u32) -> u64 {
        match self.entries().get(self.position(index)) {
            Some(entry) => entry.count_below(index).saturating_sub(self.removed()),
            None => self.len(),
        }
    }

    /// The index that has `count` smaller indices.
    pub(crate) fn nth(&self, count: u64) -> Option<u32> {
        if count >= self.len() {
            return None;
        }
        let in_list = (self.removed() + count) as u32;
        let entries = self.entries();
        let after = entries.partition_point(|entry| entry.before <= in_list);
        let Entry { stride, before } = entries[after - 1];
        Some(stride.first + (in_list - before) * stride.step)
    }

    /// Removes and returns the smallest index.
    pub fn pop_first(&mut self) -> Option<u32> {
        let first = self.first;
        match *self.entries() {
            [] => return None,
            [Entry { stride, .. }, ..] if first < stride.last => self.first += stride.step,
            [_] => *self = Self::default(),
            [_, next, ..] => {
                self.start += 1;
                self.first = next.stride.first;
            }
        }
        Some(first)
    }

    /// The indices that are at least `index`. The result shares this set's list.
    pub fn tail(&self, index: u32) -> Self {
        let position = self.position(index);
        let stride = self.strides_at(position).next();
        match stride.and_then(|stride| stride.within(index.into()..u64::MAX)) {
            Some(Stride { first, .. }) => {
                Self { list: self.list.clone(), start: self.start + position as u32, first }
            }
            None => Self::default(),
        }
    }

    /// The set of which this is a [tail](Self::tail), with every index that has been removed from it.
    pub fn whole(&self) -> Self {
        let Some(list) = &self.list else { return Self::default() };
        Self { list: Some(list.clone()), start: 0, first: list[0].stride.first }
    }

    /// The number of strides, which is a measure of the memory that the set takes.
    pub fn runs(&self) -> usize {
        self.entries().len()
    }

    /// Cuts the set into consecutive pieces of at most this many strides.
    pub fn pieces(&self, strides_each: usize) -> Vec<Self> {
        let strides: Vec<_> = self.strides().collect();
        let piece = |strides: &[Stride]| {
            let mut list = StrideList::default();
            for stride in strides {
                list.push_all(Some(*stride));
            }
            Self::from(list)
        };
        strides.chunks(strides_each).map(piece).collect()
    }

    /// A copy of the set with one more index, which must be smaller than all the others.
    pub(crate) fn with_first(&self, first: u32) -> Self {
        let mut all = StrideList::default();
        all.push(first);
        for stride in self.strides() {
            all.push_all(Some(stride));
        }
        all.into()
    }

    /// Splits the set into the indices that are in `chosen` and those that are not. The cost is one
    /// step for each stride of both sets, and one for each chosen index only where `chosen` has
    /// gaps.
    pub(crate) fn split(&self, chosen: &Self) -> (Self, Self) {
        let mut inside = StrideList::default();
        let mut outside = StrideList::default();
        for own in self.strides() {
            // Every index of `own` below this has been dealt with.
            let mut next = 0;
            let mut choose = |range: Range<u64>| {
                outside.push_all(own.within(next..range.start));
                next = range.end;
                inside.push_all(own.within(range));
            };
            let later = chosen.strides_at(chosen.position(own.first));
            for other in later.take_while(|other| other.first <= own.last) {
                if other.step == 1 {
                    choose(other.extent());
                    continue;
                }
                for index in other.within(own.extent()).into_iter().flat_map(Stride::iter) {
                    choose(index.into()..u64::from(index) + 1);
                }
            }
            outside.push_all(own.within(next..u64::MAX));
        }
        (inside.into(), outside.into())
    }

    /// Parses a list. Adds to `work` the number of indices that had to be enumerated, even if the
    /// parse fails.
    pub fn parse_counting(text: &str, work: &mut usize) -> Result<Self, ParseError> {
        let invalid = |hint: &str| ParseError::new(text, "a list of array indices", hint);
        let number = |word: &str| {
            word.trim().parse::<u32>().map_err(|_| invalid("write it as in 1-10, 1-99:2 or 3,5,8"))
        };
        let mut strides = Vec::new();
        let mut count = 0;
        for part in text.split(',') {
            let (range, step) = part.split_once(':').unwrap_or((part, "1"));
            let (first, last) = range.split_once('-').unwrap_or((range, range));
            let stride = Stride { first: number(first)?, last: number(last)?, step: number(step)? };
            if stride.first > stride.last || stride.step == 0 {
                return Err(invalid("a range goes upwards, in steps of 1 or more"));
            }
            count += stride.len();
            if count > Self::MAX {
                return Err(invalid(&format!("an array has at most {} elements", Self::MAX)));
            }
            // This brings `last` down to the last index that the steps reach.
            strides.extend(stride.within(stride.extent()));
        }
        let mut enumerated = 0;
        let all = StrideList::union(strides, &mut enumerated).map(Self::from);
        *work += enumerated.min(MAX_INTERLEAVED);
        all.ok_or_else(|| {
            invalid(&format!("ranges with steps may overlap for {MAX_INTERLEAVED} indices in all"))
        })
    }
}

impl From<Vec<u32>> for Indices {
    fn from(mut indices: Vec<u32>) -> Self {
        indices.sort_unstable();
        indices.dedup();
        let mut all = StrideList::default();
        for index in indices {
            all.push(index);
        }
        all.into()
    }
}

impl PartialEq for Indices {
    /// Equal sets may be cut into different strides, so the last resort is to compare their indices.
    fn eq(&self, other: &Self) -> bool {
        self.first == other.first
            && self.len() == other.len()
            && (std::ptr::eq(self.entries(), other.entries())
                || self.strides().eq(other.strides())
                || self.iter().eq(other.iter()))
    }
}

impl Eq for Indices {}

impl fmt::Debug for Indices {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "[{self}]")
    }
}

impl FromStr for Indices {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        Self::parse_counting(text, &mut 0)
    }
}

impl fmt::Display for Indices {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let part = |stride: Stride| match (stride, stride.len()) {
            (Stride { first, .. }, 1) => first.to_string(),
            (Stride { first, last, step: 1 }, _) => format!("{first}-{last}"),
            (Stride { first, last, .. }, 2) => format!("{first},{last}"),
            (Stride { first, last, step }, _) => format!("{first}-{last}:{step}"),
        };
        f.write_str(&self.strides().map(part).collect::<Vec<_>>().join(","))
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn overlapping_ranges_count_each_index_once() {
        let indices: Indices = "7,1-10:3, 2-4".parse().unwrap();
        assert_eq!(indices.iter().collect::<Vec<_>>(), [1, 2, 3, 4, 7, 10]);
        for text in ["", "1-", "5-1", "1-9:0", "a", "0-4294967295"] {
            assert!(text.parse::<Indices>().is_err(), "{text}");
        }
    }

    #[test]
    fn long_ranges_are_never_spelt_out() {
        let all: Indices = "1-2000000,7,2000002-3000000,3000005-4000000:5".parse().unwrap();
        let (inside, outside) = all.split(&"5,9-2000003,4000000".parse().unwrap());
        assert_eq!(inside.to_string(), "5,9,10-2000000,2000002-2000003,4000000");
        assert_eq!(outside.to_string(), "1-4,6-8,2000004-3000000,3000005-3999995:5");
        assert_eq!("1-3000000:2,2".parse::<Indices>().unwrap().to_string(), "1-3,5-2999999:2");
        let error = "1-2000000:2,2-2000000:3".parse::<Indices>().unwrap_err().to_string();
        assert!(error.contains("100000 indices in all"), "{error}");
    }

    /// Parses a list of ranges, and also returns its indices as a plain set.
    fn written(ranges: &[(u32, u32, u32)]) -> (Indices, BTreeSet<u32>) {
        let texts: Vec<_> = ranges
            .iter()
            .map(|(first, more, step)| format!("{first}-{}:{step}", first + more))
            .collect();
        let each =
            |&(first, more, step): &(u32, u32, u32)| (first..=first + more).step_by(step as usize);
        (texts.join(",").parse().unwrap(), ranges.iter().flat_map(each).collect())
    }

    proptest::proptest! {
        #[test]
        fn runs_join_and_split_as_their_indices_would(
            own in proptest::collection::vec((0u32..60, 0u32..25, 1u32..4), 1..5),
            chosen in proptest::collection::vec((0u32..60, 0u32..25, 1u32..4), 1..5),
        ) {
            let (own, own_set) = written(&own);
            let (chosen, chosen_set) = written(&chosen);
            let of = |set: BTreeSet<u32>| Indices::from(Vec::from_iter(set));
            assert_eq!(own.split(&chosen), (of(&own_set & &chosen_set), of(&own_set - &chosen_set)));
            assert_eq!(own, of(own_set));
        }

        #[test]
        fn a_tail_behaves_as_a_set_of_its_own(
            set in proptest::collection::btree_set(0u32..60, 1..30),
            from in 0u32..62,
        ) {
            let whole = Indices::from(Vec::from_iter(set.clone()));
            let left = Vec::from_iter(set.range(from..).copied());
            let tail = whole.tail(from);
            let mut popped = whole.clone();
            while popped.first().is_some_and(|first| first < from) {
                popped.pop_first();
            }
            assert_eq!([&tail, &popped], [&Indices::from(left.clone()); 2]);
            assert_eq!((tail.len(), tail.iter().collect()), (left.len() as u64, left.clone()));
            assert!(tail.is_empty() || tail.whole() == whole);
            for index in 0..62 {
                assert_eq!(tail.contains(index), left.contains(&index));
                assert_eq!(tail.count_below(index), left.partition_point(|own| *own < index) as u64);
                assert_eq!(tail.nth(index.into()), left.get(index as usize).copied());
            }
        }

        #[test]
        fn it_behaves_as_a_set(set in proptest::collection::btree_set(0u32..60, 1..30)) {
            let mut indices = Indices::from(Vec::from_iter(set.clone()));
            assert_eq!(indices.to_string().parse(), Ok(indices.clone()));
            assert_eq!(indices.len(), set.len() as u64);
            assert!((0..70).all(|index| indices.contains(index) == set.contains(&index)));
            assert_eq!(std::iter::from_fn(|| indices.pop_first()).collect::<BTreeSet<_>>(), set);
        }
    }
}
