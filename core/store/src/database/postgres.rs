//! PostgreSQL. Writes are sent in a pipeline, so a commit costs two round trips however much it holds.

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

use super::{Database, MIGRATIONS, Row, Url, Value, migrations_after};
use crate::{Error, Result, Term};

const MAX_UNSENT: usize = 1000;
const ROWS_AT_ONCE: usize = 1000;
const CONNECTING_TIME: Duration = Duration::from_secs(15);
/// For a server that takes a request and never answers.
const PATIENCE: Duration = Duration::from_secs(120);

/// It drives the connections, apart from any runtime that the caller has.
static RUNTIME: LazyLock<std::io::Result<Runtime>> = LazyLock::new(|| {
    Builder::new_multi_thread().worker_threads(1).thread_name("postgres").enable_all().build()
});

pub(crate) struct Postgres {
    client: Client,
    statements: RefCell<HashMap<String, Statement>>,
    unsent: RefCell<Vec<(Statement, Vec<Value<'static>>)>>,
    is_open: Cell<bool>,
    /// Without one, nothing is committed.
    pub(crate) term: Option<Arc<Term>>,
    pub(crate) patience: Duration,
}

pub(super) fn describe(error: &tokio_postgres::Error) -> String {
    let cause = std::error::Error::source(error).map(ToString::to_string);
    error.as_db_error().map(|error| error.message().into()).or(cause).unwrap_or(error.to_string())
}

impl From<tokio_postgres::Error> for Error {
    fn from(error: tokio_postgres::Error) -> Self {
        let is_lasting = |code: &SqlState| {
            ["28", "3D"].contains(&&code.code()[..2]) || *code == SqlState::INSUFFICIENT_PRIVILEGE
        };
        if let Some(why) = super::tls::certificate_fault(&error) {
            return Self::Refused(why);
        }
        // These have no code. A handshake that only breaks off is as passing as any other connection.
        let why = describe(&error);
        let is_mistake = ["certificate", "does not support TLS", "password missing"]
            .iter()
            .any(|words| why.contains(words));
        match error.code() {
            // See `commit`.
            Some(&SqlState::DIVISION_BY_ZERO) => Self::Deposed,
            code if !code.map_or(is_mistake, is_lasting) => Self::Database(why),
            _ if why.contains("password") => {
                Self::Refused(format!("{why}; give it in PGPASSWORD, or in the URL"))
            }
            _ => Self::Refused(why),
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

fn owned(value: &Value<'_>) -> Value<'static> {
    match value {
        Value::Null => Value::Null,
        Value::Integer(number) => Value::Integer(*number),
        Value::Text(text) => Value::Text(text.to_string().into()),
        Value::Bytes(bytes) => Value::Bytes(bytes.to_vec().into()),
    }
}

fn value(row: &tokio_postgres::Row, nth: usize) -> Result<Value<'_>> {
    Ok(match *row.columns()[nth].type_() {
        Type::INT8 => row.try_get::<_, Option<i64>>(nth)?.into(),
        Type::BYTEA => row.try_get::<_, Option<&[u8]>>(nth)?.into(),
        _ => row.try_get::<_, Option<&str>>(nth)?.into(),
    })
}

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
            Ok(client)
        })?;
        let (statements, unsent, is_open) = Default::default();
        Ok(Self { client, statements, unsent, is_open, term: None, patience: PATIENCE })
    }

    /// Runs statements that have no parameters, outside the open transaction if there is none.
    pub(crate) fn script(&self, sql: &str) -> Result<()> {
        wait(self.patience, self.client.batch_execute(sql))
    }

    fn version(&self) -> Result<usize> {
        let sql = "SELECT count(*) FROM pg_tables WHERE schemaname = current_schema() AND tablename = 'format'";
        let mut version = 0;
        for sql in [sql, "SELECT version FROM format"] {
            self.read(sql, &[], &mut |row| row.count(0).map(|count| version = count as usize))?;
            if version == 0 {
                break;
            }
        }
        Ok(version)
    }

