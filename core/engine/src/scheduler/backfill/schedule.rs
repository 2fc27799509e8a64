//! The table of backfill reservations, by job, by location, by time and by the limits that will
//! count them.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use capstan_model::{JobId, JobRef, Name, Run, Timestamp};

use super::{Precedence, RoundId};
use crate::{
    cluster::{
        Cluster, Location, Placement, ResolvedRequest, Resources, UNLIMITED_RUN,
        limits::{self, LimitHolder},
    },
    ids::HostId,
    scheduler::{availability::is_promised, standing::Standing},
};

/// When and where a blocked job, or one element of an array, is to run.
pub(crate) struct Reservation {
    pub(crate) job: JobRef,
    pub(crate) request: Arc<ResolvedRequest>,
    pub(crate) start: Timestamp,
    pub(crate) placement: Placement,
    pub(in crate::scheduler) standing: Standing,
    /// The latest round that has made or renewed the reservation.
    pub(super) round: Option<RoundId>,
}

impl Reservation {
    pub(crate) fn hosts(&self) -> impl Iterator<Item = HostId> {
        self.placement.iter().map(|(id, _)| *id)
    }

    pub(crate) fn locations(&self) -> impl Iterator<Item = Location> {
        let pool = (!self.request.pooled.is_empty()).then_some(Location::Pool);
        self.hosts().map(Location::Host).chain(pool)
    }

    fn is_same_as(&self, other: &Self) -> bool {
        self.start == other.start
            && self.request.class == other.request.class
            && self.placement == other.placement
    }
}

/// A reservation's part at one location. It repeats what [`Precedence`] reads of the reservation,
/// because searches read little else.
pub(crate) struct BackfillHold {
    pub(crate) job: JobRef,
    pub(crate) from: Timestamp,
    pub(crate) until: Timestamp,
    pub(crate) resources: Resources,
    pub(in crate::scheduler) standing: Standing,
    pub(in crate::scheduler) round: Option<RoundId>,
    pub(super) is_in_several_queues: bool,
}

#[derive(Default)]
pub(crate) struct BackfillSchedule {
    by_job: BTreeMap<JobRef, Reservation>,
    /// The holds at the pool, and then at each host. Each list is sorted by start.
    holds: Vec<Vec<BackfillHold>>,
    by_start: BTreeSet<(Timestamp, JobRef)>,
    by_limit_holder: BTreeSet<(LimitHolder, JobRef)>,
    /// The locations at which a reservation has been given up, until a pass takes note of them.
    released: Vec<Location>,
}

fn position_of(location: Location) -> usize {
    location.host().map_or(0, |id| id.index() + 1)
}

impl BackfillSchedule {
    pub(crate) fn is_empty(&self) -> bool {
        self.by_job.is_empty()
    }

    pub(crate) fn len(&self) -> usize {
        self.by_job.len()
    }

    pub(crate) fn get(&self, job: JobRef) -> Option<&Reservation> {
        self.by_job.get(&job)
    }

    /// A job's reservation, if its start rests on real run limits.
    pub(crate) fn promised(&self, job: JobRef, now: Timestamp) -> Option<&Reservation> {
        self.get(job).filter(|reservation| is_promised(reservation.start, now))
    }

    pub(crate) fn reservations(&self) -> impl Iterator<Item = &Reservation> {
        self.by_job.values()
    }

    pub(super) fn of_submission(&self, id: JobId) -> impl Iterator<Item = &Reservation> {
        self.by_job.range(id.all()).map(|(_, reservation)| reservation)
    }

    /// The start and job of each reservation that begins at `time` or later, earliest first.
    pub(super) fn starts_from(&self, time: Timestamp) -> impl Iterator<Item = (Timestamp, JobRef)> {
        self.by_start.range((time, JobRef::plain(0))..).copied()
    }

    /// The holds at a location, earliest first.
    pub(crate) fn holds_at(&self, location: Location) -> &[BackfillHold] {
        self.holds.get(position_of(location)).map_or(&[], Vec::as_slice)
    }

    /// The requests of the reservations that count, and whose jobs a holder's limits will count.
    pub(in crate::scheduler) fn requests_of(
        &self,
        holder: LimitHolder,
        precedence: Precedence,
    ) -> impl Iterator<Item = &ResolvedRequest> {
        let first = (holder.clone(), JobRef::plain(0));
        let own =
            self.by_limit_holder.range(first..).take_while(move |(other, _)| *other == holder);
        let reservations = own.map(|(_, job)| &self.by_job[job]);
        let counted = reservations.filter(move |reservation| {
            let holds =
                reservation.locations().take(1).flat_map(|location| self.holds_at(location));
            holds.filter(|hold| hold.job == reservation.job).any(|hold| precedence.counts(hold))
        });
        counted.map(|reservation| &*reservation.request)
    }

