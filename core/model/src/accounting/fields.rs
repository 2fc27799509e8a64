//! The fields of associations and QOS under Slurm's names: how each is read, and how it is shown.

use std::collections::{BTreeMap, BTreeSet};

use super::{
    Account, Accounting, Association, Caps, Command, Entity, NORMAL, PreemptMode, Qos, QosFlag,
    Scope,
    command::{Setting, list},
    measure::*,
};
use crate::{Name, Size, format_slurm_duration, names, parse_slurm_duration};

/// What a listing has of one thing, by the fields' names.
pub type Row = BTreeMap<String, String>;

/// Stands for every resource, in the table below.
const TRES: &str = "";
/// How a dump writes `parent` shares.
const PARENT_SHARES: u32 = i32::MAX as u32;

/// Each limit's names, of which the first is shown, with its scope and measure.
const LIMITS: [(&[&str], Scope, &str); 11] = [
    (&["GrpJobs"], Scope::Group, JOBS),
    (&["GrpSubmitJobs", "GrpSubmit"], Scope::Group, SUBMITTED),
    (&["GrpTRES"], Scope::Group, TRES),
    (&["MaxJobs", "MaxJobsPerUser", "MaxJobsPU"], Scope::User, JOBS),
    (
        &["MaxSubmitJobs", "MaxSubmit", "MaxSubmitJobsPerUser", "MaxSubmitJobsPU", "MaxSubmitPU"],
        Scope::User,
        SUBMITTED,
    ),
    (&["MaxTRES", "MaxTRESPerJob", "MaxTRESPJ"], Scope::Job, TRES),
    (&["MaxWall", "MaxWallDurationPerJob", "MaxWallDuration"], Scope::Job, WALL),
    // The rest are for a QOS alone.
    (&["MaxTRESPerUser", "MaxTRESPU"], Scope::User, TRES),
    (&["MaxJobsPerAccount", "MaxJobsPA"], Scope::Account, JOBS),
    (&["MaxSubmitJobsPerAccount", "MaxSubmitJobsPA", "MaxSubmitPA"], Scope::Account, SUBMITTED),
    (&["MaxTRESPerAccount", "MaxTRESPA"], Scope::Account, TRES),
];
const ASSOCIATION_LIMITS: usize = 7;

const OTHER_FIELDS: [&[&str]; 19] = [
    &["Name"],
    &["Cluster"],
    &["Account", "Acct"],
    &["User"],
    &["Partition"],
    &["ParentName", "Parent"],
    &["Description", "Descr"],
    &["Organization", "Org"],
    &["DefaultAccount", "DefAcct"],
    &["AdminLevel", "Admin"],
    &["Fairshare", "Share", "Shares"],
    &["Priority"],
    &["QOS", "QOSLevel"],
    &["DefaultQOS", "DefQOS"],
    &["Preempt"],
    &["PreemptMode"],
    &["GraceTime"],
    &["UsageFactor"],
    &["Flags"],
];

const FLAGS: [QosFlag; 3] =
    [QosFlag::DenyOnLimit, QosFlag::OverPartQOS, QosFlag::PartitionTimeLimit];

/// The name by which a field is shown, from any of its names in any letter case, or a start that only it has.
pub fn canonical_field(name: &str) -> Result<&'static str, String> {
    let all =
        || OTHER_FIELDS.into_iter().chain(LIMITS.map(|limit| limit.0)).chain([&["RawUsage"][..]]);
    let found = all().find(|names| names.iter().any(|known| known.eq_ignore_ascii_case(name)));
    let starts =
        |known: &&str| name.len() >= 3 && known.to_lowercase().starts_with(&name.to_lowercase());
    let shortest = all().flatten().copied().filter(starts).min_by_key(|known| known.len());
    // `MaxSubmitJob` starts longer names too, but they all start with `MaxSubmitJobs`.
    let is_clear = |short: &&str| {
        all().flatten().copied().filter(starts).all(|known| known.starts_with(*short))
    };
    let found = found.or_else(|| {
        shortest.filter(is_clear).and_then(|short| all().find(|names| names.contains(&short)))
    });
    found.map(|names| names[0]).ok_or_else(|| {
        format!("Capstan has no field `{name}`{}", names::did_you_mean(name, all().flatten()))
    })
}

