//! The cluster's durable state, in SQLite or PostgreSQL.
//!
//! Writes join one open transaction, and reads see them. Nothing is durable, and so nothing may be
//! acknowledged or dispatched, until [`Store::commit`] returns.

mod certificates;
mod configurations;
mod copy;
mod database;
mod directory;
mod environment;
mod job_record;
mod jobs;
mod lease;
mod payloads;
mod purge;
mod read_only;
mod records;
mod replies;

use std::{io, path::PathBuf, sync::Arc};

use capstan_model::{JobId, Timestamp};

pub use certificates::{Certificate, Secret, Standing, Validity};
pub use configurations::{AppliedPolicy, Provenance, StoredConfig};
pub use database::Url;
use database::{Database, MIGRATIONS, Row, Sqlite, Value, values};
pub use directory::{Lock, check_place, file_in};
pub use lease::{Standby, Term};
pub use payloads::{Environment, Outline};
pub use purge::Purge;

/// Why the store could not be used.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// A directory or file could not be made.
    #[error("cannot use {0}: {1}")]
    File(PathBuf, io::Error),
    /// A file is not one that can be opened.
    #[error("cannot open {0}: {1}")]
    Unreadable(PathBuf, String),
    /// Its directory is on a network file system of this type.
    #[error(
        "{0} is on a network file system ({1}), where SQLite could lose jobs; give --dir on a local disk, or use PostgreSQL"
    )]
    Remote(PathBuf, String),
    /// Another controller has it.
    #[error("another controller is already running on {0}")]
    Locked(PathBuf),
    /// The SQLite file of a directory that has had a cluster is empty or gone.
    #[error(
        "{} is empty or missing, and this directory has had a cluster; `csadmin restore FILE` brings back a backup, or move {} away to begin a new cluster", file_in(.0).display(), .0.display()
    )]
    Lost(PathBuf),
    /// A later release wrote it.
    #[error("the store has format {0}, and this release reads up to {known}; run a later one", known = MIGRATIONS.len())]
    TooNew(usize),
    /// It was to be filled, and is in use.
    #[error("the store already holds a cluster")]
    NotEmpty,
    /// The URL of a database is not one.
    #[error("the URL of `store` cannot be used: {0}")]
    Url(String),
    /// PostgreSQL and this controller do not accept each other, which waiting will not mend.
    #[error("cannot use PostgreSQL: {0}")]
    Refused(String),
    /// The database failed, or cannot be reached.
    #[error("the store failed: {0}")]
    Database(String),
    /// Another controller is in charge, or may be.
    #[error("this controller has lost its lease")]
    Deposed,
    /// A record could not be read.
    #[error("the store holds a damaged record: {0}")]
    Damaged(String),
}

impl Error {
    /// Whether the open transaction is lost with it, and another try may do better.
    pub fn is_passing(&self) -> bool {
        matches!(self, Self::Database(_) | Self::Deposed)
    }
}

impl From<serde_json::Error> for Error {
    fn from(error: serde_json::Error) -> Self {
        Self::Damaged(error.to_string())
    }
}

/// The result of using the store.
pub type Result<T> = std::result::Result<T, Error>;

/// It is no less than the time, so that it rises even when a store is restored or begun afresh.
fn epoch_after(last: u64, now: Timestamp) -> u64 {
    (last + 1).max(now.0)
}

/// An open store.
pub struct Store {
    db: Box<dyn Database>,
    epoch: u64,
    term: Option<Arc<Term>>,
    bases: environment::Bases,
    /// The largest id among the jobs that have been written, and among those that have been committed.
    last_id: Option<JobId>,
    committed_id: Option<JobId>,
}

impl Store {
    fn on(db: impl Database + 'static) -> Self {
        Self {
            db: Box::new(db),
            epoch: 0,
            term: None,
            bases: Default::default(),
            last_id: None,
            committed_id: None,
        }
    }

    /// Opens a directory's SQLite store for a new epoch, making it or bringing its format up to date as needed.
    pub fn open(Lock { dir, .. }: &Lock, now: Timestamp) -> Result<Self> {
        check_place(dir)?;
        if directory::has_lost_store(dir) {
            return Err(Error::Lost(dir.clone()));
        }
        if !file_in(dir).exists() {
            directory::make_store(dir)?;
        }
        directory::note_store(dir)?;
        let mut store = Self::on(Sqlite::open(&file_in(dir), true)?);
        let last = store.read_one("SELECT epoch FROM lease", &[], |row| row.count(0))?;
        store.epoch = epoch_after(last.unwrap_or(0), now);
        store.db.write("UPDATE lease SET epoch = ?1", values![store.epoch])?;
        store.commit().map(|()| store)
    }

    /// As [`Self::open`], except that an empty store takes the place of one that was lost.
    pub fn open_for_restore(lock: &Lock, now: Timestamp) -> Result<Self> {
        if directory::has_lost_store(&lock.dir) {
            directory::make_store(&lock.dir)?;
        }
        Self::open(lock, now)
    }

    /// One that lasts only as long as this value, for tests.
    pub fn in_memory() -> Result<Self> {
        Sqlite::in_memory().map(Self::on)
    }

    /// It is larger than that of every controller before.
    pub fn epoch(&self) -> u64 {
        self.epoch
    }

    /// The lease by which it is written, if it is in PostgreSQL.
    pub fn term(&self) -> Option<&Arc<Term>> {
        self.term.as_ref()
    }

    /// Makes every write so far durable. After an error, call [`Self::roll_back`]; though with a
    /// [`Term`], the writes may then have been made.
    pub fn commit(&mut self) -> Result<()> {
        if let Some(id) = self.last_id.filter(|_| self.last_id != self.committed_id) {
            self.db.write(
                "UPDATE cluster SET last_job_id = ?1 WHERE last_job_id < ?1",
                values![id.0],
            )?;
        }
        self.db.commit()?;
        self.committed_id = self.last_id;
        Ok(())
    }

    /// Whether anything has been written since the last commit.
    pub fn has_writes(&self) -> bool {
        self.db.is_open()
    }

    /// Forgets every write since the last commit.
    pub fn roll_back(&mut self) -> Result<()> {
        (self.bases, self.last_id) = (Default::default(), self.committed_id);
        self.db.roll_back()
    }

    fn read<T>(
        &self,
        sql: &str,
        values: &[Value<'_>],
        mut item: impl FnMut(Row<'_>) -> Result<T>,
    ) -> Result<Vec<T>> {
        let mut items = Vec::new();
        self.db.read(sql, values, &mut |row| item(row).map(|item| items.push(item))).map(|()| items)
    }

    /// As [`Self::read`], leaving out the rows that cannot be read. `name` names such a row for the log.
    fn read_intact<T>(
        &self,
        sql: &str,
        values: &[Value<'_>],
        name: impl Fn(Row<'_>) -> String,
        item: impl Fn(Row<'_>) -> Result<T>,
    ) -> Result<Vec<T>> {
        let mut items = Vec::new();
        self.db.read(sql, values, &mut |row| {
            match item(row) {
                Ok(item) => items.push(item),
                Err(error) => tracing::warn!("{} is left out, because {error}", name(row)),
            }
            Ok(())
        })?;
        Ok(items)
    }

    fn read_one<T>(
        &self,
        sql: &str,
        values: &[Value<'_>],
        item: impl FnMut(Row<'_>) -> Result<T>,
    ) -> Result<Option<T>> {
        Ok(self.read(sql, values, item)?.pop())
    }
}

impl Drop for Store {
    fn drop(&mut self) {
        self.term.iter().for_each(|term| term.resign());
    }
}
