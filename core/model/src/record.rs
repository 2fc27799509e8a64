//! Describes what the engine asks the store to keep, and what it gets back at a restart.

use std::{
    collections::{BTreeMap, VecDeque},
    time::Duration,
};

use crate::{
    Event, Hardware, Job, JobId, JobRef, Name, Owner, StateCounts, Timestamp,
    accounting::Accounting,
};

/// The new value of one durable thing. Records are decisions already made, so loading them again
/// runs no policy.
#[derive(Debug, Clone, PartialEq)]
pub enum Record {
    /// A job was submitted or has changed.
    Job(Job),
    /// An attempt is over, and its job will run again. This is the job as if it had ended with that
    /// attempt. A job's last attempt is in the job's own record.
    Attempt(Job),
    /// A user's usage of a queue was brought up to date.
    Usage(Usage),
    /// Accounts or QOS were changed.
    Accounting(Box<Accounting>),
    /// An agent described its host.
    Hardware(Name, Hardware),
    /// A switch of a host or queue was turned on, with a comment, or off.
    Switch(Switch, Name, Option<String>),
    /// Something happened to a job that its latest record will not show.
    Event(Event),
}

/// What the engine starts from: the latest version of every record that it still needs.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Saved {
    /// The highest id ever given.
    pub last_id: JobId,
    /// The jobs that have not ended, in the order of their ids.
    pub jobs: Vec<Job>,
    /// For each job or array that a live job depends on, the counts of its jobs that have ended.
    pub history: BTreeMap<JobRef, StateCounts>,
    /// The accounts and QOS, if they have ever been changed.
    pub accounting: Option<Accounting>,
    /// Everyone's usage.
    pub usage: Vec<Usage>,
    /// Each host's hardware.
    pub hardware: Vec<(Name, Hardware)>,
    /// The switches that are on, with their comments.
    pub switches: BTreeMap<(Switch, Name), String>,
}

/// A stored restriction on a host or a queue. An administrator sets it, or the engine does, as when a
/// host cannot start a job.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Switch {
    /// The host takes no new jobs.
    HostClosed,
    /// The queue accepts no submissions.
    QueueClosed,
    /// The queue starts no jobs.
    QueueInactive,
}

/// One user's past usage of one queue, account and QOS.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Usage {
    /// The queue.
    pub queue: Name,
    /// The user.
    pub user: Owner,
    /// The account that the jobs were in; empty for none.
    pub account: Name,
    /// The QOS that the jobs had; empty for none.
    pub qos: Name,
    /// Decayed slot-seconds, as they stood at `at`.
    pub slot_seconds: f64,
    /// When the user's slots in the queue last changed.
    pub at: Timestamp,
    /// The end time and run time of each of the user's latest jobs, the latest first.
    pub recent_runs: VecDeque<(Timestamp, Duration)>,
}
