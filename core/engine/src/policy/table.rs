//! The table of numbers that a policy is given in one call. Text is passed as numbered symbols.

use std::{collections::BTreeMap, ops::Range, sync::Arc};

use capstan_model::Name;

/// The input of one call to a policy.
#[derive(Default)]
pub struct Table {
    /// How many rows there are.
    pub rows: usize,
    /// A list of `rows` values for each column that the policy reads.
    pub columns: Vec<Vec<f64>>,
    /// A list for each fact that the policy reads.
    pub facts: Vec<Vec<f64>>,
    /// The strings behind the table's text values.
    pub symbols: Symbols,
}

impl Table {
    /// A copy of some rows, without the first `columns` columns and the first `facts` facts. The
    /// copy is only for reading, since it cannot number new symbols.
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
    /// The strings in order, so that symbol 1 is the first. Drop the result before the next table
    /// is filled, or all the strings will be copied.
    pub fn texts(&self) -> Arc<Vec<Name>> {
        self.texts.clone()
    }

    pub(super) fn count(&self) -> usize {
        self.texts.len()
    }

    /// The symbol of a string, which is added if it is new. The empty string is symbol 0.
    pub(super) fn number(&mut self, text: &Name) -> f64 {
        if text.is_empty() {
            return 0.0;
        }
        if let Some(known) = self.numbers.get(text) {
            return *known as f64;
        }
        Arc::make_mut(&mut self.texts).push(text.clone());
        self.numbers.insert(text.clone(), self.texts.len());
        self.texts.len() as f64
    }
}

/// The value of one cell.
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

/// The value of one fact. Text stays text until a call, since each instance numbers strings in its own way.
#[derive(Clone, PartialEq)]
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
