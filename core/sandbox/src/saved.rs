//! Saves a failed call to a file, with everything that is needed to replay it on another machine.

use std::{collections::BTreeMap, fs, io, path::Path, sync::Arc, time::Duration};

use base64::{Engine as _, prelude::BASE64_STANDARD};
use capstan_config::{Module, PolicyChoice};
use capstan_engine::policy::Term;
use capstan_model::{Name, PolicyKind, Size, Timestamp};
use serde::{Deserialize, Serialize};

use crate::{Answer, Compiled, Fault, Input, Monitor, PolicyLimits, cache, trial::Trial};

/// The version of the file's format that this release writes, and the newest that it reads.
const FORMAT: u32 = 1;
/// The most saved calls that a directory keeps. The oldest are removed.
const MAX_FILES: usize = 32;

/// A call to a policy that failed.
pub struct SavedCall {
    /// The queue that the policy belongs to.
    pub queue: Name,
    /// The kind of policy.
    pub kind: PolicyKind,
    /// The name of the policy's module, and its params.
    pub choice: PolicyChoice,
    /// The bytes of the policy's component.
    pub component: Vec<u8>,
    /// The time and memory limits that the call had.
    pub bounds: PolicyLimits,
    /// The table that the policy was given.
    pub input: Input,
    /// The row that the policy was asked to explain, or `None` if it was asked to decide.
    pub explained: Option<usize>,
    /// What went wrong.
    pub cause: String,
    /// When the call was made.
    pub at: Timestamp,
}

/// The result of a replayed call that did not fail.
pub enum Replayed {
    /// The policy made a decision.
    Decided(Answer),
    /// The policy explained a row.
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
        Self {
            queue: monitor.queue.clone(),
            kind: monitor.kind,
            choice: monitor.choice.clone(),
            component: compiled.bytes.clone(),
            bounds: monitor.bounds,
            input,
            explained,
            cause: fault.cause,
            at,
        }
    }

    /// Parses the bytes of a saved file, which may begin with a byte order mark.
    pub fn parse(bytes: &[u8]) -> Result<Self, String> {
        let json = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(bytes);
        let file: File = serde_json::from_slice(json).map_err(|why| why.to_string())?;
        let input = Input {
            rows: file.rows,
            columns: parse_lists(file.columns)?,
            facts: parse_lists(file.facts)?,
            symbols: file.symbols,
        };
        if file.format > FORMAT {
            let format = file.format;
            return Err(format!("it has format {format}, and this release reads up to {FORMAT}"));
        }
        for (name, values) in &input.columns {
            if values.len() != input.rows {
                return Err(format!("the column `{name}` does not have {} rows", input.rows));
            }
        }
        Ok(Self {
            queue: file.queue,
            kind: file.kind.parse()?,
            choice: PolicyChoice { module: Module::named(&file.module), params: file.params },
            component: BASE64_STANDARD
                .decode(file.component_base64)
                .map_err(|why| format!("its component is damaged: {why}"))?,
            bounds: PolicyLimits {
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
            columns: format_lists(&self.input.columns),
            facts: format_lists(&self.input.facts),
            symbols: self.input.symbols.clone(),
            component_base64: BASE64_STANDARD.encode(&self.component),
        })?)
    }

    /// Writes the call to the monitor's fault directory, if there is such a directory. The input
    /// names users and labels, so only this account may read the file.
    pub(crate) fn save(&self, monitor: &Monitor) {
        let Some(dir) = monitor.fault_dir.as_deref() else { return };
        let name = format!("{}-{}-{:.8}-{}.json", self.queue, self.kind, monitor.digest, self.at.0);
        let path = dir.join(name);
        match self.write(dir, &path) {
            Ok(()) => monitor.record_fault_file(path),
            Err(error) => tracing::warn!("cannot save its input in {}: {error}", dir.display()),
        }
    }

    fn write(&self, dir: &Path, path: &Path) -> io::Result<()> {
        fs::create_dir_all(dir)?;
        cache::write_and_prune(path, MAX_FILES, &[&self.to_json()?])
    }

    /// Makes the call again. `compiled` may be the saved component, or a mended version of it.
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

/// The JSON of a saved call. Each list of numbers is a single string, with spaces between the
/// numbers, because JSON has no NaN or infinity.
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

fn format_lists(lists: &BTreeMap<String, Vec<f64>>) -> BTreeMap<String, String> {
    let mut texts = BTreeMap::new();
    for (name, list) in lists {
        let words: Vec<_> = list.iter().map(|number| format!("{number:?}")).collect();
        texts.insert(name.clone(), words.join(" "));
    }
    texts
}

fn parse_lists(texts: BTreeMap<String, String>) -> Result<BTreeMap<String, Vec<f64>>, String> {
    let mut lists = BTreeMap::new();
    for (name, text) in texts {
        let list: Result<Vec<f64>, _> = text.split_whitespace().map(str::parse).collect();
        let list = list.map_err(|why| format!("`{name}`: {why}"))?;
        lists.insert(name, list);
    }
    Ok(lists)
}

#[test]
fn every_number_is_read_back_exactly() {
    let list = vec![0.1 + 0.2, -0.0, 5e-324, 1.8e12, f64::MAX, f64::NEG_INFINITY, f64::NAN];
    let read = parse_lists(format_lists(&[("x".into(), list.clone())].into())).unwrap();
    let bits = |list: &[f64]| list.iter().map(|number| number.to_bits()).collect::<Vec<_>>();
    assert_eq!(bits(&read["x"]), bits(&list));
}
