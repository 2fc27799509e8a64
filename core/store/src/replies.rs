//! Answers that are kept, so that a request which is sent again is not carried out again.

use capstan_model::Timestamp;

use crate::{Result, Store, values};

impl Store {
    /// The answer that a request has had, if it has had one.
    pub fn reply(&self, request: &str) -> Result<Option<Vec<u8>>> {
        let sql = "SELECT reply FROM replies WHERE request = ?1";
        self.read_one(sql, values![request], |row| Ok(row.bytes(0)?.into()))
    }

    /// Keeps an answer. It is committed with what the request did.
    pub fn put_reply(&mut self, request: &str, at: Timestamp, reply: &[u8]) -> Result<()> {
        self.db.write("INSERT INTO replies VALUES (?1, ?2, ?3)", values![request, at.0, reply])
    }

    /// Forgets those that were given before this.
    pub fn forget_replies(&mut self, before: Timestamp) -> Result<()> {
        self.db.write("DELETE FROM replies WHERE at_ms < ?1", values![before.0])
    }
}
