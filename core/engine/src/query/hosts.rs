//! Hosts and cluster-wide resources, for listings.

use capstan_config::HostConfig;
use capstan_model::{Gpus, Hardware, HostAllocation, Job, Load, Name, Size};

use crate::cluster::{Cluster, Host, HostResources, HostStatus, SlotCounts};

/// A host's settings and state.
#[derive(Debug, Clone)]
pub struct HostView {
    /// The host's settings.
    pub config: HostConfig,
    /// Whether the host has left the configuration, and is listed for the jobs that it still has.
    pub is_retired: bool,
    /// Whether the host takes jobs.
    pub status: HostStatus,
    /// Why the host was closed.
    pub comment: Option<String>,
    /// What the host's agent last said that it has.
    pub hardware: Option<Hardware>,
    /// The host's last reported load, while the host is up.
    pub load: Option<Load>,
    /// The host's slots, if they are known.
    pub max_slots: Option<u32>,
    /// The slots of the jobs on the host.
    pub counts: SlotCounts,
    /// The idle slots that are kept for a job.
    pub reserved: u64,
    /// The host's memory, GPUs and site resources.
    pub resources: Vec<ResourceView>,
}

/// How much there is of a resource, and how much of that jobs have. Memory is in MB.
#[derive(Debug, Clone, PartialEq)]
pub struct ResourceView {
    /// The resource's name.
    pub name: Name,
    /// The whole amount.
    pub total: f64,
    /// The amount that is allocated to jobs.
    pub used: f64,
}

/// The hosts in the order of the configuration, and then the retired hosts that still have jobs.
pub(crate) fn views(cluster: &Cluster) -> Vec<HostView> {
    let hosts = cluster.hosts().iter().map(|(_, host)| host);
    let mut listed: Vec<_> =
        hosts.filter(|host| !host.is_retired || !host.jobs.is_empty()).collect();
    listed.sort_by_key(|host| host.position);
    listed.into_iter().map(|host| view(cluster, host)).collect()
}

/// The names of the retired hosts that still have jobs.
pub(crate) fn retired(cluster: &Cluster) -> impl Iterator<Item = &Name> {
    let hosts = cluster.hosts().iter().map(|(_, host)| host);
    hosts.filter(|host| host.is_retired && !host.jobs.is_empty()).map(Host::name)
}

fn view(cluster: &Cluster, host: &Host) -> HostView {
    let mut counts = SlotCounts::default();
    for (&job, &nth) in &host.jobs {
        if let Some((job, run)) = cluster.jobs().running(job) {
            counts += SlotCounts::of(job, run.allocations[nth].slots);
        }
    }
    let total = host.resources.total();
    let used = host.resources.in_use();
    let mut resources = vec![
        ResourceView {
            name: "mem".into(),
            total: Size(total.memory).as_mb(),
            used: Size(used.memory).as_mb(),
        },
        ResourceView {
            name: "gpu".into(),
            total: Gpus(total.gpu_parts()).as_f64(),
            used: Gpus(used.gpu_parts()).as_f64(),
        },
    ];
    resources.extend(site_resources(&host.resources));
    let mut comment = host.closed.clone();
    if comment.is_none() && host.is_retired {
        comment = Some("removed from the configuration".into());
    }
    HostView {
        config: host.config.clone(),
        is_retired: host.is_retired,
        status: host.status(),
        comment,
        hardware: host.hardware.clone(),
        load: if host.is_up() { host.agent.load } else { None },
        max_slots: host.max_slots(),
        counts,
        reserved: host.resources.idle().slots - host.resources.available_for_trial().slots,
        resources,
    }
}

/// The site resources of a host, or of the pool.
pub(crate) fn site_resources(resources: &HostResources) -> impl Iterator<Item = ResourceView> {
    resources.total().named.iter().map(|(name, total)| ResourceView {
        name: name.clone(),
        total: *total as f64,
        used: resources.in_use().amount_of(name) as f64,
    })
}

/// The slots that a job may use on the host of one of its allocations. An exclusive job may use all.
pub(crate) fn usable_slots(cluster: &Cluster, job: &Job, allocation: &HostAllocation) -> u32 {
    if !job.request.exclusive {
        return allocation.slots;
    }
    let whole_host = cluster.hosts().named(&allocation.host).and_then(Host::max_slots);
    whole_host.unwrap_or(0).max(allocation.slots)
}

/// The slots that a user's started jobs may use. This reads every started job.
pub(crate) fn slots_of_user(cluster: &Cluster, uid: u32) -> u64 {
    let mut slots = 0;
    for (&job, &nth) in cluster.hosts().iter().flat_map(|(_, host)| &host.jobs) {
        if let Some((job, run)) = cluster.jobs().running(job)
            && job.request.owner.uid == uid
        {
            slots += u64::from(usable_slots(cluster, job, &run.allocations[nth]));
        }
    }
    slots
}
