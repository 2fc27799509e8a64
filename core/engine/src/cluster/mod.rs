//! The state of the cluster: its jobs, hosts, queues, usage and limits.
//!
//! Code outside this folder can read every part through `&Cluster`, and can change them only by
//! passing a [`Transition`] to [`Cluster::apply`]. The parts' own mutating methods are private to
//! this folder. `apply` keeps the parts in step with each other, notes what to store and send in the
//! outbox, and returns a [`Delta`] from which the scheduler updates its own indexes.
//!
//! Reading may fill a memo or count its own cost: see `classes.rs` and `Hosts::count_evaluations`.
//! Neither changes a job, a host or a count that a decision reads.

mod apply;
mod class_table;
mod classes;
mod eligibility;
mod folded;
mod host_resources;
mod hosts;
mod jobs;
pub(crate) mod limits;
mod preemption;
mod queues;
mod request;
mod resources;
mod run_limits;
mod slot_counts;
mod timeline;
mod transition;
mod trials;
mod usage;

use std::{collections::BTreeMap, sync::Arc};

use capstan_config::Config;
use capstan_model::{
    Attempt, JobRef, Name, Request, Saved, Switch, Timestamp, accounting::Accounting,
};

use classes::Classes;
pub use eligibility::History;
pub(crate) use eligibility::{Eligibility, IneligibleReason};
pub(crate) use host_resources::{Commitment, HostResources};
pub use hosts::HostStatus;
pub(crate) use hosts::{Host, HostList, Hosts, Location};
pub(crate) use jobs::{ActiveJob, Jobs};
use limits::LimitCounters;
pub(crate) use preemption::{PreemptAction, PreemptionState};
pub(crate) use queues::{Queue, Queues, SlotReservation};
pub(crate) use request::{GpuRequest, ResolvedRequest, Tile, share_key, user_of_share_key};
pub(crate) use resources::{Placement, Resources};
pub(crate) use run_limits::run_limits;
pub use slot_counts::SlotCounts;
pub(crate) use timeline::{Hold, HoldKind, Timeline, UNLIMITED_RUN};
pub(crate) use transition::{
    ClassChange, Delta, HostRelease, JobChange, Reconfiguration, Transition,
};
pub(crate) use trials::Trials;
pub(crate) use usage::{Usage, UsageEntry};

use crate::{
    dump::IndexDump,
    ids::{ClassId, HostId, QueueId},
    outbox::Outbox,
};

/// One cluster.
pub(crate) struct Cluster {
    config: Arc<Config>,
    /// The accounts and QOS, or `None` until an administrator first changes them.
    accounting: Option<Arc<Accounting>>,
    jobs: Jobs,
    hosts: Hosts,
    queues: Queues,
    eligibility: Eligibility,
    usage: Usage,
    limit_counters: LimitCounters,
    preemption: PreemptionState,
    trials: Trials,
    /// The switches that are on, with their comments. The switches of hosts and queues that have
    /// left the configuration are kept too, in case those come back.
    switches: BTreeMap<(Switch, Name), String>,
    classes: Classes,
}

impl Cluster {
    /// Builds every index from stored records.
    pub(crate) fn load(config: Arc<Config>, saved: Saved, now: Timestamp) -> Self {
        let accounting = saved.accounting.map(Arc::new);
        let mut hosts = Hosts::new(&config);
        for (name, hardware) in saved.hardware {
            if let Some(id) = hosts.id(&name) {
                hosts.set_hardware(id, hardware);
            }
        }
        let mut cluster = Self {
            jobs: Jobs::new(saved.last_id),
            queues: config.queues.iter().map(|queue| Queue::new(queue, &hosts)).collect(),
            hosts,
            eligibility: Eligibility::default(),
            usage: Usage::new(config.clone(), accounting.clone(), saved.usage),
            limit_counters: LimitCounters::default(),
            preemption: PreemptionState::default(),
            trials: Trials::default(),
            switches: BTreeMap::new(),
            classes: Classes::default(),
            accounting,
            config,
        };
        apply::restore(&mut cluster, saved.switches, saved.history, saved.jobs, now);
        cluster
    }

    /// Loads another cluster from stored records, and copies to it what agents have told this one.
    pub(crate) fn reload(&self, config: Arc<Config>, saved: Saved, now: Timestamp) -> Self {
        // The store also has the hardware of hosts that were removed and added again. This cluster
        // does not know that hardware until those hosts register, so the copy must not either.
        let mut next = Self::load(config, Saved { hardware: Vec::new(), ..saved }, now);
        next.hosts.inherit(&self.hosts);
        next.hosts.take_changes();
        next
    }

    /// Builds a cluster with these jobs, usage and hosts, under another configuration, for a dry run.
    pub(crate) fn rebuild(&self, config: Arc<Config>, now: Timestamp) -> Self {
        let saved = Saved {
            accounting: self.accounting.as_deref().cloned(),
            last_id: self.jobs.last_id(),
            jobs: self.jobs.iter().map(|active| active.job.clone()).collect(),
            history: self.eligibility.history(),
            usage: self.usage.records_at(now),
            hardware: Vec::new(),
            switches: self.switches.clone(),
        };
        let mut next = self.reload(config, saved, now);
        for queue in next.queues.values_mut() {
            if let Some(old) = self.queue_id(&queue.config.name) {
                queue.inherit(&self.queues[old]);
            }
        }
        next
    }

