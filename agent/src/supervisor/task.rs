//! Carries the standard streams of a task to and from its client.
//!
//! The *client* is the user's command at the other end: `claunch`, `srun`, or the submitter of an
//! interactive job. The two sides exchange frames through the controller, and a [`Window`] on each
//! side numbers, acknowledges and replays them.

use std::{
    collections::VecDeque,
    fs::File,
    io::{self, ErrorKind, Read, Write},
    os::fd::{AsFd, OwnedFd},
    time::Duration,
};

use capstan_api::{
    Window,
    v1::{self, frame::Body},
};
use nix::{
    fcntl::{FcntlArg, FdFlag, OFlag, fcntl},
    poll::{PollFd, PollFlags},
    pty::{Winsize, openpty},
    unistd::{Uid, fchown, pipe2},
};

use super::{program::Streams, sys};

/// The number of the task that runs the job's own command. Other tasks have higher numbers.
pub(super) const COMMAND_TASK: u64 = 0;

/// A client that has been silent for this long is not waited for. A live client sends a frame every
/// few seconds.
const CLIENT_TIMEOUT: Duration = Duration::from_secs(20);
/// Ctrl-D, which ends the input of a terminal.
const END_OF_INPUT: u8 = 4;

/// What a frame asks of the task's job.
pub(super) enum TaskRequest {
    Start(Box<v1::Start>),
    Signal(i32),
}

/// The supervisor's ends of a task's streams, and the frames that are on their way.
#[derive(Default)]
pub(super) struct Task {
    window: Window,
    /// The frames for the next [`Self::pump`] to return.
    outbox: Vec<v1::Frame>,
    /// Whether the client has reconnected. Any number of reconnections between two pumps cost only
    /// one replay.
    is_replay_due: bool,
    is_terminal: bool,
    stdin: Option<File>,
    /// The input that has not been written yet, frame by frame. An empty entry is the end of input.
    input: VecDeque<Vec<u8>>,
    stdout: Option<File>,
    stderr: Option<File>,
    /// The task's exit code, until it has been sent.
    exit_code: Option<i32>,
    /// When the client's latest frame arrived.
    last_heard: Duration,
}

fn window_size(window: v1::Window) -> Winsize {
    Winsize {
        ws_row: window.rows as u16,
        ws_col: window.columns as u16,
        ws_xpixel: 0,
        ws_ypixel: 0,
    }
}

fn nonblocking(fd: OwnedFd) -> io::Result<File> {
    fcntl(&fd, FcntlArg::F_SETFL(OFlag::O_NONBLOCK))?;
    Ok(fd.into())
}

impl Task {
    /// Handles a frame from the client, and returns what the frame asks of the job, if anything.
    pub(super) fn receive(&mut self, frame: v1::Frame, now: Duration) -> Option<TaskRequest> {
        let number = frame.number;
        self.last_heard = now;
        let is_oversized =
            matches!(&frame.body, Some(Body::Input(bytes)) if bytes.len() > Window::CHUNK_BYTES);
        if number > 0 && (is_oversized || self.input.len() >= Window::FRAMES) {
            // Only a client that ignores its window sends such a frame.
            return None;
        }
        match self.window.receive(frame)? {
            Body::Start(start) if number == 1 => return Some(TaskRequest::Start(start.into())),
            Body::Attach(_) => self.is_replay_due = true,
            Body::Input(bytes) if number > 1 => self.input.push_back(bytes),
            Body::Signal(signal) => return Some(TaskRequest::Signal(signal)),
            Body::Window(window) => {
                if let Some(terminal) = &self.stdout {
                    sys::resize_terminal(terminal.as_fd(), &window_size(window));
                }
            }
            _ => {}
        }
        None
    }

    /// Makes a terminal if there is a window size, and otherwise pipes. The task's ends are given
    /// to `owner`, so that the task can open `/dev/stdout`.
    pub(super) fn open_streams(
        &mut self,
        window: Option<v1::Window>,
        owner: u32,
    ) -> io::Result<Streams> {
        self.is_terminal = window.is_some();
        let fds = if let Some(window) = window {
            let terminal = openpty(&window_size(window), None)?;
            fcntl(&terminal.slave, FcntlArg::F_SETFD(FdFlag::FD_CLOEXEC))?;
            let input = nonblocking(terminal.master.try_clone()?)?;
            let output = nonblocking(terminal.master)?;
            self.stdin = Some(input);
            self.stdout = Some(output);
            [terminal.slave.try_clone()?, terminal.slave.try_clone()?, terminal.slave]
        } else {
            let (task_stdin, input) = pipe2(OFlag::O_CLOEXEC)?;
            let (output, task_stdout) = pipe2(OFlag::O_CLOEXEC)?;
            let (errors, task_stderr) = pipe2(OFlag::O_CLOEXEC)?;
            let input = nonblocking(input)?;
            let output = nonblocking(output)?;
            let errors = nonblocking(errors)?;
            self.stdin = Some(input);
            self.stdout = Some(output);
            self.stderr = Some(errors);
            [task_stdin, task_stdout, task_stderr]
        };
        for fd in &fds {
            fchown(fd, Some(Uid::from_raw(owner)), None)?;
        }
        Ok(Streams { fds, is_terminal: self.is_terminal })
    }

