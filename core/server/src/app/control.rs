//! Acts on jobs: kills, signals, stops, resumes, requeues, moves and modifies them.

use capstan_api::{
    peer::Peer,
    v1::{
        self,
        control_request::{Action as Requested, Reach},
        kill::Way,
        pausing::Only,
    },
};
use capstan_engine::{Action, Caller, Engine, History, RequestError};
use capstan_model::{Job, JobRef, JobSelector, Record, StateCounts};

use super::{
    App, RequestId,
    request::{Filter, Item, JobNames, Lookups, SLOW_COMPARISON, known_signal, parse_options},
};
use crate::{
    error::{OperationError, Result},
    txn::{Transaction, View},
};

/// Applies one action to the jobs that a request selects. A selector that is refused does not affect
/// the others.
pub(crate) async fn control(
    app: &App,
    caller: Peer,
    request_id: Option<RequestId>,
    request: v1::ControlRequest,
) -> Result<v1::ControlReply> {
    let job_names = app.job_names.clone();
    app.write_once(caller, "control", request_id, move |txn, client| {
        let caller = &client.caller;
        let Some(requested) = request.action else {
            return Err(OperationError::invalid("no action was given"));
        };
        let mut lookups = Lookups::default();
        let action_bytes = requested.encoded_len();
        let action = parse_action(txn, caller, requested, &job_names, &mut lookups)?;
        if matches!(&action, Action::Modify(changes) if changes.name.is_some()) {
            job_names.clear();
        }
        let filter = Filter::resolve(txn, caller, request.filter, &mut lookups.budget)?;
        let mut results = Vec::new();
        for selector in selectors(txn.engine(), caller, &filter, known(request.reach)?) {
            let result = charge(txn.engine(), &selector, &action, action_bytes, &mut lookups)
                .and_then(|()| act(txn, caller, &filter, &selector, &action, &mut lookups));
            let refusal = result.err().map(Into::into);
            results.push(v1::Controlled { selector: selector.to_string(), refusal });
        }
        Ok(v1::ControlReply { results })
    })
    .await
}

/// Reads an enum of the API. A value that a later release has added must not be taken for the default.
fn known<T: TryFrom<i32>>(value: i32) -> Result<T> {
    T::try_from(value).map_err(|_| {
        OperationError::invalid(format!("this release does not know the choice {value}"))
    })
}

/// The action for a request to stop jobs or, if `stops` is false, to resume them.
fn pausing(v1::Pausing { only, as_owner }: v1::Pausing, stops: bool) -> Result<Action> {
    Ok(match known(only)? {
        Only::Waiting if stops && as_owner => Action::HoldAsOwner,
        _ if as_owner => {
            return Err(OperationError::invalid("`as_owner` is only for holding a job that waits"));
        }
        Only::Any if stops => Action::Stop,
        Only::Any => Action::Resume,
        Only::Waiting => Action::Hold(stops),
        Only::Started => Action::Suspend(stops),
    })
}

fn parse_action(
    view: &mut View,
    caller: &Caller,
    requested: Requested,
    job_names: &JobNames,
    lookups: &mut Lookups,
) -> Result<Action> {
    Ok(match requested {
        Requested::Kill(kill) => match known(kill.way)? {
            Way::Usual => Action::Kill { hurried: false },
            Way::Hurried => Action::Kill { hurried: true },
            Way::Remove => Action::Remove,
            Way::AsDone => Action::Dismiss,
        },
        Requested::Signal(signal) => {
            Action::Signal(known_signal(signal.number)?, signal.recipients().into())
        }
        Requested::Stop(which) => pausing(which, true)?,
        Requested::Resume(which) => pausing(which, false)?,
        Requested::Requeue(v1::Requeue { held, only_requeueable }) => {
            Action::Requeue { held, only_requeueable }
        }
        Requested::Move(v1::Move { from_top, position }) => {
            Action::Move { from_top, position: position as usize }
        }
        Requested::Modify(options) => {
            Action::Modify(Box::new(parse_options(view, caller, options, job_names, lookups)?))
        }
    })
}

/// The selectors to act on. If the request has none of its own, `reach` says whether the action is for
/// all of the jobs that the filter finds, or for the newest.
fn selectors(engine: &Engine, caller: &Caller, filter: &Filter, reach: Reach) -> Vec<JobSelector> {
    if !filter.selectors().is_empty() || reach == Reach::Selected {
        return filter.selectors().to_vec();
    }
    let mut found = matching(engine, caller, filter);
    if reach == Reach::All { found } else { Vec::from_iter(found.pop()) }
}

/// A selector for each submission with jobs that the filter finds and the caller may control. An array
/// whose active elements are all wanted is selected whole.
fn matching(engine: &Engine, caller: &Caller, filter: &Filter) -> Vec<JobSelector> {
    let is_wanted =
        |job: &&Job| filter.admits(job) && caller.may_control(engine.config(), &job.request.owner);
    let active: Vec<_> = engine.active_jobs(None).collect();
    let mut selectors = Vec::new();
    for submission in active.chunk_by(|a, b| a.reference.id == b.reference.id) {
        let wanted: Vec<_> = submission.iter().copied().filter(is_wanted).collect();
        let Some(first) = wanted.first() else { continue };
        let mut indices = None;
        if wanted.len() < submission.len() {
            let elements = wanted.iter().flat_map(|job| job.references());
            indices = Some(elements.filter_map(|job| job.index).collect::<Vec<_>>().into());
        }
        selectors.push(JobSelector { id: first.reference.id, indices });
    }
    selectors
}

