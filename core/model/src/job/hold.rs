//! Describes the holds and suspensions that are not the doing of a job's owner.

use crate::Name;

/// How much authority someone has over a job, from the least to the most.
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
    /// An administrator stopped the job. The hold outlasts a requeue, and the job's end.
    Administrator {
        /// The administrator's name.
        name: Name,
        /// The least authority that can lift the hold.
        authority: Authority,
    },
    /// Hosts repeatedly failed to start the job. The text is the last host's reason.
    FailedStarts(String),
}
