//! Walks one queue's blocked jobs in order, and finds a reservation for each.

use std::{collections::BTreeSet, time::Duration};

use capstan_model::{JobRef, Timestamp};

use super::{BackfillSchedule, Precedence, Reservation, RoundId};
use crate::{
    cluster::{ActiveJob, Cluster, ResolvedRequest, limits},
    ids::{ClassId, QueueId},
    scheduler::{
        availability::{Availability, Openings, Search},
        host_changes::HostChanges,
        lineup::{Lineup, Place},
        pending::PendingJobs,
        standing::{Standing, TurnKey},
    },
};

/// What a walk reads.
#[derive(Clone, Copy)]
pub(in crate::scheduler) struct Surroundings<'a> {
    pub(in crate::scheduler) cluster: &'a Cluster,
    pub(in crate::scheduler) pending: &'a PendingJobs,
    pub(in crate::scheduler) host_changes: &'a HostChanges,
    pub(in crate::scheduler) now: Timestamp,
}

/// What a walk wants done for the job that it has come to.
pub(in crate::scheduler) enum Finding {
    /// Make this reservation, which was found under this precedence.
    Reserve(Box<Reservation>, Precedence),
    /// Give this class a turn first. Its job may be able to start now.
    Try(ClassId),
}

/// The classes that would not fit even on empty hosts. Finding that out reads every job on every
/// host, so it is remembered until a host comes up or grows.
#[derive(Default)]
pub(super) struct TooLarge {
    classes: BTreeSet<ClassId>,
    growth_revision: u64,
}

impl TooLarge {
    fn contains(&self, cluster: &Cluster, class: ClassId) -> bool {
        self.growth_revision == cluster.hosts().growth_revision() && self.classes.contains(&class)
    }

    fn add(
        &mut self,
        Surroundings { cluster, pending, .. }: Surroundings<'_>,
        request: &ResolvedRequest,
    ) {
        // Load and vetoes can change with no host growing.
        if pending.depends_on_the_moment(cluster, request) {
            return;
        }
        if self.growth_revision != cluster.hosts().growth_revision() {
            *self = Self {
                classes: BTreeSet::new(),
                growth_revision: cluster.hosts().growth_revision(),
            };
        }
        self.classes.insert(request.class);
    }

    pub(super) fn remove(&mut self, class: ClassId) {
        self.classes.remove(&class);
    }
}

pub(super) struct Walk {
    queue: QueueId,
    /// The round that the walk belongs to, or `None` if it looks only for the queue's first reservation.
    round: Option<RoundId>,
    lineup: Lineup,
    /// How many jobs the walk may plan in all, and how many more.
    depth: u32,
    quota: u32,
    /// The elements of the lineup's next job that have yet to be planned, last first.
    elements: Option<Vec<JobRef>>,
    /// Whether the lineup's next job has been given a turn.
    has_had_turn: bool,
}

impl Walk {
    pub(super) fn new(queue: QueueId, round: Option<RoundId>, depth: u32) -> Self {
        Self {
            queue,
            round,
            lineup: Lineup::new(queue),
            depth,
            quota: depth,
            elements: None,
            has_had_turn: false,
        }
    }

    pub(super) fn queue(&self) -> QueueId {
        self.queue
    }

    pub(super) fn has_planned(&self) -> bool {
        self.quota < self.depth
    }

    pub(super) fn has_used_quota(&self) -> bool {
        self.quota == 0
    }

    /// Goes back to the queue's first job, because the order has changed. What the round has planned
    /// already is passed over.
    pub(super) fn restart(&mut self) {
        *self = Self { quota: self.quota, ..Self::new(self.queue, self.round, self.depth) };
    }

    /// The turn of the next job, or `None` if the walk is over.
    pub(super) fn next_turn(&mut self, pending: &PendingJobs) -> Option<TurnKey> {
        if self.quota == 0 {
            return None;
        }
        Some(self.lineup.peek(pending)?.turn)
    }

