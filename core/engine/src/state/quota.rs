//! What accounts and QOS make of a request: its priorities, and the limits that bind it.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use capstan_model::{
    Gpus, Job, Name, Request, Size,
    accounting::{Accounting, Caps, Qos, QosFlag, Scope, measure},
};

use super::{ClassId, Demand};

/// Jobs that are counted together.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Meter {
    /// Those of a QOS: all, or a user's or an account's.
    Qos(Name, Scope, Name),
    /// A user's in an account.
    Association(Name, Name),
    /// Those at and beneath an account.
    Account(Name),
}

/// One limit on a request.
#[derive(Debug, Clone)]
pub(crate) struct Bound {
    pub(crate) scope: Scope,
    pub(crate) measure: Name,
    /// In the measure's units.
    pub(crate) most: u64,
    /// Where it is set, such as "QOS high".
    pub(crate) level: String,
    pub(crate) is_of_qos: bool,
    /// `None` for a limit on each job.
    pub(crate) meter: Option<Meter>,
}

/// How many of the engine's units make one of a measure's.
pub(crate) fn unit(measure: &str) -> u64 {
    match measure {
        measure::MEMORY => Size::MB,
        measure::GPU => Gpus::WHOLE,
        measure::WALL => 1000,
        _ => 1,
    }
}

#[derive(Clone, Default)]
pub(crate) struct Quota {
    pub(crate) qos: Qos,
    pub(crate) association_priority: u32,
    /// Those of its own QOS and its queue's together.
    pub(crate) flags: BTreeSet<QosFlag>,
    pub(crate) bounds: Vec<Bound>,
    /// All that count it, whether or not their limits bind it.
    meters: Vec<Meter>,
}

impl Quota {
    /// Each limit comes from the first level that sets it, even if a later one is tighter: the queue's
    /// QOS, the job's, the user, and the accounts upwards. Only group limits bind at every account.
    pub(crate) fn new(
        accounting: &Accounting,
        request: &Request,
        queue_qos: Option<&Name>,
        is_enforced: bool,
    ) -> Self {
        let (user, account) = (&request.owner.name, &request.account);
        let own = accounting.qos.get(&request.qos).cloned().unwrap_or_default();
        let mut levels: Vec<_> = queue_qos
            .into_iter()
            .chain([&request.qos])
            .filter_map(|name| accounting.qos.get_key_value(name))
            .collect();
        levels.dedup_by_key(|(name, _)| *name);
        if own.flags.contains(&QosFlag::OverPartQOS) {
            levels.reverse();
        }
        let mut quota = Self {
            association_priority: accounting
                .inherited(user, account, |it| it.priority)
                .unwrap_or(0),
            flags: levels.iter().flat_map(|(_, qos)| &qos.flags).copied().collect(),
            qos: own,
            ..Self::default()
        };
        for (name, qos) in levels {
            let meter = |scope| {
                let whose = match scope {
                    Scope::User => user.clone(),
                    Scope::Account => account.clone(),
                    Scope::Job | Scope::Group => Name::default(),
                };
                Meter::Qos(name.clone(), scope, whose)
            };
            quota.meters.extend([Scope::User, Scope::Account, Scope::Group].map(meter));
            quota.add(&qos.caps, format!("QOS {name}"), true, meter);
        }
        let association = Meter::Association(user.clone(), account.clone());
        if let Some(own) = accounting.association(user, account) {
            quota.add(&own.caps, format!("user {user} in account {account}"), false, |_| {
                association.clone()
            });
        }
        for (name, above) in accounting.lineage(account) {
            let whole = Meter::Account(name.clone());
            quota.add(&above.own.caps, format!("account {name}"), false, |scope| {
                if scope == Scope::Group { &whole } else { &association }.clone()
            });
            quota.meters.push(whole);
        }
        quota.meters.push(association);
        quota.bounds.retain(|_| is_enforced);
        quota
    }

