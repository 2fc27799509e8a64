//! Reads orders from one connection to the agent, and writes reports to it, without ever blocking.

use std::{
    collections::VecDeque,
    io::{ErrorKind, Read, Write},
    os::{
        fd::AsFd,
        unix::net::{UnixListener, UnixStream},
    },
};

use capstan_api::v1::{self, order::Order, report::Report};
use nix::{
    poll::{PollFd, PollFlags},
    sys::socket::{getsockopt, sockopt::PeerCredentials},
};

use crate::wire;

/// With more than this waiting to be written, the agent counts as backed up.
const MAX_UNSENT_BYTES: usize = 1 << 20;
/// The most bytes that are read at a time. The rest waits in the socket for the next turn.
const MAX_READ_BYTES: usize = 1 << 20;

pub(super) struct Connection {
    stream: UnixStream,
    /// The bytes that do not make a whole order yet.
    received: Vec<u8>,
    /// The encoded reports that the socket has not taken yet. No task's output is read while the agent
    /// is backed up, so only jobs' ends, warnings and answers to orders are added beyond that limit.
    unsent: VecDeque<u8>,
    is_closed: bool,
}

impl Connection {
    /// Accepts a waiting connection, but only from the supervisor's own account, because an order
    /// can name any user to run as.
    pub(super) fn accept(listener: &UnixListener) -> Option<Self> {
        let (stream, _) = listener.accept().ok()?;
        stream.set_nonblocking(true).ok()?;
        let peer = getsockopt(&stream, PeerCredentials).ok()?;
        if peer.uid() != nix::unistd::geteuid().as_raw() {
            return None;
        }
        Some(Self { stream, received: Vec::new(), unsent: VecDeque::new(), is_closed: false })
    }

    pub(super) fn poll_fd(&self) -> PollFd<'_> {
        let writing = if self.unsent.is_empty() { PollFlags::empty() } else { PollFlags::POLLOUT };
        PollFd::new(self.stream.as_fd(), PollFlags::POLLIN | writing)
    }

    pub(super) fn is_backed_up(&self) -> bool {
        self.unsent.len() > MAX_UNSENT_BYTES
    }

    pub(super) fn is_closed(&self) -> bool {
        self.is_closed
    }

    /// Returns the orders that have arrived.
    pub(super) fn receive(&mut self) -> Vec<Order> {
        match (&self.stream).take(MAX_READ_BYTES as u64).read_to_end(&mut self.received) {
            Ok(MAX_READ_BYTES) => {}
            Err(error) if error.kind() == ErrorKind::WouldBlock => {}
            Ok(_) | Err(_) => self.is_closed = true,
        }
        let messages = wire::decode::<v1::Order>(&mut self.received);
        messages.into_iter().filter_map(|message| message.order).collect()
    }

    pub(super) fn send(&mut self, report: Report) {
        wire::encode(&v1::Report { report: Some(report) }, &mut self.unsent);
        self.flush();
    }

    /// Writes as much as the socket takes in one call.
    pub(super) fn flush(&mut self) {
        if self.unsent.is_empty() {
            return;
        }
        let (front, _) = self.unsent.as_slices();
        match self.stream.write(front) {
            Ok(written) => _ = self.unsent.drain(..written),
            Err(error) if error.kind() == ErrorKind::WouldBlock => {}
            Err(_) => self.is_closed = true,
        }
    }
}
