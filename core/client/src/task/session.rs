//! This module is the command's end of a task's streams. A session reconnects for as long as the
//! job lasts.

use std::{
    hash::{BuildHasher, RandomState},
    time::Duration,
};

use anyhow::Result;
use capstan_api::{
    Window,
    v1::{self, control_request::Action, frame::Body},
};
use capstan_model::JobRef;
use nix::libc::{SIGHUP, SIGINT, SIGWINCH};
use tokio::sync::mpsc;
use tokio_stream::wrappers::UnboundedReceiverStream;
use tonic::{Code, Status};

use super::io::TaskIo;
use crate::{
    connection::{Client, RETRY_INTERVAL, is_transient},
    terminal::{self, RawMode},
};

/// How often a session sends an empty frame. The task's host takes a longer silence to mean that
/// nobody is waiting for the task's output.
const KEEPALIVE: Duration = Duration::from_secs(5);

/// Carries the input, output and signals of one task, or of an interactive job's command.
pub struct TaskSession {
    client: Client,
    attach: v1::Attach,
    has_terminal: bool,
    window: Window,
    /// The sender of the present connection. Before the first connection it leads nowhere.
    ///
    /// The windows of the two ends bound the input and the acknowledgements in this channel. While a
    /// connection is stalled, each keepalive and each signal still adds a frame of a few bytes. A
    /// limit would have to drop a signal, or stop the session from writing output.
    outgoing: mpsc::UnboundedSender<v1::Frame>,
    task_io: TaskIo,
    /// The number of output frames that have been received and not yet written.
    unwritten: usize,
    has_started: bool,
    has_ended_input: bool,
    raw_mode: Option<RawMode>,
    exit_code: Option<u8>,
}

type Signals = mpsc::UnboundedReceiver<i32>;

/// Why a connection ended.
enum Disconnect {
    Finished,
    Broken(Status),
    Failed(anyhow::Error),
}

impl TaskSession {
    /// Makes a session with the command of an interactive job. The command gets a terminal if
    /// `window` gives a size.
    pub fn of_job(client: &Client, id: u64, window: Option<v1::Window>, task_io: TaskIo) -> Self {
        let attach = v1::Attach { job: Some(v1::JobRef { id, index: None }), ..Default::default() };
        Self::new(client, attach, v1::Start { window, ..Default::default() }, task_io)
    }

    /// Makes a session with a new task on one of a job's hosts, or on the job's first host if
    /// `host` is empty.
    pub fn of_task(
        client: &Client,
        job: JobRef,
        host: &str,
        start: v1::Start,
        task_io: TaskIo,
    ) -> Self {
        let task = RandomState::new().hash_one(std::process::id()).max(1);
        let attach = v1::Attach { job: Some(job.into()), task, host: host.into() };
        Self::new(client, attach, start, task_io)
    }

    fn new(client: &Client, attach: v1::Attach, start: v1::Start, task_io: TaskIo) -> Self {
        let has_terminal = start.window.is_some();
        let mut window = Window::default();
        window.send(Body::Start(start));
        Self {
            client: client.clone(),
            attach,
            has_terminal,
            window,
            outgoing: mpsc::unbounded_channel().0,
            task_io,
            unwritten: 0,
            has_started: false,
            has_ended_input: false,
            raw_mode: None,
            exit_code: None,
        }
    }

    fn job(&self) -> JobRef {
        self.attach.job.unwrap_or_default().into()
    }

    fn is_whole_job(&self) -> bool {
        self.attach.task == 0
    }

    /// Carries the streams until the task ends, or until an interactive job ends. Returns the
    /// task's exit code, or `None` if the job ended first.
    pub async fn run(mut self) -> Result<Option<u8>> {
        let mut signals = self.task_io.take_signals()?;
        let has_cluster = self.client.has_socket();
        loop {
            match self.connect(&mut signals).await {
                Disconnect::Broken(status) if has_cluster && self.tries_again_after(&status) => {
                    tokio::select! {
                        () = tokio::time::sleep(RETRY_INTERVAL) => {}
                        Some(signal) = signals.recv() => if signal != SIGWINCH {
                            return Err(self.client.explain(&status));
                        },
                    }
                }
                Disconnect::Broken(status) if status.code() != Code::NotFound => {
                    return Err(self.client.explain(&status));
                }
                Disconnect::Failed(error) => return Err(error),
                Disconnect::Finished | Disconnect::Broken(_) => break,
            }
        }
        for _ in 0..self.unwritten {
            self.task_io.written.recv().await.transpose()?;
        }
        Ok(self.exit_code)
    }

