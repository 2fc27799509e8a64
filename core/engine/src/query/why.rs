//! All that can be said of why one job is pending, for `cjobs --why`.

use std::collections::{BTreeMap, BTreeSet};

use capstan_model::{JobRef, Name, Timestamp};

use super::{host_reasons::survey_hosts, pending_reason::slot_limit_reason};
use crate::{
    cluster::{ActiveJob, Cluster, Location, ResolvedRequest, limits},
    ids::QueueId,
    policy::{Policies, sort_key},
    scheduler::{
        Scheduler,
        backfill::{earliest_start, expected_end, is_promised},
        fair_share,
        handover::awaited_victims,
    },
};

/// Why a job has not started, in more detail than its [`Reason`](super::Reason).
#[derive(Debug, Clone, Default)]
pub struct Why {
    /// The job's position, from 1, among its queue's eligible jobs, and the number of those jobs.
    /// This is `None` if the job is not eligible.
    pub place: Option<(u64, u64)>,
    /// The job just before it.
    pub behind: Option<JobRef>,
    /// The number of jobs that are pending in queues of higher priority.
    pub in_higher_queues: u64,
    /// The owner's fair-share factor, in a queue whose users take turns by that.
    pub factor: Option<f64>,
    /// The limits that the job is at or over.
    pub limits: Vec<String>,
    /// The hosts that have nothing for the job, by cause.
    pub hosts: BTreeMap<String, Vec<String>>,
    /// The jobs that hold or have reserved what the job needs.
    pub blocking_jobs: BTreeSet<JobRef>,
    /// When run limits leave resources for the job, if that is later than now and the limits say.
    pub expected_start: Option<Timestamp>,
}

/// Explains a job. Returns `None` for a job that has started, or whose queue has been removed.
pub(crate) fn why(
    cluster: &Cluster,
    scheduler: &Scheduler,
    policies: &mut Policies,
    target: JobRef,
    now: Timestamp,
) -> Option<Why> {
    let ActiveJob { job, request, .. } = cluster.jobs().covering(target)?;
    if job.run().is_some() {
        return None;
    }
    let queue = request.queue?;
    let mut why =
        Why { hosts: ruled_out_hosts(cluster, scheduler, request, now), ..Why::default() };

    let factors = turn_factors(cluster, policies, queue, now);
    why.factor = factors.get(&request.share_key).copied();
    let order = positions_by_factors(cluster, scheduler, queue, &factors);
    let index = order.iter().position(|(other, _)| *other == job.reference);
    if let Some(index) = index
        && let Some(&(last, last_position)) = order.last()
    {
        let elements_before = job.references().position(|it| it == target).unwrap_or(0) as u64;
        let total = last_position + cluster.jobs()[last].job.count() - 1;
        why.place = Some((order[index].1 + elements_before, total));
        if elements_before == 0 && index > 0 {
            why.behind = Some(order[index - 1].0);
        }
    }
    for other in cluster.queues().values() {
        if other.config.priority > cluster.queue(queue).config.priority {
            why.in_higher_queues += cluster.usage().queue_counts(&other.config.name).pending_jobs;
        }
    }

    why.limits.extend(slot_limit_reason(cluster, request).map(|reason| reason.to_string()));
    why.limits.extend(limits::violations(cluster, request).into_iter().map(|found| found.text));

    // A job that is neither nominated nor eligible is not waiting for any other job's resources.
    if cluster.preemption().is_nominated(job.reference) {
        why.blocking_jobs = awaited_victims(cluster, job.reference).collect();
    } else if index.is_some() && !why.limits.is_empty() {
        why.blocking_jobs = jobs_counted_against(cluster, request);
    } else if index.is_some()
        && let Some((start, locations)) = expected_start(cluster, scheduler, job.reference, now)
        && start > now
    {
        why.blocking_jobs = jobs_ending_by(cluster, scheduler, request, start, &locations, now);
        why.expected_start = is_promised(start, now).then_some(start);
    }
    Some(why)
}

/// A queue's eligible jobs in the order in which they would be tried now, each with its position.
/// An array record takes one position for each of its elements.
pub(super) fn positions(
    cluster: &Cluster,
    scheduler: &Scheduler,
    policies: &mut Policies,
    queue: QueueId,
    now: Timestamp,
) -> Vec<(JobRef, u64)> {
    let factors = turn_factors(cluster, policies, queue, now);
    positions_by_factors(cluster, scheduler, queue, &factors)
}

