//! Describes the position in a queue that `ctop` or `cbot` gave a job.

use std::sync::Arc;

use super::{Job, JobSpec, Phase, Request};
use crate::{Indices, JobRef, Timestamp};

/// A position in a queue, next to another job. The moved job is scored as its neighbour would be,
/// so the position holds under any policy, and after the neighbour has gone.
#[derive(Debug, Clone, PartialEq)]
pub struct Place {
    /// The job that the moved job stands next to.
    pub beside: Neighbour,
    /// Negative to stand before the neighbour, positive to stand after it.
    pub offset: i64,
}

/// A snapshot of everything that a pending job's score depends on.
#[derive(Debug, Clone, PartialEq)]
pub struct Neighbour {
    /// The job's id and index.
    pub reference: JobRef,
    /// The job's request.
    pub request: Arc<Request>,
    /// The job's other options.
    pub spec: Arc<JobSpec>,
    /// How often the job had been started.
    pub attempts: u32,
    /// When the job last became eligible to start.
    pub eligible_since: Timestamp,
}

impl Neighbour {
    /// Takes a snapshot of a job.
    pub fn of(job: &Job) -> Self {
        let Job { reference, attempts, eligible_since, .. } = *job;
        Self {
            reference,
            request: job.request.clone(),
            spec: job.spec.clone(),
            attempts,
            eligible_since,
        }
    }

    /// A pending job that gets the same score as the job in the snapshot.
    pub fn to_job(&self) -> Job {
        let Self { reference, request, spec, attempts, eligible_since } = self.clone();
        Job {
            reference,
            rest: Indices::default(),
            request,
            spec,
            attempts,
            eligible_since,
            place: None,
            phase: Phase::Pending,
        }
    }
}
