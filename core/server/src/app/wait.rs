//! Waits for a submission to end, as `csub -K` does.

use capstan_api::{peer::Peer, v1};
use capstan_engine::{Caller, RequestError};
use capstan_model::{EndCause, Exit, Job, JobId, JobSelector, JobState};
use tokio::sync::oneshot;

use super::App;
use crate::{error::Result, notify::JobWaiters, txn::View};

enum Progress {
    Ended(v1::WaitReply),
    /// The submission has active jobs, and this signal comes when the last has ended.
    Active(oneshot::Receiver<()>),
}

/// Returns how a submission ended, once all of its jobs have.
pub(crate) async fn wait(
    app: &App,
    caller: Peer,
    request: v1::WaitRequest,
) -> Result<v1::WaitReply> {
    let id = JobId(request.id);
    // The caller is authenticated only once, since their host's certificate may expire before the job ends.
    let caller = app.read_as(caller, |_, client| Ok(client.caller.clone())).await?;
    loop {
        let caller = caller.clone();
        let waiters = app.waiters.clone();
        match app.core.read(move |view| progress(view, &caller, id, &waiters)).await? {
            Progress::Ended(reply) => return Ok(reply),
            Progress::Active(ended) => _ = ended.await,
        }
    }
}

/// The ended jobs are read on the core too, or a requeue could come between the two looks.
fn progress(view: &mut View, caller: &Caller, id: JobId, waiters: &JobWaiters) -> Result<Progress> {
    let config = view.config().clone();
    let is_visible = |job: &Job| caller.may_see(&config, &job.request.owner);
    if view.engine().active_jobs(Some(id)).next().is_some_and(is_visible) {
        return Ok(Progress::Active(waiters.register(id)));
    }
    let submission = JobSelector { id, indices: None };
    let first = view.read_store(|store| store.find_ended(&submission, |_| true))?;
    if !first.as_ref().is_some_and(is_visible) {
        return Err(RequestError::NoSuchJob(id.to_string()).into());
    }
    let has_failed = |job: &Job| job.state() == JobState::Exit;
    let failed = view.read_store(|store| store.find_ended(&submission, has_failed))?;
    let Some(failure) = failed.as_ref().and_then(Job::end) else {
        return Ok(Progress::Ended(v1::WaitReply::default()));
    };
    Ok(Progress::Ended(v1::WaitReply {
        exit_code: failure.exit.map(Exit::code).filter(|code| *code != 0).unwrap_or(1),
        reason: (failure.cause != EndCause::Finished).then(|| failure.to_string()),
    }))
}
