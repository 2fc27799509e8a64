//! What hosts will have available at later times, going by their timelines and by reservations.
//!
//! A job that has overrun its limit is assumed to end at any moment, and keeps its resources until
//! it does. A job with no run limit is assumed to run for a year.
//!
//! | File | Its job |
//! |---|---|
//! | this one | what one location has available for a job that starts now |
//! | `profile.rs` | what one location has available over time |
//! | `openings.rs` | the index of all hosts' openings, by time |
//! | `earliest.rs` | the earliest time and placement for one job |

mod earliest;
mod openings;
mod profile;

use std::{borrow::Cow, ops::ControlFlow, time::Duration};

use capstan_model::{Job, Run, Timestamp};

pub(super) use earliest::Search;
pub(super) use openings::Openings;
use profile::sweep;

use super::backfill::{BackfillHold, BackfillSchedule, Precedence};
use crate::cluster::{Cluster, Location, ResolvedRequest, Resources, UNLIMITED_RUN};

/// The shortest time that the engine can tell from none.
const MOMENT: Duration = Duration::from_millis(1);

/// Whether a reserved start rests on real run limits, and not on the end of a job that has none.
pub(crate) fn is_promised(start: Timestamp, now: Timestamp) -> bool {
    start < now + UNLIMITED_RUN / 2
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
                && other_run.trial_until.is_none()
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
pub(super) struct FutureUse {
    pub(super) at: Timestamp,
    pub(super) taken: Resources,
}

/// The cluster's resources over time, as one job sees them: with only the reservations that the job
/// has to respect.
#[derive(Clone, Copy)]
pub(crate) struct Availability<'a> {
    pub(crate) cluster: &'a Cluster,
    pub(crate) schedule: &'a BackfillSchedule,
    pub(crate) precedence: Precedence,
    pub(crate) now: Timestamp,
}

impl<'a> Availability<'a> {
    /// The reservations that count at a location, earliest first.
    pub(crate) fn reservations(
        &self,
        location: Location,
    ) -> impl Iterator<Item = &'a BackfillHold> + use<'a> {
        let Self { precedence, now, .. } = *self;
        let holds = self.schedule.holds_at(location).iter();
        holds.filter(move |hold| hold.until > now && precedence.counts(hold))
    }

    /// The first reservation at a location that begins before a run from now would end.
    pub(crate) fn first_overlapped(
        &self,
        location: Location,
        run: Duration,
    ) -> Option<&'a BackfillHold> {
        self.reservations(location).next().filter(|hold| hold.from < self.now + run)
    }

    /// What a job may take of a location now, for a run of this length.
    pub(crate) fn for_run(&self, location: Location, run: Duration) -> Cow<'a, Resources> {
        if self.first_overlapped(location, run).is_none() {
            return Cow::Borrowed(self.cluster.hosts().resources_at(location).available());
        }
        Cow::Owned(self.follow_run(location, self.now + run, |_, _| {}))
    }

    /// Whether a job may take its cluster-wide resources now.
    pub(crate) fn pool_allows(&self, request: &ResolvedRequest) -> bool {
        request.pooled.is_empty()
            || self.for_run(Location::Pool, request.longest_run()).has_named(&request.pooled)
    }

    /// Works out what a location has for a run from now to `end`. At each reservation on the way,
    /// `before_drop` is given its start, and what a run that ended by then would have.
    pub(super) fn follow_run(
        &self,
        location: Location,
        end: Timestamp,
        mut before_drop: impl FnMut(Timestamp, &Resources),
    ) -> Resources {
        let total = self.cluster.hosts().resources_at(location).total();
        let mut available = self.at_once(location);
        let starts = self.reservations(location).map(|hold| hold.from);
        let Some(last_start) = starts.take_while(|from| *from < end).last() else {
            return available;
        };
        let reservations = self.reservations(location);
        sweep(self.cluster, location, reservations, Some(self.now), self.now + MOMENT, |step| {
            if step.has_new_reservation && step.at < end {
                before_drop(step.at, &available);
                available =
                    std::mem::take(&mut available).intersect(&total.available_after(step.taken));
            }
            let is_used_up = location != Location::Pool && available.slots == 0;
            if is_used_up || step.at >= last_start {
                ControlFlow::Break(())
            } else {
                ControlFlow::Continue(())
            }
        });
        available
    }

    /// What a location has at this very moment. A reservation whose time has come still stands, while
    /// it waits for a job that overruns.
    fn at_once(&self, location: Location) -> Resources {
        let resources = self.cluster.hosts().resources_at(location);
        let mut due =
            self.reservations(location).take_while(|hold| hold.from <= self.now).peekable();
        if due.peek().is_none() {
            return resources.available().clone();
        }
        let mut taken = resources.all_taken();
        for hold in due {
            taken.add(&hold.resources);
        }
        resources.total().available_after(&taken)
    }

    /// What will be taken at a location when each of its promised reservations begins. Only the
    /// reservations that `counts` accepts are included.
    pub(super) fn future_uses(
        &self,
        location: Location,
        counts: impl Fn(&BackfillHold) -> bool,
    ) -> Vec<FutureUse> {
        let is_counted = |hold: &&BackfillHold| is_promised(hold.from, self.now) && counts(hold);
        let reservations: Vec<_> = self.reservations(location).filter(is_counted).collect();
        let mut uses = Vec::new();
        let Some(last_start) = reservations.last().map(|hold| hold.from) else { return uses };
        sweep(self.cluster, location, reservations, Some(self.now), self.now + MOMENT, |step| {
            if step.has_new_reservation {
                uses.push(FutureUse { at: step.at, taken: step.taken.clone() });
            }
            if step.at >= last_start { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
        });
        uses
    }
}
