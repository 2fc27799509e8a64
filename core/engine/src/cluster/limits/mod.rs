//! Limits on what users, accounts and QOS may have running or submitted, and the checks on them.
//!
//! There are three kinds:
//! - a queue's maximum run limit, which concerns one job alone;
//! - `usermaxslots` of a queue or a user group (`user_slots.rs`);
//! - the limits of associations and QOS, such as `GrpTRES` and `MaxJobs`. `rules.rs` finds those that
//!   bind a request, and `counters.rs` counts what jobs hold against them.
//!
//! # Adding a kind of limit
//!
//! A limit is checked once for a whole class, so it may read only a job's `Request`. If it needs
//! something from `JobSpec`, such as the name, move that to `Request` first. Each distinct value then
//! makes a class of its own.
//!
//! 1. Read its setting: in `capstan-config` for `cb.yaml`, or in `capstan-model`'s `accounting` for
//!    `sacctmgr`. A new measure for the limits of accounts and QOS needs only that, a line in
//!    `AccountingRules::needs_of`, and Slurm's name for its reason in `violation.rs`.
//! 2. Keep its count in a field of `Cluster`. Update that in `cluster/apply/index.rs`, beside each call
//!    to `add_started` and `remove_started`, and add it to `Cluster::dump`, which tests compare.
//! 3. Give [`LimitHolder`] a variant for whose jobs it counts, and `Counted` one for what it counts.
//! 4. Add a clause to each function of this table, but to the last only if a job over the limit is to be
//!    refused, and not to wait. Pending reasons, `--why` and changes to running jobs follow from
//!    [`violations`]. Start its message with `ReasonCode:`, since `squeue` shows what is before the colon.
//! 5. Add the rule to the tests' model in `tests/scenarios/checks/model/limits.rs`, and the setting to
//!    the random clusters in `tests/scenarios/random`.
//!
//! | Function | Question |
//! |---|---|
//! | [`blocking_limit`] | does a limit keep this class from starting now? |
//! | [`holders_of`] and [`LimitKey::remaining`] | which blocked classes can go on when a job ends? |
//! | [`is_within_limits_beside`] | is the job still within its limits once the jobs that backfill has reserved for have started? |
//! | [`violations`] | which limits does the job's owner need to be told about? |
//! | [`submit_violations`] | is the submission refused? |
//!
//! Do not copy `usermaxslots`. It has messages and a reason code of its own, so `commands` and `query`
//! call `user_slots.rs` directly, and the last two functions leave it out.

mod counters;
mod rule_cache;
mod rules;
mod user_slots;
mod violation;

use capstan_model::{
    Name,
    accounting::{QosFlag, measure},
    format_duration,
};

use counters::{CounterId, MeasureId};
pub(super) use counters::{CounterIds, LimitCounters};
pub(super) use rule_cache::RuleCache;
use rules::Limit;
pub(super) use rules::{AccountingRules, Needs};
pub(crate) use user_slots::{exceeded_user_slot_limit, user_slot_limits};
pub(crate) use violation::{LimitViolation, describe};

use super::{Cluster, ResolvedRequest};
use crate::ids::QueueId;

/// Whose jobs a limit counts. When one of those jobs ends, the limit may let another job start.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum LimitHolder {
    /// No job's end would help: the queue is inactive, or the job is over a limit by itself.
    Nobody,
    /// One user's jobs, for `usermaxslots`.
    User(Name),
    /// The jobs of an association, an account or a QOS.
    Counter(CounterId),
}

/// What a limit counts of its holder's jobs.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Counted {
    /// This variant must stay first, because [`LimitKey::first_of`] takes it for the smallest.
    SlotsInAllQueues,
    SlotsInQueue(QueueId),
    Measure(MeasureId),
}

/// Identifies a limit that classes wait behind. Keys sort by their holder first.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct LimitKey {
    pub(crate) holder: LimitHolder,
    counted: Counted,
    allowance: u64,
}

impl LimitKey {
    /// The key that sorts before every other of this holder.
    pub(crate) fn first_of(holder: LimitHolder) -> Self {
        Self { holder, counted: Counted::SlotsInAllQueues, allowance: 0 }
    }

    /// How much more the limit allows now, in the units of [`BlockingLimit::needed`].
    pub(crate) fn remaining(&self, cluster: &Cluster) -> u64 {
        let held = match (&self.holder, self.counted) {
            (LimitHolder::Nobody, _) => return 0,
            (LimitHolder::User(user), Counted::SlotsInQueue(queue)) => {
                cluster.usage.limited_slots(user, Some(&cluster.queue(queue).config.name))
            }
            (LimitHolder::User(user), _) => cluster.usage.limited_slots(user, None),
            (LimitHolder::Counter(counter), Counted::Measure(measure)) => {
                cluster.limit_counters.held(*counter, measure)
            }
            // A counter's key always has a measure.
            (LimitHolder::Counter(_), _) => return 0,
        };
        self.allowance.saturating_sub(held)
    }
}

/// A limit that keeps a class from starting, until it has `needed` remaining.
pub(crate) struct BlockingLimit {
    pub(crate) key: LimitKey,
    pub(crate) needed: u64,
}

