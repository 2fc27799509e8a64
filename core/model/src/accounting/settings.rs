//! Parses the value of a `KEY=VALUE` setting, and applies it to an association or a QOS.

use std::{collections::BTreeSet, time::Duration};

use super::{
    Association, Caps, Qos, QosFlag, Scope,
    command::{Setting, list},
    fields::{ASSOCIATION_LIMITS, LIMITS, TRES},
    measure::{CPU, GPU, MEMORY, WALL},
};
use crate::{Name, Size, names, parse_slurm_duration};

/// The number that Slurm's dumps write for `Fairshare=parent`.
const PARENT_SHARES: u32 = i32::MAX as u32;

const FLAGS: [QosFlag; 3] =
    [QosFlag::DenyOnLimit, QosFlag::OverPartQOS, QosFlag::PartitionTimeLimit];

/// Sets one field, given by its canonical name, of an association.
pub(super) fn set_on_association(
    association: &mut Association,
    field: &str,
    setting: &Setting,
) -> Result<(), String> {
    let value = &*setting.value;
    match field {
        "Fairshare" if value.eq_ignore_ascii_case("parent") => association.shares = None,
        "Fairshare" => {
            let shares = unless_cleared(value, whole_number)?.unwrap_or(1);
            association.shares = if shares == PARENT_SHARES { None } else { Some(shares) };
        }
        "Priority" => association.priority = unless_cleared(value, whole_number)?,
        "DefaultQOS" => {
            association.default_qos = list(value, false).pop().filter(|name| &**name != "-1");
        }
        "QOS" => set_allowed_qos(association, setting)?,
        _ => set_limit(&mut association.caps, &LIMITS[..ASSOCIATION_LIMITS], field, value)?,
    }
    Ok(())
}

/// Replaces an association's list of QOS, or changes that list. An association that has no list of its
/// own remembers the changes, and they apply to the list that it inherits.
fn set_allowed_qos(association: &mut Association, setting: &Setting) -> Result<(), String> {
    let value = &*setting.value;
    let replaces = value == "-1" || (setting.operator == '=' && !value.starts_with(['+', '-']));
    if replaces {
        let own: BTreeSet<Name> =
            list(value, false).into_iter().filter(|name| &**name != "-1").collect();
        association.qos = if own.is_empty() { None } else { Some(own) };
        association.qos_changes.clear();
    } else if let Some(own) = &mut association.qos {
        edit_set(own, setting, |name| Ok(name.into()))?;
    } else {
        for item in list(value, false) {
            let is_added = setting.operator != '-' && !item.starts_with('-');
            association.qos_changes.insert(item.trim_start_matches(['+', '-']).into(), is_added);
        }
    }
    Ok(())
}

/// Sets one field, given by its canonical name, of a QOS.
pub(super) fn set_on_qos(qos: &mut Qos, field: &str, setting: &Setting) -> Result<(), String> {
    let value = &*setting.value;
    match field {
        "Description" => qos.description = value.into(),
        "Priority" => qos.priority = unless_cleared(value, whole_number)?.unwrap_or(0),
        "Preempt" => edit_set(&mut qos.preempts, setting, |name| Ok(name.into()))?,
        "PreemptMode" => {
            qos.preempt_mode = None;
            for mode in list(value, false) {
                if !["gang", "cluster", "-1"].contains(&&*mode) {
                    qos.preempt_mode = Some(mode.parse()?);
                }
            }
        }
        // Unlike in Slurm's other durations, a bare number here means seconds.
        "GraceTime" if !value.contains([':', '-']) || value == "-1" => {
            let seconds = unless_cleared(value, whole_number)?.unwrap_or(0);
            qos.grace = Duration::from_secs(seconds.into());
        }
        "GraceTime" => qos.grace = duration(value)?,
        "UsageFactor" => qos.usage_factor = unless_cleared(value, usage_factor)?,
        "Flags" => edit_set(&mut qos.flags, setting, flag)?,
        _ => set_limit(&mut qos.caps, &LIMITS, field, value)?,
    }
    Ok(())
}

