//! A pass: the eligible jobs are tried in order, until no more can start.
//!
//! Queues of equal priority form a *tier*, and the highest tier goes first. Within a tier,
//! `queue_iterator.rs` chooses the next class, and [`Pass::try_class`] tries its first job:
//! 1. if a limit blocks the job, the class waits for that limit;
//! 2. otherwise the job starts in free resources, or by preemption, or by time slicing;
//! 3. failing all three, it may get a backfill reservation and a slot reservation.
//!
//! Both kinds of reservation are dropped when a pass begins, and made again in turn order. So a
//! reservation holds back only the jobs that come after it.
//!
//! A pass costs what has changed, and not what is pending. A class that lacked resources is tried
//! again only if a freed host may suit it, and one that was at a limit only if that limit has eased.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, VecDeque},
};

use capstan_model::Timestamp;

use super::{
    Decision,
    backfill::{BackfillQueue, BackfillSchedule},
    candidate::Candidate,
    host_changes::HostChanges,
    host_order::{FreedHosts, HostRankings},
    pending::{ClassStatus, PendingJobs},
    preempt,
    queue_iterator::{QueueIterator, Retries, Turn},
    queue_states::QueueStates,
    slot_reservation, time_slice,
};
use crate::{
    cluster::{Cluster, SlotReservation, limits},
    ids::{ClassId, HostId, QueueId},
    placement::{allocate, is_usable},
    policy::Policies,
};

/// The parts of the scheduler that a pass works on. Each keeps its own invariants.
pub(super) struct Parts<'a> {
    pub(super) pending: &'a mut PendingJobs,
    pub(super) host_changes: &'a mut HostChanges,
    pub(super) host_rankings: &'a mut HostRankings,
    pub(super) backfill: &'a mut BackfillSchedule,
    pub(super) queues: &'a mut QueueStates,
    pub(super) tries: &'a mut u64,
}

/// A pass in progress. It stops at each decision, and this is what it needs to go on.
pub(crate) struct Pass {
    now: Timestamp,
    /// The hosts that have gained resources since the last pass.
    freed: FreedHosts,
    /// The slot reservations that stood when the pass began, and had not expired.
    previous_reservations: BTreeMap<QueueId, SlotReservation>,
    /// The tiers that have yet to begin, highest first.
    tiers: VecDeque<Vec<QueueId>>,
    /// The groups of queues in the present tier. The first has the turn, and goes to the back
    /// when it has started a job.
    groups: VecDeque<QueueIterator>,
    backfill_queue: BackfillQueue,
    next_step: Step,
}

enum Step {
    /// Find the class whose turn it is.
    ChooseClass,
    /// Try to start the first job of that class.
    Try(Turn),
    /// Keep free slots for that job, which did not fit.
    ReserveSlots(Candidate),
}

impl Pass {
    pub(super) fn begin(parts: &mut Parts<'_>, cluster: &Cluster, now: Timestamp) -> Option<Self> {
        parts.host_changes.trim(cluster.hosts().count());
        let mut freed: Vec<HostId> = parts.host_changes.take_freed();
        if !freed.is_empty() {
            parts.pending.retry_on_release();
        } else if !parts.pending.has_work() && !must_redo_reservations(parts, cluster, now) {
            return None;
        }

        // What was reserved is open to this pass, as if it had been freed.
        let mut previous_reservations = BTreeMap::new();
        for (id, queue) in cluster.queues().iter() {
            let Some(reservation) = &queue.slot_reservation else { continue };
            freed.extend(reservation.held.iter().map(|(host, _)| *host));
            parts.pending.set_status(reservation.class, ClassStatus::Untried);
            if reservation.expiry.has_rung(now) {
                parts.queues.pause_reservation(id);
            } else {
                previous_reservations.insert(id, reservation.clone());
            }
        }
        let tiers = order_queues(parts, cluster, &previous_reservations);
        let previous_backfill = std::mem::take(parts.backfill);
        if !previous_backfill.is_empty() {
            freed.extend(previous_backfill.hosts());
            parts.pending.retry_on_release();
        }

        Some(Self {
            now,
            freed: FreedHosts::new(freed),
            previous_reservations,
            tiers,
            groups: VecDeque::new(),
            backfill_queue: BackfillQueue::default(),
            next_step: Step::ChooseClass,
        })
    }

