//! The fields of associations and QOS under Slurm's names, and how each is read.

use std::collections::BTreeSet;

use super::{
    Association, Caps, Qos, QosFlag, Scope,
    command::{Setting, list},
    measure::*,
};
use crate::{Size, names, parse_slurm_duration};

/// Stands for every resource, in the table below.
pub(super) const TRES: &str = "";
/// How a dump writes `parent` shares.
const PARENT_SHARES: u32 = i32::MAX as u32;

/// Each limit's names, of which the first is shown, with its scope and measure.
pub(super) const LIMITS: [(&[&str], Scope, &str); 11] = [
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
}
