//! This module implements `capstan doctor`. The checks change nothing, so they are safe beside
//! running daemons.

mod connection;
mod files;
mod finding;
mod host;

use std::path::PathBuf;

use anyhow::Result;
use capstan_api::ClusterDir;
use capstan_cli_kit::output;
use clap::Args;

use finding::{Finding, Verdict};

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
