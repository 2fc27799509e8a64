//! This module implements `srun`. The tasks that one `srun` starts are a *step* of its job.

mod claims;
mod input;
mod layout;
mod step;
mod streams;

use std::{
    ffi::OsString,
    os::unix::ffi::OsStringExt,
    path::{Path, PathBuf},
    time::{Duration, Instant},
};

use anyhow::{Context, Result, bail, ensure};
use capstan_api::v1::{self, payload::Command};
use capstan_cli_kit::{
    draft::{environment, payload::payload_here},
    options::{HelpFooter, RawArgs},
    output,
};
use capstan_client::{Client, signals::catch};
use capstan_model::set_variable;
use nix::libc::{SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, SIGWINCH};
use tokio::sync::mpsc;

use crate::{
    job::Job,
    submit::{Allocation, SRUN, StepOptions, Submission, read_all, report_usage_error},
};
use layout::{FreeResources, StepRequest};
use step::Step;

/// The shortest and the longest pause between attempts to claim slots that other steps hold.
const PAUSES: (Duration, Duration) = (Duration::from_millis(20), Duration::from_secs(1));

fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty())
}

/// Finds the job to run in, if there is one. Also returns whether that job is the one that this
/// process's variables describe.
fn enclosing_job(options: &StepOptions) -> Option<(String, bool)> {
    let number = variable("SLURM_JOB_ID").or(variable("SLURM_JOBID"));
    let exact = variable("CB_BATCH_JID");
    match &options.job {
        Some(given) if Some(given) != number.as_ref() => Some((given.clone(), false)),
        // The last element of an array has the number of the whole array, so the exact id is
        // preferred.
        _ => exact.or(number).map(|job| (job, true)),
    }
}

/// Builds the tasks' payload. A program that is not on the PATH is looked for in the working
/// directory, as Slurm does.
fn payload(submission: &Submission, words: &[OsString]) -> Result<v1::Payload> {
    let mut payload = payload_here(Command::Argv(v1::Argv::default()))?;
    let cwd = PathBuf::from(OsString::from_vec(payload.cwd))
        .join(submission.draft.cwd.as_deref().unwrap_or(Path::new("")));
    let is_on_path = std::env::split_paths(&std::env::var_os("PATH").unwrap_or_default())
        .any(|dir| dir.join(&words[0]).is_file());
    let program = if !is_on_path && cwd.join(&words[0]).is_file() {
        Path::new(".").join(&words[0]).into()
    } else {
        words[0].clone()
    };
    let words =
        [program].into_iter().chain(words[1..].iter().cloned()).map(OsString::into_vec).collect();
    // An srun among the tasks would wait for ever for the slots that they hold.
    payload.environment.retain(|variable| !variable.starts_with(b"CB_STEPS="));
    Ok(v1::Payload {
        command: Some(Command::Argv(v1::Argv { words })),
        environment: environment::changed(
            payload.environment,
            &submission.draft.environment,
            false,
        )?,
        cwd: cwd.components().collect::<PathBuf>().into_os_string().into_vec(),
        ..payload
    })
}

/// Waits until the job's other steps leave enough free, and claims it. Returns `None` if a signal
/// comes first.
async fn claim(
    request: &StepRequest,
    job: &Job,
    submission: &Submission,
    file: Option<&Path>,
    signals: &mut mpsc::UnboundedReceiver<i32>,
) -> Result<Option<claims::Claim>> {
    let free_by_host: Vec<_> = job.info.allocation.iter().map(FreeResources::from).collect();
    let began = Instant::now();
    let mut pause = PAUSES.0;
    let number = job.number();
    loop {
        if let Some(claim) = claims::claim(file, request, &free_by_host, submission.step.overlaps)
            .context("cannot lock the job's file of steps")?
        {
            return Ok(Some(claim));
        }
        if submission.immediate_s.is_some_and(|seconds| began.elapsed().as_secs() >= seconds.into())
        {
            bail!("Unable to create step for job {number}: Requested nodes are busy");
        }
        if pause == PAUSES.0 && !submission.is_quiet {
            output::print_error(format!(
                "srun: Job {number} step creation temporarily disabled, retrying (Requested nodes are busy)"
            ));
        }
        if let Ok(Some(SIGINT | SIGTERM | SIGHUP | SIGQUIT)) =
            tokio::time::timeout(pause, signals.recv()).await
        {
            return Ok(None);
        }
        pause = PAUSES.1.min(pause * 3 / 2);
    }
}

