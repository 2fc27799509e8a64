//! The messages that wait for one agent's connection.
//!
//! The controller's orders go first. Frames for tasks share what is left, and a command that sends
//! them faster than they leave is made to wait.

use std::{
    pin::Pin,
    task::{Context, Poll, ready},
};

use capstan_api::v1::{self, order::Order};
use tokio::sync::mpsc;
use tokio_stream::Stream;
use tonic::Status;

const WAITING_FRAMES: usize = 8;

/// An order that waits for its turn.
pub(crate) enum Outgoing {
    Ready(Box<Order>),
    /// A launch is made only when the connection takes it, so that the waiting launches of an array
    /// share one copy of its script.
    Deferred(Box<dyn FnOnce() -> Order + Send>),
}

impl From<Order> for Outgoing {
    fn from(order: Order) -> Self {
        Self::Ready(Box::new(order))
    }
}

/// The way for tasks' frames.
#[derive(Clone)]
pub(crate) struct FrameLane(mpsc::Sender<Order>);

impl FrameLane {
    /// Senders are served in the order in which they came.
    pub(crate) async fn send(&self, frame: Order) {
        // If the connection has gone, the command repeats the frame on the next.
        _ = self.0.send(frame).await;
    }
}

/// The controller's end. Dropping it closes the connection, after the orders that wait.
pub(crate) struct Downlink {
    orders: mpsc::UnboundedSender<Outgoing>,
    pub(crate) frames: FrameLane,
}

impl Downlink {
    /// Also gives the connection's end.
    pub(crate) fn new() -> (Self, Orders) {
        let (orders, frames) = (mpsc::unbounded_channel(), mpsc::channel(WAITING_FRAMES));
        (
            Self { orders: orders.0, frames: FrameLane(frames.0) },
            Orders { orders: orders.1, frames: frames.1 },
        )
    }

    pub(crate) fn send(&self, order: Outgoing) {
        // If the connection has gone, the host's next hello brings it up to date.
        _ = self.orders.send(order);
    }
}

/// The messages for an agent, as its connection takes them.
pub(crate) struct Orders {
    orders: mpsc::UnboundedReceiver<Outgoing>,
    frames: mpsc::Receiver<Order>,
}

impl Stream for Orders {
    type Item = Result<v1::Order, Status>;

    fn poll_next(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        let order = match self.orders.poll_recv(context) {
            Poll::Ready(Some(Outgoing::Ready(order))) => Some(*order),
            Poll::Ready(Some(Outgoing::Deferred(make))) => Some(make()),
            Poll::Ready(None) => None,
            Poll::Pending => ready!(self.frames.poll_recv(context)),
        };
        Poll::Ready(order.map(|order| Ok(v1::Order { order: Some(order) })))
    }
}

#[tokio::test]
async fn an_order_overtakes_the_frames_that_wait() {
    use tokio_stream::StreamExt;

    let (downlink, orders) = Downlink::new();
    let (frame, order) = (Order::Frame(Default::default()), Order::Poll(true));
    downlink.frames.send(frame.clone()).await;
    downlink.send(order.clone().into());
    let sent: Vec<_> = orders.take(2).map(|sent| sent.unwrap().order.unwrap()).collect().await;
    assert_eq!(sent, [order, frame]);
}
