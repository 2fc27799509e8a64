//! Keeps one user's flood from others. It turns a request away before any of its body is read.

mod answer;
mod large_messages;

use std::{
    collections::BTreeMap,
    convert::Infallible,
    io,
    pin::Pin,
    sync::{Arc, Mutex, PoisonError},
    task::{Context, Poll},
    time::Instant,
};

use nix::sys::resource::{Resource, getrlimit};
use tokio::{
    io::{AsyncRead, AsyncWrite, ReadBuf},
    net::{UnixListener, UnixStream},
    sync::Semaphore,
};
use tokio_stream::{Stream, StreamExt, wrappers::UnixListenerStream};
use tonic::{
    Status,
    body::Body,
    codegen::{BoxFuture, http},
    server::NamedService,
    transport::server::{Connected, UdsConnectInfo},
};
use tower::{Service, ServiceExt};

use crate::peer;
use answer::Answer;
use large_messages::LargeMessages;

/// A user who has been quiet may send this many seconds' worth at once.
const BURST_S: f64 = 5.0;
/// So many connections past the limit are kept, to be told why they are refused. The rest are closed.
const TOLD: usize = 32;
/// How many of one user's requests are read and worked on at a time, of those that list and of the others.
const AT_ONCE: usize = 8;

/// What each user may do, unless they are an [operator](peer::is_operator).
#[derive(Debug, Clone, Copy)]
pub struct Limits {
    /// In a second.
    pub requests: u32,
    /// Those that are open, and likewise the requests that have no answer yet.
    pub connections: u32,
}

struct Visitor {
    /// Connections and requests.
    open: [usize; 2],
    /// The requests that it has made and the time has not yet made up for.
    debt: (f64, Instant),
    turns: [Arc<Semaphore>; 2],
    /// The bytes of large messages that its lasting calls may still bring.
    large_bytes: Arc<Semaphore>,
}

/// What keeps a user's requests from filling the daemon's memory.
enum Bound {
    /// The request waits for a turn, and has it until its answer has been sent.
    Turns(Arc<Semaphore>),
    /// The request lasts as long as a job, so it takes no turn. Its large messages are counted instead.
    LargeBytes(Arc<Semaphore>),
}

/// Counts what each user has open.
#[derive(Clone)]
pub struct RateLimiter {
    visitors: Arc<Mutex<BTreeMap<u32, Visitor>>>,
    limits: Arc<dyn Fn() -> Limits + Send + Sync>,
    /// The most descriptors for one user.
    most_files: usize,
}

/// A connection (0) or a request (1) that is counted until this is dropped.
struct Permit(RateLimiter, u32, usize);

impl Drop for Permit {
    fn drop(&mut self) {
        self.0.visitor(self.1, |visitor| visitor.open[self.2] -= 1);
    }
}

impl RateLimiter {
    /// `limits` gives those in force.
    pub fn new(limits: impl Fn() -> Limits + Send + Sync + 'static) -> Self {
        let files = getrlimit(Resource::RLIMIT_NOFILE).map_or(1024, |(soft, _)| soft);
        Self {
            visitors: Arc::default(),
            limits: Arc::new(limits),
            most_files: (files / 3) as usize,
        }
    }

    fn visitor<T>(&self, uid: u32, with: impl FnOnce(&mut Visitor) -> T) -> T {
        let new = || Visitor {
            open: [0; 2],
            debt: (0.0, Instant::now()),
            turns: [(); 2].map(|()| Semaphore::new(AT_ONCE).into()),
            large_bytes: Semaphore::new(large_messages::MAX_BYTES_PER_USER).into(),
        };
        with(
            self.visitors
                .lock()
                .unwrap_or_else(PoisonError::into_inner)
                .entry(uid)
                .or_insert_with(new),
        )
    }

    /// Also gives how many of its kind the user now has.
    fn ticket(&self, uid: u32, kind: usize) -> (Permit, usize) {
        let count = self.visitor(uid, |visitor| {
            visitor.open[kind] += 1;
            visitor.open[kind]
        });
        (Permit(self.clone(), uid, kind), count)
    }

