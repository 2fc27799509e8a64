//! Forgetting jobs that ended long ago.

use std::collections::BTreeSet;

use capstan_model::{JobId, Timestamp};

use crate::{Result, Store, values};

const JOBS_PER_STEP: usize = 200;

/// A purge under way. A submission goes whole, once the last of its jobs is old enough.
#[derive(Debug)]
pub struct Purge {
    before: Timestamp,
    /// The end and id of the last job that was looked at.
    reached: (u64, u64),
    /// Submissions that stay, so that a large array is looked at once.
    spared: BTreeSet<JobId>,
    /// How many submissions have gone.
    pub purged: u64,
}

impl Purge {
    /// One of what ended before this.
    pub fn new(before: Timestamp) -> Self {
        Self { before, reached: (0, 0), spared: BTreeSet::new(), purged: 0 }
    }
}

impl Store {
    /// Takes a purge a short way further, and says whether there is more. Usage and the last id stay.
    pub fn purge(&mut self, purge: &mut Purge, is_needed: impl Fn(JobId) -> bool) -> Result<bool> {
        let sql = format!(
            "SELECT ended_ms, id FROM jobs WHERE (ended_ms, id) > (?1, ?2) AND ended_ms < ?3 \
             ORDER BY ended_ms, id LIMIT {JOBS_PER_STEP}"
        );
        let ((end, id), before) = (purge.reached, purge.before.0);
        let old =
            self.read(&sql, values![end, id, before], |row| Ok((row.count(0)?, row.count(1)?)))?;
        purge.reached = old.last().copied().unwrap_or(purge.reached);
        let ids: BTreeSet<_> = old.iter().map(|(_, id)| JobId(*id)).collect();
        for id in &ids - &purge.spared {
            let younger =
                "SELECT id FROM jobs WHERE id = ?1 AND coalesce(ended_ms, ?2) >= ?2 LIMIT 1";
            if is_needed(id) || self.read_one(younger, values![id.0, before], |_| Ok(()))?.is_some()
            {
                purge.spared.insert(id);
            } else {
                self.forget(id)?;
                purge.purged += 1;
            }
        }
        Ok(old.len() == JOBS_PER_STEP)
    }

    fn forget(&mut self, JobId(id): JobId) -> Result<()> {
        let sql = "SELECT environment FROM payloads WHERE id = ?1";
        let environment = self.read_one(sql, values![id], |row| row.count(0))?;
        for table in ["jobs", "events", "payloads"] {
            self.db.write(&format!("DELETE FROM {table} WHERE id = ?1"), values![id])?;
        }
        let Some(environment) = environment else { return Ok(()) };
        // It may be about to go, so no new job may build on it.
        self.bases.retain(|_, base| base.id != environment);
        self.db.write(
            "DELETE FROM environments WHERE id = ?1 AND NOT EXISTS (SELECT 1 FROM payloads WHERE environment = ?1)",
            values![environment],
        )
    }
}
