//! Finds jobs and their earlier attempts, in the tables `jobs` and `attempts`.
//!
//! A record stands for one job, or for several elements of an array, and its key is its first element.
//! Records split and never join, so a later record is always a part of one earlier record.

mod cache;
mod counts;
mod reader;
mod writer;

use capstan_model::{Indices, Job, JobId, JobRef, JobSelector, Stride, Timestamp};
pub(crate) use reader::JobCache;
use reader::{COLUMNS, StoredRow};
pub(crate) use writer::JobWriter;

use crate::{
    Error, Result,
    database::{Database, Value},
    ends::{EndFilter, Search},
    values,
};

/// The most rows that one query reads.
const BATCH: usize = 500;

/// The value of the column `element`, which is -1 for a job that is not in an array.
pub(crate) fn element(job: JobRef) -> i64 {
    job.index.map_or(-1, i64::from)
}

/// Some of the records that a selector names.
#[derive(Debug, Default)]
pub struct Batch {
    /// The records, whole and in the order of their keys. They may be live or ended. A record of
    /// several elements may lie around the selected elements and have none of them.
    pub jobs: Vec<Job>,
    /// The key from which to go on, if there may be more.
    pub next: Option<u32>,
}

/// The jobs that have not ended, in the order of their ids.
#[derive(Default)]
pub(crate) struct LiveJobs {
    pub(crate) intact: Vec<Job>,
    pub(crate) damaged: Vec<(JobRef, Error)>,
}

/// The queries for jobs.
pub(crate) struct Jobs<'a> {
    db: &'a dyn Database,
    cache: &'a JobCache,
}

impl<'a> Jobs<'a> {
    pub(crate) fn new(db: &'a dyn Database, cache: &'a JobCache) -> Self {
        Self { db, cache }
    }

