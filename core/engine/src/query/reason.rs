//! The reasons why a job is not running, and the words for each.

use std::{collections::BTreeMap, fmt, sync::Arc, time::Duration};

use capstan_model::{Hold, JobRef, Name, format_duration, names::some_of};

/// How many hosts or jobs a reason names before it only counts the rest.
const MAX_NAMED: usize = 3;

/// Why a job is pending, or is suspended.
#[derive(Debug, Clone, PartialEq)]
pub enum Reason {
    /// The job is held: by its owner if there is no [`Hold`], and otherwise as that says.
    Held(Option<Box<Hold>>),
    /// The job names something that has left the configuration, or asks for more than is left there.
    Impossible(String),
    /// The job's begin time is this far off.
    Begin(Duration),
    /// The job's dependency is not met.
    Dependency {
        /// The dependency, as text.
        condition: String,
        /// Whether it never can be met.
        is_lost: bool,
    },
    /// The job's array has this many elements running, which is its limit.
    ArrayLimit(u32),
    /// The job's array has a limit, and earlier elements that are like the job go first.
    EarlierElements,
    /// The job's queue, of this name, starts no jobs. The text is the administrator's comment.
    QueueInactive(Name, String),
    /// The job's owner is at a `usermaxslots`.
    SlotLimit {
        /// What sets the limit, such as "queue night".
        source: String,
        /// The limit.
        max: u32,
        /// The slots that the owner holds.
        held: u64,
        /// The slots that the job needs.
        needed: u32,
    },
    /// The job is over limits of its association, QOS or queue. The text names them, with amounts.
    Limit(String),
    /// Too little of a cluster-wide resource is free.
    Pool {
        /// The resource.
        name: Name,
        /// How much the job needs.
        needed: u64,
        /// How much is free.
        free: u64,
    },
    /// Backfill has reserved the cluster-wide resources that the job needs for this other job.
    PoolReserved(JobRef),
    /// The job is nominated for resources that these jobs have yet to leave.
    AwaitingVictims(Vec<JobRef>),
    /// The job's hosts have too few resources available.
    Resources {
        /// The slots that the job needs.
        needed: u32,
        /// The slots that it could have.
        usable: u64,
        /// The slots that a slot reservation keeps for it.
        reserved: u64,
        /// The hosts that have nothing for it, by cause.
        hosts: BTreeMap<String, Vec<String>>,
    },
    /// As `Resources`, in a listing too long to look at every host for every class.
    ResourcesInBrief {
        /// The slots that the job needs.
        needed: u32,
        /// The slots that the cluster has free.
        free: u64,
    },
    /// The job waits in several queues, for these reasons.
    InQueues(Vec<(Name, Arc<Reason>)>),
    /// The job has started, but is in a trial run, is suspended or being ended, or its host is silent.
    Interrupted(String),
}

impl Reason {
    /// The kind of reason, in a word for programs. A job that has started has none.
    pub fn code(&self) -> Option<&'static str> {
        Some(match self {
            Self::Held(_) => "held",
            Self::Impossible(_) => "impossible",
            Self::Begin(_) => "begin",
            Self::Dependency { is_lost: false, .. } => "dependency",
            Self::Dependency { is_lost: true, .. } => "dependency-lost",
            Self::ArrayLimit(_) => "array-limit",
            Self::EarlierElements => "turn",
            Self::QueueInactive(..) => "queue-inactive",
            Self::SlotLimit { .. } => "slot-limit",
            Self::Limit(_) => "limit",
            Self::Pool { .. } | Self::PoolReserved(_) => "licences",
            Self::AwaitingVictims(_) | Self::Resources { .. } | Self::ResourcesInBrief { .. } => {
                "room"
            }
            // Room is what the job comes nearest to having.
            Self::InQueues(reasons) => {
                let codes = || reasons.iter().filter_map(|(_, reason)| reason.code());
                codes().find(|code| *code == "room").or(codes().next())?
            }
            Self::Interrupted(_) => return None,
        })
    }
}

fn slots(count: impl Into<u64>) -> String {
    match count.into() {
        1 => "1 slot".into(),
        count => format!("{count} slots"),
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
                Some(Hold::FailedStarts(why)) => write!(
                    f,
                    "Held until cresume releases it, since its hosts could not start it: {why}"
                ),
            },
            Self::Impossible(why) => {
                write!(f, "Cannot start under the present configuration: {why}")
            }
            Self::Begin(left) => write!(f, "Its begin time is {} away", format_duration(*left)),
            Self::Dependency { condition, is_lost: false } => {
                write!(f, "Waiting for its dependency {condition}")
            }
            Self::Dependency { condition, is_lost: true } => {
                write!(f, "Its dependency {condition} can never be met")
            }
            Self::ArrayLimit(limit) => write!(f, "Its array is at its limit of {limit} running"),
            Self::EarlierElements => write!(f, "Earlier elements of its array go first"),
            Self::QueueInactive(queue, comment) if comment.is_empty() => {
                write!(f, "Queue {queue} is inactive")
            }
            Self::QueueInactive(queue, comment) => {
                write!(f, "Queue {queue} is inactive: {comment}")
            }
            Self::SlotLimit { source, max, held, needed } => write!(
                f,
                "User slot limit of {source} reached: {held} of {max} held, and it needs {needed}"
            ),
            Self::InQueues(reasons) => {
                for (nth, (queue, reason)) in reasons.iter().enumerate() {
                    write!(f, "{}In queue {queue}: {reason}", if nth > 0 { ". " } else { "" })?;
                }
                Ok(())
            }
            Self::Limit(text) | Self::Interrupted(text) => f.write_str(text),
            Self::Pool { name, needed, free } => {
                write!(f, "Needs {needed} of {name}, and {free} free in the cluster")
            }
            Self::PoolReserved(job) => {
                write!(f, "Its licences are booked for job {job} before it would end")
            }
            Self::AwaitingVictims(jobs) => {
                let jobs = some_of(jobs, MAX_NAMED);
                write!(f, "Waiting for preempted or ending jobs to leave: {jobs}")
            }
            Self::Resources { needed, usable, reserved, hosts } => {
                write!(f, "Needs {}, and can have {usable}", slots(*needed))?;
                if *reserved > 0 {
                    write!(f, "; {} reserved for it", slots(*reserved))?;
                }
                for (cause, hosts) in hosts {
                    write!(f, "; {cause} ({})", some_of(hosts, MAX_NAMED))?;
                }
                Ok(())
            }
            Self::ResourcesInBrief { needed, free } => write!(
                f,
                "Needs {}, and cannot have that of the {free} free; \
                 `cjobs --why` says what each host lacks",
                slots(*needed)
            ),
        }
    }
}
