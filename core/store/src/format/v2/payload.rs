//! A row of the table `payloads`, which holds what a submission runs.
//!
//! The row is not JSON, because arguments and paths need not be UTF-8.

use std::borrow::Cow;

use capstan_model::{self as model, Command, JobId, Output};

use crate::{
    Result,
    database::{Row, Value},
};

/// The number of columns in a row.
pub(crate) const PAYLOAD_COLUMNS: usize = 15;
/// The index of the column that holds the environment's difference from its base.
pub(crate) const DIFFERENCE_COLUMN: usize = 5;

/// Encodes a list as its items, each followed by a zero byte. No item may hold a zero byte.
pub(crate) fn join_list(items: &[Vec<u8>]) -> Vec<u8> {
    let mut list = items.join(&0);
    if !items.is_empty() {
        list.push(0);
    }
    list
}

/// Decodes what [`join_list`] made.
pub(crate) fn split_list(list: &[u8]) -> Vec<Vec<u8>> {
    list.split_inclusive(|byte| *byte == 0).map(|item| item[..item.len() - 1].to_vec()).collect()
}

/// The columns of a row, other than the job's id and the two that refer to its environment.
pub(crate) struct Payload<'a> {
    form: &'a str,
    command: Cow<'a, [u8]>,
    arguments: Cow<'a, [u8]>,
    cwd: &'a [u8],
    umask: u32,
    output: &'a [u8],
    overwrites_output: bool,
    errors: Option<&'a [u8]>,
    overwrites_errors: bool,
    input: Option<&'a [u8]>,
    pre_exec: Option<&'a [u8]>,
    login_shell: Option<&'a [u8]>,
}

impl<'a> Payload<'a> {
    /// Reads a row that starts with the columns of `payloads`.
    pub(crate) fn from_row(row: Row<'a>) -> Result<Self> {
        Ok(Self {
            form: row.text(1)?,
            command: row.bytes(2)?.into(),
            arguments: row.bytes(3)?.into(),
            cwd: row.bytes(6)?,
            umask: row.count(7)? as u32,
            output: row.bytes(8)?,
            overwrites_output: row.count(9)? == 1,
            errors: row.bytes(10).ok(),
            overwrites_errors: row.count(11)? == 1,
            input: row.bytes(12).ok(),
            pre_exec: row.bytes(13).ok(),
            login_shell: row.bytes(14).ok(),
        })
    }

    /// The whole row. The job's environment is the stored environment `base` with `difference` applied.
    pub(crate) fn into_row(
        self,
        id: JobId,
        base: u64,
        difference: &'a [u8],
    ) -> [Value<'a>; PAYLOAD_COLUMNS] {
        [
            id.0.into(),
            self.form.into(),
            Value::Bytes(self.command),
            Value::Bytes(self.arguments),
            base.into(),
            difference.into(),
            self.cwd.into(),
            u64::from(self.umask).into(),
            self.output.into(),
            u64::from(self.overwrites_output).into(),
            self.errors.into(),
            u64::from(self.overwrites_errors).into(),
            self.input.into(),
            self.pre_exec.into(),
            self.login_shell.into(),
        ]
    }

    /// Joins the record with its environment.
    pub(crate) fn into_payload(self, environment: Vec<Vec<u8>>) -> model::Payload {
        let overwrite = self.overwrites_errors;
        model::Payload {
            command: match self.form {
                "shell" => Command::Shell(self.command.into_owned()),
                "script" => Command::Script(self.command.into_owned()),
                _ => Command::Argv(split_list(&self.command)),
            },
            arguments: split_list(&self.arguments),
            environment,
            cwd: self.cwd.into(),
            umask: self.umask,
            stdout: Output { path: self.output.into(), overwrite: self.overwrites_output },
            stderr: self.errors.map(|path| Output { path: path.into(), overwrite }),
            stdin: self.input.map(Vec::from),
            pre_exec: self.pre_exec.map(Vec::from),
            login_shell: self.login_shell.map(Vec::from),
        }
    }
}

impl<'a> From<&'a model::Payload> for Payload<'a> {
    fn from(payload: &'a model::Payload) -> Self {
        // The environment is stored apart, so that submissions can share it.
        let model::Payload {
            command,
            arguments,
            environment: _,
            cwd,
            umask,
            stdout: Output { path: output, overwrite: overwrites_output },
            stderr,
            stdin,
            pre_exec,
            login_shell,
        } = payload;
        let (form, command) = match command {
            Command::Shell(line) => ("shell", Cow::from(line)),
            Command::Script(text) => ("script", Cow::from(text)),
            Command::Argv(words) => ("argv", Cow::from(join_list(words))),
        };
        let (errors, overwrites_errors) = match stderr {
            Some(Output { path, overwrite }) => (Some(&path[..]), *overwrite),
            None => (None, false),
        };
        Self {
            form,
            command,
            arguments: join_list(arguments).into(),
            cwd,
            umask: *umask,
            output,
            overwrites_output: *overwrites_output,
            errors,
            overwrites_errors,
            input: stdin.as_deref(),
            pre_exec: pre_exec.as_deref(),
            login_shell: login_shell.as_deref(),
        }
    }
}
