//! Carries out a [`Transition`]. This folder has the only code that changes a cluster.
//!
//! `index.rs` takes a job out of every index and puts it back, which is how any job changes.
//! The other files have the transitions that need more than a few lines.

mod dependents;
mod hosts;
mod index;
mod jobs;
mod reconfigure;
mod trials;

use std::collections::BTreeMap;

use capstan_model::{Job, JobRef, Name, Phase, Record, StateCounts, StopCause, Switch, Timestamp};

use jobs::StartKind;

use super::{Cluster, Delta, Transition};
use crate::outbox::Outbox;

/// A transition in progress: the cluster, and the places where its effects are noted.
struct Change<'a> {
    cluster: &'a mut Cluster,
    outbox: &'a mut Outbox,
    delta: Delta,
    now: Timestamp,
}

pub(super) fn apply(
    cluster: &mut Cluster,
    transition: Transition,
    now: Timestamp,
    outbox: &mut Outbox,
) -> Delta {
    let mut change = Change { cluster, outbox, delta: Delta::default(), now };
    dispatch(&mut change, transition);
    dependents::follow_counterparts(&mut change);
    let touched = change.cluster.hosts.take_changes();
    Delta { changed_hosts: touched.changed, freed_hosts: touched.freed, ..change.delta }
}

/// Fills a new cluster from stored records. Nothing is stored again, and there is no delta, because
/// a new scheduler reads the whole cluster.
pub(super) fn restore(
    cluster: &mut Cluster,
    switches: BTreeMap<(Switch, Name), String>,
    history: BTreeMap<JobRef, StateCounts>,
    jobs: Vec<Job>,
    now: Timestamp,
) {
    let outbox = &mut Outbox::default();
    let mut change = Change { cluster, outbox, delta: Delta::default(), now };
    for ((switch, name), comment) in switches {
        hosts::set_switch(&mut change, switch, &name, Some(comment));
    }
    dependents::follow_targets(change.cluster, &history);
    index::load_jobs(&mut change, jobs);
    dependents::restore(&mut change, &history);
    change.cluster.hosts.take_changes();
}

fn dispatch(change: &mut Change<'_>, transition: Transition) {
    let now = change.now;
    match transition {
        Transition::Submit { job, history } => {
            change.cluster.jobs.set_last_id(job.numbering().last());
            dependents::put(change, job, &history);
        }
        Transition::Update { replaces, job, others, history } => {
            let old = index::take(change, replaces);
            change.outbox.send_desired_state(job.reference);
            if let Some(others) = others {
                index::put(change, *others);
            }
            if old.is_some_and(|old| old.spec.dependency == job.spec.dependency) {
                index::put(change, job);
            } else {
                dependents::put(change, job, &history);
            }
        }
        Transition::Revive { ended, is_held, history } => {
            // Dependents had counted the job as ended.
            change.cluster.eligibility.remove(&ended);
            let phase = if is_held { Phase::Held } else { Phase::Pending };
            dependents::put(change, Job { phase, eligible_since: now, ..ended }, &history);
        }
        Transition::AssignAccount { job, request } => {
            if let Some(job) = index::take(change, job) {
                index::put(change, Job { request, ..job });
            }
        }

        Transition::Start { job, request, placement, shares_slots } => {
            let kind = if shares_slots { StartKind::Shared } else { StartKind::Regular };
            jobs::start(change, job, &request, placement, kind);
        }
        Transition::StartTrial { job, request, placement, length } => {
            jobs::start(change, job, &request, placement, StartKind::Trial(length));
        }
        Transition::KeepTrial { job, request } => trials::keep(change, job, &request),
        Transition::EndTrial { job, in_favour_of } => trials::end(change, job, in_favour_of),
        Transition::Preempt { victim, preemptor, action, grace } => {
            jobs::preempt(change, victim, preemptor, action, grace);
        }
        Transition::Nominate { job, request, placement } => {
            jobs::nominate(change, job, &request, placement);
        }
        Transition::CancelNomination(job) => {
            index::remove_nomination(change, job);
            index::set_eligible(change, job, true);
        }
        Transition::EndSlice(job) => {
            jobs::update_running(change, job, |run| run.suspend(now, |why| why.by_slice = true));
        }
        Transition::ReturnSlots(job) => jobs::return_slots(change, job),
        Transition::ReserveSlots(queue, reservation) => {
            hosts::reserve_slots(change, queue, reservation);
        }
        Transition::ReleaseSlotReservations => hosts::release_slot_reservations(change),

        Transition::RecordSetupTime { job, setup } => {
            jobs::update_running(change, job, |run| run.setup = run.setup.max(setup));
        }
        Transition::SetOverloaded { job, is_overloaded } => {
            jobs::update_running(change, job, |run| {
                run.suspend(now, |why| why.by_load = is_overloaded);
            });
        }
        Transition::StopAtMemoryLimit { job, limit } => {
            jobs::update_running(change, job, |run| {
                run.stopping = Some(StopCause::MemoryLimit(limit));
            });
        }
        Transition::StopForShutdown { job, hurried } => {
            jobs::update_running(change, job, |run| {
                run.stopping.get_or_insert(StopCause::Shutdown);
                run.hurried |= hurried;
            });
        }
        Transition::HostReleased { job, release } => jobs::release_host(change, job, &release),
        Transition::EndAttempt { job, refund, run_time } => {
            jobs::end_attempt(change, job, refund, run_time);
        }

        Transition::RegisterHost { host, hardware, load, supervisor } => {
            hosts::register(change, host, hardware, load, supervisor);
        }
        Transition::DisconnectHost(host) => {
            change.cluster.hosts.edit(host, |host| host.agent.supervisor = None);
        }
        Transition::ReportHost { host, load, samples } => {
            hosts::report(change, host, load, samples);
        }
        Transition::CountSilence(listened) => {
            change.cluster.hosts.add_silence(listened);
            trials::follow_silence(change);
        }

        Transition::SetSwitch { switch, name, comment } => {
            hosts::set_switch(change, switch, &name, comment.clone());
            change.outbox.store(Record::Switch(switch, name, comment));
        }
        Transition::DeactivateQueues => {
            for queue in change.cluster.queues.values_mut() {
                queue.inactive.get_or_insert_default();
            }
        }
        Transition::SetUsage { user, account, slot_seconds } => {
            change.cluster.usage.set(user, &account, slot_seconds, now, change.outbox);
        }
        Transition::Reconfigure { config, accounting } => {
            reconfigure::reconfigure(change, config, accounting)
        }

        Transition::UpdateEligibility => dependents::update_eligibility(change),
        Transition::ClockSetBack => change.cluster.eligibility.mark_begin_times_dirty(),
        Transition::Sweep => {
            for class in change.cluster.jobs.classes.sweep() {
                change.cluster.classes.remove_member(class);
            }
            change.delta.dropped_classes = change.cluster.classes.sweep();
            change.cluster.eligibility.sweep();
        }
    }
}
