//! Kills, signals, holds, suspends, resumes, requeues, moves and changes jobs.
//!
//! Killing, holding, suspending or requeueing a job that is in that state already is no error.

use std::time::Duration;

use capstan_model::{
    EndCause, Job, JobEvent, JobRef, JobSelector, Phase, Recipients, StopCause, Timestamp,
    UserAction,
};

use super::{Approved, Caller, Changes, RequestError, endings, holds, modify, position};
use crate::{
    cluster::{Cluster, History, Transition},
    outbox::{Order, Outbox},
    policy::Policies,
    scheduler::Scheduler,
};

/// The most ranges of indices into which actions may cut an array. Every range is kept in memory,
/// and is stored again at each change to the array.
const MAX_RANGES: usize = 100_000;
/// An array that is at that limit can still gain this many ranges in one action, so that its owner
/// can kill a few elements.
const FEW_RANGES: usize = 10;

/// Something to do to jobs.
#[derive(Debug, Clone)]
pub enum Action {
    /// End the jobs with INT, TERM and KILL.
    Kill {
        /// Whether to skip INT and TERM.
        hurried: bool,
    },
    /// End the jobs as `Kill` does, and count those that were running as done.
    Dismiss,
    /// Kill the jobs, and free their resources without waiting to hear from their hosts.
    Remove,
    /// End interactive jobs whose terminal has gone.
    HangUp,
    /// Send this signal to the jobs.
    Signal(i32, Recipients),
    /// Hold the jobs that are pending, and suspend those that are running.
    Stop,
    /// Undo `Stop`.
    Resume,
    /// Hold the jobs, or with `false` release them. A running job cannot be held.
    Hold(bool),
    /// Hold the jobs so that their owners can release them, whoever the caller is.
    HoldAsOwner,
    /// Suspend the jobs, or with `false` resume them. This is refused for a job that has not started.
    Suspend(bool),
    /// End the jobs' runs, and put the jobs back in their queues.
    Requeue {
        /// Whether the jobs go back held.
        held: bool,
        /// Whether to refuse a job that may not be requeued when it is preempted.
        only_requeueable: bool,
    },
    /// Move the jobs among the caller's pending jobs, or among all for an administrator.
    Move {
        /// Whether the position counts from the first job, rather than from the last.
        from_top: bool,
        /// The position, counted from 1.
        position: usize,
    },
    /// Change what the jobs asked for.
    Modify(Box<Changes>),
}

/// What an action may read and use. The scheduler and the policies are there to sort jobs for a move.
pub(crate) struct Context<'a> {
    pub(crate) cluster: &'a Cluster,
    pub(crate) scheduler: &'a mut Scheduler,
    pub(crate) policies: &'a mut Policies,
    pub(crate) caller: &'a Caller,
    pub(crate) now: Timestamp,
    /// The action's own outbox, which starts empty and is dropped if the action is refused.
    pub(crate) outbox: Outbox,
}

/// The part of one job record that a selector names.
pub(crate) struct Selection {
    /// The key of the record.
    record: JobRef,
    /// A copy of the selected job or elements.
    job: Job,
    /// The record's other elements, if it is an array that was selected only in part.
    others: Option<Job>,
}

/// Finds the active jobs that a selector names, and checks that the caller may control them.
pub(crate) fn select(
    cluster: &Cluster,
    caller: &Caller,
    selector: &JobSelector,
) -> Result<Vec<Selection>, RequestError> {
    let mut selections = Vec::new();
    let mut cuts_too_finely = false;
    for record in cluster.jobs().candidates(selector) {
        let Some((job, others)) = record.selected(selector) else { continue };
        let ranges = job.rest.runs() + others.as_ref().map_or(0, |others| others.rest.runs());
        cuts_too_finely |= ranges > MAX_RANGES && ranges > record.rest.runs() + FEW_RANGES;
        selections.push(Selection { record: record.reference, job, others });
    }
    let Some(first) = selections.first() else {
        return Err(RequestError::NoSuchJob(selector.to_string()));
    };
    let owner = &first.job.request.owner;
    caller.must_control(cluster.config(), owner).map_err(|error| error.about(selector))?;
    if cuts_too_finely {
        let why = format!("that would cut its array into more than {MAX_RANGES} ranges");
        return Err(RequestError::Invalid(why).about(selector));
    }
    Ok(selections)
}

