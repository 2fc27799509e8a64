//! Resources of resources, and the books that a host or the cluster's pool keeps of them.

use std::{collections::BTreeMap, time::Duration};

use capstan_model::{Gpus, HostAllocation, JobRef, Name, Run, Size, Timestamp};

use crate::{
    audit::{self, IndexDump},
    policy::Capacity,
};

/// So much of each resource.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(crate) struct Resources {
    pub(crate) slots: u64,
    pub(crate) memory: u64,
    /// Parts of each device, by its number.
    pub(crate) gpus: Vec<u64>,
    pub(crate) resources: BTreeMap<Name, u64>,
    /// The jobs that hold slots. In what is left of a total, those that took the rest.
    pub(crate) jobs: u64,
    /// Those of them that allow no other beside them.
    pub(crate) exclusive_jobs: u64,
}

impl Resources {
    /// The part of a seat that a suspended victim gives up.
    pub(crate) fn slots(slots: u64, exclusive: bool) -> Self {
        Self { slots, jobs: 1, exclusive_jobs: exclusive.into(), ..Self::default() }
    }

    /// The part that it keeps.
    pub(crate) fn beside_slots(seat: &HostAllocation) -> Self {
        let mut gpus = vec![0; seat.gpus.iter().map(|gpu| gpu.0 as usize + 1).max().unwrap_or(0)];
        seat.gpus.iter().for_each(|(device, part)| gpus[*device as usize] += part.0);
        Self { memory: seat.memory.0, gpus, resources: seat.resources.clone(), ..Self::default() }
    }

    pub(crate) fn seat(seat: &HostAllocation, exclusive: bool) -> Self {
        let mut amounts = Self::beside_slots(seat);
        amounts.add(&Self::slots(seat.slots.into(), exclusive));
        amounts
    }

    pub(crate) fn pooled(resources: &BTreeMap<Name, u64>) -> Self {
        Self { resources: resources.clone(), ..Self::default() }
    }

    fn combine(&mut self, other: &Self, with: fn(u64, u64) -> u64) {
        self.slots = with(self.slots, other.slots);
        self.memory = with(self.memory, other.memory);
        self.jobs = with(self.jobs, other.jobs);
        self.exclusive_jobs = with(self.exclusive_jobs, other.exclusive_jobs);
        self.gpus.resize(self.gpus.len().max(other.gpus.len()), 0);
        self.gpus.iter_mut().zip(&other.gpus).for_each(|(own, other)| *own = with(*own, *other));
        for (name, amount) in &other.resources {
            let own = self.resources.entry(name.clone()).or_default();
            *own = with(*own, *amount);
        }
    }

    pub(crate) fn add(&mut self, other: &Self) {
        self.combine(other, u64::saturating_add);
    }

    pub(crate) fn subtract(&mut self, other: &Self) {
        self.combine(other, u64::saturating_sub);
    }

    /// The room that is in both of two rooms.
    pub(crate) fn least(mut self, other: &Self) -> Self {
        let (jobs, exclusive_jobs) =
            (self.jobs.max(other.jobs), self.exclusive_jobs.max(other.exclusive_jobs));
        self.combine(other, u64::min);
        Self { jobs, exclusive_jobs, ..self }
    }

    /// What is left of this total when `booked` is taken. An exclusive job leaves no slots.
    pub(crate) fn left_by(&self, booked: &Self) -> Self {
        let mut left = self.clone();
        left.subtract(booked);
        (left.jobs, left.exclusive_jobs) = (booked.jobs, booked.exclusive_jobs);
        if left.exclusive_jobs > 0 {
            left.slots = 0;
        }
        left
    }

    /// Whether `wanted` fits into this room.
    pub(crate) fn holds(&self, wanted: &Self) -> bool {
        let has_gpu = |(device, part): (usize, &u64)| *part <= *self.gpus.get(device).unwrap_or(&0);
        wanted.slots <= self.slots
            && wanted.memory <= self.memory
            && (wanted.exclusive_jobs == 0 || self.jobs == 0)
            && wanted.gpus.iter().enumerate().all(has_gpu)
            && self.has_resources(&wanted.resources)
    }

    pub(crate) fn has_resources(&self, wanted: &BTreeMap<Name, u64>) -> bool {
        wanted.iter().all(|(name, amount)| *amount <= self.resource(name))
    }

    pub(crate) fn resource(&self, name: &str) -> u64 {
        self.resources.get(name).copied().unwrap_or(0)
    }

