//! Checks that the running jobs together use no more than each host has, and no more than the
//! cluster has.

use capstan_model::Job;

use super::model::{Cluster, Location, Resources, UsageKind, covers};

pub(super) fn check(cluster: Cluster<'_>) {
    let usages = cluster.usages();
    let hosts = cluster.site.hosts.iter().filter(|host| !host.is_retired);
    let mut locations: Vec<Location> = hosts.map(|host| Some(host.config.name.clone())).collect();
    locations.push(None);
    for location in locations {
        let mut used = Resources::new();
        for usage in usages.iter().filter(|usage| usage.location == location && usage.is_of_run()) {
            let run = cluster.job(usage.job).run().unwrap();
            if usage.kind == UsageKind::Slots && run.suspension.gives_up_slots() {
                continue;
            }
            for (resource, amount) in &usage.amounts {
                *used.entry(resource.clone()).or_default() += amount;
            }
        }
        let capacity = cluster.site.capacity(&location);
        assert!(covers(&capacity, &used), "{location:?} has {capacity:?}, and jobs use {used:?}");
    }
    for job in &cluster.state.jobs {
        check_slots(job);
    }
}

fn check_slots(job: &Job) {
    if let Some(run) = job.run() {
        let slots: u32 = run.allocations.iter().map(|allocation| allocation.slots).sum();
        assert_eq!(slots, job.request.slots, "the slots of job {}", job.reference);
    }
}
