//! Checks that no start, submission or change of queue takes a job over a limit.
//!
//! Each such event is checked when it happens. A cluster at rest can rightly be over a limit,
//! because an administrator may lower a limit beneath what is in use.

use capstan_engine::audit::Snapshot;
use capstan_model::{Job, JobRef};

use super::model::Cluster;

/// Checks a job that is about to start or be nominated.
pub(super) fn check_start(before: Cluster<'_>, job: JobRef) {
    let exceeded = before.exceeded_limits(before.job(job), &[]);
    assert!(exceeded.is_empty(), "job {job} starts over its limits: {exceeded:?}");
}

/// Checks every job that has started. The check is valid only where no limit is ever lowered.
pub(super) fn check_running_jobs(cluster: Cluster<'_>) {
    for job in cluster.state.jobs.iter().filter(|job| job.run().is_some()) {
        let exceeded = cluster.exceeded_limits(job, &[]);
        assert!(exceeded.is_empty(), "job {} runs over its limits: {exceeded:?}", job.reference);
    }
}

/// Checks the jobs that have been submitted, or moved to another queue, since `earlier`.
pub(super) fn check_requests(earlier: &Snapshot, cluster: Cluster<'_>) {
    for job in &cluster.state.jobs {
        match earlier.jobs.iter().find(|old| old.covers(job.reference)) {
            None => check_submission(cluster, job),
            // A snapshot may show a job that waits in several queues in any of them.
            Some(old) if old.request.queues.contains(&job.request.queue) => {}
            Some(old) if old.request.queue != job.request.queue => check_move(cluster, old, job),
            Some(_) => {}
        }
    }
}

fn check_submission(cluster: Cluster<'_>, job: &Job) {
    let site = cluster.site;
    for limit in site.limits(job).iter().filter(|limit| limit.is_on_submitted_jobs()) {
        // Only the jobs up to `job` are counted, because later jobs may be bound by other limits.
        let so_far =
            cluster.state.jobs.iter().filter(|other| other.reference.id <= job.reference.id);
        let submitted: u64 =
            so_far.filter(|other| limit.counts(site, job, other)).map(Job::count).sum();
        assert!(submitted <= limit.max, "job {} was accepted over {limit:?}", job.reference);
    }
}

/// Checks a job that has changed queue. The move adds nothing to a limit that already counted the
/// job, so only the other limits have to hold.
fn check_move(cluster: Cluster<'_>, old: &Job, job: &Job) {
    let site = cluster.site;
    for limit in site.limits(job).iter().filter(|limit| !limit.counts(site, job, old)) {
        let is_exceeded = if limit.is_on_submitted_jobs() {
            let counted = cluster.state.jobs.iter().filter(|other| limit.counts(site, job, other));
            counted.map(Job::count).sum::<u64>() > limit.max
        } else {
            job.run().is_some() && limit.is_exceeded(site, job, &cluster.active_jobs_beside(job))
        };
        assert!(!is_exceeded, "job {} was moved over {limit:?}", job.reference);
    }
}