    /// Deals with the next job, or with one element of it.
    pub(super) fn step(
        &mut self,
        around: Surroundings<'_>,
        schedule: &BackfillSchedule,
        openings: &mut Openings,
        too_large: &mut TooLarge,
    ) -> Option<Finding> {
        let Surroundings { cluster, pending, host_changes, now } = around;
        let Place { turn: (_, rank), class } = self.lineup.peek(pending)?;
        let Some((request, standing)) = pending.standing_of(class, rank.job) else {
            self.pass_job(pending);
            return None;
        };
        let Some(job) = self.next_element(cluster.jobs().at(rank.job), schedule) else {
            self.pass_job(pending);
            return None;
        };
        let precedence = match self.round {
            Some(round) => Precedence::of_deeper_reservation(standing, round),
            None => Precedence::of_first_reservation(standing),
        };
        let may_have_turn =
            !self.has_had_turn && job == rank.job && pending.first_of(class) == Some(rank);

        // A reservation would be wasted on a job that a limit will stop once those ahead of it have
        // started. Such a job may still start ahead of them.
        let is_within_limits = limits::blocking_limit(cluster, request, self.queue).is_none()
            && limits::is_within_limits_beside(cluster, request, |holder| {
                schedule.requests_of(holder, precedence)
            });
        if !is_within_limits || too_large.contains(cluster, class) {
            self.pass_class(pending);
            return (may_have_turn && !is_within_limits).then_some(Finding::Try(class));
        }

        let mut index = None;
        if Search::needs_index(cluster.hosts().count(), request) {
            openings.catch_up(cluster, schedule, host_changes);
            index = Some(&*openings);
        }
        let availability = Availability { cluster, schedule, precedence, now };
        let window = self.window(cluster, schedule, job);
        let latest = window.map_or(Timestamp(u64::MAX), |window| now + window);
        let mut search = Search::new(availability, pending, request, index);
        let Some((start, mut placement)) = search.earliest_start(latest) else {
            if window.is_some() {
                self.quota -= 1;
            } else {
                too_large.add(around, request);
            }
            self.pass_class(pending);
            return None;
        };
        if start == now && may_have_turn {
            self.has_had_turn = true;
            return Some(Finding::Try(class));
        }

        // A reservation moves only to gain time. Every move calls for another pass, and two walks that
        // chose differently among equal hosts would undo each other's work for ever.
        if let Some(old) = schedule.get(job)
            && (old.start, old.request.class) == (start, class)
            && old.placement != placement
            && search.allows(start, &old.placement)
        {
            placement.clone_from(&old.placement);
        }

        self.quota -= 1;
        if let Some(elements) = &mut self.elements {
            elements.pop();
        }
        if schedule.get(job).is_some_and(|old| is_better_elsewhere(old, standing, start)) {
            return None;
        }
        let round = self.round.or(schedule.get(job).and_then(|old| old.round));
        let reservation =
            Reservation { job, request: request.clone(), start, placement, standing, round };
        Some(Finding::Reserve(Box::new(reservation), precedence))
    }

    /// How far ahead a job may be reserved for. A queue's first reservation has no bound, so that no
    /// job starves, and neither has one that was promised already.
    fn window(
        &self,
        cluster: &Cluster,
        schedule: &BackfillSchedule,
        job: JobRef,
    ) -> Option<Duration> {
        if self.round.is_none() || schedule.get(job).is_some() {
            return None;
        }
        cluster.queue(self.queue).config.backfill_window
    }

    /// The next element of a record that needs a reservation from this walk. An array gets one for
    /// each element that may run at once.
    fn next_element(
        &mut self,
        ActiveJob { job, .. }: ActiveJob<'_>,
        schedule: &BackfillSchedule,
    ) -> Option<JobRef> {
        let depth = self.depth;
        let elements = self.elements.get_or_insert_with(|| {
            let most = job.spec.array_limit.unwrap_or(u32::MAX);
            let mut elements: Vec<_> = job.references().take(most.min(depth) as usize).collect();
            elements.reverse();
            elements
        });
        while let Some(&element) = elements.last() {
            let is_planned = schedule.get(element).is_some_and(|reservation| {
                reservation.standing.queue.id == self.queue
                    && self.round.is_some()
                    && reservation.round == self.round
            });
            if !is_planned && job.covers(element) {
                return Some(element);
            }
            elements.pop();
        }
        None
    }

    fn pass_job(&mut self, pending: &PendingJobs) {
        self.lineup.pass_job(pending);
        self.elements = None;
        self.has_had_turn = false;
    }

    fn pass_class(&mut self, pending: &PendingJobs) {
        self.lineup.pass_class(pending);
        self.elements = None;
        self.has_had_turn = false;
    }
}

/// Whether a job that waits in several queues should keep the reservation that another of them has
/// made. It has only one: the earliest of those that its highest queues can make.
fn is_better_elsewhere(old: &Reservation, here: Standing, start: Timestamp) -> bool {
    let there = old.standing.queue;
    there.id != here.queue.id
        && (there.tier > here.queue.tier || (there.tier == here.queue.tier && old.start <= start))
}
