//! Whether a job could ever start.

use capstan_model::{Gpus, Size};

use super::{most_slots, place};
use crate::{
    Engine,
    state::{ResolvedRequest, Resources},
};

impl Engine {
    /// Why no state of the configured hosts would let a job start, if that is so.
    pub(crate) fn impossibility(&self, demand: &ResolvedRequest) -> Option<String> {
        let found = self.waiting.class(demand.class).and_then(|class| class.possible_on);
        (found != Some(self.hosts.revision)).then(|| self.shortfall(demand))?
    }

    pub(crate) fn shortfall(&self, demand: &ResolvedRequest) -> Option<String> {
        let pool = &self.hosts.pool.total;
        if let Some((name, amount)) =
            demand.pooled.iter().find(|(name, amount)| **amount > pool.resource(name))
        {
            return Some(format!(
                "it asks for {amount} of `{name}`, and the cluster has {}",
                pool.resource(name)
            ));
        }
        if place(demand, self.conceivable_hosts(demand)).is_some() {
            return None;
        }
        let (queue, slots) = (&demand.request.queue, demand.request.slots);
        let rooms: Vec<_> = self.conceivable_hosts(demand).map(|(_, room)| room).collect();
        let mut all = Resources::default();
        rooms.iter().for_each(|room| all.add(room));
        let gpus = Gpus(all.gpus.iter().sum());
        let short = |asked: String, had: String| {
            format!(
                "it asks for {asked}, and the hosts that it can use in queue `{queue}` have {had}"
            )
        };
        let lacking = demand.per_host.iter().find(|(name, amount)| **amount > all.resource(name));
        Some(if demand.hosts.ids().next().is_none() {
            let which = if demand.request.hosts.is_empty() {
                "no host"
            } else {
                "none of the hosts that it names"
            };
            format!("{which} runs jobs of queue `{queue}`")
        } else if rooms.is_empty() {
            format!("no host of queue `{queue}` can meet its select[]")
        } else if all.slots < slots.into() {
            short(format!("{slots} slots"), all.slots.to_string())
        } else if all.memory < demand.memory {
            short(format!("{} of memory", Size(demand.memory)), Size(all.memory).to_string())
        } else if gpus.0 < demand.total_gpus() {
            short(format!("{} GPUs", Gpus(demand.total_gpus())), gpus.to_string())
        } else if let Some((name, amount)) = lacking {
            short(format!("{amount} of `{name}`"), all.resource(name).to_string())
        } else {
            let most = rooms.iter().map(|room| most_slots(demand, room, slots)).max().unwrap_or(0);
            let (requirement, hosts) = (&demand.requirement, rooms.len());
            format!(
                "its {slots} slots cannot be laid out as `{requirement}` on the {hosts} hosts that it can use in queue `{queue}`; the largest could take {most}"
            )
        })
    }
}
