//! This module implements `salloc`.

use std::{
    ffi::OsStr,
    os::unix::{ffi::OsStrExt, process::ExitStatusExt},
};

use anyhow::{Context, Result};
use capstan_cli_kit::{
    draft::payload::user_shell,
    options::{HelpFooter, RawArgs},
    output,
};
use capstan_client::{Client, signals::catch};
use nix::{
    libc::{SIGHUP, SIGINT, SIGQUIT, SIGTERM},
    sys::signal::{Signal, kill},
    unistd::Pid,
};

use super::{
    allocation::Allocation,
    command_line::{read_all, report_usage_error},
    options::SALLOC,
    submission::Submission,
};

/// Runs `salloc`, and returns its exit status.
pub async fn salloc(client: Client, RawArgs { words }: RawArgs, footer: HelpFooter) -> Result<u8> {
    let mut submission = Submission::default();
    let mut operands = match read_all(&SALLOC, &mut submission, &words) {
        Ok(operands) => operands.to_vec(),
        Err(error) => return report_usage_error(&SALLOC, &error),
    };
    if let Some(result) = SALLOC.print_help_or_version(&submission.draft, footer) {
        return result;
    }
    if operands.is_empty() {
        operands.push(user_shell());
    }
    submission.draft.options.name.get_or_insert("interactive".into());
    let steps = tempfile::NamedTempFile::new()?;
    let mut signals = catch(&[SIGINT, SIGQUIT, SIGTERM, SIGHUP])?;
    let mut allocation =
        Allocation::obtain(&client, SALLOC.name(), &mut submission, &operands, &mut signals)
            .await?;
    let id = allocation.job.id;
    let report = |text: String| {
        if !submission.is_quiet {
            output::print_error(format!("salloc: {text}"));
        }
    };
    report(format!("Granted job allocation {id}"));
    let mut command = tokio::process::Command::new(&operands[0]);
    command
        .args(&operands[1..])
        .envs(&allocation.job.slurm_variables)
        .env("CB_BATCH_JID", id.to_string())
        .env("CB_STEPS", steps.path());
    command
        .envs(submission.variables()?.iter().map(|(name, value)| (name, OsStr::from_bytes(value))));
    if let Some(dir) = &submission.draft.cwd {
        command.current_dir(dir);
    }
    let run = async {
        let mut child =
            command.spawn().with_context(|| format!("cannot run {}", operands[0].display()))?;
        let mut is_held = true;
        loop {
            tokio::select! {
                status = child.wait() => break anyhow::Ok(status.map(|status| status.code().unwrap_or(128 + status.signal().unwrap_or(0)) as u8)?),
                _ = &mut allocation.holder, if is_held => {
                    is_held = false;
                    report(format!("Job allocation {id} has been revoked."));
                }
                // The terminal has sent INT and QUIT to the command itself.
                Some(signal) = signals.recv() => {
                    if [SIGTERM, SIGHUP].contains(&signal) && let Some(pid) = child.id() {
                        _ = kill(Pid::from_raw(pid as i32), Signal::SIGHUP);
                    }
                }
            }
        }
    };
    let result = run.await;
    report(format!("Relinquishing job allocation {id}"));
    allocation.release(*result.as_ref().unwrap_or(&1)).await?;
    result
}
