//! The agent's two connections, and the traffic between them.

use std::{
    collections::BTreeSet,
    fs::File,
    io,
    os::unix::ffi::OsStrExt,
    process::Stdio,
    sync::Mutex,
    time::{Duration, Instant},
};

use capstan_api::{
    ClusterDir, MAX_MESSAGE_BYTES, socket,
    v1::{self, agents_client::AgentsClient, order::Order, report::Report},
};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::unix::OwnedWriteHalf,
    sync::mpsc,
    time::{sleep, sleep_until, timeout},
};
use tonic::{Status, transport::Channel};

use crate::{Probe, Remote, groups::Groups, supervisor, uplink::Uplink, wire};

const START_TIMEOUT: Duration = Duration::from_secs(30);
const CLOSE_TIMEOUT: Duration = Duration::from_secs(2);
/// How long the controller has to answer a hello. After that it sets the pace itself.
const HELLO_TIMEOUT: Duration = Duration::from_secs(30);
const MAX_UNSENT_BYTES: usize = 1 << 16;

/// Which side a connection broke on.
pub(crate) enum Disconnect {
    Supervisor,
    Controller(Status),
}

impl From<Status> for Disconnect {
    fn from(status: Status) -> Self {
        Self::Controller(status)
    }
}

/// A connection to the supervisor.
pub(crate) struct Link {
    host: String,
    dir: ClusterDir,
    orders: OwnedWriteHalf,
    unsent: Vec<u8>,
    reports: mpsc::UnboundedReceiver<Report>,
    groups: Groups,
}

/// Agents in one process share a machine, and so its shortcomings.
fn warn_once(host: &str, warning: String) {
    static GIVEN: Mutex<BTreeSet<String>> = Mutex::new(BTreeSet::new());
    if GIVEN.lock().is_ok_and(|mut given| given.insert(warning.clone())) {
        tracing::warn!("host {host}: {warning}");
    }
}

impl Link {
    /// Connects to the host's supervisor, starting one if there is none.
    pub(crate) async fn open(dir: &ClusterDir, host: &str) -> io::Result<Self> {
        let own = dir.agents().join(host);
        let (address, log) = (own.join(supervisor::SOCKET), own.join("supervisor.log"));
        let mut stream = socket::connect(&address);
        if stream.is_err() {
            let mut command = tokio::process::Command::new("/proc/self/exe");
            command
                .arg0("capstan")
                .arg(supervisor::COMMAND)
                .arg(&own)
                .current_dir("/")
                .stdin(Stdio::null())
                .stdout(Stdio::null());
            capstan_api::open_files::restore_for(command.as_std_mut());
            let (mut child, began) = (
                command.stderr(File::options().create(true).append(true).open(&log)?).spawn()?,
                Instant::now(),
            );
            while stream.is_err() && began.elapsed() < START_TIMEOUT && child.try_wait()?.is_none()
            {
                sleep(Duration::from_millis(2)).await;
                stream = socket::connect(&address);
            }
            tokio::spawn(async move { child.wait().await });
        }
        let stream =
            stream.map_err(|error| io::Error::other(format!("{error}; see {}", log.display())))?;
        let ((mut reader, orders), (sender, reports), name) =
            (stream.into_split(), mpsc::unbounded_channel(), host.to_owned());
        tokio::spawn(async move {
            let mut read = Vec::with_capacity(1 << 16);
            while reader.read_buf(&mut read).await.is_ok_and(|bytes| bytes > 0) {
                for report in wire::decode::<v1::Report>(&mut read)
                    .into_iter()
                    .filter_map(|report| report.report)
                {
                    match report {
                        Report::Warning(warning) => warn_once(&name, warning),
                        report => _ = sender.send(report),
                    }
                }
            }
        });
        Ok(Self {
            host: host.into(),
            dir: dir.clone(),
            orders,
            unsent: Vec::new(),
            reports,
            groups: Groups::default(),
        })
    }

    pub(crate) async fn close(mut self) {
        _ = self.orders.shutdown().await;
        _ = timeout(CLOSE_TIMEOUT, async { while self.reports.recv().await.is_some() {} }).await;
    }

    /// Orders that come together are written together, so that the supervisor wakes once.
    fn order(&mut self, order: Order) {
        wire::encode(&v1::Order { order: Some(order) }, &mut self.unsent);
    }

    async fn flush(&mut self) -> Result<(), Disconnect> {
        self.orders
            .write_all(&std::mem::take(&mut self.unsent))
            .await
            .map_err(|_| Disconnect::Supervisor)
    }

    /// Serves one connection to the controller. Says whether that took the host in, and why it ended.
    pub(crate) async fn serve(
        &mut self,
        controller: Channel,
        probe: &Probe,
        remote: &mut Option<Remote>,
    ) -> (bool, Disconnect) {
        let mut was_registered = false;
        // The controller repeats a launch that a hello does not show.
        self.groups.drop_held();
        let Err(why) = self.relay(controller, probe, remote, &mut was_registered).await;
        (was_registered, self.flush().await.err().unwrap_or(why))
    }

