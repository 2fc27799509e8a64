//! Holds the checkers' own model of a cluster, and the rules that several checkers need.
//!
//! The rules are written from the manual. They keep no index, recompute everything from job
//! records, and share no code with the engine, so a fault in the engine cannot hide itself.

mod availability;
pub(super) mod dependency;
mod limits;
mod needs;
mod preemption;

use std::{collections::BTreeMap, sync::Arc};

use capstan_config::{Config, QueueConfig};
use capstan_engine::{
    Engine, HostStatus, HostView,
    audit::{Hold, HoldKind, Snapshot},
};
use capstan_model::{
    Job, JobRef, Name, Phase, PolicyKind, StateCounts, Timestamp, accounting::Accounting,
};

pub(super) use availability::{
    Location, Moment, Resource, Resources, Usage, UsageKind, YEAR, covers,
};
pub(super) use needs::Needs;

/// The part of the model that does not change during a pass.
pub(crate) struct Site {
    pub(super) config: Arc<Config>,
    pub(super) accounting: Arc<Accounting>,
    pub(super) hosts: Vec<HostView>,
    pub(super) inactive_queues: Vec<Name>,
    /// The ended jobs of each dependency's target.
    pub(super) history: BTreeMap<JobRef, StateCounts>,
    pub(super) now: Timestamp,
}

impl Site {
    pub(super) fn of(
        engine: &Engine,
        history: BTreeMap<JobRef, StateCounts>,
        now: Timestamp,
    ) -> Self {
        let inactive = engine.queues().into_iter().filter(|queue| queue.inactive.is_some());
        Self {
            config: engine.config().clone(),
            accounting: engine.accounting(),
            hosts: engine.hosts(),
            inactive_queues: inactive.map(|queue| queue.name).collect(),
            history,
            now,
        }
    }

    pub(super) fn host(&self, name: &str) -> &HostView {
        self.hosts.iter().find(|host| *host.config.name == *name).unwrap()
    }

    /// Returns the job's queue, or `None` if that queue has left the configuration.
    pub(super) fn queue_of(&self, job: &Job) -> Option<&QueueConfig> {
        self.config.queue(&job.request.queue)
    }

    /// Whether the job's queue uses a built-in policy of this kind. The built-ins veto no host and
    /// spare no victim. A checker cannot predict what any other policy does.
    pub(super) fn has_built_in_policy(&self, job: &Job, kind: PolicyKind) -> bool {
        self.queue_of(job).is_some_and(|queue| {
            matches!(queue.policy(kind).module, capstan_config::Module::BuiltIn(_))
        })
    }

    /// Returns the hosts that the job may use and that take new jobs now. `select[]` is not
    /// considered.
    pub(super) fn usable_hosts(&self, job: &Job) -> Vec<Name> {
        let Some(queue) = self.queue_of(job) else { return Vec::new() };
        let words: Vec<&str> = job.request.hosts.iter().map(|word| &**word).collect();
        let mut named = None;
        if !words.is_empty() {
            named = Some(self.config.host_set(&words).unwrap_or_default());
        }
        let mut usable = Vec::new();
        for host in &self.hosts {
            let name = &host.config.name;
            let is_listed = queue.hosts.as_ref().is_none_or(|hosts| hosts.contains_key(name))
                && named.as_ref().is_none_or(|hosts| hosts.contains_key(name))
                && !job.request.avoided_hosts.contains(name);
            let takes_jobs = host.config.has_slots()
                && ![HostStatus::Unavailable, HostStatus::Closed].contains(&host.status);
            let mut thresholds = host.config.thresholds.iter().chain(&queue.thresholds);
            let is_overloaded = host
                .load
                .is_some_and(|load| thresholds.any(|threshold| threshold.closes(&load).is_some()));
            if is_listed && takes_jobs && !is_overloaded {
                usable.push(name.clone());
            }
        }
        usable
    }
}

/// A site with its jobs at one moment.
#[derive(Clone, Copy)]
pub(crate) struct Cluster<'a> {
    pub(super) site: &'a Site,
    pub(super) state: &'a Snapshot,
}

impl<'a> Cluster<'a> {
    pub(super) fn find(&self, job: JobRef) -> Option<&'a Job> {
        self.state.jobs.iter().find(|record| record.reference == job)
    }

    #[track_caller]
    pub(super) fn job(&self, job: JobRef) -> &'a Job {
        self.find(job).unwrap_or_else(|| panic!("job {job} is not live"))
    }

    pub(super) fn holds_of(&self, job: JobRef) -> impl Iterator<Item = &'a Hold> + use<'a> {
        self.state.holds.iter().filter(move |hold| hold.job == job)
    }

    pub(super) fn is_nominated(&self, job: &Job) -> bool {
        self.holds_of(job.reference).any(|hold| hold.kind == HoldKind::Nomination)
    }

    /// Whether the job counts towards limits on running jobs. A preemptor counts from its nomination.
    pub(super) fn is_active(&self, job: &Job) -> bool {
        job.run().is_some() || self.is_nominated(job)
    }

    /// Whether only limits, resources and its turn keep the job from starting.
    pub(super) fn is_eligible(&self, job: &Job) -> bool {
        job.phase == Phase::Pending
            && !self.is_nominated(job)
            && self.site.queue_of(job).is_some()
            && !self.site.inactive_queues.contains(&job.request.queue)
            && job.spec.begin.is_none_or(|begin| {
                begin <= self.site.now || job.spec.requeued > Some(self.site.now)
            })
            && dependency::verdict(*self, job, job.reference) == Some(true)
    }

    /// Whether `first` is certain to have its turn before `second`. Between queues of equal
    /// priority, and in a queue whose users take turns, the order is not known and the answer is
    /// false.
    pub(super) fn is_before(&self, first: &Job, second: &Job) -> bool {
        let (Some(queue), Some(other)) = (self.site.queue_of(first), self.site.queue_of(second))
        else {
            return false;
        };
        if queue.name != other.name {
            return queue.priority > other.priority;
        }
        match (self.state.position(first), self.state.position(second)) {
            (Some(first), Some(second)) => queue.shares.is_empty() && first < second,
            _ => false,
        }
    }
}
