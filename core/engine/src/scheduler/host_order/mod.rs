//! Puts hosts in the order that a queue's host-order policy gives. The policy may also veto hosts.

mod free_hosts;
mod rankings;

use capstan_model::{
    Timestamp,
    requirement::{HostValues, MAX_ORDER_KEYS},
};

pub(super) use free_hosts::FreedHosts;
pub(super) use free_hosts::HostKeys;
pub(super) use rankings::{HostRanking, HostRankings};

use super::{candidate::Candidate, policy_input::capacity_value};
use crate::{
    cluster::{Cluster, Host, ResolvedRequest},
    ids::HostId,
    placement::HostAttributes,
    policy::{HostColumn, Policies, Value, sort_key},
};

/// These hosts in the policy's order, without those that it vetoes. After a fault they are in
/// the order of the configuration.
pub(super) fn rank_hosts(
    cluster: &Cluster,
    policies: &mut Policies,
    candidate: &Candidate,
    hosts: &[HostId],
    now: Timestamp,
) -> Vec<HostId> {
    cluster.hosts().count_evaluations(hosts.len());
    let (all_keys, _) = host_keys(cluster, policies, candidate, hosts, now);
    let mut ranked = Vec::new();
    for (keys, id) in all_keys.into_iter().zip(hosts) {
        if let Some(keys) = keys {
            ranked.push((keys, *id));
        }
    }
    ranked.sort_unstable();
    ranked.into_iter().map(|(_, id)| id).collect()
}

/// Asks the policy about some hosts. Returns each host's keys, or `None` for a vetoed host, and whether
/// the policy has faulted. After a fault, only their positions tell the hosts apart.
pub(super) fn host_keys(
    cluster: &Cluster,
    policies: &mut Policies,
    candidate: &Candidate,
    hosts: &[HostId],
    now: Timestamp,
) -> (Vec<Option<HostKeys>>, bool) {
    let answer = ask_policy(cluster, policies, candidate, hosts, now);
    let has_faulted = answer.is_none();
    let mut all_keys = answer.unwrap_or_else(|| vec![Some(HostKeys::default()); hosts.len()]);
    for (keys, id) in all_keys.iter_mut().zip(hosts) {
        if let Some([.., tie_break]) = keys {
            *tie_break = cluster.hosts()[*id].position.into();
        }
    }
    (all_keys, has_faulted)
}

fn ask_policy(
    cluster: &Cluster,
    policies: &mut Policies,
    candidate: &Candidate,
    hosts: &[HostId],
    now: Timestamp,
) -> Option<Vec<Option<HostKeys>>> {
    let mut all_keys = Vec::with_capacity(hosts.len());
    if hosts.is_empty() {
        return Some(all_keys);
    }
    let policy = &mut policies.of_mut(candidate.queue).host_order;
    let facts = candidate.fact_values(cluster, &policy.needs().facts, now);
    for batch in hosts.chunks(policy.rows_per_call()) {
        let rows: Vec<_> =
            batch.iter().map(|id| HostRow::new(cluster, &candidate.request, *id)).collect();
        policy.fill_table(&facts, &rows, |column, row| row.value(column));
        let answer = policy.decide(now)?;
        let first_of_batch = all_keys.len();
        for row in 0..rows.len() {
            let mut keys = HostKeys::default();
            for (key, numbers) in keys.iter_mut().zip(&answer.keys) {
                *key = sort_key(numbers[row]);
            }
            all_keys.push(Some(keys));
        }
        for row in answer.vetoed {
            all_keys[first_of_batch + row as usize] = None;
        }
    }
    Some(all_keys)
}

/// What a policy can read of one host, for one job.
struct HostRow<'a> {
    host: &'a Host,
    preference: u32,
    /// The host's value for each key of the job's `order[]`, signed so that the smallest is the best.
    order: [f64; MAX_ORDER_KEYS],
}

impl<'a> HostRow<'a> {
    fn new(cluster: &'a Cluster, request: &ResolvedRequest, id: HostId) -> Self {
        let attributes = HostAttributes::of(cluster, id);
        let mut order = [0.0; MAX_ORDER_KEYS];
        for (value, key) in order.iter_mut().zip(&request.order) {
            *value = key.signed(attributes.number(&key.attribute).unwrap_or(0.0));
        }
        let preference = request.hosts.preference(id).unwrap_or(0);
        Self { host: &cluster.hosts()[id], preference, order }
    }

    fn value(&self, column: &HostColumn) -> Value<'a> {
        let host = self.host;
        let number = match column {
            HostColumn::Name => return Value::Text(host.name()),
            HostColumn::Preference => self.preference.into(),
            HostColumn::Cpus => host.cpus().unwrap_or(0).into(),
            HostColumn::Total(capacity) => capacity_value(host.resources.total(), capacity),
            HostColumn::Free(capacity) => capacity_value(host.resources.available(), capacity),
            HostColumn::Load(index) => host.agent.load.as_ref().map_or(0.0, |load| load[*index]),
            HostColumn::Tag(tag) => host.config.tags.contains(tag).into(),
            HostColumn::Order(nth) => self.order[*nth],
        };
        Value::Number(number)
    }
}
