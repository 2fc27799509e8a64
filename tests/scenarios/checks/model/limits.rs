//! Works out which limits bind a job, and how much of each limit is in use.

use std::{collections::BTreeSet, time::Duration};

use capstan_model::{
    Gpus, Job, Name, Size,
    accounting::{Caps, Qos, QosFlag, Scope, measure},
};

use super::{Cluster, Needs, Site};

/// One limit on one job.
#[derive(Debug)]
pub(crate) struct Limit {
    /// The level and the setting, such as `QOS GrpTRES cpu`.
    pub(crate) name: String,
    pub(crate) measure: Name,
    /// The most that the limit allows, in the units of [`Needs::by_measure`].
    pub(crate) max: u64,
    counted: Counted,
}

/// The jobs that a limit counts together with the job that it binds.
#[derive(Debug)]
enum Counted {
    Nobody,
    SameArray,
    SameUser,
    SameUserAndQueue,
    SameUserAndAccount,
    InQos(Name, Scope),
    UnderAccount(Name),
}

impl Limit {
    fn of_accounting(
        level: &str,
        scope: Scope,
        measure: &Name,
        max: u64,
        counted: Counted,
    ) -> Self {
        let unit = match &**measure {
            measure::MEMORY => Size::MB,
            measure::GPU => Gpus::WHOLE,
            measure::WALL => 1000,
            _ => 1,
        };
        let mut name = format!("{level} {}", scope.field(measure));
        if name.contains("TRES") {
            name = format!("{name} {measure}");
        }
        let counted = if scope == Scope::Job { Counted::Nobody } else { counted };
        Self { name, measure: measure.clone(), max: max * unit, counted }
    }

    pub(crate) fn is_on_submitted_jobs(&self) -> bool {
        *self.measure == *measure::SUBMITTED
    }

    pub(crate) fn is_on_array(&self) -> bool {
        matches!(self.counted, Counted::SameArray)
    }

    /// Whether `other` counts towards this limit of `job`.
    pub(crate) fn counts(&self, site: &Site, job: &Job, other: &Job) -> bool {
        let same_user = job.request.owner.name == other.request.owner.name;
        let same_account = job.request.account == other.request.account;
        match &self.counted {
            Counted::Nobody => false,
            Counted::SameArray => job.reference.id == other.reference.id,
            Counted::SameUser => same_user,
            Counted::SameUserAndQueue => same_user && job.request.queue == other.request.queue,
            Counted::SameUserAndAccount => same_user && same_account,
            Counted::InQos(name, scope) => {
                let has_qos = site.qos_levels(other).iter().any(|(own, _)| *own == name);
                has_qos
                    && (*scope != Scope::User || same_user)
                    && (*scope != Scope::Account || same_account)
            }
            Counted::UnderAccount(name) => {
                site.accounting.lineage(&other.request.account).any(|(above, _)| above == name)
            }
        }
    }

    /// Whether the limit would be exceeded if `job` ran beside `others`.
    pub(crate) fn is_exceeded(&self, site: &Site, job: &Job, others: &[&Job]) -> bool {
        let amount =
            |job: &Job| Needs::of(site, job).by_measure().get(&*self.measure).copied().unwrap_or(0);
        let counted = others.iter().filter(|other| self.counts(site, job, other));
        let in_use = counted.map(|other| amount(other)).sum::<u64>();
        let needed = amount(job);
        // A job that takes none of a resource is not held back by a limit on that resource.
        needed > 0 && in_use + needed > self.max
    }
}

fn cap(caps: &Caps, scope: Scope, measure: &Name) -> Option<u64> {
    caps.get(&scope)?.get(measure).copied()
}

impl Site {
    /// Returns the job's QOS and its queue's QOS, in the order in which their limits take
    /// precedence.
    fn qos_levels(&self, job: &Job) -> Vec<(&Name, &Qos)> {
        let find = |name: &Name| self.accounting.qos.get_key_value(name);
        let of_queue = self.queue_of(job).and_then(|queue| queue.qos.as_ref()).and_then(find);
        let own = find(&job.request.qos);
        if own.is_some_and(|(_, qos)| qos.flags.contains(&QosFlag::OverPartQOS)) {
            own.into_iter().chain(of_queue).collect()
        } else {
            of_queue.into_iter().chain(own).collect()
        }
    }

    /// Returns the maximum `runlimit` of the job's queue, unless a QOS lifts that maximum.
    pub(super) fn queue_max_run_limit(&self, job: &Job) -> Option<Duration> {
        let levels = self.qos_levels(job);
        if levels.iter().any(|(_, qos)| qos.flags.contains(&QosFlag::PartitionTimeLimit)) {
            return None;
        }
        Some(self.queue_of(job)?.run_limit?.max)
    }

