//! Connects the agent, and the commands of this machine's users, to a controller over TLS.

use std::{
    path::{Path, PathBuf},
    time::Duration,
};

use capstan_api::{
    ClusterDir, relay, socket,
    tls::{self, Credentials, Dialer},
    v1::{self, agents_client::AgentsClient},
};
use tokio::time::timeout;
use tonic::transport::Channel;

use crate::{Error, read_credentials};

const ENROL_TIMEOUT: Duration = Duration::from_secs(30);

/// Exchanges `old` for credentials with a new private key, which never leaves this host.
pub(crate) async fn enrol(old: &Credentials, channel: Channel) -> Result<Credentials, Error> {
    let (key, public_key) = tls::new_key()?;
    let mut controller = AgentsClient::new(channel);
    let failed = |why| Error::Enrol(old.address.clone(), why);
    let reply = timeout(ENROL_TIMEOUT, controller.enrol(v1::EnrolRequest { public_key })).await;
    let reply = reply.map_err(|_| failed("it does not answer".into()))?;
    let reply = reply.map_err(|status| failed(capstan_api::describe(&status)))?;
    Ok(Credentials { certificate: reply.into_inner().certificate, key, ..old.clone() })
}

pub(crate) fn save(credentials: &Credentials, path: &Path) -> Result<(), Error> {
    capstan_api::write_private(path, credentials.to_token().as_bytes())
        .map_err(|error| Error::File(path.into(), error))
}

/// The file, beside `credentials`, that holds the credentials from before the last renewal.
pub(crate) fn previous_path(credentials: &Path) -> PathBuf {
    credentials.with_added_extension("previous")
}

/// The host's credentials, and the connections that are made with them.
pub(crate) struct Remote {
    /// The file in which `credentials` are saved.
    path: PathBuf,
    credentials: Credentials,
    /// The credentials from before the last renewal. A cluster that is restored from a backup may
    /// know only these.
    previous: Option<Credentials>,
    dialer: Dialer,
    /// The agent's own connection, which carries no relayed commands.
    channel: Channel,
    /// The connections that carry users' commands.
    relayed: relay::Connections,
}

impl Remote {
    /// Sets up the connections, and starts relaying the commands that arrive at `socket`.
    pub(crate) fn new(
        path: PathBuf,
        credentials: Credentials,
        socket: PathBuf,
    ) -> Result<Self, Error> {
        let listener =
            socket::listen_to_all(&socket).map_err(|error| Error::File(socket, error))?;
        let dialer = credentials.dialer()?;
        let relayed = relay::Connections::new(dialer.clone());
        tokio::spawn(relay::serve(listener, relayed.clone(), false));
        let previous = read_credentials(&previous_path(&path)).ok().flatten();
        Ok(Self { path, credentials, previous, channel: dialer.channel(), dialer, relayed })
    }

    /// Connects with a master candidate's credentials, if `dir` has some and they are for `host`.
    pub(crate) fn of_candidate(dir: &ClusterDir, host: &str) -> Option<Self> {
        let credentials = read_credentials(&dir.candidate_credentials()).ok()??;
        if credentials.host != host {
            return None;
        }
        Self::new(dir.candidate_credentials(), credentials, dir.spare_socket()).ok()
    }

    pub(crate) fn channel(&self) -> Channel {
        self.channel.clone()
    }

    fn redial(&mut self, dialer: Dialer) {
        self.relayed.redial(dialer.clone());
        self.channel = dialer.channel();
        self.dialer = dialer;
    }

    /// Gets a new certificate for all later connections. Returns its fingerprint once it is on
    /// disk.
    pub(crate) async fn renew(&mut self) -> Result<String, Error> {
        let renewed = enrol(&self.credentials, self.channel()).await?;
        let dialer = renewed.dialer()?;
        save(&self.credentials, &previous_path(&self.path))?;
        save(&renewed, &self.path)?;
        self.redial(dialer);
        self.previous = Some(std::mem::replace(&mut self.credentials, renewed));
        Ok(tls::fingerprint(&self.credentials.certificate))
    }

    /// Switches back to the previous certificate. Returns false if there is none to use.
    pub(crate) fn fall_back(&mut self) -> bool {
        let Some(previous) = self.previous.take() else { return false };
        let previous = Credentials { address: self.credentials.address.clone(), ..previous };
        let Ok(dialer) = previous.dialer() else { return false };
        self.redial(dialer);
        self.credentials = previous;
        true
    }

    /// Records the master candidates' addresses, which have commas between them. The address by
    /// which the host joined stays first, since the others may not be reachable from here.
    pub(crate) fn update_addresses(&mut self, candidates: &str) {
        if candidates.is_empty() {
            return;
        }
        let first = self.credentials.address.split(',').next().unwrap_or_default();
        let mut addresses = vec![first];
        addresses.extend(candidates.split(',').filter(|address| *address != first));
        let addresses = addresses.join(",");
        if addresses == self.credentials.address {
            return;
        }
        self.dialer.set_addresses(&addresses);
        self.credentials.address = addresses;
        if let Err(error) = save(&self.credentials, &self.path) {
            tracing::warn!("cannot keep the addresses of the master candidates: {error}");
        }
    }
}
