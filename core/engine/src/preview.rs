//! What another configuration would do to the jobs in hand.

use std::collections::BTreeMap;

use capstan_model::{Job, JobRef, Name, StopCause, Timestamp};

use crate::Engine;

/// What would happen to one job.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Change {
    /// It would start on these hosts.
    Starts(Vec<Name>),
    /// It would start once these jobs had left.
    Preempts(Vec<JobRef>),
    /// It would be suspended for this job.
    Suspended(JobRef),
    /// It would go back to its queue for this job.
    Requeued(JobRef),
    /// It would be ended for this job.
    Cancelled(JobRef),
    /// It would have its slots back.
    Resumes,
    /// It could not start under that configuration, for this reason.
    Stranded(String),
    /// It would move in its queue, from one place to another.
    Moves(u64, u64),
}

/// What sets a job that has started apart from its old self.
fn of_started(old: Option<&Job>, new: &Job) -> Option<Change> {
    let run = new.run()?;
    let Some(was) = old.and_then(Job::run) else {
        return Some(Change::Starts(run.seats.iter().map(|seat| seat.host.clone()).collect()));
    };
    match (&run.stopping, run.suspension.by_job, was.suspension.by_job) {
        (Some(StopCause::Preempted(by)), ..) if was.stopping.is_none() => {
            Some(Change::Requeued(*by))
        }
        (Some(StopCause::Displaced(by)), ..) if was.stopping.is_none() => {
            Some(Change::Cancelled(*by))
        }
        (_, Some(by), None) => Some(Change::Suspended(by)),
        (_, None, Some(_)) => Some(Change::Resumes),
        _ => None,
    }
}

impl Engine {
    fn places(&mut self, now: Timestamp) -> Vec<(JobRef, u64)> {
        (0..self.queues.len()).flat_map(|queue| self.line_up(queue, now)).collect()
    }

    fn strandedness(&self, job: JobRef) -> Option<String> {
        let live = self.jobs.get(&job).filter(|live| live.job.run().is_none())?;
        live.demand.problem.clone().or_else(|| self.impossibility(&live.demand))
    }

    /// How the first pass of `next`, from [`Self::reconfigured`], would leave jobs otherwise than they
    /// are. Moves come last, in the new order. This engine must have had its own pass.
    pub fn preview(&mut self, mut next: Self, now: Timestamp) -> Vec<(JobRef, Change)> {
        let (old_places, new_places): (BTreeMap<_, _>, _) =
            (self.places(now).into_iter().collect(), next.places(now));
        next.advance(now);
        let mut newly_stranded = BTreeMap::new();
        let mut changes = Vec::new();
        for (job, live) in &next.jobs {
            let claims =
                next.vacancies.claim(*job).is_some() && self.vacancies.claim(*job).is_none();
            let stranded = || next.strandedness(*job).filter(|_| self.strandedness(*job).is_none());
            let change = match live.job.run() {
                Some(_) => of_started(self.job(*job), &live.job),
                None if claims => Some(Change::Preempts(next.leavers(*job).collect())),
                None => newly_stranded
                    .entry(live.demand.class)
                    .or_insert_with(stranded)
                    .clone()
                    .map(Change::Stranded),
            };
            changes.extend(change.map(|change| (*job, change)));
        }
        let moved = new_places.into_iter().filter_map(|(job, new)| {
            let old = *old_places.get(&job).filter(|old| **old != new)?;
            next.jobs.get(&job)?.is_queued.then_some((job, Change::Moves(old, new)))
        });
        changes.into_iter().chain(moved).collect()
    }
}
