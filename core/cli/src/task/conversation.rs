//! The command's end of a task's streams. It connects again for as long as the job lasts.

use std::{io, time::Duration};

use anyhow::Result;
use capstan_api::{
    Window,
    v1::{self, control_request::Action, frame::Body},
};
use capstan_model::JobRef;
use nix::libc::{SIGHUP, SIGINT, SIGTERM};
use tokio::{
    signal::unix::{Signal, SignalKind, signal},
    sync::mpsc,
};
use tokio_stream::wrappers::UnboundedReceiverStream;
use tonic::{Code, Status};

use crate::{
    client::{Client, RETRY, is_passing},
    output,
    terminal::{self, Piece, RawMode},
};

/// The task's host takes a longer silence to mean that nobody is waiting for its output.
const KEEPALIVE: Duration = Duration::from_secs(5);

pub(crate) struct Conversation {
    client: Client,
    attach: v1::Attach,
    has_terminal: bool,
    window: Window,
    /// The present connection, or one that leads nowhere.
    outgoing: mpsc::UnboundedSender<v1::Frame>,
    output: std::sync::mpsc::Sender<Piece>,
    written: mpsc::UnboundedReceiver<io::Result<()>>,
    /// Frames that have been received and not yet dealt with.
    unwritten: usize,
    /// Taken when the task starts; input that is read before then could not be given back.
    input_sender: Option<mpsc::Sender<Vec<u8>>>,
    input: mpsc::Receiver<Vec<u8>>,
    raw_mode: Option<RawMode>,
    exit_code: Option<u8>,
}

pub(super) struct Signals([Signal; 4]);

impl Signals {
    pub(super) fn catch() -> io::Result<Self> {
        let kinds = [
            SignalKind::interrupt(),
            SignalKind::terminate(),
            SignalKind::hangup(),
            SignalKind::window_change(),
        ];
        let [a, b, c, d] = kinds.map(signal);
        Ok(Self([a?, b?, c?, d?]))
    }

    /// `None` for a change in the terminal's size.
    pub(super) async fn next(&mut self) -> Option<i32> {
        let [interrupt, terminate, hangup, resize] = &mut self.0;
        tokio::select! {
            _ = interrupt.recv() => Some(SIGINT),
            _ = terminate.recv() => Some(SIGTERM),
            _ = hangup.recv() => Some(SIGHUP),
            _ = resize.recv() => None,
        }
    }
}

/// Why a connection was left.
enum Parting {
    Finished,
    Broken(Status),
    Failed(anyhow::Error),
}

impl Conversation {
    pub(crate) fn new(client: Client, attach: v1::Attach, start: v1::Start) -> Self {
        let ((output, written), (input_sender, input)) =
            (terminal::write_output(), mpsc::channel(1));
        let (has_terminal, mut window) = (start.window.is_some(), Window::default());
        window.send(Body::Start(start));
        let (outgoing, input_sender) = (mpsc::unbounded_channel().0, Some(input_sender));
        Self {
            client,
            attach,
            has_terminal,
            window,
            outgoing,
            output,
            written,
            unwritten: 0,
            input_sender,
            input,
            raw_mode: None,
            exit_code: None,
        }
    }

    /// Sends the task's output here in place of this process's own streams.
    pub(super) fn divert(
        &mut self,
        output: std::sync::mpsc::Sender<Piece>,
        written: mpsc::UnboundedReceiver<io::Result<()>>,
    ) {
        (self.output, self.written) = (output, written);
    }

    fn job(&self) -> JobRef {
        self.attach.job.unwrap_or_default().into()
    }

    fn is_whole_job(&self) -> bool {
        self.attach.task == 0
    }

    /// Holds the task's streams until it ends, or for an interactive job until that does. Gives the
    /// task's exit code, unless the job ended first.
    pub(crate) async fn hold(mut self, reads_input: bool) -> Result<Option<u8>> {
        let mut signals = Signals::catch()?;
        loop {
            match self.connect(&mut signals, reads_input).await {
                Parting::Broken(status) if is_passing(&status) => tokio::select! {
                    () = tokio::time::sleep(RETRY) => {}
                    Some(_) = signals.next() => return Err(self.client.explain(&status)),
                },
                Parting::Broken(status) if status.code() != Code::NotFound => {
                    return Err(self.client.explain(&status));
                }
                Parting::Failed(error) => return Err(error),
                Parting::Finished | Parting::Broken(_) => break,
            }
        }
        for _ in 0..self.unwritten {
            self.written.recv().await.transpose()?;
        }
        Ok(self.exit_code)
    }