/// Charges the request's budget for applying an action, of `action_bytes` in size, to one selector.
fn charge(
    engine: &Engine,
    selector: &JobSelector,
    action: &Action,
    action_bytes: usize,
    lookups: &mut Lookups,
) -> Result<()> {
    lookups.budget.spend(Item::Comparisons, 0)?;
    let comparisons = engine.candidates(selector).map(|job| 1 + job.rest.runs()).sum();
    lookups.budget.spend(Item::Comparisons, comparisons)?;
    let selected = || engine.candidates(selector).filter(|job| job.selected(selector).is_some());
    match action {
        // Each move sorts its queue. The move that passes the limit is still made, so that a single
        // move works on a cluster of any size.
        Action::Move { .. } => {
            let sorted = engine.active_jobs(None).count() * selected().count();
            _ = lookups.budget.spend(Item::Comparisons, sorted * SLOW_COMPARISON);
        }
        // Each job gets a copy of what is changed.
        Action::Modify(changes) => {
            let copies = selected().count();
            lookups.budget.spend(Item::SharedBytes, action_bytes * copies)?;
            lookups
                .budget
                .spend(Item::Jobs, changes.history.counts.len().saturating_sub(1) * copies)?;
            if let Some(hosts) = &changes.hosts {
                for job in selected() {
                    lookups.count_class(engine.config(), &[], &job.request, hosts)?;
                }
            }
        }
        _ => {}
    }
    Ok(())
}

/// Whether the caller can see a submission's active jobs, but the filter admits none of them.
fn is_filtered_out(
    engine: &Engine,
    caller: &Caller,
    filter: &Filter,
    selector: &JobSelector,
) -> bool {
    let active = || engine.active_jobs(Some(selector.id));
    let is_visible = |job: &Job| caller.may_see(engine.config(), &job.request.owner);
    active().next().is_some_and(is_visible) && !active().any(|job| filter.admits(job))
}

fn act(
    txn: &mut Transaction,
    caller: &Caller,
    filter: &Filter,
    selector: &JobSelector,
    action: &Action,
    lookups: &mut Lookups,
) -> Result<()> {
    if is_filtered_out(txn.engine(), caller, filter, selector) {
        return Err(OperationError::FilteredOut(selector.to_string()));
    }
    let now = txn.now();
    let not_found = match txn.engine_mut().control(caller, selector, action, now) {
        Err(not_found @ RequestError::NoSuchJob(_)) => not_found,
        result => {
            lookups.note_change(selector.id);
            return Ok(result?);
        }
    };
    // The engine has only active jobs. The selector may still name jobs that have ended.
    let ended = lookups.ended(txn, selector)?;
    let selected = ended.iter().filter_map(|job| job.selected(selector));
    let parts: Vec<_> = selected.filter(|(job, _)| filter.admits(job)).collect();
    if parts.is_empty() {
        return Err(not_found.into());
    }
    let Action::Requeue { held, only_requeueable } = *action else {
        return Err(OperationError::AlreadyFinished(selector.to_string()));
    };
    lookups.note_change(selector.id);
    for (job, unselected) in parts {
        let history = dependency_history(txn, selector, &job, lookups)?;
        txn.engine_mut().revive(caller, job, held, only_requeueable, history, now)?;
        // A record can stand for many elements, and those that were not selected stay ended.
        if let Some(unselected) = unselected {
            txn.write_store(|store| store.put(&Record::Job(unselected)))?;
        }
    }
    Ok(())
}

/// How the jobs that an ended job depends on have ended. A job that never started cannot be requeued
/// once any of those jobs has been purged, since its dependency could no longer be judged.
fn dependency_history(
    view: &mut View,
    selector: &JobSelector,
    job: &Job,
    lookups: &mut Lookups,
) -> Result<History> {
    let mut history = History::default();
    if job.has_ever_started() {
        return Ok(history);
    }
    let Some(dependency) = &job.spec.dependency else { return Ok(history) };
    let mut ended_parts = view.read_store(|store| store.history(dependency.unpaired_targets()))?;
    history.counts = ended_parts.clone();
    for id in dependency.paired_arrays() {
        let elements = lookups.ended_elements(view, id)?;
        let first = job.reference.index.and_then(|index| elements.get(index));
        ended_parts.insert(JobRef { id, index: job.reference.index }, first.unwrap_or_default());
        history.elements.insert(id, elements);
    }
    for (target, ended) in &ended_parts {
        let is_purged = *ended == StateCounts::default()
            && view.engine().active_jobs(Some(target.id)).next().is_none();
        if is_purged {
            return Err(OperationError::invalid(format!(
                "Job <{selector}> depends on job {target}, which has left the history; submit it anew"
            )));
        }
    }
    Ok(history)
}
