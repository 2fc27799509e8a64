//! A copy of the active jobs, and of what is held for jobs that have not started.

use std::{collections::BTreeMap, sync::Arc};

use capstan_model::{Job, JobRef, Name, Timestamp};

use crate::{
    cluster::{self, Cluster, Location},
    scheduler::{Scheduler, backfill::BackfillHold},
};

/// The scheduler's state at one moment.
#[derive(Debug, Clone)]
pub struct Snapshot {
    /// The record of every job that has not ended, by id. A job that waits in several queues is shown
    /// in the one that has reserved for it.
    pub jobs: Vec<Job>,
    /// The eligible jobs in each of their queues, best score first. Only jobs of one queue can be
    /// compared by this order.
    pub pending_order: Vec<(JobRef, Name)>,
    /// What is held for pending jobs. No job record shows this.
    pub holds: Vec<Hold>,
}

/// Resources of one host, or cluster-wide ones, that are held for a pending job.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Hold {
    /// The pending job.
    pub job: JobRef,
    /// The queue that has made a backfill reservation.
    pub queue: Option<Name>,
    /// Why the resources are held, and for how long.
    pub kind: HoldKind,
    /// The host, or `None` for cluster-wide resources.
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

/// Amounts of resources. The maps have no zeros, so equal amounts compare as equal.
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
    fn of(amounts: &cluster::Resources) -> Self {
        let mut resources = Self {
            slots: amounts.slots,
            memory: amounts.memory,
            gpus: (0..).zip(amounts.gpus.iter().copied()).collect(),
            named: amounts.named.clone(),
            jobs: amounts.jobs,
            exclusive_jobs: amounts.exclusive_jobs,
        };
        resources.gpus.retain(|_, parts| *parts > 0);
        resources.named.retain(|_, amount| *amount > 0);
        resources
    }
}

impl Snapshot {
    pub(crate) fn of(cluster: &Cluster, scheduler: &Scheduler) -> Self {
        Self::with_reservations(cluster, scheduler, |_| true)
    }

    /// A snapshot that has only some of the backfill reservations.
    pub(super) fn with_reservations(
        cluster: &Cluster,
        scheduler: &Scheduler,
        is_included: impl Fn(&BackfillHold) -> bool,
    ) -> Self {
        let mut holds = holds(cluster);
        holds.extend(Hold::of_backfill(cluster, scheduler, is_included));
        let mut ranks = Vec::new();
        for (id, queue) in cluster.queues().iter() {
            for (_, class) in scheduler.pending().class_queues(id) {
                ranks.extend(class.ranks().map(|rank| (rank, &queue.config.name)));
            }
        }
        ranks.sort_unstable();
        let mut snapshot = Self {
            jobs: cluster.jobs().iter().map(|active| active.job.clone()).collect(),
            pending_order: ranks
                .into_iter()
                .map(|(rank, queue)| (rank.job, queue.clone()))
                .collect(),
            holds,
        };
        for reservation in scheduler.backfill().schedule().reservations() {
            if let Some(active) = cluster.jobs().covering(reservation.job) {
                snapshot.show_in_queue(active.job.reference, &reservation.request.asked.queue);
            }
        }
        for (job, class) in cluster
            .slot_reservations()
            .filter_map(|kept| Some((kept.job, cluster.class(kept.class)?)))
        {
            snapshot.show_in_queue(job, &class.asked.queue);
        }
        snapshot
    }

    /// Where an eligible job stands in [`Self::pending_order`], in the queue that it is shown in.
    pub fn position(&self, job: &Job) -> Option<usize> {
        self.pending_order
            .iter()
            .position(|(pending, queue)| *pending == job.reference && *queue == job.request.queue)
    }

    /// Shows a job that waits in several queues as if this one were its first.
    pub(super) fn show_in_queue(&mut self, job: JobRef, queue: &Name) {
        if let Some(record) = self.jobs.iter_mut().find(|record| record.reference == job)
            && record.request.queue != *queue
        {
            Arc::make_mut(&mut record.request).queue = queue.clone();
        }
    }
}

impl Hold {
    fn new(
        cluster: &Cluster,
        job: JobRef,
        kind: HoldKind,
        location: Location,
        held: &cluster::Resources,
    ) -> Self {
        let host = location.host().map(|id| cluster.hosts()[id].name().clone());
        Self { job, queue: None, kind, host, resources: Resources::of(held) }
    }

    /// Some of the backfill reservations. An element's reservation is given under its array's record.
    pub(super) fn of_backfill(
        cluster: &Cluster,
        scheduler: &Scheduler,
        is_included: impl Fn(&BackfillHold) -> bool,
    ) -> Vec<Self> {
        let schedule = scheduler.backfill().schedule();
        let mut holds = Vec::new();
        for reservation in schedule.reservations() {
            let record = cluster
                .jobs()
                .covering(reservation.job)
                .map_or(reservation.job, |active| active.job.reference);
            for location in reservation.locations() {
                for hold in schedule.holds_at(location) {
                    if hold.job == reservation.job && is_included(hold) {
                        let kind = HoldKind::Backfill { from: hold.from, until: hold.until };
                        let queue = Some(reservation.request.asked.queue.clone());
                        holds.push(Self {
                            queue,
                            ..Self::new(cluster, record, kind, location, &hold.resources)
                        });
                    }
                }
            }
        }
        holds
    }
}

/// The nominations and the slot reservations.
fn holds(cluster: &Cluster) -> Vec<Hold> {
    let mut holds = Vec::new();
    let mut add = |job, kind, location, held: &cluster::Resources| {
        holds.push(Hold::new(cluster, job, kind, location, held));
    };
    for (job, placement) in cluster.preemption().nominations() {
        let request = cluster.jobs().at(job).request;
        for (id, allocation) in placement {
            let held = cluster::Resources::of_allocation(allocation, request.is_exclusive());
            add(job, HoldKind::Nomination, Location::Host(*id), &held);
        }
        if !request.pooled.is_empty() {
            let held = cluster::Resources::pooled(&request.pooled);
            add(job, HoldKind::Nomination, Location::Pool, &held);
        }
    }
    for reservation in cluster.slot_reservations() {
        let kind = HoldKind::SlotReservation { until: reservation.expiry.due() };
        for (id, held) in &reservation.held {
            add(reservation.job, kind, Location::Host(*id), held);
        }
    }
    holds
}
