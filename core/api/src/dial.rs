//! Finds the controller in charge. Of the master candidates, only that one listens.

use std::{
    io,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use hyper_util::rt::TokioIo;
use tokio::{net::TcpStream, task::JoinSet, time::timeout};

const CONNECTING_TIME: Duration = Duration::from_secs(2);
/// The kernel of a controller that hangs still accepts, so the others get this long to accept first.
const HEAD_START: Duration = Duration::from_millis(200);

#[derive(Default)]
struct Known {
    all: Vec<String>,
    /// The last to accept. That connection has failed, or there would be no call for another.
    last: Option<String>,
}

/// The addresses at which a channel looks for its controller.
#[derive(Clone, Default)]
pub struct Addresses(Arc<Mutex<Known>>);

impl Addresses {
    fn known(&self) -> MutexGuard<'_, Known> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Replaces them by a list with commas between.
    pub fn set(&self, list: &str) {
        self.known().all = list.split(',').map(String::from).collect();
    }

    pub(crate) async fn connect(self) -> io::Result<TokioIo<TcpStream>> {
        let (mut tries, mut failure) = (JoinSet::new(), io::Error::other("no controller is known"));
        {
            let Known { all, last } = &*self.known();
            for address in all.iter().cloned() {
                let is_suspect = all.len() > 1 && last.as_ref() == Some(&address);
                tries.spawn(async move {
                    if is_suspect {
                        tokio::time::sleep(HEAD_START).await;
                    }
                    Ok::<_, io::Error>((
                        timeout(CONNECTING_TIME, TcpStream::connect(&address)).await??,
                        address,
                    ))
                });
            }
        }
        while let Some(tried) = tries.join_next().await {
            match tried? {
                Ok((stream, address)) => {
                    self.known().last = Some(address);
                    return stream.set_nodelay(true).map(|()| TokioIo::new(stream));
                }
                Err(error) => failure = error,
            }
        }
        Err(failure)
    }
}
