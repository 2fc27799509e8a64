//! This module collects the findings of a check, each with its remedy.

use std::path::Path;

use serde::Serialize;

#[derive(Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum Verdict {
    Ok,
    Skipped,
    Warning,
    Failed,
}

#[derive(Serialize)]
pub(super) struct Finding {
    pub(super) check: &'static str,
    pub(super) verdict: Verdict,
    pub(super) detail: String,
    pub(super) remedy: Option<String>,
}

/// One check in progress, with what it has found so far.
pub(super) struct Check {
    name: &'static str,
    pub(super) findings: Vec<Finding>,
}

impl Check {
    pub(super) fn new(name: &'static str) -> Self {
        Self { name, findings: Vec::new() }
    }

    fn add(&mut self, verdict: Verdict, detail: String, remedy: Option<String>) {
        self.findings.push(Finding { check: self.name, verdict, detail, remedy });
    }

    pub(super) fn warn(&mut self, detail: impl Into<String>, remedy: impl Into<String>) {
        self.add(Verdict::Warning, detail.into(), Some(remedy.into()));
    }

    pub(super) fn fail(&mut self, detail: impl Into<String>, remedy: impl Into<String>) {
        self.add(Verdict::Failed, detail.into(), Some(remedy.into()));
    }

    /// Ends the check. If it found nothing wrong, it passes with this detail.
    pub(super) fn or_ok(self, detail: impl Into<String>) -> Vec<Finding> {
        self.or(Verdict::Ok, detail.into())
    }

    /// Ends a check that could not be made. If it found nothing wrong, it is skipped for this
    /// reason.
    pub(super) fn or_skipped(self, why: impl Into<String>) -> Vec<Finding> {
        self.or(Verdict::Skipped, why.into())
    }

    fn or(mut self, verdict: Verdict, detail: String) -> Vec<Finding> {
        if self.findings.is_empty() {
            self.add(verdict, detail, None);
        }
        self.findings
    }
}

/// Quotes a path for the shell command in a remedy.
pub(super) fn quoted(path: &Path) -> String {
    let text = path.to_string_lossy();
    shlex::try_quote(&text).map_or(text.to_string(), String::from)
}
