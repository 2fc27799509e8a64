//! Who may preempt whom, and what happens to a victim.
//!
//! `preempt_type` chooses where the rules are: in each queue's list of the queues that it preempts,
//! or in each QOS's list of the QOS that it preempts.

use std::time::Duration;

use capstan_config::PreemptType;
use capstan_model::{JobRef, accounting::PreemptMode};

use crate::{
    cluster::{ActiveJob, Cluster, PreemptAction, Queue, ResolvedRequest},
    scheduler::candidate::Candidate,
};

fn goes_by_qos(cluster: &Cluster) -> bool {
    cluster.config().general.preempt_type == PreemptType::Qos
}

/// Whether the rules let a job with this request preempt any other.
pub(in crate::scheduler) fn can_preempt(cluster: &Cluster, request: &ResolvedRequest) -> bool {
    if goes_by_qos(cluster) {
        return !request.accounting.qos.preempts.is_empty();
    }
    cluster.queue_of(request).is_some_and(|queue| !queue.config.preempts.is_empty())
}

/// The queues that may have jobs which the candidate can preempt.
pub(super) fn preemptable_queues<'a>(
    cluster: &'a Cluster,
    candidate: &Candidate,
) -> impl Iterator<Item = &'a Queue> {
    let names = &cluster.queue(candidate.queue).config.preempts;
    cluster
        .queues()
        .values()
        .filter(|queue| goes_by_qos(cluster) || names.contains(&queue.config.name))
}

pub(super) fn may_preempt(cluster: &Cluster, candidate: &Candidate, job: JobRef) -> bool {
    cluster.jobs().get(job).is_some_and(|other| action_against(cluster, candidate, other).is_some())
}

/// What the candidate would do to another job, and after how much grace time. Returns `None` if the
/// candidate may not preempt that job.
pub(super) fn action_against(
    cluster: &Cluster,
    candidate: &Candidate,
    ActiveJob { job, request, .. }: &ActiveJob,
) -> Option<(PreemptAction, Duration)> {
    let general = &cluster.config().general;
    let queue = &cluster.queue_of(request)?.config;
    let (mode, grace) = if goes_by_qos(cluster) {
        if !candidate.request.accounting.qos.preempts.contains(&job.request.qos) {
            return None;
        }
        (request.accounting.qos.preempt_mode, request.accounting.qos.grace)
    } else {
        if !cluster.queue(candidate.queue).config.preempts.contains(&queue.name) {
            return None;
        }
        (queue.preempt_mode, queue.preempt_grace)
    };
    let may_requeue = job.spec.requeue.unwrap_or(general.job_requeue) && !job.spec.interactive;
    let action = match mode.unwrap_or(general.preempt_mode) {
        PreemptMode::Off => return None,
        PreemptMode::Suspend => PreemptAction::Suspend,
        PreemptMode::Requeue if may_requeue => PreemptAction::Requeue,
        PreemptMode::Requeue | PreemptMode::Cancel => PreemptAction::Cancel,
    };
    Some((action, grace))
}
