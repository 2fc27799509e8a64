//! Vets a policy with no cluster: the promises of the contract, and what it costs.

mod checker;
mod samples;

use std::sync::Arc;

use capstan_config::PolicyChoice;
use capstan_model::PolicyKind;
use serde::Serialize;

use crate::{Bounds, Compiled, Monitor, contract::PACKAGE, trial::Trial};
use checker::Checker;

/// How a check went.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Verdict {
    /// Nothing is wrong.
    Ok,
    /// It will work, but may not on a larger cluster or for ever.
    Warning,
    /// It breaks the contract.
    Failed,
}

/// What one check found.
#[derive(Debug, Clone, Serialize)]
pub struct Finding {
    /// The kind that was checked, or `None` for the component as a whole.
    pub kind: Option<&'static str>,
    /// What was checked.
    pub check: &'static str,
    /// How it went.
    pub verdict: Verdict,
    /// What was seen.
    pub detail: String,
}

/// What was seen, or else the verdict and why.
type Outcome = Result<String, (Verdict, String)>;

fn failed(why: impl ToString) -> (Verdict, String) {
    (Verdict::Failed, why.to_string())
}

fn finding(kind: Option<PolicyKind>, check: &'static str, outcome: Outcome) -> Finding {
    let (verdict, detail) = outcome.map_or_else(|found| found, |detail| (Verdict::Ok, detail));
    Finding { kind: kind.map(PolicyKind::key), check, verdict, detail }
}

fn listed(names: &[impl AsRef<str>]) -> String {
    let names: Vec<_> = names.iter().map(AsRef::as_ref).collect();
    if names.is_empty() { "none".into() } else { names.join(", ") }
}

/// Checks the component as a whole, and then each of `kinds`, or else each kind that it exports.
pub fn check(
    compiled: &Arc<Compiled>,
    kinds: &[PolicyKind],
    choice: &PolicyChoice,
    bounds: Bounds,
) -> Vec<Finding> {
    let exported = compiled.kinds();
    let interfaces = match exported.is_empty() {
        true => Err(failed(compiled.lacks(PolicyKind::Priority))),
        false => Ok(listed(&exported.iter().map(|kind| kind.interface()).collect::<Vec<_>>())),
    };
    let (mut own, wasi): (Vec<_>, Vec<_>) =
        compiled.imports().into_iter().partition(|name| name.starts_with(PACKAGE));
    own.extend((!wasi.is_empty()).then(|| format!("{} of WASI, which is empty here", wasi.len())));
    let mut findings =
        vec![finding(None, "interfaces", interfaces), finding(None, "imports", Ok(listed(&own)))];
    for &kind in if kinds.is_empty() { &exported } else { kinds } {
        let monitor =
            Monitor::new("check".into(), kind, choice.clone(), compiled.digest.clone(), bounds);
        let mut note = |check, outcome| findings.push(finding(Some(kind), check, outcome));
        match Trial::new(compiled.clone(), monitor) {
            Ok(trial) => Checker(trial).run(&mut note),
            Err(fault) => note("configure", Err(failed(fault))),
        }
    }
    findings
}
