//! A job: what was asked for, and how far it has come.

use std::{collections::BTreeMap, fmt, sync::Arc, time::Duration};

use serde::{Deserialize, Serialize};

use crate::{Attempt, Gpus, JobRef, Name, Requirement, Size, Timestamp, format_duration};

/// Who submitted a job, as the kernel named them.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Owner {
    /// The login name, or the uid in digits if it has none.
    pub name: Name,
    /// The user id.
    pub uid: u32,
    /// The primary group id at submission.
    pub gid: u32,
}

/// Everything that decides whether and where a job can start. Jobs with equal requests form a
/// class, share one copy of this, and are ruled out together.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Request {
    /// Its queue.
    pub queue: Name,
    /// Its owner.
    pub owner: Owner,
    /// Its project.
    pub project: Name,
    /// How many slots it takes.
    pub slots: u32,
    /// Its own `-R`, without the queue's.
    pub requirement: Requirement,
    /// Its own run limit, without the queue's.
    pub run_limit: Option<Duration>,
}

/// The rest of a submission, less its [`Payload`](crate::Payload).
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct JobSpec {
    /// Its name in listings.
    pub name: String,
    /// When it was submitted.
    pub submitted: Timestamp,
    /// The host it was submitted from.
    pub from_host: Name,
    /// The memory that the kernel allows it on a host.
    pub memory_limit: Option<Size>,
    /// Free-form values for policies to read.
    pub labels: BTreeMap<Name, Name>,
}

/// A job and its present state.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Job {
    /// Which job it is.
    pub reference: JobRef,
    /// What it needs.
    pub request: Arc<Request>,
    /// What else was said of it.
    pub spec: Arc<JobSpec>,
    /// How often it has been started.
    pub attempts: u32,
    /// When it last became free to start.
    pub eligible_since: Timestamp,
    /// How far it has come.
    pub phase: Phase,
}

impl Job {
    /// Its latest attempt.
    pub fn attempt(&self) -> Attempt {
        Attempt { job: self.reference, number: self.attempts }
    }

    /// Its run, while it has one.
    pub fn run(&self) -> Option<&Run> {
        match &self.phase {
            Phase::Running(run) => Some(run),
            _ => None,
        }
    }

    /// Its state in listings, assuming that its host is heard from.
    pub fn state(&self) -> JobState {
        match &self.phase {
            Phase::Held => JobState::Psusp,
            Phase::Waiting => JobState::Pend,
            Phase::Running(run) if run.paused_since.is_some() => JobState::Ususp,
            Phase::Running(_) => JobState::Run,
            Phase::Ended(end) if end.is_success() => JobState::Done,
            Phase::Ended(_) => JobState::Exit,
        }
    }
}

/// The stages of a job's life.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub enum Phase {
    /// Kept back until someone releases it.
    Held,
    /// Free to start.
    Waiting,
    /// Holding resources, from dispatch until its last process is gone.
    Running(Box<Run>),
    /// Over.
    Ended(Box<End>),
}

/// One attempt's hold on the cluster.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Run {
    /// When it was dispatched.
    pub started: Timestamp,
    /// What it holds on each host. The command runs on the first.
    pub seats: Vec<Seat>,
    /// What it holds of cluster-wide resources.
    pub pooled: BTreeMap<Name, u64>,
    /// The supervisor that it was sent to. If that one has never heard of it, the launch was lost
    /// on the way and is safe to repeat; if another has taken its place, nobody can tell.
    pub supervisor: u64,
    /// The limits in force.
    pub limits: Limits,
    /// When its present suspension began.
    pub paused_since: Option<Timestamp>,
    /// The length of its earlier suspensions.
    pub paused_for: Duration,
    /// Why it is being ended, if it is.
    pub stopping: Option<StopCause>,
}

impl Run {
    /// How long it has run, suspensions left out.
    pub fn run_time(&self, now: Timestamp) -> Duration {
        self.paused_since.unwrap_or(now).since(self.started).saturating_sub(self.paused_for)
    }
}

