//! A copy of the live jobs, and of what is held for jobs that have not started.

use std::collections::BTreeMap;

use capstan_model::{Job, JobRef, Name, Timestamp};

use crate::{
    Engine,
    schedule::POOL,
    state::{self, HostId},
};

/// The scheduler's state at one moment.
#[derive(Debug, Clone)]
pub struct Snapshot {
    /// The record of every job that has not ended, by id.
    pub jobs: Vec<Job>,
    /// The eligible jobs, best score first. Only jobs of one queue can be compared by this order.
    pub pending_order: Vec<JobRef>,
    /// What is held for waiting jobs. No job record shows this.
    pub holds: Vec<Hold>,
}

/// Resources of one host, or cluster-wide ones, that are held for a waiting job.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Hold {
    /// The waiting job.
    pub job: JobRef,
    /// Why the resources are held, and for how long.
    pub kind: HoldKind,
    /// `None` for cluster-wide resources.
    pub host: Option<Name>,
    /// What is held.
    pub resources: Resources,
}

/// The reasons for a [`Hold`].
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum HoldKind {
    /// The job is a preemptor, and starts here when its victims have left.
    Nomination,
    /// `slotreservetime` keeps these free resources for the job.
    SlotReservation {
        /// When the resources go back to other jobs.
        until: Timestamp,
    },
    /// Backfill expects the job to run here.
    Backfill {
        /// The job's expected start.
        from: Timestamp,
        /// The job's expected end.
        until: Timestamp,
    },
}

/// Resources of resources. The maps have no zeros, so equal amounts compare as equal.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Resources {
    /// Slots.
    pub slots: u64,
    /// Memory, in bytes.
    pub memory: u64,
    /// Parts of each GPU, by device number.
    pub gpus: BTreeMap<u32, u64>,
    /// The resources that the site defines.
    pub named: BTreeMap<Name, u64>,
    /// How many jobs hold the slots.
    pub jobs: u64,
    /// How many of those jobs are exclusive.
    pub exclusive_jobs: u64,
}

impl Resources {
    pub(crate) fn of(amounts: &state::Resources) -> Self {
        let mut resources = Self {
            slots: amounts.slots,
            memory: amounts.memory,
            gpus: (0..).zip(amounts.gpus.iter().copied()).collect(),
            named: amounts.resources.clone(),
            jobs: amounts.jobs,
            exclusive_jobs: amounts.exclusive_jobs,
        };
        resources.gpus.retain(|_, parts| *parts > 0);
        resources.named.retain(|_, amount| *amount > 0);
        resources
    }
}

impl Engine {
    /// Copies the scheduler's state. The cost grows with the number of live jobs.
    pub fn snapshot(&self) -> Snapshot {
        let mut ranks = Vec::new();
        for queue in 0..self.queues.len() {
            for (_, line) in self.waiting.lines(queue) {
                ranks.extend(line.entries().map(|entry| entry.rank()));
            }
        }
        ranks.sort_unstable();
        Snapshot {
            jobs: self.live_jobs(None).cloned().collect(),
            pending_order: ranks.into_iter().map(|rank| rank.job).collect(),
            holds: self.holds(),
        }
    }

    fn holds(&self) -> Vec<Hold> {
        let mut holds = Vec::new();
        let mut add = |job: JobRef, kind: HoldKind, id: HostId, amounts: &state::Resources| {
            let host = if id == POOL { None } else { Some(self.hosts[id].name().clone()) };
            holds.push(Hold { job, kind, host, resources: Resources::of(amounts) });
        };
        for (job, seats) in self.vacancies.claims() {
            let demand = &self.jobs[job].demand;
            for (id, seat) in seats {
                let amounts = state::Resources::seat(seat, demand.request.exclusive);
                add(*job, HoldKind::Nomination, *id, &amounts);
            }
            if !demand.pooled.is_empty() {
                add(*job, HoldKind::Nomination, POOL, &state::Resources::pooled(&demand.pooled));
            }
        }
        for reservation in self.queues.iter().flat_map(|queue| &queue.reservation) {
            let kind = HoldKind::SlotReservation { until: reservation.ends.due() };
            for (id, amounts) in &reservation.held {
                add(reservation.job, kind, *id, amounts);
            }
        }
        for (id, bookings) in &self.plan.bookings {
            for booking in bookings {
                let kind = HoldKind::Backfill { from: booking.from, until: booking.until };
                add(booking.job, kind, *id, &booking.amounts);
            }
        }
        holds
    }
}
