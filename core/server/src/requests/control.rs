//! Acting on jobs, and waiting for them.

use capstan_api::v1::{
    self,
    control_request::{Action as Asked, Reach},
    kill::Way,
    pausing::Only,
};
use capstan_engine::{Action, Caller, RequestError};
use capstan_model::{EndCause, Exit, Job, JobId, JobRef, JobSelector, Record, StateCounts};
use tokio::sync::oneshot;
use tonic::Status;

use super::{
    Client,
    budget::{Item, SLOW_COMPARISON},
    filter::Filter,
    invalid, known_signal,
    lookups::Lookups,
    refused,
};
use crate::controller::Controller;

/// A value that a later release has added must not be taken for the default.
fn known<T: TryFrom<i32>>(value: i32) -> Result<T, Status> {
    T::try_from(value)
        .map_err(|_| invalid(format!("this release does not know the choice {value}")))
}

fn pausing(v1::Pausing { only, as_owner }: v1::Pausing, stops: bool) -> Result<Action, Status> {
    Ok(match known(only)? {
        Only::Waiting if stops && as_owner => Action::HoldAsOwner,
        _ if as_owner => return Err(invalid("`as_owner` is only for holding a job that waits")),
        Only::Any if stops => Action::Stop,
        Only::Any => Action::Resume,
        Only::Waiting => Action::Hold(stops),
        Only::Started => Action::Suspend(stops),
    })
}

impl Controller {
    pub(crate) fn control(
        &mut self,
        Client { caller, .. }: &Client,
        request: v1::ControlRequest,
    ) -> Result<v1::ControlReply, Status> {
        let (mut lookups, request_bytes) =
            (Lookups::default(), request.action.as_ref().map_or(0, Asked::encoded_len));
        let action = match request.action.ok_or_else(|| invalid("no action was given"))? {
            Asked::Kill(kill) => match known(kill.way)? {
                Way::Usual => Action::Kill { hurried: false },
                Way::Hurried => Action::Kill { hurried: true },
                Way::Remove => Action::Remove,
                Way::AsDone => Action::Dismiss,
            },
            Asked::Signal(signal) => {
                Action::Signal(known_signal(signal.number)?, signal.recipients().into())
            }
            Asked::Stop(which) => pausing(which, true)?,
            Asked::Resume(which) => pausing(which, false)?,
            Asked::Requeue(v1::Requeue { held, only_requeueable }) => {
                Action::Requeue { held, only_requeueable }
            }
            Asked::Move(v1::Move { from_top, position }) => {
                Action::Move { from_top, position: position as usize }
            }
            Asked::Modify(options) => {
                Action::Modify(Box::new(self.changes(caller, options, &mut lookups)?))
            }
        };
        if matches!(&action, Action::Modify(changes) if changes.name.is_some()) {
            self.names = Default::default();
        }
        let filter = self.filter(caller, request.filter, &mut lookups.budget)?;
        let (mut selectors, reach) = (filter.selectors.clone(), known::<Reach>(request.reach)?);
        if selectors.is_empty() && reach != Reach::Selected {
            selectors = self.matching(caller, &filter);
            let newest = selectors.last().map(|selector| selector.id);
            selectors.retain(|selector| reach == Reach::All || Some(selector.id) == newest);
        }
        let act = |selector: JobSelector| {
            let result = self
                .count_cost(&selector, &action, request_bytes, &mut lookups)
                .and_then(|()| self.act(caller, &filter, &selector, &action, &mut lookups));
            v1::Controlled {
                selector: selector.to_string(),
                refusal: result.err().map(super::refusal),
            }
        };
        Ok(v1::ControlReply { results: selectors.into_iter().map(act).collect() })
    }

    /// The caller's to control, among the jobs that a filter finds. An array is taken whole if it can be.
    fn matching(&self, caller: &Caller, filter: &Filter) -> Vec<JobSelector> {
        let jobs: Vec<_> = self.engine.live_jobs(None).collect();
        let is_wanted = |job: &&&Job| {
            filter.admits(job) && caller.may_control(self.engine.config(), &job.request.owner)
        };
        let selector = |parts: &[&Job]| {
            let wanted: Vec<_> = parts.iter().filter(is_wanted).collect();
            let indices = || {
                wanted
                    .iter()
                    .flat_map(|job| job.references())
                    .filter_map(|job| job.index)
                    .collect::<Vec<_>>()
                    .into()
            };
            Some(JobSelector {
                id: wanted.first()?.reference.id,
                indices: (wanted.len() < parts.len()).then(indices),
            })
        };
        jobs.chunk_by(|a, b| a.reference.id == b.reference.id).filter_map(selector).collect()
    }

