//! The way to a controller over TLS, for the agent and for this machine's commands.

use std::path::PathBuf;

use capstan_api::{
    ClusterDir, relay, socket,
    tls::{Addresses, Credentials},
};
use tonic::transport::Channel;

use crate::{Error, read_credentials};

pub(crate) struct Remote {
    /// Where its credentials are kept.
    path: PathBuf,
    credentials: Credentials,
    pub(crate) channel: Channel,
    addresses: Addresses,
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
        let (channel, addresses) = credentials.dial()?;
        tokio::spawn(relay::serve(listener, channel.clone(), false));
        Ok(Self { path, credentials, channel, addresses })
    }

    /// That of the master candidate whose directory this is, if it is one and is this host.
    pub(crate) fn of_candidate(dir: &ClusterDir, host: &str) -> Option<Self> {
        let credentials =
            read_credentials(&dir.candidate_credentials()).ok()?.filter(|it| it.host == host)?;
        Self::new(dir.candidate_credentials(), credentials, dir.spare_socket()).ok()
    }

    /// Keeps where the master candidates are. The address that it joined by stays first, since the
    /// others may not be the ones that work from here.
    pub(crate) fn learn(&mut self, candidates: &str) {
        let first = self.credentials.address.split(',').next().unwrap_or_default();
        let others = candidates.split(',').filter(|address| *address != first);
        let all = [first].into_iter().chain(others).collect::<Vec<_>>().join(",");
        if !candidates.is_empty() && all != self.credentials.address {
            self.addresses.set(&all);
            self.credentials.address = all;
            if let Err(error) =
                capstan_api::write_private(&self.path, self.credentials.to_token().as_bytes())
            {
                tracing::warn!("cannot keep the addresses of the master candidates: {error}");
            }
        }
    }
}