    /// Goes on to the next decision, or returns `None` when the pass is over.
    pub(super) fn decide(
        &mut self,
        parts: &mut Parts<'_>,
        cluster: &Cluster,
        policies: &mut Policies,
    ) -> Option<Decision> {
        parts.backfill.follow_hosts(cluster, parts.host_changes, self.now);
        loop {
            // Blocked jobs that stand ahead of the present turn get their reservations first.
            let Parts { pending, backfill, .. } = &*parts;
            if let Some(found) = self.backfill_queue.next(cluster, pending, backfill, self.now) {
                return Some(Decision::Backfill(found));
            }
            match std::mem::replace(&mut self.next_step, Step::ChooseClass) {
                Step::ChooseClass if self.groups.is_empty() => {
                    let Some(tier) = self.tiers.pop_front() else {
                        finish(parts);
                        return None;
                    };
                    parts.pending.admit_within_limits(cluster);
                    let mut retries =
                        Retries::new(parts.backfill, parts.host_changes, &mut self.freed);
                    self.groups = QueueIterator::for_tier(
                        cluster,
                        policies,
                        parts.pending,
                        &mut retries,
                        &tier,
                    );
                }
                Step::ChooseClass => self.choose_class(parts, cluster, policies),
                Step::Try(turn) => {
                    let decision = self.try_class(parts, cluster, policies, turn.class);
                    self.groups[0].end_turn(turn, decision.is_some());
                    if decision.is_some() {
                        self.groups.rotate_left(1);
                        return decision;
                    }
                }
                Step::ReserveSlots(candidate) => {
                    let previous = self.previous_reservations.get(&candidate.queue);
                    let reservation = slot_reservation::plan(
                        cluster,
                        parts.pending,
                        parts.queues,
                        &candidate,
                        previous,
                        self.now,
                    );
                    if let Some(reservation) = reservation {
                        return Some(Decision::ReserveSlots(candidate.queue, reservation));
                    }
                }
            }
        }
    }

    /// Asks the first group for its next class, and drops that group if it has none left.
    fn choose_class(&mut self, parts: &mut Parts<'_>, cluster: &Cluster, policies: &mut Policies) {
        let mut retries = Retries::new(parts.backfill, parts.host_changes, &mut self.freed);
        match self.groups[0].next_turn(cluster, policies, parts.pending, &mut retries, self.now) {
            Some(turn) => {
                self.backfill_queue.advance_to(turn.rank);
                self.next_step = Step::Try(turn);
            }
            None => {
                self.backfill_queue.advance_to_end();
                self.groups.pop_front();
            }
        }
    }

    /// Tries the first job of a class. If the job cannot start, notes what the class waits for.
    fn try_class(
        &mut self,
        parts: &mut Parts<'_>,
        cluster: &Cluster,
        policies: &mut Policies,
        class: ClassId,
    ) -> Option<Decision> {
        let candidate = parts.pending.candidate(class)?;
        *parts.tries += 1;
        if let Some(limit) = limits::blocking_limit(cluster, &candidate.request, candidate.queue) {
            parts.pending.block_on_limit(&candidate, limit);
            return None;
        }
        let may_fit = !candidate.was_blocked || self.freed_host_suits(parts, cluster, &candidate);
        if may_fit
            && let Some(decision) = find_start(parts, cluster, policies, &candidate, self.now)
        {
            note_start(parts, &candidate);
            return Some(decision);
        }
        note_blocked(parts, cluster, &candidate);
        if parts.backfill.has_quota(cluster, candidate.queue) {
            self.backfill_queue.add(&candidate);
        }
        self.next_step = Step::ReserveSlots(candidate);
        None
    }

    /// Whether any freed host could give the job its smallest allocation. A class that did not fit
    /// before cannot fit now unless one could.
    fn freed_host_suits(
        &mut self,
        parts: &Parts<'_>,
        cluster: &Cluster,
        Candidate { request, summary, .. }: &Candidate,
    ) -> bool {
        let hosts = cluster.hosts();
        self.freed.matching(summary, hosts, parts.host_changes).any(|id| {
            hosts.count_evaluations(1);
            let available = hosts[id].resources.available();
            allocate(request, available, request.smallest_allocation()).is_ok()
                && is_usable(cluster, request, id)
        })
    }
}

