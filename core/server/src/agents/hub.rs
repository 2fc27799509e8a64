//! Keeps the table of connected agents, and hands each agent its orders.

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex},
};

use capstan_api::{MAX_SKEW_S, v1};
use capstan_model::Name;
use capstan_store::CertificateKind;

use super::{FrameSender, OrderStream, Orders, downlink::Downlink};
use crate::sync::lock;

/// Identifies a connection, so that a late report on a connection that has been replaced is not
/// taken for a report on its successor.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct ConnectionId(u64);

/// Identifies a set of connections. A new connection raises `last_id`, and without one `count` can
/// only fall.
#[derive(Default, Clone, Copy, PartialEq, Eq)]
pub(crate) struct HubVersion {
    last_id: u64,
    count: usize,
}

struct Connection {
    id: ConnectionId,
    downlink: Downlink,
    agent: v1::AgentInfo,
    /// The standing of the agent's certificate. An agent in the controller's directory has none.
    standing: Option<CertificateKind>,
    /// How far ahead the host's clock is, if the clock is off.
    skew_s: Option<f64>,
}

#[derive(Default)]
struct Connections {
    by_host: BTreeMap<Name, Connection>,
    last_id: u64,
    /// The hosts that were disconnected for falling behind, until the core has told the engine.
    overflowed: Vec<Name>,
}

/// The connected agents. A clone shares the same table.
///
/// The engine has to agree about which hosts are connected, so connections are added and removed only
/// on the transaction core's thread.
#[derive(Clone, Default)]
pub(crate) struct AgentHub(Arc<Mutex<Connections>>);

impl AgentHub {
    /// Adds a host's connection in place of any earlier connection, and returns the orders for it.
    pub(crate) fn connect(
        &self,
        host: Name,
        agent: v1::AgentInfo,
        standing: Option<CertificateKind>,
    ) -> (ConnectionId, OrderStream) {
        let mut connections = lock(&self.0);
        connections.last_id += 1;
        let id = ConnectionId(connections.last_id);
        let (downlink, orders) = Downlink::new();
        connections
            .by_host
            .insert(host, Connection { id, downlink, agent, standing, skew_s: None });
        (id, orders)
    }

    /// Closes a host's connection, after the orders that wait on it.
    pub(crate) fn disconnect(&self, host: &str) {
        lock(&self.0).by_host.remove(host);
    }

    pub(crate) fn disconnect_all(&self) {
        lock(&self.0).by_host.clear();
    }

    /// Closes the connections of the hosts that `keep` rejects.
    pub(crate) fn retain(&self, keep: impl Fn(&str) -> bool) {
        lock(&self.0).by_host.retain(|host, _| keep(host));
    }

    /// Sends orders whose causes have been committed.
    ///
    /// Orders for a host that is not connected are dropped, and so is a host whose queue is full. The
    /// host's next registration brings it up to date. The connection must not outlive a dropped
    /// order, or a later renewal could extend the lease of an attempt that the order was to end.
    pub(crate) fn dispatch(&self, orders: Orders) {
        let mut connections = lock(&self.0);
        for (host, batch) in orders.into_batches() {
            let Some(connection) = connections.by_host.get(&host) else { continue };
            if connection.downlink.send(batch).is_err() {
                tracing::warn!("host {host} is disconnected, since it is not taking its orders");
                connections.by_host.remove(&host);
                connections.overflowed.push(host);
            }
        }
    }

    /// The hosts that [`Self::dispatch`] has disconnected since the last call.
    pub(crate) fn take_overflowed(&self) -> Vec<Name> {
        std::mem::take(&mut lock(&self.0).overflowed)
    }

    /// A value that changes whenever a connection is added, replaced or closed.
    pub(crate) fn version(&self) -> HubVersion {
        let connections = lock(&self.0);
        HubVersion { last_id: connections.last_id, count: connections.by_host.len() }
    }

    pub(crate) fn connection_id(&self, host: &str) -> Option<ConnectionId> {
        Some(lock(&self.0).by_host.get(host)?.id)
    }

    /// A host's connection, and the way to send frames to its tasks on that connection.
    pub(crate) fn frame_sender(&self, host: &str) -> Option<(ConnectionId, FrameSender)> {
        let connections = lock(&self.0);
        let connection = connections.by_host.get(host)?;
        Some((connection.id, connection.downlink.frame_sender()))
    }

    pub(crate) fn agent_info(&self, host: &str) -> Option<v1::AgentInfo> {
        Some(lock(&self.0).by_host.get(host)?.agent.clone())
    }

    /// The standing of the certificate that a host's agent uses.
    pub(crate) fn standing(&self, host: &str) -> Option<CertificateKind> {
        lock(&self.0).by_host.get(host)?.standing
    }

    /// Records that a host's agent has saved a renewed certificate.
    pub(crate) fn set_standing(&self, host: &str, standing: CertificateKind) {
        if let Some(connection) = lock(&self.0).by_host.get_mut(host) {
            connection.standing = Some(standing);
        }
    }

    /// How far ahead a host's clock is, if the clock is off.
    pub(crate) fn clock_skew_s(&self, host: &str) -> Option<f64> {
        lock(&self.0).by_host.get(host)?.skew_s
    }

    /// Compares the time in a host's report with the controller's, and warns once if the two differ.
    /// A time of 0 means that the agent gave none.
    pub(crate) fn note_clock(&self, host: &str, time_ms: u64) {
        let mut connections = lock(&self.0);
        let Some(connection) = connections.by_host.get_mut(host) else { return };
        let skew_s = (time_ms as f64 - capstan_api::now().0 as f64) / 1e3;
        if time_ms == 0 || skew_s.abs() <= MAX_SKEW_S {
            connection.skew_s = None;
            return;
        }
        if connection.skew_s.is_none() {
            let direction = if skew_s > 0.0 { "ahead of" } else { "behind" };
            tracing::warn!(
                "the clock of host {host} is {:.0} s {direction} the controller's; its jobs are not affected",
                skew_s.abs()
            );
        }
        connection.skew_s = Some(skew_s);
    }
}

#[tokio::test]
async fn an_agent_that_falls_behind_is_disconnected_and_gets_no_order_after_the_gap() {
    use tokio_stream::StreamExt;

    use super::downlink::MAX_WAITING_BATCHES;

    let hub = AgentHub::default();
    let (_, stream) = hub.connect("h1".into(), v1::AgentInfo::default(), None);
    for _ in 0..MAX_WAITING_BATCHES + 2 {
        let mut orders = Orders::default();
        orders.push("h1".into(), v1::order::Order::Poll(true).into());
        orders.push("h1".into(), v1::order::Order::Poll(false).into());
        hub.dispatch(orders);
    }
    assert_eq!(hub.take_overflowed(), [Name::from("h1")]);
    assert_eq!(hub.connection_id("h1"), None);
    assert_eq!(stream.collect::<Vec<_>>().await.len(), 2 * MAX_WAITING_BATCHES);
}
