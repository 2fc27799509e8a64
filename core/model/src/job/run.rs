//! Describes a job while it holds resources.

use std::{collections::BTreeMap, fmt, time::Duration};

use super::{EndCause, Exit, ResourceUse};
use crate::{Attempt, Gpus, JobRef, Name, Size, Timestamp};

/// The resources and the progress of one attempt to run a job.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Run {
    /// When the job was dispatched.
    pub started: Timestamp,
    /// The job's allocation on each of its hosts. The command runs on the first host.
    pub allocations: Vec<HostAllocation>,
    /// The cluster-wide resources that the job holds.
    pub pooled: BTreeMap<Name, u64>,
    /// The limits in force.
    pub limits: Limits,
    /// The longest run limit that the owner may set. This is `None` until the run is first
    /// modified, and the queue's maximum then applies.
    pub owners_max_limit: Option<Duration>,
    /// If this is a trial run, when its time is up. A trial run uses idle slots while its job keeps its
    /// place in line, and gives way to any regular start.
    pub trial_until: Option<Timestamp>,
    /// Why the job is suspended, if it is.
    pub suspension: Suspension,
    /// When the current suspension began.
    pub paused_since: Option<Timestamp>,
    /// The total length of earlier suspensions.
    pub paused_for: Duration,
    /// How long the pre-execution command took.
    pub setup: Duration,
    /// Why the controller is ending the run, if it is.
    pub stopping: Option<StopCause>,
    /// The time between a warning and the signals that end the job.
    pub grace: Duration,
    /// Whether the job is to be killed at once, with no INT or TERM first.
    pub hurried: bool,
    /// How the job's first process ended, once it has.
    pub exit: Option<Exit>,
    /// Why the run ended, according to the first host that reported a cause.
    pub cause: Option<EndCause>,
    /// The hosts that failed to start the job, and were not closed because of it.
    pub declined_by: Vec<Name>,
    /// What the job consumed on the hosts that it has left.
    pub used: ResourceUse,
}

impl Run {
    /// How long the job has run, not counting its pre-execution command or suspensions.
    pub fn run_time(&self, now: Timestamp) -> Duration {
        self.paused_since
            .unwrap_or(now)
            .since(self.started)
            .saturating_sub(self.paused_for + self.setup)
    }

    /// Changes the reasons for suspension, and stops or starts the run's clock to match.
    pub fn suspend(&mut self, now: Timestamp, change: impl FnOnce(&mut Suspension)) {
        change(&mut self.suspension);
        if self.suspension.is_any() {
            self.paused_since.get_or_insert(now);
        } else if let Some(since) = self.paused_since.take() {
            self.paused_for += now.since(since);
        }
    }

    /// Whether the run is ending: it was told to stop, or has left one of its hosts.
    pub fn is_terminating(&self) -> bool {
        self.stopping.is_some() || self.allocations.iter().any(|allocation| allocation.vacated)
    }

    /// The state that the job's hosts should bring it into.
    pub fn desired_state(&self) -> DesiredState {
        DesiredState {
            paused: self.suspension.is_any(),
            stop: self.is_terminating(),
            hurried: self.hurried,
            has_finished: self.cause == Some(EndCause::Finished),
            setup: self.setup,
            grace: self.grace,
            limits: self.limits,
        }
    }
}

/// The state that an agent is to bring an attempt into. Sending it more than once is harmless.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct DesiredState {
    /// Whether the job's processes are to be frozen.
    pub paused: bool,
    /// Whether the job is to end.
    pub stop: bool,
    /// Whether the job is to be ended by KILL alone.
    pub hurried: bool,
    /// Whether the job's command has ended by itself, so that any remaining processes are
    /// leftovers.
    pub has_finished: bool,
    /// The time at the start of the run that does not count towards the run limit.
    pub setup: Duration,
    /// The time between a warning and the signals that end the job.
    pub grace: Duration,
    /// The limits to enforce.
    pub limits: Limits,
}

