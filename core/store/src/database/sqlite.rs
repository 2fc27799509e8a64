//! Runs the store on SQLite, in WAL mode, with every commit synced to disk.

use std::{fs::File, os::unix::fs::OpenOptionsExt, path::Path};

use rusqlite::{
    Connection, ErrorCode, OpenFlags, ToSql, params_from_iter,
    types::{Assign, ValueRef},
};

use super::{Database, Row, Value};
use crate::{
    Error, Result,
    migrations::{self, FORMAT},
};

pub(crate) struct Sqlite(Connection);

impl From<rusqlite::Error> for Error {
    fn from(error: rusqlite::Error) -> Self {
        Self::Database(error.to_string())
    }
}

/// Converts the error of a query. A corrupt page counts as damage, because it fails only the query
/// that reads it and leaves the open transaction as it was.
fn read_failure(error: rusqlite::Error) -> Error {
    match error.sqlite_error_code() {
        Some(ErrorCode::DatabaseCorrupt) => Error::Damaged(error.to_string()),
        _ => error.into(),
    }
}

impl ToSql for Value<'_> {
    fn to_sql(&self, to: Assign) -> rusqlite::Result<()> {
        let value = match self {
            Self::Null => ValueRef::Null,
            Self::Integer(number) => ValueRef::Integer(*number),
            Self::Text(text) => ValueRef::Text(text.as_bytes()),
            Self::Bytes(bytes) => ValueRef::Blob(bytes),
        };
        value.to_sql(to)
    }
}

fn version(db: &Connection) -> rusqlite::Result<usize> {
    db.pragma_query_value(None, "user_version", |row| row.get(0))
}

impl Sqlite {
    /// Opens a file and migrates it. A missing file is created, readable by its owner alone. Unless
    /// `is_live`, there is no write-ahead log, so the file is complete after each commit.
    pub(crate) fn open(path: &Path, is_live: bool) -> Result<Self> {
        Self::open_in_format(path, is_live, FORMAT)
    }

    /// Works like [`Self::open`], but migrates no further than `format`.
    pub(crate) fn open_in_format(path: &Path, is_live: bool, format: usize) -> Result<Self> {
        if !path.exists() {
            let made = File::options().write(true).create_new(true).mode(0o600).open(path);
            made.map_err(|error| Error::File(path.into(), error))?;
        }
        // The format is checked through a read-only connection, because even closing a writable
        // connection may change the file.
        let unreadable = |error: rusqlite::Error| Error::Unreadable(path.into(), error.to_string());
        let found = Connection::open_with_flags(path, OpenFlags::SQLITE_OPEN_READ_ONLY)
            .and_then(|db| version(&db));
        migrations::check(found.map_err(unreadable)?)?;
        let db = Connection::open(path).map_err(unreadable)?;
        let journal = if is_live { "WAL" } else { "DELETE" };
        db.execute_batch(&format!("PRAGMA journal_mode = {journal}; PRAGMA synchronous = FULL"))
            .map_err(unreadable)?;
        Self::migrated(db, format)
    }

    pub(crate) fn in_memory() -> Result<Self> {
        Self::migrated(Connection::open_in_memory()?, FORMAT)
    }

    /// An empty store in a private file that has no name, and so goes with this value.
    pub(crate) fn temporary(format: usize) -> Result<Self> {
        Self::migrated(Connection::open("")?, format)
    }

    fn migrated(db: Connection, format: usize) -> Result<Self> {
        db.set_prepared_statement_cache_capacity(96);
        db.execute_batch("PRAGMA foreign_keys = ON")?;
        let db = Self(db);
        db.migrate(format)?;
        Ok(db)
    }

    /// Brings the store up to a format. After an error, closing the connection undoes all of that.
    pub(crate) fn migrate(&self, format: usize) -> Result<()> {
        let found = version(&self.0)?;
        if found >= format {
            return Ok(());
        }
        let run = |script: &str| Ok(self.0.execute_batch(script)?);
        run("BEGIN IMMEDIATE")?;
        migrations::migrate(self, found, format, run)?;
        run(&format!("PRAGMA user_version = {format}; COMMIT"))?;
        // The log has grown by as much as was converted, and would keep that size.
        run("PRAGMA wal_checkpoint(TRUNCATE)")
    }

    /// How SQLite would run a query on an empty store.
    #[cfg(test)]
    pub(crate) fn plan(sql: &str) -> String {
        let Self(db) = Self::in_memory().unwrap();
        let mut statement = db.prepare(&format!("EXPLAIN QUERY PLAN {sql}")).unwrap();
        let steps = statement.raw_query().mapped(|row| row.get(3));
        steps.map(|step| step.unwrap()).collect::<Vec<String>>().join("; ")
    }

    /// A read-only view of the file as it is at this moment, and its format.
    pub(crate) fn snapshot(path: &Path) -> Result<(Self, usize)> {
        let unreadable = |why: String| Error::Unreadable(path.into(), why);
        File::open(path).map_err(|error| unreadable(error.to_string()))?;
        let open = || {
            let db = Connection::open_with_flags(path, OpenFlags::SQLITE_OPEN_READ_ONLY)?;
            db.execute_batch("BEGIN")?;
            Ok((version(&db)?, db))
        };
        match open().map_err(|error: rusqlite::Error| unreadable(error.to_string()))? {
            (0, _) => Err(unreadable("it is not a store of Capstan's".into())),
            (format, db) => Ok((Self(db), migrations::check(format)?)),
        }
    }

    /// Ends the open transaction, if there is one, with `COMMIT` or `ROLLBACK`.
    fn end(&self, how: &str) -> Result<()> {
        if self.is_open() {
            self.0.prepare_cached(how)?.execute([])?;
        }
        Ok(())
    }
}

impl Database for Sqlite {
    fn write(&self, sql: &str, values: &[Value<'_>]) -> Result<()> {
        if !self.is_open() {
            self.0.prepare_cached("BEGIN IMMEDIATE")?.execute([])?;
        }
        self.0.prepare_cached(sql)?.execute(params_from_iter(values))?;
        Ok(())
    }

    fn read(
        &self,
        sql: &str,
        values: &[Value<'_>],
        each: &mut dyn FnMut(Row<'_>) -> Result<()>,
    ) -> Result<()> {
        let mut statement = self.0.prepare_cached(sql)?;
        let columns = statement.column_count();
        let mut rows = statement.query(params_from_iter(values))?;
        while let Some(row) = rows.next().map_err(read_failure)? {
            let value = |nth| {
                Ok(match row.get_ref(nth)? {
                    ValueRef::Null | ValueRef::Real(_) => Value::Null,
                    ValueRef::Integer(number) => Value::Integer(number),
                    // Text that is not UTF-8 is damaged. Passing it on as bytes fails only the code
                    // that reads this column.
                    ValueRef::Text(bytes) => str::from_utf8(bytes)
                        .map_or(Value::Bytes(bytes.into()), |text| Value::Text(text.into())),
                    ValueRef::Blob(bytes) => Value::Bytes(bytes.into()),
                })
            };
            let values = (0..columns).map(value).collect::<Result<Vec<_>>>()?;
            each(Row(&values))?;
        }
        Ok(())
    }

    fn is_open(&self) -> bool {
        !self.0.is_autocommit()
    }

    fn begin_reading(&self) -> Result<()> {
        self.0.prepare_cached("BEGIN")?.execute([])?;
        Ok(())
    }

    fn commit(&self) -> Result<()> {
        self.end("COMMIT")
    }

    fn roll_back(&self) -> Result<()> {
        self.end("ROLLBACK")
    }
}
