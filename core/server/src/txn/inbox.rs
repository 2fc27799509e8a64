//! Carries work to the transaction core, and results back.
//!
//! Agents' reports, requests and the steps of listings each have their own share of the inbox. When a
//! share is full its senders wait, in order, and the other shares are unaffected. Nothing is dropped.
//!
//! The core takes work in the order of arrival. If it took turns between the shares instead, a
//! thousand quick reports could each wait behind a slow request.

use std::sync::{Arc, mpsc};

use capstan_engine::Engine;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, oneshot};

use super::{Transaction, View};
use crate::error::{OperationError, Result};

/// While this many reports wait, further reports wait in each agent's session, and then flow control
/// holds the rest on their hosts. The share has room for a report from every host of a large cluster.
const MAX_REPORTS: usize = 16_384;
const MAX_REQUESTS: usize = 4096;
/// A paced step keeps its place in the share until it has run, which also bounds the core's own
/// queue of such steps.
const MAX_PACED_STEPS: usize = 1024;

/// Tells a caller how the commit of its batch went.
pub(super) type Reply = Box<dyn FnOnce(Result<()>) + Send>;
/// Runs inside a batch, and returns the reply that is to follow the commit.
pub(super) type Action = Box<dyn FnOnce(&mut Transaction) -> Option<Reply> + Send>;

/// A caller that waits for a commit after which the engine is in a certain state.
pub(super) struct Condition {
    pub(super) holds: Box<dyn Fn(&Engine) -> bool + Send>,
    pub(super) met: oneshot::Sender<()>,
}

pub(super) enum Work {
    /// The action joins the current batch.
    Batched(Action),
    /// The action runs between two batches, when the throttle allows.
    Paced(Action),
    Await(Condition),
}

/// Work, and its place in a share of the inbox.
pub(super) type Message = (Work, OwnedSemaphorePermit);

/// The senders' end of the inbox.
#[derive(Clone)]
pub(crate) struct CoreHandle {
    sender: mpsc::SyncSender<Message>,
    reports: Arc<Semaphore>,
    requests: Arc<Semaphore>,
    paced_steps: Arc<Semaphore>,
}

/// Makes both ends of an inbox.
pub(super) fn new() -> (CoreHandle, mpsc::Receiver<Message>) {
    let (sender, receiver) = mpsc::sync_channel(MAX_REPORTS + MAX_REQUESTS + MAX_PACED_STEPS);
    let handle = CoreHandle {
        sender,
        reports: Semaphore::new(MAX_REPORTS).into(),
        requests: Semaphore::new(MAX_REQUESTS).into(),
        paced_steps: Semaphore::new(MAX_PACED_STEPS).into(),
    };
    (handle, receiver)
}

fn without_reply(action: impl FnOnce(&mut Transaction) + Send + 'static) -> Work {
    Work::Batched(Box::new(|txn| {
        action(txn);
        None
    }))
}

impl CoreHandle {
    async fn send(&self, share: &Arc<Semaphore>, work: Work) {
        if let Ok(place) = share.clone().acquire_owned().await {
            // The channel has room for every place, so this never blocks. If the core has stopped the
            // work is dropped, which its caller sees.
            _ = self.sender.send((work, place));
        }
    }

    async fn call<T: Send + 'static>(
        &self,
        share: &Arc<Semaphore>,
        as_work: fn(Action) -> Work,
        action: impl FnOnce(&mut Transaction) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let (sender, receiver) = oneshot::channel();
        let action: Action = Box::new(|txn| {
            let result = action(txn);
            Some(Box::new(|commit| _ = sender.send(commit.and(result))))
        });
        self.send(share, as_work(action)).await;
        receiver.await.unwrap_or(Err(OperationError::Stopped))
    }

    /// Runs `change` in a batch, and returns its result once all that it did and saw is durable.
    pub(crate) async fn write<T: Send + 'static>(
        &self,
        change: impl FnOnce(&mut Transaction) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        self.call(&self.requests, Work::Batched, change).await
    }

    /// Runs `query` in a batch, and returns its result once all that it saw is durable.
    pub(crate) async fn read<T: Send + 'static>(
        &self,
        query: impl FnOnce(&mut View) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        self.write(|txn| query(txn)).await
    }

    /// As [`Self::write`], for a step of long work. The step runs at the pace that other work allows.
    pub(crate) async fn write_paced<T: Send + 'static>(
        &self,
        step: impl FnOnce(&mut Transaction) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        self.call(&self.paced_steps, Work::Paced, step).await
    }

    /// As [`Self::read`], for a step of a listing. The step runs at the pace that other work allows.
    pub(crate) async fn read_paced<T: Send + 'static>(
        &self,
        step: impl FnOnce(&mut View) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        self.write_paced(|txn| step(txn)).await
    }

    /// Queues a change, and does not wait for its commit.
    pub(crate) async fn post(&self, change: impl FnOnce(&mut Transaction) + Send + 'static) {
        self.send(&self.requests, without_reply(change)).await;
    }

    /// As [`Self::post`], for the handling of an agent's report.
    pub(crate) async fn post_report(&self, change: impl FnOnce(&mut Transaction) + Send + 'static) {
        self.send(&self.reports, without_reply(change)).await;
    }

    /// Waits for a commit after which a condition holds.
    pub(crate) async fn until(
        &self,
        holds: impl Fn(&Engine) -> bool + Send + 'static,
    ) -> Result<()> {
        let (met, receiver) = oneshot::channel();
        self.send(&self.requests, Work::Await(Condition { holds: Box::new(holds), met })).await;
        receiver.await.map_err(|_| OperationError::Stopped)
    }
}

#[tokio::test]
async fn a_full_share_makes_only_its_own_senders_wait() {
    use std::task::{Context, Waker};

    let (core, inbox) = new();
    for _ in 0..MAX_REPORTS {
        core.post_report(|_| {}).await;
    }
    core.post(|_| {}).await;
    let mut extra = std::pin::pin!(core.post_report(|_| {}));
    assert!(extra.as_mut().poll(&mut Context::from_waker(Waker::noop())).is_pending());
    drop(inbox.recv());
    extra.await;
    assert_eq!(inbox.try_iter().count(), MAX_REPORTS + 1);
}
