//! This module says where a task's input and signals come from, and where its output goes.

use std::io;

use nix::libc::{SIGHUP, SIGINT, SIGTERM, SIGWINCH};
use tokio::sync::mpsc;

use crate::{
    signals::catch,
    terminal::{self, Chunk},
};

/// The signals that are forwarded to a task, and the signal for a change in the terminal's size.
const DEFAULT_SIGNALS: [i32; 4] = [SIGINT, SIGTERM, SIGHUP, SIGWINCH];

/// The channels that connect a task's session to this process.
pub struct TaskIo {
    /// The task's input, which is read once the task has started. The input ends with an empty
    /// chunk, or when the channel is closed.
    pub input: mpsc::Receiver<Vec<u8>>,
    /// Takes a chunk of output without waiting. Returns whether `written` will report the result.
    pub output: Box<dyn Fn(Chunk) -> bool + Send + Sync>,
    /// The result of writing each chunk, in order.
    pub written: mpsc::UnboundedReceiver<io::Result<()>>,
    /// The signals to forward to the task, or `None` to forward this process's own.
    pub signals: Option<mpsc::UnboundedReceiver<i32>>,
    /// The callbacks that are given the task's host when the task starts.
    pub on_start: Vec<OnStart>,
}

/// A callback that is given a task's host when the task starts.
type OnStart = Box<dyn FnOnce(&str) + Send + Sync>;

impl TaskIo {
    /// Connects a task to this process's own streams and signals.
    pub fn here(reads_input: bool) -> Self {
        let (sender, input) = mpsc::channel(1);
        let (chunks, written) = terminal::write_output();
        let output = Box::new(move |chunk| chunks.send(chunk).is_ok());
        let task_io = Self { input, output, written, signals: None, on_start: Vec::new() };
        // Reading begins only when the task starts, because input that was read for a task that
        // never ran could not be given back.
        if reads_input {
            task_io.when_started(|_| terminal::read_input(terminal::Input, sender))
        } else {
            task_io
        }
    }

    /// Adds a callback that is given the task's host when the task starts.
    pub fn when_started(mut self, on_start: impl FnOnce(&str) + Send + Sync + 'static) -> Self {
        self.on_start.push(Box::new(on_start));
        self
    }

    pub(super) fn take_signals(&mut self) -> io::Result<mpsc::UnboundedReceiver<i32>> {
        self.signals.take().map_or_else(|| catch(&DEFAULT_SIGNALS), Ok)
    }
}