/// What a job holds on one host.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Seat {
    /// The host.
    pub host: Name,
    /// Its slots there.
    pub slots: u32,
    /// The memory reserved there.
    pub memory: Size,
    /// The part it has of each GPU, by device number.
    pub gpus: Vec<(u32, Gpus)>,
    /// The host's site resources that it holds.
    pub resources: BTreeMap<Name, u64>,
}

/// What an agent enforces on a run.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Limits {
    /// The longest it may run.
    pub run: Option<Duration>,
    /// The most memory it may use on a host.
    pub memory: Option<Size>,
}

/// Why the controller ends a run.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum StopCause {
    /// Someone killed the job.
    Killed(Name),
    /// Another job needs its room; it goes back to its queue.
    Preempted(JobRef),
    /// `capstan up` is ending.
    Shutdown,
}

/// How a job's first process ended.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Exit {
    /// It exited with this code.
    Code(i32),
    /// This signal ended it.
    Signal(i32),
}

impl Exit {
    /// The status as a shell gives it: 128 plus the number for a signal.
    pub fn code(self) -> i32 {
        match self {
            Self::Code(code) => code,
            Self::Signal(signal) => 128 + signal,
        }
    }
}

/// What ended a job.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum EndCause {
    /// Its command came to its own end.
    Finished,
    /// The controller ended it.
    Stopped(StopCause),
    /// It reached this run limit.
    RunLimit(Duration),
    /// It reached this memory limit.
    MemoryLimit(Size),
    /// Its command could not be started, for this reason.
    NotStarted(String),
    /// This host's supervisor went away, and took the job's fate with it.
    Lost(Name),
}

/// What a job consumed.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct ResourceUse {
    /// Processor time.
    pub cpu: Duration,
    /// The most memory it had at once.
    pub peak_memory: Size,
}

/// An agent's account of an attempt whose last process is gone.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Outcome {
    /// How the first process ended, if there was one.
    pub exit: Option<Exit>,
    /// What the agent knows of the cause; `None` if it ended the job on the controller's order.
    pub cause: Option<EndCause>,
    /// What the attempt consumed.
    pub used: ResourceUse,
    /// How long ago it ended; the controller may have been down since.
    pub ago: Duration,
}

/// The last word on a job.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct End {
    /// When it ended.
    pub at: Timestamp,
    /// The run that it ended in, if it was running.
    pub run: Option<Run>,
    /// How its first process ended, if that is known.
    pub exit: Option<Exit>,
    /// What ended it.
    pub cause: EndCause,
    /// What it consumed.
    pub used: ResourceUse,
}

impl End {
    /// Whether the job ran to its own end and exited with 0.
    pub fn is_success(&self) -> bool {
        self.cause == EndCause::Finished && self.exit == Some(Exit::Code(0))
    }
}

/// Why the job ended, for its owner.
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
            (EndCause::Lost(host), _) => {
                write!(f, "Lost: host {host} or its job supervisor restarted while the job ran")
            }
        }
    }
}

impl fmt::Display for StopCause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Killed(user) => write!(f, "Killed by {user}"),
            Self::Preempted(job) => write!(f, "Preempted by job {job}"),
            Self::Shutdown => write!(f, "Killed when capstan up shut down"),
        }
    }
}

/// A job's state under LSF's names.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum JobState {
    /// Waiting.
    Pend,
    /// Held.
    Psusp,
    /// Running.
    Run,
    /// Suspended by a person.
    Ususp,
    /// Suspended by the scheduler.
    Ssusp,
    /// Ended well.
    Done,
    /// Ended any other way.
    Exit,
    /// On a host that has gone silent.
    Unkwn,
}

impl JobState {
    /// The name in listings.
    pub fn name(self) -> &'static str {
        ["PEND", "PSUSP", "RUN", "USUSP", "SSUSP", "DONE", "EXIT", "UNKWN"][self as usize]
    }
}
