//! What another configuration would do to the present jobs, for a dry run of a reconfig.
//!
//! The engine builds a second cluster under that configuration, and runs one pass on it. These
//! functions then compare the two clusters.

use std::collections::BTreeMap;

use capstan_model::{JobRef, Name, Run, StopCause, Timestamp};

use super::{pending_reason::why_class_is_infeasible, why};
use crate::{
    cluster::{ActiveJob, Cluster},
    policy::Policies,
    scheduler::{Scheduler, handover::awaited_victims},
};

/// What would happen to one job.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Change {
    /// The job would start on these hosts.
    Starts(Vec<Name>),
    /// The job would start once these jobs had left.
    Preempts(Vec<JobRef>),
    /// The job would be suspended for this preemptor.
    Suspended(JobRef),
    /// The job would go back to its queue for this preemptor.
    Requeued(JobRef),
    /// The job would be ended for this preemptor.
    Cancelled(JobRef),
    /// The job would have its slots back.
    Resumes,
    /// The job could never start under that configuration, for this reason.
    Stranded(String),
    /// The job would move in its queue, from the first position to the second.
    Moves(u64, u64),
}

/// The position of every eligible job in its queue, queue by queue and in order.
pub(crate) fn positions(
    cluster: &Cluster,
    scheduler: &Scheduler,
    policies: &mut Policies,
    now: Timestamp,
) -> Vec<(JobRef, u64)> {
    let mut positions = Vec::new();
    for queue in cluster.queues().ids() {
        positions.extend(why::positions(cluster, scheduler, policies, queue, now));
    }
    positions
}

/// The jobs that would start, be preempted, resume or be stranded.
pub(crate) fn changed_jobs(present: &Cluster, next: &Cluster) -> Vec<(JobRef, Change)> {
    let mut stranded_classes = BTreeMap::new();
    let mut changes = Vec::new();
    for ActiveJob { job, request, .. } in next.jobs().iter() {
        let reference = job.reference;
        let is_newly_nominated = next.preemption().is_nominated(reference)
            && !present.preemption().is_nominated(reference);
        let change = if let Some(run) = job.run() {
            change_to_run(present.jobs().run(reference), run)
        } else if is_newly_nominated {
            Some(Change::Preempts(awaited_victims(next, reference).into_iter().collect()))
        } else {
            let find_reason = || newly_stranded(present, next, reference);
            let reason = stranded_classes.entry(request.class).or_insert_with(find_reason);
            reason.clone().map(Change::Stranded)
        };
        if let Some(change) = change {
            changes.push((reference, change));
        }
    }
    // A pass ends no job but one whose dependency can never be met.
    for ActiveJob { job, .. } in present.jobs().iter() {
        if job.spec.dependency.is_some() && next.jobs().get(job.reference).is_none() {
            let why = "its dependency can never be met, so it would be ended";
            changes.push((job.reference, Change::Stranded(why.into())));
        }
    }
    changes
}

/// The jobs that would still be eligible, in another position. `new` gives the order of the result.
pub(crate) fn moved_jobs(
    next: &Cluster,
    old: Vec<(JobRef, u64)>,
    new: Vec<(JobRef, u64)>,
) -> Vec<(JobRef, Change)> {
    let old: BTreeMap<_, _> = old.into_iter().collect();
    let mut moves = Vec::new();
    for (job, to) in new {
        let is_eligible = next.jobs().get(job).is_some_and(|active| active.is_eligible);
        if let Some(&from) = old.get(&job)
            && from != to
            && is_eligible
        {
            moves.push((job, Change::Moves(from, to)));
        }
    }
    moves
}

fn change_to_run(old: Option<&Run>, new: &Run) -> Option<Change> {
    let Some(old) = old else {
        return Some(Change::Starts(new.allocations.iter().map(|own| own.host.clone()).collect()));
    };
    if old.stopping.is_none() {
        match new.stopping {
            Some(StopCause::Preempted(preemptor)) => return Some(Change::Requeued(preemptor)),
            Some(StopCause::Displaced(preemptor)) => return Some(Change::Cancelled(preemptor)),
            _ => {}
        }
    }
    match (old.suspension.by_job, new.suspension.by_job) {
        (None, Some(preemptor)) => Some(Change::Suspended(preemptor)),
        (Some(_), None) => Some(Change::Resumes),
        _ => None,
    }
}

/// Why a pending job could never start under the next configuration, if it can under the present one.
fn newly_stranded(present: &Cluster, next: &Cluster, job: JobRef) -> Option<String> {
    let why = why_stranded(next, job)?;
    why_stranded(present, job).is_none().then_some(why)
}

fn why_stranded(cluster: &Cluster, job: JobRef) -> Option<String> {
    let ActiveJob { job, request, .. } = cluster.jobs().get(job)?;
    if job.run().is_some() {
        return None;
    }
    request.problem.clone().or_else(|| why_class_is_infeasible(cluster, request))
}
