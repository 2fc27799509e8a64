//! This module has the options and the start-up steps that the daemons share.

use std::path::PathBuf;

use anyhow::{Result, bail};
use capstan_api::ClusterDir;
use capstan_config::Config;
use capstan_model::Name;
use capstan_server::Locked;
use clap::Args;
use tracing::level_filters::LevelFilter;

use super::{links, log::Log};

#[derive(Args)]
pub(super) struct DaemonArgs {
    /// The directory of the configuration, state and socket [default: $CB_ENVDIR, or ~/.local/state/capstan]
    #[arg(long)]
    dir: Option<PathBuf>,
    #[command(flatten)]
    pub(super) log: Log,
}

impl DaemonArgs {
    /// Prepares this process to be a daemon, and returns the cluster's directory.
    pub(super) fn prepare(&self, default_level: LevelFilter) -> Result<ClusterDir> {
        capstan_api::open_files::raise_limit();
        self.log.start(default_level)?;
        Ok(ClusterDir::find(self.dir.clone())?)
    }
}

/// Chooses the host of cb.yaml that this machine acts as: its own entry, or else the first host
/// that has slots.
pub(super) fn local_host(config: &Config) -> Name {
    let own = capstan_api::host_name();
    let hosts = &config.cluster.hosts;
    config
        .cluster
        .host_of_machine(&own)
        .or_else(|| hosts.iter().find(|host| host.has_slots()))
        .or(hosts.first())
        .map_or(own.into(), |host| host.name.clone())
}

/// Takes the controller's lock on a directory, and renews the links in `DIR/bin`.
pub(super) fn lock_controller(dir: &ClusterDir, tools: &[String]) -> Result<Locked> {
    if dir.credentials().exists() {
        bail!(
            "{} belongs to an agent that has joined a controller elsewhere; give another --dir",
            dir.path().display()
        );
    }
    let locked = Locked::open(dir.clone())?;
    links::fill(dir, tools).map(|()| locked)
}
