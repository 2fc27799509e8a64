//! Registers agents, and acts on their reports.

use capstan_api::{
    millis,
    peer::{Peer, is_operator},
    v1::{self, order::Order, report::Report},
};
use capstan_engine::Registration;
use capstan_model::{Name, names::printable};
use capstan_store::CertificateKind;
use tokio::sync::mpsc;
use tokio_stream::{Stream, StreamExt};

use super::{
    App,
    auth::{has_expired, honoured_certificate, is_due_for_renewal},
};
use crate::{
    agents::{AgentHub, ConnectionId, OrderStream},
    error::{OperationError, Result},
    streams::StreamRouter,
    txn::{CoreHandle, Transaction, View},
};

/// How many reports of one connection may wait for room in the core's inbox while the connection's
/// frames are still read. At most one is a status, because an agent sends its next status only after
/// the renewal that answers the last. The others are jobs' ends, which must not be dropped.
const MAX_WAITING_REPORTS: usize = 256;

/// Admits an agent that has said hello. Returns the session that takes the agent's reports, and the
/// orders to send to the agent.
pub(crate) async fn register_agent(
    app: &App,
    caller: Peer,
    hello: v1::Hello,
) -> Result<(AgentSession, OrderStream)> {
    let host = Name::from(&*printable(&hello.host));
    let register = {
        let host = host.clone();
        let hub = app.hub.clone();
        move |txn: &mut Transaction| register(txn, &hub, caller, host, hello)
    };
    let (connection, orders) = app.core.write(register).await?;
    let session = AgentSession {
        host,
        connection,
        core: app.core.clone(),
        hub: app.hub.clone(),
        router: app.router.clone(),
    };
    Ok((session, orders))
}

/// One connection of an agent.
pub(crate) struct AgentSession {
    host: Name,
    connection: ConnectionId,
    core: CoreHandle,
    hub: AgentHub,
    router: StreamRouter,
}

impl AgentSession {
    /// Acts on the agent's reports until they end, and then tells the engine that the agent has left.
    ///
    /// Frames go straight to the router, so a full inbox does not hold them up. All other reports reach
    /// the core in the order in which they came. A task's last frames reach the router before the
    /// job's end reaches the core, whose commit closes the task's route.
    pub(crate) async fn serve(self, mut reports: impl Stream<Item = Report> + Unpin) {
        // Reports are boxed, because a channel allocates room for 32 at once and every host has one.
        let (for_core, mut waiting) = mpsc::channel(MAX_WAITING_REPORTS);
        let read = async {
            while let Some(report) = reports.next().await {
                match report {
                    Report::Frame(frame) => self.router.send_to_command(self.connection, frame),
                    report => _ = for_core.send(Box::new(report)).await,
                }
            }
            drop(for_core);
        };
        let post = async {
            while let Some(report) = waiting.recv().await {
                self.post(*report).await;
            }
        };
        tokio::join!(read, post);
        self.close().await;
    }

    /// Hands a report to the core, and waits while the core's inbox is full.
    async fn post(&self, report: Report) {
        match report {
            Report::Status(status) => {
                self.on_core(move |txn, hub, host| take_status(txn, hub, host, &status)).await;
            }
            Report::Ended(ended) => {
                self.on_core(move |txn, _, host| {
                    let (attempt, outcome) = ended.read();
                    let now = txn.now();
                    txn.engine_mut().attempt_ended(&host, attempt, outcome, now);
                })
                .await;
            }
            Report::Renewed(fingerprint) => {
                self.on_core(move |txn, hub, host| {
                    if let Ok(renewed) = honoured_certificate(txn, &fingerprint)
                        && renewed.host == host
                    {
                        hub.set_standing(&host, renewed.standing);
                    }
                })
                .await;
            }
            Report::Frame(_) | Report::Hello(_) | Report::Warning(_) => {}
        }
    }

    /// Tells the engine that the connection has ended.
    async fn close(self) {
        self.on_core(|txn, hub, host| {
            tracing::info!("host {host} has disconnected");
            disconnect(txn, hub, &host);
        })
        .await;
    }

