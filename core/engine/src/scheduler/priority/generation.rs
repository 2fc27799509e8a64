//! A generation of scores: one snapshot of all that a queue's scores depend on, beside the jobs.

use std::{cell::Cell, collections::BTreeMap};

use capstan_model::{Name, Timestamp};

use crate::{
    RECENT_RUNS,
    cluster::{Cluster, user_of_share_key},
    ids::QueueId,
    policy::{FactValue, Instance, Needs, Policies, Priority, PriorityColumn, Value, sort_key},
    scheduler::{
        fair_share,
        policy_input::{JobRow, fact_values},
    },
};

/// What a priority policy can read of a job's owner.
#[derive(Clone, Copy)]
struct UserValues {
    fair_share_factor: f64,
    run_times: [f64; RECENT_RUNS],
}

pub(super) struct Generation {
    queue: QueueId,
    facts: Vec<FactValue>,
    /// The values of each user, by share key. This is empty unless the policy reads any. A user who
    /// is new to the generation is added with their values at that time.
    users: BTreeMap<Name, UserValues>,
    /// Whether a fault has left some jobs without a score of this generation.
    pub(super) is_incomplete: bool,
}

/// Whether a policy reads any column about a job's owner.
pub(super) fn reads_users(needs: &Needs<Priority>) -> bool {
    needs.columns.iter().any(|column| !matches!(column, PriorityColumn::Job(_)))
}

impl Generation {
    pub(super) fn new(
        cluster: &Cluster,
        policies: &Policies,
        queue: QueueId,
        now: Timestamp,
    ) -> Self {
        let needs = policies.of(queue).priority.needs();
        let facts = fact_values(cluster, &needs.facts, queue, None, now);
        Self { queue, facts, users: BTreeMap::new(), is_incomplete: false }
    }

    pub(super) fn renumber(&mut self, queue: QueueId) {
        self.queue = queue;
    }

    /// Whether a fact that only a reconfig can change has changed.
    pub(super) fn has_stale_facts(
        &self,
        cluster: &Cluster,
        policies: &Policies,
        now: Timestamp,
    ) -> bool {
        let facts = &policies.of(self.queue).priority.needs().facts;
        facts.iter().zip(&self.facts).any(|(fact, value)| {
            !fact.varies()
                && fact_values(cluster, std::slice::from_ref(fact), self.queue, None, now)[0]
                    != *value
        })
    }

    /// Adds the users of these share keys, unless the generation has them or the policy reads none.
    pub(super) fn add_users<'a>(
        &mut self,
        cluster: &Cluster,
        policies: &mut Policies,
        share_keys: impl Iterator<Item = &'a Name>,
        now: Timestamp,
    ) {
        if !reads_users(policies.of(self.queue).priority.needs()) {
            return;
        }
        let new_keys: Vec<_> = share_keys.filter(|key| !self.users.contains_key(*key)).collect();
        if !new_keys.is_empty() {
            self.load_users(cluster, policies, new_keys.into_iter(), now);
        }
    }

    /// Reads the present values of these users. Factors are relative to each other, so if the policy
    /// reads factors, everyone in the share tree is added at once.
    pub(super) fn load_users<'a>(
        &mut self,
        cluster: &Cluster,
        policies: &mut Policies,
        share_keys: impl Iterator<Item = &'a Name>,
        now: Timestamp,
    ) {
        let columns = &policies.of(self.queue).priority.needs().columns;
        let factors = if columns.contains(&PriorityColumn::FairShare) {
            fair_share::factors(cluster, policies, self.queue, now)
        } else {
            share_keys.map(|key| (key.clone(), 1.0)).collect()
        };
        for (key, fair_share_factor) in factors {
            self.users.entry(key).or_insert_with_key(|key| UserValues {
                fair_share_factor,
                run_times: cluster.usage().recent_run_times(&user_of_share_key(key)),
            });
        }
    }

    /// Fills the policy's table with these rows.
    pub(super) fn fill_table(&self, policy: &mut Instance<Priority>, rows: &[JobRow<'_>]) {
        // Neighbouring rows are mostly of one class, so the last class's user is kept at hand.
        let last = Cell::new(None);
        let user_of = |row: &JobRow<'_>| match last.get() {
            Some((class, user)) if class == row.request.class => user,
            _ => {
                let user = self.users.get(&row.request.share_key);
                last.set(Some((row.request.class, user)));
                user
            }
        };
        policy.fill_table(&self.facts, rows, |column, row| match column {
            PriorityColumn::Job(column) => row.value(column),
            PriorityColumn::FairShare => {
                Value::Number(user_of(row).map_or(1.0, |user| user.fair_share_factor))
            }
            PriorityColumn::UserRunTime(nth) => {
                Value::Number(user_of(row).map_or(f64::NAN, |user| user.run_times[*nth]))
            }
        });
    }

    /// Scores rows in batches, and returns a sort key for each. It stops at the policy's first
    /// fault, so there may be fewer keys than rows.
    pub(super) fn score<'r>(
        &self,
        policy: &mut Instance<Priority>,
        mut rows: impl Iterator<Item = JobRow<'r>>,
        now: Timestamp,
    ) -> Vec<u64> {
        let mut keys = Vec::new();
        let mut batch = Vec::new();
        loop {
            batch.clear();
            batch.extend(rows.by_ref().take(policy.rows_per_call()));
            if batch.is_empty() {
                return keys;
            }
            self.fill_table(policy, &batch);
            let Some(scores) = policy.decide(now) else { return keys };
            keys.extend(scores.into_iter().map(|score| sort_key(-score)));
        }
    }
}
