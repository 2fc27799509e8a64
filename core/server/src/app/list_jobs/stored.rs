//! Reads a listing's jobs from the store, a few hundred at a time.
//!
//! The listing has already taken its active jobs from the engine. Every other job that it is for had
//! ended by then, and is read as it is when its turn comes, even if it has been requeued since. A
//! record is always a part of one earlier record, so its first element tells whether it is new to the
//! listing.

use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    sync::Arc,
};

use capstan_model::{Indices, Job, JobRef, JobSelector};
use capstan_store::{Batch, Found, Result, Search, Store};

use super::{page::Entry, query::Query};
use crate::app::job_info::ended_view;

/// How many records and selectors one step may go through.
const WORK_PER_STEP: usize = 500;

/// The jobs that a listing took from the engine.
#[derive(Default)]
pub(super) struct ActiveJobs {
    keys: BTreeSet<JobRef>,
    /// The further elements of the records that have any.
    ranges: BTreeMap<JobRef, Indices>,
}

impl ActiveJobs {
    pub(super) fn new<'a>(jobs: impl Iterator<Item = &'a Job> + Clone) -> Self {
        let folded = jobs.clone().filter(|job| !job.rest.is_empty());
        Self {
            keys: jobs.map(|job| job.reference).collect(),
            ranges: folded.map(|job| (job.reference, job.rest.clone())).collect(),
        }
    }

    fn contains(&self, job: JobRef) -> bool {
        let mut earlier = self.ranges.range(*job.id.all().start()..job).rev();
        self.keys.contains(&job)
            || job.index.is_some_and(|index| earlier.any(|(_, rest)| rest.contains(index)))
    }
}

/// One selector whose records are being read.
pub(super) struct Reading {
    pub(super) selector: JobSelector,
    /// The group of the selector's entries.
    pub(super) group: usize,
    /// Whether the caller is to be told if the store has no job for the selector.
    pub(super) is_missing: bool,
    /// Whether an earlier selector has named the same submission.
    pub(super) is_repeated: bool,
    from: u32,
    /// The further elements of the records read so far, which a later batch may have again.
    ranges: Vec<Indices>,
}

impl Reading {
    pub(super) fn new(selector: JobSelector, group: usize) -> Self {
        Self { selector, group, is_missing: false, is_repeated: false, from: 0, ranges: Vec::new() }
    }
}

/// The part of a listing that comes from the store.
pub(super) struct StoredJobs {
    query: Arc<Query>,
    active: ActiveJobs,
    history: History,
    readings: VecDeque<Reading>,
    /// The jobs that have been read and are wanted, in order.
    pub(super) ready: VecDeque<Entry>,
    /// The selectors that have turned out to name no job.
    pub(super) not_found: Vec<String>,
    /// How many jobs have been read for repeated selectors, and not yet charged for.
    pub(super) repeats: usize,
}

/// How far the search of the history has come.
enum History {
    Unsearched,
    Searching(Search),
    Found(Found),
    Done,
}

impl StoredJobs {
    /// The jobs that a search of the history finds.
    pub(super) fn searched(query: Arc<Query>, active: ActiveJobs) -> Self {
        Self { history: History::Unsearched, ..Self::named(query, active, Vec::new()) }
    }

    /// The jobs that these selectors name.
    pub(super) fn named(query: Arc<Query>, active: ActiveJobs, readings: Vec<Reading>) -> Self {
        Self {
            query,
            active,
            history: History::Done,
            readings: readings.into(),
            ready: VecDeque::new(),
            not_found: Vec::new(),
            repeats: 0,
        }
    }

    /// Whether nothing is left to read.
    pub(super) fn is_finished(&self) -> bool {
        self.readings.is_empty() && matches!(self.history, History::Done)
    }

    /// Reads some more. After a failure the step can be taken again.
    pub(super) fn step(&mut self, store: &Store) -> Result<()> {
        if let History::Unsearched = self.history {
            self.history = History::Searching(Search::new(self.query.end_filter(store)?));
        }
        if let History::Searching(search) = &mut self.history {
            if store.search(search)? {
                return Ok(());
            }
            self.history = History::Found(search.take_found());
        }
        let mut work = 0;
        while work < WORK_PER_STEP && !self.is_finished() {
            if let Some(reading) = self.readings.front() {
                let batch = store.selected(&reading.selector, reading.from)?;
                work += batch.jobs.len().max(1);
                self.take_in(store, batch)?;
            } else if let History::Found(found) = &mut self.history {
                match found.next() {
                    Some(selector) => self.readings.push_back(Reading::new(selector, 0)),
                    None => self.history = History::Done,
                }
            }
        }
        Ok(())
    }

    /// Makes entries of a batch of the first selector's records. A failure changes nothing.
    fn take_in(&mut self, store: &Store, Batch { jobs, next }: Batch) -> Result<()> {
        let Some(reading) = self.readings.front_mut() else { return Ok(()) };
        let mut entries = Vec::new();
        let mut is_found = false;
        for record in &jobs {
            let JobRef { index, .. } = record.reference;
            let was_read = |range: &Indices| index.is_some_and(|index| range.contains(index));
            if self.active.contains(record.reference) || reading.ranges.iter().any(was_read) {
                continue;
            }
            let Some(job) = record.narrowed(&reading.selector) else { continue };
            is_found |= self.query.filter.admits(&job);
            let mut entry = Entry::new(reading.group, ended_view(job));
            entry.is_from_store = true;
            entry.read_attempts(store, &self.query)?;
            if self.query.wants(&entry.view, &entry.earlier) {
                entries.push(entry);
            }
        }
        entries.sort_by_key(Entry::key);
        self.ready.extend(entries);
        reading.is_missing &= !is_found;
        if reading.is_repeated {
            self.repeats += jobs.len();
        }
        if let Some(from) = next
            && (reading.is_missing || self.query.wants_ended_states())
        {
            reading.from = from;
            reading.ranges.extend(jobs.into_iter().map(|record| record.rest));
            reading.ranges.retain(|range| range.last() >= Some(from));
        } else if let Some(finished) = self.readings.pop_front()
            && finished.is_missing
        {
            self.not_found.push(finished.selector.to_string());
        }
        Ok(())
    }
}
