//! Runs jobs on one host.
//!
//! There are two processes. The *supervisor* is the parent of every job, keeps their timers and
//! remembers how they ended. The *agent* measures the host, and carries messages between the
//! supervisor and the controller. The agent holds no state, so it can be restarted or upgraded
//! while jobs run.

mod groups;
mod link;
mod probe;
mod remote;
pub mod supervisor;
mod supervisor_client;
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
use tonic::{Code, transport::Channel};

use link::{Disconnect, Link};
pub use probe::{Probe, find_gpus};
use remote::Remote;
pub use supervisor::predict_agent_info;

/// The lock file that keeps a second agent out of a directory.
const AGENT_LOCK: &str = "agent.lock";
/// The delay before connecting again. Each failure doubles it, up to [`MAX_RETRY_DELAY`].
const FIRST_RETRY_DELAY: Duration = Duration::from_millis(50);
const MAX_RETRY_DELAY: Duration = Duration::from_secs(1);

/// Why an agent could not start, or had to stop.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// A file or socket of the agent cannot be used.
    #[error("cannot use {0}: {1}")]
    File(PathBuf, io::Error),
    /// Another agent holds the lock on the directory.
    #[error("an agent for host `{0}` is already running here; stop it first")]
    Running(String),
    /// The host's token or credentials are unusable.
    #[error(transparent)]
    Credentials(#[from] tls::Error),
    /// The controller could not be reached, or refused to issue a certificate.
    #[error("cannot get a certificate from the controller at {0}: {1}")]
    Enrol(String, String),
    /// The controller refused to register the host.
    #[error("the controller refused this agent: {0}")]
    Refused(String),
    /// The supervisor could not be started.
    #[error("cannot start the job supervisor: {0}")]
    Supervisor(io::Error),
}

/// Exchanges a join token for this host's own credentials, and saves them in `dir`.
pub async fn join(dir: &ClusterDir, token: &str) -> Result<(), Error> {
    let invitation = Credentials::from_token(token)?;
    // The token can be used only once, so first make sure that the credentials can be saved.
    ClusterDir::make_public(dir.path()).map_err(|error| Error::File(dir.credentials(), error))?;
    let _lock = lock(dir.path().join(AGENT_LOCK), &invitation.host)?;
    let credentials = remote::enrol(&invitation, invitation.channel()?).await?;
    remote::save(&credentials, &dir.credentials())?;
    _ = fs::remove_file(remote::previous_path(&dir.credentials()));
    Ok(())
}

/// Reads the credentials in `dir`. There are none unless the host has joined a remote controller.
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

/// Takes a lock, which is held until the returned file is closed.
fn lock(path: PathBuf, host: &str) -> Result<File, Error> {
    let file = File::create(&path).map_err(|error| Error::File(path.clone(), error))?;
    match file.try_lock() {
        Ok(()) => Ok(file),
        Err(TryLockError::WouldBlock) => Err(Error::Running(host.into())),
        Err(TryLockError::Error(error)) => Err(Error::File(path, error)),
    }
}

/// The agent of one host.
pub struct Agent {
    host: String,
    dir: ClusterDir,
    /// The TLS route to the controller. An agent that has not joined uses the socket in its
    /// directory instead. On a master candidate such an agent has both routes, and tries them in
    /// turn.
    remote: Option<Remote>,
    /// Whether the host has joined a remote controller, and so never uses the local socket.
    has_joined: bool,
    probe: Probe,
    /// `None` while the agent is not connected to a supervisor.
    link: Option<Link>,
    _locks: Vec<File>,
}

impl Agent {
    /// Creates the agent for `host`. With credentials, the agent dials the controller that they
    /// name, and relays the commands of this machine's users. Without, it uses the controller in
    /// `dir`.
    pub fn new(
        dir: ClusterDir,
        host: String,
        credentials: Option<Credentials>,
        probe: Probe,
    ) -> Result<Self, Error> {
        let agent_dir = dir.agents().join(&host);
        for path in [dir.path(), &dir.agents(), &agent_dir] {
            ClusterDir::make_public(path).map_err(|error| Error::File(path.into(), error))?;
        }
        let mut locks = vec![lock(agent_dir.join(AGENT_LOCK), &host)?];
        let has_joined = credentials.is_some();
        let mut remote = None;
        if let Some(credentials) = credentials {
            locks.push(lock(dir.path().join(AGENT_LOCK), &host)?);
            remote = Some(Remote::new(dir.credentials(), credentials, dir.socket())?);
        }
        Ok(Self { host, dir, remote, has_joined, probe, link: None, _locks: locks })
    }

    /// Serves until an error occurs that retrying cannot mend. A refusal by the controller is such
    /// an error only before the first registration. Later it may come from a reconfig that is about
    /// to be undone.
    pub async fn run(&mut self) -> Error {
        let mut retry_delay = FIRST_RETRY_DELAY;
        let mut has_registered = false;
        // An error that repeats is logged only the first time.
        let mut last_error = None;
        let mut prefers_remote = true;
        loop {
            let controller = self.controller_channel(prefers_remote);
            let link = match &mut self.link {
                Some(link) => link,
                empty => match Link::open(&self.dir, &self.host).await {
                    Ok(link) => empty.insert(link),
                    Err(error) => return Error::Supervisor(error),
                },
            };
            let (was_registered, why) = link.serve(controller, &self.probe, &mut self.remote).await;
            if was_registered {
                retry_delay = FIRST_RETRY_DELAY;
                has_registered = true;
                last_error = None;
                prefers_remote = true;
            } else {
                prefers_remote = !prefers_remote;
            }
            match why {
                Disconnect::Supervisor => {
                    tracing::warn!(
                        "host {}: the job supervisor has gone; starting another",
                        self.host
                    );
                    self.link = None;
                }
                // A cluster that was restored from a backup may know only the previous certificate.
                Disconnect::Controller(status)
                    if status.code() == Code::Unauthenticated
                        && self.remote.as_mut().is_some_and(Remote::fall_back) => {}
                Disconnect::Controller(status) => {
                    let why = capstan_api::describe(&status);
                    let is_refusal = matches!(
                        status.code(),
                        Code::NotFound | Code::PermissionDenied | Code::Unauthenticated
                    );
                    if is_refusal && !has_registered {
                        return Error::Refused(why);
                    }
                    if last_error.as_ref() != Some(&why) {
                        self.log_disconnect(&why, is_refusal);
                    }
                    last_error = Some(why);
                }
            }
            tokio::time::sleep(retry_delay).await;
            retry_delay = (2 * retry_delay).min(MAX_RETRY_DELAY);
        }
    }

    /// Chooses the route for the next connection to the controller: TLS, or the local socket.
    fn controller_channel(&mut self, prefers_remote: bool) -> Channel {
        if self.remote.is_none() {
            self.remote = Remote::of_candidate(&self.dir, &self.host);
        }
        match &self.remote {
            Some(remote) if prefers_remote || self.has_joined => remote.channel(),
            _ => socket::channel(self.dir.socket()),
        }
    }

    fn log_disconnect(&self, why: &str, is_refusal: bool) {
        let host = &self.host;
        if is_refusal {
            tracing::warn!("host {host}: {}", Error::Refused(why.into()));
        } else {
            tracing::info!("host {host}: no connection to the controller ({why}); trying again");
        }
    }

    /// Disconnects from the supervisor, and gives it a moment to clean up if it has no jobs left.
    pub async fn close(self) {
        if let Some(link) = self.link {
            link.close().await;
        }
    }
}
