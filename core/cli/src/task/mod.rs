//! Commands that reach into a running job: `claunch`, `cview`, and the terminal of `csub -I`.

mod conversation;
mod view;

use std::{
    ffi::OsString,
    hash::{BuildHasher, RandomState},
};

use anyhow::{Context, Result, bail};
use capstan_api::v1;
use capstan_model::{JobRef, names};
use clap::Args;

pub(crate) use conversation::Conversation;
pub(crate) use view::Cview;

use crate::{client::Client, submit};

/// Run a command on other hosts of the job that this is part of
///
/// It runs inside the job: in its cgroups, under its limits, and no longer than it does. Standard
/// input, output and the exit code are passed through, as with ssh.
#[derive(Args)]
#[command(
    override_usage = "claunch [-n] HOST COMMAND...\n       claunch -z \"HOST...\" COMMAND..."
)]
pub(crate) struct Claunch {
    /// Run it on each of these at once, with no input. The exit code is the largest
    #[arg(short = 'z', value_name = "HOSTS")]
    hosts: Option<String>,
    /// Do not read standard input
    #[arg(short)]
    no_input: bool,
    /// One of your running jobs, if not the one that this is part of
    #[arg(long, env = "CB_BATCH_JID", hide_env_values = true)]
    job: Option<JobRef>,
    /// The host unless -z is given, and then a shell line, or a program and its arguments
    #[arg(
        required = true,
        trailing_var_arg = true,
        allow_hyphen_values = true,
        value_name = "WORD"
    )]
    words: Vec<OsString>,
}

/// A new task that runs `payload` on one of a job's hosts, or on its first if `host` is empty.
fn new_task(client: &Client, job: JobRef, host: &str, payload: v1::Payload) -> Conversation {
    let attach = v1::Attach {
        job: Some(job.into()),
        task: RandomState::new().hash_one(std::process::id()).max(1),
        host: host.into(),
    };
    Conversation::new(client.clone(), attach, v1::Start { payload: Some(payload), window: None })
}

impl Claunch {
    pub(crate) async fn run(mut self, client: Client) -> Result<u8> {
        let job = self.job.context("this is not part of a job; name one with --job")?;
        let reads_input = !self.no_input && self.hosts.is_none();
        let list =
            self.hosts.take().unwrap_or_else(|| self.words.remove(0).to_string_lossy().into());
        let hosts = names::split_list(&list)
            .map(names::expand_range)
            .collect::<Result<Vec<_>, _>>()?
            .concat();
        if self.words.is_empty() || hosts.is_empty() {
            bail!("give a host, and a command to run there");
        }
        let payload = submit::payload_here(submit::command_of(self.words))?;
        let mut tasks = tokio::task::JoinSet::new();
        for host in &hosts {
            let (task, host) = (new_task(&client, job, host, payload.clone()), host.clone());
            let reads_input = reads_input && hosts.len() == 1;
            tasks.spawn(async move {
                task.hold(reads_input)
                    .await?
                    .with_context(|| format!("job {job} is not running on {host}"))
            });
        }
        tasks.join_all().await.into_iter().try_fold(0, |worst, code| Ok(worst.max(code?)))
    }
}
