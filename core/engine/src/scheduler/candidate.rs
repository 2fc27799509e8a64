//! The job that the scheduler is trying to start.

use std::sync::Arc;

use capstan_model::{JobRef, Timestamp};

use super::{
    policy_input::{JobRow, JobValues, fact_values},
    standing::Standing,
    summary::RequestSummary,
};
use crate::{
    cluster::{Cluster, ResolvedRequest},
    ids::QueueId,
    policy::{Fact, FactValue},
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
    /// The values of some facts, for a policy that is deciding about this job.
    pub(super) fn fact_values(
        &self,
        cluster: &Cluster,
        facts: &[Fact],
        now: Timestamp,
    ) -> Vec<FactValue> {
        let values = &JobValues::of(cluster.jobs().at(self.job).job);
        fact_values(
            cluster,
            facts,
            self.queue,
            Some(JobRow { request: &self.request, values }),
            now,
        )
    }
}
