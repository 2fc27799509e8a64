//! This crate defines the gRPC API and the ways to reach it: a cluster's directory, its socket, and
//! mutual TLS.

mod convert;
mod dial;
mod dir;
pub mod elements;
pub mod file;
pub mod flow;
pub mod open_files;
pub mod peer;
pub mod quick_submit;
pub mod rate_limit;
pub mod relay;
pub mod retry;
pub mod runtime;
pub mod socket;
mod submit_request;
pub mod tls;
mod window;

use std::time::{Duration, SystemTime};

use capstan_model::Timestamp;
use tonic::codegen::http;

pub use convert::{MAX_PAYLOAD_BYTES, from_seconds, millis};
pub use dir::ClusterDir;
pub use file::write_private;
pub use window::Window;

/// The messages and services of `proto/`.
#[allow(missing_docs, clippy::all, clippy::allow_attributes_without_reason, reason = "generated")]
pub mod v1 {
    pub use crate::submit_request::SubmitRequest;

    tonic::include_proto!("capstan.v1");
}

/// The largest message that either side reads.
pub const MAX_MESSAGE_BYTES: usize = 256 << 20;

/// The largest request that a user may make.
pub const MAX_REQUEST_BYTES: usize = 64 << 20;
/// The most jobs in one request.
pub const MAX_JOBS_PER_REQUEST: usize = 10_000;
/// The most selectors in one request.
pub const MAX_SELECTORS_PER_REQUEST: usize = 100_000;

/// How far a host's clock may differ from the controller's before a warning is given. The margin is
/// wide because a report may take a few seconds to be handled.
pub const MAX_SKEW_S: f64 = 10.0;

/// The wall clock.
pub fn now() -> Timestamp {
    Timestamp(millis(SystemTime::UNIX_EPOCH.elapsed().unwrap_or(Duration::ZERO)))
}

/// This machine's name.
pub fn host_name() -> String {
    nix::unistd::gethostname()
        .map_or("localhost".into(), |name| name.to_string_lossy().into_owned())
}

/// The name of the method that a request calls, without its service.
fn method_of<B>(request: &http::Request<B>) -> &str {
    request.uri().path().rsplit('/').next().unwrap_or_default()
}

fn lasts_as_long_as_a_job(method: &str) -> bool {
    ["Wait", "Converse"].contains(&method)
}

/// The text of an error's root cause, which for a connection says more than the error itself.
pub fn describe(error: &(dyn std::error::Error + 'static)) -> String {
    let chain = std::iter::successors(Some(error), |error| error.source());
    let text = |error: &(dyn std::error::Error + 'static)| {
        error
            .downcast_ref::<tonic::Status>()
            .map_or(error.to_string(), |status| status.message().into())
    };
    chain.last().map(text).unwrap_or_default()
}