    pub(super) fn max_wall(&self, job: &Job) -> Option<Duration> {
        let limits = self.accounting_limits_on(job, Scope::Job, &measure::WALL.into());
        limits.first().map(|limit| Duration::from_millis(limit.max))
    }

    /// Returns every limit that binds a job.
    pub(crate) fn limits(&self, job: &Job) -> Vec<Limit> {
        let mut limits = Vec::new();
        let mut add = |name: &str, measure: &str, max: Option<u64>, counted| {
            if let Some(max) = max {
                limits.push(Limit { name: name.into(), measure: measure.into(), max, counted });
            }
        };
        let queue_slots = self.queue_of(job).and_then(|queue| queue.user_max_slots).map(u64::from);
        add("queue usermaxslots", measure::CPU, queue_slots, Counted::SameUserAndQueue);
        for group in self.config.user_groups.values() {
            if group.contains(&job.request.owner) {
                let slots = group.user_max_slots.map(u64::from);
                add("user group usermaxslots", measure::CPU, slots, Counted::SameUser);
            }
        }
        let run_limit_ms = self.queue_max_run_limit(job).map(|limit| limit.as_millis() as u64);
        add("queue runlimit", measure::WALL, run_limit_ms, Counted::Nobody);
        add("array", measure::JOBS, job.spec.array_limit.map(u64::from), Counted::SameArray);
        for (scope, measure) in self.settings() {
            limits.extend(self.accounting_limits_on(job, scope, measure));
        }
        limits
    }

    /// Returns each scope and measure on which any QOS or association sets a limit.
    fn settings(&self) -> BTreeSet<(Scope, &Name)> {
        let of_qos = self.accounting.qos.values().map(|qos| &qos.caps);
        let of_associations = self.accounting.associations().map(|association| &association.caps);
        let mut settings = BTreeSet::new();
        for (scope, limits) in of_qos.chain(of_associations).flatten() {
            settings.extend(limits.keys().map(|measure| (*scope, measure)));
        }
        settings
    }

    /// Returns the job's accounting limits of one scope and measure. The first level that sets such
    /// a limit decides it, except that `Grp*` limits bind at every association.
    fn accounting_limits_on(&self, job: &Job, scope: Scope, measure: &Name) -> Vec<Limit> {
        if !self.config.general.enforces.limits {
            return Vec::new();
        }
        let levels = self.qos_levels(job);
        for (name, qos) in &levels {
            if let Some(max) = cap(&qos.caps, scope, measure) {
                let counted = Counted::InQos((*name).clone(), scope);
                return vec![Limit::of_accounting("QOS", scope, measure, max, counted)];
            }
        }
        // A QOS's per-account limit on jobs replaces the association's per-user limit on jobs.
        let is_on_jobs = [measure::JOBS, measure::SUBMITTED].contains(&&**measure);
        let is_set_per_account =
            levels.iter().any(|(_, qos)| cap(&qos.caps, Scope::Account, measure).is_some());
        if scope == Scope::User && is_on_jobs && is_set_per_account {
            return Vec::new();
        }
        let user = &job.request.owner.name;
        let account = &job.request.account;
        let mut limits = Vec::new();
        let own = self.accounting.association(user, account);
        if let Some(max) = own.and_then(|own| cap(&own.caps, scope, measure)) {
            let counted = Counted::SameUserAndAccount;
            limits.push(Limit::of_accounting("user", scope, measure, max, counted));
        }
        for (name, above) in self.accounting.lineage(account) {
            if let Some(max) = cap(&above.own.caps, scope, measure) {
                let counted = match scope {
                    Scope::Group => Counted::UnderAccount(name.clone()),
                    _ => Counted::SameUserAndAccount,
                };
                limits.push(Limit::of_accounting("account", scope, measure, max, counted));
            }
        }
        if scope != Scope::Group {
            limits.truncate(1);
        }
        limits
    }
}

impl<'a> Cluster<'a> {
    /// Returns the jobs other than `job` that count towards limits on running jobs.
    pub(crate) fn active_jobs_beside(&self, job: &Job) -> Vec<&'a Job> {
        let others = self.state.jobs.iter().filter(|other| other.reference != job.reference);
        others.filter(|other| self.is_active(other)).collect()
    }

    /// Returns the limits that `job` would exceed if it ran beside the active jobs and `more`.
    pub(crate) fn exceeded_limits(&self, job: &Job, more: &[&Job]) -> Vec<Limit> {
        let mut others = self.active_jobs_beside(job);
        others.extend(more);
        let mut limits = self.site.limits(job);
        limits.retain(|limit| {
            !limit.is_on_submitted_jobs() && limit.is_exceeded(self.site, job, &others)
        });
        limits
    }
}
