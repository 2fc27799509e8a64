//! A pass: the eligible jobs are tried in order, until no more can start.
//!
//! Queues of equal priority form a *tier*, and the highest tier goes first. Within a tier,
//! `queue_iterator.rs` chooses the next class. Backfill first plans the blocked jobs that stand before
//! that class, and [`Pass::try_class`] then tries the class's first job:
//! 1. if a limit blocks the job, the class waits for that limit;
//! 2. otherwise the job starts in free resources, or by preemption, or by time slicing;
//! 3. failing all three, it may get a slot reservation.
//!
//! When every tier has had its turns, `trial_runs.rs` gives out the slots that are left idle.
//!
//! Slot reservations are dropped when a pass begins, and made again in turn order. Backfill
//! reservations stand between passes. Either kind holds back only the jobs that come after it.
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
    availability::Availability,
    backfill::{Backfill, Finding, Precedence, Surroundings},
    candidate::Candidate,
    host_changes::HostChanges,
    host_order::HostRankings,
    offer::{Offers, Sources},
    pending::{ClassStatus, PendingJobs},
    preempt::Preemption,
    queue_iterator::{QueueIterator, Turn},
    queue_states::QueueStates,
    slot_reservation, start,
    trial_runs::TrialRuns,
};
use crate::{
    cluster::{Cluster, Location, SlotReservation, limits},
    ids::{ClassId, HostId, QueueId},
    placement::{allocate, is_usable},
    policy::Policies,
};

/// The parts of the scheduler that a pass works on. Each keeps its own invariants.
pub(super) struct Parts<'a> {
    pub(super) pending: &'a mut PendingJobs,
    pub(super) host_changes: &'a mut HostChanges,
    pub(super) host_rankings: &'a mut HostRankings,
    pub(super) backfill: &'a mut Backfill,
    pub(super) preemption: &'a mut Preemption,
    pub(super) queues: &'a mut QueueStates,
    pub(super) tries: &'a mut u64,
}

/// A pass in progress. It stops at each decision, and this is what it needs to go on.
pub(crate) struct Pass {
    now: Timestamp,
    offers: Offers,
    /// The slot reservations that stood when the pass began, and had not expired.
    previous_reservations: BTreeMap<QueueId, SlotReservation>,
    /// The tiers that have yet to begin, highest first.
    tiers: VecDeque<Vec<QueueId>>,
    /// The groups of queues in the present tier. The first has the turn, and goes to the back
    /// when it has started a job.
    groups: VecDeque<QueueIterator>,
    /// Whether a group of the present tier has had all its turns.
    has_finished_group: bool,
    next_step: Step,
    /// The reservations that the latest decision had to respect.
    precedence: Precedence,
}

enum Step {
    /// Find the class whose turn it is.
    ChooseClass,
    /// Plan the blocked jobs that stand before that class, or all of them if no class has a turn.
    Plan(Option<Turn>),
    /// Keep free slots for a job that did not fit.
    ReserveSlots(Candidate),
    /// Give idle slots to trial runs, once no regular start is left to make.
    StartTrials(TrialRuns),
}

impl Pass {
    pub(super) fn begin(parts: &mut Parts<'_>, cluster: &Cluster, now: Timestamp) -> Option<Self> {
        parts.backfill.catch_up(cluster, parts.pending, parts.host_changes);
        parts.host_changes.trim(cluster.hosts().count());
        let mut freed: Vec<HostId> = parts.host_changes.take_freed();
        if !freed.is_empty() {
            parts.pending.retry_on_release();
        } else if !parts.pending.has_work()
            && !parts.pending.has_new_triable()
            && !must_redo_reservations(parts, cluster, now)
        {
            return None;
        }

        // What was reserved is open to this pass, as if it had been freed.
        let mut previous_reservations = BTreeMap::new();
        for (id, queue) in cluster.queues().iter() {
            parts.queues.use_factors(id);
            let Some(reservation) = &queue.slot_reservation else { continue };
            freed.extend(reservation.held.iter().map(|(host, _)| *host));
            parts.pending.set_status(reservation.class, ClassStatus::Untried);
            if reservation.expiry.has_rung(now) {
                parts.queues.pause_reservation(id);
            } else {
                previous_reservations.insert(id, reservation.clone());
            }
        }
        freed.extend(take_released(parts).unwrap_or_default());
        let tiers = order_queues(parts, cluster, &previous_reservations);
        for class in parts.backfill.begin_pass(cluster, &freed, now) {
            parts.pending.wake(class);
        }

        Some(Self {
            now,
            offers: Offers::new(freed),
            previous_reservations,
            tiers,
            groups: VecDeque::new(),
            has_finished_group: false,
            next_step: Step::ChooseClass,
            precedence: Precedence::EVERYTHING,
        })
    }