    async fn connect(&mut self, signals: &mut Signals, reads_input: bool) -> Parting {
        let (outgoing, frames) = mpsc::unbounded_channel();
        self.outgoing = outgoing;
        self.note(Some(Body::Attach(self.attach.clone())));
        let mut incoming =
            match self.client.api().converse(UnboundedReceiverStream::new(frames)).await {
                Ok(incoming) => incoming.into_inner(),
                Err(status) => return Parting::Broken(status),
            };
        let mut keepalive = tokio::time::interval(KEEPALIVE);
        while self.is_whole_job() || self.exit_code.is_none() {
            tokio::select! {
                frame = incoming.message() => match frame {
                    Ok(Some(frame)) => self.receive(frame, reads_input),
                    Ok(None) => return Parting::Broken(Status::unavailable("the connection was closed")),
                    Err(status) => return Parting::Broken(status),
                },
                Some(bytes) = self.input.recv(), if !self.window.is_full() => self.send_input(bytes),
                Some(result) = self.written.recv() => {
                    self.unwritten -= 1;
                    self.acknowledge();
                    if let Err(error) = result {
                        self.pass_on(SIGHUP).await;
                        return Parting::Failed(error.into());
                    }
                }
                signal = signals.next() => match signal {
                    Some(signal) => self.pass_on(signal).await,
                    None => self.note(self.has_terminal.then(|| Body::Window(terminal::size()))),
                },
                _ = keepalive.tick() => self.note(None),
            }
        }
        Parting::Finished
    }

    fn note(&self, body: Option<Body>) {
        _ = self.outgoing.send(self.window.note(body));
    }

    fn send_input(&mut self, bytes: Vec<u8>) {
        _ = self.outgoing.send(self.window.send(Body::Input(bytes)));
    }

    /// The exit code is acknowledged only with the last of the output, which comes before it.
    fn acknowledge(&mut self) {
        let waiting = self.unwritten + usize::from(self.unwritten > 0 && self.exit_code.is_some());
        _ = self.outgoing.send(self.window.acknowledge(waiting));
    }

    fn receive(&mut self, frame: v1::Frame, reads_input: bool) {
        match self.window.receive(frame) {
            Some(Body::Attach(_)) => {
                self.window.replay().for_each(|frame| _ = self.outgoing.send(frame))
            }
            Some(Body::Started(host)) => self.begin(&host, reads_input),
            Some(Body::Stdout(bytes)) => {
                self.unwritten += usize::from(self.output.send((false, bytes)).is_ok())
            }
            Some(Body::Stderr(bytes)) => {
                self.unwritten += usize::from(self.output.send((true, bytes)).is_ok())
            }
            Some(Body::ExitCode(code)) => self.exit_code = Some(code as u8),
            _ => return,
        }
        self.acknowledge();
    }

    fn begin(&mut self, host: &str, reads_input: bool) {
        if self.is_whole_job() {
            output::complain(format!("Job {} has started on host {host}.", self.job()));
        }
        if self.has_terminal {
            self.raw_mode = RawMode::enter();
            self.note(Some(Body::Window(terminal::size())));
        }
        match self.input_sender.take() {
            Some(sender) if reads_input => terminal::read_input(sender),
            _ => self.send_input(Vec::new()),
        }
    }

    /// An interrupt goes to the running command. Any other signal ends an interactive job.
    async fn pass_on(&mut self, signal: i32) {
        let is_running = self.input_sender.is_none() && self.exit_code.is_none();
        if !self.is_whole_job() || is_running {
            self.note(Some(Body::Signal(signal)));
        }
        if self.is_whole_job() && (signal != SIGINT || !is_running) {
            let filter = Some(v1::JobFilter {
                selectors: vec![self.job().to_string()],
                ..Default::default()
            });
            _ = self
                .client
                .api()
                .control(v1::ControlRequest {
                    filter,
                    action: Some(Action::Kill(v1::Kill::default())),
                    newest_only: false,
                })
                .await;
        }
    }
}
