//! A policy away from any engine, of whichever kind, asked about inputs that the caller makes.

use std::{collections::BTreeMap, ops::Range, sync::Arc, time::Duration};

use capstan_engine::policy::{
    FairShare, HostOrder, Needs, Preemption, Priority, Ranking, Table, Term,
};
use capstan_model::{Name, PolicyKind, Size};

use crate::{
    Compiled, Fault, Monitor,
    contract::{self, Export},
    guest::thread_time,
    instance::{Instance, Question},
};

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

/// A decision of any kind.
#[derive(Debug, Clone, PartialEq)]
pub enum Answer {
    /// A score or a factor for each row.
    Numbers(Vec<f64>),
    /// Victims, the first choice first.
    Victims(Vec<u32>),
    /// Keys and vetoes for hosts.
    Ranking(Ranking),
}

impl Answer {
    /// What it says of one row, as keys that put the first choice first. `None` if the row is spared or vetoed.
    pub(crate) fn keys(&self, row: usize) -> Option<Vec<f64>> {
        match self {
            Self::Numbers(numbers) => Some(vec![0.0 - numbers[row]]),
            Self::Victims(rows) => rows
                .iter()
                .position(|victim| *victim as usize == row)
                .map(|place| vec![place as f64]),
            Self::Ranking(Ranking { keys, vetoed }) => {
                let keys = (0..capstan_engine::policy::MAX_HOST_KEYS)
                    .map(|nth| keys.get(nth).map_or(0.0, |keys| keys[row] + 0.0));
                (!vetoed.contains(&(row as u32))).then(|| keys.collect())
            }
        }
    }

    /// What it says of some rows, a line each.
    pub fn describe(&self, rows: Range<usize>) -> impl Iterator<Item = String> {
        rows.map(move |row| match (self, self.keys(row)) {
            (Self::Numbers(numbers), _) => numbers[row].to_string(),
            (Self::Victims(_), Some(keys)) => format!("choice {}", keys[0] + 1.0),
            (Self::Victims(_), None) => "spared".into(),
            (Self::Ranking(_), keys) => keys.map_or("vetoed".into(), |keys| format!("{keys:?}")),
        })
    }
}

/// Calls a function that is generic over the kind.
macro_rules! for_kind {
    ($kind:expr, $function:ident($($argument:expr),*)) => {
        match $kind {
            PolicyKind::Priority => $function::<Priority>($($argument),*),
            PolicyKind::FairShare => $function::<FairShare>($($argument),*),
            PolicyKind::Preemption => $function::<Preemption>($($argument),*),
            PolicyKind::HostOrder => $function::<HostOrder>($($argument),*),
        }
    };
}

fn configure<K: Export>(
    compiled: &Compiled,
    monitor: &Arc<Monitor>,
) -> Result<(Instance, contract::Needs), Fault> {
    let (instance, named) = Instance::new::<K>(compiled, monitor)?;
    Needs::<K>::parse(&named.columns, &named.facts)?;
    Ok((instance, named))
}

fn again<K: Export>(trial: &Trial) -> wasmtime::Result<Instance> {
    Instance::again::<K>(&trial.compiled, &trial.monitor, &trial.named)
}

fn decide<K: Export>(instance: &mut Instance, question: Question<'_>) -> wasmtime::Result<Answer> {
    instance.decide::<K>(question).map(|answer| K::erase(&answer))
}

/// A configured policy. After a fault, its next call goes to a fresh instance.
pub(crate) struct Trial {
    compiled: Arc<Compiled>,
    monitor: Arc<Monitor>,
    instance: Option<Instance>,
    pub(crate) named: contract::Needs,
    /// The processor time of the latest call.
    pub(crate) took: Duration,
}

impl Trial {
    pub(crate) fn new(compiled: Arc<Compiled>, monitor: Monitor) -> Result<Self, Fault> {
        let monitor = Arc::new(monitor);
        let (instance, named) = for_kind!(monitor.kind, configure(&compiled, &monitor))?;
        Ok(Self { compiled, monitor, instance: Some(instance), named, took: Duration::ZERO })
    }

    pub(crate) fn kind(&self) -> PolicyKind {
        self.monitor.kind
    }

    pub(crate) fn deadline(&self) -> Duration {
        self.monitor.bounds.time
    }

    /// Drops the instance, as Capstan may at any time.
    pub(crate) fn restart(&mut self) {
        self.instance = None;
    }

    /// Whether the latest call asked for the time of day.
    pub(crate) fn has_read_clock(&self) -> bool {
        self.instance.as_ref().is_some_and(Instance::has_read_clock)
    }

    pub(crate) fn memory(&self) -> Size {
        self.instance.as_ref().map(Instance::memory).unwrap_or_default()
    }

    fn call<T>(
        &mut self,
        input: &Input,
        call: impl FnOnce(&mut Instance, Question<'_>) -> wasmtime::Result<T>,
    ) -> Result<T, Fault> {
        let pick = |names: &[String], lists: &BTreeMap<String, Vec<f64>>| {
            let find = |name: &String| {
                lists
                    .get(name)
                    .cloned()
                    .ok_or(format!("it reads `{name}`, which this input does not have"))
            };
            names.iter().map(find).collect::<Result<Vec<_>, _>>()
        };
        let (columns, facts) =
            (pick(&self.named.columns, &input.columns)?, pick(&self.named.facts, &input.facts)?);
        let table = contract::Table { rows: input.rows as u32, columns: &columns, facts: &facts };
        let mut instance =
            self.instance.take().map_or_else(|| for_kind!(self.kind(), again(self)), Ok)?;
        let began = thread_time();
        let result = call(&mut instance, (table, input.symbols.clone()));
        self.took = thread_time().saturating_sub(began);
        self.instance = result.is_ok().then_some(instance);
        Ok(result?)
    }

    pub(crate) fn decide(&mut self, input: &Input) -> Result<Answer, Fault> {
        let kind = self.kind();
        self.call(input, |instance, question| for_kind!(kind, decide(instance, question)))
    }

    pub(crate) fn explain(&mut self, input: &Input, row: usize) -> Result<Vec<Term>, Fault> {
        self.call(input, |instance, question| instance.explain(question, row))
    }
}