    pub(crate) fn precedence(&self) -> Precedence {
        self.precedence
    }

    /// Goes on to the next decision, or returns `None` when the pass is over.
    pub(super) fn decide(
        &mut self,
        parts: &mut Parts<'_>,
        cluster: &Cluster,
        policies: &mut Policies,
    ) -> Option<Decision> {
        loop {
            let decision = match std::mem::replace(&mut self.next_step, Step::ChooseClass) {
                Step::ChooseClass if self.groups.is_empty() => {
                    let Some(tier) = self.tiers.pop_front() else {
                        self.next_step = Step::StartTrials(TrialRuns::new(cluster, parts.pending));
                        continue;
                    };
                    parts.pending.admit_within_limits(cluster);
                    self.groups = QueueIterator::for_tier(parts.pending, &tier);
                    self.has_finished_group = false;
                    None
                }
                Step::ChooseClass => {
                    self.next_step = Step::Plan(self.choose_class(parts, cluster, policies));
                    None
                }
                Step::StartTrials(mut trials) => {
                    self.precedence = Precedence::EVERYTHING;
                    let decision = trials.decide(parts, cluster, policies, self.now);
                    self.next_step = Step::StartTrials(trials);
                    if decision.is_none() {
                        finish(parts);
                    }
                    return decision;
                }
                Step::Plan(turn) => self.plan_then_try(parts, cluster, policies, turn),
                Step::ReserveSlots(candidate) => {
                    let previous = self.previous_reservations.get(&candidate.queue);
                    let Parts { pending, queues, .. } = parts;
                    slot_reservation::plan(cluster, pending, queues, &candidate, previous, self.now)
                        .map(|reservation| Decision::ReserveSlots(candidate.queue, reservation))
                }
            };
            if decision.is_some() {
                return decision;
            }
        }
    }

    /// Asks the first group for its next class.
    fn choose_class(
        &mut self,
        parts: &mut Parts<'_>,
        cluster: &Cluster,
        policies: &mut Policies,
    ) -> Option<Turn> {
        self.offer_released(parts);
        let Parts { pending, host_changes, backfill, preemption, queues, .. } = parts;
        let preemptable = preemption.preemptable();
        let now = self.now;
        let group = &mut self.groups[0];
        let sources =
            Sources { cluster, schedule: backfill.schedule(), preemptable, host_changes, now };
        group.update_factors(sources, policies, pending, &mut self.offers, queues);
        backfill.catch_up(cluster, pending, host_changes);
        let sources =
            Sources { cluster, schedule: backfill.schedule(), preemptable, host_changes, now };
        group.next_turn(sources, pending, &mut self.offers)
    }

    /// Offers the hosts that have lost a reservation to the classes that have yet to have their turns.
    /// Returns whether there were any.
    fn offer_released(&mut self, parts: &mut Parts<'_>) -> bool {
        let Some(hosts) = take_released(parts) else { return false };
        self.offers.add_freed(&hosts);
        for group in &mut self.groups {
            group.reopen();
        }
        // Other groups of the tier were held back too, and may have had their turns already.
        if self.has_finished_group || self.groups.len() > 1 {
            parts.host_changes.add(&[], &hosts);
        }
        true
    }