    /// A job whose reservation could be delayed if a running job had this new run limit.
    pub(crate) fn delayed_by_new_limit(
        &self,
        cluster: &Cluster,
        run: &Run,
        new_limit: Option<Duration>,
        now: Timestamp,
    ) -> Option<JobRef> {
        let new_limit = new_limit.unwrap_or(UNLIMITED_RUN);
        if new_limit <= run.limits.run.unwrap_or(UNLIMITED_RUN) {
            return None;
        }
        let new_end = now + new_limit.saturating_sub(run.run_time(now));
        let hosts =
            run.allocations.iter().filter_map(|allocation| cluster.hosts().id(&allocation.host));
        let pool = (!run.pooled.is_empty()).then_some(Location::Pool);
        let mut first_holds = hosts
            .map(Location::Host)
            .chain(pool)
            .filter_map(|location| self.holds_at(location).first());
        first_holds.find(|hold| hold.from < new_end).map(|hold| hold.job)
    }

    /// Adds a reservation, in place of any that its job had.
    pub(super) fn insert(&mut self, reservation: Reservation) {
        let Reservation { job, start, standing, round, .. } = reservation;
        if self.get(job).is_some_and(|old| old.is_same_as(&reservation)) {
            return self.relabel(job, standing, round);
        }
        self.remove(job);
        let request = &reservation.request;
        let until = start + request.longest_run();
        let is_in_several_queues = !request.asked.queues.is_empty();
        for (location, resources) in Location::holdings(request, &reservation.placement) {
            let position = position_of(location);
            if self.holds.len() <= position {
                self.holds.resize_with(position + 1, Vec::new);
            }
            let holds = &mut self.holds[position];
            let hold = BackfillHold {
                job,
                from: start,
                until,
                resources,
                standing,
                round,
                is_in_several_queues,
            };
            holds.insert(holds.partition_point(|other| other.from <= start), hold);
        }
        self.by_start.insert((start, job));
        self.by_limit_holder.extend(limits::holders_of(request).map(|holder| (holder, job)));
        self.by_job.insert(job, reservation);
    }

    /// Gives a reservation another standing or round, and leaves it where it is.
    pub(super) fn relabel(&mut self, job: JobRef, standing: Standing, round: Option<RoundId>) {
        let Some(reservation) = self.by_job.get_mut(&job) else { return };
        if (reservation.standing, reservation.round) == (standing, round) {
            return;
        }
        reservation.standing = standing;
        reservation.round = round;
        for location in reservation.locations() {
            for hold in self.holds[position_of(location)].iter_mut().filter(|hold| hold.job == job)
            {
                hold.standing = standing;
                hold.round = round;
            }
        }
    }

    /// Gives a reservation another version of its request, which needs the same resources.
    pub(super) fn set_request(&mut self, job: JobRef, request: Arc<ResolvedRequest>) {
        let Some(reservation) = self.by_job.get_mut(&job) else { return };
        if !limits::holders_of(&request).eq(limits::holders_of(&reservation.request)) {
            for holder in limits::holders_of(&reservation.request) {
                self.by_limit_holder.remove(&(holder, job));
            }
            self.by_limit_holder.extend(limits::holders_of(&request).map(|holder| (holder, job)));
        }
        reservation.request = request;
    }

    pub(super) fn remove(&mut self, job: JobRef) {
        let Some(reservation) = self.by_job.remove(&job) else { return };
        for location in reservation.locations() {
            self.holds[position_of(location)].retain(|hold| hold.job != job);
            self.released.push(location);
        }
        self.by_start.remove(&(reservation.start, job));
        for holder in limits::holders_of(&reservation.request) {
            self.by_limit_holder.remove(&(holder, job));
        }
    }

    pub(super) fn has_released(&self) -> bool {
        !self.released.is_empty()
    }

    pub(super) fn take_released(&mut self) -> Vec<Location> {
        std::mem::take(&mut self.released)
    }
}

/// Whether a hold includes one of these cluster-wide resources.
pub(in crate::scheduler) fn includes_any_of(
    hold: &BackfillHold,
    pooled: &BTreeMap<Name, u64>,
) -> bool {
    pooled.keys().any(|name| hold.resources.amount_of(name) > 0)
}
