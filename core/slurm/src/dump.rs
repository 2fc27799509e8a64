//! This module implements `sacctmgr dump`, which writes lines such as
//! `User - 'ann':Fairshare=4:MaxJobs=9`.

use std::path::PathBuf;

use anyhow::{Context, Result};
use capstan_cli_kit::output;
use capstan_client::Client;
use capstan_model::accounting::Row;

/// Finds the path of a `file=PATH` word.
pub(crate) fn file_among(words: &[String]) -> Option<PathBuf> {
    words.iter().find_map(|word| {
        word.split_once('=')
            .filter(|(key, _)| key.eq_ignore_ascii_case("file"))
            .map(|(_, path)| path.into())
    })
}

fn line(kind: &str, name: &str, row: &Row) -> String {
    let own = row
        .iter()
        .filter(|(field, _)| !["Name", "Account", "User", "ParentName"].contains(&field.as_str()));
    let quoted = |value: &str| {
        if value.contains('\'') {
            format!("\"{}\"", value.replace('"', "'"))
        } else {
            format!("'{value}'")
        }
    };
    own.fold(format!("{kind} - '{name}'"), |line, (field, value)| {
        format!("{line}:{field}={}", quoted(&value.replace(char::is_control, " ")))
    })
}

/// Returns the cluster's name and the text of its dump.
pub(crate) async fn text(client: &Client) -> Result<(String, String)> {
    let all =
        async |entity: &str| client.accounting_rows(vec!["show".into(), entity.into()], true).await;
    let (cluster, qos) = all("qos").await?;
    let (_, associations) = all("associations").await?;
    let mut lines: Vec<_> = qos.iter().map(|row| line("QOS", &row["Name"], row)).collect();
    let mut current = None;
    for row in &associations {
        let account = &row["Account"];
        let user = row.get("User");
        let parent = if user.is_some() { Some(account) } else { row.get("ParentName") };
        let Some(parent) = parent else {
            lines.push(line("Cluster", &cluster, row));
            continue;
        };
        if current != Some(parent) {
            current = Some(parent);
            lines.push(format!("Parent - '{parent}'"));
        }
        lines.push(match user {
            Some(user) => line("User", user, row),
            None => line("Account", account, row),
        });
    }
    Ok((cluster, lines.join("\n") + "\n"))
}

pub(crate) async fn write(client: &Client, words: &[String]) -> Result<u8> {
    let (cluster, text) = text(client).await?;
    let path = file_among(words).unwrap_or(format!("{cluster}.cfg").into());
    std::fs::write(&path, text).with_context(|| format!("cannot write {}", path.display()))?;
    output::print_error(format!("Wrote {}", path.display()));
    Ok(0)
}
