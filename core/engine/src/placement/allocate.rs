//! Lays a job's slots on hosts, and picks the memory, GPUs and site resources that go with them.
//!
//! The caller says what each host has available. So the same functions serve a start now, a
//! reservation in the future, and a trial of what preemption would free.

use std::{borrow::Borrow, collections::BTreeMap};

use capstan_model::{Gpus, HostAllocation, Name, Size};

use crate::{
    cluster::{Cluster, GpuRequest, Placement, ResolvedRequest, Resources, Tile},
    ids::HostId,
};

/// What a host lacks for an allocation.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) enum Shortage {
    Slots,
    /// The job is exclusive, and the host has other jobs.
    NotEmpty,
    /// The allocation needs this much memory.
    Memory(Size),
    Gpus,
    /// The allocation needs this much of this site resource.
    Resource(Name, u64),
}

/// Places a job on the first of these hosts that will do, or returns `None` if all together will
/// not. Cluster-wide resources are not checked.
pub(crate) fn place<R: Borrow<Resources>>(
    request: &ResolvedRequest,
    hosts: impl IntoIterator<Item = (HostId, R)>,
) -> Option<Placement> {
    match request.tiles() {
        Some(tiles) => place_tiles(request, tiles, hosts),
        None => place_freely(request, hosts),
    }
}

/// Calls [`place`], and counts each host that it reads as one evaluation.
pub(crate) fn place_counted<R: Borrow<Resources>>(
    cluster: &Cluster,
    request: &ResolvedRequest,
    hosts: impl IntoIterator<Item = (HostId, R)>,
) -> Option<Placement> {
    place(request, hosts.into_iter().inspect(|_| cluster.hosts().count_evaluations(1)))
}

/// Takes as many slots as each host can give, until the job has them all.
fn place_freely<R: Borrow<Resources>>(
    request: &ResolvedRequest,
    hosts: impl IntoIterator<Item = (HostId, R)>,
) -> Option<Placement> {
    let mut placement = Placement::new();
    let mut slots_left = request.slots();
    for (id, available) in hosts {
        let slots = slots_that_fit(request, available.borrow(), slots_left);
        if slots == 0 {
            continue;
        }
        let Ok(allocation) = allocate(request, available.borrow(), slots) else { continue };
        placement.push((id, allocation));
        slots_left -= slots;
        if slots_left == 0 {
            return Some(placement);
        }
    }
    None
}

/// Gives each host one allocation of the larger size if any is left and fits, and otherwise one of
/// the smaller. The larger allocations come first in the placement.
fn place_tiles<R: Borrow<Resources>>(
    request: &ResolvedRequest,
    mut tiles_left: [Tile; 2],
    hosts: impl IntoIterator<Item = (HostId, R)>,
) -> Option<Placement> {
    let mut by_size = [Placement::new(), Placement::new()];
    let mut slots_left = request.slots();
    for (id, available) in hosts {
        for size in 0..tiles_left.len() {
            let tile = &mut tiles_left[size];
            if tile.is_empty() {
                continue;
            }
            let Ok(allocation) = allocate(request, available.borrow(), tile.slots) else {
                continue;
            };
            by_size[size].push((id, allocation));
            tile.hosts -= 1;
            slots_left -= tile.slots;
            if slots_left == 0 {
                return Some(by_size.into_iter().flatten().collect());
            }
            break;
        }
    }
    None
}

/// The most of a job's slots that one host can give: all that are `wanted`, or else whole blocks.
pub(crate) fn slots_that_fit(request: &ResolvedRequest, available: &Resources, wanted: u32) -> u32 {
    // A binary search, whose first guess is the upper bound because that usually fits.
    let mut fits = 0;
    let mut at_most = available.slots.min(wanted.into()) as u32;
    let mut guess = at_most;
    while fits < at_most {
        if allocate(request, available, guess).is_ok() {
            fits = guess;
        } else {
            at_most = guess - 1;
        }
        guess = fits + (at_most - fits).div_ceil(2);
    }
    if fits < wanted { fits - fits % request.block() } else { fits }
}

/// An allocation of exactly `slots` slots out of what a host has available. Its host's name and
/// supervisor are filled in when the job starts.
pub(crate) fn allocate(
    request: &ResolvedRequest,
    available: &Resources,
    slots: u32,
) -> Result<HostAllocation, Shortage> {
    if available.slots < slots.into() {
        return Err(Shortage::Slots);
    }
    if request.is_exclusive() && available.jobs > 0 {
        return Err(Shortage::NotEmpty);
    }
    let memory = Size(request.memory_for(slots));
    if available.memory < memory.0 {
        return Err(Shortage::Memory(memory));
    }
    let mut resources = BTreeMap::new();
    for (name, amount) in request.host_resources_for(slots) {
        if available.amount_of(name) < amount {
            return Err(Shortage::Resource(name.clone(), amount));
        }
        resources.insert(name.clone(), amount);
    }
    let gpus = choose_gpus(request, slots, &available.gpus).ok_or(Shortage::Gpus)?;
    Ok(HostAllocation { slots, memory, gpus, resources, ..HostAllocation::default() })
}

/// Picks devices for `slots` of a job's slots, given the free part of each device.
///
/// A fraction of a GPU never straddles two devices. Fractions go on the fullest device that takes
/// them all, which leaves the most devices whole for other jobs.
fn choose_gpus(request: &ResolvedRequest, slots: u32, free: &[u64]) -> Option<Vec<(u32, Gpus)>> {
    // The allocation needs `count` amounts of `each` parts.
    let (each, count) = match request.gpus {
        GpuRequest::Slot(0) => return Some(Vec::new()),
        GpuRequest::Slot(parts) => (parts, u64::from(slots)),
        GpuRequest::Host(parts) => (parts, 1),
        GpuRequest::Job(parts) if parts % Gpus::WHOLE == 0 => {
            (request.share(parts, slots).next_multiple_of(Gpus::WHOLE), 1)
        }
        GpuRequest::Job(parts) => (request.share(parts, slots), 1),
    };
    let mut devices: Vec<(u64, u32)> = free.iter().copied().zip(0..).collect();
    let mut chosen = Vec::new();
    for _ in 0..each / Gpus::WHOLE * count {
        let position = devices.iter().position(|(free, _)| *free == Gpus::WHOLE)?;
        let (_, device) = devices.remove(position);
        chosen.push((device, Gpus(Gpus::WHOLE)));
    }

    let fraction = each % Gpus::WHOLE;
    let mut fractions_left = if fraction > 0 { count } else { 0 };
    devices.sort_unstable();
    while fractions_left > 0 {
        let (most_free, _) = *devices.last()?;
        let emptiest = devices.partition_point(|(free, _)| *free < most_free);
        let takes_all = devices.iter().position(|(free, _)| free / fraction >= fractions_left);
        let (free, device) = devices.remove(takes_all.unwrap_or(emptiest));
        let fractions = (free / fraction).min(fractions_left);
        if fractions == 0 {
            return None;
        }
        chosen.push((device, Gpus(fractions * fraction)));
        fractions_left -= fractions;
    }
    chosen.sort_unstable();
    Some(chosen)
}
