//! The cluster's durable state, in SQLite.
//!
//! Writes join one open transaction, and reads see them. Nothing is durable, and so nothing may be
//! acknowledged or dispatched, until [`Store::commit`] returns.

mod certificates;
mod configurations;
mod environment;
mod job_record;
mod payloads;
mod records;
#[cfg(test)]
mod tests;

use std::{
    fs::{self, File, TryLockError},
    io,
    os::unix::fs::DirBuilderExt,
    path::{Path, PathBuf},
};

use capstan_model::JobId;
use rusqlite::{Connection, Params, Row};

pub use certificates::Certificate;
pub use configurations::{AppliedPolicy, Provenance, StoredConfig};
pub use payloads::{Environment, Outline};

/// The script at index N takes the schema from version N to N + 1. A released one never changes.
const MIGRATIONS: [&str; 1] = [include_str!("migrations/1.sql")];

/// Why the store could not be used.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// Its directory could not be made or opened.
    #[error("cannot use the state directory {0}: {1}")]
    Directory(PathBuf, io::Error),
    /// Its file is not a database that can be opened.
    #[error("cannot open {0}: {1}")]
    Unreadable(PathBuf, rusqlite::Error),
    /// Another controller has it.
    #[error("another controller is already running on {0}")]
    Locked(PathBuf),
    /// A later release wrote it.
    #[error("the store has format {0}, and this release reads up to {known}; run a later one", known = MIGRATIONS.len())]
    TooNew(usize),
    /// SQLite failed.
    #[error("the store failed: {0}")]
    Sqlite(rusqlite::Error),
    /// A record could not be read.
    #[error("the store holds a damaged record: {0}")]
    Damaged(String),
}

impl From<rusqlite::Error> for Error {
    fn from(error: rusqlite::Error) -> Self {
        Self::Sqlite(error)
    }
}

impl From<serde_json::Error> for Error {
    fn from(error: serde_json::Error) -> Self {
        Self::Damaged(error.to_string())
    }
}

/// The result of using the store.
pub type Result<T> = std::result::Result<T, Error>;

/// An open store. No other process can open it while this one lives.
pub struct Store {
    db: Connection,
    bases: environment::Bases,
    /// The largest id among the jobs that have been written, and among those that have been committed.
    last_id: Option<JobId>,
    committed_id: Option<JobId>,
    _lock: File,
}

impl Store {
    /// Opens the store in `dir`, making it or bringing its format up to date as needed.
    pub fn open(dir: &Path) -> Result<Self> {
        let unusable = |error| Error::Directory(dir.into(), error);
        fs::DirBuilder::new().recursive(true).mode(0o700).create(dir).map_err(unusable)?;
        let lock = File::create(dir.join("lock")).map_err(unusable)?;
        lock.try_lock().map_err(|error| match error {
            TryLockError::WouldBlock => Error::Locked(dir.into()),
            TryLockError::Error(error) => unusable(error),
        })?;
        let path = dir.join("capstan.db");
        let unreadable = |error| Error::Unreadable(path.clone(), error);
        let db = Connection::open(&path).map_err(unreadable)?;
        db.set_prepared_statement_cache_capacity(64);
        db.execute_batch(
            "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA foreign_keys = ON",
        )
        .map_err(unreadable)?;
        let version: usize = db.pragma_query_value(None, "user_version", |row| row.get(0))?;
        for (script, next) in
            MIGRATIONS.get(version..).ok_or(Error::TooNew(version))?.iter().zip(version + 1..)
        {
            db.execute_batch(&format!("BEGIN; {script} PRAGMA user_version = {next}; COMMIT"))?;
        }
        Ok(Self {
            db,
            bases: environment::Bases::default(),
            last_id: None,
            committed_id: None,
            _lock: lock,
        })
    }

    /// Makes every write so far durable. After an error, call [`Self::roll_back`].
    pub fn commit(&mut self) -> Result<()> {
        if let Some(id) = self.last_id.filter(|_| self.last_id != self.committed_id) {
            self.write("UPDATE cluster SET last_job_id = ?1 WHERE last_job_id < ?1", [id.0])?;
        }
        if !self.db.is_autocommit() {
            self.db.prepare_cached("COMMIT")?.execute([])?;
        }
        self.committed_id = self.last_id;
        Ok(())
    }

    /// Forgets every write since the last commit.
    pub fn roll_back(&mut self) -> Result<()> {
        (self.bases, self.last_id) = (Default::default(), self.committed_id);
        if !self.db.is_autocommit() {
            self.db.execute_batch("ROLLBACK")?;
        }
        Ok(())
    }

    fn write(&self, sql: &str, params: impl Params) -> Result<usize> {
        if self.db.is_autocommit() {
            self.db.prepare_cached("BEGIN IMMEDIATE")?.execute([])?;
        }
        Ok(self.db.prepare_cached(sql)?.execute(params)?)
    }

    fn read<T, C: FromIterator<T>>(
        &self,
        sql: &str,
        params: impl Params,
        item: impl FnMut(&Row<'_>) -> Result<T>,
    ) -> Result<C> {
        self.db.prepare_cached(sql)?.query_and_then(params, item)?.collect()
    }

    fn read_one<T>(
        &self,
        sql: &str,
        params: impl Params,
        item: impl FnMut(&Row<'_>) -> Result<T>,
    ) -> Result<Option<T>> {
        Ok(self.read::<T, Vec<T>>(sql, params, item)?.pop())
    }
}
