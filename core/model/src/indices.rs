//! Sets of array indices, and the selectors that use them.

use std::{collections::BTreeSet, fmt, ops::Range, str::FromStr};

use crate::{JobId, JobRef, ParseError};

/// A set of indices, written `1-100:2,200`. It is kept as ascending runs that do not overlap.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Indices(Vec<Stride>);

/// The most indices that one list may have where ranges with steps overlap. Only those are spelt out.
const MAX_INTERLEAVED: usize = 100_000;

/// Evenly spaced indices, written `first-last:step`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Stride {
    /// The smallest index.
    pub first: u32,
    /// The largest index.
    pub last: u32,
    /// The distance from one index to the next.
    pub step: u32,
}

impl Stride {
    fn len(self) -> u64 {
        u64::from((self.last - self.first) / self.step) + 1
    }

    fn iter(self) -> impl Iterator<Item = u32> {
        (self.first..=self.last).step_by(self.step as usize)
    }

    fn contains(self, index: u32) -> bool {
        (self.first..=self.last).contains(&index) && (index - self.first).is_multiple_of(self.step)
    }

    /// Its indices that are in a range, if any are.
    fn within(self, range: Range<u64>) -> Option<Self> {
        let (own_first, step) = (u64::from(self.first), u64::from(self.step));
        let first = own_first + range.start.saturating_sub(own_first).next_multiple_of(step);
        let span = range.end.min(u64::from(self.last) + 1).checked_sub(first + 1)?;
        Some(Self { first: first as u32, last: (first + span - span % step) as u32, ..self })
    }

    /// From its first index to just past its last.
    fn extent(self) -> Range<u64> {
        self.first.into()..u64::from(self.last) + 1
    }
}

impl TryFrom<Vec<Stride>> for Indices {
    type Error = &'static str;

    /// Checks a stored set, since a damaged one could make the arithmetic on it panic.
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

    /// How many there are.
    pub fn len(&self) -> u64 {
        self.0.iter().map(|stride| stride.len()).sum()
    }

    /// Whether there are none.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// All of them, ascending.
    pub fn iter(&self) -> impl Iterator<Item = u32> {
        self.0.iter().flat_map(|stride| stride.iter())
    }

    /// Whether this is one of them.
    pub fn contains(&self, index: u32) -> bool {
        let stride = self.0.get(self.0.partition_point(|stride| stride.last < index));
        stride.is_some_and(|stride| stride.contains(index))
    }

    /// The largest.
    pub fn last(&self) -> Option<u32> {
        self.0.last().map(|stride| stride.last)
    }

    /// The gap between them, if that is regular, and otherwise 1.
    pub fn step(&self) -> u32 {
        if let [only] = self.0[..] { only.step } else { 1 }
    }

    /// How many are smaller than `index`.
    pub(crate) fn count_below(&self, index: u32) -> u64 {
        let below = |stride: &Stride| {
            stride.len().min(index.saturating_sub(stride.first).div_ceil(stride.step).into())
        };
        self.0.iter().map(below).sum()
    }

    /// Takes out the smallest.
    pub fn pop_first(&mut self) -> Option<u32> {
        let Stride { first, last, step } = *self.0.first()?;
        if first == last {
            self.0.remove(0);
        } else {
            self.0[0].first += step;
        }
        Some(first)
    }

    /// How many runs they make, which is what they cost to keep.
    pub fn runs(&self) -> usize {
        self.0.len()
    }

    /// The same with one more, which is smaller than all of them.
    pub(crate) fn with_first(&self, first: u32) -> Self {
        let mut all = Self::from(vec![first]);
        for stride in &self.0 {
            all.push_all(Some(*stride));
        }
        all
    }

