//! The hosts, what is taken on them, and which of them have room.

use std::{
    cell::Cell,
    collections::{BTreeMap, BTreeSet},
    ops::Index,
    time::Duration,
};

use capstan_config::{Config, HostConfig, HostSet, MaxSlots, Resource};
use capstan_model::{Gpus, Hardware, JobRef, Load, Name, Sample, Size};

use super::{Holding, HostList, HostResources, Resources};
use crate::audit::IndexDump;

/// A host's place in the configuration. Retired hosts follow.
pub(crate) type HostId = usize;

/// What is known of a host through its agent.
#[derive(Clone, Default)]
pub(crate) struct Link {
    /// The supervisor behind the agent, while that is connected.
    pub(crate) supervisor: Option<u64>,
    /// How long the controller has listened without hearing from it.
    pub(crate) silent_for: Duration,
    pub(crate) load: Option<Load>,
    pub(crate) samples: BTreeMap<JobRef, Sample>,
}

pub(crate) struct Host {
    pub(crate) config: HostConfig,
    /// It has left the configuration, and is here only for the jobs that still run on it.
    pub(crate) is_retired: bool,
    pub(crate) hardware: Option<Hardware>,
    /// Why it takes no new jobs, if it has been closed.
    pub(crate) closed: Option<String>,
    pub(crate) link: Link,
    pub(crate) books: HostResources,
    /// Each with the number of its seat here.
    pub(crate) jobs: BTreeMap<JobRef, usize>,
    /// It rises whenever its hardware or load is told anew.
    pub(crate) revision: u64,
    patience: Duration,
}

impl Host {
    pub(crate) fn name(&self) -> &Name {
        &self.config.name
    }

    /// Whether it has missed enough reports for the state of its jobs to be in doubt.
    pub(crate) fn is_silent(&self) -> bool {
        self.link.silent_for >= self.patience
    }

    pub(crate) fn is_up(&self) -> bool {
        self.link.supervisor.is_some() && !self.is_silent()
    }

    pub(crate) fn takes_jobs(&self) -> bool {
        self.is_up() && self.closed.is_none() && !self.is_retired
    }

    /// The slots that it could give a new job.
    fn open_slots(&self) -> u64 {
        if self.takes_jobs() { self.books.free().slots } else { 0 }
    }

    pub(crate) fn is_open(&self) -> bool {
        self.open_slots() > 0
    }

    pub(crate) fn hear(&mut self, load: Load) {
        self.revision += u64::from(self.link.load != Some(load));
        (self.link.silent_for, self.link.load) = (Duration::ZERO, Some(load));
    }

    pub(crate) fn cpus(&self) -> Option<u32> {
        self.hardware.as_ref().map(|hardware| self.config.cpus(hardware))
    }

    pub(crate) fn memory(&self) -> Option<Size> {
        self.config.memory.or(self.hardware.as_ref().map(|hardware| hardware.memory))
    }

    pub(crate) fn gpus(&self) -> Option<u32> {
        self.config.gpus.or(self.hardware.as_ref().map(|hardware| hardware.gpus))
    }

    pub(crate) fn max_slots(&self) -> Option<u32> {
        match self.config.max_slots {
            MaxSlots::Fixed(slots) => Some(slots),
            MaxSlots::Cpus => self.cpus(),
        }
    }

    /// All that it has. What is not known is taken to be none, or else plenty.
    pub(crate) fn capacity(&self, assume_plenty: bool) -> Resources {
        let unknown = |plenty: u64| if assume_plenty { plenty } else { 0 };
        let gpus = self.gpus().map_or(unknown(u8::MAX.into()), u64::from);
        Resources {
            slots: self.max_slots().map_or(unknown(u32::MAX.into()), u64::from),
            memory: self.memory().map_or(unknown(u64::MAX), |memory| memory.0),
            gpus: vec![Gpus::WHOLE; gpus as usize],
            resources: self.config.resources.clone(),
            ..Resources::default()
        }
    }
}

