//! The gRPC transport serves the API on the cluster's socket, and over mutual TLS.
//!
//! Each method names its caller, calls one operation of `app`, and turns the result into a response.
//! No other part of the server knows of gRPC's status codes.

mod agents;
mod scheduler;

use std::{net::SocketAddr, pin::Pin, sync::Arc, time::Duration};

use capstan_api::{
    MAX_REQUEST_BYTES, flow,
    open_files::pause_after_errors,
    rate_limit::RateLimiter,
    tls::Authority,
    v1::{agents_server::AgentsServer, scheduler_server::SchedulerServer},
};
use tokio::{net::UnixListener, task::JoinHandle};
use tokio_stream::Stream;
use tonic::{
    Code, Response, Status,
    transport::{
        Server,
        server::{Router, TcpIncoming},
    },
};

use crate::{
    app::App,
    error::{ErrorKind, OperationError},
};

const KEEPALIVE: Duration = Duration::from_secs(10);

type Answer<T> = Result<Response<T>, Status>;
type ResponseStream<T> = Pin<Box<dyn Stream<Item = Result<T, Status>> + Send>>;

impl From<OperationError> for Status {
    fn from(error: OperationError) -> Self {
        let code = match error.kind() {
            ErrorKind::Invalid => Code::InvalidArgument,
            ErrorKind::NotFound => Code::NotFound,
            ErrorKind::Denied => Code::PermissionDenied,
            ErrorKind::Unauthenticated => Code::Unauthenticated,
            ErrorKind::WrongState => Code::FailedPrecondition,
            ErrorKind::OverLimit => Code::ResourceExhausted,
            ErrorKind::Unavailable => Code::Unavailable,
            ErrorKind::Damaged => Code::DataLoss,
            ErrorKind::Internal => Code::Internal,
        };
        Self::new(code, error.to_string())
    }
}

fn routes(mut server: Server, app: Arc<App>, limiter: &RateLimiter) -> Router {
    let agents = AgentsServer::new(agents::AgentsService(app.clone()))
        .max_decoding_message_size(MAX_REQUEST_BYTES);
    let users = SchedulerServer::new(scheduler::SchedulerService(app))
        .max_decoding_message_size(MAX_REQUEST_BYTES);
    server.add_service(limiter.guard(agents)).add_service(limiter.guard(users))
}

/// Serves the cluster's socket, where the kernel names each caller.
pub(crate) async fn serve_socket(socket: UnixListener, app: Arc<App>, limiter: RateLimiter) {
    let incoming = limiter.admit(socket);
    if let Err(error) = routes(flow::server(), app, &limiter).serve_with_incoming(incoming).await {
        tracing::error!("the cluster's socket has failed: {error}");
    }
}

/// Starts to serve the port for hosts, where each caller must have a certificate from `authority`.
pub(crate) fn serve_hosts(
    incoming: TcpIncoming,
    address: SocketAddr,
    authority: &Authority,
    app: Arc<App>,
    limiter: &RateLimiter,
) -> Result<JoinHandle<()>, String> {
    let tls = authority.server().map_err(|error| error.to_string())?;
    let server = flow::server()
        .http2_keepalive_interval(Some(KEEPALIVE))
        .http2_keepalive_timeout(Some(KEEPALIVE))
        .tls_config(tls)
        .map_err(|error| capstan_api::describe(&error))?;
    let router = routes(server, app, limiter);
    Ok(tokio::spawn(async move {
        let incoming = pause_after_errors(incoming.with_nodelay(Some(true)));
        if let Err(error) = router.serve_with_incoming(incoming).await {
            tracing::error!("the listener on {address} has failed: {error}");
        }
    }))
}
