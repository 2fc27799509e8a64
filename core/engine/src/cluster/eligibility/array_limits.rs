//! Arrays' limits on their running elements.
//!
//! An array at its limit goes below it at each end, and reaches it again at the next start. If all
//! its pending records became eligible each time, an array of many records would cost their square.
//! So records that are alike stand in a line, of which only the front is eligible.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use capstan_model::{Job, JobId, JobRef, Request};

use super::{Dirty, IneligibleReason};
use crate::dump::IndexDump;

/// How many records of a line are eligible at once. A few, so that backfill can plan for more than
/// the next start.
const FRONT: usize = 4;

/// What the records of one line have in common, so that they fit alike and go in the order of their
/// indices.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
struct LineKey {
    limit: u32,
    request: Arc<Request>,
    nice: i32,
    site_factor: i32,
    /// A record that `ctop` or `cbot` has moved has a line to itself.
    moved: Option<JobRef>,
}

impl LineKey {
    fn of(job: &Job) -> Option<Self> {
        Some(Self {
            limit: job.spec.array_limit?,
            request: job.request.clone(),
            nice: job.spec.nice,
            site_factor: job.spec.site_factor,
            moved: job.place.is_some().then_some(job.reference),
        })
    }
}

#[derive(Debug, Default)]
struct Array {
    /// The elements that have started or are nominated.
    started: u32,
    /// The pending records that have a limit, and that nothing else holds back.
    lines: BTreeMap<LineKey, BTreeSet<JobRef>>,
}

impl Array {
    /// Marks the fronts of the lines whose limit is the number of started elements.
    fn mark_lines_at_limit(&self, dirty: &mut Dirty) {
        for (key, line) in &self.lines {
            if key.limit == self.started {
                dirty.extend(line.iter().take(FRONT));
            }
        }
    }
}

#[derive(Default)]
pub(super) struct ArrayLimits(BTreeMap<JobId, Array>);

impl ArrayLimits {
    pub(super) fn reason(&self, job: &Job) -> Option<IneligibleReason> {
        let key = LineKey::of(job)?;
        let array = self.0.get(&job.reference.id)?;
        if array.started >= key.limit {
            return Some(IneligibleReason::ArrayLimit(key.limit));
        }
        let mut earlier = array.lines.get(&key)?.range(..job.reference);
        earlier.nth(FRONT - 1).map(|_| IneligibleReason::EarlierElements)
    }

    /// Puts a record in its line, or takes it out.
    pub(super) fn set_ready(&mut self, job: &Job, is_ready: bool, dirty: &mut Dirty) {
        let Some(key) = LineKey::of(job) else { return };
        let this = job.reference;
        let lines = &mut self.0.entry(this.id).or_default().lines;
        let mut line = lines.remove(&key).unwrap_or_default();
        let has_changed = if is_ready { line.insert(this) } else { line.remove(&this) };
        if has_changed {
            // One record may have moved into the front, or been pushed out of it.
            dirty.extend(line.iter().skip(FRONT - 1).take(2));
        }
        if !line.is_empty() {
            lines.insert(key, line);
        }
        self.drop_if_idle(this.id);
    }

    pub(super) fn add_started(&mut self, job: JobRef, dirty: &mut Dirty) {
        if job.index.is_some() {
            let array = self.0.entry(job.id).or_default();
            array.started += 1;
            array.mark_lines_at_limit(dirty);
        }
    }

    pub(super) fn remove_started(&mut self, job: JobRef, dirty: &mut Dirty) {
        if job.index.is_some() {
            let array = self.0.entry(job.id).or_default();
            array.mark_lines_at_limit(dirty);
            array.started -= 1;
            self.drop_if_idle(job.id);
        }
    }

    fn drop_if_idle(&mut self, id: JobId) {
        if self.0.get(&id).is_some_and(|array| array.started == 0 && array.lines.is_empty()) {
            self.0.remove(&id);
        }
    }

    pub(super) fn dump(&self, dump: &mut IndexDump) {
        for (id, array) in &self.0 {
            dump.add(format!("array {id}"), array);
        }
    }
}
