//! Where a task's input and signals come from, and where its output goes.

use std::io;

use nix::libc::{SIGHUP, SIGINT, SIGTERM, SIGWINCH};
use tokio::{
    signal::unix::{SignalKind, signal},
    sync::mpsc,
};

use crate::terminal::{self, Piece};

/// Those that a task is given, and the change in a terminal's size.
const USUAL_SIGNALS: [i32; 4] = [SIGINT, SIGTERM, SIGHUP, SIGWINCH];

/// From now on these signals come here, and no longer end this process.
pub(crate) fn catch(signals: &[i32]) -> io::Result<mpsc::UnboundedReceiver<i32>> {
    let (sender, caught) = mpsc::unbounded_channel();
    for &number in signals {
        let (mut each, sender) = (signal(SignalKind::from_raw(number))?, sender.clone());
        tokio::spawn(
            async move { while each.recv().await.is_some() && sender.send(number).is_ok() {} },
        );
    }
    Ok(caught)
}

pub(crate) struct Wiring {
    /// It is read once the task has started. It ends with an empty piece, or by being closed.
    pub(crate) input: mpsc::Receiver<Vec<u8>>,
    /// Takes a piece without waiting, and says whether `written` will tell how that went.
    pub(crate) output: Box<dyn Fn(Piece) -> bool + Send + Sync>,
    pub(crate) written: mpsc::UnboundedReceiver<io::Result<()>>,
    /// `None` for this process's own.
    pub(crate) signals: Option<mpsc::UnboundedReceiver<i32>>,
    /// Each is told the task's host when it starts.
    pub(crate) on_start: Vec<OnStart>,
}

type OnStart = Box<dyn FnOnce(&str) + Send + Sync>;

impl Wiring {
    /// This process's own streams and signals.
    pub(crate) fn here(reads_input: bool) -> Self {
        let ((sender, input), (pieces, written)) = (mpsc::channel(1), terminal::write_output());
        let output = Box::new(move |piece| pieces.send(piece).is_ok());
        let wiring = Self { input, output, written, signals: None, on_start: Vec::new() };
        // Input that was read before the start could not be given back.
        if reads_input {
            wiring.then(|_| terminal::read_input(terminal::Input, sender))
        } else {
            wiring
        }
    }

    pub(crate) fn then(mut self, on_start: impl FnOnce(&str) + Send + Sync + 'static) -> Self {
        self.on_start.push(Box::new(on_start));
        self
    }

    pub(super) fn take_signals(&mut self) -> io::Result<mpsc::UnboundedReceiver<i32>> {
        self.signals.take().map_or_else(|| catch(&USUAL_SIGNALS), Ok)
    }
}
