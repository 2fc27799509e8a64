//! Runs jobs on one host.
//!
//! There are two processes. The *supervisor* is the parent of every job, keeps their timers and
//! remembers how they ended. The *agent* measures the host, and carries messages between the
//! supervisor and the controller. It holds no state, so it can be restarted or upgraded under jobs.

mod groups;
mod link;
mod probe;
mod remote;
pub mod supervisor;
mod uplink;
mod wire;

use std::{
    fs::{self, File, TryLockError},
    io,
    path::{Path, PathBuf},
    time::Duration,
};

use capstan_api::{
    ClusterDir, socket,
    tls::{self, Credentials},
};
use tonic::Code;

use link::{Disconnect, Link};
pub use probe::{Probe, find_gpus};
use remote::Remote;
pub use supervisor::foresee;

const FIRST_RETRY_DELAY: Duration = Duration::from_millis(50);
const MAX_RETRY_DELAY: Duration = Duration::from_secs(1);

/// Why an agent could not start, or had to stop.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// One of its files or sockets cannot be used.
    #[error("cannot use {0}: {1}")]
    File(PathBuf, io::Error),
    /// Another agent has its directory.
    #[error("an agent for host `{0}` is already running here; stop it first")]
    Running(String),
    /// Its token or credentials are unusable.
    #[error(transparent)]
    Credentials(#[from] tls::Error),
    /// The controller could not be reached for a certificate, or would give none.
    #[error("cannot get a certificate from the controller at {0}: {1}")]
    Enrol(String, String),
    /// The controller will not have it.
    #[error("the controller refused this agent: {0}")]
    Refused(String),
    /// Its supervisor does not start.
    #[error("cannot start the job supervisor: {0}")]
    Supervisor(io::Error),
}

/// Trades a token for this host's own credentials, and keeps them in `dir`.
pub async fn join(dir: &ClusterDir, token: &str) -> Result<(), Error> {
    let invitation = Credentials::from_token(token)?;
    // The token can be used once, so first make sure that what it buys can be kept.
    ClusterDir::make_public(dir.path()).map_err(|error| Error::File(dir.credentials(), error))?;
    let _lock = lock(dir.path().join(AGENT_LOCK), &invitation.host)?;
    remote::save(&remote::enrol(&invitation, invitation.channel()?).await?, &dir.credentials())?;
    _ = fs::remove_file(remote::previous_path(&dir.credentials()));
    Ok(())
}

/// The credentials in `dir`, if its host has joined a controller elsewhere.
pub fn credentials(dir: &ClusterDir) -> Result<Option<Credentials>, Error> {
    read_credentials(&dir.credentials())
}

fn read_credentials(path: &Path) -> Result<Option<Credentials>, Error> {
    let unusable = |error| Error::File(path.into(), error);
    match fs::read_to_string(path) {
        Ok(text) => Credentials::from_token(&text)
            .map(Some)
            .map_err(|error| unusable(io::Error::other(error))),
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        Err(error) => Err(unusable(error)),
    }
}

const AGENT_LOCK: &str = "agent.lock";

fn lock(path: PathBuf, host: &str) -> Result<File, Error> {
    let file = File::create(&path).map_err(|error| Error::File(path.clone(), error))?;
    file.try_lock().map(|()| file).map_err(|error| match error {
        TryLockError::WouldBlock => Error::Running(host.into()),
        TryLockError::Error(error) => Error::File(path, error),
    })
}

/// One host's agent.
pub struct Agent {
    host: String,
    dir: ClusterDir,
    /// One that has not joined uses the socket in its directory. On a master candidate it has this too, and tries them in turn.
    remote: Option<Remote>,
    has_joined: bool,
    probe: Probe,
    link: Option<Link>,
    _locks: Vec<File>,
}

impl Agent {
    /// An agent for `host`. With credentials it dials their controller, and relays the commands of
    /// this machine's users. Without, it uses the controller in `dir`.
    pub fn new(
        dir: ClusterDir,
        host: String,
        credentials: Option<Credentials>,
        probe: Probe,
    ) -> Result<Self, Error> {
        let own = dir.agents().join(&host);
        for path in [dir.path(), &dir.agents(), &own] {
            ClusterDir::make_public(path).map_err(|error| Error::File(path.into(), error))?;
        }
        let mut locks = vec![lock(own.join(AGENT_LOCK), &host)?];
        let has_joined = credentials.is_some();
        if has_joined {
            locks.push(lock(dir.path().join(AGENT_LOCK), &host)?);
        }
        let remote =
            credentials.map(|own| Remote::new(dir.credentials(), own, dir.socket())).transpose()?;
        Ok(Self { host, dir, remote, has_joined, probe, link: None, _locks: locks })
    }

    /// Serves until something is wrong that waiting cannot mend. A refusal is that only at the first
    /// connection: later it may be a reconfig that is about to be undone.
    pub async fn run(&mut self) -> Error {
        let (mut retry, mut has_registered, mut last_error) = (FIRST_RETRY_DELAY, false, None);
        let mut prefers_remote = true;
        loop {
            self.remote =
                self.remote.take().or_else(|| Remote::of_candidate(&self.dir, &self.host));
            let remote = self.remote.as_ref().filter(|_| prefers_remote || self.has_joined);
            let controller =
                remote.map_or_else(|| socket::channel(self.dir.socket()), Remote::channel);
            let link = match &mut self.link {
                Some(link) => link,
                empty => match Link::open(&self.dir, &self.host).await {
                    Ok(link) => empty.insert(link),
                    Err(error) => return Error::Supervisor(error),
                },
            };
            let (was_registered, why) = link.serve(controller, &self.probe, &mut self.remote).await;
            prefers_remote = was_registered || !prefers_remote;
            if was_registered {
                (retry, has_registered, last_error) = (FIRST_RETRY_DELAY, true, None);
            }
            match why {
                Disconnect::Supervisor => {
                    tracing::warn!(
                        "host {}: the job supervisor has gone; starting another",
                        self.host
                    );
                    self.link = None;
                }
                Disconnect::Controller(status)
                    if status.code() == Code::Unauthenticated
                        && self.remote.as_mut().is_some_and(Remote::fall_back) => {}
                Disconnect::Controller(status) => {
                    let why = capstan_api::describe(&status);
                    let is_refusal = matches!(
                        status.code(),
                        Code::NotFound | Code::PermissionDenied | Code::Unauthenticated
                    );
                    let (host, is_news) = (&self.host, last_error.as_ref() != Some(&why));
                    match (is_refusal, is_news) {
                        (true, _) if !has_registered => return Error::Refused(why),
                        (true, true) => {
                            tracing::warn!("host {host}: {}", Error::Refused(why.clone()))
                        }
                        (false, true) => tracing::info!(
                            "host {host}: no connection to the controller ({why}); trying again"
                        ),
                        (_, false) => {}
                    }
                    last_error = Some(why);
                }
            }
            tokio::time::sleep(retry).await;
            retry = (2 * retry).min(MAX_RETRY_DELAY);
        }
    }

    /// Leaves the supervisor, and gives it a moment to tidy up if it has no jobs left.
    pub async fn close(self) {
        if let Some(link) = self.link {
            link.close().await;
        }
    }
}