/// Acts on one selection. There is no transition if the job's record stays as it is.
pub(crate) fn act(
    mut context: Context<'_>,
    Selection { record, mut job, others }: Selection,
    action: &Action,
) -> Result<Approved, RequestError> {
    holds::check(context.caller, &job, action, context.cluster.config())
        .map_err(RequestError::Denied)?;
    let must_store = change(&mut context, &mut job, action).map_err(RequestError::Invalid)?;
    let Context { cluster, now, mut outbox, .. } = context;
    if !must_store {
        return Ok(Approved { outbox, transition: None });
    }
    if job.run().is_some_and(|run| run.allocations.iter().all(|allocation| allocation.vacated)) {
        // `Remove` has given up on the job's hosts, so no report of theirs will end it.
        let transition = endings::end_attempt(cluster, &mut outbox, job, now, now);
        return Ok(Approved { outbox, transition });
    }
    let history = match action {
        Action::Modify(changes) => changes.history.clone(),
        _ => History::default(),
    };
    let update =
        Transition::Update { replaces: record, job, others: others.map(Box::new), history };
    Ok(Approved { outbox, transition: Some(update) })
}

/// Changes a copy of a job as the action says, and returns whether the copy has to be stored.
fn change(context: &mut Context<'_>, job: &mut Job, action: &Action) -> Result<bool, String> {
    let is_running = job.run().is_some();
    match action {
        Action::Kill { .. } | Action::Dismiss | Action::Remove | Action::HangUp => {
            kill(context, job, action);
            Ok(true)
        }
        Action::Signal(..) | Action::Suspend(_) if !is_running => Err("it has not started".into()),
        // To its owner, a job in a trial run is still waiting.
        Action::Hold(true) | Action::HoldAsOwner if job.is_on_trial() => {
            requeue(context, job, true)?;
            if matches!(action, Action::HoldAsOwner) {
                holds::lift(job);
            }
            Ok(true)
        }
        Action::Hold(true) | Action::HoldAsOwner | Action::Move { .. } if is_running => {
            Err("it has already started".into())
        }
        Action::Signal(signal, recipients) => {
            send_signal(context, job, *signal, *recipients)?;
            Ok(false)
        }
        Action::Suspend(suspended) => Ok(set_suspended(context, job, *suspended)),
        Action::Stop if is_running => Ok(set_suspended(context, job, true)),
        Action::Resume if is_running => Ok(set_suspended(context, job, false)),
        Action::Stop | Action::Hold(true) | Action::HoldAsOwner => Ok(hold(context, job, action)),
        Action::Resume | Action::Hold(false) => Ok(release(context, job)),
        Action::Requeue { held, only_requeueable } => {
            check_requeue(context.cluster, job, *only_requeueable)?;
            requeue(context, job, *held)
        }
        &Action::Move { from_top, position } => {
            if let Some(place) = position::place_for(context, job, from_top, position) {
                job.place = Some(Box::new(place));
            }
            log(context, job, UserAction::Moved { from_top, position });
            Ok(true)
        }
        Action::Modify(changes) => {
            let done = modify::modify(context, job, changes)?;
            log(context, job, done);
            Ok(true)
        }
    }
}

fn log(context: &mut Context<'_>, job: &Job, action: UserAction) {
    let event = JobEvent::ActedOn(context.caller.user.name.clone(), action);
    context.outbox.log(job.reference, context.now, event);
}

