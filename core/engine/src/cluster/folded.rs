//! Finds the records that stand for several elements by an index that lies within their spans.

use std::collections::BTreeSet;

use capstan_model::{Job, JobId, JobRef};

/// Each folded record's submission, the number of bits in the length of its span, and its first
/// index. Records whose lengths have as many bits can reach an index only from a known distance, so a
/// search reads few records that fall short.
#[derive(Default)]
pub(super) struct FoldedRecords(BTreeSet<(JobId, u32, u32)>);

fn entry(job: &Job) -> Option<(JobId, u32, u32)> {
    let first = job.reference.index?;
    let length = job.rest.last()?.saturating_sub(first);
    Some((job.reference.id, u32::BITS - length.leading_zeros(), first))
}

impl FoldedRecords {
    pub(super) fn add(&mut self, job: &Job) {
        self.0.extend(entry(job));
    }

    pub(super) fn remove(&mut self, job: &Job) {
        if let Some(entry) = entry(job) {
            self.0.remove(&entry);
        }
    }

    /// The keys of the records that begin below an index and may reach it, in ascending order.
    pub(super) fn reaching(&self, id: JobId, index: u32) -> Vec<JobRef> {
        let mut found = Vec::new();
        let mut next_bits = 0;
        while let Some(&(_, bits, _)) = self.0.range((id, next_bits, 0)..(id, u32::MAX, 0)).next() {
            let lowest = u64::from(index).saturating_sub(1 << bits) as u32;
            let near = self.0.range((id, bits, lowest)..(id, bits, index));
            found.extend(near.map(|(.., first)| JobRef { id, index: Some(*first) }));
            next_bits = bits + 1;
        }
        found.sort_unstable();
        found
    }
}