    /// The first rows of `jobs` that these clauses choose.
    fn rows(&self, clauses: &str, values: &[Value<'_>]) -> Result<Vec<StoredRow>> {
        let sql = format!("SELECT {COLUMNS} FROM jobs {clauses} LIMIT {BATCH}");
        self.db.read_all(&sql, values, StoredRow::read)
    }

    /// Visits every row that these clauses choose. Their parameters are the key of the row before.
    fn scan(&self, clauses: &str, mut visit: impl FnMut(&StoredRow) -> Result<()>) -> Result<()> {
        let mut after = JobRef::plain(0);
        loop {
            let rows = self.rows(clauses, values![after.id.0, element(after)])?;
            for row in &rows {
                visit(row)?;
                after = row.reference;
            }
            if rows.len() < BATCH {
                return Ok(());
            }
        }
    }

    /// Visits every job, except a damaged job that has not been marked as ended. `visit` may write.
    pub(crate) fn for_each_row(&self, mut visit: impl FnMut(Job) -> Result<()>) -> Result<()> {
        self.scan("WHERE (id, element) > (?1, ?2) ORDER BY id, element", |row| {
            let job = self.job(row)?;
            if job.is_damaged() && row.ended.is_none() { Ok(()) } else { visit(job) }
        })
    }

    pub(crate) fn live(&self) -> Result<LiveJobs> {
        let mut jobs = LiveJobs::default();
        let cache = JobCache::unbounded();
        let reader = Jobs::new(self.db, &cache);
        self.scan(LIVE, |row| {
            match reader.intact(row) {
                Ok(job) => jobs.intact.push(job),
                Err(error @ Error::Damaged(_)) => jobs.damaged.push((row.reference, error)),
                Err(error) => return Err(error),
            }
            Ok(())
        })?;
        Ok(jobs)
    }

    /// Marks a damaged job as ended, leaves its record as it is, and returns the failed job.
    pub(crate) fn end_damaged(&self, job: JobRef, now: Timestamp) -> Result<Option<Job>> {
        let sql = "UPDATE jobs SET ended_ms = ?3 WHERE id = ?1 AND element = ?2";
        self.db.write(sql, values![job.id.0, element(job), now.0])?;
        self.at_key(job)
    }

    fn at_key(&self, job: JobRef) -> Result<Option<Job>> {
        let rows = self.rows("WHERE id = ?1 AND element = ?2", values![job.id.0, element(job)])?;
        rows.first().map(|row| self.job(row)).transpose()
    }

    pub(crate) fn at_or_before(&self, id: JobId) -> Result<Option<Job>> {
        let sql = format!("SELECT {COLUMNS} FROM jobs WHERE id <= ?1 ORDER BY id DESC LIMIT 1");
        let row = self.db.read_one(&sql, values![id.0], StoredRow::read)?;
        row.map(|row| self.job(&row)).transpose()
    }

    /// The record in which an element has ended, whether it is the record's first element or not.
    pub(crate) fn ended_element(&self, id: JobId, index: u32) -> Result<Option<Job>> {
        let target = JobRef { id, index: Some(index) };
        if let Some(job) = self.at_key(target)? {
            return Ok(job.end().is_some().then_some(job));
        }
        // Ranges with steps can interleave, so the nearest range around the element may not have it.
        let mut before = index;
        loop {
            let values = values![id.0, i64::from(before), i64::from(index)];
            let Some(key) = self.db.read_one(NEAREST_RANGE, values, |row| row.count(0))? else {
                return Ok(None);
            };
            before = key as u32;
            let job = self.at_key(JobRef { id, index: Some(before) })?;
            if job.as_ref().is_some_and(|job| job.covers(target)) {
                return Ok(job);
            }
        }
    }

    /// The next records that a selector names, from the key `from` on.
    pub(crate) fn selected(&self, selector: &JobSelector, from: u32) -> Result<Batch> {
        let id = selector.id;
        let Some(indices) = &selector.indices else {
            let first = if from == 0 { -1 } else { i64::from(from) };
            let clauses = "WHERE id = ?1 AND element >= ?2 ORDER BY element";
            let rows = self.rows(clauses, values![id.0, first])?;
            let next = rows.get(BATCH - 1).and_then(|row| row.reference.index?.checked_add(1));
            let jobs = rows.iter().map(|row| self.job(row)).collect::<Result<_>>()?;
            return Ok(Batch { jobs, next });
        };
        if let Some(index) = indices.only()
            && let Some(job) = self.ended_element(id, index)?
        {
            return Ok(Batch { jobs: vec![job], next: None });
        }
        let Some((first, last)) = indices.first().zip(indices.last()) else {
            return Ok(Batch::default());
        };
        let (mut jobs, reached) = self.single_elements(id, &indices.tail(from))?;
        let reached = reached.unwrap_or(last);
        let values = values![id.0, i64::from(from), i64::from(reached), i64::from(first)];
        for key in self.db.read_all(RANGES, values, |row| row.count(0))? {
            jobs.extend(self.at_key(JobRef { id, index: Some(key as u32) })?);
        }
        jobs.sort_by_key(|job| job.reference);
        Ok(Batch { jobs, next: (reached < last).then(|| reached + 1) })
    }

    /// The first of these elements that have records to themselves. If the search stops early, the
    /// result has the index up to which it went.
    fn single_elements(&self, id: JobId, indices: &Indices) -> Result<(Vec<Job>, Option<u32>)> {
        let clauses = "WHERE id = ?1 AND element BETWEEN ?2 AND ?3 AND (element - ?2) % ?4 = 0 \
            AND last_element IS NULL ORDER BY element";
        let mut jobs = Vec::new();
        for (nth, Stride { first, last, step }) in indices.strides().enumerate() {
            let values = values![id.0, i64::from(first), i64::from(last), i64::from(step)];
            let rows = self.rows(clauses, values)?;
            for row in &rows {
                jobs.push(self.job(row)?);
            }
            if nth + jobs.len() >= BATCH {
                let cut = rows.get(BATCH - 1).and_then(|row| row.reference.index);
                return Ok((jobs, cut.or(Some(last))));
            }
        }
        Ok((jobs, None))
    }

    /// Visits the ended records that [`Self::selected`] gives, until `is_last` holds for one, and
    /// returns that record.
    pub(crate) fn find_ended(
        &self,
        selector: &JobSelector,
        mut is_last: impl FnMut(&Job) -> bool,
    ) -> Result<Option<Job>> {
        if let Some(index) = selector.indices.as_ref().and_then(Indices::only) {
            return Ok(self.ended_element(selector.id, index)?.filter(is_last));
        }
        let mut from = Some(0);
        while let Some(key) = from {
            let Batch { jobs, next } = self.selected(selector, key)?;
            if let Some(job) = jobs.into_iter().find(|job| job.end().is_some() && is_last(job)) {
                return Ok(Some(job));
            }
            from = next;
        }
        Ok(None)
    }

    pub(crate) fn latest_ended(
        &self,
        after: JobId,
        since: Timestamp,
        wanted: impl Fn(&Job) -> bool,
        max: usize,
    ) -> Result<Vec<Job>> {
        let candidates = if after == JobId(0) {
            // With no lower bound on ids, a search by id would read every job. Far fewer ended recently.
            let mut search = Search::new(EndFilter { since, ..EndFilter::default() });
            while search.step(self.db)? {}
            search.take_found().collect()
        } else {
            let sql = "SELECT DISTINCT id FROM jobs WHERE id > ?1 AND ended_ms >= ?2 ORDER BY id";
            self.db.read_all(sql, values![after.0, since.0], |row| {
                Ok(JobSelector { id: JobId(row.count(0)?), indices: None })
            })?
        };
        let mut found = Vec::new();
        for candidate in candidates.iter().rev() {
            if found.len() == max {
                break;
            }
            self.find_ended(candidate, |job| {
                if job.end().is_some_and(|end| end.at >= since) && wanted(job) {
                    found.push(job.clone());
                }
                found.len() == max
            })?;
        }
        Ok(found)
    }

    pub(crate) fn earlier_attempts(&self, job: &Job) -> Result<Vec<Job>> {
        let last = job.earlier_attempts();
        if last == 0 {
            return Ok(Vec::new());
        }
        let sql = format!(
            "SELECT {COLUMNS} FROM attempts \
             WHERE id = ?1 AND element = ?2 AND attempt <= ?3 AND step = -1 ORDER BY attempt"
        );
        let values = values![job.reference.id.0, element(job.reference), i64::from(last)];
        self.db.read_all(&sql, values, StoredRow::read)?.iter().map(|row| self.job(row)).collect()
    }
}

/// The live jobs after a key.
const LIVE: &str = "INDEXED BY live_jobs \
    WHERE ended_ms IS NULL AND (id, element) > (?1, ?2) ORDER BY id, element";

/// The last ended record of the array `?1` that starts before `?2` and reaches `?3`.
const NEAREST_RANGE: &str = "SELECT element FROM jobs INDEXED BY ended_ranges \
    WHERE id = ?1 AND element < ?2 AND last_element >= ?3 AND ended_ms IS NOT NULL \
    ORDER BY element DESC LIMIT 1";

/// The records of several elements of the array `?1` that start from `?2` to `?3` and reach `?4`.
/// Ended and live records have an index each.
const RANGES: &str = "SELECT element FROM jobs INDEXED BY ended_ranges \
    WHERE id = ?1 AND element BETWEEN ?2 AND ?3 AND last_element >= ?4 AND ended_ms IS NOT NULL \
    UNION ALL SELECT element FROM jobs INDEXED BY live_jobs \
    WHERE id = ?1 AND element BETWEEN ?2 AND ?3 AND last_element >= ?4 AND ended_ms IS NULL";

#[test]
fn live_jobs_and_ranges_are_found_through_their_indexes() {
    use crate::database::Sqlite;

    let plan = Sqlite::plan(&format!("SELECT {COLUMNS} FROM jobs {LIVE}"));
    assert!(
        plan.contains("INDEX live_jobs ((id,element)>") && !plan.contains("ORDER BY"),
        "{plan}"
    );
    let plan = Sqlite::plan(NEAREST_RANGE);
    assert!(plan.contains("INDEX ended_ranges") && !plan.contains("ORDER BY"), "{plan}");
    let plan = Sqlite::plan(RANGES);
    assert!(plan.contains("INDEX ended_ranges") && plan.contains("INDEX live_jobs"), "{plan}");
}
