//! The way to a controller over TLS, for the agent and for this machine's commands.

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

/// Trades credentials for ones on a new key, which has never left this host.
pub(crate) async fn enrol(old: &Credentials, channel: Channel) -> Result<Credentials, Error> {
    let ((key, public_key), mut controller) = (tls::new_key()?, AgentsClient::new(channel));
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

pub(crate) fn previous_path(credentials: &Path) -> PathBuf {
    credentials.with_added_extension("previous")
}

pub(crate) struct Remote {
    /// Where its credentials are kept.
    path: PathBuf,
    credentials: Credentials,
    /// Those from before its last renewal, which are what a cluster knows if it is restored from a backup.
    previous: Option<Credentials>,
    dialer: Dialer,
    /// The agent's own, which carries nothing that is relayed.
    channel: Channel,
    relayed: relay::Connections,
}

impl Remote {
    /// It relays the commands that come to `socket`.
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

    /// That of the master candidate whose directory this is, if it is one and is this host.
    pub(crate) fn of_candidate(dir: &ClusterDir, host: &str) -> Option<Self> {
        let credentials =
            read_credentials(&dir.candidate_credentials()).ok()?.filter(|it| it.host == host)?;
        Self::new(dir.candidate_credentials(), credentials, dir.spare_socket()).ok()
    }

    pub(crate) fn channel(&self) -> Channel {
        self.channel.clone()
    }

    fn redial(&mut self, dialer: Dialer) {
        self.relayed.redial(dialer.clone());
        (self.channel, self.dialer) = (dialer.channel(), dialer);
    }

    /// Gets a new certificate for all later connections, and gives its fingerprint once it is on disk.
    pub(crate) async fn renew(&mut self) -> Result<String, Error> {
        let renewed = enrol(&self.credentials, self.channel()).await?;
        let dialer = renewed.dialer()?;
        save(&self.credentials, &previous_path(&self.path))?;
        save(&renewed, &self.path)?;
        self.redial(dialer);
        self.previous = Some(std::mem::replace(&mut self.credentials, renewed));
        Ok(tls::fingerprint(&self.credentials.certificate))
    }

    /// Goes back to the certificate that it had before, and says whether there was one.
    pub(crate) fn fall_back(&mut self) -> bool {
        let Some(previous) = self.previous.take() else { return false };
        let previous = Credentials { address: self.credentials.address.clone(), ..previous };
        let Ok(dialer) = previous.dialer() else { return false };
        self.redial(dialer);
        self.credentials = previous;
        true
    }

    /// Keeps where the master candidates are. The address that it joined by stays first, since the
    /// others may not be the ones that work from here.
    pub(crate) fn update_addresses(&mut self, candidates: &str) {
        let first = self.credentials.address.split(',').next().unwrap_or_default();
        let others = candidates.split(',').filter(|address| *address != first);
        let all = [first].into_iter().chain(others).collect::<Vec<_>>().join(",");
        if !candidates.is_empty() && all != self.credentials.address {
            self.dialer.set_addresses(&all);
            self.credentials.address = all;
            if let Err(error) = save(&self.credentials, &self.path) {
                tracing::warn!("cannot keep the addresses of the master candidates: {error}");
            }
        }
    }
}