pub(crate) struct Hosts {
    all: Vec<Host>,
    by_name: BTreeMap<Name, HostId>,
    /// The cluster-wide resources.
    pub(crate) pool: HostResources,
    /// Those that take jobs and have a free slot.
    open: BTreeSet<HostId>,
    /// Their free slots.
    open_slots: u64,
    /// Those that may have gained room since the last pass began.
    freed: BTreeSet<HostId>,
    /// The host of each of the latest changes, and how many changes there were before those.
    changed: (Vec<HostId>, u64),
    /// It rises whenever a host's hardware is told anew.
    pub(crate) revision: u64,
    patience: Duration,
    /// The running total for [`crate::Work::hosts`]. Searches only read the hosts, hence the cell.
    evaluations: Cell<u64>,
}

impl Index<HostId> for Hosts {
    type Output = Host;

    fn index(&self, id: HostId) -> &Host {
        &self.all[id]
    }
}

impl Hosts {
    pub(crate) fn new(config: &Config) -> Self {
        let mut hosts = Self {
            all: Vec::new(),
            by_name: BTreeMap::new(),
            pool: HostResources::default(),
            open: BTreeSet::new(),
            freed: BTreeSet::new(),
            open_slots: 0,
            changed: Default::default(),
            revision: 0,
            patience: config.general.patience(),
            evaluations: Cell::new(0),
        };
        config.cluster.hosts.iter().for_each(|host| _ = hosts.push(host.clone(), false));
        let pools = config.cluster.resources.iter().filter_map(|(name, resource)| match resource {
            Resource::Pool(count) => Some((name.clone(), *count)),
            Resource::Tag | Resource::PerHost => None,
        });
        hosts.pool.set_total(Resources::pooled(&pools.collect()));
        hosts
    }

    fn push(&mut self, config: HostConfig, is_retired: bool) -> HostId {
        let id = self.all.len();
        self.by_name.insert(config.name.clone(), id);
        self.all.push(Host {
            config,
            is_retired,
            hardware: None,
            closed: None,
            link: Link::default(),
            books: HostResources::default(),
            jobs: BTreeMap::new(),
            revision: 0,
            patience: self.patience,
        });
        self.edit(id, |host| host.books.set_total(host.capacity(false)));
        id
    }

    /// Takes over what agents had told the engine that this one replaces.
    pub(crate) fn inherit(&mut self, old: &Self) {
        for host in &old.all {
            host.hardware.iter().for_each(|hardware| self.describe(host.name(), hardware.clone()));
            self.id(host.name())
                .into_iter()
                .for_each(|id| self.edit(id, |own| own.link = host.link.clone()));
        }
    }

    pub(crate) fn describe(&mut self, name: &str, hardware: Hardware) {
        let Some(id) = self.id(name) else { return };
        self.revision += 1;
        self.edit(id, |host| {
            host.revision += 1;
            host.hardware = Some(hardware);
            host.books.set_total(host.capacity(false));
        });
    }

    pub(crate) fn id(&self, name: &str) -> Option<HostId> {
        self.by_name.get(name).copied()
    }

    pub(crate) fn named(&self, name: &str) -> Option<&Host> {
        Some(&self.all[self.id(name)?])
    }

