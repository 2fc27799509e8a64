//! The running jobs that a preemptor could take resources from, and the policy's order of them.

use std::{collections::BTreeSet, time::Duration};

use capstan_model::{Job, Run, Timestamp};

use super::rules::{action_against, preemptable_queues};
use crate::{
    cluster::{ActiveJob, Cluster, Location, PreemptAction, Resources},
    ids::HostId,
    policy::{Policies, Value, VictimColumn},
    scheduler::{
        backfill::expected_end,
        candidate::Candidate,
        policy_input::{JobRow, fact_values},
    },
};

/// A part of what a running job holds.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Part {
    Slots,
    AllButSlots,
    All,
}

/// A part of what a job holds on each of its hosts, and in the pool.
pub(super) fn holdings(
    cluster: &Cluster,
    job: &Job,
    run: &Run,
    part: Part,
) -> Vec<(Location, Resources)> {
    let mut held = Vec::new();
    for allocation in &run.allocations {
        let Some(id) = cluster.hosts().id(&allocation.host) else { continue };
        let resources = match part {
            Part::Slots => Resources::slots_only(allocation.slots.into(), job.request.exclusive),
            Part::AllButSlots => Resources::without_slots(allocation),
            Part::All => Resources::of_allocation(allocation, job.request.exclusive),
        };
        held.push((Location::Host(id), resources));
    }
    if part != Part::Slots && !run.pooled.is_empty() {
        held.push((Location::Pool, Resources::pooled(&run.pooled)));
    }
    held
}

/// A running job that the candidate may preempt.
pub(in crate::scheduler) struct Victim<'a> {
    pub(super) row: JobRow,
    run: &'a Run,
    /// The priority of the victim's queue.
    tier: i32,
    pub(super) action: PreemptAction,
    pub(super) grace: Duration,
    /// The slots that the victim would give up on hosts that the preemptor can use.
    usable_slots: u32,
    /// What preempting the victim would free.
    pub(super) frees: Vec<(Location, Resources)>,
    /// All that the victim holds until its expected end, if it is left alone.
    pub(super) holds: Vec<(Location, Resources)>,
    pub(super) expected_end: Timestamp,
}

impl Victim<'_> {
    pub(super) fn held_at(&self, location: Location) -> impl Iterator<Item = &Resources> {
        self.holds.iter().filter(move |(own, _)| *own == location).map(|(_, held)| held)
    }
}

/// The jobs that the candidate may preempt, and that hold something of use to it on these hosts or
/// in the pool.
pub(in crate::scheduler) fn possible_victims<'a>(
    cluster: &'a Cluster,
    candidate: &Candidate,
    hosts: &[HostId],
    now: Timestamp,
) -> Vec<Victim<'a>> {
    let usable_hosts: BTreeSet<_> = hosts.iter().copied().collect();
    let mut victims = Vec::new();
    for queue in preemptable_queues(cluster, candidate) {
        for &job in &queue.running {
            let other = &cluster.jobs()[job];
            let tier = queue.config.priority;
            victims.extend(as_victim(cluster, candidate, other, tier, &usable_hosts, now));
        }
    }
    victims
}

fn as_victim<'a>(
    cluster: &Cluster,
    candidate: &Candidate,
    other: &'a ActiveJob,
    tier: i32,
    usable_hosts: &BTreeSet<HostId>,
    now: Timestamp,
) -> Option<Victim<'a>> {
    let (action, grace) = action_against(cluster, candidate, other)?;
    let job = &other.job;
    let run = job.run()?;
    if run.is_terminating() || run.suspension.by_job.is_some() {
        return None;
    }
    cluster.hosts().count_evaluations(run.allocations.len());
    // A job that is waiting for its time slice has no slots to give.
    let freed_part = match (action, run.suspension.by_slice) {
        (PreemptAction::Suspend, true) => return None,
        (PreemptAction::Suspend, false) => Part::Slots,
        (_, true) => Part::AllButSlots,
        (_, false) => Part::All,
    };

    let owned_hosts = &cluster.queue(candidate.queue).owned_hosts;
    let holds_wanted_licence =
        run.pooled.keys().any(|name| candidate.request.pooled.contains_key(name));
    let mut is_of_use = false;
    let mut usable_slots = 0;
    for allocation in &run.allocations {
        // A job with a host that is down cannot be told to stop.
        let id = cluster.hosts().id(&allocation.host).filter(|id| cluster.hosts()[*id].is_up())?;
        let is_usable = usable_hosts.contains(&id);
        if owned_hosts.contains(id) && (is_usable || holds_wanted_licence) {
            is_of_use = true;
        }
        if is_usable && freed_part != Part::AllButSlots {
            usable_slots += allocation.slots;
        }
    }
    if !is_of_use {
        return None;
    }
    Some(Victim {
        row: JobRow::new(job, other.request.clone()),
        run,
        tier,
        action,
        grace,
        usable_slots,
        frees: holdings(cluster, job, run, freed_part),
        holds: holdings(cluster, job, run, Part::All),
        expected_end: expected_end(cluster, job, now),
    })
}

/// The victims that the queue's policy is willing to preempt, in its order. After a fault there are none.
pub(in crate::scheduler) fn order_victims<'v, 'a>(
    cluster: &Cluster,
    policies: &mut Policies,
    candidate: &Candidate,
    victims: &'v [Victim<'a>],
    now: Timestamp,
) -> Vec<&'v Victim<'a>> {
    if victims.is_empty() {
        return Vec::new();
    }
    let policy = &mut policies.of_mut(candidate.queue).preemption;
    let preemptor = candidate.row(cluster);
    let facts = fact_values(cluster, &policy.needs().facts, candidate.queue, Some(&preemptor), now);
    policy.fill_table(&facts, victims, |column, victim| match column {
        VictimColumn::Job(column) => victim.row.value(column),
        VictimColumn::RunTime => Value::Number(victim.run.run_time(now).as_secs_f64()),
        VictimColumn::Tier => Value::Number(victim.tier.into()),
        VictimColumn::Action => Value::Number((victim.action as u8).into()),
        VictimColumn::FirstHost => Value::Text(&victim.run.allocations[0].host),
        VictimColumn::UsableSlots => Value::Number(victim.usable_slots.into()),
    });
    let rows = policy.decide(now).unwrap_or_default();
    rows.into_iter().map(|row| &victims[row as usize]).collect()
}
