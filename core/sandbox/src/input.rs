//! Holds the input of a call with its columns and facts by name, for use outside the engine.

use std::{collections::BTreeMap, sync::Arc};

use capstan_engine::policy::Table;
use capstan_model::Name;

use crate::contract;

/// The input of a call, with its columns and facts by name.
#[derive(Debug, Clone, Default)]
pub struct Input {
    /// The number of rows.
    pub rows: usize,
    /// The columns, each of which has a value for every row.
    pub columns: BTreeMap<String, Vec<f64>>,
    /// The facts, whose values apply to the whole call.
    pub facts: BTreeMap<String, Vec<f64>>,
    /// The strings behind the text values. Symbol 1 is the first string.
    pub symbols: Arc<Vec<Name>>,
}

impl Input {
    /// Copies the columns and facts that a policy asked for out of the engine's table.
    pub(crate) fn from_table(requested: &contract::Needs, table: &Table) -> Self {
        let by_name = |names: &[String], lists: &[Vec<f64>]| {
            names.iter().cloned().zip(lists.iter().cloned()).collect()
        };
        Self {
            rows: table.rows,
            columns: by_name(&requested.columns, &table.columns),
            facts: by_name(&requested.facts, &table.facts),
            symbols: table.symbols.texts(),
        }
    }

    /// Formats a value of the column or fact `name` for a policy's author. A symbol is shown as its
    /// quoted text, and a huge number has an exponent.
    pub fn show(&self, name: &str, value: f64) -> String {
        if holds_symbols(name) {
            let text = (value as usize).checked_sub(1).and_then(|index| self.symbols.get(index));
            format!("{:?}", text.map_or("", |text| text))
        } else if value.abs() < 1e21 {
            value.to_string()
        } else {
            format!("{value:?}")
        }
    }

    /// Copies the input with only the given rows, in the given order.
    pub(crate) fn select_rows(&self, rows: &[usize]) -> Self {
        let mut columns = BTreeMap::new();
        for (name, values) in &self.columns {
            columns.insert(name.clone(), rows.iter().map(|row| values[*row]).collect());
        }
        Self { rows: rows.len(), columns, facts: self.facts.clone(), symbols: self.symbols.clone() }
    }
}

/// Whether the contract says that the values of a column or fact are symbols, not numbers.
fn holds_symbols(name: &str) -> bool {
    let name = name.strip_prefix("job.").unwrap_or(name);
    name.starts_with("label-text.")
        || ["user", "queue", "project", "account", "qos", "name", "first-host", "queue.name"]
            .contains(&name)
}
