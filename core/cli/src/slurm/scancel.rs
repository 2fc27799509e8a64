//! `scancel`.

use anyhow::{Result, ensure};
use capstan_api::v1::{self, Recipients, control_request::Action};
use clap::Args;
use nix::libc::SIGKILL;

use super::{
    FAILED,
    choice::{Choice, check_clusters, me, selectors},
    job::{Job, states_named},
};
use crate::{client::Client, control::signal_number, output};

/// End jobs or signal them, as in Slurm
#[derive(Args)]
#[command(after_help = "Examples:
  scancel 12 13_4 '14_[1-5]'
  scancel --me --state=pending
  scancel --batch --signal=USR1 12")]
pub(crate) struct Scancel {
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
    /// Only those of these users
    #[arg(short, long, value_name = "USERS", value_delimiter = ',')]
    user: Vec<String>,
    /// Only yours
    #[arg(long)]
    me: bool,
    /// Only those in these states
    #[arg(short = 't', long, value_name = "STATES", value_delimiter = ',')]
    state: Vec<String>,
    /// Only those of this name
    #[arg(short, long, visible_alias = "jobname", value_name = "NAME")]
    name: Vec<String>,
    /// Only those in these partitions
    #[arg(short, long, value_name = "NAMES", value_delimiter = ',')]
    partition: Vec<String>,
    /// Only those of these accounts
    #[arg(short = 'A', long, value_name = "NAMES", value_delimiter = ',')]
    account: Vec<String>,
    /// Only those with these QOS
    #[arg(short, long, value_name = "NAMES", value_delimiter = ',')]
    qos: Vec<String>,
    /// Only those on these nodes
    #[arg(short = 'w', long, value_name = "NODES")]
    nodelist: Option<String>,
    /// This cluster's name, or `all`
    #[arg(short = 'M', long, value_name = "NAMES")]
    clusters: Option<String>,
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
                Action::Kill(v1::Kill { hurried: signal.is_some(), ..Default::default() })
            }
            Some(number) => {
                Action::Signal(v1::Signalling { number, recipients: recipients.into() })
            }
        })
    }

    pub(crate) async fn run(self, client: Client) -> Result<u8> {
        let action = self.action()?;
        let is_kill = matches!(action, Action::Kill(_));
        let lists =
            [&self.user, &self.state, &self.name, &self.partition, &self.account, &self.qos];
        let has_filter =
            self.me || self.nodelist.is_some() || lists.iter().any(|list| !list.is_empty());
        ensure!(has_filter || !self.jobs.is_empty(), "No job identification provided");
        let chosen = if has_filter {
            let is_everyones = !self.me
                && (!self.user.is_empty()
                    || !self.jobs.is_empty()
                    || nix::unistd::getuid().is_root());
            let choice = Choice {
                ids: self.jobs,
                users: if is_everyones { self.user } else { me() },
                names: self.name,
                partitions: self.partition,
                accounts: self.account,
                qos: self.qos,
                nodes: self.nodelist,
                states: states_named(&self.state)?,
                clusters: self.clusters,
            };
            let jobs = choice.jobs(&client, v1::ListJobsRequest::default()).await?.0;
            jobs.iter()
                .filter(|job| job.info.end_time.is_none() && (is_kill || !job.is_pending()))
                .map(Job::selector)
                .collect()
        } else {
            check_clusters(&client, self.clusters.as_deref()).await?;
            selectors(&self.jobs)?
        };
        let mut code = 0;
        for v1::Controlled { selector, refusal } in client.control(chosen, action).await? {
            self.verbose.then(|| {
                output::complain(format!(
                    "scancel: {} job {selector}",
                    if is_kill { "Terminating" } else { "Signalling" }
                ))
            });
            // A job that is gone is what was wanted, so as in Slurm that is no failure.
            let (is_reported, has_failed, why) = match refusal {
                None => continue,
                Some(why) if why.ends_with("is not found") => {
                    (!self.quiet, !is_kill, "Invalid job id specified".into())
                }
                Some(why) if why.ends_with("already finished") => (
                    self.verbose || !is_kill,
                    !is_kill,
                    "Job/step already completing or completed".into(),
                ),
                Some(why) => (true, true, why),
            };
            is_reported.then(|| {
                output::complain(format!(
                    "scancel: error: Kill job error on job id {selector}: {why}"
                ))
            });
            code = if has_failed { FAILED } else { code };
        }
        Ok(code)
    }
}
