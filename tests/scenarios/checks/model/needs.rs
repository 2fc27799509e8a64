//! Works out what a job asks for, and whether that request fits in given resources.

use std::{collections::BTreeMap, time::Duration};

use capstan_model::{
    Gpus, Job, Name, Requirement, Timestamp,
    accounting::measure,
    requirement::{Per, Reserved, Span},
};

use super::{Location, Resource, Resources, Site, YEAR, availability::exclusivity, covers};

/// A job's request, with its queue's defaults filled in.
pub(crate) struct Needs<'a> {
    site: &'a Site,
    job: &'a Job,
    requirement: Requirement,
}

impl<'a> Needs<'a> {
    pub(crate) fn of(site: &'a Site, job: &'a Job) -> Self {
        let defaults = site.queue_of(job).map(|queue| queue.requirement.clone());
        Self { site, job, requirement: job.request.requirement.over(&defaults.unwrap_or_default()) }
    }

    /// Whether [`Self::fits`] gives the whole answer. The model knows neither `select[]` nor
    /// `span[block=N]`, so it may wrongly say that a job with either of them fits.
    pub(crate) fn is_fully_modelled(&self) -> bool {
        self.requirement.select.is_empty()
            && self.requirement.block.is_none()
            && self.site.config.cluster.check_names(&self.requirement).is_ok()
    }

    /// Returns the job's own run limit, or else the shorter of its queue's default and its
    /// `MaxWall`.
    pub(crate) fn run_limit(&self) -> Option<Duration> {
        let Some(own) = self.job.request.run_limit else {
            let default = self.site.queue_of(self.job).and_then(|queue| queue.run_limit);
            let max_wall = self.site.max_wall(self.job);
            return default.map(|limit| limit.default).into_iter().chain(max_wall).min();
        };
        match self.site.queue_max_run_limit(self.job) {
            // Where jobs over the maximum are refused, a longer job must have been submitted before
            // the maximum was set. Its limit is cut to the maximum.
            Some(max) if self.site.config.general.refuses_over_queue_limits => Some(own.min(max)),
            _ => Some(own),
        }
    }

    /// Returns when the job would end, if it started at `start`.
    pub(crate) fn end(&self, start: Timestamp) -> Timestamp {
        start + self.run_limit().unwrap_or(YEAR)
    }

    /// Returns the slots on each of the job's hosts, largest first, or `None` if any layout will
    /// do.
    pub(crate) fn layout(&self) -> Option<Vec<u32>> {
        let slots = self.job.request.slots;
        match self.requirement.span? {
            Span::Free => None,
            Span::Hosts(hosts) => {
                Some((0..hosts).map(|nth| slots / hosts + u32::from(nth < slots % hosts)).collect())
            }
            Span::PerHost(tile) => {
                Some((0..slots.div_ceil(tile)).map(|nth| tile.min(slots - nth * tile)).collect())
            }
        }
    }

    /// Returns one item of `rusage[]`: the amount, and whether it is per job, host or slot.
    fn rusage(&self, what: &Reserved) -> (u64, Per) {
        let Some(amount) = self.requirement.rusage.get(what) else { return (0, Per::Job) };
        let default = match what {
            Reserved::Gpus => Per::Slot,
            Reserved::Memory if self.site.config.general.memory_per_slot => Per::Slot,
            _ => Per::Job,
        };
        (amount.value, amount.per.unwrap_or(default))
    }

    fn total(&self, what: &Reserved) -> u64 {
        match self.rusage(what) {
            (amount, Per::Slot) => amount * u64::from(self.job.request.slots),
            (amount, Per::Host) => amount * self.layout().map_or(1, |hosts| hosts.len() as u64),
            (amount, Per::Job) => amount,
        }
    }

    /// Returns how much of a resource a host must give, if it has `slots` of the job's slots.
    fn on_host(&self, what: &Reserved, slots: u32) -> u64 {
        match self.rusage(what) {
            (amount, Per::Slot) => amount * u64::from(slots),
            (amount, Per::Host) => amount,
            (amount, Per::Job) => {
                (amount * u64::from(slots)).div_ceil(self.job.request.slots.into())
            }
        }
    }

    fn is_cluster_wide(&self, name: &Name) -> bool {
        let defined = self.site.config.cluster.resources.get(name);
        matches!(defined, Some(capstan_config::Resource::Pool(_)))
    }

