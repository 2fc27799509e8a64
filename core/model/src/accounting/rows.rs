//! Builds the rows that `sacctmgr show` lists, with Slurm's names for their fields.

use std::{collections::BTreeMap, time::Duration};

use super::{
    Account, Accounting, Association, Caps, Command, Entity, NORMAL, PreemptMode, Qos, ROOT, Scope,
    fields::{LIMITS, TRES},
    measure::{MEMORY, WALL},
};
use crate::{Name, format_slurm_duration};

/// The values of one listed entity, by the names of their fields. Empty values are left out.
pub type Row = BTreeMap<String, String>;

pub(super) fn list(all: &Accounting, command: &Command, inherits: bool) -> Vec<Row> {
    if command.entity == Entity::Qos {
        let chosen = all.qos.iter().filter(|(name, _)| command.admits("qos", name));
        return chosen.map(|(name, qos)| qos_row(name, qos)).collect();
    }
    let mut rows = Vec::new();
    for (_, name, account) in all.in_tree_order() {
        let parent = account.parent.as_deref().unwrap_or_default();
        if !command.admits("account", name) || !command.admits("parent", parent) {
            continue;
        }
        // The account's own association has an empty user.
        let of_users = account.users.iter().map(|(user, association)| (&**user, association));
        for (user, own) in [("", &account.own)].into_iter().chain(of_users) {
            if is_listed(all, command, user, name) && command.selects(all, user, name) {
                let shown = if inherits { &with_inherited(all, user, name, own) } else { own };
                rows.push(association_row(all, user, name, account, shown));
            }
        }
    }
    match command.entity {
        Entity::User => rows.sort_by_key(|row| row.get("User").cloned()),
        Entity::Account => rows.sort_by_key(|row| row.get("Account").cloned()),
        _ => {}
    }
    rows
}

/// Whether a listing of the command's kind of entity has a row for this association.
fn is_listed(all: &Accounting, command: &Command, user: &str, account: &str) -> bool {
    match command.entity {
        Entity::Cluster => user.is_empty() && account == ROOT,
        Entity::Account => user.is_empty() || command.with_associations,
        Entity::User if command.with_associations || !command.named("account").is_empty() => {
            !user.is_empty()
        }
        Entity::User => all.users.get(user).is_some_and(|default| **default == *account),
        Entity::Association | Entity::Qos => true,
    }
}

/// A copy of an association with everything that it inherits filled in.
fn with_inherited(all: &Accounting, user: &str, account: &str, own: &Association) -> Association {
    let mut caps = own.caps.clone();
    for (_, above) in all.lineage(account) {
        for (scope, limits) in &above.own.caps {
            if *scope == Scope::Group {
                continue;
            }
            for (measure, max) in limits {
                caps.entry(*scope).or_default().entry(measure.clone()).or_insert(*max);
            }
        }
    }
    Association {
        shares: own.shares,
        priority: all.inherited(user, account, |above| above.priority),
        qos: all.allowed_qos(user, account).or(Some([NORMAL.into()].into())),
        qos_changes: BTreeMap::new(),
        default_qos: all.inherited(user, account, |above| above.default_qos.clone()),
        caps,
    }
}

/// The row of a user's association, or of the account's own association if `user` is empty.
fn association_row(
    all: &Accounting,
    user: &str,
    account_name: &Name,
    account: &Account,
    association: &Association,
) -> Row {
    let mut qos: Vec<_> = association.qos.iter().flatten().map(ToString::to_string).collect();
    for (name, is_added) in &association.qos_changes {
        qos.push(format!("{}{name}", if *is_added { '+' } else { '-' }));
    }
    let mut fields = vec![
        ("Account", account_name.to_string()),
        ("User", user.into()),
        ("DefaultAccount", or_empty(all.users.get(user))),
        ("Fairshare", association.shares.map_or("parent".into(), |shares| shares.to_string())),
        ("Priority", or_empty(association.priority)),
        ("QOS", qos.join(",")),
        ("DefaultQOS", or_empty(association.default_qos.as_ref())),
    ];
    if user.is_empty() {
        fields.push(("ParentName", or_empty(account.parent.as_ref())));
        fields.push(("Description", account.description.clone()));
        fields.push(("Organization", account.organization.clone()));
    }
    row(fields, &association.caps)
}

fn qos_row(name: &Name, qos: &Qos) -> Row {
    let preempts: Vec<_> = qos.preempts.iter().map(|name| &**name).collect();
    let flags: Vec<_> = qos.flags.iter().map(|flag| format!("{flag:?}")).collect();
    let fields = vec![
        ("Name", name.to_string()),
        ("Description", qos.description.clone()),
        ("Priority", qos.priority.to_string()),
        ("Preempt", preempts.join(",")),
        ("PreemptMode", qos.preempt_mode.map_or("cluster", PreemptMode::name).into()),
        ("GraceTime", format_slurm_duration(qos.grace)),
        ("UsageFactor", format!("{:.6}", qos.usage_factor.unwrap_or(1.0))),
        ("Flags", flags.join(",")),
    ];
    row(fields, &qos.caps)
}

/// Makes a row of `fields`, and of a field for each limit that is set.
fn row(mut fields: Vec<(&'static str, String)>, caps: &Caps) -> Row {
    for (names, scope, kind) in LIMITS {
        let Some(limits) = caps.get(&scope) else { continue };
        let in_field = limits.iter().filter(|(measure, _)| scope.field(measure) == names[0]);
        let values: Vec<_> =
            in_field.map(|(measure, max)| show_limit(kind, measure, *max)).collect();
        fields.push((names[0], values.join(",")));
    }
    fields.retain(|(_, value)| !value.is_empty());
    fields.into_iter().map(|(name, value)| (name.into(), value)).collect()
}

/// Formats the limit on one measure. `kind` is the measure that [`LIMITS`] gives for its field.
fn show_limit(kind: &str, measure: &str, max: u64) -> String {
    match (kind, measure) {
        (WALL, _) => format_slurm_duration(Duration::from_secs(max)),
        (TRES, MEMORY) if max > 0 && max.is_multiple_of(1024) => format!("mem={}G", max / 1024),
        (TRES, MEMORY) => format!("mem={max}M"),
        (TRES, _) => format!("{measure}={max}"),
        _ => max.to_string(),
    }
}

fn or_empty(value: Option<impl ToString>) -> String {
    value.map(|value| value.to_string()).unwrap_or_default()
}
