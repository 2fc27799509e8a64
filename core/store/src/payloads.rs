//! What jobs run.

use std::sync::Arc;

use capstan_model::{JobId, Payload};

use crate::{
    Error, Result, Store,
    environment::{Base, apply},
    format::v1,
    values,
};

/// An environment as it is stored. Making one is work that need not wait for the store.
#[derive(Debug, Clone, Default)]
pub struct Environment(Arc<[u8]>);

impl Environment {
    /// `None` if a variable holds a zero byte.
    pub fn new(variables: &[Vec<u8>]) -> Option<Self> {
        let list = v1::join_list(variables);
        (list.iter().filter(|byte| **byte == 0).count() == variables.len())
            .then(|| Self(list.into()))
    }

    /// Its size.
    pub fn bytes(&self) -> usize {
        self.0.len()
    }
}

/// A payload whose environment was left out.
#[derive(Debug, Clone)]
pub struct Outline(pub Payload);

impl Store {
    /// Stores what a submission of the user `uid` runs.
    pub fn put_payload(
        &mut self,
        id: JobId,
        uid: u32,
        Outline(payload): &Outline,
        environment: &Environment,
    ) -> Result<()> {
        let (base, difference) = self.split_environment(id, uid, &environment.0)?;
        self.db.write(
            "INSERT INTO payloads VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8, ?9, ?10, ?11, ?12, ?13, ?14, ?15)",
            &v1::Payload::from(payload).into_row(id, base, &difference),
        )
    }

    /// Gives the id of a base and the difference from that. It is the user's last base while that
    /// saves at least half.
    fn split_environment(
        &mut self,
        id: JobId,
        uid: u32,
        variables: &Arc<[u8]>,
    ) -> Result<(u64, Vec<u8>)> {
        if let Some(base) = self.bases.get_mut(&uid)
            && let Some(difference) = base.worthwhile_difference(variables)
        {
            return Ok((base.id, difference));
        }
        self.db.write("INSERT INTO environments VALUES (?1, ?2)", values![id.0, &variables[..]])?;
        let (base, difference) = Base::of_environment(id.0, variables);
        self.bases.insert(uid, base);
        Ok((id.0, difference))
    }

    /// What a submission runs.
    pub fn payload(&self, id: JobId) -> Result<Payload> {
        let damaged = || Error::Damaged(format!("the command of job {id} is missing or garbled"));
        let sql = "SELECT payloads.*, variables FROM payloads JOIN environments ON environments.id = environment WHERE payloads.id = ?1";
        let payload = self.read_one(sql, values![id.0], |row| {
            let base = v1::split_list(row.bytes(v1::PAYLOAD_COLUMNS)?);
            let environment =
                apply(&base, row.bytes(v1::DIFFERENCE_COLUMN)?).ok_or_else(damaged)?;
            Ok(v1::Payload::from_row(row).map_err(|_| damaged())?.into_payload(environment))
        });
        payload?.ok_or_else(damaged)
    }

    /// The same, less its environment. `None` if it is missing or garbled.
    pub fn outline(&self, id: JobId) -> Result<Option<Outline>> {
        let sql = "SELECT * FROM payloads WHERE id = ?1";
        let found = self.read_one(sql, values![id.0], |row| {
            Ok(v1::Payload::from_row(row).ok().map(|record| record.into_payload(Vec::new())))
        })?;
        Ok(found.flatten().map(Outline))
    }
}