impl Scope {
    /// The field that holds this scope's limit on a measure.
    pub fn field(self, measure: &str) -> &'static str {
        let kind = if [JOBS, SUBMITTED, WALL].contains(&measure) { measure } else { TRES };
        LIMITS
            .iter()
            .find(|limit| (limit.1, limit.2) == (self, kind))
            .map_or("", |limit| limit.0[0])
    }
}

/// `None` for `-1`, which clears a value.
fn unless_cleared<T>(
    text: &str,
    read: impl FnOnce(&str) -> Result<T, String>,
) -> Result<Option<T>, String> {
    (!["-1", "unlimited", "infinite"].contains(&&*text.to_ascii_lowercase()))
        .then(|| read(text))
        .transpose()
}

fn whole(text: &str) -> Result<u32, String> {
    text.parse().map_err(|_| format!("`{text}` is not a whole number, or -1 to clear it"))
}

fn amount(measure: &str, text: &str) -> Result<Option<u64>, String> {
    unless_cleared(text, |text| match measure {
        WALL => {
            parse_slurm_duration(text).map(|span| span.as_secs()).map_err(|error| error.to_string())
        }
        MEMORY => text
            .parse::<Size>()
            .map(|size| size.0.div_ceil(Size::MB))
            .map_err(|error| error.to_string()),
        _ => whole(text).map(u64::from),
    })
}

fn set_limit(
    caps: &mut Caps,
    known: &[(&[&str], Scope, &str)],
    field: &str,
    value: &str,
) -> Result<(), String> {
    let (_, scope, measure) =
        known.iter().find(|limit| limit.0[0] == field).ok_or("it is not a field of this entity")?;
    let mut set = |measure: &str, text: &str| {
        let limits = caps.entry(*scope).or_default();
        amount(measure, text).map(|most| {
            _ = most.map_or(limits.remove(measure), |most| limits.insert(measure.into(), most))
        })
    };
    if *measure != TRES {
        return set(measure, value);
    }
    value.split(',').filter(|item| !item.is_empty()).try_for_each(|item| {
        let (name, text) = item
            .split_once('=')
            .ok_or("write it as in cpu=8,mem=16G,gres/gpu=2, with -1 to clear one")?;
        let (family, own) = name.split_once('/').unwrap_or((name, ""));
        match (&*family.to_ascii_lowercase(), own) {
            (family @ (CPU | MEMORY), "") => set(family, text),
            ("gres", own) if own.eq_ignore_ascii_case("gpu") => set(GPU, text),
            (family @ ("gres" | "license"), own) if names::is_plain(own) => {
                set(&format!("{family}/{own}").to_lowercase(), text)
            }
            _ => Err(format!(
                "Capstan counts cpu, mem, gres/NAME and license/NAME, and not `{name}`"
            )),
        }
    })
}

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

/// Replaces a set, or with `+=` and `-=`, or a sign before each item, changes it.
fn edit_set<T: Ord>(
    set: &mut BTreeSet<T>,
    setting: &Setting,
    read: impl Fn(&str) -> Result<T, String>,
) -> Result<(), String> {
    let items = if setting.value == "-1" { Vec::new() } else { list(&setting.value, false) };
    if setting.operator == '=' && !items.first().is_some_and(|item| item.starts_with(['+', '-'])) {
        set.clear();
    }
    items.iter().try_for_each(|item| {
        let member = read(item.trim_start_matches(['+', '-']))?;
        if setting.operator == '-' || item.starts_with('-') {
            set.remove(&member)
        } else {
            set.insert(member)
        };
        Ok(())
    })
}

