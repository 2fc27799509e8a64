//! Records, events and orders to agents that wait for the next commit.

use std::{
    collections::{BTreeMap, BTreeSet},
    ops::Range,
    sync::Arc,
    time::Duration,
};

use capstan_model::{
    Attempt, DesiredState, Event, Job, JobEvent, JobRef, Name, Recipients, Record, Timestamp, Usage,
};

/// Something for a host's agent to do.
#[derive(Debug, Clone, PartialEq)]
pub enum Order {
    /// Set up the running job's allocation of this index. The first allocation runs the command.
    Launch(Arc<Job>, usize),
    /// Bring an attempt into this state.
    SetState(Attempt, DesiredState),
    /// Send this signal to an attempt's processes.
    Signal(Attempt, i32, Recipients),
    /// Kill whatever is left of an attempt, and forget it. The controller no longer needs it.
    Forget(Attempt),
}

/// What the engine has decided. The orders may be sent, in this order, once the records are stored.
#[derive(Debug, Default)]
pub struct Output {
    /// What to store.
    pub records: Vec<Record>,
    /// What to send, and to which host. An order that cannot be delivered may be dropped, because
    /// the host's next registration brings it up to date.
    pub orders: Vec<(Name, Order)>,
    /// For each job that has started, its queue and how long it had been eligible.
    pub waits: Vec<(Name, Duration)>,
}

/// Collects the next [`Output`].
///
/// Jobs and usage are noted by key and read only at the end, so a job that changes many times
/// between two commits is stored once, and its hosts are told once.
#[derive(Default)]
pub(crate) struct Outbox {
    /// The jobs to store. An ended job is copied here, since the cluster no longer has it.
    jobs: BTreeMap<JobRef, Option<Box<Job>>>,
    /// The numbers of the usage entries to store.
    usage: BTreeSet<usize>,
    other_records: Vec<Record>,
    /// The jobs whose hosts need their new desired state.
    desired_states: BTreeSet<JobRef>,
    /// The attempts to launch, each with the indexes of the allocations to launch it on.
    launches: Vec<(Attempt, Range<usize>)>,
    orders: Vec<(Name, Order)>,
    waits: Vec<(Name, Duration)>,
}

impl Outbox {
    pub(crate) fn store_job(&mut self, job: &Job) {
        let ended_copy = job.end().is_some().then(|| Box::new(job.clone()));
        self.jobs.insert(job.reference, ended_copy);
    }

    pub(crate) fn store_usage(&mut self, entry: usize) {
        self.usage.insert(entry);
    }

    pub(crate) fn store(&mut self, record: Record) {
        self.other_records.push(record);
    }

    /// Adds an entry to a job's history.
    pub(crate) fn log(&mut self, job: JobRef, at: Timestamp, what: JobEvent) {
        self.store(Record::Event(Event { job, at, what }));
    }

    /// Tells every host of a running job the state that the job should be in.
    pub(crate) fn send_desired_state(&mut self, job: JobRef) {
        self.desired_states.insert(job);
    }

    pub(crate) fn launch(&mut self, attempt: Attempt, allocations: Range<usize>) {
        self.launches.push((attempt, allocations));
    }

    pub(crate) fn send(&mut self, host: &Name, order: Order) {
        self.orders.push((host.clone(), order));
    }

    pub(crate) fn note_wait(&mut self, queue: &Name, wait: Duration) {
        self.waits.push((queue.clone(), wait));
    }

    /// Adds all that another outbox has collected.
    pub(crate) fn append(&mut self, other: Self) {
        let Self { jobs, usage, other_records, desired_states, launches, orders, waits } = other;
        self.jobs.extend(jobs);
        self.usage.extend(usage);
        self.other_records.extend(other_records);
        self.desired_states.extend(desired_states);
        self.launches.extend(launches);
        self.orders.extend(orders);
        self.waits.extend(waits);
    }

    /// Builds the output, reading each noted job and usage entry as it now is.
    pub(crate) fn finish<'a>(
        mut self,
        active_job: impl Fn(JobRef) -> Option<&'a Job>,
        usage_record: impl Fn(usize) -> Usage,
    ) -> Output {
        let orders = self.take_orders(&active_job);
        let mut records = Vec::new();
        for (job, ended_copy) in self.jobs {
            match ended_copy {
                Some(ended) => records.push(Record::Job(*ended)),
                None => records.extend(active_job(job).cloned().map(Record::Job)),
            }
        }
        records.extend(self.usage.into_iter().map(usage_record).map(Record::Usage));
        records.extend(self.other_records);
        Output { records, orders, waits: self.waits }
    }

    /// Puts the orders in a safe sequence: a victim is told to stop before its preemptor is
    /// launched, and a signal follows the launch of the job that it is for.
    fn take_orders<'a>(
        &mut self,
        active_job: impl Fn(JobRef) -> Option<&'a Job>,
    ) -> Vec<(Name, Order)> {
        let is_signal = |(_, order): &(Name, Order)| matches!(order, Order::Signal(..));
        let (signals, mut orders): (Vec<_>, Vec<_>) = self.orders.drain(..).partition(is_signal);
        for job in self.desired_states.iter().filter_map(|job| active_job(*job)) {
            let Some(run) = job.run() else { continue };
            let order = Order::SetState(job.attempt(), run.desired_state());
            for allocation in run.allocations.iter().filter(|allocation| !allocation.vacated) {
                orders.push((allocation.host.clone(), order.clone()));
            }
        }
        for (attempt, allocations) in self.launches.drain(..) {
            let Some(job) = active_job(attempt.job) else { continue };
            let Some(run) = job.run() else { continue };
            if job.attempt() != attempt {
                continue;
            }
            let shared = Arc::new(job.clone());
            for nth in allocations {
                orders
                    .push((run.allocations[nth].host.clone(), Order::Launch(shared.clone(), nth)));
            }
        }
        orders.extend(signals);
        orders
    }
}
