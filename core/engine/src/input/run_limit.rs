//! What a change of a job may do to its run limit.

use std::{sync::Arc, time::Duration};

use capstan_config::RunLimit;
use capstan_model::{Job, Run, format_duration};

use super::{Caller, Changes};
use crate::{Engine, state::ResolvedRequest};

const NO_RAISE: &str = "only an administrator may raise a job's run limit on this cluster";

/// A limit as a length, so that no limit is longer than any.
fn length(limit: Option<Duration>) -> Duration {
    limit.unwrap_or(RunLimit::NONE)
}

impl Engine {
    /// Where the site forbids raises, refuses an owner's raise of a waiting job's limit, and keeps the
    /// job from taking a new queue's longer default.
    pub(super) fn limit_waiting(
        &self,
        caller: &Caller,
        job: &mut Job,
        changes: &Changes,
        old: &ResolvedRequest,
        new: &ResolvedRequest,
    ) -> Result<(), String> {
        let may_raise =
            self.config.general.owners_raise_run_limits || caller.is_administrator(&self.config);
        if may_raise || length(new.run_limit) <= length(old.run_limit) {
            return Ok(());
        } else if changes.run_limit.is_some() {
            return Err(NO_RAISE.into());
        }
        Arc::make_mut(&mut job.request).run_limit = old.run_limit;
        Ok(())
    }

    /// The limit of a running job after a change, and the longest that its owner may give it from then on.
    ///
    /// A job is given its place by the queue that it starts in, so no later switch lifts that queue's
    /// maximum. An owner who asks for more is refused, and a new queue's longer default is cut short.
    pub(super) fn running_limit(
        &self,
        caller: &Caller,
        run: &Run,
        changes: &Changes,
        old: &ResolvedRequest,
        new: &ResolvedRequest,
    ) -> Result<(Option<Duration>, Duration), String> {
        let of_queue = || length(old.queue_time_limit).min(length(old.quota.max_wall()));
        let owners_max = run.owners_max_limit.unwrap_or_else(of_queue);
        let is_asked_for = changes.run_limit.is_some();
        if !is_asked_for && new.request.queue == old.request.queue {
            return Ok((run.limits.run, owners_max));
        }
        let (present, wanted) = (length(run.limits.run), length(new.run_limit));
        if caller.is_administrator(&self.config) {
            // A limit that an administrator has lowered is not the owner's to raise again.
            let is_cut = wanted < present && caller.user.uid != new.request.owner.uid;
            return Ok((new.run_limit, if is_cut { wanted.min(owners_max) } else { owners_max }));
        }
        let may_raise = self.config.general.owners_raise_run_limits;
        // Where jobs over a queue's maximum are not refused, nothing else keeps a running one within it.
        let ceiling = owners_max.min(length(new.queue_time_limit));
        let most = if may_raise { ceiling.max(present) } else { present };
        if wanted <= most {
            Ok((new.run_limit, owners_max))
        } else if !is_asked_for {
            Ok((Some(most), owners_max))
        } else if may_raise {
            Err(format!(
                "only an administrator may raise its run limit past {}; the queue that it started in, its present one or an administrator has set that",
                format_duration(most)
            ))
        } else {
            Err(NO_RAISE.into())
        }
    }
}
