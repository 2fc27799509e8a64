//! What becomes of a job when an attempt is over.

use std::{sync::Arc, time::Duration};

use capstan_model::{
    Attempt, End, EndCause, Job, JobEvent, JobRef, Outcome, Phase, Run, Size, StopCause, Timestamp,
};

use super::failed_starts;
use crate::{Engine, Order, state::ActiveJob};

/// A job whose `-E` command has failed is tried again after a wait, until it has had this many starts.
const PRE_EXEC_STARTS: u32 = 5;

fn vacate(run: &mut Run, nth: usize, outcome: &Outcome, is_declined: bool) {
    run.seats[nth].vacated = true;
    if is_declined {
        run.declined_by.push(run.seats[nth].host.clone());
    }
    if nth == 0 {
        run.exit = outcome.exit;
    }
    run.cause = run.cause.take().or_else(|| outcome.cause.clone());
    run.used.cpu = run.used.cpu.saturating_add(outcome.used.cpu);
    run.used.peak_memory = Size(run.used.peak_memory.0.saturating_add(outcome.used.peak_memory.0));
}

impl Engine {
    /// An attempt's last process on one host is gone. A report of any other attempt is ignored.
    pub fn attempt_ended(
        &mut self,
        host: &str,
        attempt: Attempt,
        outcome: Outcome,
        now: Timestamp,
    ) {
        let Some(id) = self.hosts.id(host) else { return };
        let name = self.hosts[id].name().clone();
        self.outbox.order(&name, Order::Forget(attempt));
        let Some((_, nth)) =
            self.seat_on(attempt.job, id).filter(|(current, _)| *current == attempt)
        else {
            return;
        };
        let is_declined = match &outcome.cause {
            Some(EndCause::HostFailed(why)) => !self.close_failed_host(&name, attempt.job, why),
            cause => matches!(cause, Some(EndCause::Declined(_) | EndCause::Postponed(_))),
        };
        // Between its first host and its last, a job's leaving changes nothing that is indexed.
        if let Some(ActiveJob { job, vacated, .. }) = self.jobs.get_mut(&attempt.job)
            && let Phase::Running(run) = &mut job.phase
            && (1..run.seats.len() - 1).contains(&(*vacated as usize))
        {
            if run.cause.is_none() && outcome.cause.is_some() {
                self.outbox.steer(attempt.job);
            }
            vacate(run, nth, &outcome, is_declined);
            *vacated += 1;
            return self.outbox.store(job);
        }
        let Some(mut job) = self.take(attempt.job, now) else { return };
        let Phase::Running(run) = &mut job.phase else { return self.put(job, now) };
        vacate(run, nth, &outcome, is_declined);
        if run.seats.iter().all(|seat| seat.vacated) {
            let ago = outcome.ago.min(now.since(run.started));
            self.conclude(job, Timestamp(now.0 - ago.as_millis() as u64), now);
        } else {
            self.outbox.steer(job.reference);
            self.put(job, now);
        }
    }

    /// Ends or requeues a job that was taken out, and whose run was over `at` that time.
    pub(super) fn conclude(&mut self, mut job: Job, at: Timestamp, now: Timestamp) {
        let Phase::Running(run) = std::mem::replace(&mut job.phase, Phase::Waiting) else {
            return self.put(job, now);
        };
        let cause = match (&run.cause, &run.stopping) {
            // Whoever asked for a requeue wants another run, even if this one got to its end.
            (None, Some(stop)) | (_, Some(stop @ StopCause::Requeued(..))) => {
                EndCause::Stopped(stop.clone())
            }
            (
                Some(
                    EndCause::Lost(_)
                    | EndCause::HostFailed(_)
                    | EndCause::Declined(_)
                    | EndCause::Postponed(_)
                    | EndCause::PreExecFailed(_),
                ),
                Some(stop),
            ) => EndCause::Stopped(stop.clone()),
            (cause, _) => cause.clone().unwrap_or(EndCause::Finished),
        };
        let demand = self.demand(&job.request);
        let never_ran = run.cause.as_ref().and_then(failed_starts::failure).is_some();
        if !never_ran {
            failed_starts::forget(&mut job);
        }
        if run.paused_since.is_none() {
            // It may have ended before a suspension, for which it was never charged.
            let unused = now.since(if never_ran { run.started } else { at });
            self.ledger.refund(&demand, unused.min(run.run_time(now) + run.setup), now);
        }
        let runs_again = match &cause {
            EndCause::Stopped(stop) => stop.requeues(),
            EndCause::Lost(_) => run.limits.lease.is_some(),
            EndCause::HostFailed(_) | EndCause::Declined(_) | EndCause::Postponed(_) => true,
            EndCause::PreExecFailed(_) => job.attempts < PRE_EXEC_STARTS,
            _ => false,
        };
        let end = End { at, exit: run.exit, used: run.used, cause, run: Some(*run) };
        if runs_again && !job.spec.interactive {
            self.requeue(&mut job, &end, now);
        } else {
            end.run.iter().for_each(|run| self.ledger.note_run(&demand, run.run_time(at), now));
            job.phase = Phase::Ended(Box::new(end));
        }
        self.put(job, now);
    }

    /// A job that was displaced or failed by its host keeps its age, and so its place.
    fn requeue(&mut self, job: &mut Job, end: &End, now: Timestamp) {
        end.run.iter().for_each(|run| self.note_past_start(job.reference, run));
        self.outbox.event(job.reference, end.at, JobEvent::ReturnedToQueue(Box::new(end.clone())));
        match end.cause {
            EndCause::Stopped(StopCause::Requeued(_, is_held)) => {
                (job.phase, job.eligible_since) =
                    (if is_held { Phase::Held } else { Phase::Waiting }, now);
            }
            EndCause::PreExecFailed(_) => {
                Arc::make_mut(&mut job.spec).begin =
                    Some(now + Duration::from_secs(1 << (2 * job.attempts - 2)));
            }
            _ => {}
        }
        // What an administrator had suspended must not come to run again by losing its host or its slots.
        if job.spec.hold.is_some() {
            job.phase = Phase::Held;
        }
        let Some(run) = &end.run else { return };
        self.retry_elsewhere(job, run, &end.cause, now);
        if job.spec.begin.is_some() {
            // The clock may have been set back while it ran.
            Arc::make_mut(&mut job.spec).requeued = Some(now.max(run.started));
        }
    }

    /// Keeps a start in the job's history when its record is about to lose it.
    pub(super) fn note_past_start(&mut self, job: JobRef, run: &Run) {
        self.outbox.event(job, run.started, JobEvent::start_of(run));
    }
}
