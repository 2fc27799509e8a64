//! The agents' service: their connections, and what they report.

use std::{collections::BTreeMap, time::Duration};

use capstan_api::{
    MAX_SKEW_S, millis,
    peer::{Peer, is_operator},
    v1::{self, agents_server::Agents, order::Order, report::Report},
};
use capstan_engine::Registration;
use capstan_model::{Name, names::printable};
use capstan_store::{Certificate, Standing};
use tonic::{Request, Response, Status, Streaming};

use crate::{
    controller::Controller,
    downlink::{Downlink, FrameLane, Orders, Outgoing},
    requests::refused,
    service::Service,
};

/// How long a new stream may take to say who it is.
const HELLO_TIME: Duration = Duration::from_secs(30);

/// One agent's connection.
struct Link {
    /// Each has its own, so that a late word from one that has been replaced is not taken for its successor's.
    number: u64,
    downlink: Downlink,
    agent: v1::AgentInfo,
    /// That of its certificate. One in the controller's directory has none.
    standing: Option<Standing>,
    /// How far ahead its clock is, if that is off.
    skew_s: Option<f64>,
}

/// The connected agents.
#[derive(Default)]
pub(crate) struct AgentConnections {
    by_host: BTreeMap<Name, Link>,
    last_number: u64,
}

impl AgentConnections {
    pub(crate) fn skew_s(&self, host: &str) -> Option<f64> {
        self.by_host.get(host)?.skew_s
    }

    pub(crate) fn agent(&self, host: &str) -> Option<&v1::AgentInfo> {
        self.by_host.get(host).map(|link| &link.agent)
    }

    pub(crate) fn standing(&self, host: &str) -> Option<Standing> {
        self.by_host.get(host)?.standing
    }

    pub(crate) fn number(&self, host: &str) -> Option<u64> {
        self.by_host.get(host).map(|link| link.number)
    }

    /// The number of a host's connection, and the way for its tasks' frames.
    pub(crate) fn frame_lane(&self, host: &str) -> Option<(u64, FrameLane)> {
        self.by_host.get(host).map(|link| (link.number, link.downlink.frames.clone()))
    }

    pub(crate) fn send(&self, host: &str, order: Outgoing) {
        if let Some(link) = self.by_host.get(host) {
            link.downlink.send(order);
        }
    }

    /// Closes the connections of the other hosts.
    pub(crate) fn retain(&mut self, keep: impl Fn(&str) -> bool) {
        self.by_host.retain(|host, _| keep(host));
    }
}

impl Controller {
    pub(crate) fn unlink(&mut self, host: &str) {
        self.links.by_host.remove(host);
        self.engine.host_left(host);
    }

    fn greet(&mut self, peer: Peer, hello: v1::Hello, downlink: Downlink) -> Result<u64, Status> {
        let host = Name::from(&*printable(&hello.host));
        let standing = match peer {
            Peer::Local(user) if is_operator(user.uid) => None,
            Peer::Local(user) => {
                return Err(Status::permission_denied(format!(
                    "{} may not run an agent of this cluster",
                    user.name
                )));
            }
            Peer::Remote { fingerprint, .. } => match self.honoured(&fingerprint)? {
                own if own.host == host => Some(own.standing),
                Certificate { host: own, .. } => {
                    return Err(Status::permission_denied(format!(
                        "the certificate of host `{own}` cannot speak for `{host}`"
                    )));
                }
            },
        };
        if hello.epoch > self.epoch() {
            return Err(Status::unavailable(format!(
                "host `{host}` has had orders from a later controller than this"
            )));
        }
        if self.engine.supervisor(&host).is_some_and(|other| other != hello.supervisor) {
            return Err(Status::unavailable(format!(
                "another agent is connected as host `{host}`"
            )));
        }
        let status = hello.status.unwrap_or_default();
        let greeting = Registration {
            hardware: hello.hardware.unwrap_or_default().into(),
            load: status.read_load(),
            supervisor: hello.supervisor,
            attempts: hello
                .attempts
                .into_iter()
                .map(|attempt| v1::Attempt::read(Some(attempt)))
                .collect(),
        };
        self.engine.host_joined(&host, greeting, self.now).map_err(refused)?;
        self.links.last_number += 1;
        let (number, agent) = (self.links.last_number, hello.agent.unwrap_or_default());
        let link = Link { number, downlink, agent, standing, skew_s: None };
        self.links.by_host.insert(host.clone(), link);
        tracing::info!("host {host} has connected");
        self.renew(host, &status);
        Ok(number)
    }

