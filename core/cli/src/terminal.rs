//! This process's terminal, and the threads that wait on its standard streams.

use std::{
    io::{self, Read, Write},
    os::fd::AsFd,
    thread,
    time::Duration,
};

use capstan_api::{Window, v1};
use nix::{
    errno::Errno,
    poll::{PollFd, PollFlags, PollTimeout, poll},
    pty::Winsize,
    sys::termios::{self, SetArg, Termios},
    unistd::{getpgrp, tcgetpgrp},
};
use tokio::sync::mpsc;

/// The terminal's size, or the usual one if there is no terminal.
#[allow(unsafe_code, reason = "the request has no safe wrapper")]
pub(crate) fn size() -> v1::Window {
    let mut size = Winsize { ws_row: 24, ws_col: 80, ws_xpixel: 0, ws_ypixel: 0 };
    // SAFETY: the request writes one `winsize`, or fails.
    (0..=2).find(|fd| unsafe { nix::libc::ioctl(*fd, nix::libc::TIOCGWINSZ, &raw mut size) } == 0);
    v1::Window { rows: size.ws_row.into(), columns: size.ws_col.into() }
}

/// While this lives, keys such as Ctrl-C reach the job's terminal and not this one.
pub(crate) struct RawMode(Termios);

impl RawMode {
    /// `None` if standard input is not a terminal.
    pub(crate) fn enter() -> Option<Self> {
        let usual = termios::tcgetattr(io::stdin()).ok()?;
        let mut raw = usual.clone();
        termios::cfmakeraw(&mut raw);
        termios::tcsetattr(io::stdin(), SetArg::TCSADRAIN, &raw).ok().map(|()| Self(usual))
    }
}

impl Drop for RawMode {
    fn drop(&mut self) {
        _ = termios::tcsetattr(io::stdin(), SetArg::TCSADRAIN, &self.0);
    }
}

/// Standard input. A read from a terminal waits until this process is in the foreground, where it
/// would otherwise be stopped.
pub(crate) struct Input;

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

/// Reads a source as fast as it is taken. The last piece is empty.
pub(crate) fn read_input(mut source: impl Read + Send + 'static, pieces: mpsc::Sender<Vec<u8>>) {
    thread::spawn(move || {
        let mut buffer = vec![0; Window::CHUNK_BYTES];
        loop {
            let length = source.read(&mut buffer).unwrap_or(0);
            if pieces.blocking_send(buffer[..length].to_vec()).is_err() || length == 0 {
                return;
            }
        }
    });
}

/// Bytes for standard error if so marked, or else for standard output.
pub(crate) type Piece = (bool, Vec<u8>);

/// Writes pieces in order, and tells how each went. A slow reader then holds up nothing else.
pub(crate) fn write_output()
-> (std::sync::mpsc::Sender<Piece>, mpsc::UnboundedReceiver<io::Result<()>>) {
    let ((sender, pieces), (done, results)) =
        (std::sync::mpsc::channel::<Piece>(), mpsc::unbounded_channel());
    thread::spawn(move || {
        for (is_error, bytes) in pieces {
            let stream: &mut dyn Write =
                if is_error { &mut io::stderr() } else { &mut io::stdout() };
            _ = done.send(stream.write_all(&bytes).and_then(|()| stream.flush()));
        }
    });
    (sender, results)
}
