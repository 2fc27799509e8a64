//! Simulates agents that speak the real protocol and run no processes.

use std::{
    collections::BTreeSet,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    time::Duration,
};

use anyhow::{Context, Result};
use capstan_api::{
    MAX_MESSAGE_BYTES,
    tls::{self, Credentials},
    v1::{self, agents_client::AgentsClient, order::Order, report::Report},
};
use capstan_model::{Attempt, EndCause, Exit, Outcome};
use tokio::{sync::mpsc, task::JoinSet, time::sleep};
use tokio_stream::wrappers::UnboundedReceiverStream;
use tonic::transport::Channel;

use crate::{
    cluster::{Cluster, RUNTIME},
    measure::wait_until,
};

/// The pause before an agent reconnects. A real agent's longest pause is the same.
const RETRY: Duration = Duration::from_secs(1);
const HOSTS_PER_SOCKET: usize = 100;

pub(crate) fn hardware() -> v1::Hardware {
    v1::Hardware { cores: 16, threads: 16, memory_bytes: 64 << 30, ..Default::default() }
}

#[derive(Default)]
struct Counts {
    connected: AtomicUsize,
    launches: AtomicUsize,
    /// Whether a command ends as soon as it is launched, rather than when it is told to.
    ends_at_once: bool,
}

/// The agents of hosts `n1` and up. They disconnect when the fleet is dropped.
pub(crate) struct Fleet {
    counts: Arc<Counts>,
    agents: JoinSet<()>,
}

/// Joins `hosts` hosts as `capstan agent --join` does, and returns a TLS channel for each.
pub(crate) fn enrol(cluster: &Cluster, hosts: usize) -> Result<Vec<Channel>> {
    let request = v1::InviteRequest { hosts: vec![format!("n[1-{hosts}]")], ..Default::default() };
    RUNTIME.block_on(async {
        let tokens = cluster.api().invite(request).await?.into_inner().tokens;
        let mut channels = Vec::new();
        for nth in 1..=hosts {
            let invitation = Credentials::from_token(&tokens[&format!("n{nth}")])?;
            let (key, public_key) = tls::new_key()?;
            let reply = AgentsClient::new(invitation.channel()?)
                .enrol(v1::EnrolRequest { public_key })
                .await?;
            channels.push(
                Credentials { certificate: reply.into_inner().certificate, key, ..invitation }
                    .channel()?,
            );
        }
        Ok(channels)
    })
}

impl Fleet {
    /// Starts agents that connect over the cluster's Unix socket, as those on the controller's own
    /// machine do.
    pub(crate) fn local(cluster: &Cluster, hosts: usize, ends_at_once: bool) -> Result<Self> {
        let sockets = std::iter::repeat_with(|| vec![cluster.channel(); HOSTS_PER_SOCKET]);
        Self::on(sockets.flatten().take(hosts), ends_at_once)
    }

    /// Starts an agent on each channel, and waits until all have connected.
    pub(crate) fn on(
        channels: impl IntoIterator<Item = Channel>,
        ends_at_once: bool,
    ) -> Result<Self> {
        let counts = Arc::new(Counts { ends_at_once, ..Counts::default() });
        let mut agents = JoinSet::new();
        for (channel, nth) in channels.into_iter().zip(1..) {
            let mut agent =
                Agent { nth, channel, attempts: BTreeSet::new(), counts: counts.clone() };
            let serve = async move {
                loop {
                    _ = agent.run_session().await;
                    sleep(RETRY).await;
                }
            };
            agents.spawn_on(serve, RUNTIME.handle());
        }
        let fleet = Self { counts, agents };
        fleet.await_connections(1)?;
        Ok(fleet)
    }

    /// Waits until the controller has accepted `times` connections for each agent.
    pub(crate) fn await_connections(&self, times: usize) -> Result<()> {
        wait_until("the agents", || {
            Ok(self.counts.connected.load(Relaxed) >= times * self.agents.len())
        })
    }

    pub(crate) fn launches(&self) -> usize {
        self.counts.launches.load(Relaxed)
    }
}

struct Agent {
    nth: u64,
    channel: Channel,
    attempts: BTreeSet<Attempt>,
    counts: Arc<Counts>,
}

impl Agent {
    fn status(&self) -> v1::Status {
        let sample = |attempt: &Attempt| v1::Sample {
            attempt: v1::Attempt::of(*attempt),
            ..Default::default()
        };
        let load =
            [("r15s".into(), ((self.nth + capstan_api::now().0) % 1009) as f64 / 100.0)].into();
        v1::Status {
            load,
            samples: self.attempts.iter().map(sample).collect(),
            ..Default::default()
        }
    }

    /// Registers with the controller, and follows its orders until the connection is lost.
    async fn run_session(&mut self) -> Result<()> {
        let (sender, reports) = mpsc::unbounded_channel();
        let send = |report| _ = sender.send(v1::Report { report: Some(report) });
        send(Report::Hello(v1::Hello {
            host: format!("n{}", self.nth),
            hardware: Some(hardware()),
            supervisor: 1,
            agent: None,
            attempts: self.attempts.iter().copied().map(Into::into).collect(),
            status: Some(self.status()),
            epoch: 0,
        }));
        let mut client =
            AgentsClient::new(self.channel.clone()).max_decoding_message_size(MAX_MESSAGE_BYTES);
        let mut orders = client.serve(UnboundedReceiverStream::new(reports)).await?.into_inner();
        self.counts.connected.fetch_add(1, Relaxed);
        let end = |attempt| {
            let outcome = Outcome { exit: Some(Exit::Code(0)), ..Outcome::of(EndCause::Finished) };
            send(Report::Ended(v1::Ended::of(attempt, outcome)));
        };
        // The first reports are staggered, because real hosts do not all report at once.
        let mut report = std::pin::pin!(sleep(Duration::from_millis(self.nth * 37 % 5000)));
        loop {
            let order = tokio::select! {
                order = orders.message() => order?.context("the controller hung up")?.order,
                () = &mut report => {
                    report.set(sleep(Duration::from_secs(5)));
                    send(Report::Status(self.status()));
                    continue;
                }
            };
            match order {
                Some(Order::Launch(launch)) => {
                    let attempt = v1::Attempt::read(launch.attempt);
                    if self.attempts.insert(attempt) {
                        self.counts.launches.fetch_add(1, Relaxed);
                    }
                    if launch.payload.is_some() && self.counts.ends_at_once {
                        end(attempt);
                    }
                }
                Some(Order::Steer(steer)) if steer.steering.is_some_and(|desired| desired.stop) => {
                    end(v1::Attempt::read(steer.attempt))
                }
                Some(Order::Forget(attempt)) => {
                    _ = self.attempts.remove(&v1::Attempt::read(Some(attempt)))
                }
                _ => {}
            }
        }
    }
}
