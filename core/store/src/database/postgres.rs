//! Runs the store on PostgreSQL. Writes are pipelined, so a commit costs two round trips however
//! many statements it holds.

use std::{
    cell::{Cell, RefCell},
    collections::HashMap,
    pin::pin,
    sync::{Arc, LazyLock},
    time::Duration,
};

use futures_util::{TryStreamExt, future::try_join_all};
use tokio::runtime::{Builder, Runtime};
use tokio_postgres::{
    Client, Statement,
    error::SqlState,
    types::{IsNull, ToSql, Type, private::BytesMut, to_sql_checked},
};

use super::{Database, Row, Url, Value};
use crate::{
    Error, Result, Term,
    migrations::{self, FORMAT},
};

/// The most writes that are queued before they are sent.
const MAX_UNSENT: usize = 1000;
const ROWS_AT_ONCE: usize = 1000;
const CONNECTING_TIME: Duration = Duration::from_secs(15);
/// How long to wait for a server that accepts a request and never answers.
const PATIENCE: Duration = Duration::from_secs(120);
/// How long to wait during a migration, which indexes the whole history.
const MIGRATION_PATIENCE: Duration = Duration::from_secs(6 * 3600);

/// The runtime that drives the connections, separate from any runtime that the caller has.
static RUNTIME: LazyLock<std::io::Result<Runtime>> = LazyLock::new(|| {
    Builder::new_multi_thread().worker_threads(1).thread_name("postgres").enable_all().build()
});

pub(crate) struct Postgres {
    client: Client,
    /// The prepared statements, by their SQL.
    statements: RefCell<HashMap<String, Statement>>,
    /// The writes that wait to be sent in one pipeline.
    unsent: RefCell<Vec<(Statement, Vec<Value<'static>>)>>,
    is_open: Cell<bool>,
    /// The lease under which this connection writes. Without a lease, every commit is refused.
    pub(crate) term: Option<Arc<Term>>,
    /// How long to wait for each answer.
    pub(crate) patience: Duration,
}

/// The most specific text that an error has: the server's message, or else the underlying cause.
pub(super) fn describe(error: &tokio_postgres::Error) -> String {
    if let Some(from_server) = error.as_db_error() {
        return from_server.message().into();
    }
    match std::error::Error::source(error) {
        Some(cause) => cause.to_string(),
        None => error.to_string(),
    }
}

/// Whether an error comes from a mistake in the setup, so that trying again will not help.
fn is_permanent(code: Option<&SqlState>, why: &str) -> bool {
    match code {
        // Class 28 is a failed login, and class 3D is a database that does not exist.
        Some(code) => {
            matches!(&code.code()[..2], "28" | "3D") || *code == SqlState::INSUFFICIENT_PRIVILEGE
        }
        // The client's own errors have no code. A handshake that merely breaks off is transient, like
        // any other lost connection.
        None => ["certificate", "does not support TLS", "password missing"]
            .iter()
            .any(|words| why.contains(words)),
    }
}

impl From<tokio_postgres::Error> for Error {
    fn from(error: tokio_postgres::Error) -> Self {
        if let Some(why) = super::tls::certificate_fault(&error) {
            return Self::Refused(why);
        }
        // The check of the epoch in `commit` fails with this code.
        if error.code() == Some(&SqlState::DIVISION_BY_ZERO) {
            return Self::Deposed;
        }
        let why = describe(&error);
        if !is_permanent(error.code(), &why) {
            Self::Database(why)
        } else if why.contains("password") {
            Self::Refused(format!("{why}; give it in PGPASSWORD, or in the URL"))
        } else {
            Self::Refused(why)
        }
    }
}

impl ToSql for Value<'_> {
    fn to_sql(
        &self,
        kind: &Type,
        out: &mut BytesMut,
    ) -> std::result::Result<IsNull, Box<dyn std::error::Error + Sync + Send>> {
        match self {
            Self::Null => Ok(IsNull::Yes),
            Self::Integer(number) => number.to_sql_checked(kind, out),
            Self::Text(text) => text.to_sql_checked(kind, out),
            Self::Bytes(bytes) => bytes.to_sql_checked(kind, out),
        }
    }

