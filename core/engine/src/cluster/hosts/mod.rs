//! All hosts, the pool of cluster-wide resources, and the index of hosts that have a free slot.

mod host;
mod list;
mod reconfigure;

use std::{
    cell::Cell,
    collections::{BTreeMap, BTreeSet},
    ops::Index,
    time::Duration,
};

use capstan_config::{Config, HostConfig, HostSet, Resource};
use capstan_model::{Hardware, Job, Name, Size};

pub(crate) use host::Host;
pub use host::HostStatus;
pub(crate) use list::HostList;

use super::{HostResources, Placement, ResolvedRequest, Resources};
use crate::{dump::IndexDump, ids::HostId};

/// Where resources are.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Location {
    Host(HostId),
    /// The cluster-wide resources, such as licences.
    Pool,
}

impl Location {
    /// The locations at which a job with this request and placement holds something, and what it
    /// holds at each.
    pub(crate) fn holdings(
        request: &ResolvedRequest,
        placement: &Placement,
    ) -> Vec<(Self, Resources)> {
        let mut holdings = Vec::with_capacity(placement.len());
        for (id, allocation) in placement {
            let held = Resources::of_allocation(allocation, request.is_exclusive());
            holdings.push((Self::Host(*id), held));
        }
        if !request.pooled.is_empty() {
            holdings.push((Self::Pool, Resources::pooled(&request.pooled)));
        }
        holdings
    }

    pub(crate) fn host(self) -> Option<HostId> {
        match self {
            Self::Host(id) => Some(id),
            Self::Pool => None,
        }
    }
}

/// The hosts that a transition has touched so far.
#[derive(Default)]
pub(super) struct TouchedHosts {
    pub(super) changed: Vec<HostId>,
    /// The hosts that may have more available resources than before.
    pub(super) freed: Vec<HostId>,
}

pub(crate) struct Hosts {
    all: Vec<Host>,
    by_name: BTreeMap<Name, HostId>,
    /// The ids of the hosts that are gone for good, which new hosts take over.
    unused_ids: Vec<HostId>,
    pool: HostResources,
    /// The hosts that take jobs and have a free slot.
    open: BTreeSet<HostId>,
    /// The free slots of all open hosts together.
    open_slots: u64,
    touched: TouchedHosts,
    /// Rises whenever any host's hardware is set.
    hardware_revision: u64,
    /// Rises whenever a host begins to take jobs, or may have grown.
    growth_revision: u64,
    max_silence: Duration,
    /// The running total for `Work::hosts`. Searches only read the hosts, hence the cell.
    evaluations: Cell<u64>,
}

fn pool_of(config: &Config) -> Resources {
    let mut pooled = BTreeMap::new();
    for (name, resource) in &config.cluster.resources {
        if let Resource::Pool(count) = resource {
            pooled.insert(name.clone(), *count);
        }
    }
    Resources::pooled(&pooled)
}

impl Index<HostId> for Hosts {
    type Output = Host;

    fn index(&self, id: HostId) -> &Host {
        &self.all[id.index()]
    }
}

impl Hosts {
    pub(super) fn new(config: &Config) -> Self {
        let mut hosts = Self {
            all: Vec::new(),
            by_name: BTreeMap::new(),
            unused_ids: Vec::new(),
            pool: HostResources::default(),
            open: BTreeSet::new(),
            open_slots: 0,
            touched: TouchedHosts::default(),
            hardware_revision: 0,
            growth_revision: 0,
            max_silence: config.general.patience(),
            evaluations: Cell::new(0),
        };
        hosts.pool.set_total(pool_of(config));
        for (position, host) in (0..).zip(&config.cluster.hosts) {
            hosts.add(Host::new(host.clone(), Some(position), hosts.max_silence));
        }
        hosts
    }

    fn add(&mut self, host: Host) -> HostId {
        let id = HostId::new(self.all.len());
        self.by_name.insert(host.name().clone(), id);
        self.all.push(host);
        id
    }

    pub(crate) fn id(&self, name: &str) -> Option<HostId> {
        self.by_name.get(name).copied()
    }

    pub(crate) fn named(&self, name: &str) -> Option<&Host> {
        Some(&self[self.id(name)?])
    }

    pub(crate) fn is_up(&self, name: &str) -> bool {
        self.named(name).is_some_and(Host::is_up)
    }

