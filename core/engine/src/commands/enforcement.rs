//! Holds running jobs to their queue's `memlimit`, and to the load thresholds of their queue and
//! hosts. This runs after each report from a host. The hosts themselves enforce the other limits.

use capstan_model::{Job, JobEvent, Run, Timestamp};

use crate::{
    cluster::{Cluster, Transition},
    ids::HostId,
    outbox::Outbox,
};

/// Checking a job reads all its hosts, so the reports of only this many of them set off a check.
const MAX_CHECKING_HOSTS: usize = 16;

/// Checks the jobs of a host that has just reported.
pub(crate) fn enforce_limits(
    cluster: &Cluster,
    outbox: &mut Outbox,
    host: HostId,
    now: Timestamp,
) -> Vec<Transition> {
    let mut transitions = Vec::new();
    for (&job, &nth) in &cluster.hosts()[host].jobs {
        let Some((record, run)) = cluster.jobs().running(job) else { continue };
        if run.is_terminating()
            || !nth.is_multiple_of(run.allocations.len().div_ceil(MAX_CHECKING_HOSTS))
        {
            continue;
        }
        if let Some(limit) = run.limits.total_memory
            && cluster.hosts().sampled_use(record).is_some_and(|(memory, _)| memory > limit)
        {
            transitions.push(Transition::StopAtMemoryLimit { job, limit });
            continue;
        }
        let overload = find_overload(cluster, record, run);
        let is_overloaded = overload.is_some();
        if is_overloaded != run.suspension.by_load {
            outbox.log(job, now, overload.unwrap_or(JobEvent::LoadRecovered));
            transitions.push(Transition::SetOverloaded { job, is_overloaded });
        }
    }
    transitions
}

/// The first load on a job's hosts for which the job should be suspended.
///
/// A job is suspended when a load passes its `stop` threshold. It is resumed only when that load is
/// back within the `schedule` threshold, so that it does not flap between the two states.
fn find_overload(cluster: &Cluster, job: &Job, run: &Run) -> Option<JobEvent> {
    let queue = cluster.config().queue(&job.request.queue);
    let of_queue = queue.map_or(&[][..], |queue| &queue.thresholds);
    for host in
        run.allocations.iter().filter_map(|allocation| cluster.hosts().named(&allocation.host))
    {
        let Some(load) = &host.agent.load else { continue };
        for threshold in host.config.thresholds.iter().chain(of_queue) {
            let stays_suspended = run.suspension.by_load
                && threshold.stop.is_some()
                && threshold.closes(load).is_some();
            if threshold.stops(load) || stays_suspended {
                let index = threshold.index;
                let host = host.name().clone();
                return Some(JobEvent::SuspendedByLoad { host, index, value: load[index] });
            }
        }
    }
    None
}
