//! What the engine asks the store to keep.

use std::{collections::VecDeque, time::Duration};

use serde::{Deserialize, Serialize};

use crate::{Hardware, Job, Name, Timestamp};

/// The new value of one durable thing. Records are decisions already made, so loading them again
/// runs no policy.
#[derive(Debug, Clone, PartialEq)]
pub enum Record {
    /// A job was submitted or has changed.
    Job(Job),
    /// A user's usage of a queue was brought up to date.
    Usage(Usage),
    /// An agent described its host.
    Hardware(Name, Hardware),
}

/// One user's history in one queue.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Usage {
    /// The queue.
    pub queue: Name,
    /// The user.
    pub user: Name,
    /// Decayed slot-seconds, as they stood at `at`.
    pub slot_seconds: f64,
    /// When the user's slots in the queue last changed.
    pub at: Timestamp,
    /// When the latest jobs ended and how long they ran, the latest first.
    pub recent_runs: VecDeque<(Timestamp, Duration)>,
}
