//! What the jobs of each association, account and QOS hold, in each measure that a limit can count.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use capstan_model::{
    Job, Name,
    accounting::{Scope, measure},
};

use crate::{
    cluster::{ClassChange, ResolvedRequest},
    dump::IndexDump,
};

/// A set of jobs that are counted together.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Counter {
    /// The jobs of a QOS. By the scope, that is all of them, or those of the named user or account.
    Qos { qos: Name, scope: Scope, holder: Name },
    /// One user's jobs in one account.
    Association { user: Name, account: Name },
    /// The jobs of an account and of all accounts beneath it.
    Account(Name),
}

/// The number of a [`Counter`].
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct CounterId(usize);

/// The number of a measure, such as jobs, CPUs, memory or one kind of licence.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct MeasureId(usize);

const SUBMITTED_JOBS: MeasureId = MeasureId(0);

/// Numbers counters and measures as requests first name them, so that counting needs no search.
pub(in crate::cluster) struct CounterIds {
    counters: BTreeMap<Counter, CounterId>,
    measures: BTreeMap<Name, MeasureId>,
}

impl Default for CounterIds {
    fn default() -> Self {
        let measures = [(measure::SUBMITTED.into(), SUBMITTED_JOBS)].into();
        Self { counters: BTreeMap::new(), measures }
    }
}

impl CounterIds {
    pub(super) fn counter(&mut self, counter: Counter) -> CounterId {
        let next = CounterId(self.counters.len());
        *self.counters.entry(counter).or_insert(next)
    }

    pub(super) fn measure(&mut self, measure: &str) -> MeasureId {
        let next = MeasureId(self.measures.len());
        *self.measures.entry(measure.into()).or_insert(next)
    }
}

impl ResolvedRequest {
    /// Whether a job adds the same amounts to the same counters under both requests.
    pub(crate) fn is_counted_like(&self, other: &Self) -> bool {
        self.needs == other.needs && self.accounting.counters == other.accounting.counters
    }
}

/// A table of amounts, with a row for each counter and a column for each measure.
#[derive(Default)]
pub(in crate::cluster) struct LimitCounters {
    rows: Vec<Vec<u64>>,
}

impl LimitCounters {
    pub(super) fn held(&self, counter: CounterId, measure: MeasureId) -> u64 {
        let amount = self.rows.get(counter.0).and_then(|row| row.get(measure.0));
        amount.copied().unwrap_or(0)
    }

    /// Counts a job record, in any state, against the limits on submitted jobs.
    pub(in crate::cluster) fn add_submitted(&mut self, job: &Job, request: &ResolvedRequest) {
        self.change(request, &[(SUBMITTED_JOBS, job.count())], u64::saturating_add);
    }

    pub(in crate::cluster) fn remove_submitted(&mut self, job: &Job, request: &ResolvedRequest) {
        self.change(request, &[(SUBMITTED_JOBS, job.count())], u64::saturating_sub);
    }

    /// Adds jobs to, or with a subtraction takes them from, the counts of submitted jobs that only their
    /// other queues have. Those are the counts of such a queue's own QOS.
    pub(in crate::cluster) fn count_in_other_queues(
        &mut self,
        request: &ResolvedRequest,
        other_queues: &[Arc<ResolvedRequest>],
        jobs: u64,
        operation: fn(u64, u64) -> u64,
    ) {
        let others = other_queues.iter().flat_map(|other| &other.accounting.counters);
        let counters: BTreeSet<_> =
            others.filter(|counter| !request.accounting.counters.contains(counter)).collect();
        self.change_counters(counters, &[(SUBMITTED_JOBS, jobs)], operation);
    }

    /// Counts a job that has started, or is nominated, against the limits on running jobs.
    pub(in crate::cluster) fn add_started(&mut self, request: &ResolvedRequest) {
        self.change(request, &request.needs.0, u64::saturating_add);
    }

    pub(in crate::cluster) fn remove_started(&mut self, request: &ResolvedRequest) {
        self.change(request, &request.needs.0, u64::saturating_sub);
    }

    /// Counts a class's jobs under its new request, in place of its old one.
    pub(in crate::cluster) fn move_class(
        &mut self,
        ClassChange { old, new }: &ClassChange,
        jobs: u64,
        started: u64,
    ) {
        let amounts = |request: &ResolvedRequest| {
            let needs = request
                .needs
                .0
                .iter()
                .map(|(measure, amount)| (*measure, amount.saturating_mul(started)));
            needs.chain([(SUBMITTED_JOBS, jobs)]).collect::<Vec<_>>()
        };
        if !old.is_counted_like(new) {
            self.change(old, &amounts(old), u64::saturating_sub);
            self.change(new, &amounts(new), u64::saturating_add);
        }
    }

    fn change(
        &mut self,
        request: &ResolvedRequest,
        amounts: &[(MeasureId, u64)],
        operation: impl Fn(u64, u64) -> u64,
    ) {
        self.change_counters(&request.accounting.counters, amounts, operation);
    }

    fn change_counters<'a>(
        &mut self,
        counters: impl IntoIterator<Item = &'a CounterId>,
        amounts: &[(MeasureId, u64)],
        operation: impl Fn(u64, u64) -> u64,
    ) {
        for &CounterId(counter) in counters {
            if self.rows.len() <= counter {
                self.rows.resize(counter + 1, Vec::new());
            }
            let row = &mut self.rows[counter];
            for &(MeasureId(measure), amount) in amounts {
                if row.len() <= measure {
                    row.resize(measure + 1, 0);
                }
                row[measure] = operation(row[measure], amount);
            }
        }
    }

    pub(in crate::cluster) fn dump(&self, ids: &CounterIds, dump: &mut IndexDump) {
        for (counter, counter_id) in &ids.counters {
            for (measure, measure_id) in &ids.measures {
                let held = self.held(*counter_id, *measure_id);
                if held > 0 {
                    dump.add(format!("{measure} in use by {counter:?}"), held);
                }
            }
        }
    }
}
