//! What `sacctmgr show` lists, under Slurm's names.

use std::collections::BTreeMap;

use super::{
    Account, Accounting, Association, Caps, Command, Entity, NORMAL, PreemptMode, Qos, Scope,
    fields::{LIMITS, TRES},
    measure::*,
};
use crate::{Name, format_slurm_duration};

/// What a listing has of one thing, by the fields' names.
pub type Row = BTreeMap<String, String>;

fn show_limits(caps: &Caps) -> impl Iterator<Item = (&'static str, String)> {
    LIMITS.iter().map(|(names, scope, measure)| {
        let own =
            caps.get(scope).into_iter().flatten().filter(|(name, _)| scope.field(name) == names[0]);
        let show = |(name, most): (&Name, &u64)| match (*measure, &**name) {
            (WALL, _) => format_slurm_duration(std::time::Duration::from_secs(*most)),
            (TRES, MEMORY) if *most > 0 && most % 1024 == 0 => format!("mem={}G", most / 1024),
            (TRES, MEMORY) => format!("mem={most}M"),
            (TRES, name) => format!("{name}={most}"),
            _ => most.to_string(),
        };
        (names[0], own.map(show).collect::<Vec<_>>().join(","))
    })
}

fn joined<'a>(names: impl IntoIterator<Item = &'a Name>) -> String {
    names.into_iter().map(|name| &**name).collect::<Vec<_>>().join(",")
}

fn shown(value: Option<impl ToString>) -> String {
    value.map(|value| value.to_string()).unwrap_or_default()
}

impl Association {
    fn fields(&self) -> impl Iterator<Item = (&'static str, String)> {
        let signed =
            |(name, has): (&Name, &bool)| format!("{}{name}", if *has { '+' } else { '-' }).into();
        let changes: Vec<Name> = self.qos_changes.iter().map(signed).collect();
        let own = [
            ("Fairshare", self.shares.map_or("parent".into(), |shares| shares.to_string())),
            ("Priority", shown(self.priority)),
            ("QOS", joined(self.qos.iter().flatten().chain(&changes))),
            ("DefaultQOS", shown(self.default_qos.as_ref())),
        ];
        own.into_iter().chain(show_limits(&self.caps))
    }
}

impl Qos {
    fn fields(&self) -> impl Iterator<Item = (&'static str, String)> {
        let own = [
            ("Description", self.description.clone()),
            ("Priority", self.priority.to_string()),
            ("Preempt", joined(&self.preempts)),
            ("PreemptMode", self.preempt_mode.map_or("cluster", PreemptMode::name).into()),
            ("GraceTime", format_slurm_duration(self.grace)),
            ("UsageFactor", format!("{:.6}", self.usage_factor.unwrap_or(1.0))),
            (
                "Flags",
                self.flags.iter().map(|flag| format!("{flag:?}")).collect::<Vec<_>>().join(","),
            ),
        ];
        own.into_iter().chain(show_limits(&self.caps))
    }
}

fn row(fields: impl IntoIterator<Item = (&'static str, String)>) -> Row {
    fields
        .into_iter()
        .filter(|(_, value)| !value.is_empty())
        .map(|(name, value)| (name.into(), value))
        .collect()
}

impl Accounting {
    /// An association with all that it inherits filled in.
    fn effective(&self, user: &str, account: &str, own: &Association) -> Association {
        let mut caps = own.caps.clone();
        for (scope, limits) in self
            .lineage(account)
            .flat_map(|(_, above)| &above.own.caps)
            .filter(|(scope, _)| **scope != Scope::Group)
        {
            limits.iter().for_each(|(measure, most)| {
                _ = caps.entry(*scope).or_default().entry(measure.clone()).or_insert(*most)
            });
        }
        Association {
            shares: own.shares,
            priority: self.inherited(user, account, |it| it.priority),
            qos: self.allowed_qos(user, account).or(Some([NORMAL.into()].into())),
            qos_changes: BTreeMap::new(),
            default_qos: self.inherited(user, account, |it| it.default_qos.clone()),
            caps,
        }
    }

    /// The row of a user's association, or of an account's if `user` is empty.
    fn association_row(
        &self,
        user: &str,
        (name, account): (&Name, &Account),
        own: &Association,
        inherits: bool,
    ) -> Row {
        let names = [
            ("Account", name.to_string()),
            ("User", user.into()),
            ("DefaultAccount", shown(self.users.get(user))),
        ];
        let of_account = [
            ("ParentName", shown(account.parent.as_ref())),
            ("Description", account.description.clone()),
            ("Organization", account.organization.clone()),
        ];
        let shown = if inherits { &self.effective(user, name, own) } else { own };
        row(names
            .into_iter()
            .chain(of_account.into_iter().filter(|_| user.is_empty()))
            .chain(shown.fields()))
    }

    /// What a `show` command lists; associations come in the order of the tree. Without `inherits`
    /// a row has only what is set on it.
    pub fn rows(&self, command: &Command, inherits: bool) -> Vec<Row> {
        if command.entity == Entity::Qos {
            let named = self.qos.iter().filter(|(name, _)| command.admits("qos", name));
            return named
                .map(|(name, qos)| row(qos.fields().chain([("Name", name.to_string())])))
                .collect();
        }
        let is_listed = |user: &str, account: &str| match command.entity {
            Entity::Cluster => user.is_empty() && account == super::ROOT,
            Entity::Account => user.is_empty() || command.with_associations,
            Entity::User if command.with_associations || !command.named("account").is_empty() => {
                !user.is_empty()
            }
            Entity::User => self.users.get(user).is_some_and(|default| **default == *account),
            Entity::Association | Entity::Qos => true,
        };
        let mut rows = Vec::new();
        for (_, name, account) in self.in_tree_order() {
            let is_wanted = command.admits("account", name)
                && command.admits("parent", account.parent.as_deref().unwrap_or_default());
            let all = [("", &account.own)]
                .into_iter()
                .chain(account.users.iter().map(|(user, own)| (&**user, own)));
            let listed = all.filter(|(user, _)| {
                is_wanted && is_listed(user, name) && self.is_chosen(command, user, name)
            });
            rows.extend(
                listed
                    .map(|(user, own)| self.association_row(user, (name, account), own, inherits)),
            );
        }
        match command.entity {
            Entity::User => rows.sort_by_key(|row| row.get("User").cloned()),
            Entity::Account => rows.sort_by_key(|row| row.get("Account").cloned()),
            _ => {}
        }
        rows
    }
}
