//! The eligible jobs of one class, in the order of their scores.

use capstan_model::JobRef;

use crate::{
    cluster::{ActiveJob, Cluster},
    ids::ClassId,
    scheduler::{
        policy_input::JobRow,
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
    /// The job's own row, or the row of the job beside which `ctop` or `cbot` has placed it.
    pub(in crate::scheduler) row: JobRow,
    offset: i64,
    /// The job's latest score, as a key that sorts the highest score first.
    pub(in crate::scheduler) score_key: u64,
}

/// A pending job that is not in its class's order yet, and its class.
pub(in crate::scheduler) struct NewJob {
    pub(in crate::scheduler) class: ClassId,
    pub(in crate::scheduler) pending: PendingJob,
}

impl PendingJob {
    /// The key of a job that has no score. Such a job follows all that have one.
    const UNSCORED: u64 = u64::MAX;

    pub(in crate::scheduler) fn unscored(
        cluster: &Cluster,
        ActiveJob { job, request, .. }: &ActiveJob,
    ) -> Self {
        let (row, offset) = match &job.place {
            Some(place) => {
                let neighbour = place.beside.to_job();
                (JobRow::new(&neighbour, cluster.resolve(&neighbour.request)), place.offset)
            }
            None => (JobRow::new(job, request.clone()), 0),
        };
        Self { job: job.reference, row, offset, score_key: Self::UNSCORED }
    }

    pub(in crate::scheduler) fn rank(&self) -> Rank {
        let Self { job, score_key, offset, .. } = *self;
        Rank { score_key, scored_as: self.row.job, offset, job }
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
        let elements_of = |other: &Rank| cluster.jobs()[other.job].job.count();
        let (count, last) =
            self.by_rank.weigh_before(rank, |has_elements| !has_elements, elements_of);
        (count, last.copied())
    }

    /// The jobs by id. That is roughly their order in memory, so it is the quickest to read.
    pub(in crate::scheduler) fn jobs(&self) -> impl Iterator<Item = &PendingJob> {
        self.by_id.iter()
    }

    pub(in crate::scheduler) fn len(&self) -> usize {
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
        Self { by_id, by_rank: ChunkedSortedSet::from_sorted(ranks) }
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
        self.by_rank.insert(job.rank());
        self.by_id.insert(job);
    }

    pub(super) fn remove(&mut self, job: JobRef) {
        if let Some(removed) = self.by_id.remove(job) {
            self.by_rank.remove(removed.rank());
        }
    }
}
