//! Deletes jobs that ended long ago, in steps that are short enough not to delay the controller.

use std::collections::BTreeSet;

use capstan_model::{JobId, Timestamp};

use crate::{Result, database::Database, ends::SPANS_MS, environment::Bases, values};

const JOBS_PER_STEP: usize = 200;

/// A purge in progress. A submission is deleted whole, once the last of its jobs is old enough.
#[derive(Debug)]
pub struct Purge {
    before: Timestamp,
    /// The group of ends that is being examined.
    span: usize,
    /// The columns `ended_ms`, `id` and `element` of the group's last end that was examined.
    reached: [i64; 3],
    /// The submissions that are kept. Remembering them saves checking a large array at every step.
    spared: BTreeSet<JobId>,
    /// How many submissions have been deleted.
    pub purged: u64,
}

impl Purge {
    /// Begins a purge of the submissions that ended before this time.
    pub fn new(before: Timestamp) -> Self {
        Self { before, span: 0, reached: [-1; 3], spared: BTreeSet::new(), purged: 0 }
    }

    /// Examines the next old jobs, and returns whether there may be more.
    pub(crate) fn step(
        &mut self,
        db: &dyn Database,
        bases: &mut Bases,
        is_needed: impl Fn(JobId) -> bool,
    ) -> Result<bool> {
        let sql = format!(
            "SELECT ended_ms, id, element FROM ends \
             WHERE span = ?1 AND (ended_ms, id, element) > (?2, ?3, ?4) AND ended_ms < ?5 \
             ORDER BY ended_ms, id, element LIMIT {JOBS_PER_STEP}"
        );
        let span = self.span as u64;
        let [ended_ms, id, element] = self.reached;
        let old =
            db.read_all(&sql, values![span, ended_ms, id, element, self.before.0], |row| {
                Ok([row.integer(0)?, row.integer(1)?, row.integer(2)?])
            })?;
        let ids: BTreeSet<_> = old.iter().map(|[_, id, _]| JobId(*id as u64)).collect();
        for id in &ids - &self.spared {
            // An earlier step may have deleted the submission, and left this end of it.
            if !db.returns_a_row("SELECT id FROM jobs WHERE id = ?1 LIMIT 1", values![id.0])? {
                continue;
            }
            if is_needed(id) || has_recent_job(db, id, self.before)? {
                self.spared.insert(id);
            } else {
                delete_submission(db, bases, id)?;
                self.purged += 1;
            }
        }
        for &[ended_ms, id, element] in &old {
            if !self.spared.contains(&JobId(id as u64)) {
                db.write(
                    "DELETE FROM ends WHERE span = ?1 AND ended_ms = ?2 AND id = ?3 AND element = ?4",
                    values![span, ended_ms, id, element],
                )?;
            }
        }
        match old.get(JOBS_PER_STEP - 1) {
            Some(last) => self.reached = *last,
            None => {
                self.span += 1;
                self.reached = [-1; 3];
            }
        }
        Ok(self.span < SPANS_MS.len())
    }
}

/// Whether a submission has a job that is still live, or that ended at or after `since`.
fn has_recent_job(db: &dyn Database, id: JobId, since: Timestamp) -> Result<bool> {
    let sql = "SELECT id FROM jobs WHERE id = ?1 AND coalesce(ended_ms, ?2) >= ?2 LIMIT 1";
    db.returns_a_row(sql, values![id.0, since.0])
}

fn delete_submission(db: &dyn Database, bases: &mut Bases, JobId(id): JobId) -> Result<()> {
    let sql = "SELECT environment FROM payloads WHERE id = ?1";
    let environment = db.read_one(sql, values![id], |row| row.count(0))?;
    for table in ["jobs", "shared", "attempts", "events", "payloads"] {
        db.write(&format!("DELETE FROM {table} WHERE id = ?1"), values![id])?;
    }
    let Some(environment) = environment else { return Ok(()) };
    // The environment may be deleted below, so no new job may use it as a base.
    bases.retain(|_, base| base.id != environment);
    db.write(
        "DELETE FROM environments WHERE id = ?1 AND NOT EXISTS (SELECT 1 FROM payloads WHERE environment = ?1)",
        values![environment],
    )
}
