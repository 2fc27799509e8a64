//! This module implements `sbatch`.

use std::{
    ffi::OsString,
    io::{self, IsTerminal},
    os::unix::ffi::{OsStrExt, OsStringExt},
    path::Path,
};

use anyhow::{Context, Result, bail, ensure};
use capstan_api::v1::{JobInfo, payload::Command};
use capstan_cli_kit::{
    draft::payload::user_shell,
    options::{HelpFooter, RawArgs},
    output,
    script::{Script, apply_directives, check_directives, locate_refusal},
};
use capstan_client::Client;

use super::{
    command_line::{read_all, report_usage_error},
    options::SBATCH,
    submission::Submission,
    values::file_pattern,
};

/// Returns a job's exit code for `--wait`. A job that did not exit by itself gives 1.
fn exit_code(job: &JobInfo) -> u8 {
    let own = job.exit_code.filter(|code| *code != 0 && job.signal.is_none());
    if job.state == "DONE" { 0 } else { own.unwrap_or(1) as u8 }
}

/// Sets the job's input and output files, with Slurm's patterns translated. `name` is the job's
/// name.
fn name_files(submission: &mut Submission, name: &str) {
    let is_array = !submission.draft.indices.is_empty();
    let path =
        |pattern: &OsString| OsString::from_vec(file_pattern(pattern, name, is_array, |_, _| None));
    let file = |pattern: &OsString| {
        (
            if pattern == "none" { "/dev/null".into() } else { path(pattern).into() },
            submission.appends != Some(true),
        )
    };
    let usual = if is_array { "slurm-%A_%a.out" } else { "slurm-%j.out" }.into();
    submission.draft.stdout = Some(file(submission.output.as_ref().unwrap_or(&usual)));
    submission.draft.stderr = submission.error.as_ref().map(file);
    submission.draft.stdin = submission.input.as_ref().filter(|path| *path != "none").map(path);
}

/// Runs `sbatch`, and returns its exit status.
pub async fn sbatch(client: Client, RawArgs { words }: RawArgs, footer: HelpFooter) -> Result<u8> {
    let mut submission = Submission::default();
    let operands = match read_all(&SBATCH, &mut submission, &words) {
        Ok(operands) => operands,
        Err(error) => return report_usage_error(&SBATCH, &error),
    };
    if let Some(result) = SBATCH.print_help_or_version(&submission.draft, footer) {
        return result;
    }
    let (name, text) = match (submission.wrap.take(), operands.first().map(Path::new)) {
        (Some(line), None) => ("wrap".into(), [b"#!/bin/sh\n", line.as_bytes(), b"\n"].concat()),
        (Some(_), Some(_)) => bail!("--wrap takes the place of a script and its arguments"),
        (None, None) if io::stdin().is_terminal() => {
            bail!("give a script, as a file or on standard input, or --wrap")
        }
        (None, path) => {
            let script = path.map_or_else(Script::from_stdin, Script::read)?;
            // The options are read again on top of the directives, so that they override the
            // directives.
            submission = Submission::default();
            apply_directives(&script, &SBATCH, &mut submission);
            let read = read_all(&SBATCH, &mut submission, &words);
            if let Err(error) =
                check_directives(&mut submission.draft, &client, SBATCH.name()).await.and(read)
            {
                return report_usage_error(&SBATCH, &error);
            }
            ensure!(submission.wrap.is_none(), "--wrap cannot be a directive");
            if let Some(path) = path {
                let full = std::path::absolute(path)?;
                submission
                    .draft
                    .options
                    .labels
                    .insert("command".into(), full.display().to_string());
            }
            let name = path
                .and_then(Path::file_name)
                .map_or("sbatch".into(), |name| name.to_string_lossy());
            (name, script.into_text())
        }
    };
    ensure!(!text.trim_ascii().is_empty(), "Batch script is empty!");
    ensure!(
        text.starts_with(b"#!"),
        "This does not look like a batch script. Its first line must start with #!, as in #!/bin/sh"
    );
    let name = submission.draft.options.name.get_or_insert(name.into()).clone();
    name_files(&mut submission, &name);
    submission.draft.arguments = operands.iter().skip(1).cloned().collect();
    if submission.reads_login_files {
        // A supervisor of release 0.1.0 reads login files only if the job has a login shell.
        submission.draft.login_shell = Some(user_shell());
        if submission.draft.environment.is_empty() {
            submission.draft.environment.push("all".into());
        }
    }
    let id = match submission.submit(&client, SBATCH.name(), Command::Script(text)).await? {
        Ok(id) => id,
        Err(why) => anyhow::bail!(
            "Batch job submission failed: {}",
            locate_refusal(&submission.draft, &client, &why).await
        ),
    };
    let announcement = if submission.draft.is_parsable {
        id.to_string()
    } else {
        format!("Submitted batch job {id}")
    };
    if !submission.is_quiet || submission.draft.is_parsable {
        output::print_line(announcement)
            .with_context(|| format!("job {id} was submitted, but that cannot be printed"))?;
    }
    if !submission.draft.waits || client.wait(id).await? == 0 {
        return Ok(0);
    }
    let jobs = client.jobs_named(vec![id.to_string()], false).await?.jobs;
    Ok(jobs.iter().map(exit_code).fold(1, u8::max))
}
