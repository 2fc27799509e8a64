//! What accounts and QOS make of a request: its priorities, and the limits that bind it.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use capstan_model::{
    Gpus, Job, Name, Request, Size,
    accounting::{Accounting, Caps, Qos, QosFlag, Scope, measure},
};

use super::ResolvedRequest;
use crate::audit::IndexDump;

/// A meter's number in [`LimitCounters`].
pub(crate) type MeterId = usize;

/// Jobs that are counted together.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
enum Meter {
    /// Those of a QOS: all, or a user's or an account's.
    Qos(Name, Scope, Name),
    /// A user's in an account.
    Association(Name, Name),
    /// Those at and beneath an account.
    Account(Name),
}

/// One limit on a request.
#[derive(Debug, Clone)]
pub(crate) struct Limit {
    pub(crate) scope: Scope,
    pub(crate) measure: Name,
    /// The measure's number in [`LimitCounters`].
    pub(crate) column: usize,
    /// In the measure's units.
    pub(crate) most: u64,
    /// Where it is set, such as "QOS high".
    pub(crate) level: String,
    pub(crate) is_of_qos: bool,
    /// `None` for a limit on each job.
    pub(crate) meter: Option<MeterId>,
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
    pub(crate) bounds: Vec<Limit>,
    /// All that count it, whether or not their limits bind it.
    pub(super) meters: Vec<MeterId>,
    /// What one of its jobs takes once it has started, by column, in the engine's units.
    pub(super) takes: Vec<(usize, u64)>,
}

impl Quota {
    /// Each limit comes from the first level that sets it, even if a later one is tighter: the queue's
    /// QOS, the job's, the user, and the accounts upwards. Only group limits bind at every account.
    pub(crate) fn new(
        accounting: &Accounting,
        request: &Request,
        queue_qos: Option<&Name>,
        is_enforced: bool,
        meters: &mut LimitCounters,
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
            quota.meters.extend(
                [Scope::User, Scope::Account, Scope::Group].map(|scope| meters.id(meter(scope))),
            );
            quota.add(&qos.caps, format!("QOS {name}"), true, meters, meter);
        }
        let association = Meter::Association(user.clone(), account.clone());
        if let Some(own) = accounting.association(user, account) {
            quota.add(
                &own.caps,
                format!("user {user} in account {account}"),
                false,
                meters,
                |_| association.clone(),
            );
        }
        for (name, above) in accounting.lineage(account) {
            let whole = Meter::Account(name.clone());
            quota.add(&above.own.caps, format!("account {name}"), false, meters, |scope| {
                if scope == Scope::Group { &whole } else { &association }.clone()
            });
            quota.meters.push(meters.id(whole));
        }
        quota.meters.push(meters.id(association));
        quota.bounds.retain(|_| is_enforced);
        quota
    }

    fn add(
        &mut self,
        caps: &Caps,
        level: String,
        is_of_qos: bool,
        meters: &mut LimitCounters,
        meter: impl Fn(Scope) -> Meter,
    ) {
        for (&scope, (measure, &most)) in
            caps.iter().flat_map(|(scope, limits)| limits.iter().map(move |limit| (scope, limit)))
        {
            let overrides = |earlier: &Limit| {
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
                let meter = (scope != Scope::Job).then(|| meters.id(meter(scope)));
                self.bounds.push(Limit {
                    scope,
                    measure: measure.clone(),
                    column: meters.column(measure),
                    most,
                    level: level.clone(),
                    is_of_qos,
                    meter,
                });
            }
        }
    }

    pub(crate) fn is_counted_by(&self, meter: &MeterId) -> bool {
        self.meters.contains(meter)
    }

    pub(crate) fn max_wall(&self) -> Option<Duration> {
        self.bounds
            .iter()
            .find(|bound| &*bound.measure == measure::WALL)
            .map(|bound| Duration::from_secs(bound.most))
    }
}

impl ResolvedRequest {
    pub(super) fn takes(&self, meters: &mut LimitCounters) -> Vec<(usize, u64)> {
        let own = [
            (measure::JOBS, 1),
            (measure::CPU, self.request.slots.into()),
            (measure::MEMORY, self.memory),
            (measure::GPU, self.total_gpus()),
        ];
        let site = [("gres", &self.per_host), ("license", &self.pooled)].into_iter();
        let site = site.flat_map(|(family, amounts)| {
            amounts
                .iter()
                .map(move |(name, amount)| (format!("{family}/{name}").to_lowercase(), *amount))
        });
        let all = own.into_iter().map(|(name, amount)| (name.to_owned(), amount)).chain(site);
        let counted = all.filter(|(_, amount)| *amount > 0 && !self.quota.meters.is_empty());
        counted.map(|(name, amount)| (meters.column(&name), amount)).collect()
    }

    /// What one of its jobs counts for under a limit, in the engine's units.
    pub(crate) fn need_under(&self, bound: &Limit) -> u64 {
        match &*bound.measure {
            measure::WALL => self.run_limit.map_or(0, |limit| limit.as_millis() as u64),
            _ => self.quota.takes.iter().find(|it| it.0 == bound.column).map_or(0, |it| it.1),
        }
    }
}

/// What the jobs of each meter hold of each measure. Both are numbered as they are met.
pub(crate) struct LimitCounters {
    ids: BTreeMap<Meter, MeterId>,
    columns: BTreeMap<Name, usize>,
    held: Vec<Vec<u64>>,
}

/// The column of submitted jobs.
const SUBMITTED: usize = 0;

impl Default for LimitCounters {
    fn default() -> Self {
        let columns = [(measure::SUBMITTED.into(), SUBMITTED)].into();
        Self { ids: BTreeMap::new(), columns, held: Vec::new() }
    }
}

impl LimitCounters {
    fn id(&mut self, meter: Meter) -> MeterId {
        *self.ids.entry(meter).or_insert_with(|| {
            self.held.push(Vec::new());
            self.held.len() - 1
        })
    }

    fn column(&mut self, measure: &str) -> usize {
        let next = self.columns.len();
        *self.columns.entry(measure.into()).or_insert(next)
    }

    pub(crate) fn held(&self, meter: MeterId, column: usize) -> u64 {
        self.held[meter].get(column).copied().unwrap_or(0)
    }

    fn change(&mut self, demand: &ResolvedRequest, amounts: &[(usize, u64)], is_in: bool) {
        for meter in &demand.quota.meters {
            let row = &mut self.held[*meter];
            row.resize(self.columns.len(), 0);
            for &(column, amount) in amounts {
                let held = &mut row[column];
                *held =
                    if is_in { held.saturating_add(amount) } else { held.saturating_sub(amount) };
            }
        }
    }

    pub(crate) fn count_submitted(&mut self, job: &Job, demand: &ResolvedRequest, is_in: bool) {
        self.change(demand, &[(SUBMITTED, job.count())], is_in);
    }

    /// Counts a job that has started or been promised room.
    pub(crate) fn count_started(&mut self, demand: &ResolvedRequest, is_in: bool) {
        self.change(demand, &demand.quota.takes, is_in);
    }

    pub(crate) fn dump(&self, dump: &mut IndexDump) {
        for (meter, id) in &self.ids {
            for (measure, column) in &self.columns {
                let held = self.held(*id, *column);
                if held > 0 {
                    dump.add(format!("{measure} in use by {meter:?}"), held);
                }
            }
        }
    }
}
