//! What jobs run.

use std::sync::Arc;

use capstan_model::{Command, JobId, Output, Payload};

use crate::{
    Error, Result, Store,
    database::Row,
    environment::{Base, apply, join, split},
    values,
};

/// An environment as it is stored. Making one is work that need not wait for the store.
#[derive(Debug, Clone, Default)]
pub struct Environment(Arc<[u8]>);

impl Environment {
    /// `None` if a variable holds a zero byte.
    pub fn new(variables: &[Vec<u8>]) -> Option<Self> {
        let list = join(variables);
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

/// `row` starts with the columns of `payloads`.
fn outline(row: Row<'_>) -> Result<Payload> {
    let (bytes, optional) =
        (|nth| row.bytes(nth).map(Vec::from), |nth| row.bytes(nth).ok().map(Vec::from));
    let overwrite = row.count(11)? == 1;
    Ok(Payload {
        command: match row.text(1)? {
            "shell" => Command::Shell(bytes(2)?),
            "script" => Command::Script(bytes(2)?),
            _ => Command::Argv(split(row.bytes(2)?)),
        },
        arguments: split(row.bytes(3)?),
        environment: Vec::new(),
        cwd: bytes(6)?,
        umask: row.count(7)? as u32,
        stdout: Output { path: bytes(8)?, overwrite: row.count(9)? == 1 },
        stderr: optional(10).map(|path| Output { path, overwrite }),
        stdin: optional(12),
        pre_exec: optional(13),
        login_shell: optional(14),
    })
}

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
        let Payload {
            command,
            arguments,
            cwd,
            umask,
            stdout,
            stderr,
            stdin,
            pre_exec,
            login_shell,
            environment: _,
        } = payload;
        let (form, text) = match command {
            Command::Shell(line) => ("shell", line),
            Command::Script(text) => ("script", text),
            Command::Argv(words) => ("argv", &join(words)),
        };
        self.db.write(
            "INSERT INTO payloads VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8, ?9, ?10, ?11, ?12, ?13, ?14, ?15)",
            values![
                id.0,
                form,
                &text[..],
                &join(arguments)[..],
                base,
                &difference[..],
                &cwd[..],
                u64::from(*umask),
                &stdout.path[..],
                u64::from(stdout.overwrite),
                stderr.as_ref().map(|file| &file.path[..]),
                u64::from(stderr.as_ref().is_some_and(|file| file.overwrite)),
                stdin.as_deref(),
                pre_exec.as_deref(),
                login_shell.as_deref(),
            ],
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
            Ok(Payload {
                environment: apply(&split(row.bytes(15)?), row.bytes(5)?).ok_or_else(damaged)?,
                ..outline(row).map_err(|_| damaged())?
            })
        });
        payload?.ok_or_else(damaged)
    }

    /// The same, less its environment. `None` if it is missing or garbled.
    pub fn outline(&self, id: JobId) -> Result<Option<Outline>> {
        let sql = "SELECT * FROM payloads WHERE id = ?1";
        let found = self.read_one(sql, values![id.0], |row| Ok(outline(row).ok()))?;
        Ok(found.flatten().map(Outline))
    }
}