/// Whether a reservation has expired, can no longer be used, or may now belong to another job.
fn must_redo_reservations(parts: &Parts<'_>, cluster: &Cluster, now: Timestamp) -> bool {
    if parts.backfill.is_empty() && cluster.slot_reservations().next().is_none() {
        return false;
    }
    let has_lapsed = |reservation: &SlotReservation| {
        reservation.expiry.has_rung(now) || parts.pending.candidate(reservation.class).is_none()
    };
    parts.pending.is_reordered()
        || cluster.slot_reservations().any(has_lapsed)
        || parts.backfill.is_stale(cluster)
}

/// Sorts the queues into tiers, the highest priority first.
///
/// Within a tier, a queue that had a reservation goes first, so that it does not lose what it has
/// gathered to another queue's turn. The other queues take turns by their latest start.
fn order_queues(
    parts: &Parts<'_>,
    cluster: &Cluster,
    slot_reservations: &BTreeMap<QueueId, SlotReservation>,
) -> VecDeque<Vec<QueueId>> {
    let priority = |id: &QueueId| cluster.queue(*id).config.priority;
    let keeps_slots_until = |id: &QueueId| match slot_reservations.get(id) {
        Some(reservation) if reservation.slots() > 0 => reservation.expiry.due(),
        _ => Timestamp(u64::MAX),
    };
    let mut queues: Vec<_> = cluster.queues().ids().collect();
    queues.sort_by_key(|id| {
        let had_backfill = parts.backfill.has_queue(*id);
        let latest_start = parts.queues.latest_start(*id);
        (Reverse(priority(id)), keeps_slots_until(id), !had_backfill, latest_start)
    });
    queues.chunk_by(|a, b| priority(a) == priority(b)).map(Vec::from).collect()
}

/// Looks for a way to start a job: in free resources, then by preemption, then by time slicing.
fn find_start(
    parts: &mut Parts<'_>,
    cluster: &Cluster,
    policies: &mut Policies,
    candidate: &Candidate,
    now: Timestamp,
) -> Option<Decision> {
    let job = candidate.job;
    let Parts { pending, host_rankings, host_changes, backfill, queues, .. } = parts;
    if !cluster.hosts().open().is_empty() && backfill.pool_allows(cluster, &candidate.request, now)
    {
        let ranking = host_rankings.for_candidate(cluster, policies, host_changes, candidate, now);
        if let Some(placement) = ranking.find_free(cluster, backfill, candidate, now) {
            return Some(Decision::Start { job, placement });
        }
        pending.set_vetoed(candidate.request.class, ranking.vetoed().clone());
    }
    if let Some(decision) = preempt::plan(cluster, policies, pending, backfill, candidate, now) {
        return Some(decision);
    }
    let placement = time_slice::plan(cluster, policies, pending, backfill, queues, candidate, now)?;
    Some(Decision::Share { job, placement })
}

fn note_start(parts: &mut Parts<'_>, candidate: &Candidate) {
    if candidate.was_blocked {
        parts.pending.set_status(candidate.request.class, ClassStatus::Untried);
    }
    parts.queues.note_start(candidate.queue);
}

/// Notes that a class lacks resources. It is tried again when a freed host may suit it, and this
/// arranges for the other events that could let it start.
fn note_blocked(parts: &mut Parts<'_>, cluster: &Cluster, candidate: &Candidate) {
    let Candidate { queue, request, .. } = candidate;
    let queue = &cluster.queue(*queue).config;
    let pending = &mut parts.pending;
    pending.set_status(request.class, ClassStatus::BlockedOnResources);

    let uses_others_slots = preempt::can_preempt(cluster, request) || queue.oversubscribe > 1;
    let was_vetoed = pending.vetoed(request.class).is_some_and(|hosts| !hosts.is_empty());
    let reads_load = !queue.thresholds.is_empty() || request.selects_by_state(cluster.config());
    if uses_others_slots || was_vetoed || reads_load {
        pending.retry_at_next_tick(request.class);
    }
    if uses_others_slots || !request.pooled.is_empty() {
        pending.retry_at_next_release(request.class);
    }
}

fn finish(parts: &mut Parts<'_>) {
    parts.pending.clear_reordered();
    parts.host_rankings.drop_unusable(parts.host_changes);
}
