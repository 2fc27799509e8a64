//! Backfill lets small jobs start early without delaying large ones.
//!
//! With `backfill: N`, each of a queue's first N blocked jobs gets a *reservation*: the earliest
//! resources that running jobs' limits, and earlier reservations, leave for it. A later job may use
//! whatever a reservation leaves spare. It may use the reserved resources themselves only if its own
//! run limit ends before the reservation begins. If a reservation begins in an hour, a 30-minute job
//! may use its slots now, and a two-hour job may not.
//!
//! Reservations are kept between passes. A job that ends early makes none of them invalid, so they
//! need renewing only in order to move earlier. Each queue's first reservation is renewed in every
//! pass. The deeper ones are renewed in *rounds*: a round walks the queues in the order of a pass,
//! and may take many passes. An old reservation stands until the round replaces it, and its place is
//! kept from every job behind it. So a renewal is later than the old promise only if a job ahead has
//! moved or arrived, a host has failed, or a job has overrun.
//!
//! | File | Its job |
//! |---|---|
//! | this one | which queue's next blocked job is planned next |
//! | `walk.rs` | goes through one queue's blocked jobs, and finds a reservation for each |
//! | `precedence.rs` | which reservations a job has to respect |
//! | `pacing.rs` | when a round begins, and how much of it one pass does |
//! | `schedule.rs` | the table of reservations |
//! | `upkeep.rs` | follows changes to the reserved jobs and hosts |

mod pacing;
mod precedence;
mod schedule;
mod upkeep;
mod walk;

use std::collections::{BTreeMap, BTreeSet};

use capstan_model::{JobId, JobRef, Timestamp};

use pacing::Pacing;
pub(crate) use precedence::Precedence;
pub(super) use schedule::includes_any_of;
pub(crate) use schedule::{BackfillHold, BackfillSchedule, Reservation};
pub(super) use walk::{Finding, Surroundings};
use walk::{TooLarge, Walk};

use super::{
    availability::{Availability, Openings, Search},
    host_changes::{HostChanges, LogPosition},
    pending::PendingJobs,
    standing::TurnKey,
};
use crate::{
    cluster::{Cluster, Location, Placement, ResolvedRequest},
    ids::{ClassId, HostId, QueueId},
};

/// The number of a round.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(super) struct RoundId(u64);

/// A renewal of the deeper reservations that is under way.
struct Round {
    id: RoundId,
    /// The walks that are not over.
    walks: Vec<Walk>,
    /// The openings that the round's own reservations leave. They are copied at the first search.
    openings: Option<Openings>,
    /// Whether the round began in the present pass.
    is_new: bool,
    /// Whether jobs have changed places since the round planned for some of them.
    is_spoilt: bool,
}

pub(crate) struct Backfill {
    schedule: BackfillSchedule,
    /// The openings that running jobs alone leave.
    openings: Openings,
    too_large: TooLarge,
    /// The job of each queue's first reservation.
    firsts: BTreeMap<QueueId, JobRef>,
    /// The present pass's walks for first reservations that are not over.
    first_walks: Vec<Walk>,
    round: Option<Round>,
    last_round: RoundId,
    pacing: Pacing,
    /// The submissions whose reserved jobs may have another place in the order.
    moved: BTreeSet<JobId>,
    hosts_followed_to: Option<LogPosition>,
    /// The jobs whose reservations begin before this time have been woken.
    woken_before: Timestamp,
    /// Whether the next round should not wait for the next change.
    wants_pass: bool,
}

/// The queues that have more than one reservation to make.
fn deep_queues(cluster: &Cluster) -> impl Iterator<Item = (QueueId, u32)> {
    let depths = cluster.queues().iter().map(|(id, queue)| (id, queue.config.backfill));
    depths.filter(|(_, depth)| *depth > 1)
}

/// Following the cluster between passes.
impl Backfill {
    pub(super) fn new(cluster: &Cluster, now: Timestamp) -> Self {
        Self {
            schedule: BackfillSchedule::default(),
            openings: Openings::default(),
            too_large: TooLarge::default(),
            firsts: BTreeMap::new(),
            first_walks: Vec::new(),
            round: None,
            last_round: RoundId::default(),
            pacing: Pacing::new(cluster, now),
            moved: BTreeSet::new(),
            hosts_followed_to: None,
            woken_before: now,
            wants_pass: false,
        }
    }

