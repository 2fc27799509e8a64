//! The input of a call, and the buffers that it is gathered into.

use std::{collections::BTreeMap, ops::Range, sync::Arc};

use capstan_model::{Name, Timestamp};

use super::{Kind, Needs, Policy, Term};

/// An instance that has been given more strings than this is replaced, which forgets them.
const MAX_SYMBOLS: usize = 1 << 17;

/// The input of a call.
#[derive(Default)]
pub struct Table {
    /// How many rows there are.
    pub rows: usize,
    /// A list of `rows` values for each column that the policy reads.
    pub columns: Vec<Vec<f64>>,
    /// A list for each fact that it reads.
    pub facts: Vec<Vec<f64>>,
    /// The strings behind its text values.
    pub symbols: Symbols,
}

impl Table {
    /// A copy of some rows, without the first so many columns and facts. It can be read, and not added to.
    pub fn part(&self, rows: Range<usize>, columns: usize, facts: usize) -> Self {
        Self {
            rows: rows.len(),
            columns: self.columns[columns..]
                .iter()
                .map(|values| values[rows.clone()].to_vec())
                .collect(),
            facts: self.facts[facts..].to_vec(),
            symbols: Symbols { texts: self.symbols.texts(), numbers: BTreeMap::new() },
        }
    }
}

/// The strings that one instance of a policy has been given, numbered from 1.
#[derive(Default)]
pub struct Symbols {
    texts: Arc<Vec<Name>>,
    numbers: BTreeMap<Name, usize>,
}

impl Symbols {
    /// The strings in order: symbol 1 is the first. Drop this before the next call is gathered.
    pub fn texts(&self) -> Arc<Vec<Name>> {
        self.texts.clone()
    }

    fn number(&mut self, text: &Name) -> f64 {
        if text.is_empty() {
            return 0.0;
        }
        let known = self.numbers.get(text).copied();
        known.unwrap_or_else(|| {
            Arc::make_mut(&mut self.texts).push(text.clone());
            self.numbers.insert(text.clone(), self.texts.len());
            self.texts.len()
        }) as f64
    }
}

/// One cell.
#[derive(Clone, Copy)]
pub(crate) enum Value<'a> {
    Number(f64),
    Text(&'a Name),
}

impl From<bool> for Value<'_> {
    fn from(yes: bool) -> Self {
        Self::Number(yes.into())
    }
}

/// One fact. Text stays text until a call, since each instance numbers strings in its own way.
#[derive(Clone)]
pub(crate) enum FactValue {
    Numbers(Vec<f64>),
    Text(Name),
}

impl From<Value<'_>> for FactValue {
    fn from(value: Value<'_>) -> Self {
        match value {
            Value::Number(number) => Self::Numbers(vec![number]),
            Value::Text(text) => Self::Text(text.clone()),
        }
    }
}

/// A policy, with the table that is filled again for each call to it.
pub(crate) struct Decider<K: Kind> {
    policy: Box<dyn Policy<K>>,
    pub(crate) needs: Arc<Needs<K>>,
    table: Table,
}

impl<K: Kind> Decider<K> {
    pub(crate) fn new(policy: Box<dyn Policy<K>>) -> Self {
        Self { needs: policy.needs(), policy, table: Table::default() }
    }

    pub(crate) fn fork(&self) -> Self {
        Self::new(self.policy.fork())
    }

    pub(crate) fn fork_policy(&self) -> Box<dyn Policy<K>> {
        self.policy.fork()
    }

    pub(crate) fn identity(&self) -> &str {
        self.policy.identity()
    }

    pub(crate) fn rows_per_call(&self) -> usize {
        self.policy.rows_per_call().max(1)
    }

    /// Fills the table for the next call, a column at a time.
    pub(crate) fn gather<'a, R>(
        &mut self,
        facts: &[FactValue],
        rows: &'a [R],
        cell: impl Fn(&K::Column, &'a R) -> Value<'a>,
    ) -> &mut Self {
        if self.table.symbols.texts.len() > MAX_SYMBOLS {
            *self = self.fork();
        }
        let Table { columns, symbols, .. } = &mut self.table;
        columns.resize_with(self.needs.columns.len(), Vec::new);
        for (values, column) in columns.iter_mut().zip(&self.needs.columns) {
            // Neighbouring rows mostly share their text, down to the allocation.
            let mut last: Option<(&Name, f64)> = None;
            values.clear();
            values.extend(rows.iter().map(|row| match (cell(column, row), last) {
                (Value::Number(number), _) => number,
                (Value::Text(text), Some((same, symbol))) if Arc::ptr_eq(text, same) => symbol,
                (Value::Text(text), _) => last.insert((text, symbols.number(text))).1,
            }));
        }
        let fact = |fact: &FactValue| match fact {
            FactValue::Numbers(numbers) => numbers.clone(),
            FactValue::Text(text) => vec![symbols.number(text)],
        };
        self.table.facts = facts.iter().map(fact).collect();
        self.table.rows = rows.len();
        self
    }

    pub(crate) fn decide(&mut self, now: Timestamp) -> Option<K::Answer> {
        self.policy.decide(&self.table, now)
    }

    pub(crate) fn explain(&mut self, row: usize, now: Timestamp) -> Option<Vec<Term>> {
        self.policy.explain(&self.table, row, now)
    }
}
