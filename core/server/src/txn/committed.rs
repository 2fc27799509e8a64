//! Describes a commit to the parts that follow commits: streams, metrics, mail and waiting commands.

use std::{sync::Arc, time::Duration};

use capstan_config::Config;
use capstan_engine::Engine;
use capstan_model::{Attempt, Job, JobId, JobRef, Name};

/// A part that acts on commits. Its methods run on the core's thread, so they must never wait.
pub(crate) trait Subscriber: Send {
    /// Called after each commit, including a commit that wrote nothing.
    fn committed(&self, _commit: &Committed<'_>) {}

    /// Called when a commit has failed. All that its batch did is about to be undone.
    fn commit_failed(&self, _timings: &Timings) {}
}

/// How long the work of one batch took.
#[derive(Default)]
pub(crate) struct Timings {
    /// The time of each scheduling pass.
    pub(crate) passes: Vec<Duration>,
    /// The time of the commit, if the batch wrote anything.
    pub(crate) commit: Option<Duration>,
}

/// What one batch has made durable, and the state of the jobs after that batch.
pub(crate) struct Committed<'a> {
    /// For each job that started, its queue and how long it had been eligible.
    pub(crate) started: &'a [(Name, Duration)],
    /// The jobs whose records were written, including those that ended. A job may be listed twice.
    pub(crate) changed: &'a [JobRef],
    /// The jobs that ended.
    pub(crate) ended: &'a [Job],
    pub(crate) timings: &'a Timings,
    pub(super) engine: &'a Engine,
}

impl Committed<'_> {
    /// The configuration in force.
    pub(crate) fn config(&self) -> &Arc<Config> {
        self.engine.config()
    }

    /// A job that has not ended.
    pub(crate) fn active_job(&self, job: JobRef) -> Option<&Job> {
        self.engine.job(job)
    }

    /// Whether any job of a submission has yet to end.
    pub(crate) fn has_active_jobs(&self, id: JobId) -> bool {
        self.engine.active_jobs(Some(id)).next().is_some()
    }

    /// Whether `attempt` is its job's current attempt, and has yet to leave `host`.
    pub(crate) fn is_on_host(&self, attempt: Attempt, host: &str) -> bool {
        self.engine.is_present(attempt, host)
    }
}
