//! Defines the evenly spaced ranges of which a set of indices is made.

use std::ops::Range;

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
    pub(super) fn len(self) -> u64 {
        u64::from((self.last - self.first) / self.step) + 1
    }

    pub(super) fn iter(self) -> impl Iterator<Item = u32> {
        (self.first..=self.last).step_by(self.step as usize)
    }

    pub(super) fn contains(self, index: u32) -> bool {
        (self.first..=self.last).contains(&index) && (index - self.first).is_multiple_of(self.step)
    }

    /// The part of the stride that lies in a range, or `None` if no index does.
    pub(super) fn within(self, range: Range<u64>) -> Option<Self> {
        let own_first = u64::from(self.first);
        let step = u64::from(self.step);
        let first = own_first + range.start.saturating_sub(own_first).next_multiple_of(step);
        let span = range.end.min(u64::from(self.last) + 1).checked_sub(first + 1)?;
        Some(Self { first: first as u32, last: (first + span - span % step) as u32, ..self })
    }

    /// The range from the stride's first index to just past its last.
    pub(super) fn extent(self) -> Range<u64> {
        self.first.into()..u64::from(self.last) + 1
    }
}
