//! Who may preempt whom, and what happens to a victim.
//!
//! `preempt_type` chooses where the rules are: in each queue's list of the queues that it preempts,
//! or in each QOS's list of the QOS that it preempts. Either way a job has one *label*, the name of its
//! queue or QOS, and a preemptor has a list of labels.

use std::{collections::BTreeSet, time::Duration};

use capstan_config::PreemptType;
use capstan_model::{JobRef, JobSpec, Name, accounting::PreemptMode};

use crate::cluster::{Cluster, PreemptAction, ResolvedRequest};

fn goes_by_qos(cluster: &Cluster) -> bool {
    cluster.config().general.preempt_type == PreemptType::Qos
}

pub(super) fn label_of<'a>(cluster: &Cluster, request: &'a ResolvedRequest) -> &'a Name {
    if goes_by_qos(cluster) { &request.asked.qos } else { &request.asked.queue }
}

/// The labels of the jobs that a job with this request may preempt.
pub(super) fn labels_preempted_by<'a>(
    cluster: &'a Cluster,
    request: &'a ResolvedRequest,
) -> Vec<&'a Name> {
    if goes_by_qos(cluster) {
        return request.accounting.qos.preempts.iter().collect();
    }
    cluster.queue_of(request).into_iter().flat_map(|queue| &queue.config.preempts).collect()
}

/// The labels that any job may preempt.
pub(super) fn preemptable_labels(cluster: &Cluster) -> BTreeSet<Name> {
    if goes_by_qos(cluster) {
        let all_qos =
            cluster.accounting().into_iter().flat_map(|accounting| accounting.qos.values());
        return all_qos.flat_map(|qos| &qos.preempts).cloned().collect();
    }
    cluster.queues().values().flat_map(|queue| &queue.config.preempts).cloned().collect()
}

/// Whether the rules let a job with this request preempt any other.
pub(in crate::scheduler) fn can_preempt(cluster: &Cluster, request: &ResolvedRequest) -> bool {
    !labels_preempted_by(cluster, request).is_empty()
}

/// Whether a preemptor with these labels may preempt a job, or take what is kept for it, given the
/// request under which that job runs or waits.
pub(super) fn may_preempt(
    cluster: &Cluster,
    labels: &[&Name],
    job: JobRef,
    request: &ResolvedRequest,
) -> bool {
    labels.contains(&label_of(cluster, request))
        && cluster
            .jobs()
            .covering(job)
            .is_some_and(|other| fate_of(cluster, &other.job.spec, request).is_some())
}

/// What preemption does to a job, and after how much grace time. Returns `None` if nothing may
/// preempt that job.
pub(super) fn fate_of(
    cluster: &Cluster,
    spec: &JobSpec,
    request: &ResolvedRequest,
) -> Option<(PreemptAction, Duration)> {
    let general = &cluster.config().general;
    let queue = &cluster.queue_of(request)?.config;
    let (mode, grace) = if goes_by_qos(cluster) {
        (request.accounting.qos.preempt_mode, request.accounting.qos.grace)
    } else {
        (queue.preempt_mode, queue.preempt_grace)
    };
    let may_requeue = spec.requeue.unwrap_or(general.job_requeue) && !spec.interactive;
    let action = match mode.unwrap_or(general.preempt_mode) {
        PreemptMode::Off => return None,
        PreemptMode::Suspend => PreemptAction::Suspend,
        PreemptMode::Requeue if may_requeue => PreemptAction::Requeue,
        PreemptMode::Requeue | PreemptMode::Cancel => PreemptAction::Cancel,
    };
    Some((action, grace))
}
