//! The limits that a job's hosts enforce while it runs: its time, its memory and its lease.

use capstan_config::{MemoryLimit, QueueConfig};
use capstan_model::{Dialect, HostAllocation, Job, Limits, Size, requirement::Reserved};

use super::{Cluster, ResolvedRequest};

/// The limits of a job that runs with these allocations.
pub(crate) fn run_limits(
    cluster: &Cluster,
    job: &Job,
    request: &ResolvedRequest,
    allocations: &[HostAllocation],
) -> Limits {
    let queue = cluster.queue_of(request).map(|queue| &queue.config);
    let is_rerunnable = match cluster.queue_of(request) {
        Some(queue) => queue.reruns(&job.spec),
        None => job.spec.rerunnable == Some(true) && !job.spec.interactive,
    };
    Limits {
        run: request.run_limit,
        memory: job.spec.memory_limit.or(implied_memory_limit(job, allocations)),
        total_memory: queue.and_then(|queue| queue_memory_limit(cluster, queue, job, allocations)),
        lease: is_rerunnable.then_some(cluster.config.general.host_timeout),
    }
}

/// In Slurm's commands, the memory that a job asks for is also its limit on each host.
fn implied_memory_limit(job: &Job, allocations: &[HostAllocation]) -> Option<Size> {
    let asks_for_memory = job.request.requirement.rusage.contains_key(&Reserved::Memory);
    if job.spec.dialect != Dialect::Slurm || !asks_for_memory {
        return None;
    }
    let largest = allocations.iter().map(|allocation| allocation.memory).max();
    largest.filter(|size| size.0 > 0)
}

/// The queue's `memlimit`, which applies to a job's use on all its hosts together.
fn queue_memory_limit(
    cluster: &Cluster,
    queue: &QueueConfig,
    job: &Job,
    allocations: &[HostAllocation],
) -> Option<Size> {
    match queue.memory_limit? {
        MemoryLimit::Fixed(size) => Some(size),
        MemoryLimit::PerCore => {
            let first_host = cluster.hosts.named(&allocations.first()?.host)?;
            let per_core = first_host.memory()?.0.checked_div(first_host.cpus()?.into())?;
            Some(Size(per_core.saturating_mul(job.request.slots.into())))
        }
    }
}
