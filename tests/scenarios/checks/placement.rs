//! Checks that a job is given what it asked for, on hosts that it may use, out of what is available.

use std::collections::BTreeMap;

use capstan_model::{Job, Name};

use super::model::{Location, Needs, Resource, Resources, Site, Usage, covers};

/// Checks one placement. `allocation` is what the job was given, and `available` says what each
/// location had for the job.
pub(super) fn check(
    site: &Site,
    job: &Job,
    allocation: &[Usage],
    usable_hosts: &[Name],
    available: impl Fn(&Location) -> Resources,
) {
    let name = job.reference;
    let needs = Needs::of(site, job);
    let mut given = BTreeMap::<Location, Resources>::new();
    for usage in allocation {
        given.entry(usage.location.clone()).or_default().extend(usage.amounts.clone());
    }
    for (location, amounts) in &given {
        let available = available(location);
        assert!(
            covers(&available, amounts),
            "job {name} is given {amounts:?} of {location:?}, which has {available:?} for it"
        );
    }
    let cluster_wide = given.remove(&None).unwrap_or_default();
    assert_eq!(cluster_wide, needs.cluster_wide(), "the cluster-wide resources of job {name}");

    let mut layout = Vec::new();
    for (location, amounts) in &given {
        let host = location.as_ref().unwrap();
        let slots = amounts[&Resource::Slots] as u32;
        assert!(usable_hosts.contains(host), "job {name} may not use {host}");
        assert!(needs.fits_on_host(slots, amounts), "job {name} needs more than {amounts:?}");
        layout.push(slots);
    }
    layout.sort_unstable_by(|a, b| b.cmp(a));
    assert_eq!(layout.iter().sum::<u32>(), job.request.slots, "the slots of job {name}");
    if let Some(expected) = needs.layout()
        && needs.is_fully_modelled()
    {
        assert_eq!(layout, expected, "the layout of job {name}");
    }
}
