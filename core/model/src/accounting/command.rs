//! Parses the commands of `sacctmgr`, such as `modify user where name=ann account=lab set MaxJobs=4
//! QOS+=high`.

use std::collections::BTreeMap;

use super::{Accounting, NORMAL};
use crate::{Name, names};

/// What a command does.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Verb {
    /// Creates an entity that does not exist yet.
    Add,
    /// Changes existing entities.
    Modify,
    /// Deletes entities.
    Delete,
    /// Creates an entity or changes it, as a line of a dump does.
    Put,
    /// Lists entities.
    Show,
}

/// The kind of entity that a command is about.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[allow(missing_docs, reason = "they are Slurm's entities")]
pub enum Entity {
    Account,
    User,
    Qos,
    Association,
    Cluster,
}

/// One `KEY=VALUE`, `KEY+=VALUE` or `KEY-=VALUE`.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) struct Setting {
    pub(super) key: String,
    /// `+`, `-` or `=`.
    pub(super) operator: char,
    pub(super) value: String,
}

impl Setting {
    /// Makes a setting of the text on each side of the `=`. An older name of a limit is translated.
    fn new(key: &str, value: &str) -> Self {
        let (key, operator) = if let Some(key) = key.strip_suffix('+') {
            (key, '+')
        } else if let Some(key) = key.strip_suffix('-') {
            (key, '-')
        } else {
            (key, '=')
        };
        match OLDER_LIMITS.into_iter().find(|(name, ..)| name.eq_ignore_ascii_case(key)) {
            Some((_, field, resource)) => {
                Self { key: field.into(), operator, value: format!("{resource}={value}") }
            }
            None => Self { key: key.into(), operator, value: value.into() },
        }
    }
}

/// One command of `sacctmgr`.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Command {
    /// What the command does.
    pub verb: Verb,
    /// The kind of entity that the command is about.
    pub entity: Entity,
    /// The fields that a listing is to have; empty for the default fields.
    pub format: Vec<String>,
    /// Whether a listing of users or accounts has a row for each association.
    pub with_associations: bool,
    /// The names that the command selects, under the keys `user`, `account`, `qos`, `parent` and
    /// `default` (for the default account).
    pub(super) conditions: BTreeMap<&'static str, Vec<Name>>,
    pub(super) settings: Vec<Setting>,
}

/// Options of a listing that are accepted and ignored, because they concern features that Capstan
/// does not have.
const IGNORED_OPTIONS: [&str; 9] = [
    "tree",
    "withcoord",
    "withdeleted",
    "withrawqoslevel",
    "wolimits",
    "wopi",
    "wopinfo",
    "wopl",
    "woplimits",
];

/// The names that limits had before Slurm had TRES, each with today's field and resource.
const OLDER_LIMITS: [(&str, &str, &str); 6] = [
    ("GrpCPUs", "GrpTRES", "cpu"),
    ("GrpMem", "GrpTRES", "mem"),
    ("GrpMemory", "GrpTRES", "mem"),
    ("MaxCPUs", "MaxTRES", "cpu"),
    ("MaxCPUsPerJob", "MaxTRES", "cpu"),
    ("MaxCPUsPerUser", "MaxTRESPerUser", "cpu"),
];

/// Finds the choice that `word` names, in full or by at least its first three letters.
fn abbreviated<T: Copy>(word: &str, what: &str, choices: &[(&str, T)]) -> Result<T, String> {
    let lower = word.to_ascii_lowercase();
    let known = || choices.iter().map(|(name, _)| *name);
    let found = choices.iter().find(|(name, _)| lower.len() >= 3 && name.starts_with(&lower));
    let unknown = || {
        format!(
            "`{word}` is not {what} ({}){}",
            known().collect::<Vec<_>>().join(", "),
            names::did_you_mean(word, known())
        )
    };
    found.map(|(_, choice)| *choice).ok_or_else(unknown)
}

pub(super) fn unquoted(text: &str) -> &str {
    ['\'', '"']
        .iter()
        .find_map(|quote| text.strip_prefix(*quote)?.strip_suffix(*quote))
        .unwrap_or(text)
}

/// Splits a list at its commas. Names of accounts and QOS are put in lower case, as Slurm stores
/// them, and only names of users keep their case.
pub(super) fn list(text: &str, keeps_case: bool) -> Vec<Name> {
    let items = text.split(',').map(|item| unquoted(item.trim())).filter(|item| !item.is_empty());
    items.map(|item| if keeps_case { item.into() } else { item.to_lowercase().into() }).collect()
}

