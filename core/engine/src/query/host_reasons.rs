//! Says what each of a pending job's hosts could give it, or why the host can give nothing.

use std::collections::BTreeMap;

use capstan_model::{
    Gpus, Timestamp,
    requirement::{Attribute, HostValues, Span},
};

use crate::{
    cluster::{Cluster, GpuRequest, Host, Location, ResolvedRequest, Resources, SlotReservation},
    ids::HostId,
    placement::{
        HostAttributes, HostFilterReason, Shortage, allocate, filter_reason, slots_that_fit,
    },
    scheduler::{Scheduler, availability::Availability, backfill::Precedence},
};

/// What all of a class's hosts have for it.
pub(super) struct HostSurvey {
    /// The slots that a job of the class could have now.
    pub(super) usable_slots: u64,
    /// The slots that a slot reservation keeps for the class.
    pub(super) reserved_slots: u64,
    /// The hosts that have nothing for the class, by cause.
    pub(super) ruled_out: BTreeMap<String, Vec<String>>,
}

/// The cluster as the first job of a class sees it. A class with no eligible job would come last.
pub(super) fn availability_for<'a>(
    cluster: &'a Cluster,
    scheduler: &'a Scheduler,
    request: &ResolvedRequest,
    now: Timestamp,
) -> Availability<'a> {
    let pending = scheduler.pending();
    let first = pending
        .first_of(request.class)
        .and_then(|rank| pending.standing_of(request.class, rank.job));
    let precedence =
        first.map_or(Precedence::EVERYTHING, |(_, standing)| Precedence::of_start(standing));
    Availability { cluster, schedule: scheduler.backfill().schedule(), precedence, now }
}

pub(super) fn survey_hosts(
    cluster: &Cluster,
    scheduler: &Scheduler,
    request: &ResolvedRequest,
    now: Timestamp,
) -> HostSurvey {
    let of_queue = cluster.queue_of(request).and_then(|queue| queue.slot_reservation.as_ref());
    let own_reservation = of_queue.filter(|reservation| reservation.class == request.class);
    let mut survey = HostSurvey {
        usable_slots: 0,
        reserved_slots: own_reservation.map_or(0, SlotReservation::slots),
        ruled_out: BTreeMap::new(),
    };
    let availability = availability_for(cluster, scheduler, request, now);
    for id in request.hosts.ids() {
        match usable_slots(availability, scheduler, request, own_reservation, id) {
            Ok(slots) => survey.usable_slots += u64::from(slots),
            Err(cause) => {
                let host = name_with_readings(cluster, request, id);
                survey.ruled_out.entry(cause).or_default().push(host);
            }
        }
    }
    for avoided in &request.asked.avoided_hosts {
        survey.ruled_out.entry("could not start it".into()).or_default().push(avoided.to_string());
    }
    survey
}

/// The slots that one host could give a job, or why it can give none.
fn usable_slots(
    availability: Availability<'_>,
    scheduler: &Scheduler,
    request: &ResolvedRequest,
    own_reservation: Option<&SlotReservation>,
    id: HostId,
) -> Result<u32, String> {
    let cluster = availability.cluster;
    if let Some(reason) = filter_reason(cluster, request, id) {
        return Err(describe_filter_reason(request, reason));
    }
    let host = &cluster.hosts()[id];
    let mut taken = host.resources.all_taken();
    for kept in own_reservation.iter().flat_map(|reservation| reservation.held_on(id)) {
        taken.subtract(kept);
    }
    let available = host.resources.total().available_after(&taken);
    let slots = slots_in(request, &available)
        .map_err(|shortage| describe_shortage(request, host, shortage))?;
    if scheduler.pending().is_vetoed(request.class, id) {
        return Err("vetoed by the host-order policy".into());
    }

    let location = Location::Host(id);
    match availability.first_overlapped(location, request.longest_run()) {
        None => Ok(slots),
        Some(hold) => slots_in(request, &availability.for_run(location, request.longest_run()))
            .map_err(|_| format!("booked for job {} before it would end", hold.job)),
    }
}

/// The slots that a host must give for it to be of use to a job.
fn wanted_slots(request: &ResolvedRequest) -> u32 {
    request.tiles().map_or(request.block(), |[larger, _]| larger.slots)
}

fn slots_in(request: &ResolvedRequest, available: &Resources) -> Result<u32, Shortage> {
    let wanted = wanted_slots(request);
    allocate(request, available, wanted)?;
    if request.span() == Span::Free {
        return Ok(slots_that_fit(request, available, request.slots()));
    }
    Ok(wanted)
}

fn describe_filter_reason(request: &ResolvedRequest, reason: HostFilterReason) -> String {
    match reason {
        HostFilterReason::Unavailable | HostFilterReason::NotListed => "host unavailable".into(),
        HostFilterReason::Closed => "host closed".into(),
        HostFilterReason::NotSelected(nth) => {
            format!("select[{}] not met", request.requirement.select[nth])
        }
        HostFilterReason::Load(index, bound) => {
            format!("{} past its threshold of {}", index.name(), index.show(bound))
        }
    }
}

fn describe_shortage(request: &ResolvedRequest, host: &Host, shortage: Shortage) -> String {
    let wanted = wanted_slots(request);
    let allocated = host.resources.allocated();
    match shortage {
        Shortage::Slots if allocated.exclusive_jobs > 0 => "taken by an exclusive job".into(),
        Shortage::Slots if host.resources.idle().slots >= wanted.into() => {
            "free slots kept for another job".into()
        }
        Shortage::Slots if wanted == 1 => "no free slot".into(),
        Shortage::Slots => format!("fewer than {wanted} free slots"),
        Shortage::NotEmpty if allocated.jobs == 0 => "kept for another job".into(),
        Shortage::NotEmpty => "not empty".into(),
        Shortage::Memory(size) => format!("less than {size} of memory unreserved"),
        Shortage::Gpus => {
            let parts = if let GpuRequest::Host(parts) = request.gpus {
                parts
            } else {
                let total = u128::from(request.total_gpus());
                (total * u128::from(wanted) / u128::from(request.slots())) as u64
            };
            format!("less than {} GPU free", Gpus(parts))
        }
        Shortage::Resource(name, amount) => format!("less than {amount} of {name} free"),
    }
}

/// A host's name, followed by the present values that keep a job off it, if any do.
fn name_with_readings(cluster: &Cluster, request: &ResolvedRequest, id: HostId) -> String {
    let mut attributes: Vec<_> = match filter_reason(cluster, request, id) {
        Some(HostFilterReason::Load(index, _)) => vec![Attribute::Load(index)],
        Some(HostFilterReason::NotSelected(nth)) => {
            request.requirement.select[nth].attributes().into_iter().cloned().collect()
        }
        _ => Vec::new(),
    };
    attributes.sort();
    attributes.dedup();
    let mut text = cluster.hosts()[id].name().to_string();
    for attribute in attributes {
        let Some(value) = HostAttributes::of(cluster, id).number(&attribute) else { continue };
        let shown = match &attribute {
            Attribute::Load(index) => index.show(value),
            _ => value.to_string(),
        };
        text += &format!(" {attribute}={shown}");
    }
    text
}
