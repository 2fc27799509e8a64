//! Carries out the commands that change accounts, users and QOS.

use std::{borrow::Cow, collections::BTreeSet};

use super::{
    Account, Accounting, Command, Entity, NORMAL, ROOT, Verb, canonical_field,
    command::{Setting, list},
};
use crate::{Name, names};

/// No real site comes near this, and it bounds every walk up the tree.
const MAX_DEPTH: usize = 64;

/// A user and an account whose usage is to become so many slot-seconds. No user stands for all.
pub type NewUsage = (Option<Name>, Name, f64);

fn unknown<'a>(what: &str, name: &str, known: impl Iterator<Item = &'a Name>) -> String {
    format!("there is no {what} `{name}`{}", names::did_you_mean(name, known))
}

impl Accounting {
    /// Applies a command. Gives the names of what it touched, and adds to `usage` what it sets of
    /// that. After an error `self` must be dropped, and after the last command [`Self::check`]ed.
    pub fn apply(
        &mut self,
        command: &Command,
        usage: &mut Vec<NewUsage>,
    ) -> Result<Vec<String>, String> {
        let is_new = matches!(command.verb, Verb::Add | Verb::Put);
        if command.verb == Verb::Modify && command.settings.is_empty() {
            return Err("give `set` and what to change".into());
        } else if command.entity != Entity::Cluster && command.conditions.is_empty() {
            return Err("say which, by name or with `where`".into());
        } else if let Some(odd) = command
            .conditions
            .values()
            .flatten()
            .find(|name| is_new && !names::is_plain(&name.replace(['@', '$', '+'], "_")))
        {
            return Err(format!("`{odd}` cannot be a name: {}", names::PLAIN_HINT));
        }
        let command = &*self.without_existing(command);
        let touched = match command.entity {
            Entity::Qos => command
                .named("qos")
                .iter()
                .map(|name| self.edit_qos(command, name))
                .collect::<Result<_, _>>()?,
            Entity::Cluster if command.verb == Verb::Delete => {
                return Err("the cluster cannot be deleted".into());
            }
            Entity::Cluster => {
                self.edit_account(
                    &Command { verb: Verb::Put, ..command.clone() },
                    &ROOT.into(),
                    usage,
                )?;
                vec!["the cluster".into()]
            }
            Entity::Account => {
                let has_parent = |name: &Name| {
                    self.accounts.get(name).is_none_or(|it| {
                        command.admits("parent", it.parent.as_deref().unwrap_or_default())
                    })
                };
                let named = command
                    .conditions
                    .get("account")
                    .cloned()
                    .unwrap_or_else(|| self.accounts.keys().cloned().collect());
                let named: Vec<_> = named.into_iter().filter(has_parent).collect();
                named
                    .iter()
                    .map(|name| self.edit_account(command, name, usage))
                    .collect::<Result<_, _>>()?
            }
            Entity::User => self
                .associations_of(command)?
                .iter()
                .map(|(user, account)| self.edit_user(command, user, account, usage))
                .collect::<Result<_, _>>()?,
            Entity::Association => {
                return Err("an association is changed through its user or account".into());
            }
        };
        let touched: Vec<String> = touched;
        if touched.is_empty() { Err("nothing matches".into()) } else { Ok(touched) }
    }

