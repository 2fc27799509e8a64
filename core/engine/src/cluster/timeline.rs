//! Who holds the resources of one host, or of the pool, and until when.
//!
//! Every claim on resources is a [`Hold`]. Backfill, slot reservation, preemption and start
//! estimates all read these holds, through `scheduler/availability`, which adds the backfill
//! reservations to them.

use std::{collections::BTreeMap, time::Duration};

use capstan_model::{JobRef, Run, Timestamp};

use super::Resources;
use crate::dump::IndexDump;

/// How long a job with no run limit is assumed to run.
pub(crate) const UNLIMITED_RUN: Duration = Duration::from_secs(366 * 86_400);

/// Why resources are held.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum HoldKind {
    /// The job runs, until its run limit.
    Running,
    /// The job is leaving its hosts, and may be gone at any moment.
    Terminating,
    /// `slotreservetime` keeps free resources for the job, until that time is up.
    SlotReservation,
    /// The job is suspended. Its run clock stands still, so its end moves with the present time.
    Suspended,
    /// The job is a preemptor that is about to start. Its end moves with the present time too.
    Nominated,
}

/// One job's claim on one location. Holds sort by their ends.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Hold {
    /// When the hold ends, if its end is fixed.
    pub(crate) until: Timestamp,
    pub(crate) job: JobRef,
    pub(crate) kind: HoldKind,
}

impl Hold {
    /// Stands for an end that depends on the present time.
    const NOT_FIXED: Timestamp = Timestamp(u64::MAX);
    /// The key that divides the holds with a fixed end, which sort before it, from the others.
    const FIRST_NOT_FIXED: Self =
        Self { until: Self::NOT_FIXED, job: JobRef::plain(0), kind: HoldKind::Running };

    /// A trial run holds nothing, since it gives way to any job.
    pub(super) fn of_run(job: JobRef, run: &Run) -> Option<Self> {
        if run.trial_until.is_some() {
            return None;
        }
        if run.is_terminating() {
            return Some(Self { until: Timestamp(0), job, kind: HoldKind::Terminating });
        }
        if run.paused_since.is_some() {
            return Some(Self { until: Self::NOT_FIXED, job, kind: HoldKind::Suspended });
        }
        let run_limit = run.limits.run.unwrap_or(UNLIMITED_RUN);
        let until = run.started + run.paused_for + run.setup + run_limit;
        Some(Self { until, job, kind: HoldKind::Running })
    }

    pub(super) fn of_nomination(job: JobRef) -> Self {
        Self { until: Self::NOT_FIXED, job, kind: HoldKind::Nominated }
    }

    pub(super) fn of_slot_reservation(job: JobRef, until: Timestamp) -> Self {
        Self { until, job, kind: HoldKind::SlotReservation }
    }
}

/// The holds on one location, each with all that it holds there.
#[derive(Debug, Clone, Default)]
pub(crate) struct Timeline(BTreeMap<Hold, Resources>);

impl Timeline {
    pub(crate) fn holds(&self) -> impl Iterator<Item = (&Hold, &Resources)> {
        self.0.iter()
    }

    /// The holds that have a fixed end, earliest first. An end may be in the past, since a job keeps
    /// its resources until its last process is gone.
    pub(crate) fn fixed(&self) -> impl Iterator<Item = (&Hold, &Resources)> {
        self.0.range(..Hold::FIRST_NOT_FIXED)
    }

    pub(crate) fn terminating(&self) -> impl Iterator<Item = (&Hold, &Resources)> {
        self.0.iter().take_while(|(hold, _)| hold.kind == HoldKind::Terminating)
    }

    /// The holds whose ends have to be worked out from the present time.
    pub(crate) fn moving(&self) -> impl Iterator<Item = (&Hold, &Resources)> {
        self.0.range(Hold::FIRST_NOT_FIXED..)
    }

    pub(super) fn add(&mut self, hold: Hold, resources: Resources) {
        self.0.insert(hold, resources);
    }

    pub(super) fn remove(&mut self, hold: Hold) {
        self.0.remove(&hold);
    }

    pub(super) fn dump(&self, owner: &str, dump: &mut IndexDump) {
        for (Hold { until, job, kind }, held) in &self.0 {
            dump.add(format!("{owner}: {kind:?} hold of job {job}"), (until, held.without_zeros()));
        }
    }
}
