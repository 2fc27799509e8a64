//! The agents' service: their connections, and how hosts come to have certificates.

use std::{collections::BTreeMap, time::Duration};

use capstan_api::{
    millis,
    peer::{Peer, is_operator},
    tls::{self, Authority},
    v1::{self, agents_server::Agents, order::Order, report::Report},
};
use capstan_engine::Greeting;
use capstan_model::{Name, format_duration, names::printable};
use capstan_store::{Certificate, Store};
use tokio::sync::mpsc;
use tokio_stream::wrappers::UnboundedReceiverStream;
use tonic::{Request, Response, Status, Streaming};

use crate::{Error, controller::Controller, requests::refused, service::Service};

/// How long a new stream may take to say who it is.
const HELLO_TIME: Duration = Duration::from_secs(30);

/// A report may take a few seconds to be heard.
const MOST_SKEW_S: f64 = 10.0;

type Sender = mpsc::UnboundedSender<Result<v1::Order, Status>>;

/// The connected agents. Each connection has a number, so that a late word from one that has been
/// replaced is not taken for its successor's.
#[derive(Default)]
pub(crate) struct Links {
    by_host: BTreeMap<Name, (u64, Sender)>,
    last_number: u64,
    /// How far ahead the clocks are that are off.
    skews_s: BTreeMap<Name, f64>,
}

impl Links {
    pub(crate) fn skew_s(&self, host: &str) -> Option<f64> {
        self.skews_s.get(host).copied()
    }

    pub(crate) fn number(&self, host: &str) -> Option<u64> {
        self.by_host.get(host).map(|(number, _)| *number)
    }

    pub(crate) fn send(&self, host: &str, order: Order) {
        if let Some((_, sender)) = self.by_host.get(host) {
            _ = sender.send(Ok(v1::Order { order: Some(order) }));
        }
    }

    /// Closes the connections of the other hosts.
    pub(crate) fn retain(&mut self, keep: impl Fn(&str) -> bool) {
        self.by_host.retain(|host, _| keep(host));
    }
}

fn failed(error: tls::Error) -> Status {
    Status::internal(error.to_string())
}

/// The cluster's, which is made when it is first needed.
pub(crate) fn authority(store: &mut Store) -> Result<Authority, Error> {
    if store.authority()?.is_none() {
        store.put_authority(&Authority::generate()?)?;
    }
    Ok(Authority::new(&store.authority()?.unwrap_or_default())?)
}

impl Controller {
    pub(crate) fn authority(&mut self) -> Result<Authority, Status> {
        match self.store(|store| Ok(authority(store)))? {
            Err(Error::Store(error)) => self.store_only(|_| Err(error)),
            found => found.map_err(|error| Status::internal(error.to_string())),
        }
    }

    /// The host that a lasting certificate speaks for.
    pub(crate) fn certified_host(&mut self, fingerprint: &str) -> Result<Name, Status> {
        match self.store_only(|store| store.certificate(fingerprint))? {
            Some(Certificate { host, expires: None }) if self.engine.host(&host).is_some() => {
                Ok(host)
            }
            Some(Certificate { host, expires: None }) => {
                Err(Status::not_found(format!("host `{host}` is not in cb.yaml")))
            }
            _ => Err(Status::unauthenticated(
                "this host's certificate is not honoured; join again with `csadmin invite`",
            )),
        }
    }

    /// Tokens with which these hosts can join.
    pub(crate) fn invite(
        &mut self,
        hosts: &[Name],
        address: &str,
        lifetime: Duration,
    ) -> Result<BTreeMap<String, String>, Status> {
        let (authority, expires) = (self.authority()?, Some(self.now + lifetime));
        let invite = |host: &Name| {
            let credentials = authority.invite(host, address).map_err(failed)?;
            let invitation = Certificate { host: host.clone(), expires };
            self.store(|store| {
                store.put_certificate(&tls::fingerprint(&credentials.certificate), &invitation)
            })?;
            tracing::info!("host {host} is invited for {}", format_duration(lifetime));
            Ok((host.to_string(), credentials.to_token()))
        };
        hosts.iter().map(invite).collect()
    }

