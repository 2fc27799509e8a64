//! This module reads the flat file that `sacctmgr dump` writes, for `sacctmgr load` and the
//! simulator.

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, anyhow, bail};
use capstan_cli_kit::output;
use capstan_client::Client;
use capstan_model::{
    accounting::{Accounting, Command, ROOT, canonical_field},
    names,
    text::{self, Mistakes, Place},
};

use crate::{dump, text_file::read_text};

const KINDS: [&str; 5] = ["Cluster", "QOS", "Parent", "Account", "User"];

/// Splits at the colons that are not in quotes or in a time, and drops the quotes.
fn items(text: &str) -> Option<Vec<String>> {
    let mut items = vec![String::new()];
    let mut quote = None;
    let mut chars = text.trim().chars().peekable();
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

/// Returns the reason if a setting is for a feature that Capstan lacks. A mere mistake in the
/// setting is left for the controller to refuse.
fn unsupported(entity: &str, setting: &str) -> Option<String> {
    let words = ["put", entity, "x", "account=root", setting]
        .map(String::from)
        .into_iter()
        .filter(|word| entity == "user" || word != "account=root");
    let why = Command::parse(&words.collect::<Vec<_>>())
        .and_then(|command| Accounting::default().apply(&command, &mut Vec::new()))
        .err()?;
    (why.contains("Capstan") || why.starts_with("AdminLevel")).then_some(why)
}

/// Splits a line into its kind in lower case, its name, and its settings.
fn parts(line: &str) -> Result<(String, String, Vec<String>), String> {
    if text::is_garbled(line) {
        return Err(text::NOT_UTF8.into());
    }
    let usage = "write it as in User - 'ann':Fairshare=1";
    let (kind, rest) = line.split_once('-').ok_or(usage)?;
    let kind = kind.trim();
    if !KINDS.iter().any(|known| known.eq_ignore_ascii_case(kind)) {
        let near = names::did_you_mean(kind, KINDS);
        return Err(format!("`{kind:.60}` is not one of {}{near}", KINDS.join(", ")));
    }
    let mut items = items(rest).ok_or("a quote is not closed")?.into_iter();
    Ok((kind.to_ascii_lowercase(), items.next().ok_or(usage)?, items.collect()))
}

/// Splits a list of resources or flags into a setting for each, so that leaving out an unsupported
/// element does not lose the others.
fn split_setting(setting: &str) -> Result<Vec<String>, String> {
    let (key, value) = setting.split_once('=').ok_or(format!("`{setting}` is not KEY=VALUE"))?;
    let key = key.trim();
    let value = value.trim();
    let list = names::split_list(value);
    Ok(match canonical_field(key).unwrap_or_default() {
        _ if key.to_ascii_lowercase().contains("tres") && !value.is_empty() => {
            list.map(|item| format!("{key}={item}")).collect()
        }
        "Flags" => {
            [format!("{key}=")].into_iter().chain(list.map(|it| format!("{key}+={it}"))).collect()
        }
        "QOS" | "Preempt" | "PreemptMode" => {
            vec![format!("{key}={}", list.collect::<Vec<_>>().join(","))]
        }
        _ => vec![format!("{key}={value}")],
    })
}

/// A dump that has been checked by applying it, line by line, to a copy of the accounts.
#[derive(Default)]
pub(crate) struct Dump {
    /// The command that each line stands for. `places` has each command's line.
    pub(super) commands: Vec<Vec<String>>,
    pub(super) places: Vec<Place>,
    accounts: Accounting,
    /// The QOS and accounts that settings name, and where each is first named. A later line may
    /// define them, so they are checked at the end.
    named: BTreeMap<(&'static str, String), Place>,
    mistakes: Mistakes,
}

impl Dump {
    fn read(text: &str, file: &Place, accounts: Accounting) -> Result<Self> {
        let mut dump = Self { accounts, ..Self::default() };
        let mut parent = ROOT.to_owned();
        let lines = text.lines().map(str::trim).zip(1..);
        for (line, number) in lines.filter(|(line, _)| !line.is_empty() && !line.starts_with('#')) {
            let place = file.at(number);
            match dump.mistakes.check(&place, parts(line)) {
                Some((kind, name, _)) if kind == "parent" => parent = dump.parent(&name, &place),
                Some((kind, name, settings)) => dump.put(&kind, &name, &parent, settings, place),
                None => {}
            }
        }
        for ((kind, name), place) in &dump.named {
            let known: Vec<_> = match *kind {
                "QOS" => dump.accounts.qos.keys().collect(),
                _ => dump.accounts.accounts.keys().collect(),
            };
            if known.iter().all(|known| ***known != **name) {
                let near = names::did_you_mean(name, known);
                dump.mistakes.add(place, format!("no {kind} is called `{name}`{near}"));
            }
        }
        if dump.mistakes.is_empty() && dump.commands.is_empty() {
            dump.mistakes.add(file, "it has no accounts, users or QOS");
        } else if dump.mistakes.is_empty() {
            dump.mistakes.check(file, dump.accounts.check());
        }
        dump.mistakes.clone().into_result()?;
        Ok(dump)
    }

    /// Checks the account of a `Parent` line. The root stands in for an unknown account, so that
    /// the lines beneath it are not blamed too.
    fn parent(&mut self, name: &str, place: &Place) -> String {
        if self.accounts.accounts.contains_key(&*name.to_lowercase()) {
            return name.into();
        }
        let near = names::did_you_mean(name, self.accounts.accounts.keys());
        self.mistakes.add(place, format!("no account above this line is called `{name}`{near}"));
        ROOT.into()
    }

    fn put(&mut self, kind: &str, name: &str, parent: &str, mut given: Vec<String>, place: Place) {
        let has_key = |setting: &str, key: &str| {
            setting.split('=').next().is_some_and(|own| own.trim().eq_ignore_ascii_case(key))
        };
        if given.iter().any(|setting| has_key(setting, "partition")) {
            output::print_error(format!(
                "{place}: left out all but the membership: Capstan has no associations for one partition"
            ));
            given.retain(|setting| has_key(setting, "defaultaccount"));
        }
        let split = given.iter().filter_map(|it| self.mistakes.check(&place, split_setting(it)));
        let mut settings = Vec::new();
        for setting in split.flatten() {
            match unsupported(kind, &setting) {
                Some(why) => output::print_error(format!("{place}: left out {setting}: {why}")),
                None => settings.push(setting),
            }
        }
        let mut head = vec!["put".into(), kind.into(), format!("name={name}")];
        match kind {
            "account" => head.push(format!("parent={parent}")),
            "user" => head.push(format!("account={parent}")),
            _ => {}
        }
        // A command stops at its first mistake, so each setting is tried in a command of its own.
        for setting in [None].into_iter().chain(settings.iter().map(Some)) {
            let words: Vec<_> = head.iter().chain(setting).cloned().collect();
            let apply = |command| self.accounts.apply(&command, &mut Vec::new());
            let applied = Command::parse(&words).and_then(apply);
            self.mistakes.check(&place, applied);
        }
        for setting in &settings {
            self.note_names(setting, &place);
        }
        self.commands.push([head, settings].concat());
        self.places.push(place);
    }

    fn note_names(&mut self, setting: &str, place: &Place) {
        let (key, value) = setting.split_once('=').unwrap_or_default();
        let kind = match canonical_field(key.trim_end_matches('+')) {
            Ok("QOS" | "DefaultQOS" | "Preempt") => "QOS",
            Ok("DefaultAccount") => "account",
            _ => return,
        };
        for name in names::split_list(value).filter(|name| !name.starts_with('-')) {
            let name = name.trim_start_matches('+').to_lowercase();
            self.named.entry((kind, name)).or_insert_with(|| place.clone());
        }
    }

    fn from_file(path: &Path, accounts: Accounting) -> Result<Self> {
        Self::read(&read_text(path)?, &Place::file(path.display()), accounts)
    }

    /// Reads the dump that the words after `load` name, and checks it against the cluster's present
    /// accounts.
    pub(super) async fn for_load(client: &Client, words: &[String]) -> Result<Self> {
        if words.iter().any(|word| word.eq_ignore_ascii_case("clean")) {
            bail!("a load only adds and changes; use `delete` for what is to go");
        }
        let path = dump::file_among(words)
            .or(words.iter().find(|word| !word.contains('=')).map(PathBuf::from))
            .context("give file=PATH")?;
        Self::from_file(&path, fetch_accounts(client).await?)
            .map_err(|error| anyhow!("{error:#}\nNothing was changed."))
    }
}

/// Reads the accounts and QOS in a dump file.
pub fn read_accounts(path: &Path) -> Result<Accounting> {
    Ok(Dump::from_file(path, Accounting::default())?.accounts)
}

/// Fetches the accounts and QOS of a running cluster.
pub async fn fetch_accounts(client: &Client) -> Result<Accounting> {
    let (_, text) = dump::text(client).await?;
    let origin = Place::file("the cluster's accounts");
    Ok(Dump::read(&text, &origin, Accounting::default())?.accounts)
}