/// Parses a value with `parse`, or returns `None` for a word such as `-1`, which clears a field.
fn unless_cleared<T>(
    text: &str,
    parse: impl FnOnce(&str) -> Result<T, String>,
) -> Result<Option<T>, String> {
    if ["-1", "unlimited", "infinite"].contains(&&*text.to_ascii_lowercase()) {
        return Ok(None);
    }
    parse(text).map(Some)
}

fn whole_number(text: &str) -> Result<u32, String> {
    text.parse().map_err(|_| format!("`{text}` is not a whole number, or -1 to clear it"))
}

fn duration(text: &str) -> Result<Duration, String> {
    parse_slurm_duration(text).map_err(|error| error.to_string())
}

fn usage_factor(text: &str) -> Result<f64, String> {
    match text.parse::<f64>() {
        Ok(factor) if (0.0..=1e6).contains(&factor) => Ok(factor),
        _ => Err(format!("`{text}` is not a number from 0 to 1000000")),
    }
}

fn flag(name: &str) -> Result<QosFlag, String> {
    let found = FLAGS.into_iter().find(|flag| format!("{flag:?}").eq_ignore_ascii_case(name));
    found.ok_or_else(|| format!("Capstan has the flags {FLAGS:?}, and not `{name}`"))
}

/// Parses the value of a limit, into the unit of its measure.
fn amount(measure: &str, text: &str) -> Result<u64, String> {
    match measure {
        WALL => Ok(duration(text)?.as_secs()),
        MEMORY => {
            let size = text.parse::<Size>().map_err(|error| error.to_string())?;
            Ok(size.0.div_ceil(Size::MB))
        }
        _ => whole_number(text).map(u64::from),
    }
}

/// The measure for the name of a TRES, such as `cpu` or `license/vcs`.
fn tres_measure(name: &str) -> Result<String, String> {
    let (family, resource) = name.split_once('/').unwrap_or((name, ""));
    let family = family.to_ascii_lowercase();
    match &*family {
        CPU | MEMORY if resource.is_empty() => Ok(family),
        "gres" if resource.eq_ignore_ascii_case("gpu") => Ok(GPU.into()),
        "gres" | "license" if names::is_plain(resource) => {
            Ok(format!("{family}/{resource}").to_lowercase())
        }
        _ => Err(format!("Capstan counts cpu, mem, gres/NAME and license/NAME, and not `{name}`")),
    }
}

/// Sets or clears the limit `field`, which must be among the `known` limits. A TRES field changes only
/// the resources that `value` names.
fn set_limit(
    caps: &mut Caps,
    known: &[(&[&str], Scope, &str)],
    field: &str,
    value: &str,
) -> Result<(), String> {
    let limit = known.iter().find(|(names, ..)| names[0] == field);
    let (_, scope, measure) = limit.ok_or("it is not a field of this entity")?;
    let mut set = |measure: &str, text: &str| -> Result<(), String> {
        let limits = caps.entry(*scope).or_default();
        match unless_cleared(text, |text| amount(measure, text))? {
            Some(max) => limits.insert(measure.into(), max),
            None => limits.remove(measure),
        };
        Ok(())
    };
    if *measure != TRES {
        return set(measure, value);
    }
    for item in value.split(',').filter(|item| !item.is_empty()) {
        let (name, text) = item
            .split_once('=')
            .ok_or("write it as in cpu=8,mem=16G,gres/gpu=2, with -1 to clear one")?;
        set(&tres_measure(name)?, text)?;
    }
    Ok(())
}

/// Replaces the members of a set. With `+=` or `-=`, or with a sign before each item, adds or removes
/// members instead.
fn edit_set<T: Ord>(
    set: &mut BTreeSet<T>,
    setting: &Setting,
    parse: impl Fn(&str) -> Result<T, String>,
) -> Result<(), String> {
    let items = if setting.value == "-1" { Vec::new() } else { list(&setting.value, false) };
    let has_signs = items.first().is_some_and(|item| item.starts_with(['+', '-']));
    if setting.operator == '=' && !has_signs {
        set.clear();
    }
    for item in items {
        let member = parse(item.trim_start_matches(['+', '-']))?;
        if setting.operator == '-' || item.starts_with('-') {
            set.remove(&member);
        } else {
            set.insert(member);
        }
    }
    Ok(())
}
