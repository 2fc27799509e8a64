//! What a change to a job may do to its run limit.

use std::{sync::Arc, time::Duration};

use capstan_config::{Config, RunLimit};
use capstan_model::{Job, Run, format_duration};

use super::{Caller, Changes};
use crate::cluster::ResolvedRequest;

const NO_RAISE: &str = "only an administrator may raise a job's run limit on this cluster";

/// A limit as a length that can be compared. Having no limit is longer than having any.
fn length(limit: Option<Duration>) -> Duration {
    limit.unwrap_or(RunLimit::NONE)
}

/// Where the site forbids raises, refuses an owner's raise of a pending job's limit, and keeps the
/// job from taking a new queue's longer default.
pub(super) fn restrict_pending(
    config: &Config,
    caller: &Caller,
    job: &mut Job,
    changes: &Changes,
    old: &ResolvedRequest,
    new: &ResolvedRequest,
) -> Result<(), String> {
    let may_raise = config.general.owners_raise_run_limits || caller.is_administrator(config);
    if may_raise || length(new.run_limit) <= length(old.run_limit) {
        return Ok(());
    }
    if changes.run_limit.is_some() {
        return Err(NO_RAISE.into());
    }
    Arc::make_mut(&mut job.request).run_limit = old.run_limit;
    Ok(())
}

/// A running job's run limit after a change.
pub(super) struct NewRunLimit {
    pub(super) run_limit: Option<Duration>,
    /// The longest limit that the job's owner may give it from then on.
    pub(super) owners_max: Duration,
}

/// Works out a running job's new run limit.
///
/// A job owes its start to the queue that it started in, so no later switch lifts that queue's
/// maximum. An owner who asks for more is refused, and a new queue's longer default is cut short.
pub(super) fn of_running(
    config: &Config,
    caller: &Caller,
    run: &Run,
    changes: &Changes,
    old: &ResolvedRequest,
    new: &ResolvedRequest,
) -> Result<NewRunLimit, String> {
    let max_at_start = length(old.queue_max_run_limit).min(length(old.accounting.max_wall()));
    let owners_max = run.owners_max_limit.unwrap_or(max_at_start);
    let is_asked_for = changes.run_limit.is_some();
    if !is_asked_for && new.asked.queue == old.asked.queue {
        return Ok(NewRunLimit { run_limit: run.limits.run, owners_max });
    }
    let present = length(run.limits.run);
    let wanted = length(new.run_limit);
    if caller.is_administrator(config) {
        // A limit that an administrator has lowered is not the owner's to raise again.
        let is_cut = wanted < present && caller.user.uid != new.asked.owner.uid;
        let owners_max = if is_cut { wanted.min(owners_max) } else { owners_max };
        return Ok(NewRunLimit { run_limit: new.run_limit, owners_max });
    }
    let may_raise = config.general.owners_raise_run_limits;
    // Where jobs over a queue's maximum are not refused, nothing else keeps a running one within it.
    let ceiling = owners_max.min(length(new.queue_max_run_limit));
    let allowed = if may_raise { ceiling.max(present) } else { present };
    if wanted <= allowed {
        Ok(NewRunLimit { run_limit: new.run_limit, owners_max })
    } else if !is_asked_for {
        Ok(NewRunLimit { run_limit: Some(allowed), owners_max })
    } else if may_raise {
        Err(format!(
            "only an administrator may raise its run limit past {}; \
             the queue that it started in, its present one or an administrator has set that",
            format_duration(allowed)
        ))
    } else {
        Err(NO_RAISE.into())
    }
}
