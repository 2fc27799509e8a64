//! The values that policies read: facts about the cluster, and the columns that describe a job.
//! `policy/vocabulary.rs` has their names.

use std::{sync::Arc, time::Duration};

use capstan_model::{Gpus, Job, JobRef, JobSpec, Size, Timestamp};

use crate::{
    cluster::{Cluster, Queue, ResolvedRequest, Resources},
    ids::{HostId, QueueId},
    policy::{Capacity, Fact, FactValue, JobColumn, Value},
};

/// What a policy can read of a job beside its request. It owns its parts, so it can be scored on
/// another thread.
#[derive(Clone)]
pub(super) struct JobValues {
    pub(super) job: JobRef,
    pub(super) spec: Arc<JobSpec>,
    pub(super) eligible_since: Timestamp,
    restarts: u32,
    /// The hosts of a job that has started, and otherwise 0.
    hosts: u32,
}

impl JobValues {
    pub(super) fn of(job: &Job) -> Self {
        let run = job.run().filter(|run| run.trial_until.is_none());
        // A trial run is no restart, so that a job keeps its place in line through it.
        let starts = job.attempts - u32::from(job.spec.had_trial);
        Self {
            job: job.reference,
            spec: job.spec.clone(),
            eligible_since: job.eligible_since,
            restarts: starts.saturating_sub(run.is_some().into()),
            hosts: run.map_or(0, |run| run.allocations.len() as u32),
        }
    }
}

/// All that a policy can read of a job.
#[derive(Clone, Copy)]
pub(super) struct JobRow<'a> {
    pub(super) request: &'a ResolvedRequest,
    pub(super) values: &'a JobValues,
}

impl<'a> JobRow<'a> {
    /// The value of one column. This runs for every cell, where a call would cost more than the
    /// rest of the work, so it is always inlined.
    #[inline(always)]
    pub(super) fn value(&self, column: &JobColumn) -> Value<'a> {
        let Self { request, values } = *self;
        let number = match column {
            JobColumn::User => return Value::Text(&request.asked.owner.name),
            JobColumn::Queue => return Value::Text(&request.asked.queue),
            JobColumn::Project => return Value::Text(&request.asked.project),
            JobColumn::Account => return Value::Text(&request.asked.account),
            JobColumn::Qos => return Value::Text(&request.asked.qos),
            JobColumn::LabelText(key) => {
                return values.spec.labels.get(key).map_or(Value::Number(0.0), Value::Text);
            }
            JobColumn::Label(key) => {
                let number = values.spec.labels.get(key).and_then(|text| text.parse::<f64>().ok());
                number.filter(|number| number.is_finite()).unwrap_or(f64::NAN)
            }
            JobColumn::Id => values.job.id.0 as f64,
            JobColumn::Index => values.job.index.map_or(-1.0, f64::from),
            JobColumn::SubmitTime => values.spec.submitted.as_secs_f64(),
            JobColumn::EligibleSince => values.eligible_since.as_secs_f64(),
            JobColumn::Restarts => values.restarts.into(),
            JobColumn::RunLimit => limit_seconds(request.run_limit),
            JobColumn::Asked(Capacity::Hosts) if values.hosts > 0 => values.hosts.into(),
            JobColumn::Asked(Capacity::Hosts) => request.fewest_hosts().into(),
            JobColumn::Asked(Capacity::Slots) => request.slots().into(),
            JobColumn::Asked(Capacity::Memory) => Size(request.memory).as_mb(),
            JobColumn::Asked(Capacity::Gpus) => Gpus(request.total_gpus()).as_f64(),
            JobColumn::Asked(Capacity::Resource(name)) => {
                let amount = request.host_resources.get(name).or(request.pooled.get(name));
                amount.map_or(0.0, |amount| *amount as f64)
            }
            JobColumn::JobFactor => request.job_factor.into(),
            JobColumn::QosPriority => request.accounting.qos.priority.into(),
            JobColumn::AssociationPriority => request.accounting.association_priority.into(),
            JobColumn::Nice => values.spec.nice.into(),
            JobColumn::SiteFactor => values.spec.site_factor.into(),
        };
        Value::Number(number)
    }
}