    /// Counts what an action of this size comes to for one selector.
    fn count_cost(
        &self,
        selector: &JobSelector,
        action: &Action,
        action_bytes: usize,
        lookups: &mut Lookups,
    ) -> Result<(), Status> {
        lookups.budget.spend(Item::Comparisons, 0)?;
        let parts = || self.engine.candidates(selector);
        lookups.budget.spend(Item::Comparisons, parts().map(|job| 1 + job.rest.runs()).sum())?;
        let selected = || parts().filter(|job| job.selected(selector).is_some());
        match action {
            // Each move sorts its queue. The last is let through, so that one always works.
            Action::Move { .. } => {
                let sorts = self.engine.live_jobs(None).count() * selected().count();
                _ = lookups.budget.spend(Item::Comparisons, sorts * SLOW_COMPARISON);
                Ok(())
            }
            // Each job gets a copy of what is changed.
            Action::Modify(changes) => {
                let (copies, targets) = (selected().count(), changes.history.len());
                lookups.budget.spend(Item::SharedBytes, action_bytes * copies)?;
                lookups.budget.spend(Item::Jobs, targets.saturating_sub(1) * copies)?;
                for job in selected() {
                    let Some(hosts) = &changes.hosts else { break };
                    lookups.count_class(self.engine.config(), &[], &job.request, hosts)?;
                }
                Ok(())
            }
            _ => Ok(()),
        }
    }

    fn act(
        &mut self,
        caller: &Caller,
        filter: &Filter,
        selector: &JobSelector,
        action: &Action,
        lookups: &mut Lookups,
    ) -> Result<(), Status> {
        let is_hidden = |job: &Job| !caller.may_see(self.engine.config(), &job.request.owner);
        if self.engine.live_jobs(Some(selector.id)).next().is_some_and(|job| !is_hidden(job))
            && !self.engine.live_jobs(Some(selector.id)).any(|job| filter.admits(job))
        {
            return Err(Status::not_found(format!(
                "Job <{selector}> does not match the other options"
            )));
        }
        let not_found = match self.engine.control(caller, selector, action, self.now) {
            Err(not_found @ RequestError::NoSuchJob(_)) => not_found,
            result => {
                lookups.note_change(selector.id);
                return result.map_err(refused);
            }
        };
        let ended = lookups.ended_of(self, selector.id)?;
        let parts: Vec<_> = ended
            .iter()
            .filter_map(|job| job.selected(selector))
            .filter(|(job, _)| filter.admits(job))
            .collect();
        match action {
            _ if parts.is_empty() => Err(refused(not_found)),
            Action::Requeue { held, only_requeueable } => parts.into_iter().try_for_each(|(job, others)| {
                lookups.note_change(selector.id);
                let targets = job.spec.after.iter().flat_map(|after| after.targets()).copied();
                let history = self.store(|store| store.history(targets))?;
                let is_purged = |(target, ended): &(&JobRef, &StateCounts)| {
                    **ended == StateCounts::default() && self.engine.live_jobs(Some(target.id)).next().is_none()
                };
                if let Some((target, _)) = history.iter().find(is_purged).filter(|_| job.attempts == 0) {
                    return Err(invalid(format!(
                        "Job <{selector}> depends on job {target}, which has left the history; submit it anew"
                    )));
                }
                self.engine.revive(caller, job, *held, *only_requeueable, history, self.now).map_err(refused)?;
                others.map_or(Ok(()), |others| self.store(|store| store.put(&Record::Job(others))))
            }),
            _ => Err(Status::failed_precondition(format!("Job <{selector}>: Job has already finished"))),
        }
    }

    /// How a submission ended, or else something to wait on before asking again.
    pub(crate) fn verdict(
        &mut self,
        client: &Client,
        id: JobId,
    ) -> Result<Result<v1::WaitReply, oneshot::Receiver<()>>, Status> {
        let config = self.engine.config().clone();
        let is_visible = |job: &Job| client.caller.may_see(&config, &job.request.owner);
        if self.engine.live_jobs(Some(id)).next().is_some_and(is_visible) {
            let ((sender, receiver), waiters) =
                (oneshot::channel(), self.waiters.entry(id).or_default());
            waiters.retain(|waiter| !waiter.is_closed());
            waiters.push(sender);
            return Ok(Err(receiver));
        }
        let ended = self.store(|store| store.ended_of(id))?;
        if !ended.first().is_some_and(is_visible) {
            return Err(Status::not_found(format!("Job <{id}> is not found")));
        }
        let failure = ended.iter().filter_map(Job::end).find(|end| !end.is_success());
        Ok(Ok(failure.map_or_else(v1::WaitReply::default, |end| v1::WaitReply {
            exit_code: end.exit.map(Exit::code).filter(|code| *code != 0).unwrap_or(1),
            reason: (end.cause != EndCause::Finished).then(|| end.to_string()),
        })))
    }
}