    fn add(&mut self, caps: &Caps, level: String, is_of_qos: bool, meter: impl Fn(Scope) -> Meter) {
        for (&scope, (measure, &most)) in
            caps.iter().flat_map(|(scope, limits)| limits.iter().map(move |limit| (scope, limit)))
        {
            let overrides = |earlier: &Bound| {
                // To an association, a QOS's limit on an account's jobs stands for one on its own.
                let is_of_jobs = [measure::JOBS, measure::SUBMITTED].contains(&&**measure);
                let stands_for = is_of_jobs
                    && !is_of_qos
                    && (earlier.scope, scope) == (Scope::Account, Scope::User);
                earlier.measure == *measure
                    && (earlier.scope == scope || stands_for)
                    && (earlier.is_of_qos || scope != Scope::Group)
            };
            if !self.bounds.iter().any(overrides) {
                let meter = (scope != Scope::Job).then(|| meter(scope));
                self.bounds.push(Bound {
                    scope,
                    measure: measure.clone(),
                    most,
                    level: level.clone(),
                    is_of_qos,
                    meter,
                });
            }
        }
    }

    pub(crate) fn is_counted_by(&self, meter: &Meter) -> bool {
        self.meters.contains(meter)
    }

    pub(crate) fn max_wall(&self) -> Option<Duration> {
        self.bounds
            .iter()
            .find(|bound| &*bound.measure == measure::WALL)
            .map(|bound| Duration::from_secs(bound.most))
    }
}

impl Demand {
    /// What one of its jobs takes of each measure once it has started, in the engine's units.
    pub(crate) fn measures(&self) -> impl Iterator<Item = (Name, u64)> {
        let own = [
            (measure::JOBS, 1),
            (measure::CPU, self.request.slots.into()),
            (measure::MEMORY, self.memory),
            (measure::GPU, self.total_gpus()),
        ];
        let site = [("gres", &self.per_host), ("license", &self.pooled)].into_iter();
        let site = site.flat_map(|(family, amounts)| {
            amounts.iter().map(move |(name, amount)| {
                (format!("{family}/{name}").to_lowercase().into(), *amount)
            })
        });
        own.into_iter().map(|(name, amount)| (name.into(), amount)).chain(site)
    }
}

/// What the jobs of each meter hold.
#[derive(Default)]
pub(crate) struct Meters {
    held: BTreeMap<Meter, BTreeMap<Name, u64>>,
    /// The classes that wait for each to fall.
    blocked: BTreeMap<Meter, BTreeSet<ClassId>>,
}

impl Meters {
    pub(crate) fn held(&self, meter: &Meter, measure: &str) -> u64 {
        self.held.get(meter).and_then(|held| held.get(measure)).copied().unwrap_or(0)
    }

    fn change(&mut self, demand: &Demand, amounts: impl Iterator<Item = (Name, u64)>, is_in: bool) {
        for (measure, amount) in amounts.take_while(|_| !demand.quota.meters.is_empty()) {
            for meter in &demand.quota.meters {
                let held =
                    self.held.entry(meter.clone()).or_default().entry(measure.clone()).or_default();
                *held =
                    if is_in { held.saturating_add(amount) } else { held.saturating_sub(amount) };
            }
        }
    }

    pub(crate) fn count_submitted(&mut self, job: &Job, demand: &Demand, is_in: bool) {
        self.change(
            demand,
            std::iter::once_with(|| (measure::SUBMITTED.into(), job.count())),
            is_in,
        );
    }

    /// Counts a job that has started or been promised room. Gives the classes that may now go on.
    pub(crate) fn count_started(&mut self, demand: &Demand, is_in: bool) -> Vec<ClassId> {
        self.change(demand, demand.measures(), is_in);
        demand
            .quota
            .meters
            .iter()
            .filter(|_| !is_in)
            .filter_map(|meter| self.blocked.remove(meter))
            .flatten()
            .collect()
    }

    pub(crate) fn block(&mut self, meter: Meter, class: ClassId) {
        self.blocked.entry(meter).or_default().insert(class);
    }
}
