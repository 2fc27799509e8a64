//! This module has the job that `salloc`, or an `srun` outside any job, holds while it runs.
//!
//! The job is interactive, and its command only waits to be told its exit code. The job therefore
//! ends as its tasks did, and also ends if its submitter dies.

use std::{ffi::OsString, time::Duration};

use anyhow::{Result, anyhow, bail};
use capstan_api::v1::{self, JobInfo, control_request::Action};
use capstan_cli_kit::{
    draft::{Interactive, payload::command_of},
    output,
};
use capstan_client::{
    Client,
    task::{TaskIo, TaskSession},
};
use tokio::{
    sync::{mpsc, oneshot},
    task::JoinHandle,
    time::sleep,
};

use super::submission::Submission;

const HOLDER: &str = "trap '' USR1 USR2; read code; exit $code";

/// A job that starts sooner than this is not reported as queued.
const QUIET_WAIT: Duration = Duration::from_secs(1);

pub(crate) struct Allocation {
    /// The running job, with its details.
    pub(crate) job: JobInfo,
    client: Client,
    input: mpsc::Sender<Vec<u8>>,
    pub(crate) holder: JoinHandle<Result<Option<u8>>>,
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
        let command = command_of(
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
