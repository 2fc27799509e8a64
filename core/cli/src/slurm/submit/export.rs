//! `--export` and `--get-user-env`: which of the submitter's variables a job has, and whether its
//! owner's login environment fills in the rest.

use std::{
    ffi::OsString,
    os::unix::ffi::{OsStrExt, OsStringExt},
};

use anyhow::Result;
use capstan_model::{set_variable, variable_name, variable_value};
use nix::unistd::{User, getuid};

use super::Submission;
use crate::submit::environment;

/// Translates `--export` into lists of `-env`. A list that does not say ALL keeps only the
/// variables that it names, and Slurm's own variables. NIL is NONE without the login environment.
pub(super) fn export(submission: &mut Submission, list: OsString) {
    submission.is_export_nil = list.eq_ignore_ascii_case("NIL");
    let mut kept = vec![b"none".to_vec()];
    for variable in environment::current() {
        let name = variable_name(&variable);
        let is_plain = name.iter().all(|byte| byte.is_ascii_alphanumeric() || *byte == b'_');
        if name.starts_with(b"SLURM_") && is_plain {
            kept.push(name.to_vec());
        }
    }
    submission.draft.environment = vec![OsString::from_vec(kept.join(&b',')), list];
}

impl Submission {
    /// Asks a batch job's host to add the owner's login environment, if `--export` or
    /// `--get-user-env` calls for that.
    pub(super) fn request_login(&self, variables: &mut Vec<Vec<u8>>) -> Result<()> {
        let named = environment::names(&self.draft.environment)?;
        let exports_all =
            named.is_empty() || named.iter().any(|it| it.eq_ignore_ascii_case(b"all"));
        if !self.reads_login_files && (exports_all || self.is_export_nil) {
            return Ok(());
        }
        set_variable(variables, "SLURM_GET_USER_ENV", "1");
        // A uid with no account keeps the submitter's values.
        let Ok(Some(account)) = User::from_uid(getuid()) else { return Ok(()) };
        for (name, value) in [
            ("HOME", account.dir.as_os_str().as_bytes()),
            ("SHELL", account.shell.as_os_str().as_bytes()),
            ("USER", account.name.as_bytes()),
            ("LOGNAME", account.name.as_bytes()),
        ] {
            let is_asked_for = exports_all || named.iter().any(|it| it == name.as_bytes());
            let is_exported = is_asked_for && variable_value(variables, name).is_some();
            if !is_exported && !value.is_empty() {
                set_variable(variables, name, value);
            }
        }
        Ok(())
    }
}
