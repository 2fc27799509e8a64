//! Serves the API on the cluster's socket and, where cb.yaml asks for them, over mutual TLS and as metrics.

use std::{net::SocketAddr, time::Duration};

use capstan_api::{
    MAX_REQUEST_BYTES, flow,
    open_files::pause_after_errors,
    tls::Authority,
    v1::{agents_server::AgentsServer, scheduler_server::SchedulerServer},
};
use capstan_config::Cluster;
use tokio::{net::UnixListener, task::JoinHandle};
use tonic::transport::{
    Server,
    server::{Router, TcpIncoming},
};

use crate::service::Service;

const KEEPALIVE: Duration = Duration::from_secs(10);

fn routes(mut server: Server, service: Service) -> Router {
    let agents = AgentsServer::new(service.clone()).max_decoding_message_size(MAX_REQUEST_BYTES);
    let users = SchedulerServer::new(service.clone()).max_decoding_message_size(MAX_REQUEST_BYTES);
    server.add_service(service.door.guard(agents)).add_service(service.door.guard(users))
}

/// How other hosts reach a listener on `host`. What is `given` may lack a port, or be empty.
pub(crate) fn advertised(given: &str, own: SocketAddr, host: &str) -> String {
    match given {
        _ if given.rsplit_once(':').is_some_and(|(_, port)| port.parse::<u16>().is_ok()) => {
            given.into()
        }
        "" if own.ip().is_unspecified() => format!("{host}:{}", own.port()),
        "" => own.to_string(),
        _ => format!("{given}:{}", own.port()),
    }
}

pub(crate) async fn serve_socket(socket: UnixListener, service: Service) {
    let incoming = service.door.admit(socket);
    if let Err(error) = routes(flow::server(), service).serve_with_incoming(incoming).await {
        tracing::error!("the cluster's socket has failed: {error}");
    }
}

/// Ports that are taken and not yet served, so that a reconfig can still fail cleanly. Each is
/// `None` if it stays as it is, and has `None` if it is to be closed.
#[derive(Default)]
pub(crate) struct Bound {
    hosts: Option<Option<TcpIncoming>>,
    metrics: Option<Option<TcpIncoming>>,
}

impl Bound {
    /// Those of `new` that `old` does not have.
    pub(crate) fn take(new: &Cluster, old: Option<&Cluster>) -> Result<Self, String> {
        let take = |key: &str, of: fn(&Cluster) -> Option<SocketAddr>| {
            let bind = |address: SocketAddr| {
                let is_own = old.and_then(of).is_some_and(|old| old.port() == address.port());
                let hint = if is_own {
                    "; the controller has that port, so first reconfig to another"
                } else {
                    ""
                };
                TcpIncoming::bind(address).map_err(|error| {
                    format!("cluster.{key}: cannot listen on {address}: {error}{hint}")
                })
            };
            (of(new) != old.and_then(of)).then(|| of(new).map(bind).transpose()).transpose()
        };
        Ok(Self {
            hosts: take("listen", |it| it.listen)?,
            metrics: take("metrics", |it| it.metrics)?,
        })
    }

    pub(crate) fn has_hosts(&self) -> bool {
        matches!(self.hosts, Some(Some(_)))
    }
}

/// A port that is served until this is dropped. Hosts that are connected stay so.
struct Port(SocketAddr, JoinHandle<()>);

impl Drop for Port {
    fn drop(&mut self) {
        self.1.abort();
    }
}

/// The TCP listeners.
#[derive(Default)]
pub(crate) struct Listeners {
    hosts: Option<Port>,
    metrics: Option<Port>,
}

impl Listeners {
    /// The address for hosts, with the port that the system chose if it was asked to.
    pub(crate) fn address(&self) -> Option<SocketAddr> {
        self.hosts.as_ref().map(|Port(address, _)| *address)
    }

    /// `authority` is needed if there is a new port for hosts.
    pub(crate) fn serve(
        &mut self,
        bound: Bound,
        authority: Option<Authority>,
        service: &Service,
    ) -> Result<(), String> {
        if let Some(incoming) = bound.metrics {
            self.metrics = incoming.map(|it| serve_metrics(it, service)).transpose()?;
        }
        if let Some(incoming) = bound.hosts {
            let serve = |(incoming, authority)| serve_hosts(incoming, &authority, service);
            self.hosts = incoming.zip(authority).map(serve).transpose()?;
        }
        Ok(())
    }
}

fn serve_metrics(incoming: TcpIncoming, service: &Service) -> Result<Port, String> {
    let address = incoming.local_addr().map_err(|error| error.to_string())?;
    tracing::info!("serving metrics at http://{address}/metrics");
    Ok(Port(address, tokio::spawn(crate::metrics::serve(incoming, service.clone()))))
}

fn serve_hosts(
    incoming: TcpIncoming,
    authority: &Authority,
    service: &Service,
) -> Result<Port, String> {
    let address = incoming.local_addr().map_err(|error| error.to_string())?;
    let tls = authority.server().map_err(|error| error.to_string())?;
    let server = flow::server()
        .http2_keepalive_interval(Some(KEEPALIVE))
        .http2_keepalive_timeout(Some(KEEPALIVE));
    let router = routes(
        server.tls_config(tls).map_err(|error| capstan_api::describe(&error))?,
        service.clone(),
    );
    let serving = tokio::spawn(async move {
        if let Err(error) =
            router.serve_with_incoming(pause_after_errors(incoming.with_nodelay(Some(true)))).await
        {
            tracing::error!("the listener on {address} has failed: {error}");
        }
    });
    tracing::info!("listening for hosts on {address}");
    Ok(Port(address, serving))
}
