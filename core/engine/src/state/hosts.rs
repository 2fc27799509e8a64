//! The hosts, what is taken on them, and which of them have room.

use std::{
    collections::{BTreeMap, BTreeSet},
    ops::Index,
    sync::Arc,
    time::Duration,
};

use capstan_config::{Config, HostConfig, HostSet, MaxSlots, Resource};
use capstan_model::{Gpus, Hardware, JobRef, Load, Name, Sample, Size};

use super::{Amounts, Books, Holding};

/// A host's place in the configuration. Retired hosts follow.
pub(crate) type HostId = usize;

/// Some of the hosts, each with its level of preference.
#[derive(Clone, Default)]
pub(crate) struct HostList(Arc<[Option<u32>]>);

impl HostList {
    /// `None` if the host is not on the list.
    pub(crate) fn level(&self, host: HostId) -> Option<u32> {
        *self.0.get(host)?
    }

    pub(crate) fn ids(&self) -> impl Iterator<Item = HostId> {
        (0..self.0.len()).filter(|id| self.0[*id].is_some())
    }

    /// The hosts that are also in `outer`. Its preferences hold unless this list has its own.
    pub(crate) fn within(&self, outer: &Self) -> Self {
        let has_own = self.0.iter().any(|level| *level > Some(0));
        let level = |(own, outer): (&Option<u32>, &Option<u32>)| {
            own.zip(*outer).map(|(own, outer)| if has_own { own } else { outer })
        };
        Self(self.0.iter().zip(&*outer.0).map(level).collect())
    }
}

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
    pub(crate) books: Books,
    pub(crate) jobs: BTreeSet<JobRef>,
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
    pub(crate) fn capacity(&self, assume_plenty: bool) -> Amounts {
        let unknown = |plenty: u64| if assume_plenty { plenty } else { 0 };
        let gpus = self.gpus().map_or(unknown(u8::MAX.into()), u64::from);
        Amounts {
            slots: self.max_slots().map_or(unknown(u32::MAX.into()), u64::from),
            memory: self.memory().map_or(unknown(u64::MAX), |memory| memory.0),
            gpus: vec![Gpus::WHOLE; gpus as usize],
            resources: self.config.resources.clone(),
            ..Amounts::default()
        }
    }
}

pub(crate) struct Hosts {
    all: Vec<Host>,
    by_name: BTreeMap<Name, HostId>,
    /// The cluster-wide resources.
    pub(crate) pool: Books,
    /// Those that take jobs and have a free slot.
    open: BTreeSet<HostId>,
    /// Those that may have gained room since the last pass began.
    freed: BTreeSet<HostId>,
    /// Those whose books have changed since then, in order.
    changed: Vec<HostId>,
    patience: Duration,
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
            pool: Books::default(),
            open: BTreeSet::new(),
            freed: BTreeSet::new(),
            changed: Vec::new(),
            patience: config.general.patience(),
        };
        config.cluster.hosts.iter().for_each(|host| _ = hosts.push(host.clone(), false));
        let pools = config.cluster.resources.iter().filter_map(|(name, resource)| match resource {
            Resource::Pool(count) => Some((name.clone(), *count)),
            Resource::Tag | Resource::PerHost => None,
        });
        hosts.pool.set_total(Amounts::pooled(&pools.collect()));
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
            books: Books::default(),
            jobs: BTreeSet::new(),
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
        self.edit(id, |host| {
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
        let level = |host: &Host| set.map_or(Some(0), |set| set.get(host.name()).copied());
        HostList(
            self.all.iter().map(|host| level(host).filter(|_| host.config.has_slots())).collect(),
        )
    }

    /// The only way to change a host.
    pub(crate) fn edit(&mut self, id: HostId, change: impl FnOnce(&mut Host)) {
        let host = &mut self.all[id];
        let took_jobs = host.takes_jobs();
        change(host);
        if host.takes_jobs() && !took_jobs {
            self.freed.insert(id);
        }
        if host.takes_jobs() && host.books.free().slots > 0 {
            self.open.insert(id);
        } else {
            self.open.remove(&id);
        }
    }

    /// Takes resources or gives them back. Whoever gives back for good also calls `mark_freed`.
    pub(crate) fn book(&mut self, id: HostId, holding: Holding, amounts: &Amounts, is_taken: bool) {
        self.edit(id, |host| host.books.book(holding, amounts, is_taken));
        self.changed.push(id);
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

    pub(crate) fn changed(&self) -> &[HostId] {
        &self.changed
    }

    pub(crate) fn forget_changes(&mut self) {
        self.changed.clear();
    }
}
