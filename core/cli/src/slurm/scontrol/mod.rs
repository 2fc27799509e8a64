//! This module implements `scontrol`. Its `show` and `update` commands have modules of their own.

mod show;
mod update;

use anyhow::{Context, Result, bail, ensure};
use capstan_api::v1::{self, control_request::Action, pausing::Only};
use clap::Args;

use super::{
    FAILED, RELEASE,
    choice::{JobQuery, check_clusters, me, selectors},
    job::Job,
};
use crate::{client::Client, output};

/// Show and change jobs, nodes and partitions, as in Slurm
#[derive(Args)]
#[command(after_help = "Commands:
  show job|node|partition|licenses [NAME], show config, show hostnames|hostlist [LIST]
  hold|uhold|release|suspend|resume|requeue|requeuehold|top IDS
  update JobId=ID KEY=VALUE..., with TimeLimit=[+|-]TIME, JobName, Partition, Account, QOS, Nice, SiteFactor,
    Comment, WCKey, Dependency, StartTime, Requeue, ArrayTaskThrottle, NumTasks, NumCPUs, NumNodes,
    MinMemoryNode, MinMemoryCPU, Features, Licenses, ReqNodeList, ExcNodeList
  update NodeName=NODES State=DRAIN|RESUME [Reason=TEXT]
  update PartitionName=NAME State=UP|DOWN|DRAIN|INACTIVE
  reconfigure, ping, version")]
pub(crate) struct Scontrol {
    /// Print each record on one line
    #[arg(short, long)]
    oneliner: bool,
    /// This cluster's name, or `all`
    #[arg(short = 'M', long, value_name = "NAMES")]
    clusters: Option<String>,
    /// As without it: nothing is hidden or left out
    #[arg(short, long, visible_short_aliases = ['d', 'Q'], visible_aliases = ["details", "quiet", "local"])]
    all: bool,
    /// A command, and what it takes
    #[arg(required = true, value_name = "WORD")]
    words: Vec<String>,
}

/// Finds the first keyword in `known` that a word spells or abbreviates, in any letter case.
fn keyword(word: &str, known: &[&'static str]) -> Result<&'static str> {
    let lower = word.to_lowercase();
    let found =
        known.iter().find(|own| **own == lower || (lower.len() > 2 && own.starts_with(&lower)));
    found
        .copied()
        .with_context(|| format!("invalid keyword: {word}; there are {}", known.join(", ")))
}

/// Applies an action to jobs, reports each refusal in Slurm's words, and returns the exit status.
async fn act(client: &Client, jobs: Vec<String>, action: Action) -> Result<u8> {
    let mut code = 0;
    for v1::Controlled { selector, refusal } in client.control(jobs, action).await? {
        let Some(refusal) = refusal else { continue };
        let why = match (refusal.kind(), &*refusal.message) {
            (v1::refusal::Kind::NotFound, _) => "Invalid job id specified",
            (_, why) => why.split_once(">: ").map_or(why, |(_, why)| why),
        };
        output::print_error(format!("{why} for job {selector}"));
        code = FAILED;
    }
    Ok(code)
}

/// Returns the selectors of the jobs that operands such as `12,13`, `JobId=12` or `JobName=x` name.
async fn named_jobs(client: &Client, operands: &[String]) -> Result<Vec<String>> {
    let mut jobs = Vec::new();
    for operand in operands {
        match operand.split_once('=').map(|(key, value)| (key.to_lowercase(), value)) {
            Some((key, name)) if key.ends_with("name") => {
                let query =
                    JobQuery { names: vec![name.into()], users: me(), ..JobQuery::default() };
                let (found, _) = query.jobs(client, v1::ListJobsRequest::default()).await?;
                jobs.extend(found.iter().map(Job::selector));
            }
            Some((_, ids)) => jobs.extend(selectors(&[ids.into()])?),
            None if operand.eq_ignore_ascii_case("job") => {}
            None => jobs.extend(selectors(std::slice::from_ref(operand))?),
        }
    }
    ensure!(!jobs.is_empty(), "no job is named");
    Ok(jobs)
}

async fn reconfigure(client: &Client) -> Result<u8> {
    let reply = client.check(client.api().reconfigure(v1::ReconfigureRequest::default()).await)?;
    for warning in &reply.warnings {
        output::print_error(format!("scontrol: warning: {warning}"));
    }
    ensure!(reply.errors.is_empty(), "{}\nNothing was changed.", reply.errors.join("\n"));
    Ok(0)
}

impl Scontrol {
    /// Runs the command, and returns its exit status.
    pub(crate) async fn run(self, client: Client) -> Result<u8> {
        check_clusters(&client, self.clusters.as_deref()).await?;
        let known = [
            "show",
            "hold",
            "uhold",
            "release",
            "suspend",
            "resume",
            "requeue",
            "requeuehold",
            "top",
            "update",
            "reconfigure",
            "ping",
            "version",
        ];
        let command = keyword(&self.words[0], &known)?;
        let operands = &self.words[1..];
        let only = |only: Only| v1::Pausing { only: only.into(), as_owner: command == "uhold" };
        let action = match command {
            "show" => return show::show(&client, operands, self.oneliner).await.map(|()| 0),
            "update" => return update::update(&client, operands).await,
            "hold" | "uhold" => Action::Stop(only(Only::Waiting)),
            "release" => Action::Resume(only(Only::Waiting)),
            "suspend" => Action::Stop(only(Only::Started)),
            "resume" => Action::Resume(only(Only::Started)),
            "requeue" | "requeuehold" => {
                Action::Requeue(v1::Requeue { held: command != "requeue", only_requeueable: true })
            }
            "top" => Action::Move(v1::Move { from_top: true, position: 1 }),
            _ if !operands.is_empty() => bail!("too many arguments for keyword: {command}"),
            "reconfigure" => return reconfigure(&client).await,
            "ping" => {
                let host = client.cluster().await?.controller_host;
                return output::print_line(format!("Slurmctld(primary) at {host} is UP"))
                    .map(|()| 0);
            }
            _ => return output::print_line(format!("slurm {RELEASE}")).map(|()| 0),
        };
        act(&client, named_jobs(&client, operands).await?, action).await
    }
}
