//! All that can be said of why one job is pending, for `cjobs --why`.

use std::{
    cmp::Ordering,
    collections::{BTreeMap, BTreeSet},
};

use capstan_model::{JobRef, Name, Timestamp};

use super::{host_reasons::survey_hosts, pending_reason::slot_limit_reason};
use crate::{
    cluster::{ActiveJob, Cluster, HoldKind, Location, ResolvedRequest, limits},
    ids::{HostId, QueueId},
    policy::{Policies, sort_key},
    scheduler::{
        Rank, Scheduler,
        availability::{expected_end, is_promised},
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
    /// The hosts on which the job is expected to start then.
    pub expected_hosts: Vec<Name>,
}

/// Explains a job. Returns `None` for a job that has started, or whose queue has been removed.
pub(crate) fn why(
    cluster: &Cluster,
    scheduler: &mut Scheduler,
    policies: &mut Policies,
    target: JobRef,
    now: Timestamp,
) -> Option<Why> {
    let active @ ActiveJob { job, .. } = cluster.jobs().covering(target)?;
    if job.run().is_some() {
        return None;
    }
    // Of several queues, the one that has reserved for the job says most about its start.
    let reserved =
        scheduler.backfill().schedule().get(target).map(|reservation| reservation.request.class);
    let request = active
        .requests()
        .filter(|request| request.queue.is_some())
        .min_by_key(|request| Some(request.class) != reserved)?;
    let queue = request.queue?;
    let mut why =
        Why { hosts: ruled_out_hosts(cluster, scheduler, request, now), ..Why::default() };

    let factors = turn_factors(cluster, policies, queue, now);
    why.factor = factors.get(&request.share_key).copied();
    let rank = scheduler.pending().rank_of(request.class, job.reference);
    if let Some(rank) = rank {
        let place = place_of(cluster, scheduler, request, rank, &factors);
        let elements_before = job.references().position(|it| it == target).unwrap_or(0) as u64;
        why.place = Some((place.jobs_before + elements_before + 1, place.jobs_in_all));
        if elements_before == 0 {
            why.behind = place.behind;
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
        why.blocking_jobs = awaited_victims(cluster, job.reference);
    } else if rank.is_some() && !why.limits.is_empty() {
        why.blocking_jobs = jobs_counted_against(cluster, request);
    } else if rank.is_some()
        && let Some((start, hosts)) = expected_start(cluster, scheduler, target, now)
        && start > now
    {
        why.blocking_jobs = jobs_ending_by(cluster, scheduler, request, start, &hosts, now);
        if is_promised(start, now) {
            why.expected_start = Some(start);
            why.expected_hosts =
                hosts.iter().map(|id| cluster.hosts()[*id].name().clone()).collect();
        }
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
    let mut ranks = Vec::new();
    for (request, class) in scheduler.pending().class_queues(queue) {
        let factor_key = factor_key_of(request, &factors);
        ranks.extend(class.ranks().map(|rank| (factor_key, rank)));
    }
    ranks.sort_unstable();
    let mut positions = Vec::with_capacity(ranks.len());
    let mut next = 1;
    for (_, rank) in ranks {
        positions.push((rank.job, next));
        next += cluster.jobs().at(rank.job).job.count();
    }
    positions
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

fn factor_key_of(request: &ResolvedRequest, factors: &BTreeMap<Name, f64>) -> u64 {
    sort_key(-factors.get(&request.share_key).unwrap_or(&1.0))
}

/// One record's place among its queue's eligible jobs and array elements.
struct Place {
    jobs_before: u64,
    jobs_in_all: u64,
    /// The record just before.
    behind: Option<JobRef>,
}

/// Finds a place by counting in each class, which costs far less than sorting the queue.
fn place_of(
    cluster: &Cluster,
    scheduler: &Scheduler,
    request: &ResolvedRequest,
    rank: Rank,
    factors: &BTreeMap<Name, f64>,
) -> Place {
    let own_key = factor_key_of(request, factors);
    let mut jobs_before = 0;
    let mut jobs_in_all = 0;
    let mut nearest = None;
    for (other, class) in
        request.queue.into_iter().flat_map(|queue| scheduler.pending().class_queues(queue))
    {
        let factor_key = factor_key_of(other, factors);
        let all = class.count_before(cluster, None);
        let (count, last) = match factor_key.cmp(&own_key) {
            Ordering::Less => all,
            Ordering::Equal => class.count_before(cluster, Some(rank)),
            Ordering::Greater => (0, None),
        };
        jobs_in_all += all.0;
        jobs_before += count;
        nearest = nearest.max(last.map(|last| (factor_key, last)));
    }
    Place { jobs_before, jobs_in_all, behind: nearest.map(|(_, rank)| rank.job) }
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
        let other = cluster.jobs().at(*job).request;
        violations.iter().any(|violation| violation.counts(other))
            || slot_limit.as_ref().is_some_and(|limit| limit.counts(&request.asked, &other.asked))
    };
    cluster.started_jobs().filter(is_counted).collect()
}

/// When and where a blocked job is expected to start: at its backfill reservation, or else where the
/// next reservation would be made.
fn expected_start(
    cluster: &Cluster,
    scheduler: &mut Scheduler,
    target: JobRef,
    now: Timestamp,
) -> Option<(Timestamp, Vec<HostId>)> {
    let ActiveJob { job, request, .. } = cluster.jobs().covering(target)?;
    let element = if target.index.is_some() { target } else { job.reference };
    if let Some(reservation) = scheduler.backfill().schedule().get(element) {
        return Some((reservation.start, reservation.hosts().collect()));
    }
    let (start, placement) = scheduler.earliest_start(cluster, request, now)?;
    Some((start, placement.into_iter().map(|(id, _)| id).collect()))
}

/// The jobs, running or reserved for, that end by `start`, and hold resources on these hosts or a
/// licence that the request needs.
fn jobs_ending_by(
    cluster: &Cluster,
    scheduler: &Scheduler,
    request: &ResolvedRequest,
    start: Timestamp,
    hosts: &[HostId],
    now: Timestamp,
) -> BTreeSet<JobRef> {
    let pool = (!request.pooled.is_empty()).then_some(Location::Pool);
    let mut jobs = BTreeSet::new();
    for location in hosts.iter().copied().map(Location::Host).chain(pool) {
        for (hold, held) in cluster.hosts().resources_at(location).timeline().holds() {
            let has_started =
                ![HoldKind::Nominated, HoldKind::SlotReservation].contains(&hold.kind);
            let is_in_the_way = location != Location::Pool
                || request.pooled.keys().any(|name| held.amount_of(name) > 0);
            if has_started
                && is_in_the_way
                && expected_end(cluster, cluster.jobs().at(hold.job).job, now) <= start
            {
                jobs.insert(hold.job);
            }
        }
        let reserved = scheduler.backfill().schedule().holds_at(location).iter();
        jobs.extend(reserved.filter(|hold| hold.until <= start).map(|hold| hold.job));
    }
    jobs
}
