//! Runs a master candidate while it waits for the lease.
//!
//! Meanwhile the candidate relays this machine's commands and agent to the controller in charge. It
//! also keeps a copy of that controller's configuration in its own directory, with the policies
//! compiled, so that it can take over quickly.

use std::{sync::Arc, time::Duration};

use capstan_api::{
    ClusterDir, relay,
    tls::{self, Authority, Credentials, Dialer},
};
use capstan_config::Config;
use capstan_model::Name;
use capstan_sandbox::Sandbox;
use capstan_store::{Secret, Standby, Store, StoredConfig};
use tokio::task::{JoinSet, block_in_place};

use super::{Location, listen_in};
use crate::{
    addresses,
    config::{Setup, write_files},
    error::Error,
    identity::{ControllerIdentity, Mode},
    secrets,
};

const POLL_INTERVAL: Duration = Duration::from_millis(200);

/// The configuration in force, as a standby last saw it.
#[derive(Clone)]
struct KnownConfig {
    config: Arc<Config>,
    /// The configuration's number in the store. 0 means that the store has no configuration yet.
    serial: u64,
    /// Whether the configuration's files have been copied into the directory.
    is_copied: bool,
}

/// A master candidate that is not in charge.
pub(super) struct Candidate<'a> {
    dir: &'a ClusterDir,
    location: &'a Location,
    sandbox: &'a Sandbox,
    identity: &'a ControllerIdentity,
    mode: Mode,
    known: Option<KnownConfig>,
    /// The relay's dialer and its task, which ends when it is dropped.
    relay: Option<(Dialer, JoinSet<()>)>,
    last_logged: String,
}

impl<'a> Candidate<'a> {
    pub(super) fn new(
        dir: &'a ClusterDir,
        location: &'a Location,
        sandbox: &'a Sandbox,
        identity: &'a ControllerIdentity,
        mode: Mode,
    ) -> Self {
        Self {
            dir,
            location,
            sandbox,
            identity,
            mode,
            known: None,
            relay: None,
            last_logged: String::new(),
        }
    }

    fn log_if_new(&mut self, status: String) {
        if status != self.last_logged {
            tracing::warn!("{status}");
            self.last_logged = status;
        }
    }

    /// Waits, through any outage of the database, until this candidate has the lease. Returns the
    /// store and the name of the candidate's host.
    pub(super) async fn take_over(mut self) -> Result<(Store, Name), Error> {
        let url = &self.location.url;
        let mut standby = None;
        loop {
            let polled = block_in_place(|| {
                let mut connected = standby.take().map_or_else(|| Standby::connect(url), Ok)?;
                let taken = self.poll(&mut connected)?;
                standby = Some(connected);
                Ok(taken)
            });
            match polled {
                Ok(Some(taken)) => return Ok(taken),
                Ok(None) => {}
                Err(Error::Store(error)) if error.is_transient() => {
                    self.log_if_new(format!("waiting for {url}: {error}"))
                }
                // Another candidate may yet bring the first configuration.
                Err(error @ Error::Config(_)) if self.mode == Mode::Server => {
                    self.log_if_new(format!(
                        "waiting for a first configuration, since this one has mistakes: {error}"
                    ));
                }
                Err(error) => return Err(error),
            }
            tokio::time::sleep(POLL_INTERVAL).await;
        }
    }

    /// Compiles the configuration in force, unless it is known already.
    fn follow_config(&mut self, standby: &Standby) -> Result<KnownConfig, Error> {
        let serial = standby.store.config_serial()?;
        if serial == 0 {
            self.location.check_first_start(self.dir)?;
        }
        if let Some(known) = &self.known
            && known.serial == serial
        {
            return Ok(known.clone());
        }
        if serial > 0 {
            self.location.remember(self.dir)?;
        }
        let setup = match standby.store.numbered_config(serial)? {
            Some(files) => Setup::from_store(files, self.sandbox, &[]),
            None => Setup::from_file(&self.dir.config(), self.sandbox, &[]),
        };
        let config = setup.map_err(Error::Config)?.config;
        self.relay = None;
        Ok(self.known.insert(KnownConfig { config, serial, is_copied: false }).clone())
    }

    /// Copies a stored configuration into the directory. Only a failure of the store is an error.
    fn copy_files(&self, standby: &Standby, serial: u64) -> Result<(), Error> {
        let files = standby.store.numbered_config(serial)?.unwrap_or_default();
        let Some(text) = self.location.put_into(&files.text) else {
            tracing::warn!("cb.yaml is not copied here, since its `store` is not written plainly");
            return Ok(());
        };
        if let Err(error) = write_files(&StoredConfig { text, ..files }, self.dir) {
            tracing::warn!("{error}");
        }
        Ok(())
    }

    /// Looks at the store once, and takes the lease if that is free.
    fn poll(&mut self, standby: &mut Standby) -> Result<Option<(Store, Name)>, Error> {
        let KnownConfig { config, serial, is_copied } = self.follow_config(standby)?;
        let host = self.identity.candidate(&config, self.mode)?;
        if self.relay.is_none() {
            self.register(standby, &config, &host)?;
        }
        if let Some((dialer, _)) = &self.relay {
            dialer.set_addresses(&addresses::of_candidates(&config, &standby.addresses()?));
        }
        if let Some(mut store) = standby.try_to_take_over(&host, capstan_api::now())? {
            if self.relay.is_none() && config.cluster.listen.is_some() {
                secrets::authority(&mut store)?;
                store.commit()?;
                self.register(standby, &config, &host)?;
            }
            return Ok(Some((store, host)));
        }
        let Some(holder) = standby.holder.clone() else { return Ok(None) };
        if holder != host && !is_copied && serial > 0 {
            self.copy_files(standby, serial)?;
            self.known = Some(KnownConfig { config, serial, is_copied: true });
        }
        self.log_if_new(format!("standing by, while the lease is with {holder}"));
        Ok(None)
    }

    /// Registers this candidate's address in the store and, once the cluster has a certificate
    /// authority, starts to relay.
    fn register(&mut self, standby: &Standby, config: &Config, host: &Name) -> Result<(), Error> {
        let Some(listen) = config.cluster.listen else { return Ok(()) };
        let address = addresses::advertised(
            self.identity.address.as_deref().unwrap_or_default(),
            listen,
            host,
        );
        let Some(key) = standby.store.secret(Secret::Authority)? else {
            return Ok(standby.register(host, &address, "")?);
        };
        let fresh = Authority::new(&key)?.invite(host, &address)?;
        // This host's agent uses the same credentials, so they have to last from one start to the next.
        let path = self.dir.candidate_credentials();
        let kept = std::fs::read_to_string(&path)
            .ok()
            .and_then(|text| Credentials::from_token(&text).ok());
        let kept =
            kept.filter(|kept| (&kept.host, &kept.authority) == (&fresh.host, &fresh.authority));
        let all = format!("{address},{}", addresses::of_candidates(config, &standby.addresses()?));
        let credentials = Credentials { address: all, ..kept.unwrap_or(fresh) };
        standby.register(host, &address, &tls::fingerprint(&credentials.certificate))?;
        capstan_api::write_private(&path, credentials.to_token().as_bytes())
            .map_err(|error| Error::File(path, error))?;
        let dialer = credentials.dialer()?;
        let mut task = JoinSet::new();
        let connections = relay::Connections::new(dialer.clone());
        task.spawn(relay::serve(listen_in(self.dir)?, connections, true));
        self.relay = Some((dialer, task));
        Ok(())
    }
}