/// The reasons for a suspension. The job resumes when the last reason is gone.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Suspension {
    /// Someone ran `cstop`.
    pub by_user: bool,
    /// A host's load passed a threshold.
    pub by_load: bool,
    /// The job that preempted this job and took its slots.
    pub by_job: Option<JobRef>,
    /// The job shares its slots by time slicing, and it is another job's turn.
    pub by_slice: bool,
}

impl Suspension {
    /// Whether other jobs may be running in the suspended job's slots.
    pub fn gives_up_slots(self) -> bool {
        self.by_job.is_some() || self.by_slice
    }

    /// Whether there is any reason for suspension.
    pub(crate) fn is_any(self) -> bool {
        self != Self::default()
    }
}

/// What a job holds on one host.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct HostAllocation {
    /// The host.
    pub host: Name,
    /// The number of slots on the host.
    pub slots: u32,
    /// The memory reserved on the host.
    pub memory: Size,
    /// The job's share of each GPU, by device number.
    pub gpus: Vec<(u32, Gpus)>,
    /// The site resources of the host that the job holds.
    pub resources: BTreeMap<Name, u64>,
    /// The supervisor that the launch was sent to. If that supervisor has never heard of the job,
    /// the launch was lost on the way and is safe to repeat. If another supervisor has replaced it,
    /// nobody can tell whether the job ran.
    pub supervisor: u64,
    /// Whether the job's last process on the host is gone.
    pub vacated: bool,
}

/// What an attempt is using on one host at present.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Sample {
    /// The attempt.
    pub attempt: Attempt,
    /// The memory in use, including swap but not reclaimable file cache.
    pub memory: Size,
    /// The processor time so far.
    pub cpu: Duration,
    /// How long the pre-execution command took, if it ran on this host and has ended.
    pub setup: Duration,
}

/// What a run may not exceed.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Limits {
    /// The longest that the job may run.
    pub run: Option<Duration>,
    /// The memory that the kernel allows the job on each host.
    pub memory: Option<Size>,
    /// The queue's `memlimit`, which is compared with the job's use on all hosts together.
    pub total_memory: Option<Size>,
    /// How long the job may keep running without contact with the controller. Only a rerunnable job
    /// has a lease.
    pub lease: Option<Duration>,
}

/// Why the controller ends a run.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum StopCause {
    /// The named user killed the job.
    Killed(Name),
    /// The named user killed the job, and it counts as having succeeded.
    Dismissed(Name),
    /// The named user requeued the job. The flag says whether the job is then held.
    Requeued(Name, bool),
    /// The given job preempted this job, which is cancelled.
    Displaced(JobRef),
    /// The given job preempted this job, which is requeued.
    Preempted(JobRef),
    /// The job's trial run is thrown away: its time is up, or it gives way to the given job.
    TrialOver(Option<JobRef>),
    /// The job used more memory than this `memlimit` of its queue.
    MemoryLimit(Size),
    /// The terminal of an interactive job went away.
    HungUp,
    /// `capstan up` is ending.
    Shutdown,
    /// The job had not started, and its dependency could never be met.
    DependencyLost,
}

impl StopCause {
    /// Whether the job goes back to its queue afterwards, if it can.
    pub fn requeues(&self) -> bool {
        matches!(self, Self::Requeued(..) | Self::Preempted(_) | Self::TrialOver(_))
    }
}

impl fmt::Display for StopCause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Killed(user) => write!(f, "Killed by {user}"),
            Self::Dismissed(user) => write!(f, "Killed by {user}, and counted as done"),
            Self::Requeued(user, _) => write!(f, "Requeued by {user}"),
            Self::Preempted(job) | Self::Displaced(job) => write!(f, "Preempted by job {job}"),
            Self::TrialOver(None) => write!(f, "Its trial run is over"),
            Self::TrialOver(Some(job)) => write!(f, "Its trial run gave way to job {job}"),
            Self::MemoryLimit(limit) => write!(f, "Killed at its queue's memory limit of {limit}"),
            Self::HungUp => write!(f, "Killed when its terminal went away"),
            Self::Shutdown => write!(f, "Killed when capstan up shut down"),
            Self::DependencyLost => write!(f, "Killed because its dependency can never be met"),
        }
    }
}
