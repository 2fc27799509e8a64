//! Runs jobs on one host.
//!
//! There are two processes. The *supervisor* is the parent of every job, keeps their timers and
//! remembers how they ended. The *agent* measures the host, and carries messages between the
//! supervisor and the controller. It holds no state, so it can be restarted or upgraded under jobs.

mod link;
mod probe;
mod remote;
pub mod supervisor;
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
    v1::{self, agents_client::AgentsClient},
};
use tonic::Code;

use link::{Break, Link};
pub use probe::Probe;
use remote::Remote;

const FIRST_RETRY: Duration = Duration::from_millis(50);
const LONGEST_RETRY: Duration = Duration::from_secs(1);

/// Why an agent could not start, or had to stop.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// One of its files or sockets cannot be used.
    #[error("cannot use {0}: {1}")]
    File(PathBuf, io::Error),
    /// Another agent has its directory.
    #[error("an agent for host `{0}` is already running here")]
    Running(String),
    /// Its token or credentials are unusable.
    #[error(transparent)]
    Credentials(#[from] tls::Error),
    /// The controller could not be reached for joining.
    #[error("cannot join the controller at {0}: {1}")]
    Join(String, String),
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
    let unwritable = |error| Error::File(dir.credentials(), error);
    // The token can be used once, so first make sure that what it buys can be kept.
    ClusterDir::make_public(dir.path())
        .and_then(|()| File::create(dir.path().join(AGENT_LOCK)))
        .map_err(unwritable)?;
    let (key, public_key) = tls::new_key()?;
    let reply =
        AgentsClient::new(invitation.channel()?).enrol(v1::EnrolRequest { public_key }).await;
    let reply = reply.map_err(|status| {
        Error::Join(invitation.address.clone(), capstan_api::describe(&status))
    })?;
    let credentials =
        Credentials { certificate: reply.into_inner().certificate, key, ..invitation };
    capstan_api::write_private(&dir.credentials(), credentials.to_token().as_bytes())
        .map_err(unwritable)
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
        let (mut retry, mut has_served, mut last_complaint) = (FIRST_RETRY, false, None);
        let mut prefers_remote = true;
        loop {
            self.remote =
                self.remote.take().or_else(|| Remote::of_candidate(&self.dir, &self.host));
            let remote = self.remote.as_ref().map(|remote| &remote.channel);
            let controller = remote.filter(|_| prefers_remote || self.has_joined).cloned();
            let controller = controller.unwrap_or_else(|| socket::channel(self.dir.socket()));
            let link = match &mut self.link {
                Some(link) => link,
                empty => match Link::open(&self.dir, &self.host).await {
                    Ok(link) => empty.insert(link),
                    Err(error) => return Error::Supervisor(error),
                },
            };
            let learn = |candidates: &str| {
                self.remote.iter_mut().for_each(|remote| remote.learn(candidates))
            };
            let (was_welcomed, why) = link.serve(controller, &self.probe, learn).await;
            prefers_remote = was_welcomed || !prefers_remote;
            if was_welcomed {
                (retry, has_served, last_complaint) = (FIRST_RETRY, true, None);
            }
            match why {
                Break::Supervisor => {
                    tracing::warn!(
                        "host {}: the job supervisor has gone; starting another",
                        self.host
                    );
                    self.link = None;
                }
                Break::Controller(status) => {
                    let why = capstan_api::describe(&status);
                    if !has_served
                        && matches!(
                            status.code(),
                            Code::NotFound | Code::PermissionDenied | Code::Unauthenticated
                        )
                    {
                        return Error::Refused(why);
                    } else if last_complaint.replace(why.clone()) != Some(why.clone()) {
                        tracing::info!(
                            "host {}: no connection to the controller ({why}); trying again",
                            self.host
                        );
                    }
                }
            }
            tokio::time::sleep(retry).await;
            retry = (2 * retry).min(LONGEST_RETRY);
        }
    }

    /// Leaves the supervisor, and gives it a moment to tidy up if it has no jobs left.
    pub async fn close(self) {
        if let Some(link) = self.link {
            link.close().await;
        }
    }
}
