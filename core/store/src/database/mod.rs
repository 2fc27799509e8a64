//! What the store needs of a database. Its SQL is the part that SQLite and PostgreSQL share, with `?1` for a parameter.

mod postgres;
mod sqlite;
mod tls;
mod url;

use std::borrow::Cow;

pub(crate) use postgres::Postgres;
use serde::de::DeserializeOwned;
pub(crate) use sqlite::Sqlite;
pub use url::Url;

use crate::{Error, Result};

/// The script at index N takes the schema from version N to N + 1. A released one never changes.
/// A snapshot is not migrated, so a second script needs that done to a copy of each older backup.
pub(crate) const MIGRATIONS: [&str; 1] = [include_str!("../migrations/1.sql")];

/// The scripts that a schema of this version has yet to have, each with the version that it gives.
fn migrations_after(version: usize) -> Result<impl Iterator<Item = (&'static str, usize)>> {
    Ok(MIGRATIONS.get(version..).ok_or(Error::TooNew(version))?.iter().copied().zip(version + 1..))
}

pub(crate) trait Database: Send {
    /// Adds to the open transaction, or opens one. A failure may show only at a later call.
    fn write(&self, sql: &str, values: &[Value<'_>]) -> Result<()>;
    /// It sees the open transaction. `each` may use another database, and not this one.
    fn read(
        &self,
        sql: &str,
        values: &[Value<'_>],
        each: &mut dyn FnMut(Row<'_>) -> Result<()>,
    ) -> Result<()>;
    fn is_open(&self) -> bool;
    fn commit(&self) -> Result<()>;
    fn roll_back(&self) -> Result<()>;
}

#[derive(Debug, Clone)]
pub(crate) enum Value<'a> {
    Null,
    Integer(i64),
    Text(Cow<'a, str>),
    Bytes(Cow<'a, [u8]>),
}

macro_rules! values {
    ($($value:expr),* $(,)?) => { &[$($crate::database::Value::from($value)),*] };
}
pub(crate) use values;

impl From<i64> for Value<'_> {
    fn from(number: i64) -> Self {
        Self::Integer(number)
    }
}

impl From<u64> for Value<'_> {
    /// Integers are signed. Nothing that is stored is larger, so a query for that finds nothing.
    fn from(number: u64) -> Self {
        Self::Integer(number.try_into().unwrap_or(i64::MAX))
    }
}

impl<'a> From<&'a str> for Value<'a> {
    /// PostgreSQL would refuse a zero byte, and with it the whole commit.
    fn from(text: &'a str) -> Self {
        Self::Text(if text.contains('\0') {
            text.replace('\0', "\u{fffd}").into()
        } else {
            text.into()
        })
    }
}

impl<'a> From<&'a [u8]> for Value<'a> {
    fn from(bytes: &'a [u8]) -> Self {
        Self::Bytes(bytes.into())
    }
}

impl<T: Into<Self>> From<Option<T>> for Value<'_> {
    fn from(value: Option<T>) -> Self {
        value.map_or(Self::Null, Into::into)
    }
}

#[derive(Clone, Copy)]
pub(crate) struct Row<'a>(pub(crate) &'a [Value<'a>]);

fn unexpected<T>(kind: &str) -> Result<T> {
    Err(Error::Damaged(format!("a column has no {kind}")))
}

impl<'a> Row<'a> {
    pub(crate) fn integer(self, nth: usize) -> Result<i64> {
        if let Some(Value::Integer(number)) = self.0.get(nth) {
            Ok(*number)
        } else {
            unexpected("number")
        }
    }

    pub(crate) fn count(self, nth: usize) -> Result<u64> {
        self.integer(nth)?.try_into().or_else(|_| unexpected("count"))
    }

    pub(crate) fn text(self, nth: usize) -> Result<&'a str> {
        if let Some(Value::Text(text)) = self.0.get(nth) { Ok(text) } else { unexpected("text") }
    }

    pub(crate) fn bytes(self, nth: usize) -> Result<&'a [u8]> {
        if let Some(Value::Bytes(bytes)) = self.0.get(nth) {
            Ok(bytes)
        } else {
            unexpected("bytes")
        }
    }

    pub(crate) fn json<T: DeserializeOwned>(self, nth: usize) -> Result<T> {
        Ok(serde_json::from_str(self.text(nth)?)?)
    }
}
