//! Carries frames between commands and tasks. The two ends see to it that no frame is lost, so the
//! router may drop one, as long as it then makes the command connect again.

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::{Duration, Instant},
};

use capstan_api::{
    MAX_PAYLOAD_BYTES, Window,
    v1::{self, frame::Body, order::Order},
};
use capstan_engine::Engine;
use capstan_model::{Attempt, JobRef, Name};
use prost::Message;

use super::command::Command;
use crate::{agents::AgentConnections, downlink::FrameLane};

/// The largest payload, and room for the rest of its frame.
const MAX_START_BYTES: usize = MAX_PAYLOAD_BYTES + (1 << 20);

/// A job and the number of one of its tasks.
type TaskId = (JobRef, u64);

/// One connection of a command to a task. A later one takes its place.
#[derive(Clone, Copy)]
pub(crate) struct Attachment {
    task: TaskId,
    number: u64,
}

struct Route {
    /// That of its [`Attachment`].
    number: u64,
    command: Command,
    /// The host that relays the command, if one does.
    through: Option<Name>,
    /// The task's attempt and host, once its job has started.
    destination: Option<(Attempt, Name)>,
    /// The agent's connection on which the task was last told to send its frames again, by its number.
    link: Option<(u64, FrameLane)>,
}

#[derive(Default)]
struct Routes {
    by_task: BTreeMap<TaskId, Route>,
    last_number: u64,
    /// Interactive jobs that no command is connected to, and since when.
    unattended: BTreeMap<JobRef, Instant>,
}

impl Routes {
    fn close(&mut self, (job, task): TaskId) {
        self.by_task.remove(&(job, task));
        if task == 0 {
            self.unattended.insert(job, Instant::now());
        }
    }

    fn current(&self, Attachment { task, number }: Attachment) -> Option<&Route> {
        self.by_task.get(&task).filter(|route| route.number == number)
    }
}

fn to_task(attempt: Attempt, task: u64, frame: v1::Frame) -> Order {
    Order::Frame(v1::TaskFrame { attempt: v1::Attempt::of(attempt), task, frame: Some(frame) })
}

/// Whether a command may send this after its first frame. An attach would make the task repeat its output.
fn is_for_task(frame: &v1::Frame) -> bool {
    match &frame.body {
        Some(Body::Start(start)) => start.encoded_len() <= MAX_START_BYTES,
        Some(Body::Input(bytes)) => bytes.len() <= Window::CHUNK_BYTES,
        Some(Body::Signal(_) | Body::Window(_)) | None => true,
        Some(_) => false,
    }
}

/// The routes of all tasks. It is shared by the controller's thread and the connections.
#[derive(Clone, Default)]
pub(crate) struct Router(Arc<Mutex<Routes>>);

impl Router {
    fn routes(&self) -> MutexGuard<'_, Routes> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Notes an interactive job whose command has yet to connect.
    pub(crate) fn expect_command(&self, job: JobRef) {
        self.routes().unattended.insert(job, Instant::now());
    }

    /// The interactive jobs that have had no command for this long.
    pub(super) fn take_unattended(&self, longest: Duration) -> Vec<JobRef> {
        let unattended = &mut self.routes().unattended;
        unattended
            .extract_if(.., |_, since| since.elapsed() > longest)
            .map(|(job, _)| job)
            .collect()
    }

    /// Adds a route, which [`Self::reroute`] opens.
    pub(super) fn attach(
        &self,
        task: TaskId,
        command: Command,
        through: Option<Name>,
        destination: Option<(Attempt, Name)>,
    ) -> Attachment {
        let mut routes = self.routes();
        if let (job, 0) = task {
            routes.unattended.remove(&job);
        }
        routes.last_number += 1;
        let number = routes.last_number;
        routes.by_task.insert(task, Route { number, command, through, destination, link: None });
        Attachment { task, number }
    }

    /// The command has gone, unless another has taken its place.
    pub(crate) fn detach(&self, attachment: Attachment) {
        let mut routes = self.routes();
        if routes.current(attachment).is_some() {
            routes.close(attachment.task);
        }
    }

    /// Hangs up on the commands that a host relays.
    pub(crate) fn cut_off(&self, host: &Name) {
        let mut routes = self.routes();
        let relayed =
            routes.by_task.iter().filter(|(_, route)| route.through.as_ref() == Some(host));
        for task in relayed.map(|(task, _)| *task).collect::<Vec<_>>() {
            routes.close(task);
        }
    }

    /// Passes a command's frame on, waiting for its turn on the way to the host. Says whether the route is still there.
    pub(crate) async fn pass_down(&self, attachment: Attachment, frame: v1::Frame) -> bool {
        let (attempt, lane) = match self.routes().current(attachment) {
            None => return false,
            Some(Route { destination: Some((attempt, _)), link: Some((_, lane)), .. }) => {
                (*attempt, lane.clone())
            }
            Some(_) => return true,
        };
        if is_for_task(&frame) {
            lane.send(to_task(attempt, attachment.task.1, frame)).await;
        }
        true
    }

    /// Passes on a frame that came by the agent's connection of this number.
    pub(crate) fn pass_up(&self, link: u64, v1::TaskFrame { attempt, task, frame }: v1::TaskFrame) {
        let (attempt, mut routes) = (v1::Attempt::read(attempt), self.routes());
        let (Some(route), Some(frame)) = (routes.by_task.get(&(attempt.job, task)), frame) else {
            return;
        };
        let is_current = route.link.as_ref().is_some_and(|(own, _)| *own == link)
            && route.destination.as_ref().is_some_and(|(own, _)| *own == attempt);
        if is_current && !route.command.send(frame) {
            // The command is not reading. If it connects again, it gets what it has missed.
            routes.close((attempt.job, task));
        }
    }

    /// Closes the routes of attempts that are over, and opens those whose way has become clear.
    pub(crate) fn reroute(&self, engine: &Engine, links: &AgentConnections) {
        self.routes().by_task.retain(|(job, task), route| {
            let Some(job) = engine.job(*job) else { return false };
            if route.destination.is_none() {
                route.destination = job.run().map(|run| (job.attempt(), run.seats[0].host.clone()));
            }
            let Some((attempt, host)) = &route.destination else { return true };
            if route.link.as_ref().map(|(number, _)| *number) != links.number(host) {
                route.link = links.frame_lane(host);
                if route.link.is_some() {
                    let body = Some(Body::Attach(v1::Attach::default()));
                    let attach = v1::Frame { body, ..v1::Frame::default() };
                    links.send(host, to_task(*attempt, *task, attach.clone()).into());
                    route.command.send(attach);
                }
            }
            engine.is_present(*attempt, host)
        });
    }
}
