//! This module implements `scontrol`. Its `show` and `update` commands have modules of their own.

mod control;
mod operands;
mod records;
mod show;
mod update;

use anyhow::{Result, bail, ensure};
use capstan_api::v1::{self, control_request::Action, pausing::Only};
use capstan_cli_kit::output;
use capstan_client::Client;
use clap::Args;

use crate::{compat::RELEASE, query::check_clusters};
use control::act;
use operands::{keyword, named_jobs};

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
pub struct Scontrol {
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
    pub async fn run(self, client: Client) -> Result<u8> {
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
