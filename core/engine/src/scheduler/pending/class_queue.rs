//! The eligible jobs of one class, in the order of their scores.

use std::sync::Arc;

use capstan_model::{Job, JobRef};

use crate::{
    cluster::{Cluster, ResolvedRequest},
    scheduler::{
        policy_input::{JobRow, JobValues},
        sorted_set::{ChunkedSortedSet, Item},
    },
};

/// A job's place in the order. The smallest rank goes first.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Rank {
    score_key: u64,
    /// The job whose score this is. That is the job itself, unless `ctop` or `cbot` has moved it.
    scored_as: JobRef,
    /// How far a moved job stands from the job that it is scored as.
    offset: i64,
    pub(crate) job: JobRef,
}

/// A pending job, with all that is needed to score it.
#[derive(Clone)]
pub(in crate::scheduler) struct PendingJob {
    pub(in crate::scheduler) job: JobRef,
    /// The job's own values, or those of the job beside which `ctop` or `cbot` has placed it.
    pub(in crate::scheduler) values: JobValues,
    /// That other job's request, and how far from that job this one stands.
    neighbour: Option<Arc<(Arc<ResolvedRequest>, i64)>>,
    /// Whether the job may have a trial run.
    pub(super) is_triable: bool,
    /// The job's latest score, as a key that sorts the highest score first.
    pub(in crate::scheduler) score_key: u64,
}

/// A pending job that is not in its class's order yet, and its class's request.
pub(in crate::scheduler) struct NewJob {
    pub(in crate::scheduler) request: Arc<ResolvedRequest>,
    pub(in crate::scheduler) pending: PendingJob,
}

impl PendingJob {
    /// The key of a job that has no score. Such a job follows all that have one.
    const UNSCORED: u64 = u64::MAX;

    /// A job as it waits under one of its requests.
    pub(in crate::scheduler) fn unscored(
        cluster: &Cluster,
        job: &Job,
        request: &ResolvedRequest,
    ) -> Self {
        let (values, neighbour) = match &job.place {
            Some(place) if place.beside.request.queue == request.asked.queue => {
                let neighbour = place.beside.to_job();
                (
                    JobValues::of(&neighbour),
                    Some(Arc::new((cluster.resolve(&neighbour.request), place.offset))),
                )
            }
            _ => (JobValues::of(job), None),
        };
        // An array's limit counts what runs, so a trial run would take the place of a regular one.
        // A job with a range of sizes would have to keep the size of its trial run.
        let is_triable = job.attempts == 0
            && job.request.range.is_none()
            && job.spec.array_limit.is_none()
            && cluster
                .queue_of(request)
                .is_some_and(|queue| queue.config.trial_run.is_some() && queue.reruns(&job.spec));
        Self { job: job.reference, values, neighbour, is_triable, score_key: Self::UNSCORED }
    }

    pub(super) fn is_moved(&self) -> bool {
        self.neighbour.is_some()
    }

    /// The row from which the job is scored, given its class's request.
    pub(in crate::scheduler) fn row<'a>(&'a self, request: &'a ResolvedRequest) -> JobRow<'a> {
        let request = self.neighbour.as_deref().map_or(request, |(neighbours, _)| neighbours);
        JobRow { request, values: &self.values }
    }

    pub(in crate::scheduler) fn rank(&self) -> Rank {
        let offset = self.neighbour.as_deref().map_or(0, |(_, offset)| *offset);
        Rank { score_key: self.score_key, scored_as: self.values.job, offset, job: self.job }
    }
}

impl Item for PendingJob {
    type Key = JobRef;
    type Summary = ();
    const CHUNK: usize = 128;

    fn key(&self) -> JobRef {
        self.job
    }
}

impl Item for Rank {
    type Key = Self;
    /// Whether any of the jobs is in an array, so that its record may stand for several.
    type Summary = bool;
    const CHUNK: usize = 128;

    fn key(&self) -> Self {
        *self
    }

    fn add_to(&self, has_elements: &mut bool) {
        *has_elements |= self.job.index.is_some();
    }
}

/// The jobs of one class, both by id and by rank.
#[derive(Clone, Default)]
pub(crate) struct ClassQueue {
    by_id: ChunkedSortedSet<PendingJob>,
    by_rank: ChunkedSortedSet<Rank>,
    /// The jobs that may have a trial run.
    triable: ChunkedSortedSet<Rank>,
}

impl ClassQueue {
    pub(crate) fn first(&self) -> Option<Rank> {
        self.by_rank.first().copied()
    }

    /// The rank of every job, in the order of the jobs' ids.
    pub(crate) fn ranks(&self) -> impl Iterator<Item = Rank> {
        self.jobs().map(PendingJob::rank)
    }

    /// How many jobs and array elements rank before `rank`, or with `None` how many there are, and
    /// the last of their records.
    pub(crate) fn count_before(
        &self,
        cluster: &Cluster,
        rank: Option<Rank>,
    ) -> (u64, Option<Rank>) {
        let elements_of = |other: &Rank| cluster.jobs().at(other.job).job.count();
        let (count, last) =
            self.by_rank.weigh_before(rank, |has_elements| !has_elements, elements_of);
        (count, last.copied())
    }

    /// The jobs by id. That is roughly their order in memory, so it is the quickest to read.
    pub(in crate::scheduler) fn jobs(&self) -> impl Iterator<Item = &PendingJob> {
        self.by_id.iter()
    }

    pub(crate) fn len(&self) -> usize {
        self.by_id.len()
    }

    /// A copy with new scores, taking the next of these keys for each of [`Self::jobs`].
    pub(in crate::scheduler) fn rescored(&self, keys: impl Iterator<Item = u64>) -> Self {
        let jobs = self.jobs().zip(keys);
        let by_id = ChunkedSortedSet::from_sorted(
            jobs.map(|(job, score_key)| PendingJob { score_key, ..job.clone() }),
        );
        let mut ranks: Vec<_> = by_id.iter().map(PendingJob::rank).collect();
        ranks.sort_unstable();
        let mut triable: Vec<_> =
            by_id.iter().filter(|job| job.is_triable).map(PendingJob::rank).collect();
        triable.sort_unstable();
        Self {
            by_id,
            by_rank: ChunkedSortedSet::from_sorted(ranks),
            triable: ChunkedSortedSet::from_sorted(triable),
        }
    }

    pub(super) fn first_triable(&self) -> Option<Rank> {
        self.triable.first().copied()
    }

    pub(super) fn is_empty(&self) -> bool {
        self.by_id.is_empty()
    }

    pub(super) fn after(&self, rank: Rank) -> Option<Rank> {
        self.by_rank.search(Some(rank), |_| true).next().copied()
    }

    pub(super) fn get(&self, job: JobRef) -> Option<&PendingJob> {
        self.by_id.get(job)
    }

    pub(super) fn insert(&mut self, job: PendingJob) {
        if job.is_triable {
            self.triable.insert(job.rank());
        }
        self.by_rank.insert(job.rank());
        self.by_id.insert(job);
    }

    pub(super) fn remove(&mut self, job: JobRef) {
        if let Some(removed) = self.by_id.remove(job) {
            self.by_rank.remove(removed.rank());
            self.triable.remove(removed.rank());
        }
    }
}