    /// One host's amount, in the units of the policy contract.
    pub(crate) fn value(&self, capacity: &Capacity) -> f64 {
        match capacity {
            Capacity::Hosts => 1.0,
            Capacity::Slots => self.slots as f64,
            Capacity::Memory => Size(self.memory).as_mb(),
            Capacity::Gpus => Gpus(self.gpus.iter().sum()).as_f64(),
            Capacity::Resource(_) => self.resource_value(capacity),
        }
    }

    /// The same for a site resource, and 0 for anything else.
    pub(crate) fn resource_value(&self, capacity: &Capacity) -> f64 {
        if let Capacity::Resource(name) = capacity { self.resource(name) as f64 } else { 0.0 }
    }
}

/// The ways in which resources can be taken.
#[derive(Debug, Clone, Copy)]
pub(crate) enum Holding {
    /// A job has them.
    Used,
    /// They are promised to a preemptor, and may still be in use by its victims.
    Claimed,
    /// They are kept from new work, for a suspended victim or a wide job.
    Kept,
}

/// What there is, and who has it. Only what is [`Holding::Used`] must stay within the total.
#[derive(Debug, Clone, Default)]
pub(crate) struct HostResources {
    /// What each running job holds, under its [`ExpectedEnd`].
    tenants: BTreeMap<(Timestamp, JobRef), Resources>,
    pub(crate) total: Resources,
    held: [Resources; 3],
    free: Resources,
}

const HALTED: Timestamp = Timestamp(u64::MAX);
/// How long a job with no run limit is taken to run.
pub(crate) const UNLIMITED: Duration = Duration::from_secs(366 * 86_400);

/// When a running job reaches its run limit, and the job. One that is suspended or leaving has [`HALTED`].
#[derive(Clone, Copy)]
pub(super) struct ExpectedEnd(Timestamp, JobRef);

impl ExpectedEnd {
    pub(super) fn of(job: JobRef, run: &Run) -> Self {
        let end = run.started + run.paused_for + run.setup + run.limits.run.unwrap_or(UNLIMITED);
        Self(if run.paused_since.is_some() || run.is_draining() { HALTED } else { end }, job)
    }
}

impl HostResources {
    /// Notes all that a running job holds here, or with `None` that it has gone.
    pub(super) fn note_tenant(
        &mut self,
        ExpectedEnd(end, job): ExpectedEnd,
        amounts: Option<Resources>,
    ) {
        let key = (end, job);
        match amounts {
            Some(amounts) => self.tenants.insert(key, amounts),
            None => self.tenants.remove(&key),
        };
    }

    /// When each job whose clock runs reaches its limit, in order, and what it holds.
    pub(crate) fn ends(&self) -> impl Iterator<Item = (Timestamp, &Resources)> {
        self.tenants.range(..(HALTED, JobRef::plain(0))).map(|((at, _), amounts)| (*at, amounts))
    }

    /// The other jobs.
    pub(crate) fn halted(&self) -> impl Iterator<Item = (JobRef, &Resources)> {
        self.tenants.range((HALTED, JobRef::plain(0))..).map(|((_, job), amounts)| (*job, amounts))
    }

    pub(crate) fn set_total(&mut self, total: Resources) {
        self.total = total;
        self.balance();
    }

    pub(crate) fn book(&mut self, holding: Holding, amounts: &Resources, is_taken: bool) {
        let held = &mut self.held[holding as usize];
        if is_taken {
            held.add(amounts)
        } else {
            held.subtract(amounts)
        }
        self.balance();
    }

    fn balance(&mut self) {
        self.free = self.left(Holding::Kept);
    }

    /// What a new job may take.
    pub(crate) fn free(&self) -> &Resources {
        &self.free
    }

    pub(crate) fn held(&self, holding: Holding) -> &Resources {
        &self.held[holding as usize]
    }

    /// What is held in this way and in the ways listed before it.
    pub(crate) fn held_up_to(&self, last: Holding) -> Resources {
        let mut sum = Resources::default();
        self.held[..=last as usize].iter().for_each(|held| sum.add(held));
        sum
    }

    /// What those ways leave.
    pub(crate) fn left(&self, last: Holding) -> Resources {
        self.total.left_by(&self.held_up_to(last))
    }

    pub(super) fn dump(&self, owner: &str, dump: &mut IndexDump) {
        dump.add(format!("{owner}: total"), audit::Resources::of(&self.total));
        dump.add(format!("{owner}: free"), audit::Resources::of(&self.free));
        for holding in [Holding::Used, Holding::Claimed, Holding::Kept] {
            dump.add(format!("{owner}: {holding:?}"), audit::Resources::of(self.held(holding)));
        }
        for ((end, job), amounts) in &self.tenants {
            dump.add(
                format!("{owner}: expected end of job {job}"),
                (end, audit::Resources::of(amounts)),
            );
        }
    }
}
