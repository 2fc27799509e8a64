//! A job while it holds resources.

use std::{collections::BTreeMap, fmt, time::Duration};

use super::{EndCause, Exit, ResourceUse};
use crate::{Attempt, Gpus, JobRef, Name, Size, Timestamp};

/// One attempt's hold on the cluster.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Run {
    /// When it was dispatched.
    pub started: Timestamp,
    /// What it holds on each host. The command runs on the first.
    pub seats: Vec<HostAllocation>,
    /// What it holds of cluster-wide resources.
    pub pooled: BTreeMap<Name, u64>,
    /// The limits in force.
    pub limits: Limits,
    /// The longest run limit that its owner may give it. Until the run is first changed this is
    /// `None`, and its queue's maximum holds.
    pub owners_max_limit: Option<Duration>,
    /// Why it is suspended, if it is.
    pub suspension: Suspension,
    /// When its present suspension began.
    pub paused_since: Option<Timestamp>,
    /// The length of its earlier suspensions.
    pub paused_for: Duration,
    /// How long its pre-execution command took.
    pub setup: Duration,
    /// Why the controller is ending it, if it is.
    pub stopping: Option<StopCause>,
    /// How long it has between a warning and the signals that end it.
    pub grace: Duration,
    /// Whether it is to be killed at once, with no INT or TERM first.
    pub hurried: bool,
    /// How its first process ended, once it has.
    pub exit: Option<Exit>,
    /// The cause given by the first of its hosts to give one.
    pub cause: Option<EndCause>,
    /// The hosts that could not start it, and were not closed for that.
    pub declined_by: Vec<Name>,
    /// What it consumed on the hosts that it has left.
    pub used: ResourceUse,
}

impl Run {
    /// How long it has run, its set-up and suspensions left out.
    pub fn run_time(&self, now: Timestamp) -> Duration {
        self.paused_since
            .unwrap_or(now)
            .since(self.started)
            .saturating_sub(self.paused_for + self.setup)
    }

    /// Changes why it is suspended, and stops or starts its run clock to match.
    pub fn suspend(&mut self, now: Timestamp, change: impl FnOnce(&mut Suspension)) {
        change(&mut self.suspension);
        if self.suspension.is_any() {
            self.paused_since.get_or_insert(now);
        } else if let Some(since) = self.paused_since.take() {
            self.paused_for += now.since(since);
        }
    }

    /// Whether it is on its way out: it was told to stop, or has left one of its hosts.
    pub fn is_draining(&self) -> bool {
        self.stopping.is_some() || self.seats.iter().any(|seat| seat.vacated)
    }

    /// What its hosts should be doing with it.
    pub fn steering(&self) -> DesiredState {
        DesiredState {
            paused: self.suspension.is_any(),
            stop: self.is_draining(),
            hurried: self.hurried,
            has_finished: self.cause == Some(EndCause::Finished),
            setup: self.setup,
            grace: self.grace,
            limits: self.limits,
        }
    }
}

/// The state that an agent is to bring an attempt into. It is safe to send any number of times.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct DesiredState {
    /// Whether its processes are frozen.
    pub paused: bool,
    /// Whether it is to end.
    pub stop: bool,
    /// Whether that is by KILL alone.
    pub hurried: bool,
    /// Whether its command has come to its own end, so that all that is left is left over.
    pub has_finished: bool,
    /// The time at its start that does not count towards its run limit.
    pub setup: Duration,
    /// How long it has between a warning and the signals that end it.
    pub grace: Duration,
    /// Its limits.
    pub limits: Limits,
}

/// The reasons for a suspension. The job runs again when the last of them is gone.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Suspension {
    /// Someone ran `cstop`.
    pub by_user: bool,
    /// A host's load passed a threshold.
    pub by_load: bool,
    /// This job took its slots.
    pub by_job: Option<JobRef>,
    /// It shares its slots, and it is another job's turn.
    pub by_slice: bool,
}

impl Suspension {
    /// Whether other jobs may be running in its slots.
    pub fn gives_up_slots(self) -> bool {
        self.by_job.is_some() || self.by_slice
    }

    /// Whether there is any.
    pub(crate) fn is_any(self) -> bool {
        self != Self::default()
    }
}

/// What a job holds on one host.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct HostAllocation {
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
    /// The supervisor that it was sent to. If that one has never heard of it, the launch was lost
    /// on the way and is safe to repeat; if another has taken its place, nobody can tell.
    pub supervisor: u64,
    /// Whether its last process there is gone.
    pub vacated: bool,
}

/// What an attempt is using on one host at present.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Sample {
    /// The attempt.
    pub attempt: Attempt,
    /// Its memory, swap included and reclaimable file cache left out.
    pub memory: Size,
    /// Its processor time so far.
    pub cpu: Duration,
    /// How long its pre-execution command took, if that ran here and has ended.
    pub setup: Duration,
}

/// What a run may not exceed.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Limits {
    /// The longest it may run.
    pub run: Option<Duration>,
    /// The memory that the kernel allows it on each host.
    pub memory: Option<Size>,
    /// The queue's `memlimit`, which is compared with its use on all hosts together.
    pub total_memory: Option<Size>,
    /// How long it may run out of the controller's hearing. Only a rerunnable job has this.
    pub lease: Option<Duration>,
}

/// Why the controller ends a run.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum StopCause {
    /// Someone killed the job.
    Killed(Name),
    /// Someone killed it, and it counts as having ended well.
    Dismissed(Name),
    /// Someone put it back in its queue, held if so marked.
    Requeued(Name, bool),
    /// Another job needs its room, and it ends.
    Displaced(JobRef),
    /// Another job needs its room, and it goes back to its queue.
    Preempted(JobRef),
    /// It used more than this `memlimit`.
    MemoryLimit(Size),
    /// The terminal of an interactive job went away.
    HungUp,
    /// `capstan up` is ending.
    Shutdown,
}

impl StopCause {
    /// Whether the job goes back to its queue afterwards, if it can.
    pub fn requeues(&self) -> bool {
        matches!(self, Self::Requeued(..) | Self::Preempted(_))
    }
}

impl fmt::Display for StopCause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Killed(user) => write!(f, "Killed by {user}"),
            Self::Dismissed(user) => write!(f, "Killed by {user}, and counted as done"),
            Self::Requeued(user, _) => write!(f, "Requeued by {user}"),
            Self::Preempted(job) | Self::Displaced(job) => write!(f, "Preempted by job {job}"),
            Self::MemoryLimit(limit) => write!(f, "Killed at its queue's memory limit of {limit}"),
            Self::HungUp => write!(f, "Killed when its terminal went away"),
            Self::Shutdown => write!(f, "Killed when capstan up shut down"),
        }
    }
}
