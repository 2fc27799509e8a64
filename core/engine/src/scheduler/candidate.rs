//! The job that the scheduler is trying to start.

use std::sync::Arc;

use capstan_model::JobRef;

use super::{policy_input::JobRow, standing::Standing, summary::RequestSummary};
use crate::{
    cluster::{Cluster, ResolvedRequest},
    ids::QueueId,
};

/// The first job of a class whose turn it is. If it cannot start, no other job of its class can.
pub(super) struct Candidate {
    pub(super) job: JobRef,
    pub(super) standing: Standing,
    pub(super) queue: QueueId,
    pub(super) request: Arc<ResolvedRequest>,
    pub(super) summary: RequestSummary,
    /// Whether the class lacked resources at its last try.
    pub(super) was_blocked: bool,
}

impl Candidate {
    /// What a policy can read of the job.
    pub(super) fn row(&self, cluster: &Cluster) -> JobRow {
        JobRow::new(&cluster.jobs()[self.job].job, self.request.clone())
    }
}
