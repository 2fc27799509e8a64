//! What the engine has decided and not yet handed over.

use std::{
    collections::{BTreeMap, BTreeSet},
    ops::Range,
    sync::Arc,
    time::Duration,
};

use capstan_model::{
    Attempt, DesiredState, Event, Job, JobEvent, JobRef, Name, Record, Timestamp, Usage,
};

use super::ActiveJob;

/// Something for a host's agent to do.
#[derive(Debug, Clone, PartialEq)]
pub enum Order {
    /// Take up the seat of this number of a running job, and run its command if that is the first.
    Launch(Arc<Job>, usize),
    /// Bring an attempt into this state.
    Steer(Attempt, DesiredState),
    /// Send this signal to an attempt's processes.
    Signal(Attempt, i32, capstan_model::Recipients),
    /// The controller has no more use for an attempt: kill whatever is left, and forget it.
    Forget(Attempt),
}

/// Decisions. The orders may be sent, in this order, once the records are stored.
#[derive(Debug, Default)]
pub struct Output {
    /// What to store.
    pub records: Vec<Record>,
    /// What to send, and to which host. One that cannot be delivered may be dropped: the host's
    /// next greeting brings it up to date.
    pub orders: Vec<(Name, Order)>,
    /// The queue of each job that has started, and how long it had been free to.
    pub waits: Vec<(Name, Duration)>,
}

/// A job that changes many times between two outputs is stored, and steered, once.
#[derive(Default)]
pub(crate) struct Outbox {
    /// The latest record of each, or `None` if that is still among the live jobs.
    jobs: BTreeMap<JobRef, Option<Box<Job>>>,
    records: Vec<Record>,
    steered: BTreeSet<JobRef>,
    launches: Vec<(Attempt, Range<usize>)>,
    orders: Vec<(Name, Order)>,
    pub(crate) waits: Vec<(Name, Duration)>,
}

impl Outbox {
    pub(crate) fn store(&mut self, job: &Job) {
        self.jobs.insert(job.reference, job.end().map(|_| Box::new(job.clone())));
    }

    pub(crate) fn record(&mut self, record: Record) {
        self.records.push(record);
    }

    pub(crate) fn event(&mut self, job: JobRef, at: Timestamp, what: JobEvent) {
        self.record(Record::Event(Event { job, at, what }));
    }

    pub(crate) fn steer(&mut self, job: JobRef) {
        self.steered.insert(job);
    }

    pub(crate) fn launch(&mut self, attempt: Attempt, seats: Range<usize>) {
        self.launches.push((attempt, seats));
    }

    pub(crate) fn order(&mut self, host: &Name, order: Order) {
        self.orders.push((host.clone(), order));
    }

    /// Victims are steered before their preemptors are launched, and signals follow the launch.
    pub(crate) fn finish(self, live: &BTreeMap<JobRef, ActiveJob>, usage: Vec<Usage>) -> Output {
        let running =
            |job: JobRef| live.get(&job).and_then(|ActiveJob { job, .. }| Some((job, job.run()?)));
        let (signals, mut orders): (Vec<_>, Vec<_>) =
            self.orders.into_iter().partition(|(_, order)| matches!(order, Order::Signal(..)));
        for (job, run) in self.steered.into_iter().filter_map(running) {
            let order = Order::Steer(job.attempt(), run.steering());
            let seats = run.seats.iter().filter(|seat| !seat.vacated);
            orders.extend(seats.map(|seat| (seat.host.clone(), order.clone())));
        }
        for (attempt, seats) in self.launches {
            if let Some((job, run)) =
                running(attempt.job).filter(|(job, _)| job.attempt() == attempt)
            {
                let job = Arc::new(job.clone());
                orders.extend(
                    seats.map(|nth| (run.seats[nth].host.clone(), Order::Launch(job.clone(), nth))),
                );
            }
        }
        orders.extend(signals);
        let latest = |(job, ended): (JobRef, Option<Box<Job>>)| {
            ended.map(|job| *job).or_else(|| Some(live.get(&job)?.job.clone()))
        };
        let jobs = self.jobs.into_iter().filter_map(latest).map(Record::Job);
        Output {
            records: jobs.chain(usage.into_iter().map(Record::Usage)).chain(self.records).collect(),
            orders,
            waits: self.waits,
        }
    }
}
