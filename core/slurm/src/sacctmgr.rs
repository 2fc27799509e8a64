//! This module implements `sacctmgr`. Its `dump` and `load` commands have modules of their own.

use std::io::{self, IsTerminal, Write};

use anyhow::{Result, anyhow, bail};
use capstan_api::v1;
use capstan_cli_kit::output;
use capstan_client::Client;
use capstan_model::accounting::{Command, Entity, Row, Verb, canonical_field};
use clap::Args;

use crate::{dump, load::Dump, table::TableLayout};

/// Show and change accounts, their users, and QOS, in Slurm's syntax
#[derive(Args)]
pub struct Sacctmgr {
    /// Do not ask before a change. Without a terminal it never asks
    #[arg(short, long)]
    immediate: bool,
    /// Print nothing after a change
    #[arg(short = 'Q', long)]
    quiet: bool,
    /// List users and accounts with their associations
    #[arg(short = 's', long)]
    associations: bool,
    /// Print JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    layout: TableLayout,
    /// add, modify, delete, show, list, dump or load, and then what that takes
    #[arg(required = true, value_name = "WORD")]
    words: Vec<String>,
}

/// The default fields of a listing of associations.
const ASSOCIATION: &str = "Cluster,Account,User,Share,Priority,GrpJobs,GrpTRES,GrpSubmit,MaxJobs,MaxTRES,MaxSubmit,MaxWall,QOS,DefaultQOS";

/// The default fields of a listing of QOS.
const QOS: &str = "Name,Priority,GraceTime,Preempt,PreemptMode,Flags,UsageFactor,GrpTRES,GrpJobs,GrpSubmit,MaxTRES,MaxWall,\
    MaxTRESPU,MaxJobsPU,MaxSubmitPU,MaxTRESPA,MaxJobsPA,MaxSubmitPA";

/// Slurm's fields that nothing can set here. A listing that asks for such a field gets an empty
/// column.
const UNSET: &str = "GrpWall,GrpNodes,GrpTRESMins,GrpTRESRunMins,MaxNodes,MaxTRESMins,MaxTRESPerNode,MinTRES,PreemptExemptTime,UsageThres";

/// Returns the heading that Slurm gives a field.
fn heading(field: &'static str, entity: Entity) -> &'static str {
    match (field, entity) {
        ("MaxJobs", Entity::Qos) => "MaxJobsPU",
        ("MaxSubmitJobs", Entity::Qos) => "MaxSubmitPU",
        ("MaxSubmitJobs", _) => "MaxSubmit",
        ("GrpSubmitJobs", _) => "GrpSubmit",
        ("MaxTRESPerUser", _) => "MaxTRESPU",
        ("MaxTRESPerAccount", _) => "MaxTRESPA",
        ("MaxJobsPerAccount", _) => "MaxJobsPA",
        ("MaxSubmitJobsPerAccount", _) => "MaxSubmitPA",
        ("Fairshare", _) => "Share",
        ("DefaultQOS", _) => "Def QOS",
        ("DefaultAccount", _) => "Def Acct",
        ("ParentName", _) => "Par Name",
        ("Description", _) => "Descr",
        ("Organization", _) => "Org",
        ("AdminLevel", _) => "Admin",
        _ => field,
    }
}

impl Sacctmgr {
    /// Runs the command, and returns its exit status.
    pub async fn run(mut self, client: Client) -> Result<u8> {
        let (places, commands, done) = match &*self.words[0].to_ascii_lowercase() {
            "dump" => return dump::write(&client, &self.words[1..]).await,
            "load" => {
                let dump = Dump::for_load(&client, &self.words[1..]).await?;
                (dump.places, dump.commands, "Loaded")
            }
            _ => {
                if self.associations {
                    self.words.push("withassoc".into());
                }
                let done = match Command::parse(&self.words).map_err(|why| anyhow!(why))? {
                    command @ Command { verb: Verb::Show, .. } => {
                        return self.show(&client, command).await;
                    }
                    Command { verb: Verb::Add, .. } => "Added",
                    Command { verb: Verb::Delete, .. } => "Deleted",
                    _ => "Modified",
                };
                (Vec::new(), vec![self.words.clone()], done)
            }
        };
        if !self.immediate && io::stdin().is_terminal() {
            io::stderr().write_all(b"Would you like to commit changes? (N/y): ")?;
            let answer = io::stdin().lines().next().transpose()?.unwrap_or_default();
            if !answer.trim().to_lowercase().starts_with('y') {
                bail!("Changes discarded");
            }
        }
        let commands = commands.into_iter().map(|words| v1::AccountingCommand { words }).collect();
        let reply = client
            .check(client.api().edit_accounting(v1::EditAccountingRequest { commands }).await)?;
        if let Some(why) = &reply.refusal {
            let place = reply
                .command
                .and_then(|nth| places.get(nth as usize))
                .map(|place| format!("{place}: "));
            bail!("{}{why}\nNothing was changed.", place.unwrap_or_default());
        }
        for warning in &reply.warnings {
            output::print_error(format!("warning: {warning}"));
        }
        if !self.quiet {
            output::print_lines(reply.touched.iter().map(|name| format!(" {done} {name}")))?;
        }
        Ok(0)
    }

    async fn show(self, client: &Client, command: Command) -> Result<u8> {
        let usual = match (command.entity, command.with_associations) {
            (Entity::Qos, _) => QOS,
            (Entity::User, false) => "User,DefaultAccount,AdminLevel",
            (Entity::Account, false) => "Account,Description,Organization",
            _ => ASSOCIATION,
        };
        // A column is as wide as it needs to be, so the width in `User%20` is ignored.
        let requested =
            command.format.iter().map(|field| field.split('%').next().unwrap_or_default());
        let names: Vec<_> = if command.format.is_empty() {
            usual.split(',').collect()
        } else {
            requested.collect()
        };
        let mut fields = Vec::new();
        for name in names {
            fields.push(match UNSET.split(',').find(|unset| unset.eq_ignore_ascii_case(name)) {
                Some(unset) => unset,
                None => canonical_field(name).map_err(|why| anyhow!(why))?,
            });
        }
        let (cluster, rows) = client.accounting_rows(self.words, false).await?;
        if self.json {
            return output::json(rows).map(|()| 0);
        }
        let cell = |row: &Row, field: &str| match (field, command.entity) {
            ("Cluster", _) | ("Name", Entity::Cluster) => Some(cluster.clone()),
            ("AdminLevel", _) => Some("None".into()),
            ("Name", Entity::User) => row.get("User").cloned(),
            ("Name", Entity::Account) => row.get("Account").cloned(),
            _ => row.get(field).cloned(),
        };
        let cells = rows
            .iter()
            .map(|row| fields.iter().map(|field| cell(row, field).unwrap_or_default()).collect());
        let headings: Vec<_> =
            fields.iter().map(|field| heading(field, command.entity).into()).collect();
        self.layout.print(&headings, cells, None, true)
    }
}
