//! The supervisor's end of its agent's connection. It never blocks.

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

const MAX_UNSENT_BYTES: usize = 1 << 20;

pub(super) struct Connection {
    stream: UnixStream,
    read: Vec<u8>,
    unsent: VecDeque<u8>,
    is_closed: bool,
}

impl Connection {
    /// A waiting connection, if it is from this same account. Orders name the user to run as.
    pub(super) fn accept(listener: &UnixListener) -> Option<Self> {
        let (stream, _) = listener.accept().ok()?;
        stream.set_nonblocking(true).ok()?;
        let is_own =
            getsockopt(&stream, PeerCredentials).ok()?.uid() == nix::unistd::geteuid().as_raw();
        is_own.then_some(Self {
            stream,
            read: Vec::new(),
            unsent: VecDeque::new(),
            is_closed: false,
        })
    }

    pub(super) fn poll_fd(&self) -> PollFd<'_> {
        let writing = if self.unsent.is_empty() { PollFlags::empty() } else { PollFlags::POLLOUT };
        PollFd::new(self.stream.as_fd(), PollFlags::POLLIN | writing)
    }

    /// Whether the agent is so far behind that tasks' output is to stay in its pipes for now.
    pub(super) fn is_backed_up(&self) -> bool {
        self.unsent.len() > MAX_UNSENT_BYTES
    }

    pub(super) fn is_closed(&self) -> bool {
        self.is_closed
    }

    pub(super) fn receive(&mut self) -> Vec<Order> {
        self.is_closed |= !self
            .stream
            .read_to_end(&mut self.read)
            .is_err_and(|error| error.kind() == ErrorKind::WouldBlock);
        wire::decode::<v1::Order>(&mut self.read)
            .into_iter()
            .filter_map(|order| order.order)
            .collect()
    }

    pub(super) fn send(&mut self, report: Report) {
        wire::encode(&v1::Report { report: Some(report) }, &mut self.unsent);
        self.flush();
    }

    pub(super) fn flush(&mut self) {
        match (!self.unsent.is_empty()).then(|| self.stream.write(self.unsent.as_slices().0)) {
            Some(Ok(written)) => _ = self.unsent.drain(..written),
            Some(Err(error)) => self.is_closed |= error.kind() != ErrorKind::WouldBlock,
            None => {}
        }
    }
}
