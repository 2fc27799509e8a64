//! This module describes hosts and queues in Slurm's terms, as nodes and partitions.

use capstan_api::v1::{HostInfo, QueueInfo};
use capstan_client::Client;

use crate::terms::or_null;

pub(crate) struct Node(pub(super) HostInfo);

impl Node {
    /// Lists the named hosts, or all hosts, leaving out those that run no jobs.
    pub(super) async fn list(client: &Client, names: Option<&str>) -> anyhow::Result<Vec<Self>> {
        let names =
            capstan_model::names::split_list(names.unwrap_or_default()).map(String::from).collect();
        let hosts = client.hosts(names).await?;
        Ok(hosts.into_iter().filter(|host| host.max_slots != Some(0)).map(Self).collect())
    }

    pub(super) fn is_in(&self, queue: &QueueInfo) -> bool {
        queue.has_all_hosts || queue.hosts.contains(&self.0.name)
    }

    pub(super) fn cpus(&self) -> u64 {
        self.0.max_slots().into()
    }

    pub(super) fn busy_cpus(&self) -> u64 {
        let used = self.0.slots.map_or(0, |slots| slots.running + slots.user_suspended);
        if self.0.status == "closed_Excl" { self.cpus() } else { used.min(self.cpus()) }
    }

    pub(super) fn takes_jobs(&self) -> bool {
        !["unavail", "closed_Adm"].contains(&&*self.0.status)
    }

    /// Returns the node's state, abbreviated and in full.
    pub(super) fn state(&self) -> (&'static str, &'static str) {
        match (&*self.0.status, self.busy_cpus()) {
            ("unavail", _) => ("down*", "down*"),
            ("closed_Adm", 0) => ("drain", "drained"),
            ("closed_Adm", _) => ("drng", "draining"),
            (_, 0) => ("idle", "idle"),
            (_, busy) if busy == self.cpus() => ("alloc", "allocated"),
            _ => ("mix", "mixed"),
        }
    }

    pub(super) fn reason(&self) -> Option<String> {
        let usual = if self.0.status == "unavail" { "Not responding" } else { "Closed" };
        (!self.takes_jobs()).then(|| self.0.comment.clone().unwrap_or(usual.into()))
    }

    /// Returns the node's total of a resource, and the amount that is allocated. Memory is in MB.
    pub(super) fn amounts(&self, name: &str) -> (u64, u64) {
        let resource = self.0.resources.iter().find(|resource| resource.name == name);
        resource.map_or((0, 0), |resource| (resource.total as u64, resource.used.ceil() as u64))
    }

    pub(super) fn gres(&self, is_used: bool) -> String {
        let counted = self
            .0
            .resources
            .iter()
            .filter(|resource| resource.name != "mem" && resource.total > 0.0);
        let each =
            counted.map(|it| format!("{}:{}", it.name, if is_used { it.used } else { it.total }));
        or_null(each.collect::<Vec<_>>().join(","))
    }

    pub(super) fn features(&self) -> String {
        or_null(self.0.tags.join(","))
    }

    pub(super) fn load(&self, index: &str, decimals: usize) -> String {
        self.0.load.get(index).map_or("N/A".into(), |value| format!("{value:.decimals$}"))
    }
}

/// Names a queue's state. A partition that is down starts no jobs, a draining partition accepts no
/// jobs, and an inactive partition does neither.
pub(crate) fn partition_state(queue: &QueueInfo) -> &'static str {
    match (queue.is_open, queue.is_active) {
        (true, true) => "up",
        (true, false) => "down",
        (false, true) => "drain",
        (false, false) => "inactive",
    }
}

pub(crate) fn oversubscribe(queue: &QueueInfo) -> String {
    if queue.oversubscribe > 1 { format!("FORCE:{}", queue.oversubscribe) } else { "NO".into() }
}
