//! What a running job is held to at each report of its hosts.

use std::time::Duration;

use capstan_model::{Job, JobEvent, JobRef, Size, StopCause, Timestamp};

use crate::Engine;

impl Engine {
    /// A running job's memory and processor time, over all its hosts, as last reported.
    pub(crate) fn sampled(&self, job: &Job) -> Option<(Size, Duration)> {
        let hosts = job.run()?.seats.iter().filter_map(|seat| self.hosts.named(&seat.host));
        let samples = hosts.filter_map(|host| host.link.samples.get(&job.reference));
        let current = samples
            .filter(|sample| sample.attempt == job.attempt())
            .map(|sample| (sample.memory, sample.cpu));
        current
            .reduce(|sum, one| (Size(sum.0.0.saturating_add(one.0.0)), sum.1.saturating_add(one.1)))
    }

    /// Holds a job to its queue's `memlimit`, and to the load thresholds of its queue and hosts.
    pub(crate) fn police(&mut self, reference: JobRef, now: Timestamp) {
        let Some((job, run)) = self.running(reference).filter(|(_, run)| !run.is_draining()) else {
            return;
        };
        let is_over = |limit: &Size| self.sampled(job).is_some_and(|(memory, _)| memory > *limit);
        if let Some(limit) = run.limits.total_memory.filter(is_over) {
            return self
                .steer(reference, now, |run| run.stopping = Some(StopCause::MemoryLimit(limit)));
        }
        let of_queue =
            self.config.queue(&job.request.queue).map_or(&[][..], |queue| &queue.thresholds);
        let was_suspended = run.suspension.by_load;
        let overload = run.seats.iter().find_map(|seat| {
            let host = self.hosts.named(&seat.host)?;
            let load = host.link.load.as_ref()?;
            let passed = host.config.thresholds.iter().chain(of_queue).find(|bound| {
                bound.stops(load)
                    || (was_suspended && bound.stop.is_some() && bound.closes(load).is_some())
            })?;
            Some(JobEvent::SuspendedByLoad {
                host: seat.host.clone(),
                index: passed.index,
                value: load[passed.index],
            })
        });
        if overload.is_some() != was_suspended {
            self.steer(reference, now, |run| run.suspend(now, |why| why.by_load = !was_suspended));
            self.outbox.event(reference, now, overload.unwrap_or(JobEvent::LoadRecovered));
        }
    }
}
