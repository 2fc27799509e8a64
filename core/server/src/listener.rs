//! Serves the API on the cluster's socket and, where cb.yaml asks for it, over mutual TLS.

use std::{net::SocketAddr, time::Duration};

use capstan_api::{
    MAX_REQUEST_BYTES,
    open_files::patient,
    tls::Authority,
    v1::{agents_server::AgentsServer, scheduler_server::SchedulerServer},
};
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
    if let Err(error) = routes(Server::builder(), service).serve_with_incoming(incoming).await {
        tracing::error!("the cluster's socket has failed: {error}");
    }
}

/// The TCP listener, if there is one.
#[derive(Default)]
pub(crate) struct Listener(Option<(SocketAddr, JoinHandle<()>)>);

impl Listener {
    /// Takes an address without serving it yet, so that a reconfig can still fail cleanly.
    pub(crate) fn bind(address: Option<SocketAddr>) -> Result<Option<TcpIncoming>, String> {
        let bind = |address| {
            TcpIncoming::bind(address)
                .map_err(|error| format!("cannot listen on {address}: {error}"))
        };
        address.map(bind).transpose()
    }

    /// The address that it has, with the port that the system chose if it was asked to.
    pub(crate) fn address(&self) -> Option<SocketAddr> {
        self.0.as_ref().map(|(address, _)| *address)
    }

    /// Accepts connections from `incoming` alone. Those that are open stay so.
    pub(crate) fn serve(
        &mut self,
        incoming: Option<(TcpIncoming, Authority)>,
        service: &Service,
    ) -> Result<(), String> {
        self.0.take().into_iter().for_each(|(_, task)| task.abort());
        let Some((incoming, authority)) = incoming else { return Ok(()) };
        let address = incoming.local_addr().map_err(|error| error.to_string())?;
        let tls = authority.server().map_err(|error| error.to_string())?;
        let server = Server::builder()
            .http2_keepalive_interval(Some(KEEPALIVE))
            .http2_keepalive_timeout(Some(KEEPALIVE));
        let router = routes(
            server.tls_config(tls).map_err(|error| capstan_api::describe(&error))?,
            service.clone(),
        );
        let serving = tokio::spawn(async move {
            if let Err(error) =
                router.serve_with_incoming(patient(incoming.with_nodelay(Some(true)))).await
            {
                tracing::error!("the listener on {address} has failed: {error}");
            }
        });
        tracing::info!("listening for hosts on {address}");
        self.0 = Some((address, serving));
        Ok(())
    }
}
