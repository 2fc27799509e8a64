//! The values of facts, and of the columns that describe a job.

use std::{sync::Arc, time::Duration};

use capstan_model::{Gpus, Job, JobRef, JobSpec, Size, Timestamp};

use super::{Capacity, Fact, FactValue, JobColumn, Value};
use crate::{
    Engine,
    state::{HostId, QueueId, ResolvedRequest},
};

/// What a policy can read of a job. It owns its parts, so it can be scored on another thread.
#[derive(Clone)]
pub(crate) struct JobRow {
    pub(crate) job: JobRef,
    pub(crate) demand: Arc<ResolvedRequest>,
    spec: Arc<JobSpec>,
    pub(crate) eligible_since: Timestamp,
    restarts: u32,
    hosts: u32,
}

impl JobRow {
    pub(crate) fn new(job: &Job, demand: Arc<ResolvedRequest>) -> Self {
        Self {
            job: job.reference,
            spec: job.spec.clone(),
            eligible_since: job.eligible_since,
            restarts: job.attempts - u32::from(job.run().is_some()),
            hosts: job.run().map_or(demand.fewest_hosts(), |run| run.seats.len() as u32),
            demand,
        }
    }
}

pub(crate) fn seconds(limit: Option<Duration>) -> f64 {
    limit.map_or(f64::INFINITY, |limit| limit.as_secs_f64())
}

/// This runs for every cell, and a call would cost more than the rest of it.
#[inline(always)]
pub(crate) fn job_value<'a>(column: &JobColumn, row: &'a JobRow) -> Value<'a> {
    let demand = &*row.demand;
    Value::Number(match column {
        JobColumn::Id => row.job.id.0 as f64,
        JobColumn::Index => row.job.index.map_or(-1.0, f64::from),
        JobColumn::SubmitTime => row.spec.submitted.as_secs_f64(),
        JobColumn::EligibleSince => row.eligible_since.as_secs_f64(),
        JobColumn::Restarts => row.restarts.into(),
        JobColumn::RunLimit => seconds(demand.run_limit),
        JobColumn::Asked(Capacity::Hosts) => row.hosts.into(),
        JobColumn::Asked(Capacity::Slots) => demand.request.slots.into(),
        JobColumn::Asked(Capacity::Memory) => Size(demand.memory).as_mb(),
        JobColumn::Asked(Capacity::Gpus) => Gpus(demand.total_gpus()).as_f64(),
        JobColumn::Asked(Capacity::Resource(name)) => {
            demand.per_host.get(name).or(demand.pooled.get(name)).map_or(0.0, |n| *n as f64)
        }
        JobColumn::User => return Value::Text(&demand.request.owner.name),
        JobColumn::Queue => return Value::Text(&demand.request.queue),
        JobColumn::Project => return Value::Text(&demand.request.project),
        JobColumn::Label(key) => {
            let number = row.spec.labels.get(key).and_then(|text| text.parse::<f64>().ok());
            number.filter(|number| number.is_finite()).unwrap_or(f64::NAN)
        }
        JobColumn::LabelText(key) => {
            return row.spec.labels.get(key).map_or(Value::Number(0.0), Value::Text);
        }
        JobColumn::Account => return Value::Text(&demand.request.account),
        JobColumn::Qos => return Value::Text(&demand.request.qos),
        JobColumn::JobFactor => demand.job_factor.into(),
        JobColumn::QosPriority => demand.quota.qos.priority.into(),
        JobColumn::AssociationPriority => demand.quota.association_priority.into(),
        JobColumn::Nice => row.spec.nice.into(),
        JobColumn::SiteFactor => row.spec.site_factor.into(),
    })
}

impl Engine {
    /// The present values of `facts`, for a policy of `queue` that is deciding about `job`.
    pub(crate) fn facts(
        &self,
        facts: &[Fact],
        queue: QueueId,
        job: Option<&JobRow>,
        now: Timestamp,
    ) -> Vec<FactValue> {
        let queue = &self.queues[queue];
        let counts = || self.ledger.queue_counts(&queue.config.name);
        let recent = || queue.recent_starts.iter();
        let value = |fact: &Fact| {
            FactValue::Numbers(vec![match fact {
                Fact::Now => now.as_secs_f64(),
                Fact::Cluster(capacity) => self.capacity(capacity, |_| true),
                Fact::Queue(capacity) => {
                    self.capacity(capacity, |id| queue.hosts.level(id).is_some())
                }
                Fact::QueueName => return FactValue::Text(queue.config.name.clone()),
                Fact::QueueTier => queue.config.priority.into(),
                Fact::JobFactor => queue.config.job_factor.into(),
                Fact::MaxJobFactor => self
                    .config
                    .queues
                    .iter()
                    .map(|queue| queue.job_factor)
                    .max()
                    .unwrap_or(0)
                    .into(),
                Fact::MaxQosPriority => {
                    self.accounting().qos.values().map(|qos| qos.priority).max().unwrap_or(0).into()
                }
                Fact::MaxAssociationPriority => self.accounting().max_association_priority().into(),
                Fact::FreeSlots => {
                    let open =
                        self.hosts.open().iter().filter(|id| queue.hosts.level(**id).is_some());
                    open.map(|id| self.hosts[*id].books.free().slots as f64).sum()
                }
                Fact::RunningSlots => counts().running as f64,
                Fact::WaitingJobs => counts().pending_jobs as f64,
                Fact::LongestWait => queue.longest_wait(now).as_secs_f64(),
                Fact::RecentWaits => {
                    return FactValue::Numbers(
                        recent().map(|start| start.0.as_secs_f64()).collect(),
                    );
                }
                Fact::RecentRunLimits => {
                    return FactValue::Numbers(recent().map(|start| seconds(start.1)).collect());
                }
                Fact::Job(column) => {
                    return job
                        .map_or(Value::Number(f64::NAN), |job| job_value(column, job))
                        .into();
                }
            }])
        };
        facts.iter().map(value).collect()
    }

    fn capacity(&self, capacity: &Capacity, counts: impl Fn(HostId) -> bool) -> f64 {
        let hosts = self.hosts.iter().filter(|(id, host)| host.config.has_slots() && counts(*id));
        let pooled = self.hosts.pool.total.resource_value(capacity);
        hosts.map(|(_, host)| host.books.total.value(capacity)).sum::<f64>() + pooled
    }
}
