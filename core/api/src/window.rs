//! One side's books of a task's frames.

use std::collections::VecDeque;

use crate::v1::{Frame, frame::Body};

/// Numbers outgoing frames and keeps them until they are acknowledged, and lets each incoming frame
/// through once. A sender that waits while it [`is_full`](Self::is_full) bounds every queue on the way.
#[derive(Debug, Default)]
pub struct Window {
    sent: u64,
    unacknowledged: VecDeque<Frame>,
    received: u64,
    dealt_with: u64,
}

impl Window {
    /// The most bytes that one frame should carry.
    pub const CHUNK_BYTES: usize = 32 << 10;
    /// The most frames that may be unacknowledged.
    pub const FRAMES: usize = 32;

    /// The frame that carries `body` for certain.
    pub fn send(&mut self, body: Body) -> Frame {
        self.sent += 1;
        let frame = Frame { number: self.sent, ..self.note(Some(body)) };
        self.unacknowledged.push_back(frame.clone());
        frame
    }

    /// A frame that is sent once, and may be lost. With no body it is an acknowledgement.
    pub fn note(&self, body: Option<Body>) -> Frame {
        Frame { number: 0, acknowledged: self.dealt_with, body }
    }

    /// The frames to send again on a new connection.
    pub fn replay(&self) -> impl Iterator<Item = Frame> {
        self.unacknowledged.iter().cloned()
    }

    /// The body of a frame, unless it has come before or is out of turn.
    pub fn receive(&mut self, frame: Frame) -> Option<Body> {
        self.unacknowledged.retain(|sent| sent.number > frame.acknowledged);
        let is_next = frame.number == self.received + 1;
        self.received += u64::from(is_next);
        frame.body.filter(|_| is_next || frame.number == 0)
    }

    /// Acknowledges what has been received, less the last `waiting` frames. Gives the frame that says so.
    pub fn acknowledge(&mut self, waiting: usize) -> Frame {
        self.dealt_with = self.received.saturating_sub(waiting as u64);
        self.note(None)
    }

    /// Whether the other side is so far behind that no more should be sent.
    pub fn is_full(&self) -> bool {
        self.unacknowledged.len() >= Self::FRAMES
    }

    /// Whether the other side has dealt with everything.
    pub fn is_empty(&self) -> bool {
        self.unacknowledged.is_empty()
    }
}

#[test]
fn frames_arrive_once_and_in_order_across_a_broken_connection() {
    let (mut sender, mut receiver) = (Window::default(), Window::default());
    let [first, _lost, third] = [1, 2, 3].map(|code| sender.send(Body::ExitCode(code)));
    let frames = [first, third].into_iter().chain(sender.replay());
    let bodies: Vec<_> = frames.filter_map(|frame| receiver.receive(frame)).collect();
    assert_eq!(bodies, [1, 2, 3].map(Body::ExitCode));
    sender.receive(receiver.acknowledge(1));
    assert_eq!(sender.replay().map(|frame| frame.number).collect::<Vec<_>>(), [3]);
}
