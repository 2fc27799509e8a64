//! Passes the commands of this machine's users on to the controller, vouching for who they are.

use std::task::{Context, Poll};

use tokio::{net::UnixListener, sync::watch};
use tonic::{
    Status,
    body::Body,
    codegen::{BoxFuture, http},
    metadata::MetadataMap,
    transport::{Channel, Server, server::UdsConnectInfo},
};
use tower::{Service, ServiceExt};

use crate::{
    door::{Door, Limits},
    peer,
    v1::scheduler_server::SERVICE_NAME,
};

/// The controller holds users to the cluster's own limits. These only keep this process alive.
const LIMITS: Limits = Limits { requests: u32::MAX, connections: u32::MAX };

#[derive(Clone)]
struct Relay(watch::Receiver<Channel>, bool);

/// Serves a socket for ever, by the latest channel. A standby `passes_agents` on too, if its own account runs them.
pub async fn serve(
    socket: UnixListener,
    controller: watch::Receiver<Channel>,
    passes_agents: bool,
) {
    let door = Door::new(|| LIMITS);
    if let Err(error) = Server::builder()
        .serve_with_incoming(door.guard(Relay(controller, passes_agents)), door.admit(socket))
        .await
    {
        tracing::error!("the socket for commands has failed: {error}");
    }
}

async fn forward(
    Relay(controller, passes_agents): Relay,
    request: http::Request<Body>,
) -> Result<http::Response<Body>, Status> {
    // The agents' service would take any caller for this host.
    let method = request
        .uri()
        .path()
        .strip_prefix('/')
        .and_then(|path| path.strip_prefix(SERVICE_NAME)?.strip_prefix('/'));
    let is_own_agent = passes_agents && peer::uid_of(&request).is_some_and(peer::is_operator);
    if !is_own_agent && !method.is_some_and(|name| name.chars().all(char::is_alphanumeric)) {
        return Err(Status::permission_denied("an agent relays only users' commands"));
    }
    let (mut head, body) = request.into_parts();
    let process = head.extensions.get::<UdsConnectInfo>().and_then(|socket| socket.peer_cred);
    let process = process.ok_or_else(|| Status::unauthenticated("the caller is unknown"))?;
    let mut metadata = MetadataMap::from_headers(head.headers);
    peer::vouch(&mut metadata, &peer::user(process.uid(), process.gid()).await?);
    head.headers = metadata.into_headers();
    let unreachable = |error| {
        Status::unavailable(format!(
            "this host cannot reach the controller: {}",
            crate::describe(&error)
        ))
    };
    let controller = controller.borrow().clone();
    controller.oneshot(http::Request::from_parts(head, body)).await.map_err(unreachable)
}

impl Service<http::Request<Body>> for Relay {
    type Response = http::Response<Body>;
    type Error = std::convert::Infallible;
    type Future = BoxFuture<Self::Response, Self::Error>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Self::Error>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: http::Request<Body>) -> Self::Future {
        let relay = self.clone();
        Box::pin(async move { Ok(forward(relay, request).await.unwrap_or_else(Status::into_http)) })
    }
}
