//! Reads a store of any format up to the current one, without changing it.

use std::{fs, path::Path};

use crate::{
    Error, Result, Store, Url,
    copy::copy_tables,
    database::{Database, Postgres, Sqlite},
    migrations::FORMAT,
};

/// A store as it is at one moment, whatever is written to it later. A controller may be using it.
pub struct Snapshot {
    db: Box<dyn Database>,
    format: usize,
}

impl Snapshot {
    /// A snapshot of a SQLite file.
    pub fn of_file(path: &Path) -> Result<Self> {
        let (db, format) = Sqlite::snapshot(path)?;
        Ok(Self { db: Box::new(db), format })
    }

    /// A snapshot of a PostgreSQL database.
    pub fn of_database(url: &Url) -> Result<Self> {
        let (db, format) = Postgres::snapshot(url)?;
        Ok(Self { db: Box::new(db), format })
    }

    /// A store for reading the snapshot. An earlier format is migrated in a temporary copy.
    pub fn open(self) -> Result<Store> {
        if self.format == FORMAT {
            return Ok(Store::on(self.db));
        }
        let copy = Sqlite::temporary(self.format)?;
        self.copy_to(&copy)?;
        copy.migrate(FORMAT)?;
        Ok(Store::on(Box::new(copy)))
    }

    /// Copies the snapshot to a new SQLite file that only its owner can read. The file appears whole
    /// or not at all. It has the snapshot's format, so the release that wrote the store can read it.
    pub fn back_up(&self, path: &Path) -> Result<()> {
        let partial = path.with_added_extension(format!("partial-{}", std::process::id()));
        let result = self.write_and_rename(&partial, path);
        if result.is_err() {
            _ = fs::remove_file(&partial);
        }
        result
    }

    fn write_and_rename(&self, partial: &Path, path: &Path) -> Result<()> {
        self.copy_to(&Sqlite::open_in_format(partial, false, self.format)?)?;
        let folder = match path.parent() {
            Some(folder) if !folder.as_os_str().is_empty() => folder,
            _ => Path::new("."),
        };
        let failed = |error| Error::File(path.into(), error);
        fs::rename(partial, path).map_err(failed)?;
        fs::File::open(folder).and_then(|folder| folder.sync_all()).map_err(failed)
    }

    fn copy_to(&self, copy: &Sqlite) -> Result<()> {
        copy_tables(&*self.db, copy, self.format)?;
        copy.commit()
    }
}
