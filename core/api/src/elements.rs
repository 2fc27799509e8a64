//! Unfolds the entries of a listing that stand for several elements of an array, an element at a time.

use std::collections::BTreeMap;

use capstan_model::{Dialect, Indices, JobId, JobRef, Numbering};

use crate::v1::JobInfo;

/// An entry for each of the jobs that one entry stands for.
#[derive(Clone)]
pub struct Elements {
    next: Option<JobInfo>,
    rest: Indices,
    /// Every index of the array, if the elements have numbers of their own.
    numbered: Indices,
}

impl JobInfo {
    /// The job's id and index.
    pub fn reference(&self) -> JobRef {
        JobRef { id: JobId(self.id), index: self.index }
    }

    /// An entry for each of the array elements that this entry stands for.
    pub fn unfolded(mut self) -> Elements {
        let parse = |text: &str| text.parse::<Indices>().unwrap_or_default();
        if self.more_indices.is_empty() {
            return Elements {
                next: Some(self),
                rest: Indices::default(),
                numbered: Indices::default(),
            };
        }
        let rest = parse(&std::mem::take(&mut self.more_indices));
        let numbered =
            if self.dialect == "slurm" { parse(self.array()) } else { Indices::default() };
        Elements { next: Some(self), rest, numbered }
    }

    /// As [`Self::unfolded`], but without a copy of `array` in each of several elements. The copies
    /// of a scattered array's indices would take the square of its size.
    pub fn unfolded_without_array(self) -> Elements {
        let mut elements = self.unfolded();
        if !elements.rest.is_empty()
            && let Some(first) = &mut elements.next
        {
            first.array = None;
        }
        elements
    }
}

impl Iterator for Elements {
    type Item = JobInfo;

    fn next(&mut self) -> Option<JobInfo> {
        let job = self.next.take()?;
        if let index @ Some(_) = self.rest.pop_first() {
            let mut number = job.id;
            if !self.numbered.is_empty() {
                number = Numbering::new(JobId(job.id), Dialect::Slurm, &self.numbered).of(index);
            }
            self.next = Some(JobInfo { index, number, ..job.clone() });
        }
        Some(job)
    }
}

/// Merges the elements of entries that are in the order of their first elements into that same order.
/// The elements of two entries may interleave.
pub fn in_order(
    entries: impl Iterator<Item = Elements> + Clone,
) -> impl Iterator<Item = JobInfo> + Clone {
    let first = |elements: &Elements| elements.next.as_ref().map(JobInfo::reference);
    let mut entries = entries.enumerate().peekable();
    // The entries that have begun, by their next elements and then by their positions.
    let mut begun = BTreeMap::<(Option<JobRef>, usize), Elements>::new();
    std::iter::from_fn(move || {
        let lowest = begun.first_key_value().map(|((job, _), _)| *job);
        let (nth, mut elements) = entries
            .next_if(|(_, entry)| lowest.is_none_or(|lowest| first(entry) < lowest))
            .or_else(|| begun.pop_first().map(|((_, nth), elements)| (nth, elements)))?;
        let job = elements.next();
        if elements.next.is_some() {
            begun.insert((first(&elements), nth), elements);
        }
        job
    })
}

#[test]
fn interleaved_ranges_are_unfolded_in_order_with_their_numbers() {
    let entry = |index, more: &str| JobInfo {
        id: 10,
        index: Some(index),
        number: 10 + u64::from(index),
        more_indices: more.into(),
        array: Some("1-6".into()),
        dialect: "slurm".into(),
        ..JobInfo::default()
    };
    let entries = [entry(1, "4,6"), entry(2, "5"), entry(3, "")];
    let jobs = in_order(entries.into_iter().map(JobInfo::unfolded_without_array));
    let found: Vec<_> = jobs.map(|job| (job.index(), job.number)).collect();
    assert_eq!(found, [(1, 11), (2, 12), (3, 13), (4, 14), (5, 15), (6, 10)]);
}
