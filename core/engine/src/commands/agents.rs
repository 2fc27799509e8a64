//! What agents tell of their hosts, and what their silence means.
//!
//! Launches and desired states may be lost or repeated on their way to a host. So each time that an
//! agent registers, the attempts that it knows and those that the engine expects are brought to agree.

use std::{collections::BTreeSet, time::Duration};

use capstan_model::{Attempt, EndCause, Hardware, Load, Outcome, Sample, Timestamp, names};

use super::{RequestError, endings};
use crate::{
    cluster::{Cluster, Transition},
    ids::HostId,
    outbox::{Order, Outbox},
};

/// What an agent says each time that it connects.
#[derive(Debug, Clone)]
pub struct Registration {
    /// What the host has.
    pub hardware: Hardware,
    /// The host's present load.
    pub load: Load,
    /// A number that differs for each supervisor that the host has had.
    pub supervisor: u64,
    /// Every attempt that the host knows: running, or ended and not yet forgotten.
    pub attempts: BTreeSet<Attempt>,
}

pub(crate) fn known_host(cluster: &Cluster, name: &str) -> Result<HostId, RequestError> {
    cluster.hosts().id(name).ok_or_else(|| {
        let known = cluster.config().cluster.hosts.iter().map(|host| &host.name);
        let hint = names::did_you_mean(name, known);
        RequestError::NotFound(format!("host `{name}` is not in cb.yaml{hint}"))
    })
}

/// Compares the attempts that a host knows with those that it should have, once it has registered.
pub(crate) fn reconcile(
    cluster: &Cluster,
    outbox: &mut Outbox,
    host: HostId,
    known: &BTreeSet<Attempt>,
    now: Timestamp,
) -> Vec<Transition> {
    let name = cluster.hosts()[host].name();
    for &attempt in known {
        if cluster.allocation_on(attempt, host).is_none() {
            outbox.send(name, Order::Forget(attempt));
        }
    }
    let supervisor = cluster.hosts()[host].agent.supervisor;
    let mut transitions = Vec::new();
    for (attempt, nth) in attempts_on(cluster, host) {
        let Some(run) = cluster.jobs().run(attempt.job) else { continue };
        if known.contains(&attempt) {
            outbox.send(name, Order::SetState(attempt, run.desired_state()));
        } else if Some(run.allocations[nth].supervisor) == supervisor {
            // The launch went to this supervisor, which has never heard of it, so it was lost.
            outbox.launch(attempt, nth..nth + 1);
        } else {
            // The launch went to an earlier supervisor, so nobody can tell whether the job ran.
            transitions.extend(lose(cluster, outbox, host, attempt, now));
        }
    }
    transitions
}

/// Takes in an agent's regular report. The host is told to forget any attempt that it should not have.
pub(crate) fn report(
    cluster: &Cluster,
    outbox: &mut Outbox,
    host: HostId,
    load: Load,
    reported: Vec<Sample>,
) -> Vec<Transition> {
    let mut transitions = Vec::new();
    let mut samples = Vec::with_capacity(reported.len());
    for sample in reported {
        let Sample { attempt, setup, .. } = sample;
        if cluster.allocation_on(attempt, host).is_none() {
            outbox.send(cluster.hosts()[host].name(), Order::Forget(attempt));
            continue;
        }
        if cluster.jobs().run(attempt.job).is_some_and(|run| run.setup < setup) {
            transitions.push(Transition::RecordSetupTime { job: attempt.job, setup });
        }
        samples.push(sample);
    }
    transitions.push(Transition::ReportHost { host, load, samples });
    transitions
}

/// The hosts that have jobs, and have been silent for too long.
pub(crate) fn silent_hosts(cluster: &Cluster) -> Vec<HostId> {
    let silent =
        cluster.hosts().iter().filter(|(_, host)| host.is_silent() && !host.jobs.is_empty());
    silent.map(|(id, _)| id).collect()
}

/// Gives up on a silent host's attempts whose leases have run out. A job that is not rerunnable has
/// no lease, and is left for its host to report on.
pub(crate) fn expire_leases(
    cluster: &Cluster,
    outbox: &mut Outbox,
    host: HostId,
    now: Timestamp,
) -> Vec<Transition> {
    let silent_for = cluster.hosts()[host].agent.silent_for;
    let mut transitions = Vec::new();
    for (attempt, _) in attempts_on(cluster, host) {
        let Some(run) = cluster.jobs().run(attempt.job) else { continue };
        let lease = match run.limits.lease {
            Some(lease) => lease,
            // A job whose command has ended has nothing left to lose, rerunnable or not.
            None if run.allocations[0].vacated => cluster.config().general.host_timeout,
            None => continue,
        };
        if silent_for >= lease + lease_margin(lease) {
            transitions.extend(lose(cluster, outbox, host, attempt, now));
        }
    }
    transitions
}

/// How long after its lease a job may be started elsewhere. The margin covers the time that freezing
/// takes, and clocks that run at different rates.
fn lease_margin(lease: Duration) -> Duration {
    (lease / 10).max(Duration::from_secs(2))
}

/// The attempts that have yet to leave a host, each with the index of its allocation there.
fn attempts_on(cluster: &Cluster, host: HostId) -> Vec<(Attempt, usize)> {
    let mut attempts = Vec::new();
    for (&job, &nth) in &cluster.hosts()[host].jobs {
        if let Some((job, run)) = cluster.jobs().running(job)
            && !run.allocations[nth].vacated
        {
            attempts.push((job.attempt(), nth));
        }
    }
    attempts
}

fn lose(
    cluster: &Cluster,
    outbox: &mut Outbox,
    host: HostId,
    attempt: Attempt,
    now: Timestamp,
) -> Vec<Transition> {
    let outcome = Outcome::of(EndCause::Lost(cluster.hosts()[host].name().clone()));
    endings::leave_host(cluster, outbox, host, attempt, outcome, now)
}