    async fn relay(
        &mut self,
        controller: Channel,
        probe: &Probe,
        remote: &mut Option<Remote>,
        was_registered: &mut bool,
    ) -> Result<std::convert::Infallible, Disconnect> {
        let uplink = Uplink::default();
        let send = |mut report: Report| {
            if let Report::Status(status) | Report::Hello(v1::Hello { status: Some(status), .. }) =
                &mut report
            {
                (status.load, status.time_ms) =
                    (v1::Status::load_of(probe.load()), capstan_api::now().0);
            }
            uplink.send(report);
        };
        // Whatever the supervisor said before its hello, it says again after.
        self.order(Order::Poll(true));
        self.flush().await?;
        let hello = loop {
            if let Report::Hello(hello) = self.reports.recv().await.ok_or(Disconnect::Supervisor)? {
                break hello;
            }
        };
        let (host, hardware) = (self.host.clone(), probe.hardware());
        let agent = Some(v1::AgentInfo {
            version: env!("CARGO_PKG_VERSION").into(),
            gpus: hardware.gpus,
            ..hello.agent.clone().unwrap_or_default()
        });
        send(Report::Hello(v1::Hello { host, hardware: Some(hardware), agent, ..hello }));

        let silent = || Status::deadline_exceeded("it has stopped answering");
        let mut client = AgentsClient::new(controller).max_decoding_message_size(MAX_MESSAGE_BYTES);
        let answer = timeout(HELLO_TIMEOUT, client.serve(uplink.reports())).await;
        let mut orders = answer.map_err(|_| silent())??.into_inner();
        let (mut silence_deadline, mut next_report) = (Instant::now() + HELLO_TIMEOUT, None);
        loop {
            // These two come before the choice below, in which a flood of frames could starve them.
            for _ in 0..self.reports.len() {
                send(self.reports.try_recv().map_err(|_| Disconnect::Supervisor)?);
            }
            if next_report.take_if(|due| *due <= Instant::now()).is_some() {
                self.order(Order::Poll(false));
            }
            tokio::select! {
                biased;
                order = orders.message(), if self.unsent.len() < MAX_UNSENT_BYTES => {
                    let Some(mut order) = order?.ok_or_else(|| Status::unavailable("it closed the connection"))?.order else { continue };
                    match &mut order {
                        Order::Launch(launch) => self.add_host_details(launch, probe),
                        Order::Renewal(renewal) => {
                            if let Some(remote) = remote {
                                self.maintain_credentials(remote, renewal).await.into_iter().for_each(send);
                            }
                            next_report = Some(Instant::now() + Duration::from_millis(renewal.report_interval_ms));
                            silence_deadline = Instant::now() + Duration::from_millis(renewal.patience_ms);
                            if !std::mem::replace(was_registered, true) {
                                tracing::info!("host {}: connected to the controller", self.host);
                            }
                        }
                        _ => {}
                    }
                    self.groups.pass_or_hold(order).into_iter().for_each(|order| self.order(order));
                }
                released = self.groups.released() => {
                    released.orders.into_iter().for_each(|order| self.order(order));
                    released.failures.into_iter().map(Report::Ended).for_each(send);
                }
                () = sleep_until(next_report.unwrap_or(silence_deadline).into()) => match next_report.take() {
                    Some(_) => self.order(Order::Poll(false)),
                    None => return Err(silent().into()),
                },
                () = std::future::ready(()), if !self.unsent.is_empty() => self.flush().await?,
                report = self.reports.recv() => send(report.ok_or(Disconnect::Supervisor)?),
            }
        }
    }

    /// Does what a renewal asks of the host's credentials. Gives the report of a new certificate.
    async fn maintain_credentials(
        &self,
        remote: &mut Remote,
        renewal: &mut v1::Renewal,
    ) -> Option<Report> {
        remote.update_addresses(&std::mem::take(&mut renewal.candidates));
        if !renewal.certificate_is_due {
            return None;
        }
        let renewed = remote.renew().await;
        match &renewed {
            Ok(_) => tracing::info!("host {}: its certificate is renewed", self.host),
            Err(error) => warn_once(&self.host, format!("its certificate is not renewed: {error}")),
        }
        renewed.ok().map(Report::Renewed)
    }

    /// Adds what only this host knows.
    fn add_host_details(&self, launch: &mut v1::Launch, probe: &Probe) {
        if launch.gpu_devices.is_empty() {
            launch.gpu_devices = probe.gpu_devices(launch.host_gpus);
        }
        let variable = |(name, path): (&str, std::path::PathBuf)| {
            [name.as_bytes(), b"=", path.as_os_str().as_bytes()].concat()
        };
        launch.variables.extend(self.dir.variables().map(variable));
    }
}
