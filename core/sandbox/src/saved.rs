//! A call that failed, with all that it takes to make it again elsewhere, and the file that holds it.

use std::{collections::BTreeMap, fs, io, path::Path, sync::Arc, time::Duration};

use base64::{Engine as _, prelude::BASE64_STANDARD};
use capstan_config::{Module, PolicyChoice};
use capstan_engine::policy::Term;
use capstan_model::{Name, PolicyKind, Size, Timestamp};
use serde::{Deserialize, Serialize};

use crate::{Answer, Bounds, Compiled, Fault, Input, Monitor, cache, trial::Trial};

const FORMAT: u32 = 1;
const MAX_FILES: usize = 32;

/// The file's JSON. A list of numbers is one string, since JSON has no NaN or infinity.
#[derive(Serialize, Deserialize)]
struct File {
    format: u32,
    fault: String,
    time: f64,
    queue: Name,
    kind: String,
    module: String,
    params: Vec<(String, String)>,
    deadline_ms: u64,
    memory_bytes: u64,
    explained_row: Option<usize>,
    rows: usize,
    columns: BTreeMap<String, String>,
    facts: BTreeMap<String, String>,
    symbols: Arc<Vec<Name>>,
    component_base64: String,
}

fn written(lists: &BTreeMap<String, Vec<f64>>) -> BTreeMap<String, String> {
    let words = |list: &[f64]| {
        list.iter().map(|number| format!("{number:?}")).collect::<Vec<_>>().join(" ")
    };
    lists.iter().map(|(name, list)| (name.clone(), words(list))).collect()
}

fn numbers(lists: BTreeMap<String, String>) -> Result<BTreeMap<String, Vec<f64>>, String> {
    let list = |(name, words): (String, String)| {
        let list: Result<_, _> = words.split_whitespace().map(str::parse).collect();
        list.map(|list| (name.clone(), list)).map_err(|why| format!("`{name}`: {why}"))
    };
    lists.into_iter().map(list).collect()
}

/// A call that failed.
pub struct SavedCall {
    /// The policy's queue.
    pub queue: Name,
    /// Its kind.
    pub kind: PolicyKind,
    /// Its module's name, and its params.
    pub choice: PolicyChoice,
    /// Its module.
    pub component: Vec<u8>,
    /// What it ran within.
    pub bounds: Bounds,
    /// What it was given.
    pub input: Input,
    /// The row that it was asked to explain, if it was not asked to decide.
    pub explained: Option<usize>,
    /// What went wrong.
    pub cause: String,
    /// When.
    pub at: Timestamp,
}

/// What came of a call that was made again, and did not fail.
pub enum Replayed {
    /// A decision.
    Decided(Answer),
    /// An explanation.
    Explained(Vec<Term>),
}

impl SavedCall {
    pub(crate) fn new(
        monitor: &Monitor,
        compiled: &Compiled,
        input: Input,
        explained: Option<usize>,
        fault: Fault,
        at: Timestamp,
    ) -> Self {
        let (queue, choice, component) =
            (monitor.queue.clone(), monitor.choice.clone(), compiled.bytes.clone());
        Self {
            queue,
            kind: monitor.kind,
            choice,
            component,
            bounds: monitor.bounds,
            input,
            explained,
            cause: fault.cause,
            at,
        }
    }

    /// Reads the bytes of a file.
    pub fn parse(bytes: &[u8]) -> Result<Self, String> {
        let json = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(bytes);
        let file: File = serde_json::from_slice(json).map_err(|why| why.to_string())?;
        let input = Input {
            rows: file.rows,
            columns: numbers(file.columns)?,
            facts: numbers(file.facts)?,
            symbols: file.symbols,
        };
        if file.format > FORMAT {
            return Err(format!(
                "it has format {}, and this release reads up to {FORMAT}",
                file.format
            ));
        } else if let Some((name, _)) =
            input.columns.iter().find(|(_, values)| values.len() != input.rows)
        {
            return Err(format!("the column `{name}` does not have {} rows", input.rows));
        }
        Ok(Self {
            queue: file.queue,
            kind: file.kind.parse()?,
            choice: PolicyChoice { module: Module::named(&file.module), params: file.params },
            component: BASE64_STANDARD
                .decode(file.component_base64)
                .map_err(|why| format!("its component is damaged: {why}"))?,
            bounds: Bounds {
                time: Duration::from_millis(file.deadline_ms),
                memory: Size(file.memory_bytes),
            },
            input,
            explained: file.explained_row,
            cause: file.fault,
            at: Timestamp((file.time * 1000.0) as u64),
        })
    }

    fn to_json(&self) -> io::Result<Vec<u8>> {
        Ok(serde_json::to_vec_pretty(&File {
            format: FORMAT,
            fault: self.cause.clone(),
            time: self.at.as_secs_f64(),
            queue: self.queue.clone(),
            kind: self.kind.key().into(),
            module: self.choice.module.to_string(),
            params: self.choice.params.clone(),
            deadline_ms: self.bounds.time.as_millis() as u64,
            memory_bytes: self.bounds.memory.0,
            explained_row: self.explained,
            rows: self.input.rows,
            columns: written(&self.input.columns),
            facts: written(&self.input.facts),
            symbols: self.input.symbols.clone(),
            component_base64: BASE64_STANDARD.encode(&self.component),
        })?)
    }

    /// Writes it to the monitor's folder, if that has one. It names users and labels, so it is private.
    pub(crate) fn keep(&self, monitor: &Monitor) {
        let Some(dir) = monitor.fault_dir.as_deref() else { return };
        let path = dir
            .join(format!("{}-{}-{:.8}-{}.json", self.queue, self.kind, monitor.digest, self.at.0));
        let write = |path: &Path| {
            fs::create_dir_all(dir)?;
            cache::add_file(path, MAX_FILES, &[&self.to_json()?])
        };
        match write(&path) {
            Ok(()) => monitor.note_saved(path),
            Err(error) => tracing::warn!("cannot save its input in {}: {error}", dir.display()),
        }
    }

    /// Makes the call again, to its own module or to another.
    pub fn replay(&self, compiled: Arc<Compiled>) -> Result<Replayed, Fault> {
        let monitor = Monitor::new(
            self.queue.clone(),
            self.kind,
            self.choice.clone(),
            compiled.digest.clone(),
            self.bounds,
        );
        let mut trial = Trial::new(compiled, monitor)?;
        match self.explained {
            Some(row) => trial.explain(&self.input, row).map(Replayed::Explained),
            None => trial.decide(&self.input).map(Replayed::Decided),
        }
    }
}

#[test]
fn every_number_is_read_back_exactly() {
    let list = vec![0.1 + 0.2, -0.0, 5e-324, 1.8e12, f64::MAX, f64::NEG_INFINITY, f64::NAN];
    let read = numbers(written(&[("x".into(), list.clone())].into())).unwrap();
    assert_eq!(
        read["x"].iter().map(|it| it.to_bits()).collect::<Vec<_>>(),
        list.iter().map(|it| it.to_bits()).collect::<Vec<_>>()
    );
}
