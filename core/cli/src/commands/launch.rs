//! This module implements `claunch` and `blaunch`, which run a command on the hosts of a job.

use std::{ffi::OsString, path::PathBuf};

use anyhow::{Context, Result, bail};
use capstan_api::v1;
use capstan_cli_kit::{
    draft::payload::{command_of, joined, payload_here},
    host_file::read_host_file,
};
use capstan_client::{
    Client,
    task::{TaskIo, TaskSession},
};
use capstan_model::{JobRef, names, set_variable};
use clap::Args;

/// Run a command on other hosts of the job that this is part of
///
/// It runs inside the job: in its cgroups, under its limits, and no longer than it does. Standard
/// input, output and the exit code are passed through, as with ssh. blaunch joins its words into a
/// line for the shell, and with no host runs that once for each of the job's slots.
#[derive(Args)]
pub(crate) struct Claunch {
    /// Run it on each of these at once, with no input. The exit code is the largest
    #[arg(short = 'z', value_name = "HOSTS")]
    hosts: Option<String>,
    /// The same for the hosts in this file
    #[arg(short = 'u', value_name = "FILE", conflicts_with = "hosts")]
    host_file: Option<PathBuf>,
    /// Do not read standard input
    #[arg(short)]
    no_input: bool,
    /// One of your running jobs, if not the one that this is part of
    #[arg(long, env = "CB_BATCH_JID", hide_env_values = true)]
    job: Option<JobRef>,
    /// The host unless an option gives some, and then a shell line, or a program and its arguments
    #[arg(
        required = true,
        trailing_var_arg = true,
        allow_hyphen_values = true,
        value_name = "WORD"
    )]
    words: Vec<OsString>,
}

impl Claunch {
    pub(crate) async fn run(mut self, client: Client, is_lsf: bool) -> Result<u8> {
        let job = self.job.context("this is not part of a job; name one with --job")?;
        let mut list = self.host_file.as_deref().map(read_host_file).transpose()?.or(self.hosts);
        if is_lsf && list.is_none() {
            let found = client.jobs_named(vec![job.to_string()], false).await?.jobs;
            let allocation = found.first().map_or(&[][..], |job| &job.allocation);
            // Unless its first word is one of the job's hosts, `blaunch` runs once for each slot.
            if !allocation.is_empty() && allocation.iter().all(|share| self.words[0] != *share.host)
            {
                let by_slot = allocation
                    .iter()
                    .map(|share| format!("{} ", share.host).repeat(share.slots as usize));
                list = Some(by_slot.collect());
            }
        }
        let reads_input = !self.no_input && list.is_none();
        let list = list.unwrap_or_else(|| self.words.remove(0).to_string_lossy().into());
        let hosts = names::expand_list(&list)?;
        if self.words.is_empty() || hosts.is_empty() {
            bail!("give a host, and a command to run there");
        }
        let payload =
            payload_here(if is_lsf { joined(&self.words) } else { command_of(self.words) })?;
        let mut tasks = tokio::task::JoinSet::new();
        let reads_input = reads_input && hosts.len() == 1;
        for (host, number) in hosts.into_iter().zip(1u32..) {
            let mut payload = payload.clone();
            if is_lsf {
                set_variable(&mut payload.environment, "LSF_PM_TASKID", number.to_string());
            }
            let start = v1::Start { payload: Some(payload), ..Default::default() };
            let task = TaskSession::of_task(&client, job, &host, start, TaskIo::here(reads_input));
            tasks.spawn(async move {
                task.run().await?.with_context(|| format!("job {job} is not running on {host}"))
            });
        }
        let mut worst = 0;
        for code in tasks.join_all().await {
            worst = worst.max(code?);
        }
        Ok(worst)
    }
}
