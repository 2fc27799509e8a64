//! This module has the native and LSF commands that act on jobs: kill, stop, resume, requeue,
//! switch and move.

use anyhow::{Result, bail};
use capstan_api::v1::{
    self,
    control_request::{Action, Reach},
    kill::Way,
    refusal::Code,
};
use capstan_cli_kit::{FAILED, filters::JobFilters, output};
use capstan_client::{Client, signals::signal_number};
use clap::Args;
use nix::sys::signal::Signal;

#[derive(Args)]
pub(crate) struct JobSelection {
    /// Jobs, such as 12 or "12[1-5]", or 0 for all that the options find. With options alone, the
    /// newest that they find
    #[arg(value_name = "JOB")]
    jobs: Vec<String>,
    #[command(flatten)]
    filters: JobFilters,
}

/// Applies an action to the jobs that a filter finds, and reports on each job. `done` is the
/// message for a success, with `{}` in the place of the job.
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
    for refusal in results.iter().flat_map(|result| &result.refusal) {
        // Programs that drive LSF look for these words to tell that a job is gone.
        let gone = if refusal.code() == Code::NoSuchJob { ": No matching job found" } else { "" };
        output::print_error(format!("{}{gone}", refusal.message));
    }
    output::print_lines(accepted.iter().map(|result| done.replacen("{}", &result.selector, 1)))?;
    Ok(if accepted.len() == results.len() { 0 } else { FAILED })
}

impl JobSelection {
    async fn act(self, client: Client, action: Action, done: &str) -> Result<u8> {
        let reach = if self.jobs.is_empty() { Reach::Newest } else { Reach::All };
        if self.jobs.is_empty() && self.filters == JobFilters::default() {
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

    /// Stops the jobs, or resumes them if `stop` is false.
    pub(crate) async fn stop(self, client: Client, stop: bool) -> Result<u8> {
        if stop {
            self.act(client, Action::Stop(v1::Pausing::default()), "is being stopped").await
        } else {
            self.act(client, Action::Resume(v1::Pausing::default()), "is being resumed").await
        }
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
    jobs: JobSelection,
}

impl Ckill {
    pub(crate) async fn run(self, client: Client) -> Result<u8> {
        if self.list {
            let names: Vec<_> =
                Signal::iterator().map(|signal| &signal.as_str()["SIG".len()..]).collect();
            return output::print_line(names.join(" ")).map(|()| 0);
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
                let signalling = v1::Signalling { number: signal, ..Default::default() };
                self.jobs.act(client, Action::Signal(signalling), "is being signaled").await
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
    jobs: JobSelection,
}

impl Crequeue {
    pub(crate) async fn run(self, client: Client) -> Result<u8> {
        let requeue = v1::Requeue { held: self.held, only_requeueable: false };
        self.jobs.act(client, Action::Requeue(requeue), "is being requeued").await
    }
}

/// Move jobs to another queue
#[derive(Args)]
pub(crate) struct Cswitch {
    /// The queue to move them to
    destination: String,
    #[command(flatten)]
    jobs: JobSelection,
}

impl Cswitch {
    pub(crate) async fn run(self, client: Client) -> Result<u8> {
        let done = format!("is switched to queue <{}>", self.destination);
        let options = v1::JobOptions { queues: vec![self.destination], ..Default::default() };
        self.jobs.act(client, Action::Modify(options), &done).await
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
        act(&client, JobFilters::default().with(vec![self.job]), Reach::Selected, action, &done)
            .await
    }
}
