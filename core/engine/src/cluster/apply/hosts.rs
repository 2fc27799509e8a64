//! The transitions that change hosts and queues: agents' news, switches and slot reservations.

use capstan_model::{Hardware, Load, Name, Record, Sample, Switch};

use super::Change;
use crate::{
    cluster::{Cluster, Commitment, Hold, SlotReservation},
    ids::{HostId, QueueId},
};

pub(super) fn register(
    change: &mut Change<'_>,
    id: HostId,
    hardware: Hardware,
    load: Load,
    supervisor: u64,
) {
    let hosts = &mut change.cluster.hosts;
    if hosts[id].hardware.as_ref() != Some(&hardware) {
        change.outbox.store(Record::Hardware(hosts[id].name().clone(), hardware.clone()));
        hosts.set_hardware(id, hardware);
    }
    hosts.edit(id, |host| {
        host.agent.supervisor = Some(supervisor);
        host.hear(load);
    });
    hosts.mark_freed(id);
}

pub(super) fn report(change: &mut Change<'_>, id: HostId, load: Load, samples: Vec<Sample>) {
    let hosts = &mut change.cluster.hosts;
    hosts.edit(id, |host| {
        host.hear(load);
        host.agent.samples =
            samples.into_iter().map(|sample| (sample.attempt.job, sample)).collect();
    });
}

/// Turns a switch on, with a comment, or off. A name that the configuration lacks is only remembered.
pub(super) fn set_switch(
    change: &mut Change<'_>,
    switch: Switch,
    name: &Name,
    comment: Option<String>,
) {
    let cluster = &mut *change.cluster;
    let key = (switch, name.clone());
    match &comment {
        Some(comment) => cluster.switches.insert(key, comment.clone()),
        None => cluster.switches.remove(&key),
    };
    match switch {
        Switch::HostClosed => {
            if let Some(id) = cluster.hosts.id(name) {
                cluster.hosts.edit(id, |host| host.closed = comment);
            }
        }
        Switch::QueueClosed => {
            if let Some(id) = cluster.queue_id(name) {
                cluster.queues[id].closed = comment;
            }
        }
        Switch::QueueInactive => {
            if let Some(id) = cluster.queue_id(name) {
                cluster.queues[id].inactive = comment;
                change.delta.has_switched_queue = true;
            }
        }
    }
}

pub(super) fn reserve_slots(change: &mut Change<'_>, queue: QueueId, reservation: SlotReservation) {
    let cluster = &mut *change.cluster;
    let hold = Hold::of_slot_reservation(reservation.job, reservation.expiry.due());
    for (id, resources) in &reservation.held {
        cluster.hosts.edit(*id, |host| {
            host.resources.take(Commitment::Reserved, resources);
            host.resources.add_hold(hold, resources.clone());
        });
    }
    cluster.queues[queue].slot_reservation = Some(reservation);
}

/// The hosts are not marked as freed. The pass that releases them looks at them itself, and a mark
/// would make every pass with a reservation call for another.
pub(super) fn release_slot_reservations(change: &mut Change<'_>) {
    let Cluster { queues, hosts, .. } = change.cluster;
    for reservation in queues.values_mut().filter_map(|queue| queue.slot_reservation.take()) {
        let hold = Hold::of_slot_reservation(reservation.job, reservation.expiry.due());
        for (id, resources) in &reservation.held {
            hosts.edit(*id, |host| {
                host.resources.give_back(Commitment::Reserved, resources);
                host.resources.remove_hold(hold);
            });
        }
    }
}
