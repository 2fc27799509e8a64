//! The controller: the shell that joins the engine to the store, the sandbox and the network.
//!
//! One thread owns the engine and the store (`controller`). Everything else is a tokio task that
//! sends it work, and hears back once that work is durable.

mod agents;
mod controller;
mod history;
mod launch;
mod listener;
mod mail;
mod pace;
mod reconfigure;
mod requests;
mod service;
mod setup;
mod tasks;
mod variables;

use std::{io, path::PathBuf, sync::Arc, time::Duration};

use capstan_api::{ClusterDir, socket};
use capstan_config::Config;
use capstan_model::Name;
use capstan_sandbox::Sandbox;
use capstan_store::Store;
use tokio::sync::{Mutex, oneshot, watch};

use controller::{Controller, Handle};
use listener::Listener;
use service::Service;
use setup::Setup;
pub use setup::{Findings, check_file, look_up_groups, read_files, read_module};

/// Why a controller could not start, or had to stop.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The configuration cannot be used.
    #[error("{}", .0.errors.join("\n"))]
    Config(Findings),
    /// The store cannot be used.
    #[error(transparent)]
    Store(#[from] capstan_store::Error),
    /// Policies cannot be run.
    #[error(transparent)]
    Sandbox(#[from] capstan_sandbox::StartError),
    /// A file or socket cannot be made.
    #[error("cannot make {0}: {1}")]
    File(PathBuf, io::Error),
    /// Other hosts cannot be listened for.
    #[error("{0}")]
    Listen(String),
    /// The controller's thread could not start, or has gone.
    #[error("the controller has stopped")]
    Stopped,
}

/// How a controller was started.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Mode {
    /// By `capstan up`: it applies cb.yaml, and its account may submit even as root.
    Up,
    /// By `capstan server`: it resumes the configuration that was last accepted.
    Server,
}

/// A cluster's directory, whose controller has not started yet. No other can while this is held.
pub struct Locked {
    dir: ClusterDir,
    store: Store,
}

/// A running controller.
pub struct Server {
    service: Service,
    stopped: Mutex<oneshot::Receiver<Error>>,
}

impl Locked {
    /// Makes the directory if need be, and opens its store.
    pub fn open(dir: ClusterDir) -> Result<Self, Error> {
        ClusterDir::make_public(dir.path())
            .map_err(|error| Error::File(dir.path().into(), error))?;
        Ok(Self { store: Store::open(&dir.state())?, dir })
    }

    /// Starts the controller, and serves its socket on the current tokio runtime.
    pub async fn start(self, mode: Mode) -> Result<Server, Error> {
        let Self { dir, mut store } = self;
        let sandbox =
            Arc::new(Sandbox::new(Some(dir.state().join("compiled")))?.saving_faults(dir.faults()));
        let setup = tokio::task::block_in_place(|| Setup::at_start(&dir, &store, &sandbox, mode))?;
        let tcp = Listener::bind(setup.config.cluster.listen).map_err(Error::Listen)?;
        let user = capstan_api::peer::user(nix::unistd::geteuid().as_raw(), 0).await.name;
        // A module that no longer loads has no digest, and what was accepted must stay as it is.
        if setup.findings.errors.is_empty() {
            store.put_config(
                &setup.files,
                &history::provenance(user, "start".into(), &setup.monitors, capstan_api::now()),
            )?;
        }
        store.commit()?;
        let (handle, configs, stopped) = Controller::spawn(store, sandbox.clone(), setup, mode)?;

        let unix =
            socket::listen(&dir.socket(), 0o666).and_then(tokio::net::UnixListener::from_std);
        let unix = unix.map_err(|error| Error::File(dir.socket(), error))?;
        let service = Service {
            handle,
            dir,
            sandbox,
            configs,
            listener: Arc::new(Mutex::new(Listener::default())),
        };
        service.listener.lock().await.serve(tcp, &service).await.map_err(Error::Listen)?;
        tokio::spawn(listener::serve_socket(unix, service.clone()));
        tokio::spawn(service.clone().follow_system_groups());
        Ok(Server { service, stopped: Mutex::new(stopped) })
    }
}

impl Server {
    /// The configuration in force, and each that follows it.
    pub fn configs(&self) -> watch::Receiver<Arc<Config>> {
        self.service.configs.clone()
    }

    /// Waits until these hosts are up.
    pub async fn await_hosts(&self, hosts: Vec<Name>) -> Result<(), Error> {
        self.service
            .handle
            .until(move |engine| hosts.iter().all(|host| engine.supervisor(host).is_some()))
            .await
    }

    /// The hosts that have jobs.
    pub async fn busy_hosts(&self) -> Result<Vec<Name>, Error> {
        let hosts = self
            .service
            .handle
            .call(|controller| Ok(controller.engine.hosts()))
            .await
            .map_err(|_| Error::Stopped)?;
        Ok(hosts
            .into_iter()
            .filter(|host| host.counts.started() > 0)
            .map(|host| host.config.name)
            .collect())
    }

    /// Ends the jobs that run, and starts no more. Those that outlast `grace` are killed outright.
    pub async fn wind_down(&self, grace: Duration) -> Result<(), Error> {
        let count = |controller: &mut Controller| {
            Ok(controller
                .engine
                .live_jobs(None)
                .filter(|job| job.run().is_some_and(|run| !run.is_draining()))
                .count())
        };
        if let Ok(running @ 1..) = self.service.handle.call(count).await {
            tracing::warn!("shutting down; running jobs that are ended: {running}");
        }
        for hurried in [false, true] {
            let handle: &Handle = &self.service.handle;
            handle.post(move |controller| controller.engine.wind_down(hurried, controller.now));
            let emptied = handle.until(|engine| !engine.has_reachable_jobs());
            if let Ok(result) =
                tokio::time::timeout(if hurried { 10 * grace } else { grace }, emptied).await
            {
                return result;
            }
        }
        tracing::warn!("some jobs have processes that even KILL has not ended");
        Ok(())
    }

    /// Waits until the controller can go on no longer.
    pub async fn failure(&self) -> Error {
        (&mut *self.stopped.lock().await).await.unwrap_or(Error::Stopped)
    }
}
