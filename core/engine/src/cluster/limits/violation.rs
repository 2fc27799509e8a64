//! A limit that a job would exceed, in words for its owner and under Slurm's name for the reason.

use std::time::Duration;

use capstan_model::{
    Size,
    accounting::{Scope, measure},
    format_duration,
};

use super::{
    LimitHolder, holders_of,
    rules::{Limit, unit_of},
};
use crate::cluster::ResolvedRequest;

/// A limit of an association, a QOS or a queue's `runlimit` that a job would exceed.
#[derive(Debug, Clone)]
pub(crate) struct LimitViolation {
    /// The message, which starts with Slurm's name for the reason.
    pub(crate) text: String,
    /// Whose jobs' ends would help. That is nobody's if the job exceeds the limit by itself.
    holder: LimitHolder,
}

impl LimitViolation {
    pub(super) fn new(text: String, holder: LimitHolder) -> Self {
        Self { text, holder }
    }

    /// The violation, if a job that needs `needed` on top of `held` would exceed the limit.
    pub(super) fn of(limit: &Limit, held: u64, needed: u64) -> Option<Self> {
        if !limit.is_exceeded(held, needed) {
            return None;
        }
        let show = |amount: u64| match &*limit.measure {
            measure::WALL => format_duration(Duration::from_millis(amount)),
            measure::MEMORY => Size(amount).to_string(),
            other => (amount as f64 / unit_of(other) as f64).to_string(),
        };
        let field = limit.scope.field(&limit.measure);
        let mut text = format!("{}: {field}", reason_code(limit));
        if field.contains("TRES") {
            text += &format!(" {}", limit.measure);
        }
        text += &format!(" of {} is {}; ", limit.level, show(limit.allowance()));
        if limit.counter.is_some() {
            text += &format!("{} in use, and ", show(held));
        }
        text += &format!("it needs {}", show(needed));
        let holder = match limit.counter {
            Some(counter) if needed <= limit.allowance() => LimitHolder::Counter(counter),
            _ => LimitHolder::Nobody,
        };
        Some(Self::new(text, holder))
    }

    /// Whether a started job with this request is one of those that the blocked job waits for.
    pub(crate) fn counts(&self, other: &ResolvedRequest) -> bool {
        holders_of(other).any(|holder| holder == self.holder)
    }
}

/// The messages of all these violations in one line, or `None` if there are none.
pub(crate) fn describe(violations: Vec<LimitViolation>) -> Option<String> {
    if violations.is_empty() {
        return None;
    }
    let texts: Vec<_> = violations.into_iter().map(|violation| violation.text).collect();
    Some(texts.join("; "))
}

/// Slurm's name for the pending reason, such as `QOSGrpCpuLimit`. Slurm's names are irregular, and
/// scripts match on them, so the irregularities are copied.
fn reason_code(limit: &Limit) -> String {
    let what = match (&*limit.measure, limit.scope) {
        (measure::WALL, _) => "WallDuration",
        (measure::JOBS, Scope::Account) => return "MaxJobsPerAccount".into(),
        (measure::JOBS, _) => "Jobs",
        (measure::SUBMITTED, Scope::Account) => return "MaxSubmitJobsPerAccount".into(),
        (measure::SUBMITTED, Scope::Group) => "SubmitJobs",
        (measure::SUBMITTED, _) => "SubmitJob",
        (measure::CPU, _) => "Cpu",
        (measure::MEMORY, Scope::Job | Scope::User | Scope::Account) if limit.is_of_qos => "Memory",
        (measure::MEMORY, _) => "Mem",
        (name, _) if name.starts_with("gres/") => "GRES",
        _ => "License",
    };
    let level = if limit.is_of_qos { "QOS" } else { "Assoc" };
    let suffix = match (what, limit.scope) {
        ("GRES" | "License" | "Memory", _) | ("Mem", Scope::Job) => "",
        _ => "Limit",
    };
    match limit.scope {
        Scope::Group => format!("{level}Grp{what}{suffix}"),
        Scope::Job => format!("{level}Max{what}PerJob{suffix}"),
        Scope::User if limit.is_of_qos => format!("QOSMax{what}PerUser{suffix}"),
        Scope::User => format!("AssocMax{what}Limit"),
        Scope::Account => format!("Max{what}PerAccount"),
    }
}
