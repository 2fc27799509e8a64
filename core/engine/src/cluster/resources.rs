//! Amounts of slots, memory, GPUs and site resources, and the arithmetic on them.

use std::collections::BTreeMap;

use capstan_model::{HostAllocation, Name};

use crate::ids::HostId;

/// A job's allocation on each of its hosts. The command runs on the first.
pub(crate) type Placement = Vec<(HostId, HostAllocation)>;

/// An amount of each resource, on one host or in the cluster-wide pool.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(crate) struct Resources {
    pub(crate) slots: u64,
    /// Memory, in bytes.
    pub(crate) memory: u64,
    /// Parts of each GPU, by device number.
    pub(crate) gpus: Vec<u64>,
    /// The resources that the site defines, such as licences.
    pub(crate) named: BTreeMap<Name, u64>,
    /// How many jobs hold these slots. In an amount that is available, how many jobs hold the rest
    /// of the host, since an exclusive job needs that to be zero.
    pub(crate) jobs: u64,
    /// How many of those jobs are exclusive.
    pub(crate) exclusive_jobs: u64,
}

impl Resources {
    /// One job's slots alone, which are what a suspended victim gives up.
    pub(crate) fn slots_only(slots: u64, is_exclusive: bool) -> Self {
        Self { slots, jobs: 1, exclusive_jobs: is_exclusive.into(), ..Self::default() }
    }

    /// The slots of this amount, which one job holds.
    pub(crate) fn slots_part(&self) -> Self {
        Self {
            slots: self.slots,
            jobs: self.jobs,
            exclusive_jobs: self.exclusive_jobs,
            ..Self::default()
        }
    }

    /// An allocation without its slots, which is what a suspended victim keeps.
    pub(crate) fn without_slots(allocation: &HostAllocation) -> Self {
        let devices = allocation.gpus.iter().map(|(device, _)| *device as usize + 1).max();
        let mut gpus = vec![0; devices.unwrap_or(0)];
        for (device, part) in &allocation.gpus {
            gpus[*device as usize] += part.0;
        }
        let named = allocation.resources.clone();
        Self { memory: allocation.memory.0, gpus, named, ..Self::default() }
    }

    /// All that an allocation holds.
    pub(crate) fn of_allocation(allocation: &HostAllocation, is_exclusive: bool) -> Self {
        let mut resources = Self::without_slots(allocation);
        resources.add(&Self::slots_only(allocation.slots.into(), is_exclusive));
        resources
    }

    /// Amounts of cluster-wide resources.
    pub(crate) fn pooled(named: &BTreeMap<Name, u64>) -> Self {
        Self { named: named.clone(), ..Self::default() }
    }

    fn combine(&mut self, other: &Self, operation: fn(u64, u64) -> u64) {
        self.slots = operation(self.slots, other.slots);
        self.memory = operation(self.memory, other.memory);
        self.jobs = operation(self.jobs, other.jobs);
        self.exclusive_jobs = operation(self.exclusive_jobs, other.exclusive_jobs);
        self.gpus.resize(self.gpus.len().max(other.gpus.len()), 0);
        for (own, other) in self.gpus.iter_mut().zip(&other.gpus) {
            *own = operation(*own, *other);
        }
        for (name, amount) in &other.named {
            let own = self.named.entry(name.clone()).or_default();
            *own = operation(*own, *amount);
        }
    }

    pub(crate) fn add(&mut self, other: &Self) {
        self.combine(other, u64::saturating_add);
    }

    pub(crate) fn subtract(&mut self, other: &Self) {
        self.combine(other, u64::saturating_sub);
    }

    /// What is available both in this amount and in `other`, such as at two moments on one host.
    pub(crate) fn intersect(mut self, other: &Self) -> Self {
        let jobs = self.jobs.max(other.jobs);
        let exclusive_jobs = self.exclusive_jobs.max(other.exclusive_jobs);
        self.combine(other, u64::min);
        Self { jobs, exclusive_jobs, ..self }
    }

    /// What is available of this total when `taken` is taken. An exclusive job leaves no slots.
    pub(crate) fn available_after(&self, taken: &Self) -> Self {
        let mut available = self.clone();
        available.subtract(taken);
        available.jobs = taken.jobs;
        available.exclusive_jobs = taken.exclusive_jobs;
        if available.exclusive_jobs > 0 {
            available.slots = 0;
        }
        available
    }

    /// Whether `wanted` fits into this available amount.
    pub(crate) fn can_hold(&self, wanted: &Self) -> bool {
        let has_gpu = |(device, part): (usize, &u64)| *part <= *self.gpus.get(device).unwrap_or(&0);
        wanted.slots <= self.slots
            && wanted.memory <= self.memory
            && (wanted.exclusive_jobs == 0 || self.jobs == 0)
            && wanted.gpus.iter().enumerate().all(has_gpu)
            && self.has_named(&wanted.named)
    }

    /// Whether there is at least this much of each of these site resources.
    pub(crate) fn has_named(&self, wanted: &BTreeMap<Name, u64>) -> bool {
        wanted.iter().all(|(name, amount)| *amount <= self.amount_of(name))
    }

    /// The amount of a site resource.
    pub(crate) fn amount_of(&self, name: &str) -> u64 {
        self.named.get(name).copied().unwrap_or(0)
    }

    /// The parts of all GPUs together.
    pub(crate) fn gpu_parts(&self) -> u64 {
        self.gpus.iter().sum()
    }

    /// A copy without zero entries. Arithmetic leaves zeros behind, which would make equal amounts
    /// look different in a dump.
    pub(super) fn without_zeros(&self) -> Self {
        let mut copy = self.clone();
        while copy.gpus.last() == Some(&0) {
            copy.gpus.pop();
        }
        copy.named.retain(|_, amount| *amount > 0);
        copy
    }
}
