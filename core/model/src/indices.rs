//! Sets of array indices, and the selectors that use them.

use std::{fmt, str::FromStr};

use serde::{Deserialize, Serialize};

use crate::{JobId, JobRef, ParseError};

/// A set of indices, written `1-100:2,200`. It is kept as ascending runs that do not overlap.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Indices(Vec<Stride>);

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
struct Stride {
    first: u32,
    last: u32,
    step: u32,
}

impl Stride {
    fn len(self) -> u64 {
        u64::from((self.last - self.first) / self.step) + 1
    }

    fn iter(self) -> impl Iterator<Item = u32> {
        (self.first..=self.last).step_by(self.step as usize)
    }
}

impl Indices {
    /// The most elements in an array.
    pub const MAX: u64 = 4_000_000;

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
        stride.is_some_and(|s| s.first <= index && (index - s.first).is_multiple_of(s.step))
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
}

impl From<Vec<u32>> for Indices {
    fn from(mut indices: Vec<u32>) -> Self {
        indices.sort_unstable();
        indices.dedup();
        let mut strides: Vec<Stride> = Vec::new();
        for index in indices {
            match strides.last_mut() {
                Some(open) if open.first == open.last || index - open.last == open.step => {
                    (open.step, open.last) = (index - open.last, index);
                }
                _ => strides.push(Stride { first: index, last: index, step: 1 }),
            }
        }
        Self(strides)
    }
}

impl FromStr for Indices {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        let invalid = |hint: &str| ParseError::new(text, "a list of array indices", hint);
        let number = |word: &str| {
            word.trim().parse::<u32>().map_err(|_| invalid("write it as in 1-10, 1-99:2 or 3,5,8"))
        };
        let mut indices = Vec::new();
        for part in text.split(',') {
            let (range, step) = part.split_once(':').unwrap_or((part, "1"));
            let (first, last) = range.split_once('-').unwrap_or((range, range));
            let stride = Stride { first: number(first)?, last: number(last)?, step: number(step)? };
            if stride.first > stride.last || stride.step == 0 {
                return Err(invalid("a range goes upwards, in steps of 1 or more"));
            }
            if indices.len() as u64 + stride.len() > Self::MAX {
                return Err(invalid(&format!("an array has at most {} elements", Self::MAX)));
            }
            // The usual array is one range, which need not be spelt out.
            if part == text && stride.len() > 1 {
                return Ok(Self(vec![Stride {
                    last: stride.first + (stride.len() as u32 - 1) * stride.step,
                    ..stride
                }]));
            }
            indices.extend(stride.iter());
        }
        Ok(indices.into())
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
        let (id, indices) = match text.strip_suffix(']').and_then(|rest| rest.split_once('[')) {
            Some((id, indices)) => (id, Some(indices.parse()?)),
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

    proptest::proptest! {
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
