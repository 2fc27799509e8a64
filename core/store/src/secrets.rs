//! Keeps the cluster's own secrets.

use crate::{Result, database::Database, values};

/// A value that the cluster generates when it first needs it, and keeps from ordinary users.
#[derive(Debug, Clone, Copy)]
pub enum Secret {
    /// The key that signs the cluster's certificates.
    Authority,
    /// The token that a scraper of the cluster's metrics must present.
    MetricsToken,
}

impl Secret {
    /// The secret's key in the table `secrets`.
    fn name(self) -> &'static str {
        match self {
            Self::Authority => "authority",
            Self::MetricsToken => "metrics-token",
        }
    }
}

pub(crate) fn get(db: &dyn Database, secret: Secret) -> Result<Option<String>> {
    let sql = "SELECT value FROM secrets WHERE name = ?1";
    db.read_one(sql, values![secret.name()], |row| Ok(row.text(0)?.into()))
}

pub(crate) fn put(db: &dyn Database, secret: Secret, value: &str) -> Result<()> {
    let sql = "INSERT INTO secrets VALUES (?1, ?2) ON CONFLICT (name) DO UPDATE SET value = ?2";
    db.write(sql, values![secret.name(), value])
}
