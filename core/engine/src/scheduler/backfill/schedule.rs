//! The backfill reservations of the latest pass, and what they leave for a job that starts now.

use std::{
    borrow::Cow,
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use capstan_model::{JobRef, Name, Run, Timestamp};

use super::{
    BackfillPlacement, FutureUse, end_if_started,
    timeline::{HostTimeline, is_promised},
};
use crate::{
    cluster::{ActiveJob, Cluster, Location, Queue, ResolvedRequest, Resources, UNLIMITED_RUN},
    ids::{HostId, QueueId},
    placement::is_usable,
    scheduler::host_changes::{HostChanges, LogPosition},
};

/// Resources of one host, or of the pool, that are reserved for a blocked job.
pub(crate) struct BackfillReservation {
    pub(crate) job: JobRef,
    pub(crate) from: Timestamp,
    pub(crate) until: Timestamp,
    pub(crate) resources: Resources,
}

#[derive(Default)]
pub(crate) struct BackfillSchedule {
    reservations: BTreeMap<Location, Vec<BackfillReservation>>,
    /// The availability profile of each of those locations: what is left there at the start of each
    /// of its reservations. Every try of a later job reads this, so it is kept up to date.
    profiles: BTreeMap<Location, Vec<(Timestamp, Resources)>>,
    /// How far the profiles have followed the changes to hosts.
    followed_to: LogPosition,
    /// The reserved start of each job. For an array record, that is its first element's start.
    starts: BTreeMap<JobRef, Timestamp>,
    /// How many reservations each queue has made.
    counts: BTreeMap<QueueId, u32>,
    /// The request of each reservation, for checking limits.
    requests: Vec<Arc<ResolvedRequest>>,
}

impl BackfillSchedule {
    pub(crate) fn reservations(&self) -> impl Iterator<Item = (Location, &BackfillReservation)> {
        self.reservations.iter().flat_map(|(location, all)| all.iter().map(|one| (*location, one)))
    }

    pub(crate) fn reservations_at(&self, location: Location) -> &[BackfillReservation] {
        self.reservations.get(&location).map_or(&[], Vec::as_slice)
    }

    /// A job's reserved start, however far off.
    pub(crate) fn start_of(&self, job: JobRef) -> Option<Timestamp> {
        self.starts.get(&job).copied()
    }

    /// A job's reserved start, if that rests on real run limits.
    pub(crate) fn promised_start(&self, job: JobRef, now: Timestamp) -> Option<Timestamp> {
        self.start_of(job).filter(|start| is_promised(*start, now))
    }

    /// What a job may take of a host now, without delaying a reservation.
    pub(crate) fn available_on<'a>(
        &self,
        cluster: &'a Cluster,
        request: &ResolvedRequest,
        host: HostId,
        now: Timestamp,
    ) -> Cow<'a, Resources> {
        self.available_at(cluster, request, Location::Host(host), now)
    }

    /// Whether a job may take its cluster-wide resources now, without delaying a reservation.
    pub(crate) fn pool_allows(
        &self,
        cluster: &Cluster,
        request: &ResolvedRequest,
        now: Timestamp,
    ) -> bool {
        request.pooled.is_empty()
            || self.available_at(cluster, request, Location::Pool, now).has_named(&request.pooled)
    }

    fn available_at<'a>(
        &self,
        cluster: &'a Cluster,
        request: &ResolvedRequest,
        location: Location,
        now: Timestamp,
    ) -> Cow<'a, Resources> {
        let end = end_if_started(request, now);
        let mut available = Cow::Borrowed(cluster.hosts().resources_at(location).available());
        for (reserved_from, left_then) in self.profiles.get(&location).into_iter().flatten() {
            if *reserved_from < end {
                available = Cow::Owned(available.into_owned().intersect(left_then));
            }
        }
        available
    }

    /// The job of the first reservation at a location that begins before a job with this request
    /// would end, if that job started now.
    pub(crate) fn first_overlapped(
        &self,
        request: &ResolvedRequest,
        location: Location,
        now: Timestamp,
    ) -> Option<JobRef> {
        self.first_beginning_before(location, end_if_started(request, now))
    }

    fn first_beginning_before(&self, location: Location, time: Timestamp) -> Option<JobRef> {
        let mut reservations = self.reservations_at(location).iter();
        reservations.find(|reservation| reservation.from < time).map(|reservation| reservation.job)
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
        let mut locations = hosts.map(Location::Host).chain(pool);
        locations.find_map(|location| self.first_beginning_before(location, new_end))
    }

    pub(in crate::scheduler) fn is_empty(&self) -> bool {
        self.starts.is_empty()
    }

    pub(in crate::scheduler) fn has_job(&self, job: JobRef) -> bool {
        self.starts.contains_key(&job)
    }

    pub(in crate::scheduler) fn has_queue(&self, queue: QueueId) -> bool {
        self.counts.contains_key(&queue)
    }

    pub(in crate::scheduler) fn has_host(&self, host: HostId) -> bool {
        self.reservations.contains_key(&Location::Host(host))
    }

    /// The hosts that have a reservation.
    pub(in crate::scheduler) fn hosts(&self) -> impl Iterator<Item = HostId> {
        self.reservations.keys().filter_map(|location| match location {
            Location::Host(id) => Some(*id),
            Location::Pool => None,
        })
    }

    /// Whether any reservation includes one of these cluster-wide resources.
    pub(in crate::scheduler) fn reserves_any_of(&self, pooled: &BTreeMap<Name, u64>) -> bool {
        self.reservations_at(Location::Pool)
            .iter()
            .any(|reservation| pooled.keys().any(|name| reservation.resources.amount_of(name) > 0))
    }

    /// Whether a queue has made fewer reservations than its `backfill` allows.
    pub(in crate::scheduler) fn has_quota(&self, cluster: &Cluster, queue: QueueId) -> bool {
        self.counts.get(&queue).copied().unwrap_or(0) < cluster.queue(queue).config.backfill
    }

    pub(super) fn requests(&self) -> &[Arc<ResolvedRequest>] {
        &self.requests
    }

    pub(super) fn timeline<'a>(
        &'a self,
        cluster: &'a Cluster,
        location: Location,
        now: Timestamp,
    ) -> HostTimeline<'a> {
        HostTimeline::new(cluster, location, self.reservations_at(location), now)
    }

    /// What will be taken at a location when each of its promised reservations begins. Only the
    /// reservations of jobs that `counts` accepts are included.
    pub(in crate::scheduler) fn future_uses(
        &self,
        cluster: &Cluster,
        location: Location,
        counts: impl Fn(JobRef) -> bool,
        now: Timestamp,
    ) -> Vec<FutureUse> {
        let Some(reservations) = self.reservations.get(&location) else { return Vec::new() };
        let is_counted = |reservation: &BackfillReservation| {
            is_promised(reservation.from, now) && counts(reservation.job)
        };
        let timeline = self.timeline(cluster, location, now);
        let starts = reservations.iter().filter(|one| is_counted(one)).map(|one| one.from);
        starts.map(|at| FutureUse { at, taken: timeline.taken_at(at, is_counted) }).collect()
    }

    /// Whether a job with a reservation is no longer eligible, or may no longer use its hosts.
    pub(in crate::scheduler) fn is_stale(&self, cluster: &Cluster) -> bool {
        for (location, reservation) in self.reservations() {
            cluster.hosts().count_evaluations(1);
            let Some(ActiveJob { request, is_eligible, .. }) = cluster.jobs().get(reservation.job)
            else {
                return true;
            };
            if !is_eligible || !cluster.queue_of(request).is_some_and(Queue::is_active) {
                return true;
            }
            if let Location::Host(id) = location
                && !is_usable(cluster, request, id)
            {
                return true;
            }
        }
        false
    }

    pub(in crate::scheduler) fn add(
        &mut self,
        cluster: &Cluster,
        found: &BackfillPlacement,
        now: Timestamp,
    ) {
        let BackfillPlacement { job, queue, request, start, placement } = found;
        let until = end_if_started(request, *start);
        let mut reserve = |location, resources| {
            let reservation = BackfillReservation { job: *job, from: *start, until, resources };
            self.reservations.entry(location).or_default().push(reservation);
        };
        for (id, allocation) in placement {
            reserve(
                Location::Host(*id),
                Resources::of_allocation(allocation, request.is_exclusive()),
            );
        }
        if !request.pooled.is_empty() {
            reserve(Location::Pool, Resources::pooled(&request.pooled));
        }
        self.starts.entry(*job).or_insert(*start);
        *self.counts.entry(*queue).or_default() += 1;
        self.requests.push(request.clone());
        self.update_profiles(cluster, placement.iter().map(|(id, _)| *id), now);
    }

    /// Brings the profiles up to date with what the pass has done to hosts.
    pub(in crate::scheduler) fn follow_hosts(
        &mut self,
        cluster: &Cluster,
        changes: &HostChanges,
        now: Timestamp,
    ) {
        let followed_to = std::mem::replace(&mut self.followed_to, changes.end());
        let changed = changes.since(followed_to).unwrap_or_default();
        if !self.is_empty() && !changed.is_empty() {
            self.update_profiles(cluster, changed.iter().copied(), now);
        }
    }

    /// Computes again the profiles of these hosts, and of the pool, which may change with any host.
    fn update_profiles(
        &mut self,
        cluster: &Cluster,
        hosts: impl Iterator<Item = HostId>,
        now: Timestamp,
    ) {
        let locations = hosts.map(Location::Host).chain([Location::Pool]);
        let reserved: BTreeSet<_> =
            locations.filter(|location| self.reservations.contains_key(location)).collect();
        for location in reserved {
            let timeline = self.timeline(cluster, location, now);
            let starts = self.reservations_at(location).iter().map(|reservation| reservation.from);
            let profile = starts.map(|at| (at, timeline.available_at(at))).collect();
            self.profiles.insert(location, profile);
        }
    }
}
