//! Whether a job may use a host, however many resources that host has available.

use capstan_config::Resource;
use capstan_model::{
    Gpus, LoadIndex, Size,
    requirement::{Attribute, HostValues, Select},
};

use crate::{
    cluster::{Cluster, Host, ResolvedRequest},
    ids::HostId,
};

/// Why a job may not use a host.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum HostFilterReason {
    /// The host is not among those of the job and its queue.
    NotListed,
    Unavailable,
    Closed,
    /// The host does not meet the job's `select[]` section of this index.
    NotSelected(usize),
    /// This load index is past this threshold, of the host or of the job's queue.
    Load(LoadIndex, f64),
}

/// The first reason why a job may not use a host, or `None` if it may.
pub(crate) fn filter_reason(
    cluster: &Cluster,
    request: &ResolvedRequest,
    id: HostId,
) -> Option<HostFilterReason> {
    let host = &cluster.hosts()[id];
    if !request.hosts.contains(id) {
        return Some(HostFilterReason::NotListed);
    }
    if !host.is_up() {
        return Some(HostFilterReason::Unavailable);
    }
    if !host.takes_jobs() {
        return Some(HostFilterReason::Closed);
    }
    let is_unmet = |select: &Select| select.holds(&HostAttributes::of(cluster, id)) != Some(true);
    if let Some(nth) = request.requirement.select.iter().position(is_unmet) {
        return Some(HostFilterReason::NotSelected(nth));
    }
    let load = host.agent.load.as_ref()?;
    let of_queue = cluster.queue_of(request).map_or(&[][..], |queue| &queue.config.thresholds);
    for threshold in host.config.thresholds.iter().chain(of_queue) {
        if let Some(bound) = threshold.closes(load) {
            return Some(HostFilterReason::Load(threshold.index, bound));
        }
    }
    None
}

pub(crate) fn is_usable(cluster: &Cluster, request: &ResolvedRequest, id: HostId) -> bool {
    filter_reason(cluster, request, id).is_none()
}

/// The hosts that a job may use, in the order of their ids. Each host read counts as an evaluation.
pub(crate) fn usable_hosts(
    cluster: &Cluster,
    request: &ResolvedRequest,
) -> impl Iterator<Item = HostId> {
    request.hosts.ids().filter(move |id| {
        cluster.hosts().count_evaluations(1);
        is_usable(cluster, request, *id)
    })
}

/// Whether a host could meet a job's `select[]` in some state, judged by its lasting attributes.
pub(super) fn could_be_selected(cluster: &Cluster, request: &ResolvedRequest, id: HostId) -> bool {
    let host = HostAttributes { hides_state: true, ..HostAttributes::of(cluster, id) };
    request.requirement.select.iter().all(|select| select.holds(&host) != Some(false))
}

/// A host as `select[]` and `order[]` see it.
pub(crate) struct HostAttributes<'a> {
    cluster: &'a Cluster,
    host: &'a Host,
    /// Whether the attributes that change, such as load and free slots, read as unknown.
    hides_state: bool,
}

impl<'a> HostAttributes<'a> {
    pub(crate) fn of(cluster: &'a Cluster, id: HostId) -> Self {
        Self { cluster, host: &cluster.hosts()[id], hides_state: false }
    }

    /// The value of an attribute that changes.
    fn state(&self, value: f64) -> Option<f64> {
        if self.hides_state { None } else { Some(value) }
    }
}

impl HostValues for HostAttributes<'_> {
    fn number(&self, attribute: &Attribute) -> Option<f64> {
        let host = self.host;
        let available = host.resources.available();
        match attribute {
            Attribute::Load(index) => self.state(host.agent.load.as_ref()?[*index]),
            Attribute::Slots => self.state(available.slots as f64),
            Attribute::Gpu => self.state(Gpus(available.gpu_parts()).as_f64()),
            Attribute::MaxSlots => host.max_slots().map(f64::from),
            Attribute::Ncpus => host.cpus().map(f64::from),
            Attribute::Ngpus => host.gpus().map(f64::from),
            Attribute::MaxMem => host.memory().map(Size::as_mb),
            Attribute::MaxSwp => Some(host.hardware.as_ref()?.swap.as_mb()),
            Attribute::MaxTmp => Some(host.hardware.as_ref()?.tmp.as_mb()),
            Attribute::Site(name) => match self.cluster.config().cluster.resources.get(name)? {
                Resource::Tag => Some(host.config.tags.contains(name).into()),
                Resource::PerHost if !host.config.resources.contains_key(name) => Some(0.0),
                Resource::PerHost => self.state(available.amount_of(name) as f64),
                Resource::Pool(_) => {
                    self.state(self.cluster.hosts().pool().available().amount_of(name) as f64)
                }
            },
        }
    }

    fn at_most(&self, attribute: &Attribute) -> Option<f64> {
        match attribute {
            Attribute::Load(LoadIndex::Mem) => Some(self.host.hardware.as_ref()?.memory.as_mb()),
            Attribute::Load(LoadIndex::Ut) => Some(1.0),
            Attribute::Load(LoadIndex::Swp) => self.number(&Attribute::MaxSwp),
            Attribute::Load(LoadIndex::Tmp) => self.number(&Attribute::MaxTmp),
            Attribute::Slots => self.number(&Attribute::MaxSlots),
            Attribute::Gpu => self.number(&Attribute::Ngpus),
            Attribute::Site(name) => {
                let on_host = self.host.resources.total().amount_of(name);
                let in_pool = self.cluster.hosts().pool().total().amount_of(name);
                Some((on_host + in_pool) as f64)
            }
            _ => None,
        }
    }

    fn name(&self) -> &str {
        self.host.name()
    }

    fn host_type(&self) -> Option<&str> {
        Some(&self.host.hardware.as_ref()?.host_type)
    }
}
