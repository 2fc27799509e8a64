//! The part of a job's record that describes its current or last run.

use std::{borrow::Cow, collections::BTreeMap, time::Duration};

use capstan_model::{self as model, Gpus, Size, Timestamp};
use serde::{Deserialize, Serialize};

use super::{
    Bytes, Name, UnixMillis,
    end::{EndCause, Exit, ResourceUse, StopCause},
    is_default,
    job::JobRef,
};

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Run<'a> {
    started: UnixMillis,
    #[serde(rename = "seats")]
    allocations: Vec<HostAllocation<'a>>,
    #[serde(skip_serializing_if = "is_default")]
    pooled: Cow<'a, BTreeMap<Name, u64>>,
    #[serde(skip_serializing_if = "is_default")]
    limits: Limits,
    #[serde(skip_serializing_if = "Option::is_none")]
    owners_max_limit: Option<Duration>,
    #[serde(skip_serializing_if = "Option::is_none")]
    trial_until: Option<UnixMillis>,
    #[serde(skip_serializing_if = "is_default")]
    suspension: Suspension,
    #[serde(skip_serializing_if = "Option::is_none")]
    paused_since: Option<UnixMillis>,
    #[serde(skip_serializing_if = "is_default")]
    paused_for: Duration,
    #[serde(skip_serializing_if = "is_default")]
    setup: Duration,
    #[serde(skip_serializing_if = "Option::is_none")]
    stopping: Option<StopCause>,
    #[serde(skip_serializing_if = "is_default")]
    grace: Duration,
    #[serde(skip_serializing_if = "is_default")]
    hurried: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    exit: Option<Exit>,
    #[serde(skip_serializing_if = "Option::is_none")]
    cause: Option<EndCause<'a>>,
    #[serde(skip_serializing_if = "is_default")]
    declined_by: Cow<'a, [Name]>,
    #[serde(skip_serializing_if = "is_default")]
    used: ResourceUse,
}

impl<'a> From<&'a model::Run> for Run<'a> {
    fn from(run: &'a model::Run) -> Self {
        let model::Run {
            started,
            allocations,
            pooled,
            limits,
            owners_max_limit,
            trial_until,
            suspension,
            paused_since,
            paused_for,
            setup,
            stopping,
            grace,
            hurried,
            exit,
            cause,
            declined_by,
            used,
        } = run;
        Self {
            started: started.0,
            allocations: allocations.iter().map(Into::into).collect(),
            pooled: Cow::Borrowed(pooled),
            limits: (*limits).into(),
            owners_max_limit: *owners_max_limit,
            trial_until: trial_until.map(|time| time.0),
            suspension: (*suspension).into(),
            paused_since: paused_since.map(|at| at.0),
            paused_for: *paused_for,
            setup: *setup,
            stopping: stopping.as_ref().map(Into::into),
            grace: *grace,
            hurried: *hurried,
            exit: exit.map(Into::into),
            cause: cause.as_ref().map(Into::into),
            declined_by: Cow::Borrowed(declined_by),
            used: (*used).into(),
        }
    }
}

impl From<Run<'_>> for model::Run {
    fn from(record: Run<'_>) -> Self {
        Self {
            started: Timestamp(record.started),
            allocations: record.allocations.into_iter().map(Into::into).collect(),
            pooled: record.pooled.into_owned(),
            limits: record.limits.into(),
            owners_max_limit: record.owners_max_limit,
            trial_until: record.trial_until.map(Timestamp),
            suspension: record.suspension.into(),
            paused_since: record.paused_since.map(Timestamp),
            paused_for: record.paused_for,
            setup: record.setup,
            stopping: record.stopping.map(Into::into),
            grace: record.grace,
            hurried: record.hurried,
            exit: record.exit.map(Into::into),
            cause: record.cause.map(Into::into),
            declined_by: record.declined_by.into_owned(),
            used: record.used.into(),
        }
    }
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
struct HostAllocation<'a> {
    host: Name,
    slots: u32,
    #[serde(skip_serializing_if = "is_default")]
    memory: Bytes,
    /// Each device's number, and the thousandths of that device that the job has.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    gpus: Vec<(u32, u64)>,
    #[serde(skip_serializing_if = "is_default")]
    resources: Cow<'a, BTreeMap<Name, u64>>,
    #[serde(skip_serializing_if = "is_default")]
    supervisor: u64,
    #[serde(skip_serializing_if = "is_default")]
    vacated: bool,
}

impl<'a> From<&'a model::HostAllocation> for HostAllocation<'a> {
    fn from(allocation: &'a model::HostAllocation) -> Self {
        let model::HostAllocation { host, slots, memory, gpus, resources, supervisor, vacated } =
            allocation;
        Self {
            host: host.clone(),
            slots: *slots,
            memory: memory.0,
            gpus: gpus.iter().map(|(device, part)| (*device, part.0)).collect(),
            resources: Cow::Borrowed(resources),
            supervisor: *supervisor,
            vacated: *vacated,
        }
    }
}

impl From<HostAllocation<'_>> for model::HostAllocation {
    fn from(record: HostAllocation<'_>) -> Self {
        Self {
            host: record.host,
            slots: record.slots,
            memory: Size(record.memory),
            gpus: record.gpus.into_iter().map(|(device, part)| (device, Gpus(part))).collect(),
            resources: record.resources.into_owned(),
            supervisor: record.supervisor,
            vacated: record.vacated,
        }
    }
}

#[derive(Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
struct Limits {
    run: Option<Duration>,
    memory: Option<Bytes>,
    total_memory: Option<Bytes>,
    lease: Option<Duration>,
}

impl From<model::Limits> for Limits {
    fn from(model::Limits { run, memory, total_memory, lease }: model::Limits) -> Self {
        Self {
            run,
            memory: memory.map(|size| size.0),
            total_memory: total_memory.map(|size| size.0),
            lease,
        }
    }
}

impl From<Limits> for model::Limits {
    fn from(record: Limits) -> Self {
        Self {
            run: record.run,
            memory: record.memory.map(Size),
            total_memory: record.total_memory.map(Size),
            lease: record.lease,
        }
    }
}

#[derive(Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
struct Suspension {
    by_user: bool,
    by_load: bool,
    by_job: Option<JobRef>,
    by_slice: bool,
}

impl From<model::Suspension> for Suspension {
    fn from(model::Suspension { by_user, by_load, by_job, by_slice }: model::Suspension) -> Self {
        Self { by_user, by_load, by_job: by_job.map(Into::into), by_slice }
    }
}

impl From<Suspension> for model::Suspension {
    fn from(record: Suspension) -> Self {
        Self {
            by_user: record.by_user,
            by_load: record.by_load,
            by_job: record.by_job.map(Into::into),
            by_slice: record.by_slice,
        }
    }
}
