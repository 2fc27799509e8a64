//! Where `ctop` or `cbot` put a job.

use std::sync::Arc;

use super::{Job, JobSpec, Phase, Request};
use crate::{Indices, JobRef, Timestamp};

/// A place in a queue, beside another job. The moved job is scored as that job would be, so the
/// place holds under any policy, and after the other job has gone.
#[derive(Debug, Clone, PartialEq)]
pub struct Place {
    /// The other job.
    pub beside: Neighbour,
    /// Below 0 to stand before it, above 0 to stand after it.
    pub offset: i64,
}

/// All that the score of a waiting job depended on.
#[derive(Debug, Clone, PartialEq)]
pub struct Neighbour {
    /// Which job it was.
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
    /// The job as it is now.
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

    /// A job that is scored as that one was.
    pub fn to_job(&self) -> Job {
        let Self { reference, request, spec, attempts, eligible_since } = self.clone();
        let (rest, phase) = (Indices::default(), Phase::Waiting);
        Job { reference, rest, request, spec, attempts, eligible_since, place: None, phase }
    }
}