    pub(crate) fn schedule(&self) -> &BackfillSchedule {
        &self.schedule
    }

    pub(super) fn has_first(&self, queue: QueueId) -> bool {
        self.firsts.get(&queue).is_some_and(|job| self.schedule.get(*job).is_some())
    }

    /// Notes that jobs or hosts have changed, so that a round could give other reservations.
    pub(super) fn mark_outdated(&mut self) {
        self.pacing.set_outdated(true);
    }

    /// Follows a change to a record that was eligible.
    pub(super) fn follow_job(&mut self, cluster: &Cluster, job: JobRef) {
        if !self.schedule.is_empty() && upkeep::follow_job(cluster, &mut self.schedule, job) {
            self.moved.insert(job.id);
        }
    }

    pub(super) fn drop_class(&mut self, class: ClassId) {
        self.too_large.remove(class);
    }

    pub(super) fn drop_inactive_queues(&mut self, cluster: &Cluster) {
        upkeep::drop_where(&mut self.schedule, |reservation| {
            !cluster.queue(reservation.standing.queue.id).is_active()
        });
    }

    /// Follows the changes to hosts and to the order since the last call. Every job must have its score.
    pub(super) fn catch_up(
        &mut self,
        cluster: &Cluster,
        pending: &mut PendingJobs,
        changes: &HostChanges,
    ) {
        let followed_to = self.hosts_followed_to.replace(changes.end());
        let reordering = pending.take_reordering();
        if reordering.is_any() {
            self.mark_outdated();
            for walk in &mut self.first_walks {
                walk.restart();
            }
            // Factors may change at every start. A long round keeps those that it began with, or it
            // would never end.
            if let Some(round) = &mut self.round
                && (reordering.has_new_scores || round.is_new)
            {
                for walk in round.walks.iter_mut().filter(|walk| reordering.includes(walk.queue()))
                {
                    round.is_spoilt |= walk.has_planned();
                    walk.restart();
                }
            }
        }
        let moved = std::mem::take(&mut self.moved);
        if self.schedule.is_empty() {
            return;
        }
        match followed_to.and_then(|position| changes.since(position)) {
            Some(changed) => {
                upkeep::follow_hosts(cluster, &mut self.schedule, changed.iter().copied())
            }
            None => upkeep::follow_hosts(
                cluster,
                &mut self.schedule,
                cluster.hosts().iter().map(|(id, _)| id),
            ),
        }
        let mut jobs = Vec::new();
        if reordering.is_any() {
            jobs.extend(self.schedule.reservations().map(|reservation| reservation.job));
        } else {
            for id in moved {
                jobs.extend(self.schedule.of_submission(id).map(|reservation| reservation.job));
            }
        }
        upkeep::follow_order(cluster, pending, &mut self.schedule, jobs);
    }

    /// Follows a reconfig. A reservation stands if its job's request takes the same resources as before.
    pub(super) fn reconfigure(&mut self, cluster: &Cluster, now: Timestamp) {
        upkeep::follow_requests(cluster, &mut self.schedule);
        self.too_large = TooLarge::default();
        let queue_of = |job: JobRef| self.schedule.get(job)?.request.queue;
        self.firsts =
            self.firsts.values().filter_map(|job| Some((queue_of(*job)?, *job))).collect();
        self.round = None;
        self.pacing = Pacing::new(cluster, now);
        self.hosts_followed_to = None;
        self.wants_pass = true;
    }

    /// Whether a round is under way, or a reservation has been given up.
    pub(super) fn has_work(&self) -> bool {
        self.round.is_some() || self.wants_pass || self.schedule.has_released()
    }

    /// Whether a pass is due although no job has become able to start.
    pub(super) fn calls_for_pass(
        &self,
        cluster: &Cluster,
        pending: &PendingJobs,
        now: Timestamp,
    ) -> bool {
        self.has_work()
            || !self.moved.is_empty()
            || self.next_start().is_some_and(|start| start <= now)
            || (self.pacing.is_round_due(self.schedule.len(), now)
                && self.has_something_to_renew(cluster, pending))
    }

    pub(super) fn next_alarm(&self, cluster: &Cluster, pending: &PendingJobs) -> Option<Timestamp> {
        let mut renewal = None;
        if self.has_something_to_renew(cluster, pending) {
            renewal = self.pacing.next_alarm();
        }
        [renewal, self.next_start()].into_iter().flatten().min()
    }