/// The factors by which a queue's users take turns. A queue without a `fairshare:` list has none.
fn turn_factors(
    cluster: &Cluster,
    policies: &mut Policies,
    queue: QueueId,
    now: Timestamp,
) -> BTreeMap<Name, f64> {
    if !cluster.queue(queue).has_shares() {
        return BTreeMap::new();
    }
    fair_share::factors(cluster, policies, queue, now)
}

fn positions_by_factors(
    cluster: &Cluster,
    scheduler: &Scheduler,
    queue: QueueId,
    factors: &BTreeMap<Name, f64>,
) -> Vec<(JobRef, u64)> {
    let mut ranks = Vec::new();
    for (request, class) in scheduler.pending().class_queues(queue) {
        let factor_key = sort_key(-factors.get(&request.share_key).unwrap_or(&1.0));
        ranks.extend(class.ranks().map(|rank| (factor_key, rank)));
    }
    ranks.sort_unstable();
    let mut positions = Vec::with_capacity(ranks.len());
    let mut next = 1;
    for (_, rank) in ranks {
        positions.push((rank.job, next));
        next += cluster.jobs()[rank.job].job.count();
    }
    positions
}

/// Every host that has nothing for a job, by cause, including the hosts that it may not use at all.
fn ruled_out_hosts(
    cluster: &Cluster,
    scheduler: &Scheduler,
    request: &ResolvedRequest,
    now: Timestamp,
) -> BTreeMap<String, Vec<String>> {
    let mut ruled_out = survey_hosts(cluster, scheduler, request, now).ruled_out;
    for (id, host) in cluster.hosts().iter() {
        if !host.config.has_slots() || request.hosts.contains(id) {
            continue;
        }
        let cause = if cluster.queue_of(request).is_some_and(|queue| queue.hosts.contains(id)) {
            "not among the hosts that it names".into()
        } else {
            format!("not a host of queue {}", request.asked.queue)
        };
        ruled_out.entry(cause).or_default().push(host.name().to_string());
    }
    ruled_out
}

/// The started jobs that count against a limit which blocks this request.
fn jobs_counted_against(cluster: &Cluster, request: &ResolvedRequest) -> BTreeSet<JobRef> {
    let violations = limits::violations(cluster, request);
    let slot_limit = limits::exceeded_user_slot_limit(cluster, &request.asked);
    let is_counted = |job: &JobRef| {
        let other = &cluster.jobs()[*job].request;
        violations.iter().any(|violation| violation.counts(other))
            || slot_limit.as_ref().is_some_and(|limit| limit.counts(&request.asked, &other.asked))
    };
    cluster.started_jobs().filter(is_counted).collect()
}

/// When and where a blocked job is expected to start: at its backfill reservation, or else where the
/// next reservation would be made.
fn expected_start(
    cluster: &Cluster,
    scheduler: &Scheduler,
    job: JobRef,
    now: Timestamp,
) -> Option<(Timestamp, BTreeSet<Location>)> {
    let backfill = scheduler.backfill();
    if let Some(start) = backfill.start_of(job) {
        let own = backfill.reservations().filter(|(_, reservation)| reservation.job == job);
        return Some((start, own.map(|(location, _)| location).collect()));
    }
    let request = &cluster.jobs()[job].request;
    let (start, placement) = earliest_start(cluster, scheduler.pending(), backfill, request, now)?;
    let mut locations: BTreeSet<_> = placement.iter().map(|(id, _)| Location::Host(*id)).collect();
    if !request.pooled.is_empty() {
        locations.insert(Location::Pool);
    }
    Some((start, locations))
}

/// The jobs, running or reserved for, that hold resources at these locations and end by `start`.
fn jobs_ending_by(
    cluster: &Cluster,
    scheduler: &Scheduler,
    request: &ResolvedRequest,
    start: Timestamp,
    locations: &BTreeSet<Location>,
    now: Timestamp,
) -> BTreeSet<JobRef> {
    let mut jobs = BTreeSet::new();
    for (job, run) in cluster.started_jobs().filter_map(|job| cluster.jobs().running(job)) {
        let mut hosts = run.allocations.iter().filter_map(|own| cluster.hosts().id(&own.host));
        let is_there = hosts.any(|id| locations.contains(&Location::Host(id)))
            || run.pooled.keys().any(|name| request.pooled.contains_key(name));
        if is_there && expected_end(cluster, job, now) <= start {
            jobs.insert(job.reference);
        }
    }
    for &location in locations {
        for reservation in scheduler.backfill().reservations_at(location) {
            if reservation.until <= start {
                jobs.insert(reservation.job);
            }
        }
    }
    jobs
}
