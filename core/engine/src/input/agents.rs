//! What agents tell of their hosts, and what their silence means.

use std::{collections::BTreeSet, time::Duration};

use capstan_model::{
    Attempt, EndCause, Hardware, Job, JobRef, Load, Outcome, Record, Run, Sample, Timestamp, names,
};

use super::RequestError;
use crate::{Engine, Order, state::HostId};

/// What an agent says each time it connects.
#[derive(Debug, Clone)]
pub struct Registration {
    /// What its host has.
    pub hardware: Hardware,
    /// Its present load.
    pub load: Load,
    /// A number that differs for each supervisor that the host has had.
    pub supervisor: u64,
    /// Every attempt that the host knows: running, or ended and not yet forgotten.
    pub attempts: BTreeSet<Attempt>,
}

/// Policing a job reads all its hosts, so the reports of only so many of them set it off.
const POLICING_HOSTS: usize = 16;

/// How long after its lease a job may be started elsewhere. It covers the time that freezing takes,
/// and clocks that run at different rates.
fn margin(lease: Duration) -> Duration {
    (lease / 10).max(Duration::from_secs(2))
}

impl Engine {
    /// An agent has connected. Its attempts and the engine's are brought to agree.
    pub fn host_joined(
        &mut self,
        name: &str,
        greeting: Registration,
        now: Timestamp,
    ) -> Result<(), RequestError> {
        let Registration { hardware, load, supervisor, attempts } = greeting;
        let near =
            || names::did_you_mean(name, self.config.cluster.hosts.iter().map(|host| &host.name));
        let id = self.hosts.id(name).ok_or_else(|| {
            RequestError::NotFound(format!("host `{name}` is not in cb.yaml{}", near()))
        })?;
        let host = self.hosts[id].name().clone();
        if self.hosts[id].hardware.as_ref() != Some(&hardware) {
            self.hosts.describe(name, hardware.clone());
            self.outbox.record(Record::Hardware(host.clone(), hardware));
        }
        self.hosts.edit(id, |host| {
            host.link.supervisor = Some(supervisor);
            host.hear(load);
        });
        self.hosts.mark_freed(id);
        attempts.iter().for_each(|attempt| _ = self.forget_if_stale(id, *attempt));
        for (attempt, nth) in self.present_on(id) {
            let Some((_, run)) = self.running(attempt.job) else { continue };
            if attempts.contains(&attempt) {
                self.outbox.order(&host, Order::Steer(attempt, run.steering()));
            } else if run.seats[nth].supervisor == supervisor {
                self.outbox.launch(attempt, nth..nth + 1);
            } else {
                self.attempt_ended(name, attempt, Outcome::of(EndCause::Lost(host.clone())), now);
            }
        }
        Ok(())
    }

    /// An agent's connection has closed. Its jobs go on.
    pub fn host_left(&mut self, name: &str) {
        self.hosts
            .id(name)
            .into_iter()
            .for_each(|id| self.hosts.edit(id, |host| host.link.supervisor = None));
    }

    /// An agent's regular report, with a sample of every attempt that has not ended there. Once the
    /// orders that follow from it are sent, the host's leases may be renewed.
    pub fn host_reported(
        &mut self,
        name: &str,
        load: Load,
        mut samples: Vec<Sample>,
        now: Timestamp,
    ) {
        let Some(id) = self.hosts.id(name) else { return };
        samples.retain(|sample| !self.forget_if_stale(id, sample.attempt));
        for Sample { attempt, setup, .. } in &samples {
            if self.running(attempt.job).is_some_and(|(_, run)| run.setup < *setup) {
                self.steer(attempt.job, now, |run| run.setup = *setup);
            }
        }
        let is_overloaded = |load: &Load| {
            self.hosts[id].config.thresholds.iter().any(|bound| bound.closes(load).is_some())
        };
        if self.hosts[id].link.load.as_ref().is_some_and(is_overloaded) && !is_overloaded(&load) {
            self.hosts.mark_freed(id);
        }
        self.hosts.edit(id, |host| {
            host.hear(load);
            host.link.samples =
                samples.into_iter().map(|sample| (sample.attempt.job, sample)).collect();
        });
        for (job, nth) in self.hosts[id].jobs.clone() {
            let seats = self.running(job).map_or(0, |(_, run)| run.seats.len());
            if nth.is_multiple_of(seats.div_ceil(POLICING_HOSTS)) {
                self.police(job, now);
            }
        }
    }

    pub(crate) fn running(&self, job: JobRef) -> Option<(&Job, &Run)> {
        let job = &self.jobs.get(&job)?.job;
        Some((job, job.run()?))
    }

    /// A job's current attempt and the number of its seat on a host, unless it has left that.
    pub(super) fn seat_on(&self, job: JobRef, id: HostId) -> Option<(Attempt, usize)> {
        let nth = *self.hosts[id].jobs.get(&job)?;
        let (job, run) = self.running(job)?;
        (!run.seats[nth].vacated).then_some((job.attempt(), nth))
    }

    fn present_on(&self, id: HostId) -> Vec<(Attempt, usize)> {
        self.hosts[id].jobs.keys().filter_map(|job| self.seat_on(*job, id)).collect()
    }

    /// Whether `attempt` is a job's current one, and has yet to leave this host.
    pub fn is_present(&self, attempt: Attempt, host: &str) -> bool {
        let seat = self.hosts.id(host).and_then(|id| self.seat_on(attempt.job, id));
        seat.is_some_and(|(current, _)| current == attempt)
    }

    fn forget_if_stale(&mut self, id: HostId, attempt: Attempt) -> bool {
        let host = self.hosts[id].name();
        let is_stale = !self.is_present(attempt, host);
        if is_stale {
            self.outbox.order(host, Order::Forget(attempt));
        }
        is_stale
    }

    /// Adds to every host's silence, and gives up on the attempts that have outlasted their lease.
    pub(crate) fn count_silence(&mut self, listened: Duration, now: Timestamp) {
        for id in self.hosts.add_silence(listened) {
            let (host, silent_for) =
                (self.hosts[id].name().clone(), self.hosts[id].link.silent_for);
            for (attempt, _) in self.present_on(id) {
                // A job whose command has ended has nothing left to lose, rerunnable or not.
                let patience = self.running(attempt.job).and_then(|(_, run)| {
                    run.limits
                        .lease
                        .or(run.seats[0].vacated.then_some(self.config.general.host_timeout))
                });
                if patience.is_some_and(|lease| silent_for >= lease + margin(lease)) {
                    self.attempt_ended(
                        &host,
                        attempt,
                        Outcome::of(EndCause::Lost(host.clone())),
                        now,
                    );
                }
            }
        }
    }
}
