//! What accounts and QOS make of a request: its priorities, and the limits that bind it.
//!
//! The precedence is Slurm's. Each limit comes from the first level that sets it, even if a later
//! level is tighter. The levels are the queue's QOS, the job's QOS, the user's association, and then
//! the accounts upwards. Only group limits, such as `GrpTRES`, bind at every account.

use std::{collections::BTreeSet, time::Duration};

use capstan_model::{
    Gpus, Name, Request, Size,
    accounting::{Accounting, Caps, Qos, QosFlag, Scope, measure},
};

use super::counters::{Counter, CounterId, CounterIds, MeasureId};
use crate::cluster::ResolvedRequest;

/// How many of the engine's units make one unit of a measure as `sacctmgr` states it.
pub(super) fn unit_of(measure: &str) -> u64 {
    match measure {
        measure::MEMORY => Size::MB,
        measure::GPU => Gpus::WHOLE,
        measure::WALL => 1000,
        _ => 1,
    }
}

/// One limit of an association or a QOS, as it binds one request.
#[derive(Debug, Clone, PartialEq)]
pub(in crate::cluster) struct Limit {
    pub(in crate::cluster) scope: Scope,
    pub(in crate::cluster) measure: Name,
    pub(super) measure_id: MeasureId,
    /// The limit's value, in the units of `sacctmgr`.
    pub(in crate::cluster) max: u64,
    /// Where the limit is set, such as "QOS high".
    pub(in crate::cluster) level: String,
    pub(super) is_of_qos: bool,
    /// The jobs that count against the limit, or `None` for a limit on each job alone.
    pub(super) counter: Option<CounterId>,
}

impl Limit {
    /// The limit's value in the engine's units. `is_exceeded` and `need_of` use those units too.
    pub(super) fn allowance(&self) -> u64 {
        self.max.saturating_mul(unit_of(&self.measure))
    }

    pub(super) fn is_exceeded(&self, held: u64, needed: u64) -> bool {
        needed > self.allowance().saturating_sub(held)
    }

    /// What one started job with this request counts for under the limit.
    pub(in crate::cluster) fn need_of(&self, request: &ResolvedRequest) -> u64 {
        if &*self.measure == measure::WALL {
            return request.run_limit.map_or(0, |limit| limit.as_millis() as u64);
        }
        let mut needs = request.needs.0.iter();
        needs.find(|(measure, _)| *measure == self.measure_id).map_or(0, |(_, amount)| *amount)
    }

    /// Whether this limit, which comes from an earlier level, takes the place of a later level's.
    fn overrides(&self, scope: Scope, measure: &Name, is_of_qos: bool) -> bool {
        // A QOS's limit on an account's jobs also overrides an association's limit on its own jobs.
        let counts_jobs = [measure::JOBS, measure::SUBMITTED].contains(&&**measure);
        let stands_in =
            counts_jobs && !is_of_qos && self.scope == Scope::Account && scope == Scope::User;
        let has_same_scope = self.scope == scope || stands_in;
        self.measure == *measure && has_same_scope && (self.is_of_qos || scope != Scope::Group)
    }
}

/// What one started job counts for in each measure, in the engine's units.
#[derive(Clone, Default, PartialEq)]
pub(in crate::cluster) struct Needs(pub(super) Vec<(MeasureId, u64)>);

/// The QOS, priorities and limits of one user's requests in one account, QOS and queue.
#[derive(Default, PartialEq)]
pub(crate) struct AccountingRules {
    /// The job's own QOS.
    pub(crate) qos: Qos,
    pub(crate) association_priority: u32,
    /// The flags of the job's QOS and of its queue's QOS together.
    pub(in crate::cluster) flags: BTreeSet<QosFlag>,
    pub(in crate::cluster) limits: Vec<Limit>,
    /// Every counter that counts the job, whether or not a limit on that counter binds it.
    pub(super) counters: Vec<CounterId>,
}

