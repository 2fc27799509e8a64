//! Keeps one user's flood of requests from affecting other users.
//!
//! A request over a limit is refused before any of its body is read.

mod answer;
mod connection;
mod large_messages;
mod service;

use std::{
    collections::BTreeMap,
    io,
    sync::{Arc, Mutex, PoisonError},
    time::Instant,
};

use nix::sys::resource::{Resource, getrlimit};
use tokio::{net::UnixListener, sync::Semaphore};
use tokio_stream::{Stream, StreamExt, wrappers::UnixListenerStream};
use tonic::Status;

pub use connection::Admitted;
pub use service::Guarded;

use crate::{open_files::pause_after_errors, peer};

/// A user who has been quiet may send this many seconds' worth of requests at once.
const BURST_S: f64 = 5.0;
/// This many connections past the limit are accepted, so that they can be told why their requests are
/// refused. Further connections are closed.
const MAX_EXCESS_CONNECTIONS: usize = 32;
/// How many of one user's listings, and how many of their other requests, are read and worked on at a
/// time. The rest wait their turn, and [`Limits::connections`] bounds how many may wait.
const MAX_IN_PROGRESS: usize = 8;

/// What each user may do, unless they are an [operator](peer::is_operator).
#[derive(Debug, Clone, Copy)]
pub struct Limits {
    /// The most requests in a second.
    pub requests: u32,
    /// The most open connections, and also the most requests that have no answer yet.
    pub connections: u32,
}

/// The things that a user can have open.
#[derive(Clone, Copy)]
enum Counted {
    Connection,
    Request,
}

/// What one user has open, and how fast they have been sending.
struct UserState {
    connections: usize,
    requests: usize,
    /// The level of a leaky bucket: each request adds 1, and the level falls at the allowed rate.
    level: f64,
    level_at: Instant,
    listing_turns: Arc<Semaphore>,
    other_turns: Arc<Semaphore>,
    /// The bytes of large messages that the user's long-lived calls may still bring.
    large_bytes: Arc<Semaphore>,
}

impl UserState {
    fn new() -> Self {
        Self {
            connections: 0,
            requests: 0,
            level: 0.0,
            level_at: Instant::now(),
            listing_turns: Semaphore::new(MAX_IN_PROGRESS).into(),
            other_turns: Semaphore::new(MAX_IN_PROGRESS).into(),
            large_bytes: Semaphore::new(large_messages::MAX_BYTES_PER_USER).into(),
        }
    }

    fn count_mut(&mut self, counted: Counted) -> &mut usize {
        match counted {
            Counted::Connection => &mut self.connections,
            Counted::Request => &mut self.requests,
        }
    }

    /// Counts a request against the user's rate, or says why the request is refused.
    fn admit_request(&mut self, rate: f64, max_open: usize) -> Result<(), String> {
        self.level = (self.level - rate * self.level_at.elapsed().as_secs_f64()).max(0.0);
        self.level_at = Instant::now();
        if self.connections > max_open || self.requests > max_open {
            return Err(format!(
                "you have more than {max_open} commands open on this cluster; let some end"
            ));
        }
        if self.level + 1.0 > rate * BURST_S {
            return Err(format!(
                "you are making more than {rate} requests a second; slow down, or use an array or `csub -pack`"
            ));
        }
        self.level += 1.0;
        Ok(())
    }

    fn memory_bound(&self, method: &str) -> MemoryBound {
        if crate::lasts_as_long_as_a_job(method) {
            MemoryBound::LargeBytes(self.large_bytes.clone())
        } else if method.starts_with("List") {
            MemoryBound::Turns(self.listing_turns.clone())
        } else {
            MemoryBound::Turns(self.other_turns.clone())
        }
    }
}

/// What keeps a user's requests from filling the daemon's memory.
enum MemoryBound {
    /// The request waits for a turn, and keeps the turn until its answer has been sent.
    Turns(Arc<Semaphore>),
    /// The request lasts as long as a job, so it takes no turn. Its large messages are counted instead.
    LargeBytes(Arc<Semaphore>),
}

/// A connection or a request, which counts against its user until this is dropped.
struct Permit {
    limiter: RateLimiter,
    uid: u32,
    counted: Counted,
}

impl Drop for Permit {
    fn drop(&mut self) {
        self.limiter.with_user(self.uid, |user| *user.count_mut(self.counted) -= 1);
    }
}

/// Holds each user to the [`Limits`]. A clone shares the same counts.
#[derive(Clone)]
pub struct RateLimiter {
    users: Arc<Mutex<BTreeMap<u32, UserState>>>,
    limits: Arc<dyn Fn() -> Limits + Send + Sync>,
    /// The most descriptors that one user may take up.
    max_files: usize,
}

impl RateLimiter {
    /// `limits` is called for each request, and returns the limits in force.
    pub fn new(limits: impl Fn() -> Limits + Send + Sync + 'static) -> Self {
        let files = getrlimit(Resource::RLIMIT_NOFILE).map_or(1024, |(soft, _)| soft);
        Self { users: Arc::default(), limits: Arc::new(limits), max_files: (files / 3) as usize }
    }

    fn with_user<T>(&self, uid: u32, action: impl FnOnce(&mut UserState) -> T) -> T {
        let mut users = self.users.lock().unwrap_or_else(PoisonError::into_inner);
        action(users.entry(uid).or_insert_with(UserState::new))
    }

    /// Counts one more connection or request, and also returns how many of that kind the user now has.
    fn acquire(&self, uid: u32, counted: Counted) -> (Permit, usize) {
        let count = self.with_user(uid, |user| {
            let count = user.count_mut(counted);
            *count += 1;
            *count
        });
        (Permit { limiter: self.clone(), uid, counted }, count)
    }

    fn max_open(&self) -> usize {
        self.max_files.min((self.limits)().connections as usize)
    }

    /// The connections to a socket, without the connections of a user who has far too many.
    pub fn admit(&self, socket: UnixListener) -> impl Stream<Item = io::Result<Admitted>> + use<> {
        let limiter = self.clone();
        pause_after_errors(UnixListenerStream::new(socket)).filter_map(move |stream| {
            let stream = stream.ok()?;
            let uid = stream.peer_cred().ok()?.uid();
            let (permit, count) = limiter.acquire(uid, Counted::Connection);
            if !peer::is_operator(uid) && count > limiter.max_open() + MAX_EXCESS_CONNECTIONS {
                return None;
            }
            Some(Ok(Admitted::new(stream, permit)))
        })
    }

    /// Wraps a service, so that its requests are checked against the limits.
    pub fn guard<S>(&self, service: S) -> Guarded<S> {
        Guarded { limiter: self.clone(), service }
    }

    fn check(&self, uid: u32, method: &str) -> Result<(Permit, MemoryBound), Status> {
        let rate = f64::from((self.limits)().requests);
        let max_open = self.max_open();
        let (permit, _) = self.acquire(uid, Counted::Request);
        let bound = self.with_user(uid, |user| {
            user.admit_request(rate, max_open).map(|()| user.memory_bound(method))
        });
        Ok((permit, bound.map_err(Status::resource_exhausted)?))
    }
}
