//! Passes the commands of this machine's users on to the controller, vouching for who they are.
//!
//! Whatever goes wrong with an HTTP/2 connection goes wrong for every stream on it. So no two users
//! share a connection, and none shares the agent's.

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    task::{Context, Poll},
    time::{Duration, Instant},
};

use tokio::net::UnixListener;
use tonic::{
    Status,
    body::Body,
    codegen::{BoxFuture, http},
    metadata::MetadataMap,
    transport::{Channel, server::UdsConnectInfo},
};
use tower::{Service, ServiceExt};

use crate::{
    peer,
    rate_limit::{Limits, RateLimiter},
    tls::Dialer,
    v1::scheduler_server::SERVICE_NAME,
};

/// The controller holds users to the cluster's own limits. A relay applies only the bounds that keep
/// its own process alive: those on descriptors and on requests in progress.
const LIMITS: Limits = Limits { requests: u32::MAX, connections: u32::MAX };
/// A connection that has had no new request for this long is closed, once its streams have ended.
const IDLE_TIME: Duration = Duration::from_secs(60);

/// What a connection carries. A user's task streams are apart from their other calls, so that the user
/// can still kill a job however many of its streams have stopped.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Traffic {
    Calls,
    Tasks,
    Agent,
}

struct Pool {
    dialer: Dialer,
    /// Each user's channels, and when each was last used.
    channels: BTreeMap<(u32, Traffic), (Channel, Instant)>,
}

/// A relay's connections to the controller.
#[derive(Clone)]
pub struct Connections(Arc<Mutex<Pool>>);

impl Connections {
    /// An empty pool. Each connection is made when it is first needed.
    pub fn new(dialer: Dialer) -> Self {
        Self(Arc::new(Mutex::new(Pool { dialer, channels: BTreeMap::new() })))
    }

    fn pool(&self) -> MutexGuard<'_, Pool> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Makes every later request use another dialer, as when the host has a new certificate.
    pub fn redial(&self, dialer: Dialer) {
        *self.pool() = Pool { dialer, channels: BTreeMap::new() };
    }

    fn channel(&self, uid: u32, traffic: Traffic) -> Channel {
        let Pool { dialer, channels } = &mut *self.pool();
        let now = Instant::now();
        let (channel, used) =
            channels.entry((uid, traffic)).or_insert_with(|| (dialer.channel(), now));
        *used = now;
        channel.clone()
    }

    async fn close_idle(&self) -> ! {
        loop {
            tokio::time::sleep(IDLE_TIME).await;
            self.pool().channels.retain(|_, (_, used)| used.elapsed() < IDLE_TIME);
        }
    }
}

#[derive(Clone)]
struct Relay {
    connections: Connections,
    passes_agents: bool,
}

/// Serves a socket for ever. With `passes_agents`, which a standby sets, the calls of agents that root
/// or this process's account runs are relayed too.
pub async fn serve(socket: UnixListener, connections: Connections, passes_agents: bool) {
    let limiter = RateLimiter::new(|| LIMITS);
    let relay = limiter.guard(Relay { connections: connections.clone(), passes_agents });
    tokio::select! {
        Err(error) = crate::flow::server().serve_with_incoming(relay, limiter.admit(socket)) => {
            tracing::error!("the socket for commands has failed: {error}");
        }
        _ = connections.close_idle() => {}
    }
}

impl Relay {
    fn traffic_of(&self, request: &http::Request<Body>) -> Result<Traffic, Status> {
        let method = request
            .uri()
            .path()
            .strip_prefix('/')
            .and_then(|path| path.strip_prefix(SERVICE_NAME)?.strip_prefix('/'));
        match method {
            Some("Converse") => Ok(Traffic::Tasks),
            Some(name) if name.chars().all(char::is_alphanumeric) => Ok(Traffic::Calls),
            // The agents' service would take any relayed caller to be this host's agent.
            _ if self.passes_agents && peer::uid_of(request).is_some_and(peer::is_operator) => {
                Ok(Traffic::Agent)
            }
            _ => Err(Status::permission_denied("an agent relays only users' commands")),
        }
    }

    async fn forward(self, request: http::Request<Body>) -> Result<http::Response<Body>, Status> {
        let traffic = self.traffic_of(&request)?;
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
        let controller = self.connections.channel(process.uid(), traffic);
        controller.oneshot(http::Request::from_parts(head, body)).await.map_err(unreachable)
    }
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
        Box::pin(async move { Ok(relay.forward(request).await.unwrap_or_else(Status::into_http)) })
    }
}
