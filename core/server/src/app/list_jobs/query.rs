//! Decides which jobs a listing's request is for.

use std::collections::BTreeSet;

use capstan_api::{from_seconds, v1};
use capstan_engine::{Caller, JobView};
use capstan_model::{Job, JobState, Owner, Timestamp};
use capstan_store::{EndFilter, Store};

use crate::{
    app::{
        job_info::ended_view,
        request::{Budget, Filter, recent_since},
    },
    error::Result,
    txn::View,
};

/// What a listing's caller asked for.
pub(super) struct Query {
    pub(super) caller: Caller,
    pub(super) filter: Filter,
    /// The request, without the parts that the other fields have taken.
    pub(super) request: v1::ListJobsRequest,
    users: BTreeSet<String>,
    accounts: BTreeSet<String>,
    states: BTreeSet<String>,
    /// The earliest end of a job that is listed. Selectors find their jobs however old they are.
    since: Timestamp,
    submitted_until: Option<Timestamp>,
}

/// Whether a list lets a value pass. An empty list lets every value pass.
fn has(list: &BTreeSet<String>, value: &str) -> bool {
    list.is_empty() || list.contains(value)
}

impl Query {
    pub(super) fn resolve(
        view: &mut View,
        caller: Caller,
        mut request: v1::ListJobsRequest,
        budget: &mut Budget,
    ) -> Result<Self> {
        let filter = Filter::resolve(view, &caller, request.filter.take(), budget)?;
        let mut since = Timestamp(0);
        if filter.selectors().is_empty() {
            since = request.ended_since.map_or(recent_since(view), from_seconds);
        }
        Ok(Self {
            caller,
            filter,
            users: request.users.drain(..).collect(),
            accounts: request.accounts.drain(..).collect(),
            states: request.states.drain(..).collect(),
            since,
            submitted_until: request.submitted_until.map(from_seconds),
            request,
        })
    }

    pub(super) fn wants_details(&self) -> bool {
        self.request.details || self.request.why
    }

    /// Whether a job has earlier attempts that are to be read.
    pub(super) fn wants_attempts_of(&self, job: &Job) -> bool {
        (self.request.earlier_attempts || self.request.any_attempt) && job.earlier_attempts() > 0
    }

    /// Whether all active jobs come before the jobs from the store, rather than among them.
    pub(super) fn lists_active_first(&self) -> bool {
        self.filter.selectors().is_empty() && !self.request.by_id
    }

    /// Whether any of the states that are asked for is one of an ended job.
    pub(super) fn wants_ended_states(&self) -> bool {
        self.wants_state(JobState::Done) || self.wants_state(JobState::Exit)
    }

    fn wants_state(&self, state: JobState) -> bool {
        has(&self.states, state.name())
    }

    fn wants_owner(&self, owner: &Owner) -> bool {
        has(&self.users, &owner.name) || self.users.contains(&owner.uid.to_string())
    }

    /// Whether a job meets the conditions that its record alone decides. A started job's state
    /// depends on its hosts too.
    pub(super) fn may_want(&self, job: &Job) -> bool {
        (job.run().is_some() || self.wants_state(job.state()))
            && self.filter.admits(job)
            && self.wants_owner(&job.request.owner)
            && has(&self.accounts, &job.request.account)
            && self.submitted_until.is_none_or(|until| job.spec.submitted <= until)
            && job.end().is_none_or(|end| {
                end.at >= self.since && !(self.request.without_completed && end.is_completed())
            })
    }

    /// Whether a job is to be listed, for its own sake or for that of an earlier attempt.
    pub(super) fn wants(&self, job: &JobView, earlier: &[Job]) -> bool {
        let is_wanted = |view: &JobView| self.may_want(&view.job) && self.wants_state(view.state);
        let is_wanted_attempt = |attempt: &Job| is_wanted(&ended_view(attempt.clone()));
        is_wanted(job) || (self.request.any_attempt && earlier.iter().any(is_wanted_attempt))
    }

    /// The conditions that the store's indexes can apply. They pass every end that is wanted.
    pub(super) fn end_filter(&self, store: &Store) -> capstan_store::Result<EndFilter> {
        let mut uids = None;
        if self.filter.is_for_caller() {
            uids = Some([self.caller.user.uid].into());
        } else if !self.filter.is_for_everyone() || !self.users.is_empty() {
            let mut owners = store.owners()?;
            owners.retain(|owner| self.filter.admits_owner(owner) && self.wants_owner(owner));
            uids = Some(owners.iter().map(|owner| owner.uid).collect());
        }
        Ok(EndFilter {
            since: self.since,
            submitted_until: self.submitted_until,
            uids,
            accounts: (!self.accounts.is_empty()).then(|| self.accounts.clone()),
            skips_completed: !self.wants_state(JobState::Done) || self.request.without_completed,
        })
    }
}
