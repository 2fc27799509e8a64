//! Attaches commands to the tasks of their jobs, and ends interactive jobs whose commands have gone.

use std::{sync::Arc, time::Duration};

use capstan_api::{peer::Peer, v1};
use capstan_engine::{Action, Caller, RequestError};
use capstan_model::{Attempt, Job, JobRef, Name};

use super::App;
use crate::{
    error::{OperationError, Result},
    streams::{Attachment, CommandFrames, NewRoute, StreamRouter},
    txn::Transaction,
};

const ABANDONMENT_CHECK_INTERVAL: Duration = Duration::from_secs(1);

/// A command's way to its task. Dropping the session closes the route.
pub(crate) struct TaskSession {
    router: StreamRouter,
    attachment: Attachment,
}

impl TaskSession {
    /// Passes a frame to the task, and returns whether the route is still open.
    pub(crate) async fn send(&self, frame: v1::Frame) -> bool {
        self.router.send_to_task(self.attachment, frame).await
    }
}

impl Drop for TaskSession {
    fn drop(&mut self) {
        self.router.detach(self.attachment);
    }
}

/// Connects a command to a task, and returns both directions of their stream. A task runs as its job's
/// owner, so nobody else may attach to it, not even an administrator.
pub(crate) async fn attach(
    app: &App,
    caller: Peer,
    request: v1::Attach,
) -> Result<(TaskSession, CommandFrames)> {
    let router = app.router.clone();
    app.read_as(caller, move |view, client| {
        let uid = client.caller.user.uid;
        let reference = JobRef::from(request.job.unwrap_or_default());
        let job = view.engine().job(reference).ok_or_else(|| not_running(reference))?;
        if job.request.owner.uid != uid {
            let denied = RequestError::Denied("User permission denied".into());
            return Err(denied.about(reference).into());
        }
        let destination = destination(job, &request)?;
        if !client.caller.is_operator {
            let spare = u64::from(view.config().general.user_connections);
            router.check_quota(uid, spare, || view.engine().slots_of(uid))?;
        }
        let relay = client.certificate.as_ref().map(|certificate| certificate.host.clone());
        let route = NewRoute { task: (reference, request.task), uid, relay, destination };
        let (attachment, frames) = router.attach(route);
        // The session is made here, so that the route is closed even if the caller has hung up already.
        Ok((TaskSession { router, attachment }, frames))
    })
    .await
}

/// The attempt and host of the task that a command asks for. The result is `None` for an interactive
/// job's own command, which goes to the job's first host once the job has started.
fn destination(job: &Job, request: &v1::Attach) -> Result<Option<(Attempt, Name)>> {
    let reference = job.reference;
    if request.task == 0 {
        if !job.spec.interactive {
            return Err(OperationError::WrongState(format!(
                "Job <{reference}> is not interactive"
            )));
        }
        return Ok(None);
    }
    let run = job.run().ok_or_else(|| not_running(reference))?;
    let mut hosts = run.allocations.iter().map(|allocation| &allocation.host);
    match hosts.find(|host| request.host.is_empty() || ***host == request.host) {
        Some(host) => Ok(Some((job.attempt(), host.clone()))),
        None => Err(OperationError::WrongState(format!(
            "Job <{reference}> has no slots on host {}",
            request.host
        ))),
    }
}

fn not_running(job: JobRef) -> OperationError {
    OperationError::not_found(format!("Job <{job}> is not running"))
}

/// Hangs up on each interactive job whose command has been gone for too long.
pub(super) async fn hang_up_abandoned_jobs(app: Arc<App>) {
    loop {
        tokio::time::sleep(ABANDONMENT_CHECK_INTERVAL).await;
        if app.router.has_abandoned() {
            let router = app.router.clone();
            // The jobs are taken on the core, where a command that comes back attaches too.
            let hang_up_all = move |txn: &mut Transaction| {
                for job in router.take_abandoned() {
                    hang_up(txn, job);
                }
                Ok(())
            };
            // The core logs a commit that fails.
            _ = app.core.write(hang_up_all).await;
        }
    }
}

fn hang_up(txn: &mut Transaction, reference: JobRef) {
    let Some(job) = txn.engine().job(reference) else { return };
    let owner =
        Caller { user: job.request.owner.clone(), is_operator: false, started_cluster: false };
    let now = txn.now();
    _ = txn.engine_mut().control(&owner, &reference.into(), &Action::HangUp, now);
}
