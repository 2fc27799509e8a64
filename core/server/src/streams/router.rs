//! Keeps a route for each attached task, and passes frames along the routes.
//!
//! The command and the task see to it that no frame is lost. So the router may drop a frame, as long
//! as it then makes the command connect again.

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex},
    time::{Duration, Instant},
};

use capstan_api::{
    MAX_PAYLOAD_BYTES, Window,
    v1::{self, frame::Body, order::Order},
};
use capstan_model::{Attempt, JobRef, Name};
use prost::Message;

use super::command::{CommandFrames, CommandSender, UserQuotas};
use crate::{
    agents::{AgentHub, ConnectionId, FrameSender, HubVersion, Orders},
    error::Result,
    sync::lock,
    txn::{Committed, Subscriber},
};

/// The largest payload, and room for the rest of its frame.
const MAX_START_BYTES: usize = MAX_PAYLOAD_BYTES + (1 << 20);
/// How long an interactive job outlives its command's connection, since the command may come back.
const ABANDONED_AFTER: Duration = Duration::from_secs(15);

/// A job, and the number of one of its tasks. Task 0 is an interactive job's own command.
type TaskId = (JobRef, u64);

/// One connection of a command to a task. A later connection to the same task takes its place.
#[derive(Clone, Copy)]
pub(crate) struct Attachment {
    task: TaskId,
    number: u64,
}

/// A route that the transaction core has authorized.
pub(crate) struct NewRoute {
    pub(crate) task: TaskId,
    /// The uid of the job's owner, whose quota the stream counts against.
    pub(crate) uid: u32,
    /// The host that relays the command, if the command is not on the controller's host.
    pub(crate) relay: Option<Name>,
    /// The task's attempt and host. Without them the route goes to the job's first host, once the
    /// job has started.
    pub(crate) destination: Option<(Attempt, Name)>,
}

struct Route {
    /// The number of the route's [`Attachment`].
    number: u64,
    command: CommandSender,
    relay: Option<Name>,
    destination: Option<(Attempt, Name)>,
    /// The agent's connection on which the task was last told to send its frames again.
    agent: Option<(ConnectionId, FrameSender)>,
}

#[derive(Default)]
struct Routes {
    by_task: BTreeMap<TaskId, Route>,
    last_number: u64,
    /// The routes that have been added since the last commit.
    added: Vec<TaskId>,
    /// The agents' connections at the last commit.
    hub_version: HubVersion,
    /// The interactive jobs that no command is connected to, and since when.
    unattended: BTreeMap<JobRef, Instant>,
}

impl Routes {
    fn close(&mut self, (job, task): TaskId) {
        self.by_task.remove(&(job, task));
        if task == 0 {
            self.unattended.insert(job, Instant::now());
        }
    }

    /// The routes that a commit may open or close: those that are new, and those of the jobs that it
    /// changed. If an agent has come or gone, which is rare, any route may be affected.
    fn take_affected(&mut self, changed: &[JobRef], hub_version: HubVersion) -> Vec<TaskId> {
        let mut affected = std::mem::take(&mut self.added);
        if std::mem::replace(&mut self.hub_version, hub_version) != hub_version {
            return self.by_task.keys().copied().collect();
        }
        for &job in changed {
            affected.extend(self.by_task.range((job, 0)..=(job, u64::MAX)).map(|(task, _)| *task));
        }
        affected
    }

    /// An attachment's route, unless the route has been closed or replaced.
    fn current(&self, Attachment { task, number }: Attachment) -> Option<&Route> {
        self.by_task.get(&task).filter(|route| route.number == number)
    }
}

fn to_task(attempt: Attempt, task: u64, frame: v1::Frame) -> Order {
    Order::Frame(v1::TaskFrame { attempt: v1::Attempt::of(attempt), task, frame: Some(frame) })
}

/// Whether a command may send this frame after its first. Another attach is not allowed, because it
/// would make the task repeat its output.
fn is_for_task(frame: &v1::Frame) -> bool {
    match &frame.body {
        Some(Body::Start(start)) => start.encoded_len() <= MAX_START_BYTES,
        Some(Body::Input(bytes)) => bytes.len() <= Window::CHUNK_BYTES,
        Some(Body::Signal(_) | Body::Window(_)) | None => true,
        Some(_) => false,
    }
}

/// The routes of all tasks. A clone shares the same routes.
#[derive(Clone)]
pub(crate) struct StreamRouter {
    routes: Arc<Mutex<Routes>>,
    quotas: Arc<Mutex<UserQuotas>>,
    hub: AgentHub,
}

impl StreamRouter {
    pub(crate) fn new(hub: AgentHub) -> Self {
        Self { routes: Arc::default(), quotas: Arc::default(), hub }
    }

    /// Records an interactive job whose command has yet to connect.
    pub(crate) fn expect_command(&self, job: JobRef) {
        lock(&self.routes).unattended.insert(job, Instant::now());
    }

    /// Whether [`Self::take_abandoned`] would return any job.
    pub(crate) fn has_abandoned(&self) -> bool {
        lock(&self.routes).unattended.values().any(|since| since.elapsed() > ABANDONED_AFTER)
    }