    /// Those that are among `chosen`, and those that are not. It costs the runs of both sets, and a
    /// step for each chosen index only where those have gaps.
    pub(crate) fn split(&self, chosen: &Self) -> (Self, Self) {
        let (mut inside, mut outside) = (Self::default(), Self::default());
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
                (open.step, open.last) = (index - open.last, index);
            }
            _ => self.0.push(Stride { first: index, last: index, step: 1 }),
        }
    }

    /// As [`Self::push`] for each index of a run. After three of them the last run has their step.
    fn push_all(&mut self, stride: Option<Stride>) {
        let Some(stride) = stride else { return };
        for index in stride.iter().take(3) {
            self.push(index);
        }
        if let Some(open) = self.0.last_mut() {
            open.last = stride.last;
        }
    }

    /// Joins runs that may overlap. `None` once `spelt_out` has passed its limit.
    fn union(mut strides: Vec<Stride>, spelt_out: &mut usize) -> Option<Self> {
        strides.sort_unstable_by_key(|stride| stride.first);
        let (mut all, mut rest) = (Self::default(), &strides[..]);
        while let Some(&lowest) = rest.first() {
            let (mut last, mut count) = (lowest.last, 1);
            while let Some(next) = rest.get(count).filter(|next| next.first <= last) {
                (last, count) = (last.max(next.last), count + 1);
            }
            let overlapping = rest.split_off(..count)?;
            if count == 1 || overlapping.iter().all(|stride| stride.step == 1) {
                all.push_all(Some(Stride { last, ..lowest }));
            } else {
                all.push_interleaved(overlapping, spelt_out)?;
            }
        }
        Some(all)
    }

    /// Adds runs that overlap, sorted by their first indices. They are cut wherever one starts or ends,
    /// and only a piece in which several have gaps is spelt out.
    fn push_interleaved(&mut self, mut later: &[Stride], spelt_out: &mut usize) -> Option<()> {
        let ends = later.iter().flat_map(|stride| [stride.extent().start, stride.extent().end]);
        let cuts: Vec<_> = ends.collect::<BTreeSet<_>>().into_iter().collect();
        let mut open = Vec::new();
        for piece in cuts.windows(2) {
            while later.first().is_some_and(|next| next.extent().start == piece[0]) {
                open.push(*later.split_off_first()?);
            }
            open.retain(|stride| stride.extent().end > piece[0]);
            let parts: Vec<_> =
                open.iter().filter_map(|it| it.within(piece[0]..piece[1])).collect();
            let whole = parts.iter().find(|part| part.step == 1 || parts.len() == 1);
            *spelt_out += open.len() - 1;
            if whole.is_none() {
                *spelt_out += parts.iter().map(|part| part.len() as usize).sum::<usize>();
            }
            if *spelt_out > MAX_INTERLEAVED {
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

    /// Reads a list. Adds to `work` the indices that it spelt out, even if it fails.
    pub fn parse_counting(text: &str, work: &mut usize) -> Result<Self, ParseError> {
        let invalid = |hint: &str| ParseError::new(text, "a list of array indices", hint);
        let number = |word: &str| {
            word.trim().parse::<u32>().map_err(|_| invalid("write it as in 1-10, 1-99:2 or 3,5,8"))
        };
        let (mut strides, mut count) = (Vec::new(), 0);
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
        let mut spelt_out = 0;
        let all = Self::union(strides, &mut spelt_out);
        *work += spelt_out.min(MAX_INTERLEAVED);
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

/// Jobs as a command names them: `12` for a whole submission, `12[3]` or `12[1-5]` for elements.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct JobSelector {
    /// The submission.
    pub id: JobId,
    /// The elements; `None` for all.
    pub indices: Option<Indices>,
}

impl From<JobRef> for JobSelector {
    fn from(job: JobRef) -> Self {
        Self { id: job.id, indices: job.index.map(|index| vec![index].into()) }
    }
}

impl FromStr for JobSelector {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        Self::parse_counting(text, &mut 0)
    }
}

impl JobSelector {
    /// Reads a selector, and counts as [`Indices::parse_counting`] does.
    pub fn parse_counting(text: &str, work: &mut usize) -> Result<Self, ParseError> {
        let (id, indices) = match text.strip_suffix(']').and_then(|rest| rest.split_once('[')) {
            Some((id, indices)) => (id, Some(Indices::parse_counting(indices, work)?)),
            None => (text, None),
        };
        let invalid =
            |_| ParseError::new(text, "a job id", "write a number, as in 12 or \"12[3]\"");
        Ok(Self { id: JobId(id.parse().map_err(invalid)?), indices })
    }
}

impl fmt::Display for JobSelector {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.indices {
            Some(indices) => write!(f, "{}[{indices}]", self.id),
            None => self.id.fmt(f),
        }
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

    /// A list as it is written, and its indices.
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
            let ((own, own_set), (chosen, chosen_set)) = (written(&own), written(&chosen));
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
