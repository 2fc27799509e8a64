//! A master candidate that waits for the lease.
//!
//! Meanwhile it relays this machine's commands and agent to the controller in charge, and keeps that
//! one's configuration in its own directory, compiled.

use std::time::Duration;

use capstan_api::{
    ClusterDir, relay,
    tls::{self, Authority, Credentials, Dialer},
};
use capstan_config::Config;
use capstan_model::Name;
use capstan_sandbox::Sandbox;
use capstan_store::{Secret, Standby, Store, StoredConfig};
use tokio::task::{JoinSet, block_in_place};

use crate::{ControllerIdentity, Error, Location, Mode, setup::Setup};

const POLL: Duration = Duration::from_millis(200);

/// Where the master candidates may be found, given the addresses that some have registered.
pub(crate) fn addresses(
    config: &Config,
    registered: &std::collections::BTreeMap<Name, String>,
) -> String {
    let by_name = |host: &Name| Some(format!("{host}:{}", config.cluster.listen?.port()));
    let all = config
        .cluster
        .candidates()
        .filter_map(|host| registered.get(host).cloned().or_else(|| by_name(host)));
    all.collect::<Vec<_>>().join(",")
}

pub(crate) struct Waiter<'a> {
    dir: &'a ClusterDir,
    location: &'a Location,
    sandbox: &'a Sandbox,
    seat: &'a ControllerIdentity,
    mode: Mode,
    /// The configuration in force, its number, and whether its files are in the directory.
    config: Option<(std::sync::Arc<Config>, u64, bool)>,
    relay: Option<(Dialer, JoinSet<()>)>,
    said: String,
}

impl<'a> Waiter<'a> {
    pub(crate) fn new(
        dir: &'a ClusterDir,
        location: &'a Location,
        sandbox: &'a Sandbox,
        seat: &'a ControllerIdentity,
        mode: Mode,
    ) -> Self {
        Self { dir, location, sandbox, seat, mode, config: None, relay: None, said: String::new() }
    }

    fn say(&mut self, news: String) {
        if news != self.said {
            tracing::warn!("{news}");
            self.said = news;
        }
    }

    /// Waits, through any outage of the database, until it is in charge. Gives its host's name too.
    pub(crate) async fn take_over(mut self) -> Result<(Store, Name), Error> {
        let (mut standby, url) = (None, &self.location.url);
        loop {
            let turn = block_in_place(|| {
                let mut connected = standby.take().map_or_else(|| Standby::connect(url), Ok)?;
                let taken = self.turn(&mut connected)?;
                standby = Some(connected);
                Ok(taken)
            });
            match turn {
                Ok(Some(taken)) => return Ok(taken),
                Ok(None) => {}
                Err(Error::Store(error)) if error.is_passing() => {
                    self.say(format!("waiting for {url}: {error}"))
                }
                // Another candidate may yet bring the first configuration.
                Err(error @ Error::Config(_)) if self.mode == Mode::Server => {
                    self.say(format!(
                        "waiting for a first configuration, since this one has mistakes: {error}"
                    ));
                }
                Err(error) => return Err(error),
            }
            tokio::time::sleep(POLL).await;
        }
    }

    fn turn(&mut self, standby: &mut Standby) -> Result<Option<(Store, Name)>, Error> {
        let serial = standby.store.config_serial()?;
        if serial == 0 {
            self.location.check_first_start(self.dir)?;
        }
        if self.config.as_ref().is_none_or(|(_, known, _)| *known != serial) {
            (serial > 0).then(|| self.location.remember(self.dir)).transpose()?;
            let setup = match standby.store.numbered_config(serial)? {
                Some(files) => Setup::from_store(files, self.sandbox, &[]),
                None => Setup::from_file(&self.dir.config(), self.sandbox, &[]),
            };
            (self.config, self.relay) =
                (Some((setup.map_err(Error::Config)?.config, serial, false)), None);
        }
        let Some((config, _, is_copied)) = self.config.clone() else { return Ok(None) };
        let host = self.seat.candidate(&config, self.mode)?;
        if self.relay.is_none() {
            self.register(standby, &config, &host)?;
        }
        if let Some((dialer, _)) = &self.relay {
            dialer.set_addresses(&addresses(&config, &standby.addresses()?));
        }
        if let Some(mut store) = standby.try_to_take_over(&host, capstan_api::now())? {
            if self.relay.is_none() && config.cluster.listen.is_some() {
                crate::certificates::authority(&mut store)?;
                store.commit()?;
                self.register(standby, &config, &host)?;
            }
            return Ok(Some((store, host)));
        }
        let Some(holder) = standby.holder.clone() else { return Ok(None) };
        if holder != host && !is_copied && serial > 0 {
            let files = standby.store.numbered_config(serial)?.unwrap_or_default();
            let own =
                self.location.put_into(&files.text).map(|text| StoredConfig { text, ..files });
            match own.map(|files| crate::write_files(&files, self.dir)) {
                Some(Ok(())) => {}
                Some(Err(error)) => tracing::warn!("{error}"),
                None => tracing::warn!(
                    "cb.yaml is not copied here, since its `store` is not written plainly"
                ),
            }
            self.config = Some((config, serial, true));
        }
        self.say(format!("standing by, while the lease is with {holder}"));
        Ok(None)
    }

    /// Makes its address known and, once the cluster has an authority, starts to relay.
    fn register(&mut self, standby: &Standby, config: &Config, host: &Name) -> Result<(), Error> {
        let Some(listen) = config.cluster.listen else { return Ok(()) };
        let address = crate::listener::advertised(
            self.seat.address.as_deref().unwrap_or_default(),
            listen,
            host,
        );
        let Some(key) = standby.store.secret(Secret::Authority)? else {
            return Ok(standby.register(host, &address, "")?);
        };
        let fresh = Authority::new(&key)?.invite(host, &address)?;
        // This host's agent has them too, so they last from one start to the next.
        let path = self.dir.candidate_credentials();
        let kept = std::fs::read_to_string(&path)
            .ok()
            .and_then(|text| Credentials::from_token(&text).ok());
        let kept =
            kept.filter(|kept| (&kept.host, &kept.authority) == (&fresh.host, &fresh.authority));
        let all = format!("{address},{}", addresses(config, &standby.addresses()?));
        let credentials = Credentials { address: all, ..kept.unwrap_or(fresh) };
        standby.register(host, &address, &tls::fingerprint(&credentials.certificate))?;
        capstan_api::write_private(&path, credentials.to_token().as_bytes())
            .map_err(|error| Error::File(path, error))?;
        let (dialer, mut task) = (credentials.dialer()?, JoinSet::new());
        let connections = relay::Connections::new(dialer.clone());
        task.spawn(relay::serve(crate::listen_in(self.dir)?, connections, true));
        self.relay = Some((dialer, task));
        Ok(())
    }
}
