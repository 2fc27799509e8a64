//! The flat file of `sacctmgr dump` and `load`: lines such as `User - 'ann':Fairshare=4:MaxJobs=9`.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail};
use capstan_model::accounting::{Accounting, Command, ROOT, Row};

use super::{read_text, sacctmgr::rows};
use crate::{client::Client, output};

fn file_among(words: &[String]) -> Option<PathBuf> {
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

/// The cluster's name, and its dump.
async fn text(client: &Client) -> Result<(String, String)> {
    let all = async |entity: &str| rows(client, vec!["show".into(), entity.into()], true).await;
    let ((cluster, qos), (_, associations)) = (all("qos").await?, all("associations").await?);
    let mut lines: Vec<_> = qos.iter().map(|row| line("QOS", &row["Name"], row)).collect();
    let mut current = None;
    for row in &associations {
        let (account, user) = (&row["Account"], row.get("User"));
        let Some(parent) = user.map(|_| account).or(row.get("ParentName")) else {
            lines.push(line("Cluster", &cluster, row));
            continue;
        };
        lines.extend(
            (current.replace(parent) != Some(parent)).then(|| format!("Parent - '{parent}'")),
        );
        lines.push(
            user.map_or_else(|| line("Account", account, row), |user| line("User", user, row)),
        );
    }
    Ok((cluster, lines.join("\n") + "\n"))
}

pub(super) async fn write(client: &Client, words: &[String]) -> Result<u8> {
    let (cluster, text) = text(client).await?;
    let path = file_among(words).unwrap_or(format!("{cluster}.cfg").into());
    std::fs::write(&path, text).with_context(|| format!("cannot write {}", path.display()))?;
    output::complain(format!("Wrote {}", path.display()));
    Ok(0)
}

/// Splits at the colons that are not in quotes or in a time, and drops the quotes.
fn items(text: &str) -> Option<Vec<String>> {
    let (mut items, mut quote, mut chars) =
        (vec![String::new()], None, text.trim().chars().peekable());
    while let Some(next) = chars.next() {
        match (quote, next) {
            (None, '\'' | '"') => quote = Some(next),
            (Some(open), _) if open == next => quote = None,
            (None, ':') if !chars.peek().is_some_and(char::is_ascii_digit) => {
                items.push(String::new())
            }
            _ => items.last_mut()?.push(next),
        }
    }
    items.retain(|item| !item.trim().is_empty());
    quote.is_none().then(|| items.iter().map(|item| item.trim().into()).collect())
}

/// Why a setting is of something that Capstan lacks. A mere mistake in it is left for the controller to refuse.
fn lacking(entity: &str, setting: &str) -> Option<String> {
    let words = ["put", entity, "x", "account=root", setting]
        .map(String::from)
        .into_iter()
        .filter(|word| entity == "user" || word != "account=root");
    let why = Command::parse(&words.collect::<Vec<_>>())
        .and_then(|command| Accounting::default().apply(&command, &mut Vec::new()))
        .err()?;
    (why.contains("Capstan") || why.starts_with("AdminLevel")).then_some(why)
}

/// The place of each line of a dump, and the command that it stands for.
type Commands = (Vec<String>, Vec<Vec<String>>);

fn accounts((places, commands): Commands) -> Result<Accounting> {
    let mut all = Accounting::default();
    for (place, words) in places.iter().zip(commands) {
        Command::parse(&words)
            .and_then(|command| all.apply(&command, &mut Vec::new()))
            .map_err(|why| anyhow!("{place}: {why}"))?;
    }
    all.check().map(|()| all).map_err(|why| anyhow!(why))
}

/// The accounts and QOS of a dump.
pub(crate) fn read_accounts(path: &Path) -> Result<Accounting> {
    accounts(commands(&read_text(path)?, path)?)
}

/// Those of a cluster.
pub(crate) async fn fetch_accounts(client: &Client) -> Result<Accounting> {
    accounts(commands(&text(client).await?.1, Path::new("the cluster's accounts"))?)
}

pub(super) fn read(words: &[String]) -> Result<Commands> {
    if words.iter().any(|word| word.eq_ignore_ascii_case("clean")) {
        bail!("a load only adds and changes; use `delete` for what is to go");
    }
    let path = file_among(words)
        .or(words.iter().find(|word| !word.contains('=')).map(PathBuf::from))
        .context("give file=PATH")?;
    commands(&read_text(&path)?, &path)
}

fn commands(text: &str, path: &Path) -> Result<Commands> {
    let (mut places, mut commands, mut parent) = (Vec::new(), Vec::new(), ROOT.to_owned());
    for (line, number) in text
        .lines()
        .map(str::trim)
        .zip(1..)
        .filter(|(line, _)| !line.is_empty() && !line.starts_with('#'))
    {
        let place = format!("{}, line {number}", path.display());
        let parts = line.split_once('-').and_then(|(kind, rest)| {
            Some((kind.trim().to_ascii_lowercase(), items(rest).filter(|items| !items.is_empty())?))
        });
        let (entity, mut settings) =
            parts.with_context(|| format!("{place}: write it as in User - 'ann':Fairshare=1"))?;
        let name = settings.remove(0);
        if settings.iter().any(|setting| setting.to_ascii_lowercase().starts_with("partition=")) {
            output::complain(format!(
                "{place}: left out all but the membership: Capstan has no associations for one partition"
            ));
            settings.retain(|setting| setting.to_ascii_lowercase().starts_with("defaultaccount="));
        }
        let within = match &*entity {
            "parent" => {
                parent = name;
                continue;
            }
            "account" => Some(format!("parent={parent}")),
            "user" => Some(format!("account={parent}")),
            "qos" | "cluster" => None,
            other => bail!("{place}: `{other}` is not one of Cluster, QOS, Parent, Account, User"),
        };
        // Each resource and flag is a setting of its own, so that one that is lacking takes no other with it.
        let one_by_one = |setting: &String| match setting.split_once('=') {
            Some((key, list)) if key.to_ascii_lowercase().contains("tres") => {
                list.split(',').map(|item| format!("{key}={item}")).collect()
            }
            Some((key, list)) if key.eq_ignore_ascii_case("flags") => {
                std::iter::once(format!("{key}="))
                    .chain(list.split(',').map(|item| format!("{key}+={item}")))
                    .collect()
            }
            _ => vec![setting.clone()],
        };
        let is_kept = |setting: &String| {
            lacking(&entity, setting)
                .inspect(|why| output::complain(format!("{place}: left out {setting}: {why}")))
                .is_none()
        };
        let kept: Vec<_> = settings.iter().flat_map(one_by_one).filter(is_kept).collect();
        commands.push(
            ["put".into(), entity, format!("name={name}")]
                .into_iter()
                .chain(within)
                .chain(kept)
                .collect(),
        );
        places.push(place);
    }
    anyhow::ensure!(!commands.is_empty(), "{} has no accounts, users or QOS", path.display());
    Ok((places, commands))
}
