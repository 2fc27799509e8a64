//! Gives SQLite and PostgreSQL one interface. Statements use the SQL that both share, with `?1` for
//! a parameter. A query may have `INDEXED BY`, which only SQLite is given.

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

/// A connection that has at most one open transaction.
pub(crate) trait Database: Send {
    /// Adds a statement to the open transaction, or opens a transaction. A failure may be reported
    /// only by a later call.
    fn write(&self, sql: &str, values: &[Value<'_>]) -> Result<()>;
    /// Calls `each` for every row of a query, which sees the open transaction's writes. `each` may
    /// use another database, but not this one.
    fn read(
        &self,
        sql: &str,
        values: &[Value<'_>],
        each: &mut dyn FnMut(Row<'_>) -> Result<()>,
    ) -> Result<()>;
    /// Whether a transaction is open.
    fn is_open(&self) -> bool;
    /// Makes every query see the same commit, until [`Self::roll_back`].
    fn begin_reading(&self) -> Result<()>;
    fn commit(&self) -> Result<()>;
    fn roll_back(&self) -> Result<()>;
}

impl dyn Database + '_ {
    /// Runs a query, and converts each row with `item`.
    pub(crate) fn read_all<T>(
        &self,
        sql: &str,
        values: &[Value<'_>],
        mut item: impl FnMut(Row<'_>) -> Result<T>,
    ) -> Result<Vec<T>> {
        let mut items = Vec::new();
        self.read(sql, values, &mut |row| {
            items.push(item(row)?);
            Ok(())
        })?;
        Ok(items)
    }

    /// Works like `read_all`, but leaves out each row that `item` cannot convert, and logs it under
    /// the name that `name` gives it.
    pub(crate) fn read_intact<T>(
        &self,
        sql: &str,
        values: &[Value<'_>],
        name: impl Fn(Row<'_>) -> String,
        item: impl Fn(Row<'_>) -> Result<T>,
    ) -> Result<Vec<T>> {
        let mut items = Vec::new();
        self.read(sql, values, &mut |row| {
            match item(row) {
                Ok(item) => items.push(item),
                Err(error) => tracing::warn!("{} is left out, because {error}", name(row)),
            }
            Ok(())
        })?;
        Ok(items)
    }

    /// Runs a query that has at most one row, and converts that row with `item`.
    pub(crate) fn read_one<T>(
        &self,
        sql: &str,
        values: &[Value<'_>],
        item: impl FnMut(Row<'_>) -> Result<T>,
    ) -> Result<Option<T>> {
        Ok(self.read_all(sql, values, item)?.pop())
    }

    /// Runs a statement, and returns whether it gave any row.
    pub(crate) fn returns_a_row(&self, sql: &str, values: &[Value<'_>]) -> Result<bool> {
        Ok(self.read_one(sql, values, |_| Ok(()))?.is_some())
    }
}

/// A parameter of a statement, or a column of a row.
#[derive(Debug, Clone)]
pub(crate) enum Value<'a> {
    Null,
    Integer(i64),
    Text(Cow<'a, str>),
    Bytes(Cow<'a, [u8]>),
}

impl Value<'_> {
    pub(crate) fn into_owned(self) -> Value<'static> {
        match self {
            Self::Null => Value::Null,
            Self::Integer(number) => Value::Integer(number),
            Self::Text(text) => Value::Text(text.into_owned().into()),
            Self::Bytes(bytes) => Value::Bytes(bytes.into_owned().into()),
        }
    }
}

/// Converts a list of expressions to a statement's parameters.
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
    /// SQL's integers are signed, so a larger number is capped. No stored number is that large, so
    /// a query for such a number finds nothing.
    fn from(number: u64) -> Self {
        Self::Integer(number.try_into().unwrap_or(i64::MAX))
    }
}

impl<'a> From<&'a str> for Value<'a> {
    /// Replaces each zero byte, because PostgreSQL would refuse it, and with it the whole commit.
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

/// One row of a query's result. A column of an unexpected type is reported as damage.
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

    /// An integer that is not negative.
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
