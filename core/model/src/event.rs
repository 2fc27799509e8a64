//! Describes a job's history as typed events, and gives the line that its owner reads for each.

use std::fmt;

use crate::{End, JobRef, LoadIndex, Name, Run, Timestamp};

/// One entry of a job's history.
///
/// A job's record already shows its submission, its latest start and its end, so those have no event.
#[derive(Debug, Clone, PartialEq)]
pub struct Event {
    /// The job that the event happened to.
    pub job: JobRef,
    /// When the event happened.
    pub at: Timestamp,
    /// What happened.
    pub what: JobEvent,
}

/// Something that happened to a job. `Display` gives the line in its history, and the store keeps
/// that line.
#[derive(Debug, Clone, PartialEq)]
pub enum JobEvent {
    /// An attempt started, with this many slots on each of these hosts.
    Started(Vec<(Name, u32)>),
    /// The job had ended in this way, before someone requeued it.
    Ended(Box<End>),
    /// An attempt ended in this way, and the job went back to its queue.
    ReturnedToQueue(Box<End>),
    /// The named user acted on the job.
    ActedOn(Name, UserAction),
    /// The job was suspended so that the given job could have its slots.
    SuspendedForJob(JobRef),
    /// The job got back the slots that a preemptor had taken.
    SlotsReturned,
    /// The job was suspended because a host's load passed a threshold.
    SuspendedByLoad {
        /// The host.
        host: Name,
        /// The load index that passed its threshold.
        index: LoadIndex,
        /// The value of that index.
        value: f64,
    },
    /// The job's turn came during its trial run, which went on as a regular run.
    TrialKept,
    /// The load of the job's hosts fell back within the thresholds.
    LoadRecovered,
    /// The job was held because its hosts could not start it.
    HeldAfterFailedStarts,
    /// The job was held because a backup was restored, and it may have run since the backup.
    HeldAfterRestore,
}

/// What a user or an administrator did to a job.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum UserAction {
    /// The user sent the job this signal.
    Signalled(i32),
    /// The user suspended the running job.
    Suspended,
    /// The user resumed the job.
    Resumed,
    /// The user held the pending job.
    Held,
    /// The user released the job from a hold.
    Released,
    /// The user requeued the job after it had ended.
    Requeued,
    /// The user moved the job among the pending jobs.
    Moved {
        /// Whether the position counts from the first job, rather than from the last.
        from_top: bool,
        /// The position, counted from 1.
        position: usize,
    },
    /// The user moved the job to another queue, and changed nothing else.
    Switched {
        /// The queue that the job left.
        from: Name,
        /// The queue that the job entered.
        to: Name,
    },
    /// The user changed the settings with these names. The list is empty if the new values equalled
    /// the old.
    Modified(Vec<&'static str>),
}

impl JobEvent {
    /// The start of this run.
    pub fn start_of(run: &Run) -> Self {
        Self::Started(
            run.allocations
                .iter()
                .map(|allocation| (allocation.host.clone(), allocation.slots))
                .collect(),
        )
    }
}

impl fmt::Display for JobEvent {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Started(hosts) => {
                write!(f, "Started on")?;
                for (host, slots) in hosts {
                    match slots {
                        1 => write!(f, " <{host}>")?,
                        _ => write!(f, " <{slots}*{host}>")?,
                    }
                }
                Ok(())
            }
            Self::Ended(end) => end.fmt(f),
            Self::ReturnedToQueue(end) => write!(f, "{end}; back in its queue"),
            Self::ActedOn(user, action) => write!(f, "{action} by {user}"),
            Self::SuspendedForJob(job) => write!(f, "Suspended to make room for job {job}"),
            Self::SlotsReturned => write!(f, "Given back its slots"),
            Self::SuspendedByLoad { host, index, value } => {
                write!(f, "Suspended: {} on {host} is {}", index.name(), index.show(*value))
            }
            Self::TrialKept => write!(f, "Its turn came, and its trial run became a regular run"),
            Self::LoadRecovered => write!(f, "Its hosts' load is back within the thresholds"),
            Self::HeldAfterFailedStarts => write!(f, "Held, since its hosts could not start it"),
            Self::HeldAfterRestore => {
                write!(f, "Held when a backup was restored, since it may have run")
            }
        }
    }
}

impl fmt::Display for UserAction {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Signalled(signal) => write!(f, "Sent signal {signal}"),
            Self::Suspended => write!(f, "Suspended"),
            Self::Resumed => write!(f, "Resumed"),
            Self::Held => write!(f, "Held"),
            Self::Released => write!(f, "Released"),
            Self::Requeued => write!(f, "Requeued"),
            Self::Moved { from_top, position } => {
                let end = if *from_top { "top" } else { "bottom" };
                write!(f, "Moved to position {position} from the {end}")
            }
            Self::Switched { from, to } => write!(f, "Switched from queue {from} to {to}"),
            Self::Modified(names) if names.is_empty() => write!(f, "Left unchanged"),
            Self::Modified(names) => write!(f, "Modified ({})", names.join(", ")),
        }
    }
}
