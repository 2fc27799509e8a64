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
/// most. It exits with 1 if it finds an error, and with 0 if it finds only warnings.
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
enum Status {
    Ok,
    Skipped,
    Warning,
    Error,
}

#[derive(Serialize)]
struct Finding {
    check: &'static str,
    status: Status,
    text: String,
    remedy: Option<String>,
}

/// The findings of one check.
struct Check(&'static str, Vec<Finding>);

impl Check {
    fn new(name: &'static str) -> Self {
        Self(name, Vec::new())
    }

    fn add(&mut self, status: Status, text: String, remedy: Option<String>) {
        self.1.push(Finding { check: self.0, status, text, remedy });
    }

    fn warn(&mut self, text: impl Into<String>, remedy: impl Into<String>) {
        self.add(Status::Warning, text.into(), Some(remedy.into()));
    }

    fn fail(&mut self, text: impl Into<String>, remedy: impl Into<String>) {
        self.add(Status::Error, text.into(), Some(remedy.into()));
    }

    /// Ends it, with this word if it has found nothing wrong.
    fn or_ok(self, text: impl Into<String>) -> Vec<Finding> {
        self.or(Status::Ok, text.into())
    }

    /// The same for one that could not look.
    fn or_skipped(self, why: impl Into<String>) -> Vec<Finding> {
        self.or(Status::Skipped, why.into())
    }

    fn or(mut self, status: Status, text: String) -> Vec<Finding> {
        if self.1.is_empty() {
            self.add(status, text, None);
        }
        self.1
    }
}

fn lines(findings: &[Finding]) -> Vec<String> {
    let rows = findings.iter().flat_map(|Finding { check, status, text, remedy }| {
        let status = ["ok", "skipped", "WARNING", "ERROR"][*status as usize];
        let remedy =
            remedy.iter().map(|remedy| ["", "", &format!("-> {remedy}")].map(String::from));
        [[status, check, text].map(String::from)].into_iter().chain(remedy).map(Vec::from)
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
            files::configuration(&dir),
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
        Ok(findings.iter().any(|finding| finding.status == Status::Error).into())
    }
}
