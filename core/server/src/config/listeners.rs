//! Opens and closes the TCP ports that cb.yaml asks for: `listen` for hosts, and `metrics`.

use std::net::SocketAddr;

use capstan_api::tls::Authority;
use capstan_config::Cluster;
use tokio::task::JoinHandle;
use tonic::transport::server::TcpIncoming;

/// Starts a transport on a port. Each method returns the task that accepts the port's connections.
pub(crate) trait PortServer: Send + Sync {
    fn serve_hosts(
        &self,
        incoming: TcpIncoming,
        address: SocketAddr,
        authority: &Authority,
    ) -> Result<JoinHandle<()>, String>;

    fn serve_metrics(&self, incoming: TcpIncoming) -> Result<JoinHandle<()>, String>;
}

/// What a new configuration does to one port.
#[derive(Default)]
enum PortChange {
    #[default]
    Keep,
    Close,
    Open(TcpIncoming),
}

impl PortChange {
    /// `key` is the port's key under `cluster:`.
    fn bind(key: &str, new: Option<SocketAddr>, old: Option<SocketAddr>) -> Result<Self, String> {
        if new == old {
            return Ok(Self::Keep);
        }
        let Some(address) = new else { return Ok(Self::Close) };
        TcpIncoming::bind(address).map(Self::Open).map_err(|error| {
            let hint = if old.is_some_and(|old| old.port() == address.port()) {
                "; the controller has that port, so first reconfig to another"
            } else {
                ""
            };
            format!("cluster.{key}: cannot listen on {address}: {error}{hint}")
        })
    }
}

/// Ports that are bound but not yet served, so that a reconfig can still fail and change nothing.
#[derive(Default)]
pub(crate) struct BoundPorts {
    hosts: PortChange,
    metrics: PortChange,
}

impl BoundPorts {
    /// Binds the ports that `new` has and `old` does not.
    pub(crate) fn bind(new: &Cluster, old: Option<&Cluster>) -> Result<Self, String> {
        Ok(Self {
            hosts: PortChange::bind("listen", new.listen, old.and_then(|old| old.listen))?,
            metrics: PortChange::bind("metrics", new.metrics, old.and_then(|old| old.metrics))?,
        })
    }

    pub(crate) fn has_new_hosts_port(&self) -> bool {
        matches!(self.hosts, PortChange::Open(_))
    }
}

/// A port that accepts connections until this is dropped. Hosts that are connected stay connected.
struct Port {
    address: SocketAddr,
    accepting: JoinHandle<()>,
}

impl Drop for Port {
    fn drop(&mut self) {
        self.accepting.abort();
    }
}

/// The TCP ports that are being served.
pub(crate) struct Listeners {
    server: Box<dyn PortServer>,
    hosts: Option<Port>,
    metrics: Option<Port>,
}

impl Listeners {
    pub(crate) fn new(server: Box<dyn PortServer>) -> Self {
        Self { server, hosts: None, metrics: None }
    }

    /// The address for hosts. If cb.yaml gives port 0, this has the port that the system chose.
    pub(super) fn hosts_address(&self) -> Option<SocketAddr> {
        self.hosts.as_ref().map(|port| port.address)
    }

    /// Carries out the changes of `ports`. A new port for hosts needs the `authority`.
    pub(super) fn serve(
        &mut self,
        ports: BoundPorts,
        authority: Option<Authority>,
    ) -> Result<(), String> {
        match ports.metrics {
            PortChange::Keep => {}
            PortChange::Close => self.metrics = None,
            PortChange::Open(incoming) => {
                let address = incoming.local_addr().map_err(|error| error.to_string())?;
                let accepting = self.server.serve_metrics(incoming)?;
                tracing::info!("serving metrics at http://{address}/metrics");
                self.metrics = Some(Port { address, accepting });
            }
        }
        match (ports.hosts, authority) {
            (PortChange::Keep, _) => {}
            (PortChange::Close, _) | (PortChange::Open(_), None) => self.hosts = None,
            (PortChange::Open(incoming), Some(authority)) => {
                let address = incoming.local_addr().map_err(|error| error.to_string())?;
                let accepting = self.server.serve_hosts(incoming, address, &authority)?;
                tracing::info!("listening for hosts on {address}");
                self.hosts = Some(Port { address, accepting });
            }
        }
        Ok(())
    }
}
