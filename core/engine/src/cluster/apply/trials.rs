//! The transitions of trial runs. A trial run starts as any other does: see `jobs::start`.

use std::sync::Arc;

use capstan_model::{JobEvent, JobRef, Phase, StopCause};

use super::{Change, index, jobs};
use crate::cluster::{ResolvedRequest, run_limits};

/// Makes a trial run a regular one, which is charged for from its start.
pub(super) fn keep(change: &mut Change<'_>, job: JobRef, request: &ResolvedRequest) {
    let Some(mut job) = index::take(change, job) else { return };
    let now = change.now;
    let was_in_this_queue = job.request.queue == request.asked.queue;
    job.request = request.asked.clone();
    Arc::make_mut(&mut job.spec).had_trial = false;
    if let Some(run) = job.run() {
        // A switch during the trial run may have left it less than its queue's limit.
        let mut limits = run.limits;
        if !was_in_this_queue {
            limits = run_limits(change.cluster, &job, request, &run.allocations);
        }
        change.cluster.usage.charge(request, run.run_time(now), now, change.outbox);
        jobs::note_wait(change, &job, request, run.started);
        if let Phase::Running(run) = &mut job.phase {
            run.trial_until = None;
            run.limits.run = limits.run;
            run.limits.total_memory = limits.total_memory;
        }
    }
    change.outbox.log(job.reference, now, JobEvent::TrialKept);
    change.outbox.send_desired_state(job.reference);
    index::put(change, job);
}

/// Kills a trial run at once. Its job has lost nothing by that, and another may be waiting.
pub(super) fn end(change: &mut Change<'_>, job: JobRef, in_favour_of: Option<JobRef>) {
    jobs::update_running(change, job, |run| {
        run.stopping.get_or_insert(StopCause::TrialOver(in_favour_of));
        run.hurried = true;
    });
}

/// Takes out of line the jobs whose trial runs are on a silent host, and puts back those that are
/// heard of again. Such a run cannot be stopped, and would keep its whole class waiting.
pub(super) fn follow_silence(change: &mut Change<'_>) {
    for job in change.cluster.trials.jobs().collect::<Vec<_>>() {
        let is_eligible =
            index::should_be_eligible(change.cluster, change.cluster.jobs.at(job), change.now);
        index::set_eligible(change, job, is_eligible);
    }
}