    fn enrol(&mut self, fingerprint: &str, public_key: &[u8]) -> Result<Vec<u8>, Status> {
        let invitation = self.store(|store| store.certificate(fingerprint))?;
        let Some(Certificate { host, .. }) =
            invitation.filter(|invitation| invitation.expires > Some(self.now))
        else {
            return Err(Status::unauthenticated(
                "the token has expired, or has been used or replaced; make another with `csadmin invite`",
            ));
        };
        let certificate = self.authority()?.certify(&host, public_key).map_err(failed)?;
        self.store(|store| {
            store.put_certificate(
                &tls::fingerprint(&certificate),
                &Certificate { host: host.clone(), expires: None },
            )
        })?;
        // Whoever had the name before holds a certificate that is now void.
        self.unlink(&host);
        Ok(certificate)
    }

    fn unlink(&mut self, host: &str) {
        self.links.retain(|other| other != host);
        self.engine.host_left(host);
    }

    fn greet(&mut self, peer: Peer, hello: v1::Hello, sender: Sender) -> Result<u64, Status> {
        let host = Name::from(&*printable(&hello.host));
        match peer {
            Peer::Local(user) if is_operator(user.uid) => {}
            Peer::Local(user) => {
                return Err(Status::permission_denied(format!(
                    "{} may not run an agent of this cluster",
                    user.name
                )));
            }
            Peer::Remote { fingerprint, .. } => match self.certified_host(&fingerprint)? {
                own if own == host => {}
                own => {
                    return Err(Status::permission_denied(format!(
                        "the certificate of host `{own}` cannot speak for `{host}`"
                    )));
                }
            },
        }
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
        let greeting = Greeting {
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
        self.links.by_host.insert(host.clone(), (self.links.last_number, sender));
        tracing::info!("host {host} has connected");
        self.renew(host, &status);
        Ok(self.links.last_number)
    }

    fn renew(&mut self, host: Name, status: &v1::Status) {
        let skew_s = (status.time_ms as f64 - capstan_api::now().0 as f64) / 1e3;
        if status.time_ms == 0 || skew_s.abs() <= MOST_SKEW_S {
            self.links.skews_s.remove(&host);
        } else if self.links.skews_s.insert(host.clone(), skew_s).is_none() {
            let way = if skew_s > 0.0 { "ahead of" } else { "behind" };
            tracing::warn!(
                "the clock of host {host} is {:.0} s {way} the controller's; its jobs are not affected",
                skew_s.abs()
            );
        }
        let general = &self.engine.config().general;
        let renewal = v1::Renewal {
            clock_ms: status.clock_ms,
            report_interval_ms: millis(general.report_interval()),
            patience_ms: millis(general.patience()),
            epoch: self.epoch(),
            candidates: self.candidates(),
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
            Some(Report::Frame(frame)) => self.tasks.pass_up(&host, frame),
            Some(Report::Hello(_) | Report::Warning(_)) => {}
            None => {
                tracing::info!("host {host} has disconnected");
                self.unlink(&host);
            }
        }
    }
}

#[tonic::async_trait]
impl Agents for Service {
    type ServeStream = UnboundedReceiverStream<Result<v1::Order, Status>>;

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
        let (host, (sender, orders)) = (Name::from(&*hello.host), mpsc::unbounded_channel());
        let link =
            self.handle.call(move |controller| controller.greet(peer, hello, sender)).await?;
        let handle = self.handle.clone();
        tokio::spawn(async move {
            while let Ok(Some(v1::Report { report })) = reports.message().await {
                let (host, Some(report)) = (host.clone(), report) else { continue };
                handle.post(move |controller| controller.hear(host, link, Some(report)));
            }
            handle.post(move |controller| controller.hear(host, link, None));
        });
        Ok(Response::new(orders.into()))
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