impl AccountingRules {
    /// Finds the rules of a request. Unless limits are enforced, jobs are counted and nothing binds.
    pub(super) fn new(
        accounting: &Accounting,
        request: &Request,
        queue_qos: Option<&Name>,
        is_enforced: bool,
        ids: &mut CounterIds,
    ) -> Self {
        let user = &request.owner.name;
        let account = &request.account;
        let mut rules = Self {
            qos: accounting.qos.get(&request.qos).cloned().unwrap_or_default(),
            association_priority: accounting
                .inherited(user, account, |level| level.priority)
                .unwrap_or(0),
            ..Self::default()
        };
        let mut qos_names: Vec<_> = queue_qos.into_iter().chain([&request.qos]).collect();
        qos_names.dedup();
        if rules.qos.flags.contains(&QosFlag::OverPartQOS) {
            qos_names.reverse();
        }
        for name in qos_names {
            if let Some(qos) = accounting.qos.get(name) {
                rules.add_qos(name, qos, request, ids);
            }
        }
        rules.add_associations(accounting, request, ids);
        if !is_enforced {
            rules.limits.clear();
        }
        rules
    }

    fn add_qos(&mut self, name: &Name, qos: &Qos, request: &Request, ids: &mut CounterIds) {
        let counter = |scope| {
            let holder = match scope {
                Scope::User => request.owner.name.clone(),
                Scope::Account => request.account.clone(),
                Scope::Job | Scope::Group => Name::default(),
            };
            Counter::Qos { qos: name.clone(), scope, holder }
        };
        self.flags.extend(qos.flags.iter().copied());
        for scope in [Scope::User, Scope::Account, Scope::Group] {
            self.counters.push(ids.counter(counter(scope)));
        }
        self.add_limits(&qos.caps, format!("QOS {name}"), true, ids, counter);
    }

    fn add_associations(
        &mut self,
        accounting: &Accounting,
        request: &Request,
        ids: &mut CounterIds,
    ) {
        let user = &request.owner.name;
        let account = &request.account;
        let association = Counter::Association { user: user.clone(), account: account.clone() };
        if let Some(own) = accounting.association(user, account) {
            let level = format!("user {user} in account {account}");
            self.add_limits(&own.caps, level, false, ids, |_| association.clone());
        }
        for (name, ancestor) in accounting.lineage(account) {
            // An account's group limits count all jobs beneath it. Its other limits are defaults for
            // each association, and count only that association's jobs.
            let whole_account = Counter::Account(name.clone());
            let counter = |scope| match scope {
                Scope::Group => whole_account.clone(),
                _ => association.clone(),
            };
            self.add_limits(&ancestor.own.caps, format!("account {name}"), false, ids, counter);
            self.counters.push(ids.counter(whole_account));
        }
        self.counters.push(ids.counter(association));
    }

    /// Adds the limits of one level that no earlier level overrides.
    fn add_limits(
        &mut self,
        caps: &Caps,
        level: String,
        is_of_qos: bool,
        ids: &mut CounterIds,
        counter_for: impl Fn(Scope) -> Counter,
    ) {
        for (&scope, limits) in caps {
            for (measure, &max) in limits {
                if self.limits.iter().any(|earlier| earlier.overrides(scope, measure, is_of_qos)) {
                    continue;
                }
                let counter = match scope {
                    Scope::Job => None,
                    _ => Some(ids.counter(counter_for(scope))),
                };
                self.limits.push(Limit {
                    scope,
                    measure: measure.clone(),
                    measure_id: ids.measure(measure),
                    max,
                    level: level.clone(),
                    is_of_qos,
                    counter,
                });
            }
        }
    }

    /// What one started job with this request counts for. A new measure for limits goes here.
    pub(super) fn needs_of(request: &ResolvedRequest, ids: &mut CounterIds) -> Needs {
        let mut needs = Vec::new();
        if request.accounting.counters.is_empty() {
            return Needs(needs);
        }
        let mut add = |measure: &str, amount: u64| {
            if amount > 0 {
                needs.push((ids.measure(measure), amount));
            }
        };
        add(measure::JOBS, 1);
        add(measure::CPU, request.slots().into());
        add(measure::MEMORY, request.memory);
        add(measure::GPU, request.total_gpus());
        for (name, amount) in &request.host_resources {
            add(&format!("gres/{name}").to_lowercase(), *amount);
        }
        for (name, amount) in &request.pooled {
            add(&format!("license/{name}").to_lowercase(), *amount);
        }
        Needs(needs)
    }

    pub(super) fn is_counted_by(&self, counter: CounterId) -> bool {
        self.counters.contains(&counter)
    }

    /// The `MaxWall` that binds the request.
    pub(crate) fn max_wall(&self) -> Option<Duration> {
        let limit = self.limits.iter().find(|limit| &*limit.measure == measure::WALL)?;
        Some(Duration::from_secs(limit.max))
    }
}