fn joined<'a>(names: impl IntoIterator<Item = &'a Name>) -> String {
    names.into_iter().map(|name| &**name).collect::<Vec<_>>().join(",")
}

fn shown(value: Option<impl ToString>) -> String {
    value.map(|value| value.to_string()).unwrap_or_default()
}

impl Association {
    pub(super) fn set(&mut self, field: &str, setting: &Setting) -> Result<(), String> {
        let value = &*setting.value;
        match field {
            "Fairshare" if value.eq_ignore_ascii_case("parent") => self.shares = None,
            "Fairshare" => {
                self.shares = Some(unless_cleared(value, whole)?.unwrap_or(1))
                    .filter(|shares| *shares != PARENT_SHARES)
            }
            "Priority" => self.priority = unless_cleared(value, whole)?,
            "DefaultQOS" => {
                self.default_qos = list(value, false).pop().filter(|name| &**name != "-1")
            }
            "QOS" if setting.operator == '=' && !value.starts_with(['+', '-']) || value == "-1" => {
                let own = list(value, false).into_iter().filter(|name| &**name != "-1");
                self.qos = Some(own.collect()).filter(|own: &BTreeSet<_>| !own.is_empty());
                self.qos_changes.clear();
            }
            "QOS" => match &mut self.qos {
                Some(own) => edit_set(own, setting, |name| Ok(name.into()))?,
                None => self.qos_changes.extend(list(value, false).iter().map(|item| {
                    (
                        item.trim_start_matches(['+', '-']).into(),
                        setting.operator != '-' && !item.starts_with('-'),
                    )
                })),
            },
            _ => set_limit(&mut self.caps, &LIMITS[..ASSOCIATION_LIMITS], field, value)?,
        }
        Ok(())
    }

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
    pub(super) fn set(&mut self, field: &str, setting: &Setting) -> Result<(), String> {
        let value = &*setting.value;
        let flag = |name: &str| {
            let found =
                FLAGS.into_iter().find(|flag| format!("{flag:?}").eq_ignore_ascii_case(name));
            found.ok_or_else(|| format!("Capstan has the flags {FLAGS:?}, and not `{name}`"))
        };
        let factor = |text: &str| {
            text.parse()
                .ok()
                .filter(|factor| (0.0..=1e6).contains(factor))
                .ok_or(format!("`{text}` is not a number from 0 to 1000000"))
        };
        match field {
            "Description" => self.description = value.into(),
            "Priority" => self.priority = unless_cleared(value, whole)?.unwrap_or(0),
            "Preempt" => edit_set(&mut self.preempts, setting, |name| Ok(name.into()))?,
            "PreemptMode" => {
                let modes = list(value, false)
                    .into_iter()
                    .filter(|mode| !["gang", "cluster", "-1"].contains(&&**mode));
                self.preempt_mode =
                    modes.map(|mode| mode.parse()).collect::<Result<Vec<_>, _>>()?.pop();
            }
            "GraceTime" if !value.contains([':', '-']) || value == "-1" => {
                self.grace = std::time::Duration::from_secs(
                    unless_cleared(value, whole)?.unwrap_or(0).into(),
                );
            }
            "GraceTime" => {
                self.grace = parse_slurm_duration(value).map_err(|error| error.to_string())?
            }
            "UsageFactor" => self.usage_factor = unless_cleared(value, factor)?,
            "Flags" => edit_set(&mut self.flags, setting, flag)?,
            _ => set_limit(&mut self.caps, &LIMITS, field, value)?,
        }
        Ok(())
    }

    fn fields(&self) -> impl Iterator<Item = (&'static str, String)> {
        let mode = PreemptMode::NAMED.iter().find(|(_, mode)| Some(*mode) == self.preempt_mode);
        let own = [
            ("Description", self.description.clone()),
            ("Priority", self.priority.to_string()),
            ("Preempt", joined(&self.preempts)),
            ("PreemptMode", mode.map_or("cluster", |(name, _)| name).into()),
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