fn kill(context: &mut Context<'_>, job: &mut Job, action: &Action) {
    let user = context.caller.user.name.clone();
    let cause = match action {
        Action::HangUp => StopCause::HungUp,
        Action::Dismiss if job.run().is_some() => StopCause::Dismissed(user),
        _ => StopCause::Killed(user),
    };
    let attempt = job.attempt();
    let Phase::Running(run) = &mut job.phase else {
        return job.end_unstarted(EndCause::Stopped(cause), context.now);
    };
    // A kill overrides a requeue that is under way, and keeps the cause of an earlier kill.
    if run.stopping.as_ref().is_none_or(StopCause::requeues) {
        run.stopping = Some(cause);
    }
    run.grace = Duration::ZERO;
    run.hurried |= matches!(action, Action::Kill { hurried: true } | Action::Remove);
    if matches!(action, Action::Remove) {
        for allocation in &mut run.allocations {
            allocation.vacated = true;
            context.outbox.send(&allocation.host, Order::Forget(attempt));
        }
    }
}

/// A signal is not repeated as a desired state is, so it is refused unless every host can get it now.
fn send_signal(
    context: &mut Context<'_>,
    job: &Job,
    signal: i32,
    recipients: Recipients,
) -> Result<(), String> {
    let allocations = job.run().into_iter().flat_map(|run| &run.allocations);
    let hosts: Vec<_> = allocations.filter(|own| !own.vacated).map(|own| &own.host).collect();
    if let Some(down) = hosts.iter().find(|host| !context.cluster.hosts().is_up(host)) {
        return Err(format!("its host {down} is unavailable"));
    }
    for host in hosts {
        context.outbox.send(host, Order::Signal(job.attempt(), signal, recipients));
    }
    log(context, job, UserAction::Signalled(signal));
    Ok(())
}

fn set_suspended(context: &mut Context<'_>, job: &mut Job, suspended: bool) -> bool {
    let Phase::Running(run) = &mut job.phase else { return false };
    let was_suspended = run.suspension.by_user;
    run.suspend(context.now, |why| why.by_user = suspended);
    if suspended {
        let has_new_holder = holds::record(context.caller, job, context.cluster.config());
        if was_suspended && !has_new_holder {
            return false;
        }
        log(context, job, UserAction::Suspended);
    } else {
        if !was_suspended {
            return false;
        }
        holds::lift(job);
        log(context, job, UserAction::Resumed);
    }
    true
}

fn hold(context: &mut Context<'_>, job: &mut Job, action: &Action) -> bool {
    let has_new_holder = match action {
        Action::HoldAsOwner => holds::lift(job),
        _ => holds::record(context.caller, job, context.cluster.config()),
    };
    if job.phase == Phase::Held && !has_new_holder {
        return false;
    }
    job.phase = Phase::Held;
    log(context, job, UserAction::Held);
    true
}

fn release(context: &mut Context<'_>, job: &mut Job) -> bool {
    if job.phase != Phase::Held {
        return false;
    }
    holds::lift(job);
    job.phase = Phase::Pending;
    job.eligible_since = context.now;
    log(context, job, UserAction::Released);
    true
}

pub(super) fn check_requeue(
    cluster: &Cluster,
    job: &Job,
    only_requeueable: bool,
) -> Result<(), String> {
    if job.spec.interactive {
        return Err("an interactive job cannot be requeued".into());
    }
    if only_requeueable && !job.spec.requeue.unwrap_or(cluster.config().general.job_requeue) {
        return Err("it may not be requeued (Requeue=0)".into());
    }
    Ok(())
}

/// Tells a running job to stop. It goes back to its queue when its processes have ended.
fn requeue(context: &Context<'_>, job: &mut Job, held: bool) -> Result<bool, String> {
    let Phase::Running(run) = &mut job.phase else {
        // A pending job that has run before is back in its queue already.
        return if job.attempts > 0 { Ok(false) } else { Err("it has not started".into()) };
    };
    if run.stopping.as_ref().is_some_and(|cause| !cause.requeues()) {
        return Err("it is being terminated".into());
    }
    run.stopping = Some(StopCause::Requeued(context.caller.user.name.clone(), held));
    if held {
        holds::record(context.caller, job, context.cluster.config());
    } else {
        holds::lift(job);
    }
    Ok(true)
}
