//! Relays orders from the controller to the supervisor, and reports from the supervisor back.
//!
//! Each connection to the controller begins with a hello, which registers the host. The controller
//! answers the hello, and every status report after it, with a renewal. A renewal says when the
//! next report is due, and how long to wait for the next renewal before connecting again.

use std::{
    convert::Infallible,
    io,
    os::unix::ffi::OsStrExt,
    time::{Duration, Instant},
};

use capstan_api::{
    ClusterDir, MAX_MESSAGE_BYTES,
    v1::{self, agents_client::AgentsClient, order::Order, report::Report},
};
use tokio::time::{sleep_until, timeout};
use tonic::{Status, transport::Channel};

use crate::{
    Probe, Remote,
    groups::Groups,
    supervisor_client::{SupervisorClient, SupervisorGone, warn_once},
    uplink::Uplink,
};

/// How long the controller has to answer a hello. Each renewal then sets the next deadline.
const HELLO_TIMEOUT: Duration = Duration::from_secs(30);
const REQUEST_HELLO: Order = Order::Poll(true);
const REQUEST_STATUS: Order = Order::Poll(false);

/// Which of the agent's two connections broke.
pub(crate) enum Disconnect {
    Supervisor,
    Controller(Status),
}

impl From<Status> for Disconnect {
    fn from(status: Status) -> Self {
        Self::Controller(status)
    }
}

impl From<SupervisorGone> for Disconnect {
    fn from(_: SupervisorGone) -> Self {
        Self::Supervisor
    }
}

/// The relay for one supervisor. A link outlasts any number of connections to the controller.
pub(crate) struct Link {
    host: String,
    dir: ClusterDir,
    supervisor: SupervisorClient,
    groups: Groups,
}

impl Link {
    /// Connects to the host's supervisor, starting it if necessary.
    pub(crate) async fn open(dir: &ClusterDir, host: &str) -> io::Result<Self> {
        let supervisor = SupervisorClient::connect(&dir.agents().join(host), host).await?;
        Ok(Self { host: host.into(), dir: dir.clone(), supervisor, groups: Groups::default() })
    }

    pub(crate) async fn close(self) {
        self.supervisor.close().await;
    }

    /// Serves one connection to the controller. Returns whether the controller registered the host,
    /// and why the connection ended.
    pub(crate) async fn serve(
        &mut self,
        controller: Channel,
        probe: &Probe,
        remote: &mut Option<Remote>,
    ) -> (bool, Disconnect) {
        let mut was_registered = false;
        // Held launches can be dropped: the controller repeats any launch that a hello does not
        // list.
        self.groups.drop_held();
        let Err(why) = self.relay(controller, probe, remote, &mut was_registered).await;
        match self.supervisor.flush().await {
            Ok(()) => (was_registered, why),
            Err(SupervisorGone) => (was_registered, Disconnect::Supervisor),
        }
    }

