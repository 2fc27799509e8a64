//! `capstan doctor`. It only looks, so it is safe beside running daemons.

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

/// The findings of one check.
struct Check(&'static str, Vec<Finding>);

impl Check {
    fn new(name: &'static str) -> Self {
        Self(name, Vec::new())
    }

    fn add(&mut self, verdict: Verdict, detail: String, remedy: Option<String>) {
        self.1.push(Finding { check: self.0, verdict, detail, remedy });
    }

    fn warn(&mut self, detail: impl Into<String>, remedy: impl Into<String>) {
        self.add(Verdict::Warning, detail.into(), Some(remedy.into()));
    }

    fn fail(&mut self, detail: impl Into<String>, remedy: impl Into<String>) {
        self.add(Verdict::Failed, detail.into(), Some(remedy.into()));
    }

    /// Ends it, with this word if it has found nothing wrong.
    fn or_ok(self, detail: impl Into<String>) -> Vec<Finding> {
        self.or(Verdict::Ok, detail.into())
    }

    /// The same for one that could not look.
    fn or_skipped(self, why: impl Into<String>) -> Vec<Finding> {
        self.or(Verdict::Skipped, why.into())
    }

    fn or(mut self, verdict: Verdict, detail: String) -> Vec<Finding> {
        if self.1.is_empty() {
            self.add(verdict, detail, None);
        }
        self.1
    }
}

fn lines(findings: &[Finding]) -> Vec<String> {
    let rows = findings.iter().flat_map(|Finding { check, verdict, detail, remedy }| {
        let verdict = ["ok", "skipped", "WARNING", "FAILED"][*verdict as usize];
        let remedy =
            remedy.iter().map(|remedy| ["", "", &format!("-> {remedy}")].map(String::from));
        [[verdict, check, detail].map(String::from)].into_iter().chain(remedy).map(Vec::from)
    });
    output::grid(rows.collect(), |_| false)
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
        if self.json { output::json(&findings) } else { output::say_all(lines(&findings)) }?;
        Ok(findings.iter().any(|finding| finding.verdict == Verdict::Failed).into())
    }
}
