//! Whether a job can use a host, and how its slots lie on those it can.

use std::{borrow::Borrow, collections::BTreeMap};

use capstan_config::Resource;
use capstan_model::{
    Gpus, HostAllocation, LoadIndex, Name, Size,
    requirement::{Attribute, HostValues, Reserved, Select},
};

use crate::{
    Engine,
    state::{GpuDemand, Host, HostId, ResolvedRequest, Resources},
};

/// A seat on each of a job's hosts, the first host first.
pub(crate) type Placement = Vec<(HostId, HostAllocation)>;

/// Why a job cannot use a host, however much room that has.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum HostFilterReason {
    NotListed,
    Unavailable,
    Closed,
    /// The index is past this bound.
    Load(LoadIndex, f64),
    /// It does not meet this one of the `select[]` sections.
    NotSelected(usize),
}

/// A host as `select[]` and `order[]` see it.
pub(crate) struct HostAttributes<'a> {
    engine: &'a Engine,
    host: &'a Host,
    /// Whether to know only what lasts, and nothing of its present state.
    lasting_only: bool,
}

impl HostValues for HostAttributes<'_> {
    fn number(&self, attribute: &Attribute) -> Option<f64> {
        let (host, free) = (self.host, self.host.books.free());
        let hardware = host.hardware.as_ref();
        let present = |value: f64| (!self.lasting_only).then_some(value);
        match attribute {
            Attribute::Load(index) => present(host.link.load.as_ref()?[*index]),
            Attribute::Slots => present(free.slots as f64),
            Attribute::Gpu => present(Gpus(free.gpus.iter().sum()).as_f64()),
            Attribute::MaxSlots => host.max_slots().map(f64::from),
            Attribute::Ncpus => host.cpus().map(f64::from),
            Attribute::Ngpus => host.gpus().map(f64::from),
            Attribute::MaxMem => host.memory().map(Size::as_mb),
            Attribute::MaxSwp => Some(hardware?.swap.as_mb()),
            Attribute::MaxTmp => Some(hardware?.tmp.as_mb()),
            Attribute::Site(name) => match self.engine.config.cluster.resources.get(name)? {
                Resource::Tag => Some(host.config.tags.contains(name).into()),
                Resource::PerHost if !host.config.resources.contains_key(name) => Some(0.0),
                Resource::PerHost => present(free.resource(name) as f64),
                Resource::Pool(_) => present(self.engine.hosts.pool.free().resource(name) as f64),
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
            Attribute::Site(name) => Some(
                (self.host.books.total.resource(name) + self.engine.hosts.pool.total.resource(name))
                    as f64,
            ),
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

impl Engine {
    pub(crate) fn survey(&self, id: HostId) -> HostAttributes<'_> {
        HostAttributes { engine: self, host: &self.hosts[id], lasting_only: false }
    }

    pub(crate) fn obstacle(
        &self,
        demand: &ResolvedRequest,
        id: HostId,
    ) -> Option<HostFilterReason> {
        let host = &self.hosts[id];
        if demand.hosts.level(id).is_none() {
            return Some(HostFilterReason::NotListed);
        }
        if !host.takes_jobs() {
            return Some(if host.is_up() {
                HostFilterReason::Closed
            } else {
                HostFilterReason::Unavailable
            });
        }
        let is_unmet = |select: &Select| select.holds(&self.survey(id)) != Some(true);
        if let Some(nth) = demand.requirement.select.iter().position(is_unmet) {
            return Some(HostFilterReason::NotSelected(nth));
        }
        let load = host.link.load.as_ref()?;
        let of_queue = demand.queue.iter().flat_map(|queue| &self.queues[*queue].config.thresholds);
        let mut thresholds = host.config.thresholds.iter().chain(of_queue);
        thresholds.find_map(|threshold| {
            Some(HostFilterReason::Load(threshold.index, threshold.closes(load)?))
        })
    }

    /// The hosts of a class that have no [`HostFilterReason`], in the order of their ids.
    pub(super) fn usable_hosts(&self, demand: &ResolvedRequest) -> impl Iterator<Item = HostId> {
        demand.hosts.ids().filter(move |id| {
            self.hosts.count_evaluations(1);
            self.obstacle(demand, *id).is_none()
        })
    }

    /// Calls [`place`], and counts each host that it reads as one evaluation.
    pub(super) fn place_counted<A: Borrow<Resources>>(
        &self,
        demand: &ResolvedRequest,
        rooms: impl IntoIterator<Item = (HostId, A)>,
    ) -> Option<Placement> {
        place(demand, rooms.into_iter().inspect(|_| self.hosts.count_evaluations(1)))
    }

    /// The hosts that could ever meet the demand's `select[]`, with all that each may have.
    pub(crate) fn conceivable_hosts(
        &self,
        demand: &ResolvedRequest,
    ) -> impl Iterator<Item = (HostId, Resources)> {
        let could_pass = |id: &HostId| {
            let host = HostAttributes { lasting_only: true, ..self.survey(*id) };
            demand.requirement.select.iter().all(|select| select.holds(&host) != Some(false))
        };
        demand.hosts.ids().filter(could_pass).map(|id| (id, self.hosts[id].capacity(true)))
    }
}

/// Devices for `slots` of a job's slots, out of the `free` part of each. A fraction never straddles
/// two devices, and goes where it leaves the most devices whole.
fn choose_gpus(demand: &ResolvedRequest, slots: u32, free: &[u64]) -> Option<Vec<(u32, Gpus)>> {
    let (unit, mut count) = match demand.gpus {
        GpuDemand::Slot(0) => return Some(Vec::new()),
        GpuDemand::Slot(parts) => (parts, u64::from(slots)),
        GpuDemand::Host(parts) => (parts, 1),
        GpuDemand::Job(parts) if parts % Gpus::WHOLE == 0 => {
            (demand.share(parts, slots).next_multiple_of(Gpus::WHOLE), 1)
        }
        GpuDemand::Job(parts) => (demand.share(parts, slots), 1),
    };
    let (wholes, piece) = (unit / Gpus::WHOLE * count, unit % Gpus::WHOLE);
    let mut left: Vec<_> = free.iter().copied().zip(0u32..).collect();
    let mut chosen = Vec::new();
    for _ in 0..wholes {
        let (_, device) = left.remove(left.iter().position(|(free, _)| *free == Gpus::WHOLE)?);
        chosen.push((device, Gpus(Gpus::WHOLE)));
    }
    left.sort_unstable();
    while piece > 0 && count > 0 {
        let roomiest =
            left.partition_point(|(free, _)| Some(*free) < left.last().map(|last| last.0));
        let at = left.iter().position(|(free, _)| free / piece >= count).unwrap_or(roomiest);
        let pieces = (left.get(at)?.0 / piece).min(count);
        if pieces == 0 {
            return None;
        }
        chosen.push((left.remove(at).1, Gpus(pieces * piece)));
        count -= pieces;
    }
    chosen.sort_unstable();
    Some(chosen)
}

/// What a room lacks for a seat.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) enum Shortage {
    Slots,
    NotEmpty,
    Memory(Size),
    Gpus,
    Resource(Name, u64),
}

/// A seat of exactly `slots` slots in `room`. Its host and supervisor are left to the caller.
pub(crate) fn seat(
    demand: &ResolvedRequest,
    room: &Resources,
    slots: u32,
) -> Result<HostAllocation, Shortage> {
    let memory = Size(demand.seat_memory(slots));
    if room.slots < slots.into() {
        return Err(Shortage::Slots);
    } else if demand.request.exclusive && room.jobs > 0 {
        return Err(Shortage::NotEmpty);
    } else if room.memory < memory.0 {
        return Err(Shortage::Memory(memory));
    }
    let resource = |(name, total): (&Name, &u64)| match demand.share_of(
        |what| matches!(what, Reserved::Site(own) if own == name),
        *total,
        slots,
    ) {
        amount if amount <= room.resource(name) => Ok((name.clone(), amount)),
        amount => Err(Shortage::Resource(name.clone(), amount)),
    };
    let resources = demand.per_host.iter().map(resource).collect::<Result<BTreeMap<_, _>, _>>()?;
    let gpus = choose_gpus(demand, slots, &room.gpus).ok_or(Shortage::Gpus)?;
    Ok(HostAllocation { slots, memory, gpus, resources, ..HostAllocation::default() })
}

/// The most of a job's slots, up to `wanted`, that fit in `room`: all of those, or whole blocks.
pub(crate) fn most_slots(demand: &ResolvedRequest, room: &Resources, wanted: u32) -> u32 {
    let (mut fits, mut at_most) = (0, room.slots.min(wanted.into()) as u32);
    let mut guess = at_most;
    while fits < at_most {
        if seat(demand, room, guess).is_ok() {
            fits = guess
        } else {
            at_most = guess - 1
        }
        guess = fits + (at_most - fits).div_ceil(2);
    }
    if fits < wanted { fits - fits % demand.block() } else { fits }
}

/// Lays a job's slots on the first of these rooms that will do. Pooled resources are not checked.
pub(crate) fn place<A: Borrow<Resources>>(
    demand: &ResolvedRequest,
    rooms: impl IntoIterator<Item = (HostId, A)>,
) -> Option<Placement> {
    // Smaller seats go last, on hosts that have no room for a larger, or once those are all placed.
    let (mut tiles, mut seats, mut left) =
        (demand.tiles(), [Vec::new(), Vec::new()], demand.request.slots);
    for (id, room) in rooms {
        let room = room.borrow();
        let offers = tiles.unwrap_or_else(|| [(most_slots(demand, room, left), 1), (0, 0)]);
        let mut wanted =
            offers.into_iter().enumerate().filter(|(_, (slots, count))| *slots > 0 && *count > 0);
        let Some((size, seat)) =
            wanted.find_map(|(size, (slots, _))| Some((size, seat(demand, room, slots).ok()?)))
        else {
            continue;
        };
        left -= seat.slots;
        tiles.iter_mut().for_each(|tiles| tiles[size].1 -= 1);
        seats[size].push((id, seat));
        if left == 0 {
            return Some(seats.into_iter().flatten().collect());
        }
    }
    None
}
