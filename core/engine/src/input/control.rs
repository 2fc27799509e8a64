//! Killing, suspending, resuming, requeueing and moving jobs. Doing any of these twice is harmless.

use std::{collections::BTreeSet, sync::Arc};

use capstan_model::{EndCause, Job, JobRef, JobSelector, Phase, Recipients, StopCause, Timestamp};

use super::{Caller, Changes, Refusal};
use crate::{Engine, Order};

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
    /// Suspend them, or with `false` resume them. It is refused for those that do not run.
    Suspend(bool),
    /// End their run and put them back in their queue.
    Requeue {
        /// Whether they go back held.
        held: bool,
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
    ) -> Result<(), Refusal> {
        let live = self.jobs.range(selector.id.all()).map(|(_, live)| &live.job);
        let parts: Vec<_> =
            live.filter_map(|job| Some((job.reference, job.selected(selector)?))).collect();
        let not_found = || Refusal::NotFound(format!("Job <{selector}> is not found"));
        let (_, (first, _)) = parts.first().ok_or_else(not_found)?;
        if !caller.may_control(&self.config, &first.request.owner) {
            return Err(Refusal::Denied(format!("Job <{selector}>: User permission denied")));
        }
        let mut result = None;
        for (whole, (job, others)) in parts {
            let changed = self.decide(caller, job, action, now);
            let is_done = matches!(result, Some(Ok(())));
            match changed {
                Ok(changed) => {
                    changed
                        .into_iter()
                        .for_each(|job| self.replace(whole, job, others.clone(), now));
                    result = Some(Ok(()));
                }
                Err(why) if !is_done => {
                    result = Some(Err(Refusal::Invalid(format!("Job <{selector}>: {why}"))))
                }
                Err(_) => {}
            }
        }
        result.unwrap_or(Ok(()))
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
                self.outbox.event(job.reference, now, format!("Sent signal {signal} by {user}"));
                return Ok(None);
            }
            (Action::Stop | Action::Resume | Action::Suspend(_), Phase::Running(run)) => {
                let stop = matches!(action, Action::Stop | Action::Suspend(true));
                if run.suspension.by_user == stop {
                    return Ok(None);
                }
                run.suspend(now, |why| why.by_user = stop);
                event = Some(if stop { "Suspended" } else { "Resumed" }.into());
            }
            (Action::Stop | Action::Hold(true), Phase::Waiting) => {
                (job.phase, event) = (Phase::Held, Some("Held".into()))
            }
            (Action::Resume | Action::Hold(false), Phase::Held) => {
                (job.phase, job.eligible_since, event) =
                    (Phase::Waiting, now, Some("Released".into()));
            }
            (Action::Hold(true) | Action::Move { .. }, Phase::Running(_)) => {
                return Err("it has already started".into());
            }
            (Action::Stop | Action::Resume | Action::Hold(_), _) => return Ok(None),
            (Action::Requeue { .. }, _) if job.spec.interactive => {
                return Err("an interactive job cannot be requeued".into());
            }
            (Action::Requeue { held }, Phase::Running(run)) => match &run.stopping {
                Some(cause) if !cause.requeues() => return Err("it is being terminated".into()),
                _ => run.stopping = Some(StopCause::Requeued(user.clone(), *held)),
            },
            (Action::Requeue { .. }, _) if attempt.number > 0 => return Ok(None),
            (Action::Signal(..) | Action::Suspend(_) | Action::Requeue { .. }, _) => {
                return Err("it has not started".into());
            }
            (Action::Move { from_top, position }, _) => {
                job.place = self.place_for(caller, &job, *from_top, *position, now).or(job.place);
                event = Some(format!(
                    "Moved to position {position} from the {}",
                    if *from_top { "top" } else { "bottom" }
                ));
            }
            (Action::Modify(changes), _) => {
                event = Some(self.modify(caller, &mut job, changes, now)?)
            }
        }
        event.into_iter().for_each(|what: String| {
            self.outbox.event(job.reference, now, format!("{what} by {user}"))
        });
        Ok(Some(job))
    }

    /// Puts a job that has ended back in its queue. The caller has it from the store.
    pub fn revive(
        &mut self,
        caller: &Caller,
        ended: Job,
        held: bool,
        history: super::History,
        now: Timestamp,
    ) -> Result<(), Refusal> {
        let reference = ended.reference;
        if !caller.may_control(&self.config, &ended.request.owner) {
            return Err(Refusal::Denied(format!("Job <{reference}>: User permission denied")));
        } else if ended.spec.interactive {
            return Err(Refusal::Invalid(format!(
                "Job <{reference}>: an interactive job cannot be requeued"
            )));
        }
        let mut ended = ended;
        self.admit(Arc::make_mut(&mut ended.request))?;
        self.check_entry(&ended.request)?;
        self.check_request(&ended.request, ended.count(), None)?;
        self.watch(history);
        self.gates.count(&ended, false, now);
        if let Phase::Ended(end) = &ended.phase {
            end.run.iter().for_each(|run| self.note_past_start(reference, run));
            self.outbox.event(reference, end.at, end.to_string());
        }
        self.outbox.event(
            reference,
            now,
            StopCause::Requeued(caller.user.name.clone(), held).to_string(),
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