    /// Runs `handle` on the core, unless this connection has been closed or replaced by then.
    async fn on_core(
        &self,
        handle: impl FnOnce(&mut Transaction, &AgentHub, Name) + Send + 'static,
    ) {
        let host = self.host.clone();
        let hub = self.hub.clone();
        let connection = self.connection;
        self.core
            .post_report(move |txn| {
                if hub.connection_id(&host) == Some(connection) {
                    handle(txn, &hub, host);
                }
            })
            .await;
    }
}

/// Closes a host's connection, and tells the engine.
pub(super) fn disconnect(txn: &mut Transaction, hub: &AgentHub, host: &str) {
    hub.disconnect(host);
    txn.engine_mut().host_left(host);
}

/// Checks that a caller may speak for `host`, and returns the standing of any certificate that they use.
fn authenticate(view: &mut View, caller: Peer, host: &Name) -> Result<Option<CertificateKind>> {
    match caller {
        Peer::Local(user) if is_operator(user.uid) => Ok(None),
        Peer::Local(user) => Err(OperationError::denied(format!(
            "{} may not run an agent of this cluster",
            user.name
        ))),
        Peer::Remote { fingerprint, .. } => {
            let certificate = honoured_certificate(view, &fingerprint)?;
            if certificate.host != *host {
                return Err(OperationError::denied(format!(
                    "the certificate of host `{}` cannot speak for `{host}`",
                    certificate.host
                )));
            }
            Ok(Some(certificate.standing))
        }
    }
}

fn register(
    txn: &mut Transaction,
    hub: &AgentHub,
    caller: Peer,
    host: Name,
    hello: v1::Hello,
) -> Result<(ConnectionId, OrderStream)> {
    let standing = authenticate(txn, caller, &host)?;
    if hello.epoch > txn.epoch() {
        return Err(OperationError::Unavailable(format!(
            "host `{host}` has had orders from a later controller than this"
        )));
    }
    if txn.engine().supervisor(&host).is_some_and(|other| other != hello.supervisor) {
        return Err(OperationError::Unavailable(format!(
            "another agent is connected as host `{host}`"
        )));
    }
    let status = hello.status.unwrap_or_default();
    let registration = Registration {
        hardware: hello.hardware.unwrap_or_default().into(),
        load: status.read_load(),
        supervisor: hello.supervisor,
        attempts: hello.attempts.into_iter().map(Some).map(v1::Attempt::read).collect(),
    };
    let now = txn.now();
    txn.engine_mut().host_joined(&host, registration, now)?;
    let connection = hub.connect(host.clone(), hello.agent.unwrap_or_default(), standing);
    tracing::info!("host {host} has connected");
    renew_leases(txn, hub, host, &status);
    Ok(connection)
}

fn take_status(txn: &mut Transaction, hub: &AgentHub, host: Name, status: &v1::Status) {
    let samples = status.samples.iter().copied().map(Into::into).collect();
    let now = txn.now();
    txn.engine_mut().host_reported(&host, status.read_load(), samples, now);
    renew_leases(txn, hub, host, status);
}

/// Answers a hello or a status. The renewal lets the host's jobs go on, so it is sent only after the
/// commit, and after the orders that end the attempts which must not go on.
fn renew_leases(txn: &mut Transaction, hub: &AgentHub, host: Name, status: &v1::Status) {
    hub.note_clock(&host, status.time_ms);
    let standing = hub.standing(&host);
    if standing.is_some_and(|standing| has_expired(txn, standing)) {
        tracing::warn!("the certificate of host {host} has expired, since it was not renewed");
        disconnect(txn, hub, &host);
        return;
    }
    let general = &txn.config().general;
    let renewal = v1::Renewal {
        clock_ms: status.clock_ms,
        report_interval_ms: millis(general.report_interval()),
        patience_ms: millis(general.patience()),
        epoch: txn.epoch(),
        candidates: txn.candidate_addresses(),
        certificate_is_due: standing.is_some_and(|standing| is_due_for_renewal(txn, standing)),
    };
    txn.send_after_commit(host, Order::Renewal(renewal));
}
