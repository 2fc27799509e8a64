//! Works out which job uses what and when, and from that, what is available to a job for the length
//! of its run.

use std::{collections::BTreeMap, time::Duration};

use capstan_engine::audit::{Hold, HoldKind};
use capstan_model::{Gpus, Job, JobRef, Name, Run, Size, Timestamp};

use super::{Cluster, Needs, Site};

/// The assumed run time of a job that has no run limit.
pub(crate) const YEAR: Duration = Duration::from_secs(366 * 86_400);
/// The time that is assumed to remain for a job that is terminating or past its run limit.
const MOMENT: Duration = Duration::from_millis(1);
/// A host's whole amount of [`Resource::Exclusivity`].
const WHOLE_HOST: u64 = 1 << 32;

/// A host, or `None` for the cluster-wide resources.
pub(crate) type Location = Option<Name>;
/// An amount of each resource. A resource that is missing counts as zero.
pub(crate) type Resources = BTreeMap<Resource, u64>;

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Resource {
    Slots,
    /// Exclusive use, modelled as a resource. An exclusive job takes a host's whole amount, and any
    /// other job takes 1.
    Exclusivity,
    Memory,
    Gpu(u32),
    Named(Name),
}

pub(super) fn exclusivity(is_exclusive: bool) -> u64 {
    if is_exclusive { WHOLE_HOST } else { 1 }
}

pub(crate) fn covers(available: &Resources, wanted: &Resources) -> bool {
    wanted.iter().all(|(resource, amount)| amount <= available.get(resource).unwrap_or(&0))
}

/// One job's use of one location for a time.
#[derive(Debug, Clone)]
pub(crate) struct Usage {
    pub(crate) job: JobRef,
    pub(crate) kind: UsageKind,
    pub(crate) location: Location,
    pub(crate) amounts: Resources,
    /// The start of the usage. It is zero, except for a backfill reservation.
    pub(crate) from: Timestamp,
    pub(crate) until: Timestamp,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum UsageKind {
    /// The slots of a job that has started. A suspended job's slots are kept for it.
    Slots,
    /// The memory, GPUs and named resources of a job that has started.
    OtherResources,
    Nomination,
    SlotReservation,
    Backfill,
}

impl Usage {
    pub(crate) fn is_of_run(&self) -> bool {
        [UsageKind::Slots, UsageKind::OtherResources].contains(&self.kind)
    }
}

/// The moments of a job's run at which the available resources can be lowest.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Moment {
    /// The job's own start.
    Start,
    /// The start of a backfill reservation.
    Reservation,
}

impl Site {
    pub(crate) fn capacity(&self, location: &Location) -> Resources {
        let mut amounts = Resources::new();
        let Some(name) = location else {
            for (name, resource) in &self.config.cluster.resources {
                if let capstan_config::Resource::Pool(count) = resource {
                    amounts.insert(Resource::Named(name.clone()), *count);
                }
            }
            return amounts;
        };
        let host = self.host(name);
        let hardware = host.hardware.as_ref();
        let memory = host.config.memory.or(hardware.map(|hardware| hardware.memory));
        amounts.insert(Resource::Slots, host.max_slots.unwrap_or(0).into());
        amounts.insert(Resource::Exclusivity, WHOLE_HOST);
        amounts.insert(Resource::Memory, memory.unwrap_or(Size(0)).0);
        for device in 0..host.config.gpus.or(hardware.map(|hardware| hardware.gpus)).unwrap_or(0) {
            amounts.insert(Resource::Gpu(device), Gpus::WHOLE);
        }
        for (name, amount) in &host.config.resources {
            amounts.insert(Resource::Named(name.clone()), *amount);
        }
        amounts
    }

    /// Returns what `usages` leave free of a location at `time`.
    pub(crate) fn left_at<'u>(
        &self,
        location: &Location,
        time: Timestamp,
        usages: impl IntoIterator<Item = &'u Usage>,
    ) -> Resources {
        let mut left = self.capacity(location);
        for usage in usages {
            if usage.location != *location || !(usage.from..usage.until).contains(&time) {
                continue;
            }
            for (resource, amount) in &usage.amounts {
                let free = left.entry(resource.clone()).or_default();
                *free = free.saturating_sub(*amount);
            }
        }
        left
    }

    /// Returns the least that a location has free at any moment of a run from `start` to `end`.
    /// `counts` says which usages are in the job's way at which moments.
    pub(crate) fn available(
        &self,
        location: &Location,
        (start, end): (Timestamp, Timestamp),
        usages: &[Usage],
        counts: impl Fn(&Usage, Moment) -> bool,
    ) -> Resources {
        let in_the_way = |moment| -> Vec<&Usage> {
            usages.iter().filter(|usage| counts(usage, moment)).collect()
        };
        let at_start = in_the_way(Moment::Start);
        let later = in_the_way(Moment::Reservation);
        let mut least = self.left_at(location, start, at_start);
        for usage in &later {
            // A reservation whose start has passed is waiting for a job that overruns, and still
            // stands.
            let is_ahead = usage.from >= start || start == self.now;
            let begins_during_run = is_ahead && usage.from < end;
            if usage.kind == UsageKind::Backfill && usage.location == *location && begins_during_run
            {
                let left = self.left_at(location, usage.from, later.iter().copied());
                for (resource, free) in &mut least {
                    *free = (*free).min(left.get(resource).copied().unwrap_or(0));
                }
            }
        }
        least
    }
}