    pub(super) fn has_pipes(&self) -> bool {
        self.stdout.is_some() || self.stderr.is_some()
    }

    pub(super) fn started(&mut self, host: &str) {
        self.window.acknowledge(self.input.len());
        self.send(Body::Started(host.into()));
    }

    pub(super) fn refuse(&mut self, why: &str) {
        self.send(Body::Stderr(format!("capstan: cannot start a task: {why}\n").into()));
        self.exited(u8::MAX.into());
    }

    pub(super) fn exited(&mut self, code: i32) {
        self.stdin = None;
        self.exit_code = Some(code);
    }

    fn send(&mut self, body: Body) {
        self.outbox.push(self.window.send(body));
    }

    /// Returns the streams to wait on: the outputs while the window has room, and standard input
    /// while there is something to write.
    pub(super) fn poll_fds(&self) -> impl Iterator<Item = PollFd<'_>> {
        let can_read = !self.window.is_full();
        let can_write = !self.input.is_empty();
        let streams = [
            (&self.stdout, can_read, PollFlags::POLLIN),
            (&self.stderr, can_read, PollFlags::POLLIN),
            (&self.stdin, can_write, PollFlags::POLLOUT),
        ];
        streams.into_iter().filter_map(|(stream, is_wanted, flags)| match stream {
            Some(file) if is_wanted => Some(PollFd::new(file.as_fd(), flags)),
            _ => None,
        })
    }

    /// Writes the input and reads the output that can be moved without blocking. Returns the frames
    /// to send.
    pub(super) fn pump(&mut self) -> Vec<v1::Frame> {
        if self.is_replay_due {
            self.is_replay_due = false;
            self.outbox = self.window.replay().chain([self.window.note(None)]).collect();
        }
        let unwritten = self.input.len();
        self.write_input();
        if self.input.len() < unwritten {
            self.outbox.push(self.window.acknowledge(self.input.len()));
        }
        self.read_output();
        std::mem::take(&mut self.outbox)
    }

    /// Writes input until none is left or the write would block.
    fn write_input(&mut self) {
        while let Some(bytes) = self.input.front_mut() {
            if bytes.is_empty() && self.is_terminal {
                bytes.push(END_OF_INPUT);
            }
            let written = match &mut self.stdin {
                Some(stdin) if !bytes.is_empty() => Some(stdin.write(bytes)),
                _ => None,
            };
            match written {
                Some(Ok(length)) => _ = bytes.drain(..length),
                Some(Err(error)) if error.kind() == ErrorKind::WouldBlock => return,
                // The input has ended, or the task no longer reads it.
                Some(Err(_)) | None => {
                    self.stdin = None;
                    bytes.clear();
                }
            }
            if bytes.is_empty() {
                self.input.pop_front();
            }
        }
    }

    /// Sends output until none is ready or the window is full. The exit code follows the last
    /// output.
    fn read_output(&mut self) {
        while !self.window.is_full() {
            let has_exited = self.exit_code.is_some();
            let stdout = read_some(&mut self.stdout, has_exited);
            let stderr = read_some(&mut self.stderr, has_exited);
            if stdout.is_none() && stderr.is_none() {
                if let Some(code) = self.exit_code.take() {
                    self.send(Body::ExitCode(code));
                }
                return;
            }
            if let Some(bytes) = stdout {
                self.send(Body::Stdout(bytes));
            }
            if let Some(bytes) = stderr {
                self.send(Body::Stderr(bytes));
            }
        }
    }

    /// Whether the client is still there, and has yet to take some of the task's output.
    pub(super) fn owes_output(&self, now: Duration) -> bool {
        (self.exit_code.is_some() || !self.window.is_empty())
            && now < self.last_heard + CLIENT_TIMEOUT
    }
}

/// Reads one chunk from a stream. Once the task has exited, the stream is closed as soon as it is
/// empty, even if another process still holds the other end.
fn read_some(stream: &mut Option<File>, has_exited: bool) -> Option<Vec<u8>> {
    let file = stream.as_mut()?;
    let mut bytes = vec![0; Window::CHUNK_BYTES];
    match file.read(&mut bytes) {
        Ok(length @ 1..) => return Some(bytes[..length].to_vec()),
        Err(error) if error.kind() == ErrorKind::WouldBlock && !has_exited => {}
        Ok(0) | Err(_) => *stream = None,
    }
    None
}
