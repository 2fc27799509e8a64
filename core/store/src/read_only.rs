//! Opens a second connection to a running controller's store, for reading alone.
//!
//! Such a connection sees only committed data, and each query sees the latest commit. A snapshot, by
//! contrast, keeps seeing the moment at which it was opened.

use std::path::Path;

use crate::{
    Error, Result, Store, Url,
    database::{Database, Postgres, Sqlite},
    file_in,
};

impl Store {
    /// Connects to the SQLite store of a state directory, which [`Self::open`] must have opened already.
    pub fn reader_of_directory(dir: &Path) -> Result<Self> {
        let path = file_in(dir);
        // Opening a missing file would create it.
        std::fs::metadata(&path).map_err(|error| Error::File(path.clone(), error))?;
        let db = Sqlite::open(&path, true)?;
        db.read("PRAGMA query_only = ON", &[], &mut |_| Ok(()))?;
        Ok(Self::on(db))
    }

    /// Connects to a PostgreSQL database that has its tables already.
    pub fn reader_of_database(url: &Url) -> Result<Self> {
        let db = Postgres::connect(url)?;
        db.script("SET default_transaction_read_only = on")?;
        Ok(Self::on(db))
    }
}