    fn has_something_to_renew(&self, cluster: &Cluster, pending: &PendingJobs) -> bool {
        deep_queues(cluster).any(|(queue, _)| pending.has_blocked_on_resources(queue))
    }

    /// When the next of the deeper reservations begins. A first reservation needs no alarm, since it
    /// waits only for resources, and a pass follows their release.
    fn next_start(&self) -> Option<Timestamp> {
        let mut starts = self.schedule.starts_from(self.woken_before);
        starts
            .find(|(_, job)| !self.firsts.values().any(|first| first == job))
            .map(|(start, _)| start)
    }

    /// The locations at which reservations have been given up since the last call.
    pub(super) fn take_released(&mut self) -> Vec<Location> {
        let released = self.schedule.take_released();
        if let Some(openings) = self.round.as_mut().and_then(|round| round.openings.as_mut()) {
            openings.mark_stale(released.iter().filter_map(|location| location.host()));
        }
        released
    }

    /// Where a job would be reserved for if it came after all others.
    pub(super) fn earliest_start(
        &mut self,
        around: Surroundings<'_>,
        request: &ResolvedRequest,
    ) -> Option<(Timestamp, Placement)> {
        let Surroundings { cluster, pending, host_changes, now } = around;
        let schedule = &self.schedule;
        let mut index = None;
        if Search::needs_index(cluster.hosts().count(), request) {
            self.openings.catch_up(cluster, schedule, host_changes);
            index = Some(&self.openings);
        }
        let availability =
            Availability { cluster, schedule, precedence: Precedence::EVERYTHING, now };
        Search::new(availability, pending, request, index).earliest_start(Timestamp(u64::MAX))
    }
}

/// Planning, in a pass.
impl Backfill {
    /// Readies the walks of a pass. Returns the classes whose reservations may be ready for them.
    pub(super) fn begin_pass(
        &mut self,
        cluster: &Cluster,
        freed: &[HostId],
        now: Timestamp,
    ) -> Vec<ClassId> {
        self.wants_pass = false;
        for (id, queue) in cluster.queues().iter() {
            if queue.config.backfill > 0 {
                self.first_walks.push(Walk::new(id, None, 1));
            }
        }
        if self.first_walks.is_empty() {
            return Vec::new();
        }

        if self.schedule.starts_from(Timestamp(0)).next().is_some_and(|(start, _)| start <= now) {
            self.mark_outdated();
        }
        self.pacing.begin_slice();
        if self.round.is_none() {
            self.pacing.earn();
            if self.pacing.is_round_due(self.schedule.len(), now) {
                self.begin_round(cluster, now);
            }
        }

        let locations = freed.iter().copied().map(Location::Host).chain([Location::Pool]);
        let mut ripe = upkeep::ripe_classes(cluster, &self.schedule, locations, now);
        let come =
            self.schedule.starts_from(self.woken_before).take_while(|(start, _)| *start <= now);
        ripe.extend(come.filter_map(|(_, job)| Some(self.schedule.get(job)?.request.class)));
        self.woken_before = Timestamp(now.0 + 1);
        ripe
    }

    fn begin_round(&mut self, cluster: &Cluster, now: Timestamp) {
        self.pacing.begin_round(cluster, now);
        self.last_round = RoundId(self.last_round.0 + 1);
        let id = self.last_round;
        let walks: Vec<_> =
            deep_queues(cluster).map(|(queue, depth)| Walk::new(queue, Some(id), depth)).collect();
        if !walks.is_empty() {
            self.round = Some(Round { id, walks, openings: None, is_new: true, is_spoilt: false });
        }
    }

    /// Plans the blocked jobs of a group of queues that stand before the turn `before`, or with `None`
    /// all of them, until there is something to do for one.
    pub(super) fn plan(
        &mut self,
        around: Surroundings<'_>,
        group: QueueId,
        before: Option<TurnKey>,
    ) -> Option<Finding> {
        loop {
            let first = next_due(&mut self.first_walks, around.pending, group, before);
            let mut deeper = None;
            if let Some(round) = &mut self.round
                && self.pacing.may_spend()
            {
                deeper = next_due(&mut round.walks, around.pending, group, before);
            }
            let finding = match (first, deeper) {
                (Some((turn, nth)), _) if deeper.is_none_or(|(other, _)| turn <= other) => self
                    .first_walks[nth]
                    .step(around, &self.schedule, &mut self.openings, &mut self.too_large),
                (_, Some((_, nth))) => self.step_round(around, nth),
                _ => return None,
            };
            if finding.is_some() {
                return finding;
            }
        }
    }