    /// The host of a running job, which is retired if the configuration no longer has it.
    pub(crate) fn id_or_retired(&mut self, name: &Name) -> HostId {
        self.id(name).unwrap_or_else(|| self.push(HostConfig::without_slots(name.clone()), true))
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = (HostId, &Host)> {
        self.all.iter().enumerate()
    }

    /// The hosts of a set, or all of them, less those that run no jobs.
    pub(crate) fn list(&self, set: Option<&HostSet>) -> HostList {
        let runs_jobs = |(id, _): &(HostId, u32)| self.all[*id].config.has_slots();
        match set {
            None => (0..self.all.len()).map(|id| (id, 0)).filter(runs_jobs).collect(),
            Some(set) => {
                let named = set.iter().filter_map(|(name, level)| Some((self.id(name)?, *level)));
                named.filter(runs_jobs).collect()
            }
        }
    }

    /// The only way to change a host.
    pub(crate) fn edit(&mut self, id: HostId, change: impl FnOnce(&mut Host)) {
        let host = &mut self.all[id];
        let (took_jobs, had) = (host.takes_jobs(), host.open_slots());
        change(host);
        if host.takes_jobs() && !took_jobs {
            self.freed.insert(id);
        }
        let has = host.open_slots();
        self.open_slots = self.open_slots - had + has;
        match (had, has) {
            (0, 1..) => _ = self.open.insert(id),
            (1.., 0) => _ = self.open.remove(&id),
            _ => {}
        }
        self.changed.0.push(id);
    }

    /// Adds to every host's silence. Gives those that are silent and have jobs.
    pub(crate) fn add_silence(&mut self, listened: Duration) -> Vec<HostId> {
        let mut silent = Vec::new();
        for id in 0..self.all.len() {
            let host = &mut self.all[id];
            let silent_for = host.link.silent_for + listened;
            if !host.is_silent() && silent_for >= self.patience {
                self.edit(id, |host| host.link.silent_for = silent_for);
            } else {
                host.link.silent_for = silent_for;
            }
            silent.extend(
                (silent_for >= self.patience && !self.all[id].jobs.is_empty()).then_some(id),
            );
        }
        silent
    }

    /// Takes resources or gives them back. Whoever gives back for good also calls `mark_freed`.
    pub(crate) fn book(
        &mut self,
        id: HostId,
        holding: Holding,
        amounts: &Resources,
        is_taken: bool,
    ) {
        self.edit(id, |host| host.books.book(holding, amounts, is_taken));
    }

    pub(crate) fn mark_freed(&mut self, id: HostId) {
        self.freed.insert(id);
    }

    pub(crate) fn has_freed(&self) -> bool {
        !self.freed.is_empty()
    }

    pub(crate) fn take_freed(&mut self) -> BTreeSet<HostId> {
        std::mem::take(&mut self.freed)
    }

    pub(crate) fn open(&self) -> &BTreeSet<HostId> {
        &self.open
    }

    pub(crate) fn open_slots(&self) -> u64 {
        self.open_slots
    }

    /// How many changes to hosts there have been.
    pub(crate) fn change_count(&self) -> u64 {
        self.changed.1 + self.changed.0.len() as u64
    }

    /// The host of each change after the first so many, unless some of those have been forgotten.
    pub(crate) fn changes_since(&self, count: u64) -> Option<&[HostId]> {
        self.changed.0.get(count.checked_sub(self.changed.1)? as usize..)
    }

    /// Keeps only as many as there are hosts: to catch up with more is no quicker than to start afresh.
    pub(crate) fn forget_old_changes(&mut self) {
        if self.changed.0.len() > 2 * self.all.len() {
            self.changed.1 +=
                self.changed.0.drain(..self.changed.0.len() - self.all.len()).len() as u64;
        }
    }

    /// Records that the scheduler has evaluated this many more hosts.
    pub(crate) fn count_evaluations(&self, hosts: usize) {
        self.evaluations.set(self.evaluations.get() + hosts as u64);
    }

    pub(crate) fn evaluations(&self) -> u64 {
        self.evaluations.get()
    }

    pub(crate) fn dump(&self, dump: &mut IndexDump) {
        for (id, host) in self.iter() {
            // A rebuilt engine knows of a retired host only while jobs run there.
            if host.is_retired && host.jobs.is_empty() {
                continue;
            }
            let name = format!("host {}", host.name());
            dump.add(format!("{name}: jobs"), &host.jobs);
            dump.add(format!("{name}: is open"), self.open.contains(&id));
            host.books.dump(&name, dump);
        }
        self.pool.dump("cluster-wide resources", dump);
        dump.add("free slots".into(), self.open_slots);
    }
}
