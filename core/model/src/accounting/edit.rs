//! Carries out the commands that change accounts, users and QOS.

use super::{
    Account, Accounting, Command, Entity, NORMAL, ROOT, Verb, canonical_field,
    command::{Setting, list},
    settings::{set_on_association, set_on_qos},
};
use crate::{Name, names};

/// A user, an account, and the number of slot-seconds that their usage is to become. `None` stands for
/// all users of the account.
pub type NewUsage = (Option<Name>, Name, f64);

pub(super) fn apply(
    all: &mut Accounting,
    command: &Command,
    usage: &mut Vec<NewUsage>,
) -> Result<Vec<String>, String> {
    validate(command)?;
    let mut touched = Vec::new();
    match command.entity {
        Entity::Qos => {
            let named = command.named("qos").to_vec();
            for name in skip_existing(command, named, |name| all.qos.contains_key(name)) {
                edit_qos(all, command, &name)?;
                touched.push(name.to_string());
            }
        }
        Entity::Cluster if command.verb == Verb::Delete => {
            return Err("the cluster cannot be deleted".into());
        }
        Entity::Cluster => {
            // The cluster's settings are those of the root account.
            let put = Command { verb: Verb::Put, ..command.clone() };
            edit_account(all, &put, &ROOT.into(), usage)?;
            touched.push("the cluster".into());
        }
        Entity::Account => {
            for name in chosen_accounts(all, command) {
                edit_account(all, command, &name, usage)?;
                touched.push(name.to_string());
            }
        }
        Entity::User => {
            for (user, account) in chosen_associations(all, command)? {
                edit_user(all, command, &user, &account, usage)?;
                touched.push(format!("{user} in {account}"));
            }
        }
        Entity::Association => {
            return Err("an association is changed through its user or account".into());
        }
    }
    if touched.is_empty() { Err("nothing matches".into()) } else { Ok(touched) }
}

/// Refuses a command that would be wrong whatever the accounts are.
fn validate(command: &Command) -> Result<(), String> {
    if command.verb == Verb::Modify && command.settings.is_empty() {
        return Err("give `set` and what to change".into());
    }
    if command.entity != Entity::Cluster && command.conditions.is_empty() {
        return Err("say which, by name or with `where`".into());
    }
    if matches!(command.verb, Verb::Add | Verb::Put) {
        for name in command.conditions.values().flatten() {
            if !names::is_plain(&name.replace(['@', '$', '+'], "_")) {
                return Err(format!("`{name}` cannot be a name: {}", names::PLAIN_HINT));
            }
        }
    }
    Ok(())
}

fn unknown<'a>(what: &str, name: &str, known: impl Iterator<Item = &'a Name>) -> String {
    format!("there is no {what} `{name}`{}", names::did_you_mean(name, known))
}

/// For an `add`, leaves out the entities that exist already. If all of them exist, they are kept, so
/// that the command fails and says why.
fn skip_existing<T>(command: &Command, mut named: Vec<T>, exists: impl Fn(&T) -> bool) -> Vec<T> {
    if command.verb == Verb::Add && !named.iter().all(&exists) {
        named.retain(|entity| !exists(entity));
    }
    named
}

/// The accounts that a command on accounts is about.
fn chosen_accounts(all: &Accounting, command: &Command) -> Vec<Name> {
    let named = match command.conditions.get("account") {
        Some(named) => named.clone(),
        None => all.accounts.keys().cloned().collect(),
    };
    let mut chosen = skip_existing(command, named, |name| all.accounts.contains_key(name));
    chosen.retain(|name| match all.accounts.get(name) {
        Some(account) => command.admits("parent", account.parent.as_deref().unwrap_or_default()),
        None => true,
    });
    chosen
}