impl Command {
    /// Parses a command's words, from which the options have been removed.
    pub fn parse(words: &[String]) -> Result<Self, String> {
        use {Entity::*, Verb::*};
        let [verb, entity, rest @ ..] = words else {
            return Err("give a command and an entity, as in `show qos`".into());
        };
        let verbs = [
            ("add", Add),
            ("create", Add),
            ("modify", Modify),
            ("update", Modify),
            ("delete", Delete),
            ("remove", Delete),
            ("put", Put),
            ("show", Show),
            ("list", Show),
        ];
        let entities = [
            ("accounts", Account),
            ("acct", Account),
            ("users", User),
            ("qos", Qos),
            ("associations", Association),
            ("clusters", Cluster),
        ];
        let verb = abbreviated(verb, "a command", &verbs)?;
        let entity = abbreviated(entity, "an entity", &entities)?;
        let mut command = Self {
            verb,
            entity,
            format: Vec::new(),
            with_associations: false,
            conditions: BTreeMap::new(),
            settings: Vec::new(),
        };
        let mut is_setting = false;
        for word in rest {
            match (&*word.to_ascii_lowercase(), word.split_once('=')) {
                ("where", _) => is_setting = false,
                ("set", _) => is_setting = true,
                ("withassoc" | "withassociations", _) => command.with_associations = true,
                (option, _) if verb == Show && IGNORED_OPTIONS.contains(&option) => {}
                (_, None) if is_setting => return Err(format!("`{word}` is not KEY=VALUE")),
                (_, None) => command.take("name", word, false)?,
                (_, Some((key, value))) => command.take(key, unquoted(value), is_setting)?,
            }
        }
        Ok(command)
    }

    /// Adds one `KEY=VALUE` to the command, as a format, a condition or a setting.
    fn take(&mut self, key: &str, value: &str, is_setting: bool) -> Result<(), String> {
        let own = match self.entity {
            Entity::Account => "account",
            Entity::Qos => "qos",
            Entity::Cluster => "cluster",
            Entity::User | Entity::Association => "user",
        };
        let selects = matches!(self.verb, Verb::Modify | Verb::Delete | Verb::Show);
        let condition = match &*key.to_ascii_lowercase() {
            _ if is_setting => None,
            "format" if self.verb == Verb::Show => {
                self.format.extend(value.split(',').map(String::from));
                return Ok(());
            }
            "name" | "names" => Some(own),
            "user" | "users" if own == "user" || self.verb == Verb::Show => Some("user"),
            "account" | "accounts" | "acct" if own != "qos" => Some("account"),
            "qos" | "qoslevel"
                if own == "qos" || (selects && (own == "user" || self.verb == Verb::Show)) =>
            {
                Some("qos")
            }
            "defaultaccount" | "defacct" if selects && own == "user" => Some("default"),
            "parent" | "parents" if selects && own == "account" => Some("parent"),
            "cluster" | "clusters" => Some("cluster"),
            _ if selects => {
                return Err(format!(
                    "`{key}` is not a condition here{}",
                    if self.verb == Verb::Modify { "; values follow `set`" } else { "" }
                ));
            }
            _ => None,
        };
        match condition {
            // There is only one cluster, so any name selects it.
            Some("cluster") => {}
            Some(kind) => {
                self.conditions.entry(kind).or_default().extend(list(value, kind == "user"))
            }
            None => self.settings.push(Setting::new(key, value)),
        }
        Ok(())
    }

    /// The names in the command's condition of this kind.
    pub(super) fn named(&self, kind: &str) -> &[Name] {
        self.conditions.get(kind).map_or(&[], Vec::as_slice)
    }

    /// Whether `name` meets the command's condition of this kind. Without such a condition, every
    /// name does.
    pub(super) fn admits(&self, kind: &str, name: &str) -> bool {
        self.conditions.get(kind).is_none_or(|names| {
            names.iter().any(|named| **named == *name) || (names.is_empty() && name.is_empty())
        })
    }

    /// Whether an association meets the command's conditions on its user and its QOS.
    pub(super) fn selects(&self, all: &Accounting, user: &str, account: &str) -> bool {
        let has_qos = |name: &Name| match all.allowed_qos(user, account) {
            Some(allowed) => allowed.contains(name),
            None => &**name == NORMAL,
        };
        self.admits("user", user)
            && self.admits("default", all.users.get(user).map_or("", |default| default))
            && (self.named("qos").is_empty() || self.named("qos").iter().any(has_qos))
    }
}
