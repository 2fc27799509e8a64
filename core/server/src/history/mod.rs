//! The history reader reads finished jobs, events, commands and past configurations from the store.
//!
//! The reader has its own thread and its own read-only connection, so it sees only committed data and
//! never holds up the transaction core. Each query sees the latest commit. A read that must agree
//! with the engine at one commit, such as whether an array has ended, belongs on the core instead.

use std::{path::PathBuf, thread};

use capstan_store::{Error as StoreError, Store, StoredConfig, Url};
use tokio::sync::{mpsc, oneshot};

use crate::error::{Error, OperationError, Result};

/// When this many queries wait, further callers wait for room, in order.
const MAX_QUERIES: usize = 256;

/// Where the store is.
pub(crate) enum Source {
    /// SQLite, in this state directory.
    Directory(PathBuf),
    /// PostgreSQL.
    Database(Url),
}

/// The reader's connection, which is opened again after it fails.
struct Connection {
    source: Source,
    store: Option<Store>,
    /// Whether the last try to connect failed. Only the first failure in a row is logged.
    is_failing: bool,
}

impl Connection {
    fn open(&mut self) -> capstan_store::Result<&Store> {
        let store = match self.store.take() {
            Some(store) => store,
            None => self.connect()?,
        };
        Ok(self.store.insert(store))
    }

    fn connect(&mut self) -> capstan_store::Result<Store> {
        let result = match &self.source {
            Source::Directory(dir) => Store::reader_of_directory(dir),
            Source::Database(url) => Store::reader_of_database(url),
        };
        match &result {
            Err(error) if !self.is_failing => tracing::warn!(
                "cannot open a second connection to the store, so listings and rollbacks may fail: {error}"
            ),
            Ok(_) if self.is_failing => {
                tracing::info!("the second connection to the store is open")
            }
            _ => {}
        }
        self.is_failing = result.is_err();
        result
    }

    fn read<T>(&mut self, mut query: impl FnMut(&Store) -> capstan_store::Result<T>) -> Result<T> {
        let mut result = self.open().and_then(&mut query);
        if result.as_ref().is_err_and(StoreError::is_transient) {
            // The connection may have broken while it was idle, so a new connection gets one try.
            self.store = None;
            result = self.open().and_then(&mut query);
        }
        result.map_err(|error| match (&error, &self.source) {
            (StoreError::Damaged(_), _) => OperationError::Damaged(error.to_string()),
            // An outage of PostgreSQL will pass, or another controller will take over.
            (_, Source::Database(_)) if error.is_transient() => {
                OperationError::Unavailable(error.to_string())
            }
            _ => OperationError::internal(error),
        })
    }
}

type Query = Box<dyn FnOnce(&mut Connection) + Send>;

/// The way to the reader's thread, which ends when the last clone is dropped.
#[derive(Clone)]
pub(crate) struct HistoryReader(mpsc::Sender<Query>);

impl HistoryReader {
    pub(crate) fn spawn(source: Source) -> Result<Self, Error> {
        let (sender, mut queries) = mpsc::channel::<Query>(MAX_QUERIES);
        let run = move || {
            let mut connection = Connection { source, store: None, is_failing: false };
            // Connecting now spares the first query the wait. After a failure, that query tries again.
            _ = connection.open();
            while let Some(query) = queries.blocking_recv() {
                query(&mut connection);
            }
        };
        thread::Builder::new().name("history".into()).spawn(run).map_err(|_| Error::Stopped)?;
        Ok(Self(sender))
    }

    /// Runs a query on committed data. The query runs a second time if the connection had broken.
    pub(crate) async fn read<T: Send + 'static>(
        &self,
        query: impl FnMut(&Store) -> capstan_store::Result<T> + Send + 'static,
    ) -> Result<T> {
        self.run(|connection| connection.read(query)).await
    }

    async fn run<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut Connection) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let (sender, result) = oneshot::channel();
        let run: Query = Box::new(|connection| _ = sender.send(work(connection)));
        self.0.send(run).await.map_err(|_| OperationError::Stopped)?;
        result.await.unwrap_or(Err(OperationError::Stopped))
    }

    /// Lets `step` change a value by reading the store at one commit, and returns the value. The step
    /// is taken a second time if the connection had broken.
    pub(crate) async fn advance<T: Send + 'static>(
        &self,
        mut value: T,
        mut step: impl FnMut(&mut T, &Store) -> capstan_store::Result<()> + Send + 'static,
    ) -> Result<T> {
        self.run(move |connection| {
            connection.read(|store| store.at_one_commit(|store| step(&mut value, store)))?;
            Ok(value)
        })
        .await
    }

    /// The configuration numbered `serial`, or else the configuration that is `steps_back` before the
    /// latest. The result includes its number.
    pub(crate) async fn configuration(
        &self,
        serial: Option<u64>,
        steps_back: u64,
    ) -> Result<(u64, StoredConfig)> {
        let query = move |store: &Store| {
            let latest = store.config_serial()?;
            let wanted = serial.unwrap_or(latest.saturating_sub(steps_back));
            Ok((latest, wanted, store.numbered_config(wanted)?))
        };
        let (latest, wanted, files) = self.read(query).await?;
        match (files, serial) {
            (Some(files), _) => Ok((wanted, files)),
            (None, Some(_)) => Err(OperationError::not_found(format!(
                "there is no configuration {wanted}; `csadmin history` lists 1 to {latest}"
            ))),
            (None, None) => Err(OperationError::not_found("there has been no other configuration")),
        }
    }
}