/// The user and the account of each association that a command on users is about.
fn chosen_associations(all: &Accounting, command: &Command) -> Result<Vec<(Name, Name)>, String> {
    for account in command.named("account") {
        if !all.accounts.contains_key(account) {
            return Err(unknown("account", account, all.accounts.keys()));
        }
    }
    if matches!(command.verb, Verb::Add | Verb::Put) {
        return new_associations(all, command);
    }
    for user in command.named("user") {
        if !all.users.contains_key(user) {
            return Err(unknown("user", user, all.users.keys()));
        }
    }
    let mut chosen = Vec::new();
    for (name, account) in &all.accounts {
        for user in account.users.keys() {
            if command.selects(all, user, name) && command.admits("account", name) {
                chosen.push((user.clone(), name.clone()));
            }
        }
    }
    Ok(chosen)
}

/// Pairs each user that a command names with each account that it names, or else with the default
/// account that it sets.
fn new_associations(all: &Accounting, command: &Command) -> Result<Vec<(Name, Name)>, String> {
    let sets_default = |setting: &&Setting| canonical_field(&setting.key) == Ok("DefaultAccount");
    let accounts = if let Some(named) = command.conditions.get("account") {
        named.clone()
    } else if let Some(default) = command.settings.iter().find(sets_default) {
        list(&default.value, false)
    } else {
        return Err("give the user an account, with account=NAME".into());
    };
    let mut pairs = Vec::new();
    for user in command.named("user") {
        for account in &accounts {
            pairs.push((user.clone(), account.clone()));
        }
    }
    Ok(skip_existing(command, pairs, |(user, account)| all.association(user, account).is_some()))
}

/// Calls `set` with each of a command's settings and the canonical name of its field.
fn each_setting(
    command: &Command,
    mut set: impl FnMut(&str, &Setting) -> Result<(), String>,
) -> Result<(), String> {
    for setting in &command.settings {
        let field = canonical_field(&setting.key)?;
        if setting.operator != '=' && !["QOS", "Preempt", "Flags"].contains(&field) {
            return Err(format!("{field} is not a list, so it takes only ="));
        }
        set(field, setting).map_err(|why| format!("{field}: {why}"))?;
    }
    Ok(())
}

fn edit_qos(all: &mut Accounting, command: &Command, name: &Name) -> Result<(), String> {
    match (command.verb, all.qos.contains_key(name)) {
        (Verb::Add, true) => Err(format!("QOS `{name}` exists already")),
        (Verb::Modify | Verb::Delete, false) => Err(unknown("QOS", name, all.qos.keys())),
        (Verb::Delete, true) => delete_qos(all, name),
        _ => {
            let qos = all.qos.entry(name.clone()).or_default();
            each_setting(command, |field, setting| set_on_qos(qos, field, setting))
        }
    }
}

/// Deletes a QOS, and removes it from every list that names it.
fn delete_qos(all: &mut Accounting, name: &Name) -> Result<(), String> {
    if &**name == NORMAL {
        return Err(format!("QOS `{NORMAL}` cannot be deleted"));
    }
    all.qos.remove(name);
    for qos in all.qos.values_mut() {
        qos.preempts.remove(name);
    }
    for account in all.accounts.values_mut() {
        for association in account.users.values_mut().chain([&mut account.own]) {
            association.qos_changes.remove(name);
            let Some(allowed) = &mut association.qos else { continue };
            let was_allowed = allowed.remove(name);
            // An association that loses its last QOS inherits the list above it.
            if was_allowed && allowed.is_empty() {
                association.qos = None;
            }
        }
    }
    Ok(())
}

