//! Who held or suspended a job, and so who may let it go on.

use std::sync::Arc;

use capstan_config::Config;
use capstan_model::{Authority, Hold, Job};

use super::{Action, Caller};

/// Linux's number for SIGCONT, which would wake a suspended job on a host that has no cgroups.
const SIGCONT: i32 = 18;

/// The least authority that can lift a job's hold.
fn authority_needed(job: &Job) -> Authority {
    match job.spec.hold.as_deref() {
        Some(Hold::Administrator { authority, .. }) => *authority,
        Some(Hold::FailedStarts(_)) | None => Authority::Owner,
    }
}

pub(super) fn may_lift(caller: &Caller, job: &Job, config: &Config) -> bool {
    caller.authority_over(config, &job.request.owner) >= Some(authority_needed(job))
}

/// Refuses an action that would get round an administrator's hold. A requeue would, since the job
/// then starts afresh.
pub(super) fn check(
    caller: &Caller,
    job: &Job,
    action: &Action,
    config: &Config,
) -> Result<(), String> {
    let Some(Hold::Administrator { name, .. }) = job.spec.hold.as_deref() else { return Ok(()) };
    let lifts_hold = matches!(
        action,
        Action::Resume
            | Action::Hold(false)
            | Action::Suspend(false)
            | Action::HoldAsOwner
            | Action::Requeue { .. }
            | Action::Signal(SIGCONT, _)
    );
    if !lifts_hold || may_lift(caller, job, config) {
        return Ok(());
    }
    let state = if job.run().is_some() { "suspended" } else { "held" };
    Err(format!("it was {state} by {name}, and only an administrator can undo that"))
}

/// Records that the caller has stopped the job, and returns whether that makes its hold stronger.
/// Administrators stop their own jobs as any owner does.
pub(super) fn record(caller: &Caller, job: &mut Job, config: &Config) -> bool {
    let owner = &job.request.owner;
    let authority = caller.authority_over(config, owner).unwrap_or(Authority::Owner);
    if caller.user.uid == owner.uid || authority <= authority_needed(job) {
        return false;
    }
    let hold = Hold::Administrator { name: caller.user.name.clone(), authority };
    Arc::make_mut(&mut job.spec).hold = Some(Box::new(hold));
    true
}

/// Forgets who stopped the job, and returns whether anyone but its owner had.
pub(super) fn lift(job: &mut Job) -> bool {
    if job.spec.hold.is_none() {
        return false;
    }
    Arc::make_mut(&mut job.spec).hold = None;
    true
}
