//! The table of jobs that have not ended.

use std::{
    collections::BTreeMap,
    ops::{RangeBounds, RangeInclusive},
    sync::Arc,
};

use capstan_model::{Job, JobId, JobRef, JobSelector, Run};

use super::{
    ResolvedRequest,
    class_table::{Class, ClassTable, Row},
    folded::FoldedRecords,
};

/// A job that has not ended. One record stands for all the pending elements of an array that are alike.
#[derive(Clone, Copy)]
pub(crate) struct ActiveJob<'a> {
    pub(crate) job: &'a Job,
    pub(crate) request: &'a Arc<ResolvedRequest>,
    /// The job's request as each of its other queues resolves it.
    pub(crate) other_queues: &'a [Arc<ResolvedRequest>],
    /// Whether the scheduler may consider the job: it is pending, not held and not nominated, and
    /// no dependency, begin time or array limit holds it back. A job in a trial run is still eligible.
    pub(crate) is_eligible: bool,
    /// How many of its hosts a running job has left.
    pub(crate) released_hosts: u32,
}

impl<'a> ActiveJob<'a> {
    /// The job's request in each of its queues.
    pub(crate) fn requests(self) -> impl Iterator<Item = &'a Arc<ResolvedRequest>> {
        std::iter::once(self.request).chain(self.other_queues)
    }
}

/// What the table keeps of an [`ActiveJob`].
pub(super) struct Entry {
    pub(super) job: Job,
    pub(super) class: Row,
    pub(super) is_eligible: bool,
    pub(super) released_hosts: u32,
}

pub(crate) struct Jobs {
    active: BTreeMap<JobRef, Entry>,
    pub(super) classes: ClassTable,
    folded: FoldedRecords,
    /// The highest id ever given.
    last_id: JobId,
}

impl Jobs {
    pub(super) fn new(last_id: JobId) -> Self {
        Self {
            active: BTreeMap::new(),
            classes: ClassTable::default(),
            folded: FoldedRecords::default(),
            last_id,
        }
    }

    pub(crate) fn last_id(&self) -> JobId {
        self.last_id
    }

    /// The job of this key. An array element that is folded into another record has no key.
    pub(crate) fn get(&self, job: JobRef) -> Option<ActiveJob<'_>> {
        Some(self.view(self.active.get(&job)?))
    }

    /// The job of a key that an index has given.
    pub(crate) fn at(&self, job: JobRef) -> ActiveJob<'_> {
        self.view(&self.active[&job])
    }

    fn view<'a>(&'a self, entry: &'a Entry) -> ActiveJob<'a> {
        let Entry { ref job, class, is_eligible, released_hosts } = *entry;
        let Class { request, other_queues, .. } = self.classes.get(class);
        ActiveJob { job, request, other_queues, is_eligible, released_hosts }
    }

    /// The request of each class that has jobs.
    pub(crate) fn requests(&self) -> impl Iterator<Item = &Arc<ResolvedRequest>> {
        self.classes.iter().map(|class| &class.request)
    }

    pub(crate) fn record(&self, job: JobRef) -> Option<&Job> {
        Some(&self.active.get(&job)?.job)
    }

    /// The run of a job that has started.
    pub(crate) fn run(&self, job: JobRef) -> Option<&Run> {
        self.record(job)?.run()
    }

    /// The record and the run of a job that has started.
    pub(crate) fn running(&self, job: JobRef) -> Option<(&Job, &Run)> {
        let job = self.record(job)?;
        Some((job, job.run()?))
    }

    /// The job that is `target`, or the array record into which `target` is folded.
    pub(crate) fn covering(&self, target: JobRef) -> Option<ActiveJob<'_>> {
        let Some(index) = target.index else { return self.range(target.id.all()).next() };
        self.get(target).or_else(|| {
            self.overlapping(target.id, index..=index).find(|active| active.job.covers(target))
        })
    }

    /// The records of an array that may have elements in a range of indices, by their keys.
    pub(crate) fn overlapping(
        &self,
        id: JobId,
        indices: RangeInclusive<u32>,
    ) -> impl Iterator<Item = ActiveJob<'_>> + use<'_> {
        let (first, last) = indices.into_inner();
        let earlier = self.folded.reaching(id, first).into_iter().map(|key| self.at(key));
        earlier
            .chain(self.range(JobRef { id, index: Some(first) }..=JobRef { id, index: Some(last) }))
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = ActiveJob<'_>> {
        self.active.values().map(|entry| self.view(entry))
    }

    pub(crate) fn range(
        &self,
        keys: impl RangeBounds<JobRef>,
    ) -> impl DoubleEndedIterator<Item = ActiveJob<'_>> {
        self.active.range(keys).map(|(_, entry)| self.view(entry))
    }

    /// The jobs of one submission, or with `None` all jobs.
    pub(crate) fn of_submission(
        &self,
        id: Option<JobId>,
    ) -> impl DoubleEndedIterator<Item = ActiveJob<'_>> {
        let first = *id.unwrap_or(JobId(0)).all().start();
        let last = *id.unwrap_or(JobId(u64::MAX)).all().end();
        self.range(first..=last)
    }

    /// The records that a selector may name. A single element is found without reading the rest of
    /// its array.
    pub(crate) fn candidates(&self, selector: &JobSelector) -> impl Iterator<Item = &Job> {
        let mut keys = Some(selector.id.all());
        if let Some(indices) = &selector.indices
            && indices.runs() == 1
            && indices.len() == 1
        {
            let record = self.covering(JobRef { id: selector.id, index: indices.last() });
            keys = record.map(|active| active.job.reference..=active.job.reference);
        }
        keys.into_iter().flat_map(|keys| self.range(keys)).map(|active| active.job)
    }

    pub(super) fn set_last_id(&mut self, id: JobId) {
        self.last_id = id;
    }

    pub(super) fn get_mut(&mut self, job: JobRef) -> Option<&mut Entry> {
        self.active.get_mut(&job)
    }

    pub(super) fn insert(&mut self, entry: Entry) {
        self.folded.add(&entry.job);
        self.classes.add_job(entry.class, &entry.job);
        self.active.insert(entry.job.reference, entry);
    }

    pub(super) fn remove(&mut self, job: JobRef) -> Option<Entry> {
        let entry = self.active.remove(&job)?;
        self.folded.remove(&entry.job);
        self.classes.remove_job(entry.class, &entry.job);
        Some(entry)
    }
}