fn edit_account(
    all: &mut Accounting,
    command: &Command,
    name: &Name,
    usage: &mut Vec<NewUsage>,
) -> Result<(), String> {
    let mut account = match (command.verb, all.accounts.get(name)) {
        (Verb::Add, Some(_)) => return Err(format!("account `{name}` exists already")),
        (Verb::Modify | Verb::Delete, None) => {
            return Err(unknown("account", name, all.accounts.keys()));
        }
        (Verb::Delete, Some(_)) => return delete_account(all, name),
        (_, Some(account)) => account.clone(),
        (_, None) => Account { parent: Some(ROOT.into()), ..Account::default() },
    };
    let is_at_or_beneath = |other: &str| all.lineage(other).any(|(above, _)| above == name);
    each_setting(command, |field, setting| {
        match field {
            "Description" => account.description = setting.value.clone(),
            "Organization" => account.organization = setting.value.clone(),
            "ParentName" => {
                let parent = list(&setting.value, false).pop().unwrap_or_default();
                if !all.accounts.contains_key(&parent) {
                    return Err(unknown("account", &parent, all.accounts.keys()));
                }
                if is_at_or_beneath(&parent) {
                    return Err(format!("`{name}` cannot be beneath itself"));
                }
                account.parent = Some(parent);
            }
            "RawUsage" if setting.value == "0" => {
                let beneath = all.accounts.keys().filter(|other| is_at_or_beneath(other));
                usage.extend(beneath.map(|other| (None, other.clone(), 0.0)));
            }
            "RawUsage" => {
                return Err(
                    "an account's is the sum of its users', so it can only be set to 0".into()
                );
            }
            _ => set_on_association(&mut account.own, field, setting)?,
        }
        Ok(())
    })?;
    all.accounts.insert(name.clone(), account);
    Ok(())
}

fn delete_account(all: &mut Accounting, name: &Name) -> Result<(), String> {
    let child = all.accounts.iter().find(|(_, account)| account.parent.as_ref() == Some(name));
    if let Some((child, _)) = child {
        return Err(format!(
            "account `{name}` has `{child}` beneath it; move or delete that first"
        ));
    }
    if &**name == ROOT {
        return Err("the root account cannot be deleted".into());
    }
    if let Some(account) = all.accounts.remove(name) {
        for user in account.users.keys() {
            update_default_account(all, user);
        }
    }
    Ok(())
}

/// If a user is no longer in their default account, makes another of their accounts the default. A
/// user who is in no account at all is deleted.
fn update_default_account(all: &mut Accounting, user: &Name) {
    let has_user = |account: &&Name| all.association(user, account).is_some();
    let current = all.users.get(user).filter(has_user);
    match current.or_else(|| all.accounts.keys().find(has_user)).cloned() {
        Some(account) => all.users.insert(user.clone(), account),
        None => all.users.remove(user),
    };
}

fn edit_user(
    all: &mut Accounting,
    command: &Command,
    user: &Name,
    account: &Name,
    usage: &mut Vec<NewUsage>,
) -> Result<(), String> {
    let Some(Account { users, .. }) = all.accounts.get_mut(account) else {
        return Err(format!("there is no account `{account}`"));
    };
    if command.verb == Verb::Delete {
        users.remove(user);
        update_default_account(all, user);
        return Ok(());
    }
    if command.verb == Verb::Add && users.contains_key(user) {
        return Err(format!("user `{user}` is in account `{account}` already"));
    }
    let association = users.entry(user.clone()).or_default();
    let default_account = all.users.entry(user.clone()).or_insert(account.clone());
    each_setting(command, |field, setting| {
        let value = &setting.value;
        match field {
            "DefaultAccount" => *default_account = list(value, false).pop().unwrap_or_default(),
            "AdminLevel" if value.eq_ignore_ascii_case("none") => {}
            "AdminLevel" => return Err("administrators are listed in cb.yaml".into()),
            "RawUsage" => usage.push((Some(user.clone()), account.clone(), cpu_seconds(value)?)),
            _ => set_on_association(association, field, setting)?,
        }
        Ok(())
    })
}

fn cpu_seconds(text: &str) -> Result<f64, String> {
    match text.parse::<f64>() {
        Ok(seconds) if (0.0..1e30).contains(&seconds) => Ok(seconds),
        _ => Err(format!("`{text}` is not a number of CPU-seconds")),
    }
}
