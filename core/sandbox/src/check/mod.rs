//! Checks, without a cluster, that a policy keeps to the contract, and measures what it costs.

mod checker;
mod samples;

use std::sync::Arc;

use capstan_config::PolicyChoice;
use capstan_model::PolicyKind;
use serde::Serialize;

use crate::{Compiled, Monitor, PolicyLimits, contract::PACKAGE, trial::Trial};
use checker::Checker;

/// The result of a check.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Verdict {
    /// Nothing is wrong.
    Ok,
    /// The policy works, but may fail on a larger cluster or after running for a long time.
    Warning,
    /// The policy breaks the contract.
    Failed,
}

/// What a check found.
#[derive(Debug, Clone, Serialize)]
pub struct Finding {
    /// The kind of policy that was checked, or `None` for the component as a whole.
    pub kind: Option<&'static str>,
    /// The name of the check.
    pub check: &'static str,
    /// Whether the check passed.
    pub verdict: Verdict,
    /// What the check saw, in words.
    pub detail: String,
}

impl Finding {
    fn new(kind: Option<PolicyKind>, check: &'static str, outcome: Outcome) -> Self {
        let (verdict, detail) = match outcome {
            Ok(detail) => (Verdict::Ok, detail),
            Err(Problem { verdict, detail }) => (verdict, detail),
        };
        Self { kind: kind.map(PolicyKind::key), check, verdict, detail }
    }
}

/// What a check saw if it passed, or else the problem that it found.
type Outcome = Result<String, Problem>;

/// A warning or a failure.
struct Problem {
    verdict: Verdict,
    detail: String,
}

impl Problem {
    fn failure(detail: impl ToString) -> Self {
        Self { verdict: Verdict::Failed, detail: detail.to_string() }
    }

    fn warning(detail: impl ToString) -> Self {
        Self { verdict: Verdict::Warning, detail: detail.to_string() }
    }
}

/// Checks the component as a whole, and then as a policy of each of `kinds`. If `kinds` is empty,
/// every kind that the component exports is checked.
pub fn check(
    compiled: &Arc<Compiled>,
    kinds: &[PolicyKind],
    choice: &PolicyChoice,
    bounds: PolicyLimits,
) -> Vec<Finding> {
    let mut findings = vec![
        Finding::new(None, "interfaces", check_interfaces(compiled)),
        Finding::new(None, "imports", Ok(describe_imports(compiled))),
    ];
    let kinds = if kinds.is_empty() { compiled.kinds() } else { kinds.to_vec() };
    for kind in kinds {
        let monitor =
            Monitor::new("check".into(), kind, choice.clone(), compiled.digest.clone(), bounds);
        let outcomes = match Trial::new(compiled.clone(), monitor) {
            Ok(trial) => Checker::new(trial).run(),
            Err(fault) => vec![("configure", Err(Problem::failure(fault)))],
        };
        for (check, outcome) in outcomes {
            findings.push(Finding::new(Some(kind), check, outcome));
        }
    }
    findings
}

fn check_interfaces(compiled: &Compiled) -> Outcome {
    let interfaces: Vec<_> = compiled.kinds().into_iter().map(PolicyKind::interface).collect();
    if interfaces.is_empty() {
        return Err(Problem::failure(compiled.missing_interface_message(PolicyKind::Priority)));
    }
    Ok(list_or_none(&interfaces))
}

/// Names the imports from Capstan's contract, and only counts the many imports from WASI.
fn describe_imports(compiled: &Compiled) -> String {
    let (mut shown, wasi): (Vec<_>, Vec<_>) =
        compiled.imports().into_iter().partition(|name| name.starts_with(PACKAGE));
    if !wasi.is_empty() {
        shown.push(format!("{} of WASI, which is empty here", wasi.len()));
    }
    list_or_none(&shown)
}

fn list_or_none(names: &[impl AsRef<str>]) -> String {
    let names: Vec<_> = names.iter().map(AsRef::as_ref).collect();
    if names.is_empty() { "none".into() } else { names.join(", ") }
}
