//! Carries out reconfigs, rollbacks and refreshes of `@system` groups, one at a time.

use std::{net::SocketAddr, path::PathBuf, sync::Arc};

use capstan_api::{tls::Authority, v1};
use capstan_config::{Cluster, Config};
use capstan_model::Name;
use capstan_sandbox::Monitor;
use tokio::sync::{Mutex, watch};

use super::{
    BoundPorts, ConfigAction, Listeners, PolicyMonitors, Setup,
    apply::{self, Applier},
    changes, system_groups,
};
use crate::{
    error::{Findings, Result},
    history::HistoryReader,
    secrets,
    sync::{blocking, drop_in_background},
    txn::{CoreHandle, Transaction, View},
};

pub(crate) struct ConfigManager {
    /// The path of cb.yaml.
    path: PathBuf,
    /// The URL of the database in use, if the store is not SQLite.
    store_url: Option<String>,
    core: CoreHandle,
    history: HistoryReader,
    monitors: PolicyMonitors,
    configs: watch::Receiver<Arc<Config>>,
    /// A change holds this lock from beginning to end, so that there is one change at a time.
    listeners: Mutex<Listeners>,
}

impl ConfigManager {
    pub(crate) fn new(
        path: PathBuf,
        store_url: Option<String>,
        core: CoreHandle,
        history: HistoryReader,
        monitors: PolicyMonitors,
        configs: watch::Receiver<Arc<Config>>,
        listeners: Listeners,
    ) -> Self {
        Self { path, store_url, core, history, monitors, configs, listeners: Mutex::new(listeners) }
    }

    /// The configuration in force, and each that follows.
    pub(crate) fn configs(&self) -> watch::Receiver<Arc<Config>> {
        self.configs.clone()
    }

    pub(crate) fn monitors(&self) -> PolicyMonitors {
        self.monitors.clone()
    }

    /// The address on which the controller listens for hosts, once any change under way is over.
    pub(crate) async fn listen_address(&self) -> Option<SocketAddr> {
        self.listeners.lock().await.hosts_address()
    }

    /// Starts to serve the ports of the first configuration.
    pub(crate) async fn open_ports(
        &self,
        ports: BoundPorts,
        authority: Option<Authority>,
    ) -> Result<(), String> {
        self.listeners.lock().await.serve(ports, authority)
    }

    fn in_force(&self) -> Arc<Config> {
        self.configs.borrow().clone()
    }

    /// Reads the monitors on the core's thread, where the last change has been committed or undone.
    async fn live_monitors(&self) -> Result<Vec<Arc<Monitor>>> {
        let monitors = self.monitors();
        self.core.read(move |_| Ok(monitors.in_force())).await
    }

    /// Applies cb.yaml or an earlier configuration for `user`, or previews doing so. Mistakes in the
    /// configuration are listed in the reply, and are not an error of the call.
    pub(crate) async fn reconfigure(
        &self,
        user: Name,
        request: v1::ReconfigureRequest,
    ) -> Result<v1::ReconfigureReply> {
        let mut listeners = self.listeners.lock().await;
        let (action, loaded) = self.load(&request).await?;
        let (mut setup, settings) = match loaded {
            Ok(loaded) => loaded,
            Err(findings) => return Ok(findings.into()),
        };
        let cluster = &setup.config.cluster;
        if !request.rollback
            && cluster.store.is_some()
            && cluster.store.as_deref() != self.store_url.as_deref()
        {
            let why = "`store` is not the one in use, and is read only when a controller starts; `csadmin migrate` moves a cluster from SQLite";
            setup.findings.warnings.push(why.into());
        }
        let ports = match self.bind_ports(cluster, &listeners, request.dry_run) {
            Ok(ports) => ports,
            Err(error) => return Ok(Findings::error(error).into()),
        };
        let applier = if request.dry_run { None } else { Some(Applier { user, action }) };
        let mut reply = self.put_in_force(setup, applier).await?;
        if !reply.errors.is_empty() {
            return Ok(reply);
        }
        reply.settings = settings;
        if !request.dry_run {
            tracing::info!("configuration {} is in force", reply.serial);
        }
        let mut authority = None;
        if ports.has_new_hosts_port() {
            authority = Some(self.core.write(secrets::authority_in).await?);
        }
        if let Err(warning) = listeners.serve(ports, authority) {
            reply.warnings.push(warning);
        }
        Ok(reply)
    }