    fn renew(&mut self, host: Name, status: &v1::Status) {
        let Some(link) = self.links.by_host.get_mut(&host) else { return };
        let standing = link.standing;
        let skew_s = (status.time_ms as f64 - capstan_api::now().0 as f64) / 1e3;
        if status.time_ms == 0 || skew_s.abs() <= MAX_SKEW_S {
            link.skew_s = None;
        } else if link.skew_s.replace(skew_s).is_none() {
            let way = if skew_s > 0.0 { "ahead of" } else { "behind" };
            tracing::warn!(
                "the clock of host {host} is {:.0} s {way} the controller's; its jobs are not affected",
                skew_s.abs()
            );
        }
        if standing.is_some_and(|standing| self.has_expired(standing)) {
            tracing::warn!("the certificate of host {host} has expired, since it was not renewed");
            return self.unlink(&host);
        }
        let general = &self.engine.config().general;
        let renewal = v1::Renewal {
            clock_ms: status.clock_ms,
            report_interval_ms: millis(general.report_interval()),
            patience_ms: millis(general.patience()),
            epoch: self.epoch(),
            candidates: self.candidates(),
            certificate_is_due: standing.is_some_and(|it| self.is_due_for_renewal(it)),
        };
        self.order(host, Order::Renewal(renewal));
    }

    /// Takes a report from a connection, or its end.
    fn hear(&mut self, host: Name, link: u64, report: Option<Report>) {
        match report {
            _ if self.links.number(&host) != Some(link) => {}
            Some(Report::Status(status)) => {
                let samples = status.samples.iter().copied().map(Into::into).collect();
                self.engine.host_reported(&host, status.read_load(), samples, self.now);
                self.renew(host, &status);
            }
            Some(Report::Ended(ended)) => {
                let (attempt, outcome) = ended.read();
                self.engine.attempt_ended(&host, attempt, outcome, self.now);
            }
            Some(Report::Renewed(fingerprint)) => {
                let renewed = self.honoured(&fingerprint).ok().filter(|it| it.host == host);
                if let Some((link, renewed)) = self.links.by_host.get_mut(&host).zip(renewed) {
                    link.standing = Some(renewed.standing);
                }
            }
            Some(Report::Hello(_) | Report::Warning(_) | Report::Frame(_)) => {}
            None => {
                tracing::info!("host {host} has disconnected");
                self.unlink(&host);
            }
        }
    }
}

#[tonic::async_trait]
impl Agents for Service {
    type ServeStream = Orders;

    async fn serve(
        &self,
        request: Request<Streaming<v1::Report>>,
    ) -> Result<Response<Self::ServeStream>, Status> {
        let (peer, mut reports) = (Peer::of(&request).await?, request.into_inner());
        let Ok(Ok(Some(v1::Report { report: Some(Report::Hello(hello)) }))) =
            tokio::time::timeout(HELLO_TIME, reports.message()).await
        else {
            return Err(Status::invalid_argument("an agent begins with a hello"));
        };
        let (host, (downlink, orders)) = (Name::from(&*hello.host), Downlink::new());
        let link =
            self.handle.call(move |controller| controller.greet(peer, hello, downlink)).await?;
        let (handle, router) = (self.handle.clone(), self.router.clone());
        tokio::spawn(async move {
            while let Ok(Some(v1::Report { report })) = reports.message().await {
                match report {
                    Some(Report::Frame(frame)) => router.pass_up(link, frame),
                    Some(report) => {
                        let host = host.clone();
                        handle.post(move |controller| controller.hear(host, link, Some(report)));
                    }
                    None => {}
                }
            }
            handle.post(move |controller| controller.hear(host, link, None));
        });
        Ok(Response::new(orders))
    }

    async fn enrol(
        &self,
        request: Request<v1::EnrolRequest>,
    ) -> Result<Response<v1::EnrolReply>, Status> {
        let Peer::Remote { fingerprint, .. } = Peer::of(&request).await? else {
            return Err(Status::failed_precondition(
                "an agent in the controller's directory needs no certificate",
            ));
        };
        let public_key = request.into_inner().public_key;
        let certificate =
            self.handle.call(move |controller| controller.enrol(&fingerprint, &public_key)).await?;
        Ok(Response::new(v1::EnrolReply { certificate }))
    }
}