    fn most_open(&self) -> usize {
        self.most_files.min((self.limits)().connections as usize)
    }

    /// The connections to a socket, less those of a user who has far too many.
    pub fn admit(&self, socket: UnixListener) -> impl Stream<Item = io::Result<Admitted>> + use<> {
        let door = self.clone();
        crate::open_files::pause_after_errors(UnixListenerStream::new(socket)).filter_map(
            move |stream| {
                let stream = stream.ok()?;
                let uid = stream.peer_cred().ok()?.uid();
                let (ticket, count) = door.ticket(uid, 0);
                (peer::is_operator(uid) || count <= door.most_open() + TOLD)
                    .then_some(Ok(Admitted { stream, _ticket: ticket }))
            },
        )
    }

    /// A service whose requests pass through here.
    pub fn guard<S>(&self, service: S) -> Guarded<S> {
        Guarded(self.clone(), service)
    }

    fn check(&self, uid: u32, method: &str) -> Result<(Permit, Bound), Status> {
        let (rate, most) = (f64::from((self.limits)().requests), self.most_open());
        let (ticket, _) = self.ticket(uid, 1);
        let bound = self.visitor(uid, |Visitor { open, debt, turns, large_bytes }| {
            *debt = ((debt.0 - rate * debt.1.elapsed().as_secs_f64()).max(0.0), Instant::now());
            if open.iter().any(|count| *count > most) {
                return Err(format!("you have more than {most} commands open on this cluster; let some end"));
            } else if debt.0 + 1.0 > rate * BURST_S {
                return Err(format!("you are making more than {rate} requests a second; slow down, or use an array or `csub -pack`"));
            }
            debt.0 += 1.0;
            if crate::lasts_as_long_as_a_job(method) {
                Ok(Bound::LargeBytes(large_bytes.clone()))
            } else {
                Ok(Bound::Turns(turns[usize::from(method.starts_with("List"))].clone()))
            }
        });
        Ok((ticket, bound.map_err(Status::resource_exhausted)?))
    }
}

/// From [`RateLimiter::guard`].
#[derive(Clone)]
pub struct Guarded<S>(RateLimiter, S);

impl<S: NamedService> NamedService for Guarded<S> {
    const NAME: &'static str = S::NAME;
}

impl<S> Service<http::Request<Body>> for Guarded<S>
where
    S: Service<
            http::Request<Body>,
            Response = http::Response<Body>,
            Error = Infallible,
            Future: Send,
        >,
    S: Clone + Send + 'static,
{
    type Response = http::Response<Body>;
    type Error = Infallible;
    type Future = BoxFuture<Self::Response, Infallible>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Infallible>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: http::Request<Body>) -> Self::Future {
        let method = crate::method_of(&request);
        let uid = peer::uid_of(&request).filter(|uid| !peer::is_operator(*uid));
        let (checked, service) =
            (uid.map(|uid| self.0.check(uid, method)).transpose(), self.1.clone());
        Box::pin(async move {
            let response = match checked {
                Err(refusal) => refusal.into_http(),
                Ok(None) => service.oneshot(request).await?,
                Ok(Some((_ticket, Bound::LargeBytes(left)))) => {
                    let request = request.map(|body| Body::new(LargeMessages::new(body, left)));
                    service.oneshot(request).await?
                }
                Ok(Some((ticket, Bound::Turns(turns)))) => {
                    let turn = turns.acquire_owned().await.ok();
                    let response = service.oneshot(request).await?;
                    response.map(|body| Body::new(Answer::new(body, ticket, turn)))
                }
            };
            Ok(answer::with_short_error(response))
        })
    }
}

/// A connection that is counted against its user.
pub struct Admitted {
    stream: UnixStream,
    _ticket: Permit,
}

impl Connected for Admitted {
    type ConnectInfo = UdsConnectInfo;

    fn connect_info(&self) -> UdsConnectInfo {
        self.stream.connect_info()
    }
}

impl AsyncRead for Admitted {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_read(context, buffer)
    }
}

impl AsyncWrite for Admitted {
    fn poll_write(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.stream).poll_write(context, bytes)
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(context)
    }
}
