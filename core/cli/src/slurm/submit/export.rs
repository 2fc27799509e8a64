//! `--export` and `--get-user-env`: which of the submitter's variables a job has, and whether its
//! owner's login environment fills in the rest.

use std::{ffi::OsString, os::unix::ffi::OsStringExt};

use capstan_model::variable_name;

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
