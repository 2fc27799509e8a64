//! Represents sets of array indices compactly, however large the arrays are.

mod selector;
mod stride;

use std::{
    collections::BTreeSet,
    fmt,
    ops::{Range, RangeInclusive},
    str::FromStr,
};

pub use selector::JobSelector;
pub use stride::Stride;

use crate::ParseError;

/// A set of indices, written `1-100:2,200`. The set is kept as ascending strides that do not
/// overlap.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Indices(Vec<Stride>);

/// The most indices that one list may have in places where ranges with steps overlap. Only those
/// indices are enumerated one by one.
const MAX_INTERLEAVED: usize = 100_000;

impl TryFrom<Vec<Stride>> for Indices {
    type Error = &'static str;

    /// Checks strides that come from the store, because arithmetic on damaged strides could panic.
    fn try_from(strides: Vec<Stride>) -> Result<Self, Self::Error> {
        let is_sound = |it: &Stride| it.step > 0 && it.first <= it.last && it.contains(it.last);
        if strides.iter().all(is_sound) && strides.is_sorted_by(|a, b| a.last < b.first) {
            Ok(Self(strides))
        } else {
            Err("its array indices are out of order")
        }
    }
}

impl Indices {
    /// The most elements in an array.
    pub const MAX: u64 = 4_000_000;

    /// The strides that make up the set, in ascending order.
    pub fn strides(&self) -> &[Stride] {
        &self.0
    }

    /// The number of indices.
    pub fn len(&self) -> u64 {
        self.0.iter().map(|stride| stride.len()).sum()
    }

    /// Whether the set has no indices.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The indices, in ascending order.
    pub fn iter(&self) -> impl Iterator<Item = u32> {
        self.0.iter().flat_map(|stride| stride.iter())
    }

    /// Whether the set has this index.
    pub fn contains(&self, index: u32) -> bool {
        let stride = self.0.get(self.0.partition_point(|stride| stride.last < index));
        stride.is_some_and(|stride| stride.contains(index))
    }

    /// The largest index.
    pub fn last(&self) -> Option<u32> {
        self.0.last().map(|stride| stride.last)
    }

    /// The range from the smallest index to the largest.
    pub fn span(&self) -> Option<RangeInclusive<u32>> {
        Some(self.0.first()?.first..=self.last()?)
    }

    /// The distance between the indices if it is regular, and otherwise 1.
    pub fn step(&self) -> u32 {
        if let [only] = self.0[..] { only.step } else { 1 }
    }

    /// How many indices are smaller than `index`.
    pub(crate) fn count_below(&self, index: u32) -> u64 {
        let below = |stride: &Stride| {
            stride.len().min(index.saturating_sub(stride.first).div_ceil(stride.step).into())
        };
        self.0.iter().map(below).sum()
    }

    /// Removes and returns the smallest index.
    pub fn pop_first(&mut self) -> Option<u32> {
        let Stride { first, last, step } = *self.0.first()?;
        if first == last {
            self.0.remove(0);
        } else {
            self.0[0].first += step;
        }
        Some(first)
    }

    /// The number of strides, which is a measure of the memory that the set takes.
    pub fn runs(&self) -> usize {
        self.0.len()
    }

    /// A copy of the set with one more index, which must be smaller than all the others.
    pub(crate) fn with_first(&self, first: u32) -> Self {
        let mut all = Self::from(vec![first]);
        for stride in &self.0 {
            all.push_all(Some(*stride));
        }
        all
    }

