//! Provides one function for each operation of the controller.
//!
//! An operation takes the [`App`], the caller as the transport knows them, and the request. It returns
//! its reply or an [`OperationError`], and knows nothing of gRPC or HTTP. Work that has to agree with
//! the engine runs as a closure on the transaction core, where the caller is also authenticated.

mod accounts;
mod agents;
mod auth;
mod certificates;
mod cluster;
mod configuration;
mod control;
mod convert;
mod hosts;
mod job_info;
mod lifecycle;
mod list_jobs;
mod metrics;
mod policies;
mod queues;
mod request;
mod retention;
mod submit;
mod tasks;
mod user_names;
mod wait;

use std::sync::Arc;

use capstan_api::{peer::Peer, retry::REQUEST_ID};
use prost::Message;

pub(crate) use accounts::{edit_accounting, list_accounting, list_shares};
pub(crate) use agents::register_agent;
pub(crate) use auth::Authenticator;
use auth::Client;
pub(crate) use certificates::{enrol, invite, list_certificates, revoke};
pub(crate) use cluster::{describe_cluster, switch};
pub(crate) use configuration::{get_configuration, list_configurations, reconfigure};
pub(crate) use control::control;
pub(crate) use hosts::{list_hosts, list_resources};
pub(crate) use lifecycle::{await_hosts, busy_hosts, spawn_routine_work, wind_down};
pub(crate) use list_jobs::{JobListing, list_jobs};
pub(crate) use metrics::{
    MetricsToken, authorize_scraper, get_metrics, get_metrics_token, scrape_metrics,
};
pub(crate) use policies::list_policies;
pub(crate) use queues::list_queues;
pub(crate) use request::JobNames;
pub(crate) use submit::submit;
pub(crate) use tasks::attach;
pub(crate) use wait::wait;

use crate::{
    agents::AgentHub,
    config::ConfigManager,
    error::{OperationError, Result},
    history::HistoryReader,
    metrics::Metrics,
    notify::JobWaiters,
    streams::StreamRouter,
    txn::{CoreHandle, Transaction, View},
};

const MAX_REQUEST_ID_CHARS: usize = 64;

/// The id that a client gives a request, so that sending it again does not carry it out again.
pub(crate) struct RequestId(String);

impl RequestId {
    /// `text` is `None` if the transport's header is not ASCII.
    pub(crate) fn parse(text: Option<&str>) -> Result<Self> {
        match text {
            Some(id) if (1..=MAX_REQUEST_ID_CHARS).contains(&id.len()) => Ok(Self(id.into())),
            _ => Err(OperationError::invalid(format!(
                "{REQUEST_ID} has 1 to {MAX_REQUEST_ID_CHARS} ASCII characters"
            ))),
        }
    }
}

/// The parts that operations work through, as the daemon hands them over.
pub(crate) struct Parts {
    pub(crate) core: CoreHandle,
    pub(crate) hub: AgentHub,
    pub(crate) router: StreamRouter,
    pub(crate) config: Arc<ConfigManager>,
    pub(crate) history: HistoryReader,
    pub(crate) authenticator: Authenticator,
    pub(crate) waiters: JobWaiters,
    pub(crate) job_names: JobNames,
    pub(crate) metrics: Metrics,
    pub(crate) metrics_token: MetricsToken,
}

/// A running controller, as a transport sees it. The fields are private, so a transport can do nothing
/// with it but call operations.
pub(crate) struct App {
    core: CoreHandle,
    hub: AgentHub,
    router: StreamRouter,
    config: Arc<ConfigManager>,
    history: HistoryReader,
    authenticator: Arc<Authenticator>,
    waiters: JobWaiters,
    job_names: JobNames,
    metrics: Metrics,
    metrics_token: Arc<MetricsToken>,
}

impl App {
    pub(crate) fn new(parts: Parts) -> Self {
        Self {
            core: parts.core,
            hub: parts.hub,
            router: parts.router,
            config: parts.config,
            history: parts.history,
            authenticator: Arc::new(parts.authenticator),
            waiters: parts.waiters,
            job_names: parts.job_names,
            metrics: parts.metrics,
            metrics_token: Arc::new(parts.metrics_token),
        }
    }

    /// Authenticates the caller and runs a change, both in the same batch.
    async fn write_as<T: Send + 'static>(
        &self,
        caller: Peer,
        change: impl FnOnce(&mut Transaction, &Client) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let authenticator = self.authenticator.clone();
        self.core
            .write(move |txn| {
                let client = authenticator.identify(txn, caller)?;
                change(txn, &client)
            })
            .await
    }

    /// Authenticates the caller and runs a query, both in the same batch.
    async fn read_as<T: Send + 'static>(
        &self,
        caller: Peer,
        query: impl FnOnce(&mut View, &Client) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        self.write_as(caller, |txn, client| query(txn, client)).await
    }

    /// As [`Self::write_as`], for a change that must not be made twice. If the request has an id, the
    /// same user gets the first reply again whenever they use that id for the same `operation`.
    async fn write_once<T: Message + Default + 'static>(
        &self,
        caller: Peer,
        operation: &'static str,
        request_id: Option<RequestId>,
        change: impl FnOnce(&mut Transaction, &Client) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        self.write_as(caller, move |txn, client| match request_id {
            Some(RequestId(id)) => {
                let key = format!("{id} {} {operation}", client.caller.user.uid);
                txn.once(&key, |txn| change(txn, client))
            }
            None => change(txn, client),
        })
        .await
    }

    /// Authenticates a caller who must be an administrator, for an operation that goes on off the core.
    async fn administrator(&self, caller: Peer) -> Result<Client> {
        self.read_as(caller, |view, client| {
            client.must_be_administrator(view)?;
            Ok(client.clone())
        })
        .await
    }
}