    /// Whether to reconnect after a failure. A running task is not given up just because its user
    /// is at a request limit for the moment.
    fn tries_again_after(&self, status: &Status) -> bool {
        is_transient(status) || (self.has_started && status.code() == Code::ResourceExhausted)
    }

    async fn connect(&mut self, signals: &mut Signals) -> Disconnect {
        let (outgoing, frames) = mpsc::unbounded_channel();
        self.outgoing = outgoing;
        self.note(Some(Body::Attach(self.attach.clone())));
        let mut incoming =
            match self.client.api().converse(UnboundedReceiverStream::new(frames)).await {
                Ok(incoming) => incoming.into_inner(),
                Err(status) => return Disconnect::Broken(status),
            };
        let mut keepalive = tokio::time::interval(KEEPALIVE);
        while self.is_whole_job() || self.exit_code.is_none() {
            let takes_input = self.has_started && !self.has_ended_input && !self.window.is_full();
            tokio::select! {
                frame = incoming.message() => match frame {
                    Ok(Some(frame)) => self.receive(frame),
                    Ok(None) => return Disconnect::Broken(Status::unavailable("the connection was closed")),
                    Err(status) => return Disconnect::Broken(status),
                },
                bytes = self.task_io.input.recv(), if takes_input => self.send_input(bytes.unwrap_or_default()),
                Some(result) = self.task_io.written.recv() => {
                    self.unwritten -= 1;
                    self.acknowledge();
                    if let Err(error) = result {
                        self.forward_signal(SIGHUP).await;
                        return Disconnect::Failed(error.into());
                    }
                }
                Some(signal) = signals.recv() => match signal {
                    SIGWINCH => self.note(self.has_terminal.then(|| Body::Window(terminal::size()))),
                    signal => self.forward_signal(signal).await,
                },
                _ = keepalive.tick() => self.note(None),
            }
        }
        Disconnect::Finished
    }

    /// Sends a frame that is not numbered, and so is not repeated after a reconnection.
    fn note(&self, body: Option<Body>) {
        _ = self.outgoing.send(self.window.note(body));
    }

    fn send_input(&mut self, bytes: Vec<u8>) {
        self.has_ended_input = bytes.is_empty();
        _ = self.outgoing.send(self.window.send(Body::Input(bytes)));
    }

    /// Acknowledges the frames that have been written. The exit code is acknowledged only with the
    /// last of the output, which comes before it.
    fn acknowledge(&mut self) {
        let waiting = self.unwritten + usize::from(self.unwritten > 0 && self.exit_code.is_some());
        _ = self.outgoing.send(self.window.acknowledge(waiting));
    }

    fn receive(&mut self, frame: v1::Frame) {
        match self.window.receive(frame) {
            Some(Body::Attach(_)) => {
                for frame in self.window.replay() {
                    _ = self.outgoing.send(frame);
                }
            }
            Some(Body::Started(host)) => self.begin(&host),
            Some(Body::Stdout(bytes)) => {
                self.unwritten += usize::from((self.task_io.output)((false, bytes)))
            }
            Some(Body::Stderr(bytes)) => {
                self.unwritten += usize::from((self.task_io.output)((true, bytes)))
            }
            Some(Body::ExitCode(code)) => self.exit_code = Some(code as u8),
            _ => return,
        }
        self.acknowledge();
    }

    fn begin(&mut self, host: &str) {
        self.has_started = true;
        for callback in self.task_io.on_start.drain(..) {
            callback(host);
        }
        if self.has_terminal {
            self.raw_mode = RawMode::enter();
            self.note(Some(Body::Window(terminal::size())));
        }
    }

    /// Forwards a signal. SIGINT goes to the running command; any other signal also kills an
    /// interactive job.
    async fn forward_signal(&mut self, signal: i32) {
        let is_running = self.has_started && self.exit_code.is_none();
        if !self.is_whole_job() || is_running {
            self.note(Some(Body::Signal(signal)));
        }
        if self.is_whole_job() && (signal != SIGINT || !is_running) {
            let kill = Action::Kill(v1::Kill::default());
            _ = self.client.control(vec![self.job().to_string()], kill).await;
        }
    }
}
