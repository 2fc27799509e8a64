//! Whether a job could ever start: on empty hosts, whatever their present state.

use capstan_model::{Gpus, Size};

use super::{filter::could_be_selected, place, slots_that_fit};
use crate::{
    cluster::{Cluster, ResolvedRequest, Resources},
    ids::HostId,
};

/// Why no state of the configured hosts would let a job start, or `None` if some state would.
pub(crate) fn why_infeasible(cluster: &Cluster, request: &ResolvedRequest) -> Option<String> {
    let pool = cluster.hosts().pool().total();
    for (name, amount) in &request.pooled {
        let total = pool.amount_of(name);
        if *amount > total {
            return Some(format!("it asks for {amount} of `{name}`, and the cluster has {total}"));
        }
    }
    if place(request, possible_hosts(cluster, request)).is_some() {
        return None;
    }
    let capacities: Vec<_> = possible_hosts(cluster, request).map(|(_, all)| all).collect();
    Some(explain(request, &capacities))
}

/// The hosts that could ever meet the job's `select[]`, each with all that it may have.
fn possible_hosts(
    cluster: &Cluster,
    request: &ResolvedRequest,
) -> impl Iterator<Item = (HostId, Resources)> {
    let hosts = request.hosts.ids().filter(|id| could_be_selected(cluster, request, *id));
    hosts.map(|id| (id, cluster.hosts()[id].possible_capacity()))
}

/// Finds the plainest reason why a job does not fit on empty hosts with these capacities.
fn explain(request: &ResolvedRequest, capacities: &[Resources]) -> String {
    let queue = &request.asked.queue;
    let slots = request.slots();
    if request.hosts.count() == 0 {
        let names_hosts = !request.asked.hosts.is_empty();
        let which = if names_hosts { "none of the hosts that it names" } else { "no host" };
        return format!("{which} runs jobs of queue `{queue}`");
    }
    if capacities.is_empty() {
        return format!("no host of queue `{queue}` can meet its select[]");
    }

    let mut total = Resources::default();
    for capacity in capacities {
        total.add(capacity);
    }
    let too_little = |asked: String, had: String| {
        format!("it asks for {asked}, and the hosts that it can use in queue `{queue}` have {had}")
    };
    if total.slots < slots.into() {
        return too_little(format!("{slots} slots"), total.slots.to_string());
    }
    if total.memory < request.memory {
        let asked = format!("{} of memory", Size(request.memory));
        return too_little(asked, Size(total.memory).to_string());
    }
    if total.gpu_parts() < request.total_gpus() {
        let asked = format!("{} GPUs", Gpus(request.total_gpus()));
        return too_little(asked, Gpus(total.gpu_parts()).to_string());
    }
    for (name, amount) in &request.host_resources {
        if *amount > total.amount_of(name) {
            return too_little(format!("{amount} of `{name}`"), total.amount_of(name).to_string());
        }
    }

    let fitting = capacities.iter().map(|capacity| slots_that_fit(request, capacity, slots));
    format!(
        "its {slots} slots cannot be laid out as `{}` on the {} hosts that it can use in queue \
         `{queue}`; the largest could take {}",
        request.requirement,
        capacities.len(),
        fitting.max().unwrap_or(0)
    )
}
