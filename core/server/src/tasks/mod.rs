//! Carries frames between commands and the tasks of their jobs. The two ends see to it that none is
//! lost, so the controller keeps nothing but the way.

use std::{
    collections::BTreeMap,
    time::{Duration, Instant},
};

use capstan_api::v1::{self, frame::Body, order::Order};
use capstan_engine::{Action, Caller, Engine};
use capstan_model::{Attempt, JobRef, Name};
use tokio::sync::mpsc;
use tonic::Status;

use crate::{agents::Links, controller::Controller, requests::Client};

/// How long an interactive job outlives its command's connection, which may be coming back.
const ABANDONED_AFTER: Duration = Duration::from_secs(15);

pub(crate) type Sender = mpsc::Sender<Result<v1::Frame, Status>>;
/// A job and the number of one of its tasks.
pub(crate) type TaskId = (JobRef, u64);

struct Route {
    command: Sender,
    /// The host that relays the command, if one does.
    through: Option<Name>,
    /// The task's attempt and host, once its job has started.
    end: Option<(Attempt, Name)>,
    /// The agent's connection on which the task was last told to send its frames again.
    link: Option<u64>,
}

pub(crate) struct Tasks {
    routes: BTreeMap<TaskId, Route>,
    /// Interactive jobs that no command is connected to, and since when.
    unattended: BTreeMap<JobRef, Instant>,
}

fn down(attempt: Attempt, task: u64, frame: v1::Frame) -> Order {
    Order::Frame(v1::TaskFrame { attempt: v1::Attempt::of(attempt), task, frame: Some(frame) })
}

impl Tasks {
    pub(crate) fn new(engine: &Engine) -> Self {
        let interactive = engine.live_jobs(None).filter(|job| job.spec.interactive);
        Self {
            routes: BTreeMap::new(),
            unattended: interactive.map(|job| (job.reference, Instant::now())).collect(),
        }
    }

    pub(crate) fn expect_command(&mut self, job: JobRef) {
        self.unattended.insert(job, Instant::now());
    }

    /// The command has gone, unless another has taken its place.
    pub(crate) fn detach(&mut self, id: TaskId, command: &Sender) {
        if self.routes.get(&id).is_some_and(|route| route.command.same_channel(command)) {
            self.routes.remove(&id);
            self.unattended.extend((id.1 == 0).then_some((id.0, Instant::now())));
        }
    }

    /// Hangs up on the commands that a host relays.
    pub(crate) fn cut_off(&mut self, host: &Name) {
        let relayed = self.routes.extract_if(.., |_, route| route.through.as_ref() == Some(host));
        let first = relayed.filter(|((_, task), _)| *task == 0);
        self.unattended.extend(first.map(|((job, _), _)| (job, Instant::now())));
    }

    pub(crate) fn pass_down(&self, id: TaskId, frame: v1::Frame, links: &Links) {
        let route = self.routes.get(&id).filter(|route| route.link.is_some());
        if let Some((attempt, host)) = route.and_then(|route| route.end.as_ref()) {
            links.send(host, down(*attempt, id.1, frame));
        }
    }

    pub(crate) fn pass_up(
        &mut self,
        host: &Name,
        v1::TaskFrame { attempt, task, frame }: v1::TaskFrame,
    ) {
        let attempt = v1::Attempt::read(attempt);
        let route = self
            .routes
            .get(&(attempt.job, task))
            .filter(|route| route.end == Some((attempt, host.clone())));
        if let Some((command, frame)) = route.map(|route| route.command.clone()).zip(frame)
            && command.try_send(Ok(frame)).is_err()
        {
            // It is not reading. If it connects again, it gets what it has missed.
            self.detach((attempt.job, task), &command);
        }
    }

    /// Closes the routes of attempts that are over, and opens those whose way has become clear.
    pub(crate) fn reroute(&mut self, engine: &Engine, links: &Links) {
        self.routes.retain(|(job, task), route| {
            let Some(job) = engine.job(*job) else { return false };
            let first_host = || Some((job.attempt(), job.run()?.seats[0].host.clone()));
            route.end = route.end.take().or_else(first_host);
            let Some((attempt, host)) = &route.end else { return true };
            let link = links.number(host);
            if std::mem::replace(&mut route.link, link) != link && link.is_some() {
                let attach = v1::Frame {
                    body: Some(Body::Attach(v1::Attach::default())),
                    ..v1::Frame::default()
                };
                links.send(host, down(*attempt, *task, attach.clone()));
                _ = route.command.try_send(Ok(attach));
            }
            engine.is_present(*attempt, host)
        });
    }
}

impl Controller {
    /// A task runs as its job's owner, so nobody else may have one: not even an administrator.
    pub(crate) fn attach(
        &mut self,
        Client { caller, certificate, .. }: &Client,
        attach: v1::Attach,
        command: Sender,
    ) -> Result<TaskId, Status> {
        let reference = JobRef::from(attach.job.unwrap_or_default());
        let job = self
            .engine
            .job(reference)
            .ok_or_else(|| Status::not_found(format!("Job <{reference}> is not running")))?;
        if job.request.owner.uid != caller.user.uid {
            return Err(Status::permission_denied(format!(
                "Job <{reference}>: User permission denied"
            )));
        }
        let seats = job.run().map(|run| &run.seats[..]);
        let end = match (attach.task, seats) {
            (0, _) if job.spec.interactive => None,
            (0, _) => {
                return Err(Status::failed_precondition(format!(
                    "Job <{reference}> is not interactive"
                )));
            }
            (_, None) => {
                return Err(Status::not_found(format!("Job <{reference}> is not running")));
            }
            (_, Some(seats)) => {
                let seat =
                    seats.iter().find(|seat| attach.host.is_empty() || *seat.host == attach.host);
                let elsewhere = || {
                    Status::failed_precondition(format!(
                        "Job <{reference}> has no slots on host {}",
                        attach.host
                    ))
                };
                Some((job.attempt(), seat.ok_or_else(elsewhere)?.host.clone()))
            }
        };
        self.tasks.unattended.retain(|job, _| (*job, 0) != (reference, attach.task));
        let through = certificate.as_ref().map(|certificate| certificate.host.clone());
        let route = Route { command, through, end, link: None };
        self.tasks.routes.insert((reference, attach.task), route);
        Ok((reference, attach.task))
    }

    pub(crate) fn hang_up_abandoned(&mut self) {
        for (job, _) in
            self.tasks.unattended.extract_if(.., |_, since| since.elapsed() > ABANDONED_AFTER)
        {
            let Some(user) = self.engine.job(job).map(|job| job.request.owner.clone()) else {
                continue;
            };
            let owner = Caller { user, is_operator: false, started_cluster: false };
            _ = self.engine.control(&owner, &job.into(), &Action::HangUp, self.now);
        }
    }
}
