//! Queues the messages for one agent's connection.
//!
//! The controller's orders go first, and frames for tasks share what capacity is left.

use std::{
    collections::BTreeMap,
    pin::Pin,
    task::{Context, Poll, ready},
    vec,
};

use capstan_api::v1::order::Order;
use capstan_model::Name;
use tokio::sync::mpsc::{self, error::TrySendError};
use tokio_stream::Stream;

/// An agent that is this many batches behind is disconnected. A batch is what one commit orders for
/// one host. The bound counts batches, because a host with many jobs rightly gets an order for each
/// of them at once when it registers, and must not be disconnected for that.
pub(super) const MAX_WAITING_BATCHES: usize = 16_384;
/// When this many frames wait, a command that sends another has to wait.
const MAX_WAITING_FRAMES: usize = 8;

/// An order that has yet to be sent.
pub(crate) enum Outgoing {
    Ready(Box<Order>),
    /// A launch is built only when the connection takes it, so that the waiting launches of an array
    /// share one copy of its script.
    Deferred(Box<dyn FnOnce() -> Order + Send>),
}

impl From<Order> for Outgoing {
    fn from(order: Order) -> Self {
        Self::Ready(Box::new(order))
    }
}

/// A batch of orders for each of several hosts.
#[derive(Default)]
pub(crate) struct Orders(BTreeMap<Name, Vec<Outgoing>>);

impl Orders {
    pub(crate) fn push(&mut self, host: Name, order: Outgoing) {
        self.0.entry(host).or_default().push(order);
    }

    pub(super) fn into_batches(self) -> impl Iterator<Item = (Name, Vec<Outgoing>)> {
        self.0.into_iter()
    }
}

/// Sends frames to the tasks on one host. Frames are boxed, because a channel allocates room for 32
/// at once and every host has one.
#[derive(Clone)]
pub(crate) struct FrameSender(mpsc::Sender<Box<Order>>);

impl FrameSender {
    /// Waits for room, and queues a frame. Senders are served in the order in which they came.
    pub(crate) async fn send(&self, frame: Order) {
        // If the connection has gone, the command repeats the frame on the next connection.
        _ = self.0.send(Box::new(frame)).await;
    }
}

/// The agent has [`MAX_WAITING_BATCHES`] waiting already.
pub(super) struct Overflow;

/// The controller's end of the queues. Dropping it closes the connection, after the orders that wait.
pub(super) struct Downlink {
    batches: mpsc::Sender<Vec<Outgoing>>,
    frames: FrameSender,
}

impl Downlink {
    /// Makes the controller's end and the connection's end.
    pub(super) fn new() -> (Self, OrderStream) {
        let (batch_sender, batches) = mpsc::channel(MAX_WAITING_BATCHES);
        let (frame_sender, frames) = mpsc::channel(MAX_WAITING_FRAMES);
        let downlink = Self { batches: batch_sender, frames: FrameSender(frame_sender) };
        (downlink, OrderStream { current: Vec::new().into_iter(), batches, frames })
    }

    pub(super) fn send(&self, batch: Vec<Outgoing>) -> Result<(), Overflow> {
        match self.batches.try_send(batch) {
            Err(TrySendError::Full(_)) => Err(Overflow),
            // If the connection has gone, the host's next registration brings it up to date.
            Ok(()) | Err(TrySendError::Closed(_)) => Ok(()),
        }
    }

    pub(super) fn frame_sender(&self) -> FrameSender {
        self.frames.clone()
    }
}

/// The messages for an agent, as its connection takes them.
pub(crate) struct OrderStream {
    /// The rest of the batch that is being sent.
    current: vec::IntoIter<Outgoing>,
    batches: mpsc::Receiver<Vec<Outgoing>>,
    frames: mpsc::Receiver<Box<Order>>,
}

impl Stream for OrderStream {
    type Item = Order;

    fn poll_next(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Order>> {
        loop {
            match self.current.next() {
                Some(Outgoing::Ready(order)) => return Poll::Ready(Some(*order)),
                Some(Outgoing::Deferred(build)) => return Poll::Ready(Some(build())),
                None => {}
            }
            match self.batches.poll_recv(context) {
                Poll::Ready(Some(batch)) => self.current = batch.into_iter(),
                Poll::Ready(None) => return Poll::Ready(None),
                Poll::Pending => {
                    let frame = ready!(self.frames.poll_recv(context));
                    return Poll::Ready(frame.map(|frame| *frame));
                }
            }
        }
    }
}

#[tokio::test]
async fn an_order_overtakes_the_frames_that_wait() {
    use tokio_stream::StreamExt;

    let (downlink, orders) = Downlink::new();
    let frame = Order::Frame(Default::default());
    let order = Order::Poll(true);
    downlink.frame_sender().send(frame.clone()).await;
    assert!(downlink.send(vec![order.clone().into()]).is_ok());
    assert_eq!(orders.take(2).collect::<Vec<_>>().await, [order, frame]);
}
