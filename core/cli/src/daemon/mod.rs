//! This module has the commands that run a cluster: `server`, `agent`, and `up`, which is both.

mod links;
mod log;
mod up;

use std::{io, path::PathBuf, time::Duration};

use anyhow::{Result, bail};
use capstan_agent::Probe;
use capstan_api::ClusterDir;
use capstan_config::Config;
use capstan_model::{Name, names};
use capstan_server::{ControllerIdentity, Error, Locked, Mode};
use clap::Args;
use nix::sys::signal::Signal;
use tokio::signal::unix::{self, SignalKind};
use tracing::level_filters::LevelFilter;

pub(crate) use log::Log;
pub(crate) use up::Up;

#[derive(Args)]
struct DaemonArgs {
    /// The directory of the configuration, state and socket [default: $CB_ENVDIR, or ~/.local/state/capstan]
    #[arg(long)]
    dir: Option<PathBuf>,
    #[command(flatten)]
    log: Log,
}

/// Run the controller in the foreground
///
/// It applies DIR/cb.yaml on its first start, and afterwards resumes the configuration that it last
/// accepted. Jobs run on while it is stopped. With a PostgreSQL `store`, it stands by while
/// another is in charge.
#[derive(Args)]
pub(crate) struct Server {
    #[command(flatten)]
    daemon: DaemonArgs,
    /// With PostgreSQL: which of the first three hosts of cb.yaml this is [default: this machine's entry]
    #[arg(long, value_name = "HOST")]
    name: Option<String>,
    /// With PostgreSQL: how other hosts reach this one, if not by that name
    #[arg(long, value_name = "HOST[:PORT]")]
    address: Option<String>,
}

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

impl DaemonArgs {
    /// Prepares this process to be a daemon, and returns the cluster's directory.
    fn prepare(&self, default_level: LevelFilter) -> Result<ClusterDir> {
        capstan_api::open_files::raise_limit();
        self.log.start(default_level)?;
        Ok(ClusterDir::find(self.dir.clone())?)
    }
}

/// The signals that ask a daemon to stop. They are caught from the moment that this value is made.
struct StopSignals([unix::Signal; 3]);

impl StopSignals {
    fn catch() -> io::Result<Self> {
        // Under nohup, SIGHUP must stay ignored, so SIGTERM is caught a second time in its place.
        let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
        let ignored = status
            .lines()
            .find_map(|line| u64::from_str_radix(line.strip_prefix("SigIgn:")?.trim(), 16).ok());
        let hangup = if ignored.is_some_and(|mask| mask & 1 == 1) {
            SignalKind::terminate()
        } else {
            SignalKind::hangup()
        };
        Ok(Self([
            unix::signal(SignalKind::terminate())?,
            unix::signal(SignalKind::interrupt())?,
            unix::signal(hangup)?,
        ]))
    }

    async fn next(&mut self) -> Signal {
        let [terminate, interrupt, hangup] = &mut self.0;
        tokio::select! {
            biased;
            _ = terminate.recv() => Signal::SIGTERM,
            _ = interrupt.recv() => Signal::SIGINT,
            _ = hangup.recv() => Signal::SIGHUP,
        }
    }
}

/// Chooses the host of cb.yaml that this machine acts as: its own entry, or else the first host
/// that has slots.
fn local_host(config: &Config) -> Name {
    let own = capstan_api::host_name();
    let hosts = &config.cluster.hosts;
    config
        .cluster
        .host_of_machine(&own)
        .or_else(|| hosts.iter().find(|host| host.has_slots()))
        .or(hosts.first())
        .map_or(own.into(), |host| host.name.clone())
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

/// Takes the controller's lock on a directory, and renews the links in `DIR/bin`.
fn lock_controller(dir: &ClusterDir, tools: &[String]) -> Result<Locked> {
    if dir.credentials().exists() {
        bail!(
            "{} belongs to an agent that has joined a controller elsewhere; give another --dir",
            dir.path().display()
        );
    }
    let locked = Locked::open(dir.clone())?;
    links::fill(dir, tools).map(|()| locked)
}

impl Server {
    pub(crate) fn run(self, tools: &[String]) -> Result<u8> {
        self.daemon.log.end(self.serve(tools))
    }

    /// Runs the controller, term after term. Each term as leader has a runtime of its own, so that
    /// stepping down closes every listener and connection.
    fn serve(self, tools: &[String]) -> Result<u8> {
        let dir = self.daemon.prepare(LevelFilter::INFO)?;
        let identity =
            ControllerIdentity { host: self.name.map(Name::from), address: self.address };
        let locked = lock_controller(&dir, tools)?;
        // The signals stay caught from one term to the next, so that no signal is lost in between.
        let mut caught = None;
        let mut term = async || {
            let stop = match &mut caught {
                Some(stop) => stop,
                first => first.insert(StopSignals::catch()?),
            };
            let serve = async {
                let server = locked.start(Mode::Server, &identity).await?;
                crate::lsf::keep_files(&dir, Some(server.configs())).await;
                tracing::info!("the controller is serving {}", dir.path().display());
                Err(server.failure().await.into())
            };
            tokio::select! {
                biased;
                _ = stop.next() => Ok(0),
                failure = serve => failure,
            }
        };
        loop {
            match crate::block_on(crate::workers(), term()) {
                Err(error) if matches!(error.downcast_ref(), Some(Error::SteppedDown(_))) => {
                    tracing::warn!("{error}")
                }
                result => return result,
            }
            // If the fault lies with this host, the pause lets another candidate take over first.
            std::thread::sleep(Duration::from_millis(500));
        }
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
            crate::lsf::keep_files(&dir, None).await;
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
