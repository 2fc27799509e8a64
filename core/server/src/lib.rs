//! The controller: the shell that joins the engine to the store, the sandbox and the network.
//!
//! One thread owns the engine and the store (`controller`). Everything else is a tokio task that
//! sends it work, and hears back once that work is durable.

mod agents;
mod certificates;
mod controller;
mod downlink;
mod files;
mod history;
mod launch;
mod listener;
mod location;
mod mail;
mod metrics;
mod pace;
mod reconfigure;
mod requests;
mod retention;
mod service;
mod setup;
mod standby;
mod system_groups;
mod tasks;
mod variables;

use std::{
    io,
    path::PathBuf,
    sync::{Arc, OnceLock},
    time::Duration,
};

use capstan_api::{
    ClusterDir,
    rate_limit::{Limits, RateLimiter},
    socket,
};
use capstan_config::Config;
use capstan_model::Name;
use capstan_sandbox::Sandbox;
use capstan_store::{Lock, Store, Term};
use tokio::sync::{Mutex, oneshot, watch};

use controller::{Controller, Handle};
pub use files::{has_password, read_files, read_module, write_files};
use listener::Bound;
pub use location::Location;
use service::Service;
use setup::Setup;
pub use setup::{Findings, check_file};
pub use system_groups::look_up_groups;

/// Why a controller could not start, or had to stop.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The configuration cannot be used.
    #[error("{0}")]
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
    /// A port cannot be listened on.
    #[error("{0}")]
    Listen(String),
    /// Its keys or certificates cannot be made.
    #[error(transparent)]
    Tls(#[from] capstan_api::tls::Error),
    /// The host is not one of the first three, which are listed.
    #[error(
        "host `{0}` is not a master candidate; give --name with one of the first three hosts of cb.yaml: {1}"
    )]
    NoCandidate(Name, String),
    /// The directory has a SQLite store, and names an empty PostgreSQL database.
    #[error("the cluster of {0} is still in SQLite; `csadmin migrate` moves it to PostgreSQL")]
    NotMigrated(PathBuf),
    /// The database is empty, and the state directory has been part of a cluster.
    #[error(
        "{0} is empty, and this host's cluster is elsewhere; mend `store`, or run `csadmin restore`, or remove {1} to begin a new one"
    )]
    Strayed(String, PathBuf),
    /// It is no longer in charge of its PostgreSQL database, and may stand by again.
    #[error("this controller has stepped down, because {0}")]
    SteppedDown(capstan_store::Error),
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

/// Who a controller is among the master candidates.
#[derive(Debug, Clone, Default)]
pub struct ControllerIdentity {
    /// Its host; by default this machine's entry.
    pub host: Option<Name>,
    /// How others reach it, if not by that name.
    pub address: Option<String>,
}

impl ControllerIdentity {
    fn candidate(&self, config: &Config, mode: Mode) -> Result<Name, Error> {
        let own = capstan_api::host_name();
        let entry = || config.cluster.host_of_machine(&own).map(|host| host.name.clone());
        let host = self.host.clone().or_else(entry).unwrap_or(own.as_str().into());
        let all: Vec<_> = config.cluster.candidates().cloned().collect();
        if mode == Mode::Up || all.contains(&host) {
            Ok(host)
        } else {
            Err(Error::NoCandidate(host, all.join(", ")))
        }
    }
}

/// A cluster's directory. No other controller can use it while this is held.
pub struct Locked {
    dir: ClusterDir,
    lock: Lock,
    /// As it was at the first start.
    location: OnceLock<Option<Location>>,
}

/// A running controller.
pub struct Server {
    service: Service,
    term: Option<Arc<Term>>,
    stopped: Mutex<oneshot::Receiver<Error>>,
}

fn listen_in(dir: &ClusterDir) -> Result<tokio::net::UnixListener, Error> {
    socket::listen_to_all(&dir.socket()).map_err(|error| Error::File(dir.socket(), error))
}

