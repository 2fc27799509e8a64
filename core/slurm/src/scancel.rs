//! This module implements `scancel`.

use anyhow::{Result, ensure};
use capstan_api::v1::{self, Recipients, control_request::Action, refusal::Kind};
use capstan_cli_kit::output;
use capstan_client::{Client, signals::signal_number};
use clap::Args;
use nix::libc::SIGKILL;

use crate::{
    compat::FAILED,
    job::Job,
    query::{FilterArgs, check_clusters, me, selectors},
};

/// End jobs or signal them, as in Slurm
#[derive(Args)]
pub struct Scancel {
    /// Jobs, such as 12, 12_3 or 12_[1-5]
    #[arg(value_name = "IDS")]
    jobs: Vec<String>,
    /// Send this to the tasks that srun has started, and leave the job running. KILL ends the job at once
    #[arg(short, long, value_name = "SIGNAL")]
    signal: Option<String>,
    /// Send it to the script's shell instead
    #[arg(short, long)]
    batch: bool,
    /// Send it to every process
    #[arg(short, long)]
    full: bool,
    #[command(flatten)]
    filters: FilterArgs,
    /// Only those of this name
    #[arg(short, long, visible_alias = "jobname", value_name = "NAME")]
    name: Vec<String>,
    /// Say nothing of jobs that are not found
    #[arg(short = 'Q', long)]
    quiet: bool,
    /// Name each job
    #[arg(short, long)]
    verbose: bool,
}

impl Scancel {
    fn action(&self) -> Result<Action> {
        let recipients = match (self.full, self.batch) {
            (true, _) => Recipients::All,
            (_, true) => Recipients::Command,
            _ => Recipients::Tasks,
        };
        Ok(match self.signal.as_deref().map(signal_number).transpose()? {
            signal @ (None | Some(SIGKILL)) => {
                let way =
                    if signal.is_some() { v1::kill::Way::Hurried } else { v1::kill::Way::Usual };
                Action::Kill(v1::Kill { way: way.into() })
            }
            Some(number) => {
                Action::Signal(v1::Signalling { number, recipients: recipients.into() })
            }
        })
    }

    /// Runs the command, and returns its exit status.
    pub async fn run(self, client: Client) -> Result<u8> {
        let action = self.action()?;
        let is_kill = matches!(action, Action::Kill(_));
        let mut query = self.filters.with(self.jobs, self.name)?;
        ensure!(query.has_filter() || !query.ids.is_empty(), "No job identification provided");
        let chosen = if query.has_filter() {
            if query.users.is_empty() && query.ids.is_empty() && !nix::unistd::getuid().is_root() {
                query.users = me();
            }
            let jobs = query.jobs(&client, v1::ListJobsRequest::default()).await?.0;
            jobs.iter()
                .filter(|job| job.info.end_time.is_none() && (is_kill || !job.is_pending()))
                .map(Job::selector)
                .collect()
        } else {
            check_clusters(&client, query.clusters.as_deref()).await?;
            selectors(&query.ids)?
        };
        let mut code = 0;
        for v1::Controlled { selector, refusal } in client.control(chosen, action).await? {
            if self.verbose {
                let verb = if is_kill { "Terminating" } else { "Signalling" };
                output::print_error(format!("scancel: {verb} job {selector}"));
            }
            // As in Slurm, killing a job that is gone or has ended is no failure.
            let Some(refusal) = refusal else { continue };
            let (is_reported, has_failed, why) = match refusal.kind() {
                Kind::NotFound => (!self.quiet, !is_kill, "Invalid job id specified"),
                Kind::Finished => {
                    (self.verbose || !is_kill, !is_kill, "Job/step already completing or completed")
                }
                _ => (true, true, &*refusal.message),
            };
            if is_reported {
                output::print_error(format!(
                    "scancel: error: Kill job error on job id {selector}: {why}"
                ));
            }
            if has_failed {
                code = FAILED;
            }
        }
        Ok(code)
    }
}
