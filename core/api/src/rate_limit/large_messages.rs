//! Counts the large messages of calls that last as long as a job.
//!
//! A call keeps a buffer as large as its largest message until it ends, and a user may have thousands
//! of such calls. So each call's largest message is counted against its user, before it is read.

use std::{
    pin::Pin,
    sync::Arc,
    task::{Context, Poll, ready},
};

use http_body::Frame;
use prost::bytes::Bytes;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tonic::{Status, body::Body};

/// Past this many bytes of one user's large messages, the call that brings another is refused.
pub(super) const MAX_BYTES_PER_USER: usize = 1 << 30;
/// A call may have a message of this size uncounted.
const FREE_BYTES: usize = 128 << 10;
/// In gRPC a message follows a flag and its length.
const PREFIX_BYTES: usize = 5;

/// The body of a request, which fails when a message would take its user over the limit.
pub(super) struct LargeMessages {
    body: Body,
    user_quota: Arc<Semaphore>,
    taken: Vec<OwnedSemaphorePermit>,
    largest: usize,
    /// The bytes of the next message's prefix that have arrived so far.
    prefix: Vec<u8>,
    /// How much of the present message is still to come.
    left: usize,
}

impl LargeMessages {
    pub(super) fn new(body: Body, user_quota: Arc<Semaphore>) -> Self {
        Self {
            body,
            user_quota,
            taken: Vec::new(),
            largest: FREE_BYTES,
            prefix: Vec::new(),
            left: 0,
        }
    }

    /// Finds the messages' prefixes in the next bytes of the stream, and counts each message's length.
    fn count(&mut self, mut data: &[u8]) -> Result<(), Status> {
        loop {
            let passed = self.left.min(data.len());
            self.left -= passed;
            let Some((byte, rest)) = data[passed..].split_first() else { return Ok(()) };
            self.prefix.push(*byte);
            data = rest;
            if let Ok([_, length @ ..]) = <[u8; PREFIX_BYTES]>::try_from(&self.prefix[..]) {
                self.prefix.clear();
                self.left = u32::from_be_bytes(length) as usize;
                self.make_room(self.left)?;
            }
        }
    }

    fn make_room(&mut self, length: usize) -> Result<(), Status> {
        if length <= self.largest {
            return Ok(());
        }
        let more = self.user_quota.clone().try_acquire_many_owned((length - self.largest) as u32);
        self.taken.push(more.map_err(|_| {
            Status::resource_exhausted(format!(
                "your tasks' commands and environments come to more than {} MB; let some end",
                MAX_BYTES_PER_USER >> 20
            ))
        })?);
        self.largest = length;
        Ok(())
    }
}

impl http_body::Body for LargeMessages {
    type Data = Bytes;
    type Error = Status;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Status>>> {
        let frame = ready!(Pin::new(&mut self.body).poll_frame(context)?);
        if let Some(data) = frame.as_ref().and_then(Frame::data_ref) {
            self.count(data)?;
        }
        Poll::Ready(frame.map(Ok))
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }
}

#[test]
fn a_call_is_charged_its_largest_message_until_it_ends() {
    let message =
        |length: usize| [&[0][..], &(length as u32).to_be_bytes(), &vec![9; length]].concat();
    let user_quota = Arc::new(Semaphore::new(1000));
    let call = || LargeMessages::new(Body::empty(), user_quota.clone());
    let mut first = call();
    let stream = [0, FREE_BYTES + 600, 7, FREE_BYTES + 500].map(message).concat();
    for piece in stream.chunks(3) {
        first.count(piece).unwrap();
    }
    assert_eq!(user_quota.available_permits(), 400);
    assert!(call().count(&message(FREE_BYTES + 401)).is_err());
    drop(first);
    assert!(call().count(&message(FREE_BYTES + 1000)).is_ok());
}
