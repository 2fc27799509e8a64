//! Counts the jobs of a dependency's target by their states.

use crate::{Job, JobRef, JobState, Phase};

/// How many of a target's jobs are in each state.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct StateCounts {
    /// The jobs that are pending.
    pub pending: u64,
    /// The jobs that are held.
    pub held: u64,
    /// The jobs that are running or suspended.
    pub running: u64,
    /// The jobs that succeeded.
    pub done: u64,
    /// The jobs that ended in any other way.
    pub exited: u64,
    /// The exit code of one of the jobs that did not succeed.
    pub exit_code: Option<i32>,
}

impl StateCounts {
    /// Counts those of the jobs that `job` stands for which belong to `target`.
    pub fn add(&mut self, job: &Job, target: JobRef) {
        *self.counter(job) += Self::share(job, target);
        if let Phase::Ended(end) = &job.phase
            && job.covers(target)
            && !end.is_success()
        {
            self.exit_code = end.exit.map(|exit| exit.code());
        }
    }

    /// Undoes [`Self::add`].
    pub fn remove(&mut self, job: &Job, target: JobRef) {
        let counter = self.counter(job);
        *counter = counter.saturating_sub(Self::share(job, target));
    }

    /// How many jobs have not ended.
    pub fn live(&self) -> u64 {
        self.pending + self.held + self.running
    }

    /// Everything that a dependency can observe, unless it [counts](super::Dependency::counts) elements:
    /// whether all jobs have started, whether any has failed, and, once all have ended, the exit
    /// code.
    pub fn milestones(&self) -> (bool, bool, Option<Option<i32>>) {
        let have_all_started = self.pending + self.held == 0;
        (have_all_started, self.exited > 0, (self.live() == 0).then_some(self.exit_code))
    }

    /// How many of the jobs that `job` stands for belong to `target`.
    fn share(job: &Job, target: JobRef) -> u64 {
        if !job.covers(target) {
            0
        } else if target.index.is_some() {
            1
        } else {
            job.count()
        }
    }

    fn counter(&mut self, job: &Job) -> &mut u64 {
        match job.state() {
            JobState::Pend => &mut self.pending,
            JobState::Psusp => &mut self.held,
            JobState::Done => &mut self.done,
            JobState::Exit => &mut self.exited,
            _ => &mut self.running,
        }
    }
}
