//! Active jobs, for listings.

use std::{cmp::Reverse, collections::BTreeMap, sync::Arc, time::Duration};

use capstan_model::{Job, JobRef, JobState, Name, Size, Timestamp};

use super::{
    Reason,
    pending_reason::{class_reason, own_reason, silent_host},
};
use crate::{
    cluster::{ActiveJob, Cluster, ResolvedRequest},
    ids::{ClassId, QueueId},
    scheduler::Scheduler,
};

/// Saying what each host lacks for a class costs a look at each host. After this many looks, a
/// listing says of its later classes only that they lack resources.
const MAX_HOSTS_SURVEYED: usize = 50_000;

/// A job that has not ended, or a run of array elements that are alike.
#[derive(Debug, Clone)]
pub struct JobView {
    /// The job's record.
    pub job: Job,
    /// The job's state, which is unknown while one of its hosts is silent.
    pub state: JobState,
    /// Why the job is not simply running.
    pub reason: Option<Arc<Reason>>,
    /// The job's requirement together with its queue's. An ended job has none.
    pub requirement: Option<Name>,
    /// The run limit in force: the job's own, or its queue's.
    pub run_limit: Option<Duration>,
    /// Whether the job is pending with nothing but resources, limits or its turn in the way.
    pub is_eligible: bool,
    /// Whether the job is the first eligible job of its queue.
    pub is_first: bool,
    /// When the job's backfill reservation begins, if it has one.
    pub expected_start: Option<Timestamp>,
    /// The hosts of that reservation.
    pub expected_hosts: Vec<Name>,
    /// The job's memory and processor time at its hosts' last reports.
    pub sampled: Option<(Size, Duration)>,
}

/// The views of some jobs: started jobs by id, then eligible jobs in their order, then the others.
pub(crate) fn views(
    cluster: &Cluster,
    scheduler: &Scheduler,
    mut jobs: Vec<ActiveJob<'_>>,
    now: Timestamp,
) -> Vec<JobView> {
    jobs.sort_by_cached_key(|ActiveJob { job, request, is_eligible, .. }| {
        let mut tier = None;
        let mut rank = None;
        if *is_eligible
            && job.run().is_none()
            && let Some(own) = scheduler.pending().rank_of(request.class, job.reference)
        {
            tier = cluster.queue_of(request).map(|queue| queue.config.priority);
            rank = Some(own);
        }
        (job.run().is_none(), Reverse(tier), rank)
    });
    let mut listing = Listing {
        cluster,
        scheduler,
        now,
        reasons: BTreeMap::new(),
        requirements: BTreeMap::new(),
        first_jobs: BTreeMap::new(),
        hosts_surveyed: 0,
    };
    jobs.into_iter().map(|active| listing.view(active)).collect()
}

/// A listing in progress. What jobs share is worked out once for each class or queue.
struct Listing<'a> {
    cluster: &'a Cluster,
    scheduler: &'a Scheduler,
    now: Timestamp,
    reasons: BTreeMap<ClassId, Option<Arc<Reason>>>,
    requirements: BTreeMap<ClassId, Name>,
    first_jobs: BTreeMap<QueueId, Option<JobRef>>,
    hosts_surveyed: usize,
}

impl Listing<'_> {
    fn view(&mut self, active: ActiveJob<'_>) -> JobView {
        let Self { cluster, scheduler, now, .. } = *self;
        let ActiveJob { job, request, is_eligible, .. } = active;
        let is_eligible = is_eligible && job.run().is_none();
        let reason = if is_eligible {
            self.eligible_reason(active)
        } else {
            own_reason(cluster, active, now).map(Arc::new)
        };
        let reservation = scheduler.backfill().schedule().promised(job.reference, now);
        let hosts = reservation.into_iter().flat_map(|reservation| reservation.hosts());
        let describe = || request.requirement.to_string().into();
        JobView {
            job: job.clone(),
            state: if silent_host(cluster, job).is_some() { JobState::Unkwn } else { job.state() },
            reason,
            requirement: Some(
                self.requirements.entry(request.class).or_insert_with(describe).clone(),
            ),
            run_limit: job.run().map_or(request.run_limit, |run| run.limits.run),
            is_eligible,
            is_first: is_eligible && self.first_job(request) == Some(job.reference),
            expected_start: reservation.map(|reservation| reservation.start),
            expected_hosts: hosts.map(|id| cluster.hosts()[id].name().clone()).collect(),
            sampled: cluster.hosts().sampled_use(job),
        }
    }

    /// The reason of an eligible job, in each of its queues.
    fn eligible_reason(&mut self, active: ActiveJob<'_>) -> Option<Arc<Reason>> {
        if active.other_queues.is_empty() {
            return self.class_reason(active.request);
        }
        let mut reasons = Vec::new();
        for request in active.requests() {
            reasons.extend(
                self.class_reason(request).map(|reason| (request.asked.queue.clone(), reason)),
            );
        }
        Some(Arc::new(Reason::InQueues(reasons)))
    }

    fn class_reason(&mut self, request: &ResolvedRequest) -> Option<Arc<Reason>> {
        if let Some(known) = self.reasons.get(&request.class) {
            return known.clone();
        }
        let names_hosts = self.hosts_surveyed < MAX_HOSTS_SURVEYED;
        let reason = class_reason(self.cluster, self.scheduler, request, names_hosts, self.now);
        if let Some(Reason::Resources { .. }) = reason {
            self.hosts_surveyed += request.hosts.count();
        }
        self.reasons.entry(request.class).or_insert(reason.map(Arc::new)).clone()
    }

    /// The first eligible job of a request's queue.
    fn first_job(&mut self, request: &ResolvedRequest) -> Option<JobRef> {
        let queue = request.queue?;
        *self.first_jobs.entry(queue).or_insert_with(|| {
            let classes = self.scheduler.pending().class_queues(queue);
            classes.filter_map(|(_, class)| class.first()).min().map(|rank| rank.job)
        })
    }
}

/// Raises each queue's entry in `waits` to the longest wait among `count` jobs from `first` on, and
/// returns the job after those. Reading in parts keeps a scrape from holding up the engine.
pub(crate) fn longest_waits(
    cluster: &Cluster,
    waits: &mut BTreeMap<Name, Duration>,
    first: JobRef,
    count: usize,
    now: Timestamp,
) -> Option<JobRef> {
    let mut jobs = cluster.jobs().range(first..);
    for ActiveJob { job, is_eligible, .. } in jobs.by_ref().take(count) {
        if is_eligible && job.run().is_none() {
            let longest = waits.entry(job.request.queue.clone()).or_default();
            *longest = now.since(job.eligible_since).max(*longest);
        }
    }
    jobs.next().map(|active| active.job.reference)
}