    pub(crate) fn count(&self) -> usize {
        self.all.len()
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = (HostId, &Host)> {
        self.all.iter().enumerate().map(|(index, host)| (HostId::new(index), host))
    }

    /// The hosts of a set, or with `None` all hosts, leaving out those that never run jobs.
    pub(crate) fn list(&self, set: Option<&HostSet>) -> HostList {
        let runs_jobs = |(id, _): &(HostId, u32)| self[*id].config.has_slots();
        match set {
            None => self.iter().map(|(id, _)| (id, 0)).filter(runs_jobs).collect(),
            Some(set) => {
                let named = set.iter().filter_map(|(name, level)| Some((self.id(name)?, *level)));
                named.filter(runs_jobs).collect()
            }
        }
    }

    /// The cluster-wide resources.
    pub(crate) fn pool(&self) -> &HostResources {
        &self.pool
    }

    pub(crate) fn resources_at(&self, location: Location) -> &HostResources {
        match location {
            Location::Host(id) => &self[id].resources,
            Location::Pool => &self.pool,
        }
    }

    /// The hosts that take jobs and have a free slot.
    pub(crate) fn open(&self) -> &BTreeSet<HostId> {
        &self.open
    }

    pub(crate) fn open_slots(&self) -> u64 {
        self.open_slots
    }

    /// A running job's memory and processor time on all its hosts together, as last reported.
    pub(crate) fn sampled_use(&self, job: &Job) -> Option<(Size, Duration)> {
        let mut total = None;
        for host in
            job.run()?.allocations.iter().filter_map(|allocation| self.named(&allocation.host))
        {
            if let Some(sample) = host.agent.samples.get(&job.reference)
                && sample.attempt == job.attempt()
            {
                let (memory, cpu) = total.get_or_insert((Size(0), Duration::ZERO));
                memory.0 = memory.0.saturating_add(sample.memory.0);
                *cpu = cpu.saturating_add(sample.cpu);
            }
        }
        total
    }

    pub(super) fn hardware_revision(&self) -> u64 {
        self.hardware_revision
    }

    /// While this stays the same, a job that would not fit even on empty hosts still would not.
    pub(crate) fn growth_revision(&self) -> u64 {
        self.growth_revision
    }

    /// Records that the scheduler has evaluated this many more hosts.
    pub(crate) fn count_evaluations(&self, hosts: usize) {
        self.evaluations.set(self.evaluations.get() + hosts as u64);
    }

    pub(crate) fn evaluations(&self) -> u64 {
        self.evaluations.get()
    }

    /// Changes a host, and keeps the index of open hosts in step.
    pub(super) fn edit(&mut self, id: HostId, change: impl FnOnce(&mut Host)) {
        let host = &mut self.all[id.index()];
        let took_jobs = host.takes_jobs();
        let was_busy = host.is_busy();
        let slots_before = host.open_slots();
        change(host);
        let slots_after = host.open_slots();
        if host.takes_jobs() && (!took_jobs || (was_busy && !host.is_busy())) {
            self.growth_revision += 1;
            self.touched.freed.push(id);
        }
        self.open_slots = self.open_slots - slots_before + slots_after;
        if slots_before == 0 && slots_after > 0 {
            self.open.insert(id);
        } else if slots_before > 0 && slots_after == 0 {
            self.open.remove(&id);
        }
        self.touched.changed.push(id);
    }

    pub(super) fn pool_mut(&mut self) -> &mut HostResources {
        &mut self.pool
    }

    /// Notes that a host may now suit a job that it did not suit before.
    pub(super) fn mark_freed(&mut self, id: HostId) {
        self.touched.freed.push(id);
    }

    pub(super) fn take_changes(&mut self) -> TouchedHosts {
        std::mem::take(&mut self.touched)
    }

    /// The host of a running job. If the configuration no longer has it, it is added as retired.
    pub(super) fn id_or_retired(&mut self, name: &Name) -> HostId {
        if let Some(id) = self.id(name) {
            return id;
        }
        self.add(Host::new(HostConfig::without_slots(name.clone()), None, self.max_silence))
    }

    pub(super) fn set_hardware(&mut self, id: HostId, hardware: Hardware) {
        self.hardware_revision += 1;
        self.growth_revision += 1;
        self.edit(id, |host| {
            host.revision += 1;
            host.hardware = Some(hardware);
            host.resources.set_total(host.capacity());
        });
    }

    /// Copies what agents had told the cluster that this one replaces.
    pub(super) fn inherit(&mut self, old: &Self) {
        for old_host in &old.all {
            // A host that is gone for good keeps its name, but cannot be found by it.
            let Some((id, old_host)) = self.id(old_host.name()).zip(old.named(old_host.name()))
            else {
                continue;
            };
            if let Some(hardware) = &old_host.hardware {
                self.set_hardware(id, hardware.clone());
            }
            self.edit(id, |host| host.agent = old_host.agent.clone());
        }
    }

    /// Adds to every host's silence. Only a host that becomes silent now counts as changed, or every
    /// tick would make the scheduler look at every host again.
    pub(super) fn add_silence(&mut self, listened: Duration) {
        for index in 0..self.all.len() {
            let host = &mut self.all[index];
            let silent_for = host.agent.silent_for + listened;
            if !host.is_silent() && silent_for >= host.max_silence {
                self.edit(HostId::new(index), |host| host.agent.silent_for = silent_for);
            } else {
                host.agent.silent_for = silent_for;
            }
        }
    }

    pub(super) fn dump(&self, dump: &mut IndexDump) {
        for (id, host) in self.iter() {
            // A rebuilt engine knows of a retired host only while jobs run there.
            if host.is_retired && host.jobs.is_empty() {
                continue;
            }
            let name = format!("host {}", host.name());
            dump.add(format!("{name}: jobs"), &host.jobs);
            dump.add(format!("{name}: is open"), self.open.contains(&id));
            host.resources.dump(&name, dump);
        }
        self.pool.dump("cluster-wide resources", dump);
        dump.add("free slots".into(), self.open_slots);
    }
}
