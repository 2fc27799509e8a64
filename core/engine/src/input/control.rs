//! Killing, suspending, resuming, requeueing and moving jobs. Doing any of these twice is harmless.

use std::{collections::BTreeSet, sync::Arc};

use capstan_model::{
    EndCause, Job, JobEvent, JobRef, JobSelector, Phase, Recipients, StopCause, Timestamp,
    UserAction,
};

use super::{Caller, Changes, RequestError, holds};
use crate::{Engine, Order};

/// The most runs of indices into which actions may cut an array. Each is kept, and stored again and again.
const MAX_RUNS: usize = 100_000;
const FEW_RUNS: usize = 10;

/// Something to do to jobs.
#[derive(Debug, Clone)]
pub enum Action {
    /// End them: with INT, TERM and KILL, or if hurried with KILL alone.
    Kill {
        /// Whether to skip INT and TERM.
        hurried: bool,
    },
    /// End them likewise, and count those that were running as done.
    Dismiss,
    /// Kill them, and free their resources without waiting to hear from their hosts.
    Remove,
    /// End interactive jobs whose terminal has gone.
    HangUp,
    /// Send them this signal.
    Signal(i32, Recipients),
    /// Hold them, or suspend them if they run.
    Stop,
    /// Undo that.
    Resume,
    /// Hold them, or with `false` release them. It is refused for those that run.
    Hold(bool),
    /// Hold them so that their owners can release them, whoever the caller is.
    HoldAsOwner,
    /// Suspend them, or with `false` resume them. It is refused for those that do not run.
    Suspend(bool),
    /// End their run and put them back in their queue.
    Requeue {
        /// Whether they go back held.
        held: bool,
        /// Whether it is refused for a job that may not be requeued when it is preempted.
        only_requeueable: bool,
    },
    /// Move them among the caller's waiting jobs, or among all for an administrator.
    Move {
        /// Whether to count from the first of those, rather than from the last.
        from_top: bool,
        /// Where to, counted from 1.
        position: usize,
    },
    /// Change what they asked for.
    Modify(Box<Changes>),
}

impl Engine {
    /// Acts on the selected jobs that have not ended. Those of an array that the action makes no
    /// sense for are passed over, and it is refused only if that is all of them.
    pub fn control(
        &mut self,
        caller: &Caller,
        selector: &JobSelector,
        action: &Action,
        now: Timestamp,
    ) -> Result<(), RequestError> {
        let parts: Vec<_> = self
            .candidates(selector)
            .filter_map(|job| Some((job.reference, job.selected(selector)?)))
            .collect();
        let not_found = || RequestError::NoSuchJob(selector.to_string());
        let (_, (first, _)) = parts.first().ok_or_else(not_found)?;
        if !caller.may_control(&self.config, &first.request.owner) {
            return Err(RequestError::Denied("User permission denied".into()).about(selector));
        }
        for (whole, (job, others)) in &parts {
            let runs = job.rest.runs() + others.as_ref().map_or(0, |others| others.rest.runs());
            // An array that is at the limit already can still lose a few elements or ranges.
            let is_cut_up = runs > self.jobs[whole].job.rest.runs() + FEW_RUNS;
            if is_cut_up && runs > MAX_RUNS {
                return Err(RequestError::Invalid(format!(
                    "that would cut its array into more than {MAX_RUNS} ranges"
                ))
                .about(selector));
            }
        }
        let mut result = None;
        for (whole, (job, others)) in parts {
            let changed = match holds::check(caller, &job, action, &self.config) {
                Err(why) => Err(RequestError::Denied(why).about(selector)),
                Ok(()) => self
                    .decide(caller, job, action, now)
                    .map_err(|why| RequestError::Invalid(why).about(selector)),
            };
            match changed {
                Ok(changed) => {
                    if let Some(job) = changed {
                        self.replace(whole, job, others, now);
                    }
                    result = Some(Ok(()));
                }
                Err(refusal) if result != Some(Ok(())) => result = Some(Err(refusal)),
                Err(_) => {}
            }
        }
        result.unwrap_or(Ok(()))
    }

