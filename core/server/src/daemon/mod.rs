//! Starts and stops a controller: takes its directory, opens its store, and builds its parts.

mod assemble;
mod location;
mod standby;

use std::{
    sync::{Arc, OnceLock},
    time::Duration,
};

use capstan_api::{ClusterDir, socket};
use capstan_config::Config;
use capstan_model::Name;
use capstan_sandbox::Sandbox;
use capstan_store::{Lock, Store, Term};
use tokio::sync::{Mutex, oneshot, watch};

pub use location::Location;
use standby::Candidate;

use crate::{
    app::{self, App},
    error::Error,
    identity::{ControllerIdentity, Mode},
};

/// How often [`Server::failure`] checks that the lease still holds.
const LEASE_CHECK_INTERVAL: Duration = Duration::from_millis(100);

fn listen_in(dir: &ClusterDir) -> Result<tokio::net::UnixListener, Error> {
    socket::listen_to_all(&dir.socket()).map_err(|error| Error::File(dir.socket(), error))
}

/// A cluster's directory, which no other controller can use while this value lives.
pub struct Locked {
    dir: ClusterDir,
    lock: Lock,
    /// The directory's database as it was at the first start. Later terms keep to the same database.
    location: OnceLock<Option<Location>>,
}

impl Locked {
    /// Locks a directory, and makes it first if need be.
    pub fn open(dir: ClusterDir) -> Result<Self, Error> {
        ClusterDir::make_public(dir.path())
            .map_err(|error| Error::File(dir.path().into(), error))?;
        Ok(Self { lock: Lock::take(&dir.state())?, location: OnceLock::new(), dir })
    }

    /// Starts the controller, and serves its socket on the current tokio runtime. On PostgreSQL the
    /// controller first stands by until it has the lease.
    pub async fn start(&self, mode: Mode, identity: &ControllerIdentity) -> Result<Server, Error> {
        let dir = &self.dir;
        let sandbox = Sandbox::new(Some(dir.state().join("compiled")))?.saving_faults(dir.faults());
        let location = self.location()?;
        let (store, host) = match location {
            Some(location) => {
                Candidate::new(dir, location, &sandbox, identity, mode).take_over().await?
            }
            None => (Store::open(&self.lock, capstan_api::now())?, capstan_api::host_name().into()),
        };
        let term = store.term().cloned();
        match assemble::start(dir, location, store, Arc::new(sandbox), mode, host).await {
            Err(Error::Store(error)) if term.is_some() && error.is_transient() => {
                Err(Error::SteppedDown(error))
            }
            result => result,
        }
    }

    fn location(&self) -> Result<Option<&Location>, Error> {
        if let Some(known) = self.location.get() {
            return Ok(known.as_ref());
        }
        let found = Location::of(&self.dir)?;
        Ok(self.location.get_or_init(|| found).as_ref())
    }
}

/// A running controller. Dropping it gives up any lease.
pub struct Server {
    app: Arc<App>,
    configs: watch::Receiver<Arc<Config>>,
    term: Option<Arc<Term>>,
    stopped: Mutex<oneshot::Receiver<Error>>,
}

impl Drop for Server {
    fn drop(&mut self) {
        if let Some(term) = &self.term {
            term.resign();
        }
    }
}

impl Server {
    /// The configuration in force, and each that follows.
    pub fn configs(&self) -> watch::Receiver<Arc<Config>> {
        self.configs.clone()
    }

    /// Waits until these hosts are up.
    pub async fn await_hosts(&self, hosts: Vec<Name>) -> Result<(), Error> {
        app::await_hosts(&self.app, hosts).await.map_err(|_| Error::Stopped)
    }

    /// The hosts that have jobs.
    pub async fn busy_hosts(&self) -> Result<Vec<Name>, Error> {
        app::busy_hosts(&self.app).await.map_err(|_| Error::Stopped)
    }

    /// Ends the running jobs, and starts no more. Jobs that outlast `grace` are killed outright.
    pub async fn wind_down(&self, grace: Duration) -> Result<(), Error> {
        app::wind_down(&self.app, grace).await.map_err(|_| Error::Stopped)
    }

    /// Waits until the controller can go on no longer, and returns the reason.
    pub async fn failure(&self) -> Error {
        // The lease is watched here too, since the core may be stuck on a database that it cannot reach.
        let deposed = async {
            while self.term.as_ref().is_some_and(|term| term.is_held()) {
                tokio::time::sleep(LEASE_CHECK_INTERVAL).await;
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