/// Whether a job has the same value in every column under two versions of its request.
pub(super) fn is_scored_alike(old: &ResolvedRequest, new: &ResolvedRequest) -> bool {
    old.needs_the_same_as(new)
        && old.share_key == new.share_key
        && old.job_factor == new.job_factor
        && old.accounting.qos.priority == new.accounting.qos.priority
        && old.accounting.association_priority == new.accounting.association_priority
}

/// A run limit in seconds. The contract gives infinity for no limit.
fn limit_seconds(limit: Option<Duration>) -> f64 {
    limit.map_or(f64::INFINITY, |limit| limit.as_secs_f64())
}

/// One host's amount of a capacity, in the units of the policy contract.
pub(super) fn capacity_value(resources: &Resources, capacity: &Capacity) -> f64 {
    match capacity {
        Capacity::Hosts => 1.0,
        Capacity::Slots => resources.slots as f64,
        Capacity::Memory => Size(resources.memory).as_mb(),
        Capacity::Gpus => Gpus(resources.gpu_parts()).as_f64(),
        Capacity::Resource(name) => resources.amount_of(name) as f64,
    }
}

/// The present values of `facts`, for a policy of `queue` that is deciding about `job`.
pub(super) fn fact_values(
    cluster: &Cluster,
    facts: &[Fact],
    queue: QueueId,
    job: Option<JobRow<'_>>,
    now: Timestamp,
) -> Vec<FactValue> {
    facts.iter().map(|fact| fact_value(cluster, fact, cluster.queue(queue), job, now)).collect()
}

fn fact_value(
    cluster: &Cluster,
    fact: &Fact,
    queue: &Queue,
    job: Option<JobRow<'_>>,
    now: Timestamp,
) -> FactValue {
    let counts = || cluster.usage().queue_counts(&queue.config.name);
    let number = match fact {
        Fact::QueueName => return FactValue::Text(queue.config.name.clone()),
        Fact::Job(column) => {
            return job.map_or(Value::Number(f64::NAN), |job| job.value(column)).into();
        }
        Fact::RecentWaits => {
            let waits = queue.recent_starts.iter().map(|start| start.wait.as_secs_f64());
            return FactValue::Numbers(waits.collect());
        }
        Fact::RecentRunLimits => {
            let limits = queue.recent_starts.iter().map(|start| limit_seconds(start.run_limit));
            return FactValue::Numbers(limits.collect());
        }
        Fact::Now => now.as_secs_f64(),
        Fact::Cluster(capacity) => total_capacity(cluster, capacity, |_| true),
        Fact::Queue(capacity) => total_capacity(cluster, capacity, |id| queue.hosts.contains(id)),
        Fact::QueueTier => queue.config.priority.into(),
        Fact::JobFactor => queue.config.job_factor.into(),
        Fact::MaxJobFactor => {
            let factors = cluster.config().queues.iter().map(|queue| queue.job_factor);
            factors.max().unwrap_or(0).into()
        }
        Fact::MaxQosPriority => {
            let accounting = cluster.accounting_or_default();
            accounting.qos.values().map(|qos| qos.priority).max().unwrap_or(0).into()
        }
        Fact::MaxAssociationPriority => {
            cluster.accounting_or_default().max_association_priority().into()
        }
        Fact::FreeSlots => {
            let hosts = cluster.hosts();
            let open = hosts.open().iter().filter(|id| queue.hosts.contains(**id));
            open.map(|id| hosts[*id].resources.available().slots as f64).sum()
        }
        Fact::RunningSlots => counts().charged() as f64,
        Fact::WaitingJobs => counts().pending_jobs as f64,
        Fact::LongestWait => queue.longest_wait(now).as_secs_f64(),
    };
    FactValue::Numbers(vec![number])
}

/// The total of a capacity on the included hosts, and in the pool.
fn total_capacity(
    cluster: &Cluster,
    capacity: &Capacity,
    is_included: impl Fn(HostId) -> bool,
) -> f64 {
    let mut total = 0.0;
    for (id, host) in cluster.hosts().iter() {
        if host.config.has_slots() && is_included(id) {
            total += capacity_value(host.resources.total(), capacity);
        }
    }
    if let Capacity::Resource(name) = capacity {
        total += cluster.hosts().pool().total().amount_of(name) as f64;
    }
    total
}
