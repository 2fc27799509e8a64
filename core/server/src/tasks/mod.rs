//! The streams between commands and the tasks of their jobs.
//!
//! The controller's thread says who may attach to a task, and where that task is. The frames
//! themselves go through the [`Router`], and never cross that thread.

mod command;
mod router;

use std::time::{Duration, Instant};

use capstan_api::v1;
use capstan_engine::{Action, Caller};
use capstan_model::{Attempt, Job, JobRef, Name};
use tonic::Status;

pub(crate) use command::{CommandFrames, Users};
pub(crate) use router::{Attachment, Router};

use crate::{controller::Controller, requests::Client};

/// How long an interactive job outlives its command's connection, which may be coming back.
const ABANDONED_AFTER: Duration = Duration::from_secs(15);
/// To count a user's slots costs a look at every running job, so a count is kept for this long.
const SLOTS_KEPT: Duration = Duration::from_secs(1);

/// The attempt and host of the task that a command asks for. `None` for an interactive job's own
/// command, which goes to the job's first host once it has one.
fn destination(job: &Job, attach: &v1::Attach) -> Result<Option<(Attempt, Name)>, Status> {
    let reference = job.reference;
    if attach.task == 0 && job.spec.interactive {
        return Ok(None);
    } else if attach.task == 0 {
        return Err(Status::failed_precondition(format!("Job <{reference}> is not interactive")));
    }
    let run = job.run().ok_or_else(|| not_running(reference))?;
    match run.seats.iter().find(|seat| attach.host.is_empty() || *seat.host == attach.host) {
        Some(seat) => Ok(Some((job.attempt(), seat.host.clone()))),
        None => Err(Status::failed_precondition(format!(
            "Job <{reference}> has no slots on host {}",
            attach.host
        ))),
    }
}

fn not_running(job: JobRef) -> Status {
    Status::not_found(format!("Job <{job}> is not running"))
}

impl Controller {
    /// A task runs as its job's owner, so nobody else may have one: not even an administrator.
    pub(crate) fn attach(
        &mut self,
        Client { caller, certificate, .. }: &Client,
        attach: &v1::Attach,
    ) -> Result<(Attachment, CommandFrames), Status> {
        let reference = JobRef::from(attach.job.unwrap_or_default());
        let job = self.engine.job(reference).ok_or_else(|| not_running(reference))?;
        if job.request.owner.uid != caller.user.uid {
            return Err(Status::permission_denied(format!(
                "Job <{reference}>: User permission denied"
            )));
        }
        let destination = destination(job, attach)?;
        if !caller.is_operator {
            self.check_streams(caller.user.uid)?;
        }
        let (command, frames) = self.task_users.connect(caller.user.uid, attach.task);
        let through = certificate.as_ref().map(|certificate| certificate.host.clone());
        Ok((self.router.attach((reference, attach.task), command, through, destination), frames))
    }

    /// A user may have a stream for each of their slots, and `user_connections` more.
    fn check_streams(&mut self, uid: u32) -> Result<(), Status> {
        let spare = u64::from(self.engine.config().general.user_connections);
        let user = self.task_users.get(uid);
        if user.open_streams() < spare {
            return Ok(());
        }
        let kept = user.slots.filter(|(_, counted)| counted.elapsed() < SLOTS_KEPT);
        let (slots, counted) = kept.unwrap_or_else(|| (self.engine.slots_of(uid), Instant::now()));
        user.slots = Some((slots, counted));
        if user.open_streams() < spare + slots {
            Ok(())
        } else if kept.is_some() {
            // A job may have started since the count, so the command is to try again.
            Err(Status::unavailable("your tasks are being counted"))
        } else {
            Err(Status::resource_exhausted(format!(
                "you have {} tasks open, which is {spare} more than your jobs have slots; let some end",
                spare + slots
            )))
        }
    }

    pub(crate) fn hang_up_abandoned(&mut self) {
        for job in self.router.take_unattended(ABANDONED_AFTER) {
            let Some(user) = self.engine.job(job).map(|job| job.request.owner.clone()) else {
                continue;
            };
            let owner = Caller { user, is_operator: false, started_cluster: false };
            _ = self.engine.control(&owner, &job.into(), &Action::HangUp, self.now);
        }
    }
}
