//! What jobs run.

use std::sync::Arc;

use capstan_model::{Command, JobId, Output, Payload};
use rusqlite::{Row, params};

use crate::{
    Error, Result, Store,
    environment::{Base, apply, join, split},
    records::key,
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
}

/// A payload whose environment was left out.
#[derive(Debug, Clone)]
pub struct Outline(pub Payload);

fn outline(row: &Row<'_>) -> Result<Payload> {
    let text: Vec<u8> = row.get("command")?;
    let overwrite = row.get("overwrites_stderr")?;
    Ok(Payload {
        command: match &*row.get::<_, String>("form")? {
            "shell" => Command::Shell(text),
            "script" => Command::Script(text),
            _ => Command::Argv(split(&text)),
        },
        arguments: split(&row.get::<_, Vec<u8>>("arguments")?),
        environment: Vec::new(),
        cwd: row.get("cwd")?,
        umask: row.get("umask")?,
        stdout: Output { path: row.get("stdout")?, overwrite: row.get("overwrites_stdout")? },
        stderr: row.get::<_, Option<_>>("stderr")?.map(|path| Output { path, overwrite }),
        stdin: row.get("stdin")?,
        pre_exec: row.get("pre_exec")?,
        login_shell: row.get("login_shell")?,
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
        let (base, difference) = self.split_environment(uid, &environment.0)?;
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
        let row = params![
            id.0,
            form,
            text,
            join(arguments),
            base,
            difference,
            cwd,
            umask,
            stdout.path,
            stdout.overwrite,
            stderr.as_ref().map(|file| &file.path),
            stderr.as_ref().is_some_and(|file| file.overwrite),
            stdin,
            pre_exec,
            login_shell,
        ];
        self.write("INSERT INTO payloads VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)", row)
            .map(drop)
    }

    /// Uses the user's last base while that saves at least half.
    fn split_environment(&mut self, uid: u32, variables: &[u8]) -> Result<(i64, Vec<u8>)> {
        let from_last = self.bases.get(&uid).map(|base| (base.id, base.difference(variables)));
        if let Some(found) =
            from_last.filter(|(_, difference)| difference.len() <= variables.len() / 2 + 16)
        {
            return Ok(found);
        }
        self.write("INSERT INTO environments (variables) VALUES (?)", [variables])?;
        let base = Base::new(self.db.last_insert_rowid(), variables);
        let found = (base.id, base.difference(variables));
        self.bases.insert(uid, base);
        Ok(found)
    }

    /// What a submission runs.
    pub fn payload(&self, id: JobId) -> Result<Payload> {
        let damaged = || Error::Damaged(format!("the command of job {id} is missing"));
        let sql = "SELECT payloads.*, variables FROM payloads JOIN environments ON environments.id = environment WHERE payloads.id = ?";
        let payload = self.read_one(sql, [key(id)], |row| {
            let (base, difference): (Vec<u8>, Vec<u8>) =
                (row.get("variables")?, row.get("environment_difference")?);
            Ok(Payload {
                environment: apply(&split(&base), &difference).ok_or_else(damaged)?,
                ..outline(row)?
            })
        });
        payload?.ok_or_else(damaged)
    }

    /// The same, less its environment.
    pub fn outline(&self, id: JobId) -> Result<Option<Outline>> {
        self.read_one("SELECT * FROM payloads WHERE id = ?", [key(id)], |row| {
            outline(row).map(Outline)
        })
    }
}
