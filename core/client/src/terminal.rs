//! This module handles the process's terminal, and the threads that wait on its standard streams.

use std::{
    fmt::Display,
    io::{self, Read, Write},
    os::fd::AsFd,
    thread,
    time::Duration,
};

use capstan_api::{Window, v1};
use capstan_model::names::printable;
use nix::{
    errno::Errno,
    poll::{PollFd, PollFlags, PollTimeout, poll},
    pty::Winsize,
    sys::termios::{self, SetArg, Termios},
    unistd::{getpgrp, tcgetpgrp},
};
use tokio::sync::mpsc;

/// Writes a line to standard error, made safe for a terminal. A failure to write is ignored.
pub fn print_error(line: impl Display) {
    _ = io::stderr().write_all(format!("{}\n", printable(&line.to_string())).as_bytes());
}

/// Returns the terminal's size, or 24 by 80 if no standard stream is a terminal.
#[allow(unsafe_code, reason = "the request has no safe wrapper")]
pub fn size() -> v1::Window {
    let mut size = Winsize { ws_row: 24, ws_col: 80, ws_xpixel: 0, ws_ypixel: 0 };
    for fd in 0..=2 {
        // SAFETY: the request writes one `winsize`, or fails.
        if unsafe { nix::libc::ioctl(fd, nix::libc::TIOCGWINSZ, &raw mut size) } == 0 {
            break;
        }
    }
    v1::Window { rows: size.ws_row.into(), columns: size.ws_col.into() }
}

/// A guard that keeps the terminal in raw mode, so that keys such as Ctrl-C reach the job's
/// terminal instead of acting here.
pub(crate) struct RawMode(Termios);

impl RawMode {
    /// Switches to raw mode. Returns `None` if standard input is not a terminal.
    pub(crate) fn enter() -> Option<Self> {
        let saved = termios::tcgetattr(io::stdin()).ok()?;
        let mut raw = saved.clone();
        termios::cfmakeraw(&mut raw);
        termios::tcsetattr(io::stdin(), SetArg::TCSADRAIN, &raw).ok().map(|()| Self(saved))
    }
}

impl Drop for RawMode {
    fn drop(&mut self) {
        _ = termios::tcsetattr(io::stdin(), SetArg::TCSADRAIN, &self.0);
    }
}

/// A reader of standard input. A read from a terminal waits until this process is in the
/// foreground, because a read in the background would stop the process.
pub struct Input;

impl Read for Input {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        const PAUSE: Duration = Duration::from_millis(200);
        let stdin = io::stdin();
        loop {
            match poll(&mut [PollFd::new(stdin.as_fd(), PollFlags::POLLIN)], PollTimeout::NONE) {
                Err(Errno::EINTR) => {}
                _ if tcgetpgrp(&stdin).is_ok_and(|group| group != getpgrp()) => {
                    thread::sleep(PAUSE)
                }
                _ => return Ok(nix::unistd::read(&stdin, buffer)?),
            }
        }
    }
}

/// Reads a source on its own thread, as fast as the chunks are taken. The last chunk is empty.
pub fn read_input(mut source: impl Read + Send + 'static, chunks: mpsc::Sender<Vec<u8>>) {
    thread::spawn(move || {
        let mut buffer = vec![0; Window::CHUNK_BYTES];
        loop {
            let length = source.read(&mut buffer).unwrap_or(0);
            if chunks.blocking_send(buffer[..length].to_vec()).is_err() || length == 0 {
                return;
            }
        }
    });
}

/// A chunk of output: `true` for standard error or `false` for standard output, and the bytes.
pub(crate) type Chunk = (bool, Vec<u8>);

/// Starts a thread that writes chunks in order and reports the result of each write. A slow reader
/// of the output therefore holds up nothing else.
///
/// A session acknowledges a chunk only after it has taken the result, so the task's [`Window`] bounds
/// both channels.
pub(crate) fn write_output()
-> (std::sync::mpsc::Sender<Chunk>, mpsc::UnboundedReceiver<io::Result<()>>) {
    let (sender, chunks) = std::sync::mpsc::channel::<Chunk>();
    let (done, results) = mpsc::unbounded_channel();
    thread::spawn(move || {
        for (is_error, bytes) in chunks {
            let stream: &mut dyn Write =
                if is_error { &mut io::stderr() } else { &mut io::stdout() };
            _ = done.send(stream.write_all(&bytes).and_then(|()| stream.flush()));
        }
    });
    (sender, results)
}
