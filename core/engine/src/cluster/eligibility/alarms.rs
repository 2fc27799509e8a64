//! The times at which pending jobs must be checked again though nothing else has changed.

use std::collections::{BTreeMap, BTreeSet};

use capstan_model::{JobRef, Timestamp};

use super::Dirty;
use crate::dump::IndexDump;

/// At most one alarm for each job.
#[derive(Default)]
pub(super) struct Alarms {
    by_job: BTreeMap<JobRef, Timestamp>,
    by_time: BTreeSet<(Timestamp, JobRef)>,
}

impl Alarms {
    pub(super) fn next(&self) -> Option<Timestamp> {
        self.by_time.first().map(|(time, _)| *time)
    }

    pub(super) fn jobs(&self) -> impl Iterator<Item = JobRef> {
        self.by_job.keys().copied()
    }

    /// Replaces a job's alarm, or with `None` removes it.
    pub(super) fn set(&mut self, job: JobRef, time: Option<Timestamp>) {
        if let Some(old) = self.by_job.remove(&job) {
            self.by_time.remove(&(old, job));
        }
        if let Some(time) = time {
            self.by_job.insert(job, time);
            self.by_time.insert((time, job));
        }
    }

    /// Removes the alarms that are due, and marks their jobs.
    pub(super) fn ring(&mut self, now: Timestamp, dirty: &mut Dirty) {
        while let Some(&(time, job)) = self.by_time.first()
            && time <= now
        {
            self.set(job, None);
            dirty.insert(job);
        }
    }

    pub(super) fn dump(&self, dump: &mut IndexDump) {
        dump.add("alarms of pending jobs".into(), &self.by_time);
    }
}