    /// Refuses a database that could not store every job's name, since one such name would fail a commit.
    fn check_encoding(&self) -> Result<()> {
        let mut encoding = String::new();
        let sql = "SELECT current_setting('server_encoding')";
        self.read(sql, &[], &mut |row| row.text(0).map(|name| encoding = name.into()))?;
        let has_cluster = self.version()? > 0;
        // SQL_ASCII keeps any bytes as they are, so a cluster that is in one already is safe there.
        if encoding == "UTF8" || (encoding == "SQL_ASCII" && has_cluster) {
            return Ok(());
        }
        let moving = "; `csadmin backup` still reads this one, and `csadmin restore` fills the new";
        Err(Error::Refused(format!(
            "its database has the encoding {encoding}, and must have UTF8; make one with `createdb -E UTF8 -T template0`{}",
            if has_cluster { moving } else { "" }
        )))
    }

    /// Makes the tables, or brings their format up to date.
    pub(crate) fn migrate(&self) -> Result<()> {
        self.check_encoding()?;
        if migrations_after(self.version()?)?.next().is_none() {
            return Ok(());
        }
        // Candidates may all start at once.
        self.script("BEGIN; SELECT pg_advisory_xact_lock(hashtext('capstan'))")?;
        for (script, next) in migrations_after(self.version()?)? {
            let script = script.replace("INTEGER", "BIGINT").replace("BLOB", "BYTEA");
            self.script(&script.replace(", WITHOUT ROWID", "").replace(" STRICT", ""))?;
            self.script(&format!(
                "CREATE TABLE IF NOT EXISTS format (version BIGINT NOT NULL); DELETE FROM format; INSERT INTO format VALUES ({next})"
            ))?;
        }
        self.script("COMMIT")
    }

    /// The database as it is at this moment, whatever is written to it later.
    pub(crate) fn snapshot(url: &Url) -> Result<Self> {
        let db = Self::connect(url)?;
        db.script("BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY")?;
        match db.version()? {
            0 => Err(Error::Refused(format!("{url} holds no cluster"))),
            version if version > MIGRATIONS.len() => Err(Error::TooNew(version)),
            _ => Ok(db),
        }
    }

    fn prepared(&self, sql: &str) -> Result<Statement> {
        if let Some(known) = self.statements.borrow().get(sql) {
            return Ok(known.clone());
        }
        let statement = wait(self.patience, self.client.prepare(&sql.replace('?', "$")))?;
        self.statements.borrow_mut().insert(sql.into(), statement.clone());
        Ok(statement)
    }

    fn send(&self) -> Result<()> {
        let unsent = self.unsent.take();
        let sent =
            unsent.iter().map(|(statement, values)| self.client.execute_raw(statement, values));
        if unsent.is_empty() { Ok(()) } else { wait(self.patience, try_join_all(sent)).map(drop) }
    }
}

impl Database for Postgres {
    fn write(&self, sql: &str, values: &[Value<'_>]) -> Result<()> {
        if !self.is_open.replace(true) {
            self.write("BEGIN", &[])?;
        }
        let statement = self.prepared(sql)?;
        self.unsent.borrow_mut().push((statement, values.iter().map(owned).collect()));
        if self.unsent.borrow().len() < MAX_UNSENT { Ok(()) } else { self.send() }
    }

    fn read(
        &self,
        sql: &str,
        values: &[Value<'_>],
        each: &mut dyn FnMut(Row<'_>) -> Result<()>,
    ) -> Result<()> {
        self.send()?;
        let mut parts = pin!(
            wait(self.patience, self.client.query_raw(&self.prepared(sql)?, values))?
                .try_chunks(ROWS_AT_ONCE)
        );
        while let Some(rows) =
            wait(self.patience, async { parts.try_next().await.map_err(|error| error.1) })?
        {
            for row in rows {
                each(Row(&(0..row.len())
                    .map(|nth| value(&row, nth))
                    .collect::<Result<Vec<_>>>()?))?;
            }
        }
        Ok(())
    }

    fn is_open(&self) -> bool {
        self.is_open.get()
    }

    /// The check of the epoch fails by dividing by zero, and locks out a change of it. It is in one
    /// message with the commit, so a controller that is paused cannot hold that lock.
    fn commit(&self) -> Result<()> {
        // One that has written nothing has still seen things, and is about to tell of them.
        let epoch = self.term.as_ref().filter(|term| term.is_held()).ok_or(Error::Deposed)?.epoch();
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