    /// The live jobs that a selector may name. One element that has a record of its own is found by its key.
    pub fn candidates(&self, selector: &JobSelector) -> impl Iterator<Item = &Job> {
        let single =
            selector.indices.as_ref().filter(|indices| indices.runs() == 1 && indices.len() == 1);
        let key = single.map(|indices| JobRef { id: selector.id, index: indices.last() });
        let keys = match key {
            Some(key) if self.jobs.contains_key(&key) => key..=key,
            _ => selector.id.all(),
        };
        self.jobs.range(keys).map(|(_, live)| &live.job)
    }

    fn check_requeue(&self, job: &Job, only_requeueable: bool) -> Result<(), String> {
        if job.spec.interactive {
            Err("an interactive job cannot be requeued".into())
        } else if only_requeueable && !job.spec.requeue.unwrap_or(self.config.general.job_requeue) {
            Err("it may not be requeued (Requeue=0)".into())
        } else {
            Ok(())
        }
    }

    fn replace(&mut self, whole: JobRef, job: Job, others: Option<Job>, now: Timestamp) {
        self.take(whole, now);
        self.outbox.steer(job.reference);
        match job.run() {
            Some(run) if run.seats.iter().all(|seat| seat.vacated) => self.conclude(job, now, now),
            _ => self.put(job, now),
        }
        others.into_iter().for_each(|others| self.put(others, now));
    }

    /// The job as the action leaves it, or `None` if that is as it was.
    fn decide(
        &mut self,
        caller: &Caller,
        mut job: Job,
        action: &Action,
        now: Timestamp,
    ) -> Result<Option<Job>, String> {
        let (user, attempt) = (&caller.user.name, job.attempt());
        let killed = match action {
            Action::HangUp => StopCause::HungUp,
            Action::Dismiss if job.run().is_some() => StopCause::Dismissed(user.clone()),
            _ => StopCause::Killed(user.clone()),
        };
        if let Action::Requeue { only_requeueable, .. } = action {
            self.check_requeue(&job, *only_requeueable)?;
        }
        let mut event = None;
        match (action, &mut job.phase) {
            (
                Action::Kill { .. } | Action::Dismiss | Action::Remove | Action::HangUp,
                Phase::Running(run),
            ) => {
                if run.stopping.as_ref().is_none_or(StopCause::requeues) {
                    run.stopping = Some(killed);
                }
                run.grace = Default::default();
                run.hurried |= matches!(action, Action::Kill { hurried: true } | Action::Remove);
                for seat in run.seats.iter_mut().filter(|_| matches!(action, Action::Remove)) {
                    seat.vacated = true;
                    self.outbox.order(&seat.host, Order::Forget(attempt));
                }
            }
            (Action::Kill { .. } | Action::Dismiss | Action::Remove | Action::HangUp, _) => {
                job.end_unstarted(EndCause::Stopped(killed), now)
            }
            (Action::Signal(signal, recipients), Phase::Running(run)) => {
                let hosts = run.seats.iter().filter(|seat| !seat.vacated).map(|seat| &seat.host);
                if let Some(down) = hosts
                    .clone()
                    .find(|name| !self.hosts.named(name).is_some_and(|host| host.is_up()))
                {
                    return Err(format!("its host {down} is unavailable"));
                }
                hosts.for_each(|host| {
                    self.outbox.order(host, Order::Signal(attempt, *signal, *recipients))
                });
                self.outbox.event(
                    job.reference,
                    now,
                    JobEvent::ActedOn(user.clone(), UserAction::Signalled(*signal)),
                );
                return Ok(None);
            }
            (Action::Stop | Action::Resume | Action::Suspend(_), Phase::Running(run)) => {
                let stop = matches!(action, Action::Stop | Action::Suspend(true));
                let is_already = run.suspension.by_user == stop;
                run.suspend(now, |why| why.by_user = stop);
                let has_new_holder = stop && holds::place(caller, &mut job, &self.config);
                if is_already && !has_new_holder {
                    return Ok(None);
                } else if !stop {
                    holds::lift(&mut job);
                }
                event = Some(if stop { UserAction::Suspended } else { UserAction::Resumed });
            }
            (Action::Hold(true) | Action::HoldAsOwner | Action::Move { .. }, Phase::Running(_)) => {
                return Err("it has already started".into());
            }
            (Action::Stop | Action::Hold(true) | Action::HoldAsOwner, _) => {
                let has_new_holder = match action {
                    Action::HoldAsOwner => holds::lift(&mut job),
                    _ => holds::place(caller, &mut job, &self.config),
                };
                if job.phase == Phase::Held && !has_new_holder {
                    return Ok(None);
                }
                (job.phase, event) = (Phase::Held, Some(UserAction::Held))
            }
            (Action::Resume | Action::Hold(false), Phase::Held) => {
                holds::lift(&mut job);
                (job.phase, job.eligible_since, event) =
                    (Phase::Waiting, now, Some(UserAction::Released));
            }
            (Action::Resume | Action::Hold(false), _) => return Ok(None),
            (Action::Requeue { held, .. }, Phase::Running(run)) => {
                if run.stopping.as_ref().is_some_and(|cause| !cause.requeues()) {
                    return Err("it is being terminated".into());
                }
                run.stopping = Some(StopCause::Requeued(user.clone(), *held));
                if *held {
                    holds::place(caller, &mut job, &self.config);
                } else {
                    holds::lift(&mut job);
                }
            }
            (Action::Requeue { .. }, _) if attempt.number > 0 => return Ok(None),
            (Action::Signal(..) | Action::Suspend(_) | Action::Requeue { .. }, _) => {
                return Err("it has not started".into());
            }
            (Action::Move { from_top, position }, _) => {
                job.place = self.place_for(caller, &job, *from_top, *position, now).or(job.place);
                event = Some(UserAction::Moved { from_top: *from_top, position: *position });
            }
            (Action::Modify(changes), _) => {
                event = Some(self.modify(caller, &mut job, changes, now)?)
            }
        }
        if let Some(action) = event {
            self.outbox.event(job.reference, now, JobEvent::ActedOn(user.clone(), action));
        }
        Ok(Some(job))
    }

