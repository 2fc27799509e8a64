//! The commands that act on jobs.

use anyhow::{Context, Result, bail};
use capstan_api::v1::{
    self,
    control_request::{Action, Reach},
    kill::Way,
};
use clap::Args;
use nix::sys::signal::Signal;

use crate::{FAILED, client::Client, listing::Filters, output};

#[derive(Args)]
pub(crate) struct Jobs {
    /// Jobs, such as 12 or "12[1-5]", or 0 for all that the options find. With options alone, the
    /// newest that they find
    #[arg(value_name = "JOB")]
    jobs: Vec<String>,
    #[command(flatten)]
    filters: Filters,
}

/// Has an action done, and reports on each job. `done` has `{}` for the job.
pub(crate) async fn act(
    client: &Client,
    filter: v1::JobFilter,
    reach: Reach,
    action: Action,
    done: &str,
) -> Result<u8> {
    let request =
        v1::ControlRequest { filter: Some(filter), action: Some(action), reach: reach.into() };
    let results = client.check(client.api().control(request).await)?.results;
    if results.is_empty() {
        bail!("No matching job found");
    }
    let accepted: Vec<_> = results.iter().filter(|result| result.refusal.is_none()).collect();
    for v1::Refusal { message, .. } in results.iter().flat_map(|result| &result.refusal) {
        // Clients of LSF know these words for a job that is gone.
        let gone = if message.ends_with("> is not found") { ": No matching job found" } else { "" };
        output::complain(format!("{message}{gone}"));
    }
    output::say_all(accepted.iter().map(|result| done.replacen("{}", &result.selector, 1)))?;
    Ok(if accepted.len() == results.len() { 0 } else { FAILED })
}

impl Jobs {
    async fn act(self, client: Client, action: Action, done: &str) -> Result<u8> {
        let reach = if self.jobs.is_empty() { Reach::Newest } else { Reach::All };
        if self.jobs.is_empty() && self.filters == Filters::default() {
            bail!("name a job, or 0 for all of yours");
        }
        let selectors = match &self.jobs[..] {
            [only] if only == "0" => Vec::new(),
            jobs if jobs.iter().any(|job| job == "0") => {
                bail!("0 stands for all jobs, so it takes no others beside it")
            }
            jobs => jobs.to_vec(),
        };
        act(&client, self.filters.with(selectors), reach, action, &format!("Job <{{}}> {done}"))
            .await
    }

    pub(crate) async fn stop(self, client: Client, stop: bool) -> Result<u8> {
        self.act(
            client,
            (if stop { Action::Stop } else { Action::Resume })(v1::Pausing::default()),
            if stop { "is being stopped" } else { "is being resumed" },
        )
        .await
    }
}

/// End jobs with INT, TERM and KILL, or send them one signal
#[derive(Args)]
pub(crate) struct Ckill {
    /// Send this signal, by name or number. KILL ends the job at once; STOP and CONT are cstop and cresume
    #[arg(short, value_name = "SIGNAL")]
    signal: Option<String>,
    /// Kill at once, and free the job's resources without waiting to hear from its hosts
    #[arg(short, conflicts_with = "signal")]
    remove: bool,
    /// Count a job that was running as DONE, and not as EXIT
    #[arg(short, conflicts_with_all = ["signal", "remove"])]
    done: bool,
    /// Accepted for LSF's sake: many jobs are killed at once in any case
    #[arg(short)]
    bulk: bool,
    /// List the names of signals
    #[arg(short, exclusive = true)]
    list: bool,
    #[command(flatten)]
    jobs: Jobs,
}

pub(crate) fn signal_number(text: &str) -> Result<i32> {
    let name = text.to_ascii_uppercase();
    let named =
        || format!("SIG{}", name.strip_prefix("SIG").unwrap_or(&name)).parse::<Signal>().ok();
    text.parse()
        .ok()
        .or_else(|| Some(named()? as i32))
        .with_context(|| format!("`{text}` is not a signal; `ckill -l` lists them"))
}

impl Ckill {
    pub(crate) async fn run(self, client: Client) -> Result<u8> {
        if self.list {
            let names: Vec<_> =
                Signal::iterator().map(|signal| &signal.as_str()["SIG".len()..]).collect();
            return output::say(names.join(" ")).map(|()| 0);
        }
        let kill = |way: Way| Action::Kill(v1::Kill { way: way.into() });
        match self.signal.as_deref().map(signal_number).transpose()? {
            None => {
                let way = if self.remove {
                    Way::Remove
                } else if self.done {
                    Way::AsDone
                } else {
                    Way::Usual
                };
                self.jobs.act(client, kill(way), "is being terminated").await
            }
            Some(nix::libc::SIGKILL) => {
                self.jobs.act(client, kill(Way::Hurried), "is being terminated").await
            }
            Some(signal @ (nix::libc::SIGSTOP | nix::libc::SIGCONT)) => {
                self.jobs.stop(client, signal == nix::libc::SIGSTOP).await
            }
            Some(signal) => {
                self.jobs
                    .act(
                        client,
                        Action::Signal(v1::Signalling { number: signal, ..Default::default() }),
                        "is being signaled",
                    )
                    .await
            }
        }
    }
}

/// Put running or finished jobs back in their queues, to run again from the start
#[derive(Args)]
pub(crate) struct Crequeue {
    /// Put them back held
    #[arg(short = 'H')]
    held: bool,
    #[command(flatten)]
    jobs: Jobs,
}

impl Crequeue {
    pub(crate) async fn run(self, client: Client) -> Result<u8> {
        self.jobs
            .act(
                client,
                Action::Requeue(v1::Requeue { held: self.held, only_requeueable: false }),
                "is being requeued",
            )
            .await
    }
}

/// Move jobs to another queue
#[derive(Args)]
pub(crate) struct Cswitch {
    /// The queue to move them to
    destination: String,
    #[command(flatten)]
    jobs: Jobs,
}

impl Cswitch {
    pub(crate) async fn run(self, client: Client) -> Result<u8> {
        let done = format!("is switched to queue <{}>", self.destination);
        self.jobs
            .act(
                client,
                Action::Modify(v1::JobOptions {
                    queues: vec![self.destination],
                    ..Default::default()
                }),
                &done,
            )
            .await
    }
}

#[derive(Args)]
pub(crate) struct Move {
    /// A job that waits, such as 12 or "12[3]"
    job: String,
    /// Its new position, counted from that end
    #[arg(default_value_t = 1, value_parser = clap::value_parser!(u32).range(1..))]
    position: u32,
}

impl Move {
    pub(crate) async fn run(self, client: Client, from_top: bool) -> Result<u8> {
        let done = format!(
            "Job <{{}}> has been moved to position {} from {}.",
            self.position,
            if from_top { "top" } else { "bottom" }
        );
        let action = Action::Move(v1::Move { from_top, position: self.position });
        act(&client, Filters::default().with(vec![self.job]), Reach::Selected, action, &done).await
    }
}
