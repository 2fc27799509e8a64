//! Builds the parts of a controller that has its store, joins them, and starts the transports.

use std::{
    net::SocketAddr,
    sync::{Arc, OnceLock, Weak},
};

use capstan_api::{
    ClusterDir,
    rate_limit::{Limits, RateLimiter},
    tls::Authority,
};
use capstan_config::Config;
use capstan_engine::Engine;
use capstan_model::Name;
use capstan_sandbox::Sandbox;
use capstan_store::Store;
use tokio::{
    sync::{Mutex, watch},
    task::JoinHandle,
};
use tonic::transport::server::TcpIncoming;

use super::{Location, Server, listen_in};
use crate::{
    agents::AgentHub,
    app::{self, App, Authenticator, JobNames, MetricsToken, Parts},
    config::{
        BoundPorts, ConfigAction, ConfigManager, Listeners, PolicyMonitors, PortServer, Setup,
        provenance,
    },
    error::Error,
    grpc,
    history::{HistoryReader, Source},
    http,
    identity::Mode,
    metrics::Metrics,
    notify::{JobWaiters, Mailer},
    secrets,
    streams::StreamRouter,
    txn::{Subscriber, TransactionCore},
};

/// Puts the transports on the ports that the config manager opens.
#[derive(Clone)]
struct Transports {
    /// The app owns the config manager, which owns this value. So the app is set later, and weakly.
    app: Arc<OnceLock<Weak<App>>>,
    limiter: RateLimiter,
}

impl Transports {
    fn new(configs: watch::Receiver<Arc<Config>>) -> Self {
        let limiter = RateLimiter::new(move || {
            let general = &configs.borrow().general;
            Limits { requests: general.user_request_rate, connections: general.user_connections }
        });
        Self { app: Arc::default(), limiter }
    }

    fn app(&self) -> Result<Arc<App>, String> {
        self.app.get().and_then(Weak::upgrade).ok_or_else(|| Error::Stopped.to_string())
    }
}

impl PortServer for Transports {
    fn serve_hosts(
        &self,
        incoming: TcpIncoming,
        address: SocketAddr,
        authority: &Authority,
    ) -> Result<JoinHandle<()>, String> {
        grpc::serve_hosts(incoming, address, authority, self.app()?, &self.limiter)
    }

    fn serve_metrics(&self, incoming: TcpIncoming) -> Result<JoinHandle<()>, String> {
        Ok(tokio::spawn(http::serve(incoming, self.app()?)))
    }
}

/// Starts a controller on `host`. `location` is its database, unless the store is SQLite.
pub(super) async fn start(
    dir: &ClusterDir,
    location: Option<&Location>,
    mut store: Store,
    sandbox: Arc<Sandbox>,
    mode: Mode,
    host: Name,
) -> Result<Server, Error> {
    // The first commit stores the configuration, and the secrets that it needs.
    let setup = tokio::task::block_in_place(|| Setup::at_start(dir, &store, &sandbox, mode))?;
    let ports = BoundPorts::bind(&setup.config.cluster, None).map_err(Error::Listen)?;
    let user = capstan_api::peer::own_user().await.name;
    // A module that no longer loads has no digest, so the configuration must stay as it was accepted.
    if setup.findings.errors.is_empty() {
        let provenance = provenance(user, ConfigAction::Start, &setup.monitors, capstan_api::now());
        store.put_config(&setup.files, &provenance)?;
    }
    let mut authority = None;
    if ports.has_new_hosts_port() {
        authority = Some(secrets::authority(&mut store)?);
    }
    let metrics_token = MetricsToken::new(secrets::metrics_token(&mut store)?);
    store.commit()?;
    if let Some(location) = location {
        location.remember(dir)?;
    }

    // The core starts from the stored jobs, with the parts that follow its commits.
    let now = capstan_api::now();
    let engine = Engine::new(setup.config, setup.policies, store.recover(now)?, now);
    let hub = AgentHub::default();
    let router = StreamRouter::new(hub.clone());
    for job in engine.active_jobs(None).filter(|job| job.spec.interactive) {
        router.expect_command(job.reference);
    }
    let metrics = Metrics::new();
    let waiters = JobWaiters::default();
    let job_names = JobNames::default();
    let subscribers: Vec<Box<dyn Subscriber>> = vec![
        Box::new(router.clone()),
        Box::new(metrics.clone()),
        Box::new(waiters.clone()),
        Box::new(Mailer::spawn()),
        Box::new(job_names.clone()),
    ];
    let monitors = PolicyMonitors::new(sandbox, setup.monitors);
    let term = store.term().cloned();
    let loader = Box::new(monitors.clone());
    let core = TransactionCore::spawn(engine, store, hub.clone(), loader, subscribers)?;

    // The remaining parts send their work to the core.
    let history = HistoryReader::spawn(match location {
        Some(location) => Source::Database(location.url.clone()),
        None => Source::Directory(dir.state()),
    })?;
    let transports = Transports::new(core.configs.clone());
    let config = Arc::new(ConfigManager::new(
        dir.config(),
        location.map(|location| location.text.clone()),
        core.handle.clone(),
        history.clone(),
        monitors,
        core.configs.clone(),
        Listeners::new(Box::new(transports.clone())),
    ));
    let app = Arc::new(App::new(Parts {
        core: core.handle,
        hub,
        router,
        config: config.clone(),
        history,
        authenticator: Authenticator::new(mode, host),
        waiters,
        job_names,
        metrics,
        metrics_token,
    }));
    transports.app.get_or_init(|| Arc::downgrade(&app));

    let socket = listen_in(dir)?;
    config.open_ports(ports, authority).await.map_err(Error::Listen)?;
    tokio::spawn(grpc::serve_socket(socket, app.clone(), transports.limiter));
    app::spawn_routine_work(&app);
    Ok(Server { app, configs: core.configs, term, stopped: Mutex::new(core.stopped) })
}
