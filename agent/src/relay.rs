//! Passes the commands of this machine's users on to the controller, vouching for who they are.

use std::task::{Context, Poll};

use capstan_api::{open_files::patient, peer, v1::scheduler_server::SERVICE_NAME};
use tokio::net::UnixListener;
use tokio_stream::wrappers::UnixListenerStream;
use tonic::{
    Status,
    body::Body,
    codegen::{BoxFuture, http},
    metadata::MetadataMap,
    transport::{Channel, Server, server::UdsConnectInfo},
};
use tower::{Service, ServiceExt};

#[derive(Clone)]
struct Relay(Channel);

pub(crate) async fn serve(socket: UnixListener, controller: Channel) {
    if let Err(error) = Server::builder()
        .serve_with_incoming(Relay(controller), patient(UnixListenerStream::new(socket)))
        .await
    {
        tracing::error!("the socket for commands has failed: {error}");
    }
}

async fn forward(
    controller: Channel,
    request: http::Request<Body>,
) -> Result<http::Response<Body>, Status> {
    // The agents' service would take any caller for this host.
    let method = request
        .uri()
        .path()
        .strip_prefix('/')
        .and_then(|path| path.strip_prefix(SERVICE_NAME)?.strip_prefix('/'));
    if !method.is_some_and(|name| name.chars().all(char::is_alphanumeric)) {
        return Err(Status::permission_denied("an agent relays only users' commands"));
    }
    let (mut head, body) = request.into_parts();
    let process = head.extensions.get::<UdsConnectInfo>().and_then(|socket| socket.peer_cred);
    let process = process.ok_or_else(|| Status::unauthenticated("the caller is unknown"))?;
    let mut metadata = MetadataMap::from_headers(head.headers);
    peer::vouch(&mut metadata, &peer::user(process.uid(), process.gid()).await);
    head.headers = metadata.into_headers();
    let unreachable = |error| {
        Status::unavailable(format!(
            "this host's agent cannot reach the controller: {}",
            capstan_api::describe(&error)
        ))
    };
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
        let controller = self.0.clone();
        Box::pin(
            async move { Ok(forward(controller, request).await.unwrap_or_else(Status::into_http)) },
        )
    }
}
