//! This module has the job that `salloc`, or an `srun` outside any job, holds while it runs.
//!
//! The job is interactive, and its command only waits to be told its exit code. The job therefore
//! ends as its tasks did, and also ends if its submitter dies.

use crate::{
    slurm::submit::{read_all, report_usage_error},
    submit::table::HelpFooter,
};
use std::{
    ffi::{OsStr, OsString},
    os::unix::{ffi::OsStrExt, process::ExitStatusExt},
    time::Duration,
};

use anyhow::{Context, Result, anyhow, bail};
use capstan_api::v1::{self, JobInfo, control_request::Action};
use nix::{
    libc::{SIGHUP, SIGINT, SIGQUIT, SIGTERM},
    sys::signal::{Signal, kill},
    unistd::Pid,
};
use tokio::{
    sync::{mpsc, oneshot},
    task::JoinHandle,
    time::sleep,
};

use super::{SALLOC, Submission};
use crate::{
    client::Client,
    output,
    submit::{self, Interactive, RawArgs},
    task::{TaskIo, TaskSession, catch},
};

const HOLDER: &str = "trap '' USR1 USR2; read code; exit $code";
/// A job that starts sooner than this is not reported as queued.
const QUIET_WAIT: Duration = Duration::from_secs(1);

pub(crate) struct Allocation {
    /// The running job, with its details.
    pub(crate) job: JobInfo,
    client: Client,
    input: mpsc::Sender<Vec<u8>>,
    holder: JoinHandle<Result<Option<u8>>>,
}

impl Allocation {
    /// Submits a job for these words, and waits until it has started. Any of the `signals` cancels
    /// the job. `by` is the command's name, for messages.
    pub(crate) async fn obtain(
        client: &Client,
        by: &str,
        submission: &mut Submission,
        words: &[OsString],
        signals: &mut mpsc::UnboundedReceiver<i32>,
    ) -> Result<Self> {
        let command = submit::command_of(
            ["/bin/sh", "-c", HOLDER].map(OsString::from).iter().chain(words).cloned().collect(),
        );
        submission.draft.interactive = Some(Interactive::Pipes);
        submission.draft.options.labels.insert(
            "command".into(),
            format!("{:.1000}", words.join(" ".as_ref()).to_string_lossy()),
        );
        let id = submission
            .submit(client, by, command)
            .await?
            .map_err(|why| anyhow!("Unable to allocate resources: {why}"))?;
        let (input, inbox) = mpsc::channel(1);
        let (has_started, mut started) = oneshot::channel();
        let task_io = TaskIo {
            input: inbox,
            signals: Some(mpsc::unbounded_channel().1),
            ..TaskIo::here(false)
        };
        let task_io = task_io.when_started(|_| _ = has_started.send(()));
        let holder = tokio::spawn(TaskSession::of_job(client, id, None, task_io).run());
        let report = |text: &str| {
            if !submission.is_quiet {
                output::print_error(format!("{by}: job {id} {text}"));
            }
        };
        let patience = submission
            .immediate_s
            .map_or(Duration::MAX, |seconds| Duration::from_secs(seconds.into()));
        let mut has_waited = false;
        let mut deadline = std::pin::pin!(sleep(patience));
        let why = loop {
            tokio::select! {
                result = &mut started => match result {
                    Ok(()) => {
                        if has_waited {
                            report("has been allocated resources");
                        }
                        let job = client.jobs_named(vec![id.to_string()], true).await?.jobs.pop().unwrap_or_default();
                        return Ok(Self { job, client: client.clone(), input, holder });
                    }
                    Err(_) => break holder.await?.map(|_| "its job has ended")?,
                },
                () = sleep(QUIET_WAIT), if !has_waited => {
                    has_waited = true;
                    report("queued and waiting for resources");
                }
                () = &mut deadline => break "Requested nodes are busy",
                _ = signals.recv() => break "it was interrupted",
            }
        };
        client.control(vec![id.to_string()], Action::Kill(v1::Kill::default())).await?;
        client.wait(id).await?;
        bail!("Unable to allocate resources: {why}")
    }

    /// Ends the job with this exit code, unless it has ended already. Returns the job's real exit
    /// code.
    pub(crate) async fn release(self, code: u8) -> Result<u8> {
        _ = self.input.send(format!("{code}\n").into()).await;
        self.client.wait(self.job.id).await
    }
}

/// Runs `salloc`, and returns its exit status.
pub(crate) async fn salloc(
    client: Client,
    RawArgs { words }: RawArgs,
    footer: HelpFooter,
) -> Result<u8> {
    let mut submission = Submission::default();
    let mut operands = match read_all(&SALLOC, &mut submission, &words) {
        Ok(operands) => operands.to_vec(),
        Err(error) => return report_usage_error(&SALLOC, &error),
    };
    if let Some(result) = SALLOC.print_help_or_version(&submission.draft, footer) {
        return result;
    }
    if operands.is_empty() {
        operands.push(submit::user_shell());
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