impl Cluster<'_> {
    /// Returns everything that jobs use, or that is held for them.
    pub(crate) fn usages(&self) -> Vec<Usage> {
        let mut usages = Vec::new();
        for job in &self.state.jobs {
            if let Some(run) = job.run() {
                usages.extend(usages_of_run(job, run, self.expected_end(job, run)));
            }
        }
        usages.extend(self.state.holds.iter().map(|hold| self.usage_of_hold(hold)));
        usages
    }

    /// Returns the resources that the job runs in, or is nominated for.
    pub(crate) fn allocation(&self, job: JobRef) -> Vec<Usage> {
        let mut usages = self.usages();
        usages.retain(|usage| {
            usage.job == job && (usage.is_of_run() || usage.kind == UsageKind::Nomination)
        });
        usages
    }

    pub(crate) fn usage_of_hold(&self, hold: &Hold) -> Usage {
        let held = &hold.resources;
        let mut amounts = Resources::new();
        if hold.host.is_some() {
            amounts.insert(Resource::Slots, held.slots);
            amounts.insert(Resource::Exclusivity, exclusivity(held.exclusive_jobs > 0));
            amounts.insert(Resource::Memory, held.memory);
        }
        amounts.extend(held.gpus.iter().map(|(device, parts)| (Resource::Gpu(*device), *parts)));
        amounts.extend(named(&held.named));
        let (kind, from, until) = match hold.kind {
            HoldKind::Nomination => {
                let end = Needs::of(self.site, self.job(hold.job)).end(self.site.now);
                (UsageKind::Nomination, Timestamp(0), end)
            }
            HoldKind::SlotReservation { until } => {
                (UsageKind::SlotReservation, Timestamp(0), until)
            }
            HoldKind::Backfill { from, until } => (UsageKind::Backfill, from, until),
        };
        Usage { job: hold.job, kind, location: hold.host.clone(), amounts, from, until }
    }

    /// Returns when a job is expected to end. A job that has given up its slots is expected to wait
    /// for every other job on its hosts, and then to run for the rest of its limit.
    fn expected_end(&self, job: &Job, run: &Run) -> Timestamp {
        let now = self.site.now;
        if run.is_terminating() {
            return now + MOMENT;
        }
        let time_left =
            |run: &Run| run.limits.run.unwrap_or(YEAR).saturating_sub(run.run_time(now));
        let mut wait = Duration::ZERO;
        if run.suspension.gives_up_slots() {
            let others = self.state.jobs.iter().filter(|other| other.reference != job.reference);
            for other in others.filter_map(Job::run) {
                if other
                    .allocations
                    .iter()
                    .any(|allocation| run.allocations.iter().any(|own| own.host == allocation.host))
                {
                    wait = wait.max(time_left(other));
                }
            }
        }
        now + (wait + time_left(run)).max(MOMENT)
    }
}

fn named(resources: &BTreeMap<Name, u64>) -> impl Iterator<Item = (Resource, u64)> {
    resources.iter().map(|(name, amount)| (Resource::Named(name.clone()), *amount))
}

fn usages_of_run(job: &Job, run: &Run, until: Timestamp) -> Vec<Usage> {
    let usage = |kind, location, amounts| Usage {
        job: job.reference,
        kind,
        location,
        amounts,
        from: Timestamp(0),
        until,
    };
    let mut usages = Vec::new();
    for allocation in &run.allocations {
        let slots = Resources::from([
            (Resource::Slots, allocation.slots.into()),
            (Resource::Exclusivity, exclusivity(job.request.exclusive)),
        ]);
        let mut rest = Resources::from([(Resource::Memory, allocation.memory.0)]);
        for (device, parts) in &allocation.gpus {
            *rest.entry(Resource::Gpu(*device)).or_default() += parts.0;
        }
        rest.extend(named(&allocation.resources));
        usages.push(usage(UsageKind::Slots, Some(allocation.host.clone()), slots));
        usages.push(usage(UsageKind::OtherResources, Some(allocation.host.clone()), rest));
    }
    if !run.pooled.is_empty() {
        usages.push(usage(UsageKind::OtherResources, None, named(&run.pooled).collect()));
    }
    usages
}