    /// Splits the set into the indices that are in `chosen` and those that are not. The cost is one
    /// step for each stride of both sets, and one for each chosen index only where `chosen` has
    /// gaps.
    pub(crate) fn split(&self, chosen: &Self) -> (Self, Self) {
        let mut inside = Self::default();
        let mut outside = Self::default();
        for own in &self.0 {
            // Every index of `own` below this has been dealt with.
            let mut next = 0;
            let mut choose = |range: Range<u64>| {
                outside.push_all(own.within(next..range.start));
                next = range.end;
                inside.push_all(own.within(range));
            };
            let skipped = chosen.0.partition_point(|other| other.last < own.first);
            for other in chosen.0[skipped..].iter().take_while(|other| other.first <= own.last) {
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
        (inside, outside)
    }

    /// Adds an index that is larger than all so far.
    fn push(&mut self, index: u32) {
        match self.0.last_mut() {
            Some(open) if open.first == open.last || index - open.last == open.step => {
                open.step = index - open.last;
                open.last = index;
            }
            _ => self.0.push(Stride { first: index, last: index, step: 1 }),
        }
    }

    /// Pushes every index of a stride. Once three are pushed, the set's last stride has the same
    /// step, so it can simply be extended.
    fn push_all(&mut self, stride: Option<Stride>) {
        let Some(stride) = stride else { return };
        for index in stride.iter().take(3) {
            self.push(index);
        }
        if let Some(open) = self.0.last_mut() {
            open.last = stride.last;
        }
    }

    /// Joins strides that may overlap. Returns `None` once `enumerated` has passed its limit.
    fn union(mut strides: Vec<Stride>, enumerated: &mut usize) -> Option<Self> {
        strides.sort_unstable_by_key(|stride| stride.first);
        let mut all = Self::default();
        let mut rest = &strides[..];
        while let Some(&lowest) = rest.first() {
            let mut last = lowest.last;
            let mut count = 1;
            while let Some(next) = rest.get(count).filter(|next| next.first <= last) {
                last = last.max(next.last);
                count += 1;
            }
            let overlapping = rest.split_off(..count)?;
            if count == 1 || overlapping.iter().all(|stride| stride.step == 1) {
                all.push_all(Some(Stride { last, ..lowest }));
            } else {
                all.push_interleaved(overlapping, enumerated)?;
            }
        }
        Some(all)
    }

    /// Adds overlapping strides, which are sorted by their first indices. They are cut into pieces
    /// wherever a stride starts or ends. A piece is enumerated only if it has several strides and
    /// all of them have gaps.
    fn push_interleaved(&mut self, mut later: &[Stride], enumerated: &mut usize) -> Option<()> {
        let ends = later.iter().flat_map(|stride| [stride.extent().start, stride.extent().end]);
        let cuts: Vec<_> = ends.collect::<BTreeSet<_>>().into_iter().collect();
        let mut open = Vec::new();
        for piece in cuts.windows(2) {
            while later.first().is_some_and(|next| next.extent().start == piece[0]) {
                open.push(*later.split_off_first()?);
            }
            open.retain(|stride| stride.extent().end > piece[0]);
            let parts: Vec<_> =
                open.iter().filter_map(|stride| stride.within(piece[0]..piece[1])).collect();
            let whole = parts.iter().find(|part| part.step == 1 || parts.len() == 1);
            *enumerated += open.len() - 1;
            if whole.is_none() {
                *enumerated += parts.iter().map(|part| part.len() as usize).sum::<usize>();
            }
            if *enumerated > MAX_INTERLEAVED {
                return None;
            }
            if whole.is_some() {
                self.push_all(whole.copied());
                continue;
            }
            for index in parts.into_iter().flat_map(Stride::iter).collect::<BTreeSet<_>>() {
                self.push(index);
            }
        }
        Some(())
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
        let all = Self::union(strides, &mut enumerated);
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
        let mut all = Self::default();
        for index in indices {
            all.push(index);
        }
        all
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
        let part = |stride: &Stride| match (*stride, stride.len()) {
            (Stride { first, .. }, 1) => first.to_string(),
            (Stride { first, last, step: 1 }, _) => format!("{first}-{last}"),
            (Stride { first, last, .. }, 2) => format!("{first},{last}"),
            (Stride { first, last, step }, _) => format!("{first}-{last}:{step}"),
        };
        f.write_str(&self.0.iter().map(part).collect::<Vec<_>>().join(","))
    }
}

#[cfg(test)]
mod tests {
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
        fn it_behaves_as_a_set(set in proptest::collection::btree_set(0u32..60, 1..30)) {
            let mut indices = Indices::from(Vec::from_iter(set.clone()));
            assert_eq!(indices.to_string().parse(), Ok(indices.clone()));
            assert_eq!(indices.len(), set.len() as u64);
            assert!((0..70).all(|index| indices.contains(index) == set.contains(&index)));
            assert_eq!(std::iter::from_fn(|| indices.pop_first()).collect::<BTreeSet<_>>(), set);
        }
    }
}
