//! Finds the controller in charge. Of the master candidates, only the candidate in charge listens.

use std::{
    io,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use hyper_util::rt::TokioIo;
use tokio::{net::TcpStream, task::JoinSet, time::timeout};
use tonic::transport::{Channel, Endpoint};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(2);
/// The kernel of a hung controller still accepts connections. So an address that is less likely to be
/// right is tried this much later than the others.
const HEAD_START: Duration = Duration::from_millis(200);

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

#[derive(Default)]
struct Addresses {
    all: Vec<String>,
    /// The address that last accepted a connection, from any channel.
    latest: Option<String>,
}

/// Makes channels to the controller. Each channel is a connection of its own.
#[derive(Clone)]
pub struct Dialer {
    endpoint: Endpoint,
    addresses: Arc<Mutex<Addresses>>,
}

impl Dialer {
    pub(crate) fn new(endpoint: Endpoint, addresses: &str) -> Self {
        let dialer = Self { endpoint, addresses: Arc::default() };
        dialer.set_addresses(addresses);
        dialer
    }

    /// Says where the master candidates are, in a list with commas between.
    pub fn set_addresses(&self, list: &str) {
        lock(&self.addresses).all = list.split(',').map(String::from).collect();
    }

    /// A new channel. The channel connects when used, and again after a failure.
    pub fn channel(&self) -> Channel {
        let addresses = self.addresses.clone();
        let last = Arc::default();
        let connector = tower::service_fn(move |_| connect(addresses.clone(), Arc::clone(&last)));
        self.endpoint.connect_with_connector_lazy(connector)
    }
}

/// Tries all addresses at once, and keeps the first connection that is accepted.
/// `last` is the address of the channel's last connection, which has failed.
async fn connect(
    addresses: Arc<Mutex<Addresses>>,
    last: Arc<Mutex<Option<String>>>,
) -> io::Result<TokioIo<TcpStream>> {
    let mut tries = JoinSet::new();
    {
        let Addresses { all, latest } = &*lock(&addresses);
        let failed = lock(&last).clone();
        for address in all.iter().cloned() {
            let is_unlikely = match (&failed, latest) {
                (Some(failed), _) => address == *failed,
                (None, Some(latest)) => address != *latest,
                (None, None) => false,
            };
            let waits = is_unlikely && all.len() > 1;
            tries.spawn(async move {
                if waits {
                    tokio::time::sleep(HEAD_START).await;
                }
                let stream = timeout(CONNECT_TIMEOUT, TcpStream::connect(&address)).await??;
                Ok::<_, io::Error>((stream, address))
            });
        }
    }
    let mut failure = io::Error::other("no controller is known");
    while let Some(tried) = tries.join_next().await {
        match tried? {
            Ok((stream, address)) => {
                *lock(&last) = Some(address.clone());
                lock(&addresses).latest = Some(address);
                return stream.set_nodelay(true).map(|()| TokioIo::new(stream));
            }
            Err(error) => failure = error,
        }
    }
    Err(failure)
}