/// Runs a step in an existing job. `is_own` says whether this process's variables describe that
/// job.
async fn run_in(
    client: &Client,
    selector: &str,
    is_own: bool,
    mut submission: Submission,
    words: &[OsString],
    signals: &mut mpsc::UnboundedReceiver<i32>,
) -> Result<u8> {
    let mut found = client.jobs_named(vec![selector.into()], true).await?.jobs;
    found.retain(|job| {
        job.index.is_none() || selector.contains('[') || job.number.to_string() == selector
    });
    let job = Job::from(found.pop().with_context(|| {
        format!("Unable to confirm allocation for job {selector}: Invalid job id specified")
    })?);
    ensure!(
        job.info.start_time.is_some() && job.info.end_time.is_none(),
        "Unable to create step for job {selector}: it is {}",
        job.state().to_lowercase()
    );
    let inherited = |name| if is_own { variable(name) } else { None };
    let count = |name| inherited(name)?.parse::<u32>().ok().filter(|count| *count > 0);
    submission.shape.cpus_per_task = submission.shape.cpus_per_task.or(count("SRUN_CPUS_PER_TASK"));
    submission.step.is_cyclic |=
        inherited("SLURM_DISTRIBUTION").is_some_and(|how| how.starts_with("cyclic"));
    submission.appends = submission
        .appends
        .or(inherited("SLURM_OPEN_MODE").map(|mode| mode.starts_with(['a', 'A'])));
    submission.step.overlaps |= count("SLURM_OVERLAP").is_some();
    if submission.shape.tasks_per_gpu.or(submission.shape.cpus_per_gpu).is_some() {
        submission.draft.warn("--ntasks-per-gpu and --cpus-per-gpu have no effect inside a job; use -n, -c and --gpus-per-task".into());
    }
    submission.draft.print_warnings(SRUN.name());
    let request =
        StepRequest::new(&job, &submission.shape, &submission.step, count("SLURM_GPUS_PER_TASK"));
    let request =
        request.with_context(|| format!("Unable to create step for job {}", job.number()))?;
    let file = inherited("CB_STEPS").map(PathBuf::from);
    let payload = payload(&submission, words)?;
    let claim = claim(&request, &job, &submission, file.as_deref(), signals)
        .await?
        .context("Cancelled pending job step")?;
    let limit =
        submission.draft.options.run_limit_ms.filter(|ms| *ms > 0).map(Duration::from_millis);
    Step { client, job: &job, submission: &submission, claim, gpus_each: request.gpus_each, limit }
        .run(payload, signals)
        .await
}

/// Submits a job for the step, runs the step in it, and ends the job.
async fn run_alone(
    client: &Client,
    mut submission: Submission,
    words: &[OsString],
    signals: &mut mpsc::UnboundedReceiver<i32>,
) -> Result<u8> {
    ensure!(!submission.step.overcommits, "--overcommit works only inside a job");
    let program = Path::new(&words[0]).file_name().unwrap_or(&words[0]).to_string_lossy();
    submission.draft.options.name.get_or_insert(program.into());
    let mut payload = payload(&submission, words)?;
    for (name, value) in submission.variables()? {
        set_variable(&mut payload.environment, name, value);
    }
    let allocation = {
        let mut interrupts = catch(&[SIGINT, SIGTERM, SIGHUP, SIGQUIT])?;
        Allocation::obtain(client, SRUN.name(), &mut submission, words, &mut interrupts).await?
    };
    // Signals that came while the job was pending are not for its tasks.
    while signals.try_recv().is_ok() {}
    let job = Job::from(allocation.job.clone());
    let run = async {
        let request =
            StepRequest::new(&job, &submission.shape.within_own_job(), &submission.step, None)?;
        let claim = claim(&request, &job, &submission, None, signals)
            .await?
            .context("its job has no room")?;
        Step {
            client,
            job: &job,
            submission: &submission,
            claim,
            gpus_each: request.gpus_each,
            limit: None,
        }
        .run(payload, signals)
        .await
    };
    let result = run.await;
    let of_job = allocation.release(*result.as_ref().unwrap_or(&1)).await?;
    result.map(|code| if code == 0 { of_job } else { code })
}

/// Runs `srun`, and returns its exit status.
pub async fn srun(client: Client, RawArgs { words }: RawArgs, footer: HelpFooter) -> Result<u8> {
    let mut submission = Submission::default();
    let operands = match read_all(&SRUN, &mut submission, &words) {
        Ok(operands) => operands,
        Err(error) => return report_usage_error(&SRUN, &error),
    };
    if let Some(result) = SRUN.print_help_or_version(&submission.draft, footer) {
        return result;
    }
    ensure!(!operands.is_empty(), "No command given to execute.");
    capstan_api::open_files::raise_limit();
    let mut signals = catch(&[SIGINT, SIGTERM, SIGHUP, SIGQUIT, SIGUSR1, SIGUSR2, SIGWINCH])?;
    match enclosing_job(&submission.step) {
        Some((job, is_own)) => {
            run_in(&client, &job, is_own, submission, operands, &mut signals).await
        }
        None => run_alone(&client, submission, operands, &mut signals).await,
    }
}