    fn accepts(_: &Type) -> bool {
        true
    }

    to_sql_checked!();
}

fn value(row: &tokio_postgres::Row, nth: usize) -> Result<Value<'_>> {
    Ok(match *row.columns()[nth].type_() {
        Type::INT8 => row.try_get::<_, Option<i64>>(nth)?.into(),
        Type::BYTEA => row.try_get::<_, Option<&[u8]>>(nth)?.into(),
        _ => row.try_get::<_, Option<&str>>(nth)?.into(),
    })
}

/// Turns a statement into PostgreSQL's dialect.
fn translate(sql: &str) -> String {
    let mut pieces = sql.split("INDEXED BY ");
    let mut sql = pieces.next().unwrap_or_default().to_owned();
    for piece in pieces {
        sql += piece.split_once(' ').map_or("", |(_index, rest)| rest);
    }
    sql.replace('?', "$")
}

/// Blocks until `work` is done, or fails when the time is up.
fn wait<T>(
    patience: Duration,
    work: impl Future<Output = std::result::Result<T, tokio_postgres::Error>>,
) -> Result<T> {
    let runtime = RUNTIME.as_ref().map_err(|error| Error::Database(error.to_string()))?;
    let done = tokio::task::block_in_place(|| {
        runtime.block_on(async { tokio::time::timeout(patience, work).await })
    });
    Ok(done.map_err(|_| Error::Database("PostgreSQL does not answer".into()))??)
}

impl Postgres {
    pub(crate) fn connect(url: &Url) -> Result<Self> {
        let tls = url.tls()?;
        let client = wait(CONNECTING_TIME, async {
            let (client, connection) = url.config.connect(tls).await?;
            tokio::spawn(connection);
            // Long reads go a batch at a time, in the order of an index. A bitmap scan would read and
            // sort all the remaining rows for each batch.
            client.batch_execute("SET enable_bitmapscan = off").await?;
            Ok(client)
        })?;
        Ok(Self {
            client,
            statements: RefCell::default(),
            unsent: RefCell::default(),
            is_open: Cell::new(false),
            term: None,
            patience: PATIENCE,
        })
    }

    /// Runs statements that have no parameters, at once and without opening a transaction.
    pub(crate) fn script(&self, sql: &str) -> Result<()> {
        wait(self.patience, self.client.batch_execute(sql))
    }

    /// The version of the schema, which is 0 if the database has no tables yet. A later
    /// release's version is an error.
    fn version(&self) -> Result<usize> {
        let db: &dyn Database = self;
        let sql = "SELECT 1::BIGINT FROM pg_tables \
            WHERE schemaname = current_schema() AND tablename = 'format'";
        if !db.returns_a_row(sql, &[])? {
            return Ok(0);
        }
        let version = db.read_one("SELECT version FROM format", &[], |row| row.count(0))?;
        migrations::check(version.unwrap_or(1) as usize)
    }

    /// Refuses a database whose encoding cannot hold every job name, because one such name would
    /// fail a whole commit.
    fn check_encoding(&self) -> Result<()> {
        let db: &dyn Database = self;
        let sql = "SELECT current_setting('server_encoding')";
        let encoding =
            db.read_one(sql, &[], |row| row.text(0).map(String::from))?.unwrap_or_default();
        let has_cluster = self.version()? > 0;
        // SQL_ASCII keeps any bytes as they are, so a cluster that is already in such a database is
        // safe there.
        if encoding == "UTF8" || (encoding == "SQL_ASCII" && has_cluster) {
            return Ok(());
        }
        let moving = "; `csadmin backup` still reads this one, and `csadmin restore` fills the new";
        Err(Error::Refused(format!(
            "its database has the encoding {encoding}, and must have UTF8; make one with `createdb -E UTF8 -T template0`{}",
            if has_cluster { moving } else { "" }
        )))
    }

