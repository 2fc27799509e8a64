//! This module implements `capstan doctor`. The checks change nothing, so they are safe beside
//! running daemons.

mod connection;
mod files;
mod host;

use std::path::PathBuf;

use anyhow::Result;
use capstan_api::ClusterDir;
use clap::Args;
use serde::Serialize;

use crate::output;

/// Check this host, and say how to mend what is wrong
///
/// It looks at DIR and its permissions, the way to the controller, certificates, the clock, the
/// agent, cgroups, GPUs and policies, and changes nothing. Run it as the daemons' account to see the
/// most. It exits with 1 if a check fails, and with 0 if there are only warnings.
#[derive(Args)]
pub(crate) struct Doctor {
    /// The cluster's directory [default: $CB_ENVDIR, or ~/.local/state/capstan]
    #[arg(long)]
    dir: Option<PathBuf>,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
enum Verdict {
    Ok,
    Skipped,
    Warning,
    Failed,
}

#[derive(Serialize)]
struct Finding {
    check: &'static str,
    verdict: Verdict,
    detail: String,
    remedy: Option<String>,
}

/// One check in progress, with what it has found so far.
struct Check {
    name: &'static str,
    findings: Vec<Finding>,
}

impl Check {
    fn new(name: &'static str) -> Self {
        Self { name, findings: Vec::new() }
    }

    fn add(&mut self, verdict: Verdict, detail: String, remedy: Option<String>) {
        self.findings.push(Finding { check: self.name, verdict, detail, remedy });
    }

    fn warn(&mut self, detail: impl Into<String>, remedy: impl Into<String>) {
        self.add(Verdict::Warning, detail.into(), Some(remedy.into()));
    }

    fn fail(&mut self, detail: impl Into<String>, remedy: impl Into<String>) {
        self.add(Verdict::Failed, detail.into(), Some(remedy.into()));
    }

    /// Ends the check. If it found nothing wrong, it passes with this detail.
    fn or_ok(self, detail: impl Into<String>) -> Vec<Finding> {
        self.or(Verdict::Ok, detail.into())
    }

    /// Ends a check that could not be made. If it found nothing wrong, it is skipped for this
    /// reason.
    fn or_skipped(self, why: impl Into<String>) -> Vec<Finding> {
        self.or(Verdict::Skipped, why.into())
    }

    fn or(mut self, verdict: Verdict, detail: String) -> Vec<Finding> {
        if self.findings.is_empty() {
            self.add(verdict, detail, None);
        }
        self.findings
    }
}

fn lines(findings: &[Finding]) -> Vec<String> {
    let mut rows = Vec::new();
    for Finding { check, verdict, detail, remedy } in findings {
        let verdict = match verdict {
            Verdict::Ok => "ok",
            Verdict::Skipped => "skipped",
            Verdict::Warning => "WARNING",
            Verdict::Failed => "FAILED",
        };
        rows.push(vec![verdict.to_owned(), check.to_string(), detail.clone()]);
        if let Some(remedy) = remedy {
            rows.push(vec![String::new(), String::new(), format!("-> {remedy}")]);
        }
    }
    output::grid(rows, |_| false)
}

impl Doctor {
    pub(crate) async fn run(self) -> Result<u8> {
        let dir = ClusterDir::find(self.dir)?;
        let (reaching, cluster) = connection::reach(&dir).await;
        let cluster = cluster.as_ref();
        let checks = [
            files::directory(&dir),
            files::permissions(&dir),
            files::configuration(&dir, cluster),
            reaching,
            connection::certificates(&dir, cluster),
            connection::clock(cluster),
            host::agent(&dir, cluster),
            host::cgroups(cluster),
            host::gpus(cluster),
            connection::policies(cluster),
        ];
        let findings: Vec<_> = checks.into_iter().flatten().collect();
        if self.json {
            output::json(&findings)?;
        } else {
            output::print_lines(lines(&findings))?;
        }
        Ok(findings.iter().any(|finding| finding.verdict == Verdict::Failed).into())
    }
}