/// The first limit that keeps the next job of a class from starting in `queue`.
pub(crate) fn blocking_limit(
    cluster: &Cluster,
    request: &ResolvedRequest,
    queue: QueueId,
) -> Option<BlockingLimit> {
    let permanent = || BlockingLimit { key: LimitKey::first_of(LimitHolder::Nobody), needed: 1 };
    if !cluster.queue(queue).is_active() || queue_run_limit_violation(request).is_some() {
        return Some(permanent());
    }
    if let Some(limit) = exceeded_user_slot_limit(cluster, &request.asked) {
        let counted = if limit.is_of_queue {
            Counted::SlotsInQueue(queue)
        } else {
            Counted::SlotsInAllQueues
        };
        let holder = LimitHolder::User(request.asked.owner.name.clone());
        let key = LimitKey { holder, counted, allowance: limit.max.into() };
        return Some(BlockingLimit { key, needed: request.slots().into() });
    }
    for limit in &request.accounting.limits {
        let needed = limit.need_of(request);
        if !limit.is_exceeded(held_under(cluster, limit), needed) {
            continue;
        }
        let Some(counter) = limit.counter else { return Some(permanent()) };
        let key = LimitKey {
            holder: LimitHolder::Counter(counter),
            counted: Counted::Measure(limit.measure_id),
            allowance: limit.allowance(),
        };
        return Some(BlockingLimit { key, needed });
    }
    None
}

/// Everyone whose limits count a started job with this request.
pub(crate) fn holders_of(request: &ResolvedRequest) -> impl Iterator<Item = LimitHolder> {
    let owner = LimitHolder::User(request.asked.owner.name.clone());
    let counters = request.accounting.counters.iter().copied().map(LimitHolder::Counter);
    std::iter::once(owner).chain(counters)
}

/// Whether one more job of a class would be within its limits, if some other jobs had started too.
/// `others` gives the requests of those jobs, and need give only the ones that a holder counts.
pub(crate) fn is_within_limits_beside<'a, I: Iterator<Item = &'a ResolvedRequest>>(
    cluster: &Cluster,
    request: &ResolvedRequest,
    others: impl Fn(LimitHolder) -> I,
) -> bool {
    exceeded_beside(cluster, request, others).is_none()
}

/// The holder of the first limit that fails [`is_within_limits_beside`].
pub(crate) fn exceeded_beside<'a, I: Iterator<Item = &'a ResolvedRequest>>(
    cluster: &Cluster,
    request: &ResolvedRequest,
    others: impl Fn(LimitHolder) -> I,
) -> Option<LimitHolder> {
    let owner = || LimitHolder::User(request.asked.owner.name.clone());
    for limit in user_slot_limits(cluster, &request.asked) {
        let mut slots = limit.held + u64::from(request.slots());
        for other in others(owner()) {
            if limit.counts(&request.asked, &other.asked) {
                slots += u64::from(other.slots());
            }
        }
        if slots > limit.max.into() {
            return Some(owner());
        }
    }
    for limit in &request.accounting.limits {
        let Some(counter) = limit.counter else { continue };
        let mut held = held_under(cluster, limit);
        for other in others(LimitHolder::Counter(counter)) {
            if other.accounting.is_counted_by(counter) {
                held = held.saturating_add(limit.need_of(other));
            }
        }
        if limit.is_exceeded(held, limit.need_of(request)) {
            return Some(LimitHolder::Counter(counter));
        }
    }
    None
}

/// The limits that one more started job of a class would exceed. `usermaxslots` is left out,
/// because listings give it a reason of its own: see [`exceeded_user_slot_limit`].
pub(crate) fn violations(cluster: &Cluster, request: &ResolvedRequest) -> Vec<LimitViolation> {
    let mut found = Vec::from_iter(queue_run_limit_violation(request));
    for limit in &request.accounting.limits {
        found.extend(LimitViolation::of(limit, held_under(cluster, limit), limit.need_of(request)));
    }
    found
}

/// The limits of associations and QOS for which `jobs` more jobs of a class are refused. If the jobs
/// exist already and are being changed, `previous` is the class that they come from.
pub(crate) fn submit_violations(
    cluster: &Cluster,
    request: &ResolvedRequest,
    jobs: u64,
    previous: Option<&ResolvedRequest>,
) -> Vec<LimitViolation> {
    let denies_on_limit = request.accounting.flags.contains(&QosFlag::DenyOnLimit);
    let mut found = Vec::new();
    for limit in &request.accounting.limits {
        match &*limit.measure {
            measure::SUBMITTED => {
                let Some(counter) = limit.counter else { continue };
                let is_counted = previous.is_some_and(|old| old.accounting.is_counted_by(counter));
                if !is_counted {
                    found.extend(LimitViolation::of(limit, held_under(cluster, limit), jobs));
                }
            }
            // A limit of no running jobs is how a site pauses a user, so it refuses nothing.
            measure::JOBS => {}
            _ if denies_on_limit => {
                found.extend(LimitViolation::of(limit, 0, limit.need_of(request)));
            }
            _ => {}
        }
    }
    found
}

/// What jobs hold against a limit now. A limit on each job alone has nothing held against it.
fn held_under(cluster: &Cluster, limit: &Limit) -> u64 {
    limit.counter.map_or(0, |counter| cluster.limit_counters.held(counter, limit.measure_id))
}

fn queue_run_limit_violation(request: &ResolvedRequest) -> Option<LimitViolation> {
    let max = request.queue_max_run_limit?;
    let own = request.run_limit.filter(|own| *own > max)?;
    let text = format!(
        "PartitionTimeLimit: runlimit of queue {} is {}; it needs {}",
        request.asked.queue,
        format_duration(max),
        format_duration(own)
    );
    Some(LimitViolation::new(text, LimitHolder::Nobody))
}
