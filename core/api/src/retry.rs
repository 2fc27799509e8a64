//! Sends a command's request again until a controller answers it.

use std::{
    hash::{BuildHasher, RandomState},
    io,
    sync::{Arc, OnceLock},
    task::{Context, Poll},
    time::{Duration, Instant},
};

use http_body_util::{BodyExt, Full};
use tonic::{
    Code, Status,
    body::Body,
    codegen::{BoxFuture, StdError, http},
    transport::Channel,
};
use tower::{Service, ServiceExt};

use crate::{ClusterDir, runtime::await_runtime};

/// The header by which the controller knows a request that it has carried out already.
pub const REQUEST_ID: &str = "capstan-request-id";
/// The longest that a command may go on retrying. The controller keeps its answers for longer.
pub const MAX_PATIENCE: Duration = Duration::from_secs(1800);
/// How long a request is retried before the user is told of the wait.
const QUIET_FOR: Duration = Duration::from_secs(1);

/// Makes a value for [`REQUEST_ID`].
pub fn new_request_id() -> String {
    format!("{:x}-{:016x}", crate::now().0, RandomState::new().hash_one(std::process::id()))
}

/// A channel that retries each request through an outage of the controller. Every try has the same
/// [`REQUEST_ID`], so that the request is carried out once. A request that has an id already keeps it.
#[derive(Clone)]
pub struct RetryChannel {
    dir: ClusterDir,
    /// The channel that carries the requests. The first request makes it, since that needs a runtime.
    channel: Arc<OnceLock<Channel>>,
    /// How long a request is retried.
    patience: Duration,
    notice: Notice,
}

/// Called once, if a request has waited long enough for a person to wonder. The arguments are the
/// patience, and the reason for the outage if a daemon has given any.
pub type Notice = fn(Duration, Option<&str>);

type Answer = Result<http::Response<Body>, StdError>;

/// The first cause of a failed answer that has the type `T`.
fn cause<T: std::error::Error + 'static>(answer: &Answer) -> Option<&T> {
    let first: &dyn std::error::Error = &**answer.as_ref().err()?;
    std::iter::successors(Some(first), |error| error.source())
        .find_map(|error| error.downcast_ref())
}

/// Whether a failure says that the directory has no socket which the caller could use.
fn is_missing_socket(answer: &Answer) -> bool {
    use io::ErrorKind::{NotADirectory, NotFound, PermissionDenied};

    let kind = cause::<io::Error>(answer).map(io::Error::kind);
    matches!(kind, Some(NotFound | PermissionDenied | NotADirectory))
}

impl RetryChannel {
    /// Makes a channel to the cluster in `dir`, which retries each request for at most `patience`.
    pub fn new(dir: ClusterDir, patience: Duration, notice: Notice) -> Self {
        Self { dir, channel: Arc::default(), patience, notice }
    }

    async fn send(self, request: http::Request<Body>) -> Answer {
        await_runtime().await;
        let channel = self.channel.get_or_init(|| self.dir.channel());
        let method = crate::method_of(&request).to_owned();
        // The callers of these methods do their own retrying, for as long as the job takes.
        if crate::lasts_as_long_as_a_job(&method) {
            return Ok(channel.clone().oneshot(request).await?);
        }
        let (mut head, body) = request.into_parts();
        let body = body.collect().await?.to_bytes();
        let began = Instant::now();
        let was_sent_before = head.headers.contains_key(REQUEST_ID);
        if !was_sent_before {
            head.headers.insert(REQUEST_ID, new_request_id().try_into()?);
        }
        let mut pause = Duration::ZERO;
        let mut has_given_notice = false;
        loop {
            let request =
                http::Request::from_parts(head.clone(), Body::new(Full::new(body.clone())));
            let whole = async {
                let (head, body) = channel.clone().oneshot(request).await?.into_parts();
                Ok(http::Response::from_parts(head, Body::new(body.collect().await?)))
            };
            let answer: Answer = whole.await;
            let status = answer
                .as_ref()
                .ok()
                .and_then(|response| Status::from_header_map(response.headers()));
            let outage = status.filter(|status| status.code() == Code::Unavailable);
            let is_lost = answer.is_err() || outage.is_some();
            let is_first_try = pause.is_zero() && !was_sent_before;
            let has_no_cluster = is_first_try && is_missing_socket(&answer);
            // A reconfig is repeated only if it cannot have been sent, since a second rollback would
            // undo the first.
            let may_repeat =
                method != "Reconfigure" || cause::<tonic::ConnectError>(&answer).is_some();
            if !is_lost || has_no_cluster || !may_repeat || began.elapsed() >= self.patience {
                return answer;
            }
            if !has_given_notice && began.elapsed() > QUIET_FOR {
                has_given_notice = true;
                (self.notice)(self.patience, outage.as_ref().map(Status::message));
            }
            pause = (2 * pause).clamp(Duration::from_millis(20), Duration::from_millis(400));
            tokio::time::sleep(pause).await;
        }
    }
}

impl Service<http::Request<Body>> for RetryChannel {
    type Response = http::Response<Body>;
    type Error = StdError;
    type Future = BoxFuture<Self::Response, Self::Error>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Self::Error>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: http::Request<Body>) -> Self::Future {
        Box::pin(self.clone().send(request))
    }
}
