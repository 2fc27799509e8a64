//! The part of a job's record that says how it ended.

use std::{borrow::Cow, time::Duration};

use capstan_model::{self as model, Size, Timestamp};
use serde::{Deserialize, Serialize};

use super::{Bytes, Name, UnixMillis, job::JobRef, run::Run};

#[derive(Serialize, Deserialize)]
pub(super) struct End<'a> {
    at: UnixMillis,
    run: Option<Run<'a>>,
    exit: Option<Exit>,
    cause: EndCause<'a>,
    used: ResourceUse,
}

impl<'a> From<&'a model::End> for End<'a> {
    fn from(model::End { at, run, exit, cause, used }: &'a model::End) -> Self {
        Self {
            at: at.0,
            run: run.as_ref().map(Into::into),
            exit: exit.map(Into::into),
            cause: cause.into(),
            used: (*used).into(),
        }
    }
}

impl From<End<'_>> for model::End {
    fn from(record: End<'_>) -> Self {
        Self {
            at: Timestamp(record.at),
            run: record.run.map(Into::into),
            exit: record.exit.map(Into::into),
            cause: record.cause.into(),
            used: record.used.into(),
        }
    }
}

#[derive(Serialize, Deserialize)]
pub(super) enum Exit {
    Code(i32),
    Signal(i32),
}

impl From<model::Exit> for Exit {
    fn from(exit: model::Exit) -> Self {
        match exit {
            model::Exit::Code(code) => Self::Code(code),
            model::Exit::Signal(signal) => Self::Signal(signal),
        }
    }
}

impl From<Exit> for model::Exit {
    fn from(record: Exit) -> Self {
        match record {
            Exit::Code(code) => Self::Code(code),
            Exit::Signal(signal) => Self::Signal(signal),
        }
    }
}

#[derive(Serialize, Deserialize)]
pub(super) enum EndCause<'a> {
    Finished,
    Stopped(StopCause),
    RunLimit(Duration),
    MemoryLimit(Bytes),
    NotStarted(Cow<'a, str>),
    PreExecFailed(i32),
    HostFailed(Cow<'a, str>),
    Declined(Cow<'a, str>),
    Postponed(Cow<'a, str>),
    Damaged(Cow<'a, str>),
    Lost(Name),
    OutOfMemory(Name),
}

impl<'a> From<&'a model::EndCause> for EndCause<'a> {
    fn from(cause: &'a model::EndCause) -> Self {
        match cause {
            model::EndCause::Finished => Self::Finished,
            model::EndCause::Stopped(cause) => Self::Stopped(cause.into()),
            model::EndCause::RunLimit(limit) => Self::RunLimit(*limit),
            model::EndCause::MemoryLimit(limit) => Self::MemoryLimit(limit.0),
            model::EndCause::NotStarted(why) => Self::NotStarted(why.into()),
            model::EndCause::PreExecFailed(code) => Self::PreExecFailed(*code),
            model::EndCause::HostFailed(why) => Self::HostFailed(why.into()),
            model::EndCause::Declined(why) => Self::Declined(why.into()),
            model::EndCause::Postponed(why) => Self::Postponed(why.into()),
            model::EndCause::Damaged(why) => Self::Damaged(why.into()),
            model::EndCause::Lost(host) => Self::Lost(host.clone()),
            model::EndCause::OutOfMemory(host) => Self::OutOfMemory(host.clone()),
        }
    }
}

impl From<EndCause<'_>> for model::EndCause {
    fn from(record: EndCause<'_>) -> Self {
        match record {
            EndCause::Finished => Self::Finished,
            EndCause::Stopped(cause) => Self::Stopped(cause.into()),
            EndCause::RunLimit(limit) => Self::RunLimit(limit),
            EndCause::MemoryLimit(limit) => Self::MemoryLimit(Size(limit)),
            EndCause::NotStarted(why) => Self::NotStarted(why.into()),
            EndCause::PreExecFailed(code) => Self::PreExecFailed(code),
            EndCause::HostFailed(why) => Self::HostFailed(why.into()),
            EndCause::Declined(why) => Self::Declined(why.into()),
            EndCause::Postponed(why) => Self::Postponed(why.into()),
            EndCause::Damaged(why) => Self::Damaged(why.into()),
            EndCause::Lost(host) => Self::Lost(host),
            EndCause::OutOfMemory(host) => Self::OutOfMemory(host),
        }
    }
}

#[derive(Serialize, Deserialize)]
pub(super) enum StopCause {
    Killed(Name),
    Dismissed(Name),
    Requeued(Name, bool),
    Displaced(JobRef),
    Preempted(JobRef),
    MemoryLimit(Bytes),
    HungUp,
    Shutdown,
    DependencyLost,
    TrialOver(Option<JobRef>),
}

impl From<&model::StopCause> for StopCause {
    fn from(cause: &model::StopCause) -> Self {
        match cause {
            model::StopCause::Killed(user) => Self::Killed(user.clone()),
            model::StopCause::Dismissed(user) => Self::Dismissed(user.clone()),
            model::StopCause::Requeued(user, is_held) => Self::Requeued(user.clone(), *is_held),
            model::StopCause::Displaced(job) => Self::Displaced((*job).into()),
            model::StopCause::Preempted(job) => Self::Preempted((*job).into()),
            model::StopCause::MemoryLimit(limit) => Self::MemoryLimit(limit.0),
            model::StopCause::TrialOver(job) => Self::TrialOver(job.map(Into::into)),
            model::StopCause::HungUp => Self::HungUp,
            model::StopCause::Shutdown => Self::Shutdown,
            model::StopCause::DependencyLost => Self::DependencyLost,
        }
    }
}

impl From<StopCause> for model::StopCause {
    fn from(record: StopCause) -> Self {
        match record {
            StopCause::Killed(user) => Self::Killed(user),
            StopCause::Dismissed(user) => Self::Dismissed(user),
            StopCause::Requeued(user, is_held) => Self::Requeued(user, is_held),
            StopCause::Displaced(job) => Self::Displaced(job.into()),
            StopCause::Preempted(job) => Self::Preempted(job.into()),
            StopCause::MemoryLimit(limit) => Self::MemoryLimit(Size(limit)),
            StopCause::TrialOver(job) => Self::TrialOver(job.map(Into::into)),
            StopCause::HungUp => Self::HungUp,
            StopCause::Shutdown => Self::Shutdown,
            StopCause::DependencyLost => Self::DependencyLost,
        }
    }
}

#[derive(Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct ResourceUse {
    cpu: Duration,
    peak_memory: Bytes,
}

impl From<model::ResourceUse> for ResourceUse {
    fn from(model::ResourceUse { cpu, peak_memory }: model::ResourceUse) -> Self {
        Self { cpu, peak_memory: peak_memory.0 }
    }
}

impl From<ResourceUse> for model::ResourceUse {
    fn from(record: ResourceUse) -> Self {
        Self { cpu: record.cpu, peak_memory: Size(record.peak_memory) }
    }
}
