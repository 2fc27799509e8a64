//! QueueIterator a placement into a running job.

use capstan_config::MemoryLimit;
use capstan_model::{
    Dialect, HostAllocation, Job, JobRef, Limits, Phase, Run, Size, Timestamp,
    requirement::Reserved,
};

use super::Placement;
use crate::{Engine, state::ResolvedRequest};

impl Engine {
    pub(super) fn start(&mut self, job: JobRef, placement: Placement, now: Timestamp) {
        self.start_sharing(job, placement, false, now);
    }

    /// A job that shares its slots starts out waiting for its turn.
    pub(super) fn start_sharing(
        &mut self,
        job: JobRef,
        placement: Placement,
        shares: bool,
        now: Timestamp,
    ) {
        let Some((mut job, rest)) = self.take_first(job, now) else { return };
        let demand = self.demand(&job.request);
        let on_host = |(id, seat): (usize, HostAllocation)| {
            let host = &self.hosts[id];
            HostAllocation {
                host: host.name().clone(),
                supervisor: host.link.supervisor.unwrap_or(0),
                ..seat
            }
        };
        let seats: Vec<_> = placement.into_iter().map(on_host).collect();
        job.attempts += 1;
        self.outbox.launch(job.attempt(), 0..seats.len());
        let waited = now.since(job.eligible_since);
        self.outbox.waits.push((job.request.queue.clone(), waited));
        if let Some(queue) = demand.queue {
            self.queues[queue].note_start(waited, demand.run_limit, now);
        }
        let limits = self.limits(&job, &demand, &seats);
        let mut run =
            Run { started: now, seats, pooled: demand.pooled.clone(), limits, ..Run::default() };
        run.suspend(now, |why| why.by_slice = shares);
        job.phase = Phase::Running(Box::new(run));
        self.put(job, now);
        rest.into_iter().for_each(|rest| self.put(rest, now));
    }

    /// The limits of a job that runs in these seats.
    pub(crate) fn limits(
        &self,
        job: &Job,
        demand: &ResolvedRequest,
        seats: &[HostAllocation],
    ) -> Limits {
        let queue = demand.queue.map(|queue| &self.queues[queue].config);
        let total_memory = queue.and_then(|queue| match queue.memory_limit? {
            MemoryLimit::Fixed(size) => Some(size),
            MemoryLimit::PerCore => {
                let host = self.hosts.named(&seats.first()?.host)?;
                let per_core = host.memory()?.0.checked_div(host.cpus()?.into())?;
                Some(Size(per_core.saturating_mul(job.request.slots.into())))
            }
        });
        let is_rerunnable = job
            .spec
            .rerunnable
            .unwrap_or(job.spec.requeue != Some(false) && queue.is_some_and(|queue| queue.reruns));
        // In Slurm's commands, the memory that a job asks for is also its limit.
        let is_held_to_seats = job.spec.dialect == Dialect::Slurm
            && job.request.requirement.rusage.contains_key(&Reserved::Memory);
        let reserved = seats
            .iter()
            .map(|seat| seat.memory)
            .max()
            .filter(|size| is_held_to_seats && size.0 > 0);
        Limits {
            run: demand.run_limit,
            memory: job.spec.memory_limit.or(reserved),
            total_memory,
            lease: (is_rerunnable && !job.spec.interactive)
                .then_some(self.config.general.host_timeout),
        }
    }
}
