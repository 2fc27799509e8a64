//! What one host, or the pool, will have available at later times, going by run limits and
//! reservations.
//!
//! A job that has overrun its limit is assumed to end at any moment, and keeps its resources until
//! it does. A job with no run limit is assumed to run for a year.

use std::time::Duration;

use capstan_model::{Job, Run, Timestamp};

use super::schedule::BackfillReservation;
use crate::cluster::{Cluster, HostResources, Location, ResolvedRequest, Resources, UNLIMITED_RUN};

/// The shortest time that the engine can tell from none.
const MOMENT: Duration = Duration::from_millis(1);

/// Whether a reserved start rests on real run limits, and not on the end of a job that has none.
pub(crate) fn is_promised(start: Timestamp, now: Timestamp) -> bool {
    start < now + UNLIMITED_RUN / 2
}

/// When a job with this request would reach its run limit, if it started at `start`.
pub(in crate::scheduler) fn end_if_started(
    request: &ResolvedRequest,
    start: Timestamp,
) -> Timestamp {
    start + request.run_limit.unwrap_or(UNLIMITED_RUN)
}

/// When a started job will have left its hosts, at the latest.
pub(crate) fn expected_end(cluster: &Cluster, job: &Job, now: Timestamp) -> Timestamp {
    let Some(run) = job.run().filter(|run| !run.is_terminating()) else {
        return now + MOMENT;
    };
    // A job that has given up its slots must first wait for the jobs that are in them.
    let mut wait = Duration::ZERO;
    if run.suspension.gives_up_slots() {
        let hosts = run.allocations.iter().filter_map(|own| cluster.hosts().named(&own.host));
        for other in hosts.flat_map(|host| host.jobs.keys()) {
            if *other != job.reference
                && let Some(other_run) = cluster.jobs().run(*other)
            {
                wait = wait.max(time_left(other_run, now));
            }
        }
    }
    now + (wait + time_left(run, now)).max(MOMENT)
}

fn time_left(run: &Run, now: Timestamp) -> Duration {
    run.limits.run.unwrap_or(UNLIMITED_RUN).saturating_sub(run.run_time(now))
}

/// All that will be taken on a host, or in the pool, at the start of a reservation.
pub(in crate::scheduler) struct FutureUse {
    pub(in crate::scheduler) at: Timestamp,
    pub(in crate::scheduler) taken: Resources,
}

/// One host, or the pool, over time.
pub(super) struct HostTimeline<'a> {
    now: Timestamp,
    resources: &'a HostResources,
    /// What is taken now other than by jobs with a fixed end, and when each part is released.
    other_releases: Vec<(Timestamp, Resources)>,
    reservations: &'a [BackfillReservation],
}

impl<'a> HostTimeline<'a> {
    pub(super) fn new(
        cluster: &'a Cluster,
        location: Location,
        reservations: &'a [BackfillReservation],
        now: Timestamp,
    ) -> Self {
        cluster.hosts().count_evaluations(1);
        let resources = cluster.hosts().resources_at(location);
        let mut other_releases = Vec::new();
        for (job, held) in resources.jobs_without_fixed_end() {
            other_releases
                .push((expected_end(cluster, &cluster.jobs()[job].job, now), held.clone()));
        }
        // A nominated job is about to start, so it holds its resources for its whole run limit.
        for (job, placement) in cluster.preemption().nominations() {
            let request = &cluster.jobs()[job].request;
            let held = match location {
                Location::Pool => Resources::pooled(&request.pooled),
                Location::Host(id) => {
                    let here = placement.iter().find(|(host, _)| *host == id);
                    let Some((_, allocation)) = here else { continue };
                    Resources::of_allocation(allocation, request.is_exclusive())
                }
            };
            other_releases.push((end_if_started(request, now), held));
        }
        if let Location::Host(id) = location {
            for reservation in cluster.slot_reservations() {
                let expiry = reservation.expiry.due();
                other_releases.extend(reservation.held_on(id).map(|held| (expiry, held.clone())));
            }
        }
        Self { now, resources, other_releases, reservations }
    }

    /// All that will be taken at `time`, counting only the reservations that `counts` accepts.
    pub(super) fn taken_at(
        &self,
        time: Timestamp,
        counts: impl Fn(&BackfillReservation) -> bool,
    ) -> Resources {
        let mut taken = self.resources.all_taken();
        // At this very moment, even a job that has overrun its limit still holds its resources.
        if time > self.now {
            for (_, held) in self.resources.fixed_ends().take_while(|(end, _)| *end <= time) {
                taken.subtract(held);
            }
        }
        for (release, held) in &self.other_releases {
            if *release <= time {
                taken.subtract(held);
            }
        }
        for reservation in self.reservations {
            if counts(reservation) && (reservation.from..reservation.until).contains(&time) {
                taken.add(&reservation.resources);
            }
        }
        taken
    }

    pub(super) fn available_at(&self, time: Timestamp) -> Resources {
        self.resources.total().available_after(&self.taken_at(time, |_| true))
    }

    /// What would be available at `time` if there were no reservations. This only grows with time.
    pub(super) fn available_ignoring_reservations(&self, time: Timestamp) -> Resources {
        self.resources.total().available_after(&self.taken_at(time, |_| false))
    }

    /// What is available all the time from `from` to `until`. Availability falls only when a
    /// reservation begins, so no other moment has to be read.
    pub(super) fn available_during(&self, from: Timestamp, until: Timestamp) -> Resources {
        let mut available = self.available_at(from);
        for reservation in self.reservations {
            if (from..until).contains(&reservation.from) {
                available = available.intersect(&self.available_at(reservation.from));
            }
        }
        available
    }

    /// The moments at which something is released.
    pub(super) fn release_times(&self) -> impl Iterator<Item = Timestamp> {
        let job_ends = self.resources.fixed_ends().map(|(end, _)| end.max(self.now + MOMENT));
        let others = self.other_releases.iter().map(|(release, _)| *release);
        let reservation_ends = self.reservations.iter().map(|reservation| reservation.until);
        job_ends.chain(others).chain(reservation_ends)
    }
}