    /// Returns the cluster-wide resources that the job needs, such as licences.
    pub(crate) fn cluster_wide(&self) -> Resources {
        let mut amounts = Resources::new();
        for name in self.requirement.site_reserved().filter(|name| self.is_cluster_wide(name)) {
            let total = self.total(&Reserved::Site(name.clone()));
            if total > 0 {
                amounts.insert(Resource::Named(name.clone()), total);
            }
        }
        amounts
    }

    /// Returns what the job counts for under each measure of a limit: bytes of memory, parts of
    /// GPUs, milliseconds of run limit, and whole units of everything else.
    pub(crate) fn by_measure(&self) -> BTreeMap<String, u64> {
        let run_limit_ms = self.run_limit().map_or(0, |limit| limit.as_millis() as u64);
        let mut amounts = BTreeMap::from([
            (measure::JOBS.to_owned(), 1),
            (measure::WALL.to_owned(), run_limit_ms),
            (measure::CPU.to_owned(), self.job.request.slots.into()),
            (measure::MEMORY.to_owned(), self.total(&Reserved::Memory)),
            (measure::GPU.to_owned(), self.total(&Reserved::Gpus)),
        ]);
        for name in self.requirement.site_reserved() {
            let family = if self.is_cluster_wide(name) { "license" } else { "gres" };
            let total = self.total(&Reserved::Site(name.clone()));
            amounts.insert(format!("{family}/{}", name.to_lowercase()), total);
        }
        amounts
    }

    /// Whether `slots` of the job's slots, and what goes with them, fit in one host's resources.
    pub(crate) fn fits_on_host(&self, slots: u32, available: &Resources) -> bool {
        let mut wanted = Resources::from([
            (Resource::Slots, slots.into()),
            (Resource::Exclusivity, exclusivity(self.job.request.exclusive)),
            (Resource::Memory, self.on_host(&Reserved::Memory, slots)),
        ]);
        for name in self.requirement.site_reserved().filter(|name| !self.is_cluster_wide(name)) {
            let amount = self.on_host(&Reserved::Site(name.clone()), slots);
            wanted.insert(Resource::Named(name.clone()), amount);
        }
        covers(available, &wanted) && self.gpus_fit(slots, available)
    }

    /// Whether the job's GPUs fit on one host. Whole GPUs need devices that nobody uses, and a
    /// fraction must lie on one device.
    fn gpus_fit(&self, slots: u32, available: &Resources) -> bool {
        let on_host = self.on_host(&Reserved::Gpus, slots);
        let (size, count) = match self.rusage(&Reserved::Gpus) {
            (amount, Per::Slot) => (amount, u64::from(slots)),
            (amount, Per::Job) if amount % Gpus::WHOLE == 0 => {
                (on_host.next_multiple_of(Gpus::WHOLE), 1)
            }
            _ => (on_host, 1),
        };
        let mut whole_wanted = size / Gpus::WHOLE * count;
        let fraction = size % Gpus::WHOLE;
        let mut fractions = 0;
        for (resource, free) in available {
            if !matches!(resource, Resource::Gpu(_)) {
                continue;
            }
            if *free == Gpus::WHOLE && whole_wanted > 0 {
                whole_wanted -= 1;
            } else {
                fractions += free.checked_div(fraction).unwrap_or(0);
            }
        }
        whole_wanted == 0 && (fraction == 0 || fractions >= count)
    }

    /// Whether there is any way to place the job on these hosts, given what each has available.
    pub(crate) fn fits(&self, hosts: &[Name], available: impl Fn(&Location) -> Resources) -> bool {
        if !covers(&available(&None), &self.cluster_wide()) {
            return false;
        }
        let mut capacities = Vec::new();
        for host in hosts {
            let available = available(&Some(host.clone()));
            let mut sizes = (1..=self.job.request.slots).rev();
            capacities.push(sizes.find(|slots| self.fits_on_host(*slots, &available)).unwrap_or(0));
        }
        let Some(layout) = self.layout() else {
            return capacities.iter().sum::<u32>() >= self.job.request.slots;
        };
        // The largest part of the job goes on the host that can take most, and so on.
        capacities.sort_unstable_by(|a, b| b.cmp(a));
        layout.len() <= capacities.len()
            && layout.iter().zip(&capacities).all(|(slots, capacity)| slots <= capacity)
    }
}
