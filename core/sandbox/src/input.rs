//! Holds the input of a call, with its columns and facts by name.

use std::{collections::BTreeMap, sync::Arc};

use capstan_engine::policy::Table;
use capstan_model::Name;

use crate::contract;

/// The input of a call, with its columns and facts by name.
#[derive(Debug, Clone, Default)]
pub struct Input {
    /// How many rows it has.
    pub rows: usize,
    /// A value for each row.
    pub columns: BTreeMap<String, Vec<f64>>,
    /// Values for the whole call.
    pub facts: BTreeMap<String, Vec<f64>>,
    /// The strings behind its text values; symbol 1 is the first.
    pub symbols: Arc<Vec<Name>>,
}

/// Whether the contract has symbols in a column or fact.
fn is_text(name: &str) -> bool {
    let name = name.strip_prefix("job.").unwrap_or(name);
    name.starts_with("label-text.")
        || ["user", "queue", "project", "account", "qos", "name", "first-host", "queue.name"]
            .contains(&name)
}

impl Input {
    pub(crate) fn named(names: &contract::Needs, table: &Table) -> Self {
        let named = |names: &[String], lists: &[Vec<f64>]| {
            names.iter().cloned().zip(lists.iter().cloned()).collect()
        };
        Self {
            rows: table.rows,
            columns: named(&names.columns, &table.columns),
            facts: named(&names.facts, &table.facts),
            symbols: table.symbols.texts(),
        }
    }

    /// One value of a column or fact, as its author knows it.
    pub fn show(&self, name: &str, value: f64) -> String {
        let text = (value as usize).checked_sub(1).and_then(|nth| self.symbols.get(nth));
        if is_text(name) {
            format!("{:?}", text.map_or("", |text| text))
        } else if value.abs() < 1e21 {
            value.to_string()
        } else {
            format!("{value:?}")
        }
    }

    /// Only these rows, in this order.
    pub(crate) fn select(&self, rows: &[usize]) -> Self {
        let column = |(name, values): (&String, &Vec<f64>)| {
            (name.clone(), rows.iter().map(|row| values[*row]).collect())
        };
        Self {
            rows: rows.len(),
            columns: self.columns.iter().map(column).collect(),
            ..self.clone()
        }
    }
}
