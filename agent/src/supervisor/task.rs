//! A process whose standard streams a command holds: an interactive job's, or one from `claunch` or `srun`.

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

/// A command that has been silent for this long is not waited for. One that is there speaks every few seconds.
const CLIENT_TIMEOUT: Duration = Duration::from_secs(20);
/// Ctrl-D.
const END_OF_INPUT: u8 = 4;

/// What a frame asks of the task's job.
pub(super) enum TaskRequest {
    Start(Box<v1::Start>),
    Signal(i32),
}

#[derive(Default)]
pub(super) struct Task {
    window: Window,
    outbox: Vec<v1::Frame>,
    /// Whether its command has connected anew. Any number of connections between two pumps cost one replay.
    is_replay_due: bool,
    is_terminal: bool,
    stdin: Option<File>,
    /// The input of each frame that has not been written yet. An empty one is the end of input.
    input: VecDeque<Vec<u8>>,
    stdout: Option<File>,
    stderr: Option<File>,
    /// Its status, until that has been sent.
    exit_code: Option<i32>,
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

fn nonblocking(fd: OwnedFd) -> io::Result<Option<File>> {
    fcntl(&fd, FcntlArg::F_SETFL(OFlag::O_NONBLOCK))?;
    Ok(Some(fd.into()))
}

impl Task {
    /// Takes a frame.
    pub(super) fn receive(&mut self, frame: v1::Frame, now: Duration) -> Option<TaskRequest> {
        let number = frame.number;
        self.last_heard = now;
        let is_oversized =
            matches!(&frame.body, Some(Body::Input(bytes)) if bytes.len() > Window::CHUNK_BYTES);
        if number > 0 && (is_oversized || self.input.len() >= Window::FRAMES) {
            // Only a command that ignores its window sends this.
            return None;
        }
        match self.window.receive(frame)? {
            Body::Start(start) if number == 1 => return Some(TaskRequest::Start(start.into())),
            Body::Attach(_) => self.is_replay_due = true,
            Body::Input(bytes) if number > 1 => self.input.push_back(bytes),
            Body::Signal(signal) => return Some(TaskRequest::Signal(signal)),
            Body::Window(window) => self
                .stdout
                .iter()
                .for_each(|terminal| sys::resize_terminal(terminal.as_fd(), &window_size(window))),
            _ => {}
        }
        None
    }

    /// Makes pipes, or a terminal of this size. They are the owner's, so that `/dev/stdout` opens.
    pub(super) fn open_streams(
        &mut self,
        window: Option<v1::Window>,
        owner: u32,
    ) -> io::Result<Streams> {
        self.is_terminal = window.is_some();
        let fds = if let Some(window) = window {
            let terminal = openpty(&window_size(window), None)?;
            fcntl(&terminal.slave, FcntlArg::F_SETFD(FdFlag::FD_CLOEXEC))?;
            (self.stdin, self.stdout) =
                (nonblocking(terminal.master.try_clone()?)?, nonblocking(terminal.master)?);
            [terminal.slave.try_clone()?, terminal.slave.try_clone()?, terminal.slave]
        } else {
            let (stdin, stdout, stderr) =
                (pipe2(OFlag::O_CLOEXEC)?, pipe2(OFlag::O_CLOEXEC)?, pipe2(OFlag::O_CLOEXEC)?);
            (self.stdin, self.stdout, self.stderr) =
                (nonblocking(stdin.1)?, nonblocking(stdout.0)?, nonblocking(stderr.0)?);
            [stdin.0, stdout.1, stderr.1]
        };
        fds.iter().try_for_each(|fd| fchown(fd, Some(Uid::from_raw(owner)), None))?;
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
        (self.stdin, self.exit_code) = (None, Some(code));
    }

    fn send(&mut self, body: Body) {
        self.outbox.push(self.window.send(body));
    }

    pub(super) fn poll_fds(&self) -> impl Iterator<Item = PollFd<'_>> {
        let outputs = self.stdout.iter().chain(&self.stderr).filter(|_| !self.window.is_full());
        let stdin = self.stdin.iter().filter(|_| !self.input.is_empty());
        let wait = |flags| move |file| PollFd::new(File::as_fd(file), flags);
        outputs.map(wait(PollFlags::POLLIN)).chain(stdin.map(wait(PollFlags::POLLOUT)))
    }

    /// Moves what can be moved without waiting, and gives the frames to send.
    pub(super) fn pump(&mut self) -> Vec<v1::Frame> {
        if std::mem::take(&mut self.is_replay_due) {
            self.outbox = self.window.replay().chain([self.window.note(None)]).collect();
        }
        let waiting = self.input.len();
        while self.write_input().is_some() {}
        if self.input.len() < waiting {
            self.outbox.push(self.window.acknowledge(self.input.len()));
        }
        while !self.window.is_full() {
            let has_exited = self.exit_code.is_some();
            let stdout = read_some(&mut self.stdout, has_exited).map(Body::Stdout);
            let bodies: Vec<_> = stdout
                .into_iter()
                .chain(read_some(&mut self.stderr, has_exited).map(Body::Stderr))
                .collect();
            if bodies.is_empty() {
                self.exit_code.take().into_iter().for_each(|code| self.send(Body::ExitCode(code)));
                break;
            }
            bodies.into_iter().for_each(|body| self.send(body));
        }
        std::mem::take(&mut self.outbox)
    }

    /// `None` once no more can be written for the present.
    fn write_input(&mut self) -> Option<()> {
        let bytes = self.input.front_mut()?;
        if bytes.is_empty() && self.is_terminal {
            bytes.push(END_OF_INPUT);
        }
        match self.stdin.as_mut().filter(|_| !bytes.is_empty()).map(|stdin| stdin.write(bytes)) {
            Some(Err(error)) if error.kind() == ErrorKind::WouldBlock => return None,
            Some(Ok(written)) => _ = bytes.drain(..written),
            Some(Err(_)) | None => (self.stdin, *bytes) = (None, Vec::new()),
        }
        self.input.pop_front_if(|bytes| bytes.is_empty());
        Some(())
    }

    /// Whether its command is there, and has yet to take some of its output.
    pub(super) fn owes_output(&self, now: Duration) -> bool {
        (self.exit_code.is_some() || !self.window.is_empty())
            && now < self.last_heard + CLIENT_TIMEOUT
    }
}

/// Once the process has exited, a stream is closed as soon as it is dry, whoever else still has it.
fn read_some(stream: &mut Option<File>, has_exited: bool) -> Option<Vec<u8>> {
    let (file, mut bytes) = (stream.as_mut()?, vec![0; Window::CHUNK_BYTES]);
    match file.read(&mut bytes) {
        Ok(length @ 1..) => return Some(bytes[..length].to_vec()),
        Err(error) if error.kind() == ErrorKind::WouldBlock && !has_exited => {}
        Ok(0) | Err(_) => *stream = None,
    }
    None
}
