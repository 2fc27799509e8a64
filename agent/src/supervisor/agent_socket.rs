//! Listens for the agent, and keeps the connection of the agent that connected last.

use std::{
    collections::BTreeSet,
    io,
    os::{fd::AsFd, unix::net::UnixListener},
    path::Path,
};

use capstan_api::{
    socket,
    v1::{order::Order, report::Report},
};
use nix::poll::{PollFd, PollFlags};

use super::connection::Connection;

pub(super) struct AgentSocket {
    listener: UnixListener,
    connection: Option<Connection>,
    sent_warnings: BTreeSet<String>,
}

impl AgentSocket {
    pub(super) fn listen(path: &Path) -> io::Result<Self> {
        let listener = socket::listen(path, 0o600)?;
        Ok(Self { listener, connection: None, sent_warnings: BTreeSet::new() })
    }

    pub(super) fn listener_poll_fd(&self) -> PollFd<'_> {
        PollFd::new(self.listener.as_fd(), PollFlags::POLLIN)
    }

    pub(super) fn connection_poll_fd(&self) -> Option<PollFd<'_>> {
        self.connection.as_ref().map(Connection::poll_fd)
    }

    /// Accepts a waiting agent, which replaces any agent that is connected.
    pub(super) fn accept(&mut self) {
        if let Some(connection) = Connection::accept(&self.listener) {
            self.connection = Some(connection);
        }
    }

    pub(super) fn is_connected(&self) -> bool {
        self.connection.is_some()
    }

    /// Whether the agent is so far behind that tasks' output should stay in its pipes.
    pub(super) fn is_backed_up(&self) -> bool {
        self.connection.as_ref().is_some_and(Connection::is_backed_up)
    }

    /// Removes and returns the connection, if the agent has closed it.
    pub(super) fn take_closed(&mut self) -> Option<Connection> {
        self.connection.take_if(|connection| connection.is_closed())
    }

    pub(super) fn receive_orders(&mut self) -> Vec<Order> {
        self.connection.as_mut().map(Connection::receive).unwrap_or_default()
    }

    /// Sends a report. With no agent connected the report is dropped; the next hello brings the
    /// controller up to date.
    pub(super) fn send(&mut self, report: Report) {
        if let Some(connection) = &mut self.connection {
            connection.send(report);
        }
    }

    /// Drains `warnings`, and sends each that has not been sent before. With no agent connected,
    /// the warnings are left to wait.
    pub(super) fn send_warnings(&mut self, warnings: &mut Vec<String>) {
        let Some(connection) = &mut self.connection else { return };
        for warning in warnings.drain(..) {
            if self.sent_warnings.insert(warning.clone()) {
                connection.send(Report::Warning(warning));
            }
        }
    }

    pub(super) fn flush(&mut self) {
        if let Some(connection) = &mut self.connection {
            connection.flush();
        }
    }
}
