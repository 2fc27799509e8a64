//! This module implements `capstan server`, which runs the controller.

use std::time::Duration;

use anyhow::Result;
use capstan_model::Name;
use capstan_server::{ControllerIdentity, Error, Mode};
use clap::Args;
use tracing::level_filters::LevelFilter;

use super::{
    startup::{DaemonArgs, lock_controller},
    stop::StopSignals,
};
use crate::{
    commands::lsf::keep_files,
    runtime::{block_on, workers},
};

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
                keep_files(&dir, Some(server.configs())).await;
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
            match block_on(workers(), term()) {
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
