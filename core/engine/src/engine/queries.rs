//! What the engine can be asked.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use capstan_config::{Config, HostConfig};
use capstan_model::{
    Attempt, HostAllocation, Job, JobId, JobRef, JobSelector, Name, Timestamp,
    accounting::Accounting,
};

use super::Engine;
use crate::{
    policy::Term,
    query::{self, HostView, JobView, QueueView, ResourceView, Why},
    scheduler::{ShareView, fair_share},
};

impl Engine {
    /// The configuration in force.
    pub fn config(&self) -> &Arc<Config> {
        self.cluster.config()
    }

    /// The accounts and QOS, or those of a new cluster if they have never been changed.
    pub fn accounting(&self) -> Arc<Accounting> {
        self.cluster.accounting_or_default()
    }

    /// A warning for each QOS that a queue names, and each resource that a limit names, which does
    /// not exist.
    pub fn missing_names(&self) -> BTreeSet<String> {
        query::warnings::missing_names(&self.cluster)
    }

    /// The record of a job that has not ended, unless it is folded into its array's record.
    pub fn job(&self, job: JobRef) -> Option<&Job> {
        self.cluster.jobs().record(job)
    }

    /// The records of the jobs that have not ended: of one submission, or with `None` of all.
    pub fn active_jobs(&self, id: Option<JobId>) -> impl DoubleEndedIterator<Item = &Job> {
        self.cluster.jobs().of_submission(id).map(|active| active.job)
    }

    /// The records of the jobs that have not ended and that a selector may name.
    pub fn candidates(&self, selector: &JobSelector) -> impl Iterator<Item = &Job> {
        self.cluster.jobs().candidates(selector)
    }

    /// A listing of the [`Self::active_jobs`] that are `wanted`: started jobs by id, and then pending
    /// jobs in their queues' order.
    pub fn jobs(
        &self,
        id: Option<JobId>,
        wanted: impl Fn(&Job) -> bool,
        now: Timestamp,
    ) -> Vec<JobView> {
        let jobs = self.cluster.jobs().of_submission(id).filter(|active| wanted(active.job));
        query::jobs::views(&self.cluster, &self.scheduler, jobs.collect(), now)
    }

    /// As [`Self::jobs`], for several submissions. A reason that they share is worked out once.
    pub fn jobs_of(
        &self,
        ids: &BTreeSet<JobId>,
        wanted: impl Fn(&Job) -> bool,
        now: Timestamp,
    ) -> Vec<JobView> {
        let jobs = ids.iter().flat_map(|id| self.cluster.jobs().of_submission(Some(*id)));
        let jobs = jobs.filter(|active| wanted(active.job));
        query::jobs::views(&self.cluster, &self.scheduler, jobs.collect(), now)
    }

    /// Why a job is pending. Returns `None` for a job that has started, or whose queue is gone.
    pub fn why(&mut self, job: JobRef, now: Timestamp) -> Option<Why> {
        query::why::why(&self.cluster, &mut self.scheduler, &mut self.policies, job, now)
    }

    /// The score of a job that has not started, and the terms that make it up, in its policy's
    /// words. A job that is not eligible is scored as if it had just become so.
    pub fn explain_priority(&mut self, job: JobRef, now: Timestamp) -> Option<(f64, Vec<Term>)> {
        self.scheduler.explain_priority(&self.cluster, &mut self.policies, job, now)
    }

    /// Whether a job that has yet to start depends on this submission.
    pub fn is_depended_on(&self, id: JobId) -> bool {
        self.cluster.eligibility().is_depended_on(id)
    }

    /// Raises each queue's entry in `waits` to the longest wait among `count` jobs from `first` on.
    /// Returns the job after those, from which to go on.
    pub fn longest_waits(
        &self,
        waits: &mut BTreeMap<Name, Duration>,
        first: JobRef,
        count: usize,
        now: Timestamp,
    ) -> Option<JobRef> {
        query::jobs::longest_waits(&self.cluster, waits, first, count, now)
    }

    /// The queues, the highest priority first, and then removed queues that still have jobs.
    pub fn queues(&self) -> Vec<QueueView> {
        query::queues::views(&self.cluster)
    }

    /// The share tree of a queue that has a `fairshare:` list, without its root.
    pub fn shares(&mut self, queue: &str, now: Timestamp) -> Vec<ShareView> {
        fair_share::queue_shares(&self.cluster, &mut self.policies, queue, now)
    }

    /// The tree of accounts with its fair-share factors. Each node that is `explained` gets the
    /// policy's terms too, at the cost of one call to the policy.
    pub fn account_shares(
        &mut self,
        explained: impl FnMut(&ShareView) -> bool,
        now: Timestamp,
    ) -> Vec<ShareView> {
        fair_share::account_shares(&self.cluster, &mut self.policies, explained, now)
    }

    /// The hosts in the order of the configuration, and then removed hosts that still have jobs.
    pub fn hosts(&self) -> Vec<HostView> {
        query::hosts::views(&self.cluster)
    }

    /// The names of the removed hosts that still have jobs.
    pub fn retired_hosts(&self) -> impl Iterator<Item = &Name> {
        query::hosts::retired(&self.cluster)
    }

    /// The settings and number of GPUs of a host that is configured, or is kept for its running jobs.
    pub fn host(&self, name: &str) -> Option<(&HostConfig, u32)> {
        self.cluster.hosts().named(name).map(|host| (&host.config, host.gpus().unwrap_or(0)))
    }

    /// The id of the supervisor of a host that is up.
    pub fn supervisor(&self, host: &str) -> Option<u64> {
        self.cluster.hosts().named(host).filter(|host| host.is_up())?.agent.supervisor
    }

    /// The cluster-wide resources.
    pub fn pools(&self) -> Vec<ResourceView> {
        query::hosts::site_resources(self.cluster.hosts().pool()).collect()
    }

    /// Whether `attempt` is its job's current attempt, and has yet to leave this host.
    pub fn is_present(&self, attempt: Attempt, host: &str) -> bool {
        let host = self.cluster.hosts().id(host);
        host.is_some_and(|host| self.cluster.allocation_on(attempt, host).is_some())
    }

    /// Whether any job has processes on a host that is up.
    pub fn has_reachable_jobs(&self) -> bool {
        self.cluster.hosts().iter().any(|(_, host)| host.is_up() && !host.jobs.is_empty())
    }

    /// The slots that a job may use on the host of one of its allocations. An exclusive job may use all.
    pub fn usable_slots(&self, job: &Job, allocation: &HostAllocation) -> u32 {
        query::hosts::usable_slots(&self.cluster, job, allocation)
    }

    /// The slots that a user's started jobs may use. This reads every started job.
    pub fn slots_of(&self, uid: u32) -> u64 {
        query::hosts::slots_of_user(&self.cluster, uid)
    }
}