    /// The interactive jobs that have been without a command for too long.
    pub(crate) fn take_abandoned(&self) -> Vec<JobRef> {
        let unattended = &mut lock(&self.routes).unattended;
        let abandoned = unattended.extract_if(.., |_, since| since.elapsed() > ABANDONED_AFTER);
        abandoned.map(|(job, _)| job).collect()
    }

    /// Refuses another stream to a user who has a stream for each of their slots, and `spare` more.
    pub(crate) fn check_quota(
        &self,
        uid: u32,
        spare: u64,
        count_slots: impl FnOnce() -> u64,
    ) -> Result<()> {
        lock(&self.quotas).check(uid, spare, count_slots)
    }

    /// Adds a route, which the next commit opens.
    pub(crate) fn attach(&self, new: NewRoute) -> (Attachment, CommandFrames) {
        let NewRoute { task, uid, relay, destination } = new;
        let (command, frames) = lock(&self.quotas).open(uid, task.1);
        let mut routes = lock(&self.routes);
        if let (job, 0) = task {
            routes.unattended.remove(&job);
        }
        routes.added.push(task);
        routes.last_number += 1;
        let number = routes.last_number;
        routes.by_task.insert(task, Route { number, command, relay, destination, agent: None });
        (Attachment { task, number }, frames)
    }

    /// Closes the route of a command that has gone, unless another command has taken its place.
    pub(crate) fn detach(&self, attachment: Attachment) {
        let mut routes = lock(&self.routes);
        if routes.current(attachment).is_some() {
            routes.close(attachment.task);
        }
    }

    /// Hangs up on the commands that a host relays.
    pub(crate) fn close_relayed_by(&self, host: &Name) {
        let mut routes = lock(&self.routes);
        let relayed = routes.by_task.iter().filter(|(_, route)| route.relay.as_ref() == Some(host));
        let tasks: Vec<_> = relayed.map(|(task, _)| *task).collect();
        for task in tasks {
            routes.close(task);
        }
    }

    /// Passes a command's frame to its task, and waits while the way to the host is full. Returns
    /// whether the route is still there.
    pub(crate) async fn send_to_task(&self, attachment: Attachment, frame: v1::Frame) -> bool {
        let (attempt, sender) = match lock(&self.routes).current(attachment) {
            None => return false,
            Some(Route { destination: Some((attempt, _)), agent: Some((_, sender)), .. }) => {
                (*attempt, sender.clone())
            }
            // The command sends the frame again when the route opens.
            Some(_) => return true,
        };
        if is_for_task(&frame) {
            sender.send(to_task(attempt, attachment.task.1, frame)).await;
        }
        true
    }

    /// Passes a task's frame, which came by an agent's connection, to its command. This never waits.
    pub(crate) fn send_to_command(&self, connection: ConnectionId, frame: v1::TaskFrame) {
        let v1::TaskFrame { attempt, task, frame: Some(frame) } = frame else { return };
        let attempt = v1::Attempt::read(attempt);
        let mut routes = lock(&self.routes);
        let Some(route) = routes.by_task.get(&(attempt.job, task)) else { return };
        let is_current = route.agent.as_ref().is_some_and(|(id, _)| *id == connection)
            && route.destination.as_ref().is_some_and(|(routed, _)| *routed == attempt);
        if is_current && !route.command.send(frame) {
            // The command is not reading. If it connects again, it gets what it has missed.
            routes.close((attempt.job, task));
        }
    }
}

impl Route {
    /// Brings a route up to date with a commit, and returns whether it stays open. If its job has
    /// started, or its host has a new connection, an order for the task is added to `attaches`.
    fn follow(
        &mut self,
        (job, task): TaskId,
        commit: &Committed<'_>,
        hub: &AgentHub,
        attaches: &mut Orders,
    ) -> bool {
        let Some(job) = commit.active_job(job) else { return false };
        if self.destination.is_none() {
            self.destination =
                job.run().map(|run| (job.attempt(), run.allocations[0].host.clone()));
        }
        let Some((attempt, host)) = &self.destination else { return true };
        if self.agent.as_ref().map(|(id, _)| *id) != hub.connection_id(host) {
            self.agent = hub.frame_sender(host);
            if self.agent.is_some() {
                // An attach tells each end to send its unacknowledged frames again.
                let body = Some(Body::Attach(v1::Attach::default()));
                let attach = v1::Frame { body, ..v1::Frame::default() };
                attaches.push(host.clone(), to_task(*attempt, task, attach.clone()).into());
                self.command.send(attach);
            }
        }
        commit.is_on_host(*attempt, host)
    }
}

impl Subscriber for StreamRouter {
    /// Closes the routes of attempts that are over, and opens each route whose job has started or
    /// whose host has a new connection.
    fn committed(&self, commit: &Committed<'_>) {
        let mut attaches = Orders::default();
        // The lock is held until the attaches are queued, so that no command's frame can overtake them.
        let mut routes = lock(&self.routes);
        for task in routes.take_affected(commit.changed, self.hub.version()) {
            if let Some(route) = routes.by_task.get_mut(&task)
                && !route.follow(task, commit, &self.hub, &mut attaches)
            {
                routes.by_task.remove(&task);
            }
        }
        self.hub.dispatch(attaches);
    }
}
