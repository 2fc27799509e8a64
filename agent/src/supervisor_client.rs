//! Connects the agent to its host's supervisor, and starts the supervisor if none is running.

use std::{
    collections::BTreeSet,
    fs::File,
    io,
    path::Path,
    process::Stdio,
    sync::Mutex,
    time::{Duration, Instant},
};

use capstan_api::{
    socket,
    v1::{self, order::Order, report::Report},
};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::unix::{OwnedReadHalf, OwnedWriteHalf},
    process::{Child, Command},
    sync::mpsc,
    time::{sleep, timeout},
};

use crate::{supervisor, wire};

/// How long a new supervisor has to begin listening.
const START_TIMEOUT: Duration = Duration::from_secs(30);
/// How long a stopping agent waits for the supervisor to close its end of the connection.
const CLOSE_TIMEOUT: Duration = Duration::from_secs(2);
/// With this many bytes of orders queued, the agent writes them out before it reads more.
const MAX_UNSENT_BYTES: usize = 1 << 16;

/// The error of a connection that the supervisor has closed, usually by dying.
pub(crate) struct SupervisorGone;

/// The agent's end of the connection to the supervisor.
pub(crate) struct SupervisorClient {
    writer: OwnedWriteHalf,
    /// Encoded orders that wait for [`Self::flush`].
    unsent: Vec<u8>,
    /// The reports that have been read. Each task's [`Window`](capstan_api::Window) bounds its frames
    /// here, and the relay empties the channel before it passes on an order that could cause more.
    /// The channel has no limit of its own, which would make a status or an end wait behind frames.
    reports: mpsc::UnboundedReceiver<Report>,
}

impl SupervisorClient {
    /// Connects to the supervisor that listens in `agent_dir`, starting it if necessary.
    pub(crate) async fn connect(agent_dir: &Path, host: &str) -> io::Result<Self> {
        let address = agent_dir.join(supervisor::SOCKET);
        let log = agent_dir.join("supervisor.log");
        let mut stream = socket::connect(&address);
        if stream.is_err() {
            let mut child = spawn_supervisor(agent_dir, &log)?;
            let began = Instant::now();
            while stream.is_err() && began.elapsed() < START_TIMEOUT && child.try_wait()?.is_none()
            {
                sleep(Duration::from_millis(2)).await;
                stream = socket::connect(&address);
            }
            tokio::spawn(async move { child.wait().await });
        }
        let stream =
            stream.map_err(|error| io::Error::other(format!("{error}; see {}", log.display())))?;
        let (reader, writer) = stream.into_split();
        let (sender, reports) = mpsc::unbounded_channel();
        tokio::spawn(read_reports(reader, sender, host.to_owned()));
        Ok(Self { writer, unsent: Vec::new(), reports })
    }

    /// Shuts the connection, and waits briefly for the supervisor to close its end.
    pub(crate) async fn close(mut self) {
        _ = self.writer.shutdown().await;
        _ = timeout(CLOSE_TIMEOUT, async { while self.reports.recv().await.is_some() {} }).await;
    }

    /// Queues an order. Orders that arrive together are written together, so that the supervisor
    /// wakes only once.
    pub(crate) fn queue(&mut self, order: Order) {
        wire::encode(&v1::Order { order: Some(order) }, &mut self.unsent);
    }

    pub(crate) fn has_queued_orders(&self) -> bool {
        !self.unsent.is_empty()
    }

    pub(crate) fn can_queue_more(&self) -> bool {
        self.unsent.len() < MAX_UNSENT_BYTES
    }

    /// Writes out the queued orders.
    pub(crate) async fn flush(&mut self) -> Result<(), SupervisorGone> {
        let unsent = std::mem::take(&mut self.unsent);
        self.writer.write_all(&unsent).await.map_err(|_| SupervisorGone)
    }

    /// Waits for the next report. No report is lost if the wait is cancelled.
    pub(crate) async fn next_report(&mut self) -> Result<Report, SupervisorGone> {
        self.reports.recv().await.ok_or(SupervisorGone)
    }

    /// Passes on the reports that have arrived already, without waiting for more.
    pub(crate) fn forward_reports(&mut self, send: impl Fn(Report)) -> Result<(), SupervisorGone> {
        for _ in 0..self.reports.len() {
            send(self.reports.try_recv().map_err(|_| SupervisorGone)?);
        }
        Ok(())
    }
}

/// Runs this executable again, as the supervisor of `agent_dir`.
fn spawn_supervisor(agent_dir: &Path, log: &Path) -> io::Result<Child> {
    let mut command = Command::new("/proc/self/exe");
    command
        .arg0("capstan")
        .arg(supervisor::COMMAND)
        .arg(agent_dir)
        .current_dir("/")
        .stdin(Stdio::null())
        .stdout(Stdio::null());
    capstan_api::open_files::restore_for(command.as_std_mut());
    command.stderr(File::options().create(true).append(true).open(log)?).spawn()
}

/// Reads reports until the connection closes. Warnings go to the log, and the rest to `sender`.
async fn read_reports(
    mut reader: OwnedReadHalf,
    sender: mpsc::UnboundedSender<Report>,
    host: String,
) {
    let mut buffer = Vec::with_capacity(1 << 16);
    while reader.read_buf(&mut buffer).await.is_ok_and(|bytes| bytes > 0) {
        for message in wire::decode::<v1::Report>(&mut buffer) {
            match message.report {
                Some(Report::Warning(warning)) => warn_once(&host, warning),
                Some(report) => _ = sender.send(report),
                None => {}
            }
        }
    }
}

/// Logs a warning unless this process has logged it before. Agents in one process share a machine,
/// so they would all report the same shortcomings.
pub(crate) fn warn_once(host: &str, warning: String) {
    static LOGGED: Mutex<BTreeSet<String>> = Mutex::new(BTreeSet::new());
    if LOGGED.lock().is_ok_and(|mut logged| logged.insert(warning.clone())) {
        tracing::warn!("host {host}: {warning}");
    }
}
