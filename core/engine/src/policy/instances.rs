//! The instances of each queue's policies, each with the table that is filled for a call to it.

use std::sync::Arc;

use capstan_model::{Name, Timestamp};

use super::{
    FactValue, FairShare, HostOrder, Kind, Needs, Policy, PolicySet, Preemption, Priority, Table,
    Term, Value,
};
use crate::ids::{PerQueue, QueueId};

/// An instance that has been given more strings than this is replaced, which forgets them all.
const MAX_SYMBOLS: usize = 1 << 17;

/// The policies of every queue. They know nothing of the cluster but the rows that they are given.
pub(crate) struct Policies {
    queues: PerQueue<QueuePolicies>,
}

impl Policies {
    /// Takes the policies of each queue, in the order of the configuration.
    pub(crate) fn new(sets: Vec<PolicySet>) -> Self {
        Self { queues: sets.into_iter().map(QueuePolicies::new).collect() }
    }

    pub(crate) fn of(&self, queue: QueueId) -> &QueuePolicies {
        &self.queues[queue]
    }

    pub(crate) fn of_mut(&mut self, queue: QueueId) -> &mut QueuePolicies {
        &mut self.queues[queue]
    }

    /// A text that is equal for two queues whose priority policies give comparable scores.
    pub(crate) fn priority_identity(&self, queue: QueueId) -> &str {
        self.queues[queue].priority.policy.identity()
    }

    /// New instances of these policies for the queues of an earlier configuration. `new_ids` has the
    /// id that each of those queues has here. A queue that has none gets its policies from `old`.
    pub(crate) fn fork_for(&self, new_ids: &PerQueue<Option<QueueId>>, old: &Self) -> Self {
        let fork = |(old_id, new_id): (QueueId, &Option<QueueId>)| {
            new_id.map_or(old.of(old_id), |id| self.of(id)).fork()
        };
        Self::new(new_ids.iter().map(fork).collect())
    }

    /// New instances of the same policies, for another engine.
    pub(crate) fn fork(&self) -> Vec<PolicySet> {
        self.queues.values().map(QueuePolicies::fork).collect()
    }
}

/// One queue's four policies.
pub(crate) struct QueuePolicies {
    pub(crate) priority: Instance<Priority>,
    pub(crate) fair_share: Instance<FairShare>,
    pub(crate) preemption: Instance<Preemption>,
    pub(crate) host_order: Instance<HostOrder>,
    /// The instance that scored the last refresh on another thread. It is kept for the next one,
    /// since starting an instance can be slow.
    spare_priority: Option<Instance<Priority>>,
}

impl QueuePolicies {
    fn new(set: PolicySet) -> Self {
        Self {
            priority: Instance::new(set.priority),
            fair_share: Instance::new(set.fair_share),
            preemption: Instance::new(set.preemption),
            host_order: Instance::new(set.host_order),
            spare_priority: None,
        }
    }

    fn fork(&self) -> PolicySet {
        PolicySet {
            priority: self.priority.policy.fork(),
            fair_share: self.fair_share.policy.fork(),
            preemption: self.preemption.policy.fork(),
            host_order: self.host_order.policy.fork(),
        }
    }

    /// Whether all four policies have the same modules and params as another queue's.
    pub(crate) fn is_same_as(&self, other: &Self) -> bool {
        self.priority.policy.identity() == other.priority.policy.identity()
            && self.fair_share.policy.identity() == other.fair_share.policy.identity()
            && self.preemption.policy.identity() == other.preemption.policy.identity()
            && self.host_order.policy.identity() == other.host_order.policy.identity()
    }

    /// A second instance of the priority policy, which another thread may use.
    pub(crate) fn take_spare_priority(&mut self) -> Instance<Priority> {
        self.spare_priority.take().unwrap_or_else(|| self.priority.fork())
    }

    pub(crate) fn keep_spare_priority(&mut self, instance: Instance<Priority>) {
        self.spare_priority = Some(instance);
    }
}

/// One instance of a policy. A call takes two steps: [`Self::fill_table`], and then
/// [`Self::decide`] or [`Self::explain`]. The table's memory is used again for every call.
pub(crate) struct Instance<K: Kind> {
    policy: Box<dyn Policy<K>>,
    needs: Arc<Needs<K>>,
    table: Table,
}

impl<K: Kind> Instance<K> {
    fn new(policy: Box<dyn Policy<K>>) -> Self {
        Self { needs: policy.needs(), policy, table: Table::default() }
    }

    fn fork(&self) -> Self {
        Self::new(self.policy.fork())
    }

    /// The columns and facts that the policy reads.
    pub(crate) fn needs(&self) -> &Needs<K> {
        &self.needs
    }

    pub(crate) fn rows_per_call(&self) -> usize {
        self.policy.rows_per_call().max(1)
    }

    /// Fills the table for the next call, one column at a time. `cell` gives a row's value in a column.
    pub(crate) fn fill_table<'a, R>(
        &mut self,
        facts: &[FactValue],
        rows: &'a [R],
        cell: impl Fn(&K::Column, &'a R) -> Value<'a>,
    ) {
        if self.table.symbols.count() > MAX_SYMBOLS {
            *self = self.fork();
        }
        let Table { columns, symbols, .. } = &mut self.table;
        columns.resize_with(self.needs.columns.len(), Vec::new);
        for (values, column) in columns.iter_mut().zip(&self.needs.columns) {
            // Neighbouring rows mostly point to the very same string, which then needs no lookup.
            let mut last_text: Option<(&Name, f64)> = None;
            values.clear();
            values.extend(rows.iter().map(|row| match (cell(column, row), last_text) {
                (Value::Number(number), _) => number,
                (Value::Text(text), Some((last, symbol))) if Arc::ptr_eq(text, last) => symbol,
                (Value::Text(text), _) => {
                    let symbol = symbols.number(text);
                    last_text = Some((text, symbol));
                    symbol
                }
            }));
        }
        let numbers_of = |fact: &FactValue| match fact {
            FactValue::Numbers(numbers) => numbers.clone(),
            FactValue::Text(text) => vec![symbols.number(text)],
        };
        self.table.facts = facts.iter().map(numbers_of).collect();
        self.table.rows = rows.len();
    }

    /// The policy's answer about the table, or `None` after a fault.
    pub(crate) fn decide(&mut self, now: Timestamp) -> Option<K::Answer> {
        self.policy.decide(&self.table, now)
    }

    /// The terms that make up the answer for one row, or `None` after a fault.
    pub(crate) fn explain(&mut self, row: usize, now: Timestamp) -> Option<Vec<Term>> {
        self.policy.explain(&self.table, row, now)
    }
}