    /// Registers the host, and then relays messages until a connection breaks.
    async fn relay(
        &mut self,
        controller: Channel,
        probe: &Probe,
        remote: &mut Option<Remote>,
        was_registered: &mut bool,
    ) -> Result<Infallible, Disconnect> {
        let uplink = Uplink::default();
        let send = |report| uplink.send(with_load_and_time(report, probe));
        send(Report::Hello(self.hello(probe).await?));

        let silent = || Status::deadline_exceeded("it has stopped answering");
        let closed = || Status::unavailable("it closed the connection");
        let mut client = AgentsClient::new(controller).max_decoding_message_size(MAX_MESSAGE_BYTES);
        let answer = timeout(HELLO_TIMEOUT, client.serve(uplink.reports())).await;
        let mut orders = answer.map_err(|_| silent())??.into_inner();
        let mut silence_deadline = Instant::now() + HELLO_TIMEOUT;
        let mut next_report = None;
        loop {
            // These two steps come before the `select!`, where a flood of frames could starve them.
            self.supervisor.forward_reports(send)?;
            if next_report.is_some_and(|due| due <= Instant::now()) {
                next_report = None;
                self.supervisor.queue(REQUEST_STATUS);
            }
            tokio::select! {
                biased;
                message = orders.message(), if self.supervisor.can_queue_more() => {
                    let Some(mut order) = message?.ok_or_else(closed)?.order else { continue };
                    if let Order::Launch(launch) = &mut order {
                        self.add_host_details(launch, probe);
                    } else if let Order::Renewal(renewal) = &mut order {
                        if let Some(remote) = remote
                            && let Some(report) = self.maintain_credentials(remote, renewal).await
                        {
                            send(report);
                        }
                        next_report = Some(from_now(renewal.report_interval_ms));
                        silence_deadline = from_now(renewal.patience_ms);
                        if !*was_registered {
                            *was_registered = true;
                            tracing::info!("host {}: connected to the controller", self.host);
                        }
                    }
                    if let Some(order) = self.groups.pass_or_hold(order) {
                        self.supervisor.queue(order);
                    }
                }
                released = self.groups.released() => {
                    for order in released.orders {
                        self.supervisor.queue(order);
                    }
                    for ended in released.failures {
                        send(Report::Ended(ended));
                    }
                }
                () = sleep_until(next_report.unwrap_or(silence_deadline).into()) => {
                    if next_report.take().is_none() {
                        return Err(silent().into());
                    }
                    self.supervisor.queue(REQUEST_STATUS);
                }
                () = std::future::ready(()), if self.supervisor.has_queued_orders() => {
                    self.supervisor.flush().await?;
                }
                report = self.supervisor.next_report() => send(report?),
            }
        }
    }

    /// Asks the supervisor for a hello, and adds what the agent knows about the host.
    async fn hello(&mut self, probe: &Probe) -> Result<v1::Hello, SupervisorGone> {
        self.supervisor.queue(REQUEST_HELLO);
        self.supervisor.flush().await?;
        // Earlier reports can be skipped, because the supervisor repeats them after its hello.
        let hello = loop {
            if let Report::Hello(hello) = self.supervisor.next_report().await? {
                break hello;
            }
        };
        let hardware = probe.hardware();
        let agent = Some(v1::AgentInfo {
            version: env!("CARGO_PKG_VERSION").into(),
            gpus: hardware.gpus,
            ..hello.agent.clone().unwrap_or_default()
        });
        Ok(v1::Hello { host: self.host.clone(), hardware: Some(hardware), agent, ..hello })
    }

    /// Saves the master candidates' addresses from a renewal, and renews the host's certificate if
    /// it is due. Returns the report that announces a new certificate.
    async fn maintain_credentials(
        &self,
        remote: &mut Remote,
        renewal: &mut v1::Renewal,
    ) -> Option<Report> {
        remote.update_addresses(&std::mem::take(&mut renewal.candidates));
        if !renewal.certificate_is_due {
            return None;
        }
        match remote.renew().await {
            Ok(fingerprint) => {
                tracing::info!("host {}: its certificate is renewed", self.host);
                Some(Report::Renewed(fingerprint))
            }
            Err(error) => {
                warn_once(&self.host, format!("its certificate is not renewed: {error}"));
                None
            }
        }
    }

    /// Adds to a launch what only this host knows: its GPU device nodes, and the cluster's paths.
    fn add_host_details(&self, launch: &mut v1::Launch, probe: &Probe) {
        if launch.gpu_devices.is_empty() {
            launch.gpu_devices = probe.gpu_devices(launch.host_gpus);
        }
        for (name, path) in self.dir.variables() {
            launch.variables.push([name.as_bytes(), b"=", path.as_os_str().as_bytes()].concat());
        }
    }
}

/// Fills in the host's load and wall clock, if the report has a status.
fn with_load_and_time(mut report: Report, probe: &Probe) -> Report {
    if let Report::Status(status) | Report::Hello(v1::Hello { status: Some(status), .. }) =
        &mut report
    {
        status.load = v1::Status::load_of(probe.load());
        status.time_ms = capstan_api::now().0;
    }
    report
}

fn from_now(milliseconds: u64) -> Instant {
    Instant::now() + Duration::from_millis(milliseconds)
}
