//! Writes and reads what jobs run, in the tables `payloads` and `environments`.

use std::sync::Arc;

use capstan_model::{JobId, Payload};

use crate::{
    Error, Result,
    database::Database,
    environment::{Base, Bases, apply},
    format::v2,
    values,
};

/// An environment in its stored form. A caller can prepare this without access to the store, and so
/// on any thread.
#[derive(Debug, Clone, Default)]
pub struct Environment(Arc<[u8]>);

impl Environment {
    /// Encodes the variables. Returns `None` if a variable holds a zero byte.
    pub fn new(variables: &[Vec<u8>]) -> Option<Self> {
        let list = v2::join_list(variables);
        let zero_bytes = list.iter().filter(|byte| **byte == 0).count();
        if zero_bytes == variables.len() { Some(Self(list.into())) } else { None }
    }

    /// The size of the stored form.
    pub fn bytes(&self) -> usize {
        self.0.len()
    }
}

/// A payload whose environment was left out.
#[derive(Debug, Clone)]
pub struct Outline(pub Payload);

pub(crate) fn put(
    db: &dyn Database,
    bases: &mut Bases,
    id: JobId,
    uid: u32,
    Outline(payload): &Outline,
    Environment(variables): &Environment,
) -> Result<()> {
    let (base, difference) = choose_base(db, bases, id, uid, variables)?;
    db.write(
        "INSERT INTO payloads VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8, ?9, ?10, ?11, ?12, ?13, ?14, ?15)",
        &v2::Payload::from(payload).into_row(id, base, &difference),
    )
}

/// Returns the id of a stored base environment, and the difference of `variables` from that base. The
/// user's last base is reused if that saves at least half. Otherwise `variables` is stored as a new base.
fn choose_base(
    db: &dyn Database,
    bases: &mut Bases,
    id: JobId,
    uid: u32,
    variables: &Arc<[u8]>,
) -> Result<(u64, Vec<u8>)> {
    if let Some(base) = bases.get_mut(&uid)
        && let Some(difference) = base.worthwhile_difference(variables)
    {
        return Ok((base.id, difference));
    }
    db.write("INSERT INTO environments VALUES (?1, ?2)", values![id.0, &variables[..]])?;
    let (base, difference) = Base::of_environment(id.0, variables);
    bases.insert(uid, base);
    Ok((id.0, difference))
}

pub(crate) fn get(db: &dyn Database, id: JobId) -> Result<Payload> {
    let damaged = || Error::Damaged(format!("the command of job {id} is missing or garbled"));
    let sql = "SELECT payloads.*, variables FROM payloads \
        JOIN environments ON environments.id = environment WHERE payloads.id = ?1";
    let payload = db.read_one(sql, values![id.0], |row| {
        let base = v2::split_list(row.bytes(v2::PAYLOAD_COLUMNS)?);
        let environment = apply(&base, row.bytes(v2::DIFFERENCE_COLUMN)?).ok_or_else(damaged)?;
        let record = v2::Payload::from_row(row).map_err(|_| damaged())?;
        Ok(record.into_payload(environment))
    })?;
    payload.ok_or_else(damaged)
}

pub(crate) fn outline(db: &dyn Database, id: JobId) -> Result<Option<Outline>> {
    let found = db.read_one("SELECT * FROM payloads WHERE id = ?1", values![id.0], |row| {
        let record = v2::Payload::from_row(row).ok();
        Ok(record.map(|record| Outline(record.into_payload(Vec::new()))))
    })?;
    Ok(found.flatten())
}
