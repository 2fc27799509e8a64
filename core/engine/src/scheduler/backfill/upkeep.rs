//! Keeps the reservations true between searches: drops those that can no longer be used, follows
//! their jobs' places in the order, and wakes the jobs whose resources have come free.

use std::collections::BTreeMap;

use capstan_model::{JobRef, Timestamp};

use super::{BackfillSchedule, Reservation};
use crate::{
    cluster::{Cluster, Location, Resources},
    ids::{ClassId, HostId},
    placement::is_usable,
    scheduler::pending::PendingJobs,
};

/// The record that now stands for a reservation's job, if that job still waits as it did.
fn waiting_record(
    cluster: &Cluster,
    Reservation { job, request, .. }: &Reservation,
) -> Option<JobRef> {
    let active = cluster.jobs().covering(*job)?;
    (active.is_eligible && active.requests().any(|own| own.class == request.class))
        .then_some(active.job.reference)
}

fn remove_all(schedule: &mut BackfillSchedule, jobs: Vec<JobRef>) {
    for job in jobs {
        schedule.remove(job);
    }
}

/// Drops the reservations that a change to one record has made useless. Returns whether others of
/// its submission may have another place in the order.
pub(super) fn follow_job(cluster: &Cluster, schedule: &mut BackfillSchedule, job: JobRef) -> bool {
    // The start of an array's first element leaves the others where they were.
    let has_started = cluster
        .jobs()
        .get(job)
        .is_some_and(|active| !active.is_eligible && active.job.run().is_some());
    if has_started {
        schedule.remove(job);
        return false;
    }
    let lost = schedule
        .of_submission(job.id)
        .filter(|reservation| waiting_record(cluster, reservation).is_none());
    let lost = lost.map(|reservation| reservation.job).collect();
    remove_all(schedule, lost);
    schedule.of_submission(job.id).next().is_some()
}

/// Drops the reservations whose jobs may no longer use one of these hosts.
pub(super) fn follow_hosts(
    cluster: &Cluster,
    schedule: &mut BackfillSchedule,
    hosts: impl Iterator<Item = HostId>,
) {
    let mut lost = Vec::new();
    for id in hosts {
        for hold in schedule.holds_at(Location::Host(id)) {
            if schedule
                .get(hold.job)
                .is_some_and(|reservation| !is_usable(cluster, &reservation.request, id))
            {
                lost.push(hold.job);
            }
        }
    }
    remove_all(schedule, lost);
}

/// Gives each reservation its class's request under a new configuration, or drops it if that request
/// needs other resources, or its queue now makes fewer reservations.
pub(super) fn follow_requests(cluster: &Cluster, schedule: &mut BackfillSchedule) {
    let jobs: Vec<_> = schedule.starts_from(Timestamp(0)).map(|(_, job)| job).collect();
    let mut counts = BTreeMap::new();
    for job in jobs {
        let Some(old) = schedule.get(job).map(|reservation| reservation.request.clone()) else {
            continue;
        };
        let request = cluster
            .class(old.class)
            .filter(|new| new.is_schedulable() && new.needs_the_same_as(&old));
        let count = counts.entry(request.as_ref().and_then(|request| request.queue)).or_insert(0);
        *count += 1;
        match request {
            Some(request)
                if cluster
                    .queue_of(&request)
                    .is_some_and(|queue| *count <= queue.config.backfill) =>
            {
                schedule.set_request(job, request);
            }
            _ => schedule.remove(job),
        }
    }
}

/// Drops the reservations that `is_lost` picks.
pub(super) fn drop_where(schedule: &mut BackfillSchedule, is_lost: impl Fn(&Reservation) -> bool) {
    let lost = schedule.reservations().filter(|reservation| is_lost(reservation));
    let lost = lost.map(|reservation| reservation.job).collect();
    remove_all(schedule, lost);
}

/// Gives these reservations the present standing of their jobs.
pub(super) fn follow_order(
    cluster: &Cluster,
    pending: &PendingJobs,
    schedule: &mut BackfillSchedule,
    jobs: Vec<JobRef>,
) {
    for job in jobs {
        let Some(reservation) = schedule.get(job) else { continue };
        let record = waiting_record(cluster, reservation);
        let class = reservation.request.class;
        match record.and_then(|record| pending.standing_of(class, record)) {
            Some((_, standing)) => schedule.relabel(job, standing, reservation.round),
            None => schedule.remove(job),
        }
    }
}

/// The classes with a reservation at one of these locations whose time has come, or whose resources
/// are all free already. A pass skips any other job that does not fit beside every reservation.
pub(super) fn ripe_classes(
    cluster: &Cluster,
    schedule: &BackfillSchedule,
    locations: impl Iterator<Item = Location>,
    now: Timestamp,
) -> Vec<ClassId> {
    let mut classes = Vec::new();
    for location in locations {
        let holds = schedule.holds_at(location);
        let available = cluster.hosts().resources_at(location).available();
        // A later reservation here would have to wait for the first, or can do so without harm.
        let first_start = holds.first().map_or(now, |hold| hold.from.max(now));
        for hold in holds.iter().take_while(|hold| hold.from <= first_start) {
            if (hold.from <= now || available.can_hold(&hold.resources))
                && let Some(reservation) = schedule.get(hold.job)
                && (hold.from <= now || is_all_free(cluster, reservation))
            {
                classes.push(reservation.request.class);
            }
        }
    }
    classes
}

fn is_all_free(cluster: &Cluster, Reservation { request, placement, .. }: &Reservation) -> bool {
    placement.iter().all(|(id, allocation)| {
        let wanted = Resources::of_allocation(allocation, request.is_exclusive());
        cluster.hosts()[*id].resources.available().can_hold(&wanted)
    })
}
