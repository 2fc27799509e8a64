//! This module takes over the terminal, reads its keys, and restores it afterwards.

use std::{
    io::{self, Stdout},
    mem::ManuallyDrop,
    thread,
};

use nix::sys::signal::{Signal, raise};
use ratatui::{
    Frame, Terminal,
    backend::CrosstermBackend,
    crossterm::{
        cursor::Show,
        event::{self, Event},
        execute,
        terminal::{self, EnterAlternateScreen, LeaveAlternateScreen},
    },
    style::Color,
};
use tokio::sync::mpsc;

/// The terminal in full-screen mode. The terminal is restored when this value is dropped, and
/// before a panic prints its message.
pub(super) struct Screen {
    /// Ratatui's `Terminal` is never dropped, because its `drop` panics if the terminal has gone.
    terminal: ManuallyDrop<Terminal<CrosstermBackend<Stdout>>>,
    has_colour: bool,
}

fn enter() -> io::Result<()> {
    terminal::enable_raw_mode()?;
    execute!(io::stdout(), EnterAlternateScreen)
}

fn leave() {
    if terminal::is_raw_mode_enabled().unwrap_or(true) {
        _ = execute!(io::stdout(), LeaveAlternateScreen, Show);
        _ = terminal::disable_raw_mode();
    }
}

impl Screen {
    pub(super) fn open() -> io::Result<Self> {
        let usual = std::panic::take_hook();
        std::panic::set_hook(Box::new(move |panic| {
            leave();
            usual(panic);
        }));
        let screen = Self {
            terminal: ManuallyDrop::new(Terminal::new(CrosstermBackend::new(io::stdout()))?),
            has_colour: std::env::var_os("NO_COLOR").is_none_or(|value| value.is_empty()),
        };
        enter().map(|()| screen)
    }

    /// Draws a frame. Drawing always writes something, and so fails if the terminal has gone.
    pub(super) fn draw(&mut self, draw: impl FnOnce(&mut Frame<'_>)) -> io::Result<()> {
        let whole = |frame: &mut Frame<'_>| {
            draw(frame);
            // Left to crossterm, NO_COLOR turns each colour into a reset of bold and reverse too.
            if !self.has_colour {
                for cell in &mut frame.buffer_mut().content {
                    cell.fg = Color::Reset;
                }
            }
        };
        self.terminal.draw(whole).map(drop)
    }

    /// Makes the next frame redraw the whole screen.
    pub(super) fn clear(&mut self) -> io::Result<()> {
        // `Terminal::clear` asks where the cursor is, and the thread that reads keys would take the answer.
        let size = self.terminal.size()?;
        self.terminal.resize(size.into())
    }

    /// Suspends the process, as Ctrl-Z usually does. Returns once the shell has resumed the
    /// process.
    pub(super) fn suspend(&mut self) -> io::Result<()> {
        leave();
        raise(Signal::SIGTSTP)?;
        enter().and_then(|()| self.clear())
    }
}

impl Drop for Screen {
    fn drop(&mut self) {
        leave();
    }
}

/// Delivers keys and changes of size, until the terminal cannot be read.
pub(super) fn events() -> mpsc::Receiver<Event> {
    let (sender, events) = mpsc::channel(256);
    thread::spawn(
        move || {
            while event::read().is_ok_and(|event| sender.blocking_send(event).is_ok()) {}
        },
    );
    events
}