    /// Puts a job that has ended back in its queue. The caller has it from the store. A job that
    /// ended under an administrator's hold goes back held, unless the caller may lift that.
    pub fn revive(
        &mut self,
        caller: &Caller,
        ended: Job,
        mut held: bool,
        only_requeueable: bool,
        history: super::History,
        now: Timestamp,
    ) -> Result<(), RequestError> {
        let reference = ended.reference;
        if !caller.may_control(&self.config, &ended.request.owner) {
            return Err(RequestError::Denied("User permission denied".into()).about(reference));
        }
        let invalid = |why: &str| RequestError::Invalid(why.into()).about(reference);
        if ended.end().is_some_and(|end| matches!(end.cause, EndCause::Damaged(_))) {
            return Err(invalid("its record is damaged; submit it anew"));
        }
        self.check_requeue(&ended, only_requeueable).map_err(|why| invalid(&why))?;
        let mut ended = ended;
        if holds::may_lift(caller, &ended, &self.config) {
            holds::lift(&mut ended);
        } else {
            held = true;
        }
        if held {
            holds::place(caller, &mut ended, &self.config);
        }
        self.admit(Arc::make_mut(&mut ended.request))?;
        self.check_entry(&ended.request)?;
        self.check_request(&ended.request, ended.count(), None)?;
        self.watch(history);
        self.gates.count(&ended, false, now);
        if let Phase::Ended(end) = &ended.phase {
            end.run.iter().for_each(|run| self.note_past_start(reference, run));
            self.outbox.event(reference, end.at, JobEvent::Ended(end.clone()));
        }
        self.outbox.event(
            reference,
            now,
            JobEvent::ActedOn(caller.user.name.clone(), UserAction::Requeued),
        );
        self.put(
            Job {
                phase: if held { Phase::Held } else { Phase::Waiting },
                eligible_since: now,
                ..ended
            },
            now,
        );
        Ok(())
    }

    /// Ends every running job, and starts no more. Waiting jobs stay stored as they are.
    pub fn wind_down(&mut self, hurried: bool, now: Timestamp) {
        self.queues.iter_mut().for_each(|queue| _ = queue.inactive.get_or_insert_default());
        let running = self.hosts.iter().flat_map(|(_, host)| host.jobs.keys().copied());
        for job in running.collect::<BTreeSet<_>>() {
            self.steer(job, now, |run| {
                run.stopping.get_or_insert(StopCause::Shutdown);
                run.hurried |= hurried;
            });
        }
    }
}
