//! The availability profile of one host, or of the pool: what it has available from each moment at
//! which that changes.

use std::{ops::ControlFlow, time::Duration};

use capstan_model::Timestamp;

use super::{MOMENT, expected_end};
use crate::{
    cluster::{Cluster, HoldKind, Location, Resources},
    scheduler::backfill::BackfillHold,
};

/// A moment at which what is taken at a location changes.
pub(super) struct Step<'a> {
    pub(super) at: Timestamp,
    /// All that is taken from then on.
    pub(super) taken: &'a Resources,
    /// Whether a reservation begins. Nothing else makes availability fall.
    pub(super) has_new_reservation: bool,
}

/// Visits the steps of a location in order, from `start` on. `reservations` must be sorted by their
/// starts.
///
/// The holds whose ends move are released at the times that follow from `now`. Without `now` they are
/// left out, which gives an upper bound on availability that holds at any time.
pub(super) fn sweep<'a>(
    cluster: &'a Cluster,
    location: Location,
    reservations: impl IntoIterator<Item = &'a BackfillHold>,
    now: Option<Timestamp>,
    start: Timestamp,
    mut visit: impl FnMut(Step<'_>) -> ControlFlow<()>,
) {
    let resources = cluster.hosts().resources_at(location);
    let mut taken = resources.all_taken();
    let mut fixed = resources.timeline().fixed().peekable();
    let mut reservations = reservations.into_iter().peekable();
    // The ends of moving holds, and of the reservations that have begun. The earliest is last.
    let mut other_ends: Vec<(Timestamp, &Resources)> = Vec::new();
    let add_end = |ends: &mut Vec<(Timestamp, &'a Resources)>, until, held| {
        ends.insert(ends.partition_point(|(later, _)| *later > until), (until, held));
    };
    for (hold, held) in resources.timeline().moving() {
        let active = cluster.jobs().at(hold.job);
        let until = match now {
            None => start,
            Some(now) if hold.kind == HoldKind::Nominated => now + active.request.longest_run(),
            Some(now) => expected_end(cluster, active.job, now),
        };
        add_end(&mut other_ends, until, held);
    }

    let mut at = start;
    loop {
        let mut has_new_reservation = false;
        while let Some(hold) = reservations.next_if(|hold| hold.from <= at) {
            taken.add(&hold.resources);
            add_end(&mut other_ends, hold.until, &hold.resources);
            has_new_reservation = true;
        }
        while let Some((_, held)) = fixed.next_if(|(hold, _)| hold.until <= at) {
            taken.subtract(held);
        }
        while let Some((_, held)) = other_ends.pop_if(|(until, _)| *until <= at) {
            taken.subtract(held);
        }
        if visit(Step { at, taken: &taken, has_new_reservation }).is_break() {
            return;
        }
        let next_times = [
            reservations.peek().map(|hold| hold.from),
            fixed.peek().map(|(hold, _)| hold.until),
            other_ends.last().map(|(until, _)| *until),
        ];
        let Some(next) = next_times.into_iter().flatten().min() else { return };
        at = next;
    }
}

/// Every step of one location, kept for searches.
#[derive(Default)]
pub(super) struct Profile {
    /// What is available from each time on. The first time is zero.
    steps: Vec<(Timestamp, Resources)>,
    /// The indexes of the steps at which availability may fall.
    drops: Vec<usize>,
}

impl Profile {
    /// See [`sweep`] for the meaning of the arguments.
    pub(super) fn new<'a>(
        cluster: &'a Cluster,
        location: Location,
        reservations: impl IntoIterator<Item = &'a BackfillHold>,
        now: Option<Timestamp>,
    ) -> Self {
        let total = cluster.hosts().resources_at(location).total();
        let mut profile = Self { steps: Vec::with_capacity(8), drops: Vec::new() };
        sweep(cluster, location, reservations, now, Timestamp(0), |step| {
            if step.has_new_reservation {
                profile.drops.push(profile.steps.len());
            }
            profile.steps.push((step.at, total.available_after(step.taken)));
            ControlFlow::Continue(())
        });
        profile
    }

    pub(super) fn steps(&self) -> &[(Timestamp, Resources)] {
        &self.steps
    }

    /// The steps after the one of this index at which availability may fall.
    pub(super) fn drops_after(&self, step: usize) -> impl Iterator<Item = &(Timestamp, Resources)> {
        let first = self.drops.partition_point(|drop| *drop <= step);
        self.drops[first..].iter().map(|drop| &self.steps[*drop])
    }

    fn step_at(&self, time: Timestamp) -> usize {
        self.steps.partition_point(|(from, _)| *from <= time) - 1
    }

    /// What is available all the time from `from` until `end`.
    pub(super) fn during(&self, from: Timestamp, end: Timestamp) -> Resources {
        let step = self.step_at(from);
        let mut available = self.steps[step].1.clone();
        for (_, left) in self.drops_after(step).take_while(|(at, _)| *at < end) {
            available = available.intersect(left);
        }
        available
    }

    /// The next start after `from` at which a run of this length may find more, or less.
    pub(super) fn next_change(&self, from: Timestamp, run: Duration) -> Option<Timestamp> {
        let step = self.step_at(from);
        let next_step = self.steps.get(step + 1).map(|(at, _)| *at);
        let next_drop = self.drops_after(step).find(|(at, _)| *at >= from + run);
        let reaches_drop = next_drop.map(|(at, _)| from + at.since(from + run) + MOMENT);
        [next_step, reaches_drop].into_iter().flatten().min()
    }

    /// The first start after `from` at which every step of a run of this length passes a test.
    pub(super) fn next_opening(
        &self,
        from: Timestamp,
        run: Duration,
        passes: impl Fn(&Resources) -> bool,
    ) -> Option<Timestamp> {
        let mut start = None;
        for (at, available) in &self.steps[self.step_at(from) + 1..] {
            if start.is_some_and(|start| start + run <= *at) {
                break;
            }
            if passes(available) {
                start.get_or_insert(*at);
            } else {
                start = None;
            }
        }
        start
    }
}
