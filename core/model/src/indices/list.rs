//! Builds the ascending strides of which a set of indices is made.

use std::collections::BTreeSet;

use super::Stride;

/// The most indices that one list may have in places where ranges with steps overlap. Only those
/// indices are enumerated one by one.
pub(super) const MAX_INTERLEAVED: usize = 100_000;

/// Strides that ascend and do not overlap. The list grows only at its end.
#[derive(Default)]
pub(super) struct StrideList(pub(super) Vec<Stride>);

impl StrideList {
    /// Adds an index that is larger than all so far.
    pub(super) fn push(&mut self, index: u32) {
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
    pub(super) fn push_all(&mut self, stride: Option<Stride>) {
        let Some(stride) = stride else { return };
        for index in stride.iter().take(3) {
            self.push(index);
        }
        if let Some(open) = self.0.last_mut() {
            open.last = stride.last;
        }
    }

    /// Joins strides that may overlap. Returns `None` once `enumerated` has passed its limit.
    pub(super) fn union(mut strides: Vec<Stride>, enumerated: &mut usize) -> Option<Self> {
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
}