    /// Creates the tables, or migrates them to the current format.
    pub(crate) fn migrate(&mut self) -> Result<()> {
        self.check_encoding()?;
        if self.version()? == FORMAT {
            return Ok(());
        }
        self.patience = MIGRATION_PATIENCE;
        // Several master candidates may start at once, so take a lock and read the version again.
        self.script("BEGIN; SELECT pg_advisory_xact_lock(hashtext('capstan'))")?;
        self.is_open.set(true);
        migrations::migrate(self, self.version()?, FORMAT, |script| {
            let script = script.replace("INTEGER", "BIGINT").replace("BLOB", "BYTEA");
            self.script(&script.replace(", WITHOUT ROWID", "").replace(" STRICT", ""))
        })?;
        self.send()?;
        self.script(&format!(
            "CREATE TABLE IF NOT EXISTS format (version BIGINT NOT NULL); DELETE FROM format; INSERT INTO format VALUES ({FORMAT}); COMMIT"
        ))?;
        self.is_open.set(false);
        self.patience = PATIENCE;
        Ok(())
    }

    /// A read-only view of the database as it is at this moment, and its format.
    pub(crate) fn snapshot(url: &Url) -> Result<(Self, usize)> {
        let db = Self::connect(url)?;
        db.begin_reading()?;
        match db.version()? {
            0 => Err(Error::Refused(format!("{url} holds no cluster"))),
            format => Ok((db, format)),
        }
    }

    fn prepared(&self, sql: &str) -> Result<Statement> {
        if let Some(known) = self.statements.borrow().get(sql) {
            return Ok(known.clone());
        }
        let statement = wait(self.patience, self.client.prepare(&translate(sql)))?;
        self.statements.borrow_mut().insert(sql.into(), statement.clone());
        Ok(statement)
    }

    /// Sends the queued writes in one pipeline, and waits for their results.
    fn send(&self) -> Result<()> {
        let unsent = self.unsent.take();
        if unsent.is_empty() {
            return Ok(());
        }
        let sent =
            unsent.iter().map(|(statement, values)| self.client.execute_raw(statement, values));
        wait(self.patience, try_join_all(sent))?;
        Ok(())
    }
}

impl Database for Postgres {
    fn write(&self, sql: &str, values: &[Value<'_>]) -> Result<()> {
        if !self.is_open.replace(true) {
            self.write("BEGIN", &[])?;
        }
        let statement = self.prepared(sql)?;
        self.unsent
            .borrow_mut()
            .push((statement, values.iter().cloned().map(Value::into_owned).collect()));
        if self.unsent.borrow().len() < MAX_UNSENT { Ok(()) } else { self.send() }
    }

    fn read(
        &self,
        sql: &str,
        values: &[Value<'_>],
        each: &mut dyn FnMut(Row<'_>) -> Result<()>,
    ) -> Result<()> {
        self.send()?;
        let statement = self.prepared(sql)?;
        let stream = wait(self.patience, self.client.query_raw(&statement, values))?;
        let mut parts = pin!(stream.try_chunks(ROWS_AT_ONCE));
        while let Some(rows) =
            wait(self.patience, async { parts.try_next().await.map_err(|error| error.1) })?
        {
            for row in rows {
                let values: Result<Vec<_>> = (0..row.len()).map(|nth| value(&row, nth)).collect();
                each(Row(&values?))?;
            }
        }
        Ok(())
    }

    fn is_open(&self) -> bool {
        self.is_open.get()
    }

    fn begin_reading(&self) -> Result<()> {
        self.script("BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY")
    }

    /// Commits, unless another controller has taken the lease. The check of the epoch fails by
    /// dividing by zero, and locks the epoch against change. The check and the commit are sent in
    /// one message, so a controller that is paused cannot keep that lock.
    fn commit(&self) -> Result<()> {
        // The lease is checked even if nothing was written, because the controller is about to
        // answer from what it has read.
        let epoch = match &self.term {
            Some(term) if term.is_held() => term.epoch(),
            _ => return Err(Error::Deposed),
        };
        if !self.is_open.get() {
            return Ok(());
        }
        self.send()?;
        self.script(&format!("SELECT 1 / count(*) FROM (SELECT FROM lease WHERE epoch = {epoch} FOR KEY SHARE) AS held; COMMIT"))?;
        self.is_open.set(false);
        Ok(())
    }

    fn roll_back(&self) -> Result<()> {
        self.unsent.take();
        self.is_open.set(false);
        self.script("ROLLBACK")
    }
}
