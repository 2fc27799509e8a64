//! Defines the configuration of a queue. The `read` module builds it from the `queues` section.

mod read;

use std::time::Duration;

use capstan_model::{Name, PolicyKind, Requirement, Size, Threshold, accounting::PreemptMode};

use crate::{HostSet, PolicyChoice, ShareEntry, policies::PolicyChoices};
pub(crate) use read::{entries, listed_queues, read};

/// The configuration of a queue, which Slurm calls a partition.
#[derive(Debug, Clone, PartialEq)]
pub struct QueueConfig {
    /// The queue's name.
    pub name: Name,
    /// What the queue is for, in the site's words.
    pub description: String,
    /// The queue's priority tier. A queue with a larger number is served first.
    pub priority: i32,
    /// A number for priority policies to weigh. The scheduler itself does not use it.
    pub job_factor: u32,
    /// The users and user groups that may submit. If the list is empty, everyone may.
    pub users: Vec<Name>,
    /// The hosts on which the queue's jobs run; `None` for the whole cluster.
    pub hosts: Option<HostSet>,
    /// The most slots that each user may hold in the queue.
    pub user_max_slots: Option<u32>,
    /// The base resource requirement, to which each job's own requirement is added.
    pub requirement: Requirement,
    /// The default and maximum run limits of the queue's jobs.
    pub run_limit: Option<RunLimit>,
    /// The most memory that a job may use on all its hosts together.
    pub memory_limit: Option<MemoryLimit>,
    /// The loads at which a host takes no more of the queue's jobs, or suspends them.
    pub thresholds: Vec<Threshold>,
    /// How long freed slots are reserved for a pending job that is wide or exclusive.
    pub reserve_for: Option<Duration>,
    /// Whether the queue accepts exclusive jobs.
    pub allows_exclusive: bool,
    /// Whether the queue's jobs run again when their host fails.
    pub reruns: bool,
    /// How much each slot-second in the queue adds to a user's usage.
    pub charge_factor: f64,
    /// The queue's fair-share entries. If there are any, the queue's users take turns.
    pub shares: Vec<ShareEntry>,
    /// The queues whose jobs this queue may preempt.
    pub preempts: Vec<Name>,
    /// What happens to this queue's jobs when another queue preempts them. With `None`, the
    /// cluster's mode applies.
    pub preempt_mode: Option<PreemptMode>,
    /// How long a preempted job of this queue has between a warning signal and its end.
    pub preempt_grace: Duration,
    /// The QOS whose limits apply in the queue, once a QOS of this name exists.
    pub qos: Option<Name>,
    /// How many of the queue's jobs may take turns in a slot.
    pub oversubscribe: u32,
    /// How many of the queue's blocked jobs get a backfill reservation.
    pub backfill: u32,
    /// How far ahead a reservation other than the queue's first may begin; `None` for no bound.
    pub backfill_window: Option<Duration>,
    /// How long a rerunnable job that backfill has turned down may use idle slots, once.
    pub trial_run: Option<Duration>,
    /// The only hosts on which the queue preempts; `None` for no such restriction.
    pub owned_hosts: Option<HostSet>,
    pub(crate) policies: PolicyChoices,
}

impl QueueConfig {
    /// The queue's live policy of this kind.
    pub fn policy(&self, kind: PolicyKind) -> &PolicyChoice {
        &self.policies.live[kind as usize]
    }

    /// The queue's shadow policy of this kind, whose answers are only compared with the live ones.
    pub fn shadow(&self, kind: PolicyKind) -> Option<&PolicyChoice> {
        self.policies.shadows[kind as usize].as_ref()
    }

    /// Replaces the queue's live policy of this kind.
    pub fn set_policy(&mut self, kind: PolicyKind, choice: PolicyChoice) {
        self.policies.live[kind as usize] = choice;
    }

    /// Removes all of the queue's shadow policies.
    pub fn drop_shadows(&mut self) {
        self.policies.shadows = Default::default();
    }
}

/// A queue's `runlimit`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct RunLimit {
    /// The run limit of a job that does not ask for its own.
    pub default: Duration,
    /// The longest run limit that a job may ask for.
    pub max: Duration,
}

impl RunLimit {
    /// The value of `max` for `unlimited`, which is longer than any limit that can be written.
    pub const NONE: Duration = Duration::from_secs(u32::MAX as u64);
}

/// A queue's `memlimit`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum MemoryLimit {
    /// For each slot of a job, the memory of the job's first host divided by its processors.
    PerCore,
    /// A fixed amount for the whole job.
    Fixed(Size),
}