    /// Reads and compiles the configuration that a request asks for, and lists the settings in which
    /// that configuration differs from the configuration in force.
    async fn load(
        &self,
        request: &v1::ReconfigureRequest,
    ) -> Result<(ConfigAction, Result<(Setup, Vec<String>), Findings>)> {
        // A dry run gets monitors of its own, so that it leaves no mark on the live monitors.
        let earlier = if request.dry_run { Vec::new() } else { self.live_monitors().await? };
        let mut past = None;
        let mut action = ConfigAction::Reconfig;
        if request.rollback {
            let (serial, files) = self.history.configuration(request.serial, 1).await?;
            action = ConfigAction::Rollback(serial);
            past = Some((format!("configuration {serial}"), files));
        }
        // The core reads this text, so that a reconfig works even if the history reader cannot connect.
        let read_latest =
            |view: &mut View| view.read_store_unflushed(|store| store.config_history(1));
        let latest = self.core.read(read_latest).await?.pop();
        let present_text = latest.map(|(.., text)| text).unwrap_or_default();
        let path = self.path.clone();
        let sandbox = self.monitors.sandbox();
        let compile = move || {
            let setup = match past {
                Some((origin, files)) => Setup::strict(files, &origin, &sandbox, &earlier)?,
                None => Setup::from_file(&path, &sandbox, &earlier)?,
            };
            let settings = changes::settings(&present_text, &setup.files.text);
            Ok((setup, settings))
        };
        Ok((action, blocking(compile).await?))
    }

    fn bind_ports(
        &self,
        new: &Cluster,
        listeners: &Listeners,
        is_dry_run: bool,
    ) -> Result<BoundPorts, String> {
        if self.store_url.is_some() && new.listen.is_none() && listeners.hosts_address().is_some() {
            return Err("the configuration has no `listen`, which standbys need; add it to cb.yaml, and run `csadmin reconfig`".into());
        }
        if is_dry_run {
            return Ok(BoundPorts::default());
        }
        BoundPorts::bind(new, Some(&self.in_force().cluster))
    }

    /// Takes the engine to a compiled configuration. Without an `applier` this is a dry run.
    async fn put_in_force(
        &self,
        mut setup: Setup,
        applier: Option<Applier>,
    ) -> Result<v1::ReconfigureReply> {
        let policies = std::mem::take(&mut setup.policies);
        let config = setup.config.clone();
        let monitors = self.monitors();
        let Some(applier) = applier else {
            return self
                .core
                .write(move |txn| apply::dry_run(txn, &monitors, setup, policies))
                .await;
        };
        let begin = |txn: &mut Transaction| {
            let now = txn.now();
            txn.engine_mut().advance(now);
            Ok(txn.engine_mut().begin_reconfig(config, policies, now))
        };
        let (reconfig, refresh) = self.core.write(begin).await?;
        let begun = (reconfig, blocking(|| refresh.finish()).await?);
        let (reply, refresh) =
            self.core.write(move |txn| apply::apply(txn, &monitors, setup, begun, applier)).await?;

        // A reconfig returns only when the new order is in force.
        if let Some(refresh) = refresh {
            let scores = blocking(|| refresh.finish()).await?;
            let install = |txn: &mut Transaction| {
                let now = txn.now();
                drop_in_background(txn.engine_mut().install(scores, now));
                Ok(())
            };
            self.core.write(install).await?;
        }
        Ok(reply)
    }

    /// Looks up the members of `@system` groups whenever no reconfig has done so for a while.
    pub(crate) async fn follow_system_groups(&self) {
        let mut configs = self.configs();
        loop {
            let interval = configs.borrow_and_update().general.system_group_interval;
            match tokio::time::timeout(interval, configs.changed()).await {
                Ok(Ok(())) => continue,
                Ok(Err(_core_has_stopped)) => return,
                Err(_interval_has_passed) => {}
            }
            if let Err(error) = self.refresh_system_groups().await {
                tracing::warn!("the members of @system groups stay as they were: {error}");
            }
        }
    }

    async fn refresh_system_groups(&self) -> Result<()> {
        let _one_at_a_time = self.listeners.lock().await;
        let config = self.in_force();
        if !blocking(move || system_groups::have_changed(&config)).await?? {
            return Ok(());
        }
        let earlier = self.live_monitors().await?;
        let Some(files) = self.history.read(|store| store.config()).await? else { return Ok(()) };
        let sandbox = self.monitors.sandbox();
        let Ok(mut setup) = blocking(move || Setup::strict(files, "", &sandbox, &earlier)).await?
        else {
            return Ok(());
        };
        setup.findings = Findings::default();
        let applier = Applier { user: Name::default(), action: ConfigAction::RefreshGroups };
        self.put_in_force(setup, Some(applier)).await?;
        Ok(())
    }
}