    /// Makes one change. A transition has been checked already, so this cannot fail.
    pub(crate) fn apply(
        &mut self,
        transition: Transition,
        now: Timestamp,
        outbox: &mut Outbox,
    ) -> Delta {
        apply::apply(self, transition, now, outbox)
    }

    pub(crate) fn config(&self) -> &Arc<Config> {
        &self.config
    }

    /// The accounts and QOS, or `None` if they have never been changed.
    pub(crate) fn accounting(&self) -> Option<&Arc<Accounting>> {
        self.accounting.as_ref()
    }

    /// The accounts and QOS, or those of a new cluster if they have never been changed.
    pub(crate) fn accounting_or_default(&self) -> Arc<Accounting> {
        self.accounting.clone().unwrap_or_default()
    }

    pub(crate) fn jobs(&self) -> &Jobs {
        &self.jobs
    }

    pub(crate) fn hosts(&self) -> &Hosts {
        &self.hosts
    }

    pub(crate) fn queues(&self) -> &Queues {
        &self.queues
    }

    pub(crate) fn queue(&self, id: QueueId) -> &Queue {
        &self.queues[id]
    }

    pub(crate) fn queue_id(&self, name: &str) -> Option<QueueId> {
        self.queues.iter().find(|(_, queue)| *queue.config.name == *name).map(|(id, _)| id)
    }

    /// The queue of a request, unless that queue has been removed.
    pub(crate) fn queue_of(&self, request: &ResolvedRequest) -> Option<&Queue> {
        Some(&self.queues[request.queue?])
    }

    /// Every job that has started and not ended, queue by queue.
    pub(crate) fn started_jobs(&self) -> impl Iterator<Item = JobRef> {
        self.queues.values().flat_map(|queue| &queue.running).copied()
    }

    /// The index of an attempt's allocation on a host, if that is the job's current attempt and it
    /// has yet to leave the host.
    pub(crate) fn allocation_on(&self, attempt: Attempt, host: HostId) -> Option<usize> {
        let nth = *self.hosts[host].jobs.get(&attempt.job)?;
        let (job, run) = self.jobs.running(attempt.job)?;
        (job.attempt() == attempt && !run.allocations[nth].vacated).then_some(nth)
    }

    pub(crate) fn slot_reservations(&self) -> impl Iterator<Item = &SlotReservation> {
        self.queues.values().filter_map(|queue| queue.slot_reservation.as_ref())
    }

    pub(crate) fn eligibility(&self) -> &Eligibility {
        &self.eligibility
    }

    pub(crate) fn usage(&self) -> &Usage {
        &self.usage
    }

    pub(crate) fn preemption(&self) -> &PreemptionState {
        &self.preemption
    }

    pub(crate) fn trials(&self) -> &Trials {
        &self.trials
    }

    pub(crate) fn switches(&self) -> &BTreeMap<(Switch, Name), String> {
        &self.switches
    }

    /// Fills in a request's defaults and looks up its names. Equal requests share one result.
    pub(crate) fn resolve(&self, request: &Arc<Request>) -> Arc<ResolvedRequest> {
        self.classes.resolve(request, self)
    }

    /// The present request of a class, unless the class has been dropped.
    pub(crate) fn class(&self, class: ClassId) -> Option<Arc<ResolvedRequest>> {
        self.classes.get(class)
    }

    /// Whether a class was found able to start some day, on the hosts' present hardware.
    pub(crate) fn is_known_feasible(&self, class: ClassId) -> bool {
        self.classes.feasible_on(class) == Some(self.hosts.hardware_revision())
    }

    /// Caches the finding that a class can start some day, which costs a look at every host.
    pub(crate) fn remember_feasible(&self, class: ClassId) {
        self.classes.set_feasible_on(class, self.hosts.hardware_revision());
    }

    pub(crate) fn dump(&self, dump: &mut IndexDump) {
        for ActiveJob { job, request, other_queues, is_eligible, released_hosts } in
            self.jobs.iter()
        {
            let name = format!("job {}", job.reference);
            dump.add(format!("{name}: is eligible"), is_eligible);
            dump.add(format!("{name}: hosts left"), released_hosts);
            for request in std::iter::once(request).chain(other_queues) {
                request.dump(&name, self, dump);
            }
        }
        for queue in self.queues.values() {
            let name = &queue.config.name;
            dump.add(format!("queue {name}: running"), &queue.running);
            dump.add(format!("queue {name}: closed, inactive"), (&queue.closed, &queue.inactive));
        }
        self.classes.dump(dump);
        self.limit_counters.dump(&self.classes.counter_ids(), dump);
        self.hosts.dump(dump);
        self.eligibility.dump(dump);
        self.usage.dump(dump);
        self.preemption.dump(dump);
        self.trials.dump(dump);
    }
}
