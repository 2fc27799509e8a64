//! The reasons, and their words.

use std::{collections::BTreeMap, fmt};

use capstan_model::{Hold, JobRef, Name, format_duration, names::some_of};

use super::NAMED;

/// Why a job waits, or is suspended.
#[derive(Debug, Clone, PartialEq)]
pub enum Reason {
    /// It is held: by its owner, unless this says otherwise.
    Held(Option<Box<Hold>>),
    /// It names something that has left the configuration, or asks for more than is left in it.
    Impossible(String),
    /// Its begin time is this far off.
    Begin(std::time::Duration),
    /// Its dependency is not met; and whether it never will be.
    Dependency(String, bool),
    /// Its array has this many running, which is its limit.
    ArrayLimit(u32),
    /// Its queue starts no jobs, with this comment.
    QueueInactive(Name, String),
    /// Its owner is at a `usermaxslots`.
    SlotLimit {
        /// Whose limit it is, such as "queue `night`".
        of: String,
        /// The limit.
        most: u32,
        /// What the owner holds.
        held: u64,
        /// What the job needs.
        needed: u32,
    },
    /// It is over limits of its association, QOS or queue, which this names with the amounts.
    Limit(String),
    /// The cluster-wide resources that it needs are booked for this job.
    PoolBooked(JobRef),
    /// It has been promised the room of these jobs.
    Leavers(Vec<JobRef>),
    /// It needs this much of a cluster-wide resource, and this much is free.
    Pool(Name, u64, u64),
    /// Its hosts have no room for it.
    NoRoom {
        /// The slots that it needs.
        needed: u32,
        /// Those that it could have.
        usable: u64,
        /// Those that are being kept for it.
        reserved: u64,
        /// The hosts that have none for it, by cause.
        hosts: BTreeMap<String, Vec<String>>,
    },
    /// The same in a long listing: the slots that it needs, and those that the cluster has free.
    Crowded(u32, u64),
    /// It is running, but is suspended or being ended, or its host is silent.
    Interrupted(String),
}

fn slots(count: u64) -> String {
    format!("{count} slot{}", if count == 1 { "" } else { "s" })
}

impl Reason {
    /// Its kind, in a word for programs. `None` for a job that has started.
    pub fn code(&self) -> Option<&'static str> {
        Some(match self {
            Self::Held(_) => "held",
            Self::Impossible(_) => "impossible",
            Self::Begin(_) => "begin",
            Self::Dependency(_, false) => "dependency",
            Self::Dependency(_, true) => "dependency-lost",
            Self::ArrayLimit(_) => "array-limit",
            Self::QueueInactive(..) => "queue-inactive",
            Self::SlotLimit { .. } => "slot-limit",
            Self::Limit(_) => "limit",
            Self::PoolBooked(_) | Self::Pool(..) => "licences",
            Self::Leavers(_) | Self::NoRoom { .. } | Self::Crowded(..) => "room",
            Self::Interrupted(_) => return None,
        })
    }
}

impl fmt::Display for Reason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Held(hold) => match hold.as_deref() {
                None => write!(f, "Held until cresume releases it"),
                Some(Hold::Administrator { name, .. }) => {
                    write!(f, "Held by {name}, until an administrator releases it")
                }
                Some(Hold::FailedStarts(why)) => {
                    write!(
                        f,
                        "Held until cresume releases it, since its hosts could not start it: {why}"
                    )
                }
            },
            Self::Impossible(why) => {
                write!(f, "Cannot start under the present configuration: {why}")
            }
            Self::Begin(left) => write!(f, "Its begin time is {} away", format_duration(*left)),
            Self::Dependency(after, false) => write!(f, "Waiting for its dependency {after}"),
            Self::Dependency(after, true) => write!(f, "Its dependency {after} can never be met"),
            Self::ArrayLimit(limit) => write!(f, "Its array is at its limit of {limit} running"),
            Self::QueueInactive(queue, comment) => {
                write!(
                    f,
                    "Queue {queue} is inactive{}{comment}",
                    if comment.is_empty() { "" } else { ": " }
                )
            }
            Self::SlotLimit { of, most, held, needed } => {
                write!(
                    f,
                    "User slot limit of {of} reached: {held} of {most} held, and it needs {needed}"
                )
            }
            Self::Leavers(jobs) => {
                write!(f, "Waiting for preempted or ending jobs to leave: {}", some_of(jobs, NAMED))
            }
            Self::Pool(name, needed, free) => {
                write!(f, "Needs {needed} of {name}, and {free} free in the cluster")
            }
            Self::NoRoom { needed, usable, reserved, hosts } => {
                write!(f, "Needs {}, and can have {usable}", slots((*needed).into()))?;
                if *reserved > 0 {
                    write!(f, "; {} reserved for it", slots(*reserved))?;
                }
                hosts.iter().try_for_each(|(cause, hosts)| {
                    write!(f, "; {cause} ({})", some_of(hosts, NAMED))
                })
            }
            Self::Crowded(needed, free) => write!(
                f,
                "Needs {}, and cannot have that of the {free} free; `cjobs --why` says what each host lacks",
                slots((*needed).into())
            ),
            Self::Limit(why) | Self::Interrupted(why) => f.write_str(why),
            Self::PoolBooked(job) => {
                write!(f, "Its licences are booked for job {job} before it would end")
            }
        }
    }
}
