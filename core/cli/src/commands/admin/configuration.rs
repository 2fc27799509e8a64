//! This module implements `csadmin reconfig`, `ckconfig`, `history` and `rollback`.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
    path::{Component, Path, PathBuf},
};

use anyhow::{Context, Result, ensure};
use capstan_api::{
    file,
    v1::{self, ConfigurationInfo},
};
use capstan_cli_kit::{
    FAILED,
    output::{self, Column, local_time},
};
use capstan_client::Client;
use clap::Args;

/// The most decisions of each kind that a dry run lists.
const SHOWN_OF_EACH: usize = 20;

#[derive(Args)]
pub(crate) struct Apply {
    /// Change nothing. Show the settings that differ, and which jobs would start, move or be displaced
    #[arg(long)]
    dry_run: bool,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

/// Prints a reply's warnings and errors, and then `verdict` if there were errors. Returns whether
/// there were errors.
fn print_findings(reply: &v1::ReconfigureReply, verdict: &str) -> bool {
    for warning in &reply.warnings {
        output::print_error(format!("warning: {warning}"));
    }
    for error in &reply.errors {
        output::print_error(format!("error: {error}"));
    }
    let has_errors = !reply.errors.is_empty();
    if has_errors {
        output::print_error(verdict);
    }
    has_errors
}

pub(super) async fn check(path: PathBuf) -> Result<u8> {
    let findings = tokio::task::spawn_blocking(move || capstan_server::check_file(&path)).await?;
    if print_findings(&findings.into(), "The configuration cannot be used.") {
        return Ok(FAILED);
    }
    output::print_line("No errors found.").map(|()| 0)
}

fn section(heading: &str, if_none: &str, lines: impl Iterator<Item = String>) -> Vec<String> {
    let lines: Vec<_> = lines.map(|line| format!("  {line}")).collect();
    if lines.is_empty() {
        vec![format!("{heading}: {if_none}")]
    } else {
        [vec![format!("{heading}:")], lines].concat()
    }
}

fn preview(reply: &v1::ReconfigureReply) -> Vec<String> {
    let mut shown = BTreeMap::<_, usize>::new();
    let mut decisions = Vec::new();
    for decision in &reply.decisions {
        let count = shown.entry(&decision.change).or_default();
        *count += 1;
        if *count <= SHOWN_OF_EACH {
            decisions.push(format!("job {} {}", decision.job, decision.text));
        } else if *count == SHOWN_OF_EACH + 1 {
            let more = reply.decision_counts[&decision.change] - SHOWN_OF_EACH as u64;
            decisions.push(format!("and {more} more such"));
        }
    }
    [
        section("Settings", "no change", reply.settings.iter().cloned()),
        section("Modules", "no change", reply.changes.iter().cloned()),
        section("Decisions", "no job would start, move or be displaced", decisions.into_iter()),
        vec!["This was a dry run. Nothing was changed.".into()],
    ]
    .concat()
}

impl Apply {
    /// Applies a configuration. `rollback` is `None` for a reconfig; for a rollback it holds the
    /// number of the stored configuration, if the user named one.
    pub(super) async fn run(self, client: Client, rollback: Option<Option<u64>>) -> Result<u8> {
        let request = v1::ReconfigureRequest {
            dry_run: self.dry_run,
            rollback: rollback.is_some(),
            serial: rollback.flatten(),
        };
        let notice = output::notice_if_slow(
            "Compiling and trying the policies; jobs go on meanwhile...".into(),
        );
        let reply = client.check(client.api().reconfigure(request).await)?;
        drop(notice);
        if self.json {
            output::json_object(&reply)?;
        }
        if print_findings(&reply, "Nothing was changed.") {
            return Ok(FAILED);
        }
        if self.json {
            return Ok(0);
        }
        if self.dry_run {
            return output::print_lines(preview(&reply)).map(|()| 0);
        }
        let verdict = match rollback {
            None => "The new configuration is in force.".into(),
            Some(_) => format!(
                "That configuration is in force again, as number {0}. The files are as they were, and `csadmin reconfig` or \
                 `capstan up` would apply them; `csadmin history {0} --export DIR` writes out its own.",
                reply.serial
            ),
        };
        let mut lines = if rollback.is_some() { reply.settings } else { Vec::new() };
        lines.extend(reply.changes);
        lines.push(verdict);
        output::print_lines(lines).map(|()| 0)
    }
}

#[derive(Args)]
pub(crate) struct History {
    /// Only this one, at length
    #[arg(value_name = "NUMBER")]
    serial: Option<u64>,
    /// Show each one's policies, and what it changed
    #[arg(short)]
    long: bool,
    /// Write that one's cb.yaml and modules into this new or empty directory
    #[arg(long, value_name = "DIR", requires = "serial")]
    export: Option<PathBuf>,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

/// Lists a configuration's policy modules, except those that are the default of their kind.
fn modules(info: &ConfigurationInfo) -> String {
    let is_default = |module: &str| {
        capstan_model::PolicyKind::ALL.iter().any(|kind| kind.default_module() == module)
    };
    let own = info.policies.iter().filter(|policy| !is_default(&policy.module));
    let named: BTreeSet<_> = own
        .map(|it| {
            format!("{}@{:.12}{}", it.module, it.digest, if it.shadow { "(shadow)" } else { "" })
        })
        .collect();
    named.into_iter().reduce(|list, next| format!("{list} {next}")).unwrap_or("the defaults".into())
}

const COLUMNS: [Column<ConfigurationInfo>; 6] = [
    Column::right("NUMBER", |info| {
        format!("{}{}", if info.in_force { "* " } else { "" }, info.serial)
    }),
    Column::left("TIME", |info| local_time(info.time, "%F %T")),
    Column::left("USER", |info| info.user.clone()),
    Column::left("ACTION", |info| info.action.clone()),
    Column::left("CB_YAML", |info| format!("{:.12}", info.digest)),
    Column::left("MODULES", modules),
];

fn details(info: &ConfigurationInfo) -> Vec<String> {
    let heading = format!(
        "Configuration {}{}: {} by {} at {}",
        info.serial,
        if info.in_force { ", in force" } else { "" },
        info.action,
        info.user,
        local_time(info.time, "%F %T")
    );
    let policy = |it: &v1::AppliedPolicy| {
        vec![
            it.queue.clone(),
            format!("{}{}", it.kind, if it.shadow { " shadow" } else { "" }),
            it.module.clone(),
            it.digest.clone(),
        ]
    };
    let policies = output::grid(info.policies.iter().map(policy).collect(), |_| false);
    let changes = info.settings.iter().chain(&info.changes).cloned();
    [
        vec![heading],
        section("Changes", "none", changes),
        section("Policies", "none", policies.into_iter()),
    ]
    .concat()
}

/// Writes a stored configuration into `dir`. A module whose path would lead out of `dir` is written
/// under `elsewhere`.
async fn export(client: &Client, serial: Option<u64>, dir: &Path) -> Result<()> {
    let files = client
        .check(client.api().get_configuration(v1::GetConfigurationRequest { serial }).await)?;
    ensure!(
        fs::read_dir(dir).map_or(true, |mut found| found.next().is_none()),
        "{} is not empty",
        dir.display()
    );
    for (name, bytes) in [("cb.yaml".into(), files.text)].into_iter().chain(files.modules) {
        let parts = || Path::new(&name).components().filter(|part| *part != Component::CurDir);
        let inside: PathBuf = parts().filter(|part| matches!(part, Component::Normal(_))).collect();
        let is_inside = parts().eq(inside.components());
        let path = dir.join(if is_inside { "" } else { "elsewhere" }).join(inside);
        let is_secret = name == "cb.yaml" && capstan_server::has_password(&bytes);
        let write = |()| file::replace(&path, &bytes, is_secret.then_some(file::PRIVATE));
        let written = path.parent().map_or(Ok(()), fs::create_dir_all).and_then(write);
        written.with_context(|| format!("cannot write {}", path.display()))?;
        output::print_line(format!(
            "Wrote {}{}",
            path.display(),
            if is_inside { String::new() } else { format!(", which cb.yaml calls {name}") }
        ))?;
    }
    Ok(())
}

impl History {
    pub(super) async fn run(self, client: Client) -> Result<u8> {
        if let Some(dir) = &self.export {
            return export(&client, self.serial, dir).await.map(|()| 0);
        }
        let mut all = client
            .check(client.api().list_configurations(v1::ListConfigurationsRequest {}).await)?
            .configurations;
        let count = all.len();
        all.retain(|info| self.serial.is_none_or(|serial| info.serial == serial));
        ensure!(!all.is_empty(), "there is no such configuration; they run from 1 to {count}");
        if self.json {
            output::json(all)
        } else if self.long || self.serial.is_some() {
            output::print_lines(all.iter().map(details).collect::<Vec<_>>().join(&String::new()))
        } else {
            output::print_lines(output::table(&COLUMNS, &all))
        }
        .map(|()| 0)
    }
}
