//! The `queues` section.

mod read;

use std::time::Duration;

use capstan_model::{Name, PolicyKind, Requirement, Size, Threshold, accounting::PreemptMode};

use crate::{HostSet, PolicyChoice, ShareEntry, policies::Choices};
pub(crate) use read::{known_names, named_sections, read};

/// One queue.
#[derive(Debug, Clone, PartialEq)]
pub struct QueueConfig {
    /// Its name.
    pub name: Name,
    /// What it is for.
    pub description: String,
    /// Its tier: a queue with a larger one is served first.
    pub priority: i32,
    /// A number for priority policies to weigh, with no effect of its own.
    pub job_factor: u32,
    /// The users and user groups that may submit; empty for everyone.
    pub users: Vec<Name>,
    /// Its hosts; `None` for the whole cluster.
    pub hosts: Option<HostSet>,
    /// The most slots that one user may hold in it.
    pub user_max_slots: Option<u32>,
    /// The requirement beneath each job's own.
    pub requirement: Requirement,
    /// Its run limits.
    pub run_limit: Option<RunLimit>,
    /// The most memory that a job may use on all its hosts together.
    pub memory_limit: Option<MemoryLimit>,
    /// The load at which its jobs keep off a host, or are suspended there.
    pub thresholds: Vec<Threshold>,
    /// How long freed slots are kept for a wide or exclusive job.
    pub reserve_for: Option<Duration>,
    /// Whether it takes exclusive jobs.
    pub allows_exclusive: bool,
    /// Whether its jobs run again when their host fails.
    pub reruns: bool,
    /// What a slot-second in it adds to its user's usage.
    pub charge_factor: f64,
    /// Its share tree; if this is not empty, its users take turns.
    pub shares: Vec<ShareEntry>,
    /// The queues whose jobs it may displace.
    pub preempts: Vec<Name>,
    /// What its jobs suffer as victims of another queue's; `None` leaves that to the cluster.
    pub preempt_mode: Option<PreemptMode>,
    /// How long they then have between a warning and their end.
    pub preempt_grace: Duration,
    /// The QOS whose limits hold in it, once there is one of this name.
    pub qos: Option<Name>,
    /// How many of its jobs may take turns in a slot.
    pub oversubscribe: u32,
    /// How many of its blocked jobs have room booked.
    pub backfill: u32,
    /// If given, the only hosts on which it displaces them.
    pub owned_hosts: Option<HostSet>,
    pub(crate) policies: Choices,
}

impl QueueConfig {
    /// Its policy of one kind.
    pub fn policy(&self, kind: PolicyKind) -> &PolicyChoice {
        &self.policies.live[kind as usize]
    }

    /// The candidate that shadows it, if there is one.
    pub fn shadow(&self, kind: PolicyKind) -> Option<&PolicyChoice> {
        self.policies.shadows[kind as usize].as_ref()
    }

    /// Puts another policy of one kind in force.
    pub fn set_policy(&mut self, kind: PolicyKind, choice: PolicyChoice) {
        self.policies.live[kind as usize] = choice;
    }

    /// Leaves it with no shadows.
    pub fn drop_shadows(&mut self) {
        self.policies.shadows = Default::default();
    }
}

/// A queue's `runlimit`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct RunLimit {
    /// The limit of a job that gives none.
    pub default: Duration,
    /// The most that a job may ask for.
    pub max: Duration,
}

impl RunLimit {
    /// A maximum of `unlimited`, which is longer than any that can be written.
    pub const NONE: Duration = Duration::from_secs(u32::MAX as u64);
}

/// A queue's `memlimit`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum MemoryLimit {
    /// For each slot, the first host's memory divided by its processors.
    PerCore,
    /// This much for the job.
    Fixed(Size),
}
