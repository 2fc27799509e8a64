//! Runs jobs on one host.
//!
//! There are two processes. The *supervisor* is the parent of every job, keeps their timers and
//! remembers how they ended. The *agent* measures the host, and carries messages between the
//! supervisor and the controller. It holds no state, so it can be restarted or upgraded under jobs.

mod link;
mod probe;
pub mod supervisor;
mod wire;

use std::{
    fs::{self, File, TryLockError},
    io,
    path::PathBuf,
    time::Duration,
};

use capstan_api::{
    ClusterDir, relay, socket,
    tls::{self, Addresses, Credentials},
    v1::{self, agents_client::AgentsClient},
};
use tonic::{Code, transport::Channel};

use link::{Break, Link};
pub use probe::Probe;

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
    let unusable = |error| Error::File(dir.credentials(), error);
    match fs::read_to_string(dir.credentials()) {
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

/// Keeps where the master candidates are. The address that it joined by stays first, since the
/// others may not be the ones that work from here.
fn learn(
    dir: &ClusterDir,
    (credentials, addresses): &mut (Credentials, Addresses),
    candidates: &str,
) {
    let first = credentials.address.split(',').next().unwrap_or_default();
    let others = candidates.split(',').filter(|address| *address != first);
    let all = [first].into_iter().chain(others).collect::<Vec<_>>().join(",");
    if !candidates.is_empty() && all != credentials.address {
        addresses.set(&all);
        credentials.address = all;
        if let Err(error) =
            capstan_api::write_private(&dir.credentials(), credentials.to_token().as_bytes())
        {
            tracing::warn!("cannot keep the addresses of the master candidates: {error}");
        }
    }
}

/// One host's agent.
pub struct Agent {
    host: String,
    dir: ClusterDir,
    controller: Channel,
    /// Its credentials and where its channel dials, if it has joined a controller elsewhere.
    joined: Option<(Credentials, Addresses)>,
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
        let (controller, joined) = match credentials {
            None => (socket::channel(dir.socket()), None),
            Some(credentials) => {
                locks.push(lock(dir.path().join(AGENT_LOCK), &host)?);
                let listener = socket::listen(&dir.socket(), 0o666)
                    .and_then(tokio::net::UnixListener::from_std);
                let (controller, addresses) = credentials.dial()?;
                tokio::spawn(relay::serve(
                    listener.map_err(|error| Error::File(dir.socket(), error))?,
                    controller.clone(),
                    false,
                ));
                (controller, Some((credentials, addresses)))
            }
        };
        Ok(Self { host, dir, controller, joined, probe, link: None, _locks: locks })
    }

    /// Serves until something is wrong that waiting cannot mend. A refusal is that only at the first
    /// connection: later it may be a reconfig that is about to be undone.
    pub async fn run(&mut self) -> Error {
        let (mut retry, mut has_served, mut last_complaint) = (FIRST_RETRY, false, None);
        loop {
            let link = match &mut self.link {
                Some(link) => link,
                empty => match Link::open(&self.dir, &self.host).await {
                    Ok(link) => empty.insert(link),
                    Err(error) => return Error::Supervisor(error),
                },
            };
            let learn = |candidates: &str| {
                self.joined.iter_mut().for_each(|joined| learn(&self.dir, joined, candidates))
            };
            let (was_welcomed, why) = link.serve(self.controller.clone(), &self.probe, learn).await;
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
