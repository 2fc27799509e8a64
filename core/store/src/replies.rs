//! Keeps recent replies, so that a request which is sent again is not carried out again.

use capstan_model::Timestamp;

use crate::{Result, database::Database, values};

pub(crate) fn get(db: &dyn Database, request: &str) -> Result<Option<Vec<u8>>> {
    let sql = "SELECT reply FROM replies WHERE request = ?1";
    db.read_one(sql, values![request], |row| Ok(row.bytes(0)?.into()))
}

pub(crate) fn put(db: &dyn Database, request: &str, at: Timestamp, reply: &[u8]) -> Result<()> {
    db.write("INSERT INTO replies VALUES (?1, ?2, ?3)", values![request, at.0, reply])
}

pub(crate) fn delete_before(db: &dyn Database, before: Timestamp) -> Result<()> {
    db.write("DELETE FROM replies WHERE at_ms < ?1", values![before.0])
}
