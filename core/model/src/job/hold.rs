//! Holds and suspensions that are not the owner's doing.

use crate::Name;

/// How much say someone has over a job, from the least to the most.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Authority {
    /// The job's owner.
    Owner,
    /// The administrator of one of the owner's user groups.
    Group,
    /// An administrator of the cluster.
    Cluster,
}

/// What keeps a job held or suspended.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Hold {
    /// An administrator stopped it. The hold outlasts a requeue, and the job's end.
    Administrator {
        /// Who did.
        name: Name,
        /// The least that it takes to lift the hold.
        authority: Authority,
    },
    /// Its hosts could not start it. This is the last one's reason.
    FailedStarts(String),
}