    /// Has backfill plan one blocked job that stands before a turn. If there is none, takes the turn.
    fn plan_then_try(
        &mut self,
        parts: &mut Parts<'_>,
        cluster: &Cluster,
        policies: &mut Policies,
        turn: Option<Turn>,
    ) -> Option<Decision> {
        let group = self.groups[0].group();
        let around = Surroundings {
            cluster,
            pending: parts.pending,
            host_changes: parts.host_changes,
            now: self.now,
        };
        let must_choose_again =
            match parts.backfill.plan(around, group, turn.as_ref().map(Turn::key)) {
                Some(Finding::Reserve(reservation, precedence)) => {
                    self.precedence = precedence;
                    self.next_step = Step::Plan(turn);
                    return Some(Decision::Backfill(reservation));
                }
                Some(Finding::Try(class)) => {
                    parts.pending.wake(class);
                    self.groups[0].reopen();
                    true
                }
                None => self.offer_released(parts),
            };
        match turn {
            Some(turn) if must_choose_again => self.groups[0].postpone_turn(turn),
            None if must_choose_again => {}
            Some(turn) => {
                let decision = self.try_class(parts, cluster, policies, turn.class);
                self.groups[0].end_turn(turn);
                if decision.is_some() {
                    self.groups.rotate_left(1);
                }
                return decision;
            }
            None => {
                parts.backfill.end_group(parts.pending, group);
                self.groups.pop_front();
                self.has_finished_group = true;
                self.offer_released(parts);
            }
        }
        None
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
        self.precedence = Precedence::of_start(candidate.standing);
        let evaluations_before = cluster.hosts().evaluations();
        let may_fit = !candidate.was_blocked || self.freed_host_suits(parts, cluster, &candidate);
        if let Some(decision) = start::find(parts, cluster, policies, &candidate, may_fit, self.now)
        {
            if !matches!(decision, Decision::EndTrial(_)) {
                note_start(parts, cluster, &candidate);
            }
            return Some(decision);
        }
        self.offers
            .note_failure(candidate.queue, cluster.hosts().evaluations() - evaluations_before);
        note_blocked(parts, cluster, &candidate);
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
        let schedule = parts.backfill.schedule();
        let availability =
            Availability { cluster, schedule, precedence: self.precedence, now: self.now };
        self.offers.freed().matching(summary, hosts, parts.host_changes).any(|id| {
            hosts.count_evaluations(1);
            let available = availability.for_run(Location::Host(id), request.longest_run());
            allocate(request, &available, request.smallest_allocation()).is_ok()
                && is_usable(cluster, request, id)
        })
    }
}

/// The hosts that have lost a reservation since the last call, or `None` if no reservation has been
/// given up.
fn take_released(parts: &mut Parts<'_>) -> Option<Vec<HostId>> {
    let released = parts.backfill.take_released();
    if released.is_empty() {
        return None;
    }
    let hosts: Vec<_> = released.into_iter().filter_map(Location::host).collect();
    parts.host_changes.add(&hosts, &[]);
    parts.pending.retry_on_release();
    Some(hosts)
}

/// Whether a reservation has expired, is due for renewal, or may now belong to another job.
fn must_redo_reservations(parts: &Parts<'_>, cluster: &Cluster, now: Timestamp) -> bool {
    let has_lapsed = |reservation: &SlotReservation| {
        reservation.expiry.has_rung(now) || parts.pending.candidate(reservation.class).is_none()
    };
    let has_reservations =
        !parts.backfill.schedule().is_empty() || cluster.slot_reservations().next().is_some();
    (has_reservations && parts.pending.is_reordered())
        || cluster.slot_reservations().any(has_lapsed)
        || parts.backfill.calls_for_pass(cluster, parts.pending, now)
}

/// Sorts the queues into tiers, the highest priority first.
///
/// Within a tier, a queue that has a reservation goes first, so that it does not lose what it has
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
        let has_backfill = parts.backfill.has_first(*id);
        let latest_start = parts.queues.latest_start(*id);
        (Reverse(priority(id)), keeps_slots_until(id), !has_backfill, latest_start)
    });
    queues.chunk_by(|a, b| priority(a) == priority(b)).map(Vec::from).collect()
}

fn note_start(parts: &mut Parts<'_>, cluster: &Cluster, candidate: &Candidate) {
    let Candidate { queue, request, .. } = candidate;
    if candidate.was_blocked {
        parts.pending.set_status(request.class, ClassStatus::Untried);
    }
    parts.queues.note_start(*queue);
    if cluster.queue(*queue).has_shares() {
        parts.pending.count_start(*queue, &request.sub_queue);
    }
}

/// Notes that a class lacks resources. It is tried again when a freed host may suit it, and this
/// arranges for the other events that could let it start.
fn note_blocked(parts: &mut Parts<'_>, cluster: &Cluster, candidate: &Candidate) {
    let Candidate { queue, request, .. } = candidate;
    let pending = &mut parts.pending;
    pending.set_status(request.class, ClassStatus::BlockedOnResources);

    let shares_slots = cluster.queue(*queue).config.oversubscribe > 1;
    if shares_slots || pending.depends_on_the_moment(cluster, request) {
        pending.retry_at_next_tick(request.class);
    }
    if shares_slots || !request.pooled.is_empty() {
        pending.retry_at_next_release(request.class);
    }
}

fn finish(parts: &mut Parts<'_>) {
    parts.pending.end_pass();
    parts.backfill.end_pass();
    parts.preemption.end_pass();
    parts.host_rankings.drop_unusable(parts.host_changes);
}
