//! Tracks, for one end of a task's stream, which frames have been sent, received and acknowledged.

use std::collections::VecDeque;

use crate::v1::{Frame, frame::Body};

/// Numbers outgoing frames and keeps them until they are acknowledged, and lets each incoming frame
/// through once. A sender that waits while it [`is_full`](Self::is_full) bounds every queue on the way.
#[derive(Debug, Default)]
pub struct Window {
    sent: u64,
    /// The sender bounds this queue: while it has [`Self::FRAMES`], the sender reads no more input.
    unacknowledged: VecDeque<Frame>,
    received: u64,
    acknowledged: u64,
}

impl Window {
    /// The most bytes that one frame should carry.
    pub const CHUNK_BYTES: usize = 32 << 10;
    /// The most frames that may be unacknowledged.
    pub const FRAMES: usize = 32;

    /// Makes a numbered frame for `body`, and keeps a copy until the other side acknowledges it.
    pub fn send(&mut self, body: Body) -> Frame {
        self.sent += 1;
        let frame = Frame { number: self.sent, ..self.note(Some(body)) };
        self.unacknowledged.push_back(frame.clone());
        frame
    }

    /// Makes a frame that is sent once, and may be lost. A frame with no body is an acknowledgement.
    pub fn note(&self, body: Option<Body>) -> Frame {
        Frame { number: 0, acknowledged: self.acknowledged, body }
    }

    /// The frames to send again on a new connection.
    pub fn replay(&self) -> impl Iterator<Item = Frame> {
        self.unacknowledged.iter().cloned()
    }

    /// The body of a frame, unless the frame is a repeat or is out of order.
    pub fn receive(&mut self, frame: Frame) -> Option<Body> {
        self.unacknowledged.retain(|sent| sent.number > frame.acknowledged);
        let is_next = frame.number == self.received + 1;
        if is_next {
            self.received += 1;
        }
        let is_unnumbered = frame.number == 0;
        if is_next || is_unnumbered { frame.body } else { None }
    }

    /// Acknowledges what has been received, except the last `waiting` frames. Returns the frame to send.
    pub fn acknowledge(&mut self, waiting: usize) -> Frame {
        self.acknowledged = self.received.saturating_sub(waiting as u64);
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
    let mut sender = Window::default();
    let mut receiver = Window::default();
    let [first, _lost, third] = [1, 2, 3].map(|code| sender.send(Body::ExitCode(code)));
    let frames = [first, third].into_iter().chain(sender.replay());
    let bodies: Vec<_> = frames.filter_map(|frame| receiver.receive(frame)).collect();
    assert_eq!(bodies, [1, 2, 3].map(Body::ExitCode));
    sender.receive(receiver.acknowledge(1));
    assert_eq!(sender.replay().map(|frame| frame.number).collect::<Vec<_>>(), [3]);
}