    /// An `add` of several passes over those that are there already, unless all are.
    fn without_existing<'c>(&self, command: &'c Command) -> Cow<'c, Command> {
        let (kind, exists): (_, &dyn Fn(&Name) -> bool) = match (command.verb, command.entity) {
            (Verb::Add, Entity::Qos) => ("qos", &|name| self.qos.contains_key(name)),
            (Verb::Add, Entity::Account) => ("account", &|name| self.accounts.contains_key(name)),
            _ => return Cow::Borrowed(command),
        };
        let (mut rest, new) =
            (command.clone(), command.named(kind).iter().filter(|name| !exists(name)));
        rest.conditions.extend(
            Some((kind, new.cloned().collect::<Vec<_>>())).filter(|(_, new)| !new.is_empty()),
        );
        Cow::Owned(rest)
    }

    fn each_setting(
        command: &Command,
        mut set: impl FnMut(&str, &Setting) -> Result<(), String>,
    ) -> Result<(), String> {
        command.settings.iter().try_for_each(|setting| match canonical_field(&setting.key)? {
            field if setting.operator != '=' && !["QOS", "Preempt", "Flags"].contains(&field) => {
                Err(format!("{field} is not a list, so it takes only ="))
            }
            field => set(field, setting).map_err(|why| format!("{field}: {why}")),
        })
    }

    fn edit_qos(&mut self, command: &Command, name: &Name) -> Result<String, String> {
        match (command.verb, self.qos.contains_key(name)) {
            (Verb::Add, true) => return Err(format!("QOS `{name}` exists already")),
            (Verb::Modify | Verb::Delete, false) => {
                return Err(unknown("QOS", name, self.qos.keys()));
            }
            (Verb::Delete, _) if &**name == NORMAL => {
                return Err(format!("QOS `{NORMAL}` cannot be deleted"));
            }
            (Verb::Delete, _) => {
                self.qos.remove(name);
                self.qos.values_mut().for_each(|qos| _ = qos.preempts.remove(name));
                let all = self
                    .accounts
                    .values_mut()
                    .flat_map(|account| account.users.values_mut().chain([&mut account.own]));
                for association in all {
                    association.qos.take_if(|list| list.remove(name) && list.is_empty());
                    association.qos_changes.remove(name);
                }
            }
            _ => {
                let qos = self.qos.entry(name.clone()).or_default();
                Self::each_setting(command, |field, setting| qos.set(field, setting))?;
            }
        }
        Ok(name.to_string())
    }

    fn edit_account(
        &mut self,
        command: &Command,
        name: &Name,
        usage: &mut Vec<NewUsage>,
    ) -> Result<String, String> {
        match (command.verb, self.accounts.contains_key(name)) {
            (Verb::Add, true) => return Err(format!("account `{name}` exists already")),
            (Verb::Modify | Verb::Delete, false) => {
                return Err(unknown("account", name, self.accounts.keys()));
            }
            (Verb::Delete, _) => return self.delete_account(name),
            _ => {}
        }
        let mut account = self
            .accounts
            .get(name)
            .cloned()
            .unwrap_or(Account { parent: Some(ROOT.into()), ..Account::default() });
        Self::each_setting(command, |field, setting| {
            match field {
                "Description" => account.description = setting.value.clone(),
                "Organization" => account.organization = setting.value.clone(),
                "ParentName" => {
                    let parent = list(&setting.value, false).pop().unwrap_or_default();
                    if !self.accounts.contains_key(&parent) {
                        return Err(unknown("account", &parent, self.accounts.keys()));
                    } else if self.lineage(&parent).any(|(above, _)| above == name) {
                        return Err(format!("`{name}` cannot be beneath itself"));
                    }
                    account.parent = Some(parent);
                }
                "RawUsage" if setting.value == "0" => {
                    let beneath = self
                        .accounts
                        .keys()
                        .filter(|other| self.lineage(other).any(|(above, _)| above == name));
                    usage.extend(beneath.map(|other| (None, other.clone(), 0.0)));
                }
                "RawUsage" => {
                    return Err(
                        "an account's is the sum of its users', so it can only be set to 0".into(),
                    );
                }
                _ => account.own.set(field, setting)?,
            }
            Ok(())
        })?;
        self.accounts.insert(name.clone(), account);
        Ok(name.to_string())
    }

    fn delete_account(&mut self, name: &Name) -> Result<String, String> {
        if let Some((child, _)) =
            self.accounts.iter().find(|(_, account)| account.parent.as_ref() == Some(name))
        {
            return Err(format!(
                "account `{name}` has `{child}` beneath it; move or delete that first"
            ));
        } else if &**name == ROOT {
            return Err("the root account cannot be deleted".into());
        }
        self.accounts
            .remove(name)
            .into_iter()
            .flat_map(|account| account.users.into_keys())
            .for_each(|user| self.mend_default(&user));
        Ok(name.to_string())
    }

    /// A user who has lost their default account has another of theirs, and is gone with their last.
    fn mend_default(&mut self, user: &Name) {
        let own = |account: &&Name| self.association(user, account).is_some();
        match self.users.get(user).filter(own).or(self.accounts.keys().find(own)).cloned() {
            Some(account) => self.users.insert(user.clone(), account),
            None => self.users.remove(user),
        };
    }

    /// Whether an association meets a command's conditions on its user and its QOS.
    pub(super) fn is_chosen(&self, command: &Command, user: &str, account: &str) -> bool {
        let has_qos = |name: &Name| {
            self.allowed_qos(user, account).map_or(&**name == NORMAL, |all| all.contains(name))
        };
        command.admits("user", user)
            && command.admits("default", self.users.get(user).map_or("", |default| default))
            && (command.named("qos").is_empty() || command.named("qos").iter().any(has_qos))
    }

    /// The users and accounts that a command on users is about.
    fn associations_of(&self, command: &Command) -> Result<Vec<(Name, Name)>, String> {
        if let Some(missing) =
            command.named("account").iter().find(|name| !self.accounts.contains_key(*name))
        {
            return Err(unknown("account", missing, self.accounts.keys()));
        }
        if !matches!(command.verb, Verb::Add | Verb::Put) {
            if let Some(missing) =
                command.named("user").iter().find(|name| !self.users.contains_key(*name))
            {
                return Err(unknown("user", missing, self.users.keys()));
            }
            let all = self.accounts.iter().flat_map(|(name, account)| {
                account.users.keys().map(move |user| (user.clone(), name.clone()))
            });
            return Ok(all
                .filter(|(user, account)| {
                    self.is_chosen(command, user, account) && command.admits("account", account)
                })
                .collect());
        }
        let default = command
            .settings
            .iter()
            .find(|setting| canonical_field(&setting.key) == Ok("DefaultAccount"));
        let accounts = command
            .conditions
            .get("account")
            .cloned()
            .or(default.map(|setting| list(&setting.value, false)));
        let accounts = accounts.ok_or("give the user an account, with account=NAME")?;
        let all = command
            .named("user")
            .iter()
            .flat_map(|user| accounts.iter().map(|account| (user.clone(), account.clone())));
        let (old, new): (Vec<_>, Vec<_>) = all.partition(|(user, account)| {
            command.verb == Verb::Add && self.association(user, account).is_some()
        });
        Ok(if new.is_empty() { old } else { new })
    }

    fn edit_user(
        &mut self,
        command: &Command,
        user: &Name,
        name: &Name,
        usage: &mut Vec<NewUsage>,
    ) -> Result<String, String> {
        let missing = unknown("account", name, [].into_iter());
        let users = &mut self.accounts.get_mut(name).ok_or(missing)?.users;
        if command.verb == Verb::Delete {
            users.remove(user);
            self.mend_default(user);
        } else if command.verb == Verb::Add && users.contains_key(user) {
            return Err(format!("user `{user}` is in account `{name}` already"));
        } else {
            let (own, default) = (
                users.entry(user.clone()).or_default(),
                self.users.entry(user.clone()).or_insert(name.clone()),
            );
            Self::each_setting(command, |field, setting| {
                let value = &setting.value;
                match field {
                    "DefaultAccount" => *default = list(value, false).pop().unwrap_or_default(),
                    "AdminLevel" if value.eq_ignore_ascii_case("none") => {}
                    "AdminLevel" => return Err("administrators are listed in cb.yaml".into()),
                    "RawUsage" => {
                        let seconds =
                            value.parse().ok().filter(|seconds| (0.0..1e30).contains(seconds));
                        usage.push((
                            Some(user.clone()),
                            name.clone(),
                            seconds.ok_or(format!("`{value}` is not a number of CPU-seconds"))?,
                        ));
                    }
                    _ => own.set(field, setting)?,
                }
                Ok(())
            })?;
        }
        Ok(format!("{user} in {name}"))
    }

    /// Says what refers to something that is not there, or would let two jobs displace each other for ever.
    pub fn check(&self) -> Result<(), String> {
        let named = self.associations().flat_map(|it| {
            it.qos.iter().flatten().chain(it.qos_changes.keys()).chain(&it.default_qos)
        });
        if let Some(missing) = named
            .chain(self.qos.values().flat_map(|qos| &qos.preempts))
            .find(|name| !self.qos.contains_key(*name))
        {
            return Err(format!(
                "QOS `{missing}` is named, and would not exist{}",
                names::did_you_mean(missing, self.qos.keys())
            ));
        } else if let Some((user, account)) =
            self.users.iter().find(|(user, account)| self.association(user, account).is_none())
        {
            return Err(format!(
                "user `{user}` is not in `{account}`, so it cannot be their default account"
            ));
        } else if self.in_tree_order().iter().any(|(depth, ..)| *depth > MAX_DEPTH) {
            return Err(format!("accounts may be at most {MAX_DEPTH} deep"));
        }
        for (name, qos) in &self.qos {
            let (mut reached, mut next): (_, Vec<_>) =
                (BTreeSet::new(), qos.preempts.iter().collect());
            while let Some(victim) = next.pop() {
                next.extend(
                    reached
                        .insert(victim)
                        .then(|| &self.qos[victim].preempts)
                        .into_iter()
                        .flatten(),
                );
            }
            if reached.contains(name) {
                return Err(format!(
                    "QOS `{name}` would preempt itself, directly or through others"
                ));
            }
        }
        Ok(())
    }
}
