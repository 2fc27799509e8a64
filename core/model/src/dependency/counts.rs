//! Counts the jobs of a dependency's target by their states.

use crate::{Job, JobRef, JobState, Timestamp};

/// How many of a target's jobs are in each state.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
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
    /// The highest exit code of the jobs that did not succeed, whatever the order of their ends.
    pub exit_code: Option<i32>,
    /// The latest time at which one of the jobs started, or ended without having started. This
    /// means something only once all have started.
    pub last_start: Timestamp,
}

impl StateCounts {
    /// The counts of any one of the jobs that `job` stands for.
    pub fn of_one(job: &Job) -> Self {
        let mut counts = Self::default();
        counts.add(job, job.reference);
        counts
    }

    /// Counts those of the jobs that `job` stands for which belong to `target`.
    pub fn add(&mut self, job: &Job, target: JobRef) {
        let share = Self::share(job, target);
        if share == 0 {
            return;
        }
        *self.counter(job) += share;
        let start = job.latest_run().map(|run| run.started).or(job.end().map(|end| end.at));
        self.last_start = self.last_start.max(start.unwrap_or_default());
        if let Some(end) = job.end().filter(|end| !end.is_success()) {
            self.exit_code = self.exit_code.max(end.exit.map(|exit| exit.code()));
        }
    }

    /// Undoes [`Self::add`].
    pub fn remove(&mut self, job: &Job, target: JobRef) {
        let counter = self.counter(job);
        *counter = counter.saturating_sub(Self::share(job, target));
        if self.exited == 0 {
            self.exit_code = None;
        }
    }

    /// How many jobs have not ended.
    pub fn live(&self) -> u64 {
        self.pending + self.held + self.running
    }

    /// Whether no job is pending or held.
    pub fn have_all_started(&self) -> bool {
        self.pending + self.held == 0
    }

    /// These counts without the jobs that have not ended.
    pub fn ended(self) -> Self {
        Self { pending: 0, held: 0, running: 0, ..self }
    }

    /// Everything that a dependency can observe, unless it [counts](super::Dependency::counts)
    /// elements: once all jobs have started, the last start; whether any has failed; and, once all
    /// have ended, the exit code.
    pub fn milestones(&self) -> (Option<Timestamp>, bool, Option<Option<i32>>) {
        let last_start = self.have_all_started().then_some(self.last_start);
        (last_start, self.exited > 0, (self.live() == 0).then_some(self.exit_code))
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
            // A trial run may be thrown away, so no dependent takes it for a start.
            _ if job.is_on_trial() => &mut self.pending,
            JobState::Pend => &mut self.pending,
            JobState::Psusp => &mut self.held,
            JobState::Done => &mut self.done,
            JobState::Exit => &mut self.exited,
            _ => &mut self.running,
        }
    }
}