impl Locked {
    /// Makes the directory if need be.
    pub fn open(dir: ClusterDir) -> Result<Self, Error> {
        ClusterDir::make_public(dir.path())
            .map_err(|error| Error::File(dir.path().into(), error))?;
        Ok(Self { lock: Lock::take(&dir.state())?, location: OnceLock::new(), dir })
    }

    /// Starts the controller, and serves its socket on the current tokio runtime. On PostgreSQL it
    /// first stands by until it has the lease.
    pub async fn start(&self, mode: Mode, seat: &ControllerIdentity) -> Result<Server, Error> {
        let dir = &self.dir;
        let sandbox =
            Arc::new(Sandbox::new(Some(dir.state().join("compiled")))?.saving_faults(dir.faults()));
        if self.location.get().is_none() {
            _ = self.location.set(Location::of(dir)?);
        }
        let (store, host) = match self.location() {
            Some(at) => standby::Waiter::new(dir, at, &sandbox, seat, mode).take_over().await?,
            None => (Store::open(&self.lock, capstan_api::now())?, capstan_api::host_name().into()),
        };
        let term = store.term().cloned();
        self.serve(store, sandbox, mode, host).await.map_err(|error| match (error, term) {
            (Error::Store(error), Some(_)) if error.is_passing() => Error::SteppedDown(error),
            (error, _) => error,
        })
    }

    fn location(&self) -> Option<&Location> {
        self.location.get()?.as_ref()
    }

    async fn serve(
        &self,
        mut store: Store,
        sandbox: Arc<Sandbox>,
        mode: Mode,
        host: Name,
    ) -> Result<Server, Error> {
        let (dir, term) = (self.dir.clone(), store.term().cloned());
        let setup = tokio::task::block_in_place(|| Setup::at_start(&dir, &store, &sandbox, mode))?;
        let bound = Bound::take(&setup.config.cluster, None).map_err(Error::Listen)?;
        let user = capstan_api::peer::own_user().await.name;
        // A module that no longer loads has no digest, and what was accepted must stay as it is.
        if setup.findings.errors.is_empty() {
            store.put_config(
                &setup.files,
                &history::provenance(user, "start".into(), &setup.monitors, capstan_api::now()),
            )?;
        }
        let authority =
            bound.has_hosts().then(|| certificates::authority(&mut store)).transpose()?;
        let token = metrics::Token::of(&mut store)?;
        store.commit()?;
        self.location().map(|at| at.remember(&dir)).transpose()?;
        let router = tasks::Router::default();
        let (handle, configs, stopped) =
            Controller::spawn(store, sandbox.clone(), setup, mode, host, router.clone())?;
        let in_force = configs.clone();
        let door = RateLimiter::new(move || {
            let general = &in_force.borrow().general;
            Limits { requests: general.user_request_rate, connections: general.user_connections }
        });
        let (unix, listeners) = (listen_in(&dir)?, Arc::default());
        let store_url = self.location().map(|at| at.text.as_str().into());
        let service =
            Service { handle, router, dir, sandbox, configs, listeners, token, door, store_url };
        service.listeners.lock().await.serve(bound, authority, &service).map_err(Error::Listen)?;
        tokio::spawn(listener::serve_socket(unix, service.clone()));
        tokio::spawn(service.clone().follow_system_groups());
        tokio::spawn(service.clone().keep_history_short());
        Ok(Server { service, term, stopped: Mutex::new(stopped) })
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.term.iter().for_each(|term| term.resign());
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
        // The controller's thread may be stuck on a database that it can no longer reach.
        let deposed = async {
            while self.term.as_ref().is_some_and(|term| term.is_held()) {
                tokio::time::sleep(Duration::from_millis(100)).await;
            }
        };
        let mut stopped = self.stopped.lock().await;
        tokio::select! {
            biased;
            error = &mut *stopped => error.unwrap_or(Error::Stopped),
            () = deposed, if self.term.is_some() => Error::SteppedDown(capstan_store::Error::Deposed),
        }
    }
}
