//! The running jobs that a preemptor could take resources from, and the policy's order of them.

use capstan_model::JobRef;

use super::{preemptable::Victim, preemptor::Preemptor};
use crate::{
    cluster::Location,
    ids::HostId,
    policy::{Policies, Value, VictimColumn},
};

/// What one host is to a preemptor.
#[derive(Clone, Copy)]
struct HostUse {
    is_up: bool,
    is_usable: bool,
    is_owned: bool,
}

/// The policy's answer.
pub(super) struct VictimOrder {
    /// The victims that the policy is willing to preempt, its first choice first.
    pub(super) jobs: Vec<JobRef>,
    pub(super) spares_none: bool,
}

/// Offers the queue's policy every job that the preemptor may preempt, and that holds something of use
/// to it. After a fault there are no victims.
pub(super) fn order_victims(preemptor: &Preemptor<'_>, policies: &mut Policies) -> VictimOrder {
    let Preemptor { cluster, candidate, now, .. } = *preemptor;
    let victims = possible_victims(preemptor);
    if victims.is_empty() {
        return VictimOrder { jobs: Vec::new(), spares_none: true };
    }
    let policy = &mut policies.of_mut(candidate.queue).preemption;
    let facts = candidate.fact_values(cluster, &policy.needs().facts, now);
    policy.fill_table(&facts, &victims, |column, (victim, usable_slots)| match column {
        VictimColumn::Job(column) => victim.row().value(column),
        VictimColumn::RunTime => Value::Number(victim.run_time(now).as_secs_f64()),
        VictimColumn::Tier => Value::Number(victim.tier.into()),
        VictimColumn::Action => Value::Number((victim.action as u8).into()),
        VictimColumn::FirstHost => Value::Text(&victim.first_host),
        VictimColumn::UsableSlots => Value::Number(*usable_slots as f64),
    });
    let rows = policy.decide(now).unwrap_or_default();
    let spares_none = rows.len() == victims.len();
    VictimOrder {
        jobs: rows.into_iter().map(|row| victims[row as usize].0.job()).collect(),
        spares_none,
    }
}

/// Each possible victim, with the slots that it would give up on hosts that the preemptor can use.
fn possible_victims<'a>(preemptor: &'a Preemptor<'_>) -> Vec<(&'a Victim, u64)> {
    let hosts = preemptor.cluster.hosts();
    // A host has many victims, and is evaluated once.
    let mut uses: Vec<Option<HostUse>> = vec![None; hosts.count()];
    let use_of = |id: HostId| {
        hosts.count_evaluations(1);
        HostUse {
            is_up: hosts[id].is_up(),
            is_usable: preemptor.may_use(id),
            is_owned: preemptor.owns(id),
        }
    };
    let wanted_licences = &preemptor.candidate.request.pooled;
    let mut victims = Vec::new();
    for victim in preemptor.victims() {
        let holds_wanted_licence = victim.holds.last().is_some_and(|(location, held)| {
            *location == Location::Pool
                && wanted_licences.keys().any(|name| held.amount_of(name) > 0)
        });
        let mut is_of_use = false;
        // A job with a host that is down cannot be told to stop.
        let mut can_be_stopped = true;
        for id in victim.hosts() {
            let host = *uses[id.index()].get_or_insert_with(|| use_of(id));
            can_be_stopped &= host.is_up;
            is_of_use |= host.is_owned && (host.is_usable || holds_wanted_licence);
        }
        if is_of_use && can_be_stopped {
            victims.push((
                victim,
                victim.slots_on(|id| uses[id.index()].is_some_and(|host| host.is_usable)),
            ));
        }
    }
    victims
}
