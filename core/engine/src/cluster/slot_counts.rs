//! Counts of slots by the state of their jobs, for a user, a queue or a host.

use std::{iter::Sum, ops::AddAssign};

use capstan_model::{Job, JobState};

/// Slots, by the state of their jobs.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct SlotCounts {
    /// The slots of jobs that are pending or held.
    pub pending: u64,
    /// The slots of running jobs.
    pub running: u64,
    /// How many of the running slots are those of trial runs, which no limit or charge counts.
    pub on_trial: u64,
    /// The slots of jobs that the scheduler has suspended.
    pub system_suspended: u64,
    /// The slots of jobs that a person has suspended.
    pub user_suspended: u64,
    /// How many jobs the pending slots are for.
    pub pending_jobs: u64,
}

impl SlotCounts {
    /// The counts of one job record, with this many slots for each of its elements.
    pub(crate) fn of(job: &Job, slots_each: u32) -> Self {
        let slots = job.count() * u64::from(slots_each);
        let none = Self::default();
        match job.state() {
            _ if job.is_on_trial() => Self { running: slots, on_trial: slots, ..none },
            JobState::Pend | JobState::Psusp => {
                Self { pending: slots, pending_jobs: job.count(), ..none }
            }
            JobState::Ssusp => Self { system_suspended: slots, ..none },
            JobState::Ususp => Self { user_suspended: slots, ..none },
            _ => Self { running: slots, ..none },
        }
    }

    /// The slots of jobs that have started, whether they are running or suspended.
    pub fn started(self) -> u64 {
        self.running + self.system_suspended + self.user_suspended
    }

    /// The running slots that add to usage.
    pub(crate) fn charged(self) -> u64 {
        self.running - self.on_trial
    }

    pub(super) fn subtract(&mut self, other: Self) {
        self.pending -= other.pending;
        self.running -= other.running;
        self.on_trial -= other.on_trial;
        self.system_suspended -= other.system_suspended;
        self.user_suspended -= other.user_suspended;
        self.pending_jobs -= other.pending_jobs;
    }
}

impl AddAssign for SlotCounts {
    fn add_assign(&mut self, other: Self) {
        self.pending += other.pending;
        self.running += other.running;
        self.on_trial += other.on_trial;
        self.system_suspended += other.system_suspended;
        self.user_suspended += other.user_suspended;
        self.pending_jobs += other.pending_jobs;
    }
}

impl Sum for SlotCounts {
    fn sum<I: Iterator<Item = Self>>(all: I) -> Self {
        let mut sum = Self::default();
        for counts in all {
            sum += counts;
        }
        sum
    }
}
