//! The table of jobs that have not ended.

use std::{
    collections::BTreeMap,
    ops::{Index, RangeBounds, RangeInclusive},
    sync::Arc,
};

use capstan_model::{Job, JobId, JobRef, JobSelector, Run};

use super::{ResolvedRequest, folded::FoldedRecords};

/// A job that has not ended. One record stands for all the pending elements of an array that are alike.
pub(crate) struct ActiveJob {
    pub(crate) job: Job,
    pub(crate) request: Arc<ResolvedRequest>,
    /// Whether the scheduler may consider the job: it is pending, not held and not nominated, and
    /// no dependency, begin time or array limit holds it back.
    pub(crate) is_eligible: bool,
    /// How many of its hosts a running job has left.
    pub(crate) released_hosts: u32,
}

pub(crate) struct Jobs {
    active: BTreeMap<JobRef, ActiveJob>,
    folded: FoldedRecords,
    /// The highest id ever given.
    last_id: JobId,
}

impl Jobs {
    pub(super) fn new(last_id: JobId) -> Self {
        Self { active: BTreeMap::new(), folded: FoldedRecords::default(), last_id }
    }

    pub(crate) fn last_id(&self) -> JobId {
        self.last_id
    }

    /// The job of this key. An array element that is folded into another record has no key.
    pub(crate) fn get(&self, job: JobRef) -> Option<&ActiveJob> {
        self.active.get(&job)
    }

    pub(crate) fn record(&self, job: JobRef) -> Option<&Job> {
        Some(&self.get(job)?.job)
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
    pub(crate) fn covering(&self, target: JobRef) -> Option<&ActiveJob> {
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
    ) -> impl Iterator<Item = &ActiveJob> + use<'_> {
        let (first, last) = indices.into_inner();
        let earlier = self.folded.reaching(id, first).into_iter().map(|key| &self[key]);
        earlier
            .chain(self.range(JobRef { id, index: Some(first) }..=JobRef { id, index: Some(last) }))
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = &ActiveJob> {
        self.active.values()
    }

    pub(crate) fn range(
        &self,
        keys: impl RangeBounds<JobRef>,
    ) -> impl DoubleEndedIterator<Item = &ActiveJob> {
        self.active.range(keys).map(|(_, active)| active)
    }

    /// The jobs of one submission, or with `None` all jobs.
    pub(crate) fn of_submission(
        &self,
        id: Option<JobId>,
    ) -> impl DoubleEndedIterator<Item = &ActiveJob> {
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
        keys.into_iter().flat_map(|keys| self.range(keys)).map(|active| &active.job)
    }

    pub(super) fn set_last_id(&mut self, id: JobId) {
        self.last_id = id;
    }

    pub(super) fn get_mut(&mut self, job: JobRef) -> Option<&mut ActiveJob> {
        self.active.get_mut(&job)
    }

    pub(super) fn insert(&mut self, active: ActiveJob) {
        self.folded.add(&active.job);
        self.active.insert(active.job.reference, active);
    }

    pub(super) fn remove(&mut self, job: JobRef) -> Option<ActiveJob> {
        self.active.remove(&job).inspect(|active| self.folded.remove(&active.job))
    }
}

impl Index<JobRef> for Jobs {
    type Output = ActiveJob;

    fn index(&self, job: JobRef) -> &ActiveJob {
        &self.active[&job]
    }
}