    fn step_round(&mut self, around: Surroundings<'_>, nth: usize) -> Option<Finding> {
        let round = self.round.as_mut()?;
        let hosts = around.cluster.hosts();
        let evaluations_before = hosts.evaluations();
        let openings = round.openings.get_or_insert_with(|| self.openings.for_round(round.id));
        let finding = round.walks[nth].step(around, &self.schedule, openings, &mut self.too_large);
        self.pacing.spend(1 + hosts.evaluations() - evaluations_before);
        finding
    }

    /// Makes a reservation that [`Self::plan`] has just found.
    pub(super) fn reserve(&mut self, cluster: &Cluster, reservation: Reservation) {
        let Reservation { job, standing, .. } = reservation;
        let queue = standing.queue.id;
        if let Some(openings) = self.round.as_mut().and_then(|round| round.openings.as_mut()) {
            let old_hosts = self.schedule.get(job).into_iter().flat_map(Reservation::hosts);
            openings.mark_stale(old_hosts.chain(reservation.hosts()));
        }
        self.schedule.insert(reservation);

        let is_first = |walk: &mut Walk| walk.queue() == queue && walk.has_used_quota();
        if self.first_walks.extract_if(.., is_first).count() == 0 {
            return;
        }
        // The job that was first has lost its reservation if it was passed over, or if the queue has
        // no other. Otherwise it keeps its promise until the next round.
        if let Some(old) = self.firsts.insert(queue, job)
            && old != job
            && let Some(previous) = self.schedule.get(old)
            && previous.standing.queue.id == queue
            && (cluster.queue(queue).config.backfill == 1
                || previous.standing.is_ahead_of(&standing))
        {
            self.schedule.remove(old);
        }
    }

    /// Ends the walks of a group that has had all its turns, and drops the reservations that a finished
    /// walk did not renew.
    pub(super) fn end_group(&mut self, pending: &PendingJobs, group: QueueId) {
        let is_of_group = |walk: &Walk| pending.queue_standing(walk.queue()).group == group;
        for walk in self.first_walks.extract_if(.., |walk| is_of_group(walk)) {
            if let Some(job) = self.firsts.remove(&walk.queue())
                && self.schedule.get(job).is_some_and(|old| old.standing.queue.id == walk.queue())
            {
                self.schedule.remove(job);
            }
        }
        let Some(round) = &mut self.round else { return };
        let is_over = |walk: &mut Walk| is_of_group(walk) && walk.next_turn(pending).is_none();
        for walk in round.walks.extract_if(.., is_over) {
            let first = self.firsts.get(&walk.queue()).copied();
            upkeep::drop_where(&mut self.schedule, |reservation| {
                reservation.standing.queue.id == walk.queue()
                    && reservation.round != Some(round.id)
                    && Some(reservation.job) != first
            });
        }
    }

    pub(super) fn end_pass(&mut self) {
        self.first_walks.clear();
        let Some(round) = &mut self.round else { return };
        if !round.walks.is_empty() {
            round.is_new = false;
            return;
        }
        // A round within one pass has seen each of that pass's starts in its turn.
        if round.is_new && !round.is_spoilt {
            self.pacing.set_outdated(false);
        }
        self.wants_pass = round.is_spoilt;
        self.pacing.end_round(self.schedule.len());
        self.round = None;
    }
}

/// Of the walks of a group, the one whose next job is the first, if that job is before `before`.
/// Returns that job's turn, and the walk's position.
fn next_due(
    walks: &mut [Walk],
    pending: &PendingJobs,
    group: QueueId,
    before: Option<TurnKey>,
) -> Option<(TurnKey, usize)> {
    let mut first = None;
    for (nth, walk) in walks.iter_mut().enumerate() {
        if pending.queue_standing(walk.queue()).group == group
            && let Some(turn) = walk.next_turn(pending)
            && before.is_none_or(|before| turn < before)
            && first.is_none_or(|(best, _)| turn < best)
        {
            first = Some((turn, nth));
        }
    }
    first
}
