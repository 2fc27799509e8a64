//! This module implements `capstan agent`, which runs one host's agent.

use std::io;

use anyhow::{Result, bail};
use capstan_agent::Probe;
use capstan_api::ClusterDir;
use capstan_model::names;
use clap::Args;
use tracing::level_filters::LevelFilter;

use super::{
    links,
    startup::{DaemonArgs, local_host},
    stop::StopSignals,
};
use crate::commands::lsf::keep_files;

/// Run this host's agent in the foreground
///
/// In the controller's own DIR it needs no token. Jobs run on while it is stopped.
#[derive(Args)]
pub(crate) struct Agent {
    #[command(flatten)]
    daemon: DaemonArgs,
    /// The host of cb.yaml to act as [default: the token's, or this machine's entry]
    #[arg(long, value_name = "HOST")]
    name: Option<String>,
    /// Join a controller elsewhere with a token from `csadmin invite`, or - to read one from
    /// standard input. Later starts in the same DIR need none
    #[arg(long, value_name = "TOKEN")]
    join: Option<String>,
    /// Exit once it has joined, for a host whose agent systemd is to start
    #[arg(long, requires = "join")]
    only_join: bool,
}

/// Chooses the host of an agent that was given no `--name`. While cb.yaml is broken or missing, the
/// agent acts as the same host as before.
fn default_host(dir: &ClusterDir) -> Result<String> {
    let text = std::fs::read(dir.config()).ok();
    if let Some(Ok((config, _))) = text.as_deref().map(capstan_config::parse) {
        return Ok(local_host(&config).to_string());
    }
    let earlier = std::fs::read_dir(dir.agents()).into_iter().flatten().flatten();
    match (&earlier.map(|entry| entry.file_name()).collect::<Vec<_>>()[..], text) {
        ([only], _) => Ok(only.to_string_lossy().into()),
        (_, None) => Ok(capstan_api::host_name()),
        _ => bail!(
            "{} has mistakes, so it cannot say which host this is; give --name",
            dir.config().display()
        ),
    }
}

impl Agent {
    pub(crate) async fn run(self, tools: &[String]) -> Result<u8> {
        self.daemon.log.end(self.serve(tools).await)
    }

    async fn serve(self, tools: &[String]) -> Result<u8> {
        let dir = self.daemon.prepare(LevelFilter::INFO)?;
        if let Some(token) = self.join {
            if dir.state().exists() {
                bail!(
                    "{} is a controller's directory, where an agent needs no token",
                    dir.path().display()
                );
            }
            let token = if token == "-" { io::read_to_string(io::stdin())? } else { token };
            capstan_agent::join(&dir, &token).await?;
            if self.only_join {
                tracing::info!("this host has joined, and its agent can be started");
                return Ok(0);
            }
        }
        let credentials = capstan_agent::credentials(&dir)?;
        let mut stop = StopSignals::catch()?;
        let certified = credentials.as_ref().map(|credentials| credentials.host.clone());
        let host = match self.name.or(certified) {
            Some(host) => host,
            None => default_host(&dir)?,
        };
        anyhow::ensure!(
            names::is_plain(&host),
            "`{host}` cannot name a host: {}",
            names::PLAIN_HINT
        );
        if credentials.is_some() {
            links::fill(&dir, tools)?;
            keep_files(&dir, None).await;
        }
        let mut agent = capstan_agent::Agent::new(dir, host, credentials, Probe::start())?;
        let result = tokio::select! {
            error = agent.run() => Err(error.into()),
            _ = stop.next() => Ok(0),
        };
        agent.close().await;
        result
    }
}
