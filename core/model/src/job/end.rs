//! Describes how a job ends.

use std::{fmt, time::Duration};

use super::{Run, StopCause};
use crate::{Name, Size, Timestamp, format_duration};

/// How a job's first process ended.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Exit {
    /// The process exited with this code.
    Code(i32),
    /// This signal ended the process.
    Signal(i32),
}

impl Exit {
    /// The exit status as a shell reports it, which for a signal is 128 plus the signal's number.
    pub fn code(self) -> i32 {
        match self {
            Self::Code(code) => code,
            Self::Signal(signal) => 128 + signal,
        }
    }
}

/// What ended a job.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum EndCause {
    /// The job's command ended by itself.
    Finished,
    /// The controller ended the job.
    Stopped(StopCause),
    /// The job reached this run limit.
    RunLimit(Duration),
    /// The job reached this memory limit.
    MemoryLimit(Size),
    /// The job's command could not be started, for this reason.
    NotStarted(String),
    /// The job's `-E` command failed with this status.
    PreExecFailed(i32),
    /// The host could not start the job, for this reason, which is a fault of the host.
    HostFailed(String),
    /// The host could not start this job, for this reason, though it can start other jobs.
    Declined(String),
    /// The host could not start the job, for this reason, which is likely to be temporary.
    Postponed(String),
    /// The job's stored record cannot be read, for this reason.
    Damaged(String),
    /// This host failed or shut down, or its supervisor went away, while the job ran.
    Lost(Name),
    /// The kernel killed a process of the job because this host, or a cgroup above the job's, ran out
    /// of memory.
    OutOfMemory(Name),
}

/// What a job consumed.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct ResourceUse {
    /// Processor time.
    pub cpu: Duration,
    /// The most memory that the job used at one time.
    pub peak_memory: Size,
}

/// An agent's report of an attempt whose last process is gone.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Outcome {
    /// How the first process ended, if there was one.
    pub exit: Option<Exit>,
    /// The cause as the agent knows it; `None` if the agent ended the job on the controller's
    /// order.
    pub cause: Option<EndCause>,
    /// What the attempt consumed.
    pub used: ResourceUse,
    /// How long ago the attempt ended. The controller may have been down since then.
    pub ago: Duration,
}

impl Outcome {
    /// The outcome of an attempt of which only the cause of its end is known.
    pub fn of(cause: EndCause) -> Self {
        Self { exit: None, cause: Some(cause), used: ResourceUse::default(), ago: Duration::ZERO }
    }
}

/// The final result of a job.
#[derive(Debug, Clone, PartialEq)]
pub struct End {
    /// When the job ended.
    pub at: Timestamp,
    /// The run in which the job ended, if it was running.
    pub run: Option<Run>,
    /// How the job's first process ended, if that is known.
    pub exit: Option<Exit>,
    /// What ended the job.
    pub cause: EndCause,
    /// What the job consumed.
    pub used: ResourceUse,
}

impl End {
    /// Whether the job ran to its own end and exited with 0.
    pub fn is_completed(&self) -> bool {
        self.cause == EndCause::Finished && self.exit == Some(Exit::Code(0))
    }

    /// Whether the job was completed, or is to count as if it had been.
    pub fn is_success(&self) -> bool {
        self.is_completed() || matches!(self.cause, EndCause::Stopped(StopCause::Dismissed(_)))
    }
}

/// Tells the job's owner why it ended.
impl fmt::Display for End {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (&self.cause, self.exit) {
            (EndCause::Finished, Some(Exit::Code(0))) => write!(f, "Done successfully"),
            (EndCause::Finished, Some(Exit::Code(code))) => {
                write!(f, "Exited with exit code {code}")
            }
            (EndCause::Finished, Some(Exit::Signal(signal))) => {
                write!(f, "Exited by signal {signal}")
            }
            (EndCause::Finished, None) => write!(f, "Exited"),
            (EndCause::Stopped(cause), _) => cause.fmt(f),
            (EndCause::RunLimit(limit), _) => {
                write!(f, "Killed at its run limit of {}", format_duration(*limit))
            }
            (EndCause::MemoryLimit(limit), _) => write!(f, "Killed at its memory limit of {limit}"),
            (EndCause::NotStarted(why), _) => write!(f, "Could not start: {why}"),
            (EndCause::PreExecFailed(code), _) => {
                write!(f, "Its pre-execution command failed with exit code {code}")
            }
            (EndCause::HostFailed(why) | EndCause::Declined(why) | EndCause::Postponed(why), _) => {
                write!(f, "Its host could not start it: {why}")
            }
            (EndCause::Damaged(why), _) => write!(f, "Its record in the store is damaged: {why}"),
            (EndCause::Lost(host), _) => {
                write!(f, "Lost: host {host} or its job supervisor failed while the job ran")
            }
            (EndCause::OutOfMemory(host), _) => write!(
                f,
                "Killed when host {host}, or a cgroup above the job's, ran out of memory; \
                 the job had reached no limit of its own"
            ),
        }
    }
}
