//! Reads the `queues` section, and checks the preemption rules between queues.

use std::{num::NonZeroU16, time::Duration};

use capstan_model::{
    Name, Requirement, Size, TimeUnit, accounting::PreemptMode, names, parse_duration,
};

use crate::{
    Config, MemoryLimit, PreemptType, QueueConfig, RunLimit,
    groups::listed_users,
    host_list::listed_hosts,
    hosts::read_thresholds,
    policies::{self, PolicyChoices},
    reader::{Field, Section},
    shares,
    yaml::Node,
};

/// An entry of the `queues` list, of which only the name has been read.
pub(crate) struct QueueEntry<'a> {
    /// The queue's name, or `None` if the name is missing, invalid or already taken.
    pub(crate) name: Option<Name>,
    section: Section<'a>,
}

/// Reads only the queues' names, because `general` and the queues themselves refer to queues.
pub(crate) fn entries<'a>(field: &Field<'a>) -> Vec<QueueEntry<'a>> {
    if field.items().is_empty() {
        field.error("no queue is listed; add `queues:` with a `- name:` entry");
    }
    let is_taken = |entries: &[QueueEntry<'_>], name: &str| {
        entries.iter().any(|entry| entry.name.as_deref() == Some(name))
    };
    let mut entries = Vec::new();
    for item in field.items() {
        if let Node::Text(_) = item.node() {
            // Queues that have no other keys may be written as just their names.
            for word in item.words() {
                let name = item.check_new_name(word, "queue", |name| is_taken(&entries, name));
                entries.push(QueueEntry { name, section: item.empty_section() });
            }
        } else {
            let mut section = item.section();
            let name = section.name("queue", |name| is_taken(&entries, name));
            entries.push(QueueEntry { name, section });
        }
    }
    entries
}

/// Reads the queues that a field lists, each of which must be in `queue_names`.
pub(crate) fn listed_queues(field: &Field<'_>, queue_names: &[Name]) -> Vec<Name> {
    let mut listed = Vec::new();
    for (item, word) in field.words_with_items() {
        if let Some(name) = queue_names.iter().find(|name| ***name == *word) {
            listed.push(name.clone());
        } else {
            let suggestion = names::did_you_mean(word, queue_names);
            item.error(format!("no queue is called `{word}`{suggestion}"));
        }
    }
    listed
}

/// Reads the rest of every entry. An entry without a usable name is read too, so that its other
/// mistakes are reported, and is then dropped.
pub(crate) fn read(
    entries: Vec<QueueEntry<'_>>,
    queue_names: &[Name],
    config: &Config,
    default_policies: &PolicyChoices,
) -> Vec<QueueConfig> {
    let mut queues = Vec::new();
    let mut preemption_fields = Vec::new();
    for mut entry in entries {
        let preemption = entry.section.get("preemption");
        let queue = read_queue(&mut entry, &preemption, queue_names, config, default_policies);
        entry.section.finish(&[]);
        if entry.name.is_some() {
            queues.push(queue);
            preemption_fields.push(preemption);
        }
    }
    let preempt_type = config.general.preempt_type;
    for (queue, field) in queues.iter().zip(preemption_fields) {
        for victim in &queues {
            if queue.preempts.contains(&victim.name) {
                field.check(check_preemption(queue, victim));
            }
        }
        if !queue.preempts.is_empty() && preempt_type != PreemptType::Listed {
            field.warn("it has no effect under this `preempt_type`");
        }
    }
    apply_preempt_type(&mut queues, preempt_type);
    queues
}

fn read_queue(
    QueueEntry { name, section }: &mut QueueEntry<'_>,
    preemption: &Field<'_>,
    queue_names: &[Name],
    config: &Config,
    default_policies: &PolicyChoices,
) -> QueueConfig {
    let read_hosts = |field: &Field<'_>| listed_hosts(field, &config.cluster, &config.host_groups);
    let users = read_users(&section.get("users"), config);
    let backfill = section.get("backfill").number().unwrap_or(0);
    QueueConfig {
        name: name.clone().unwrap_or_default(),
        description: section.get("description").phrase().unwrap_or_default(),
        priority: section.get("priority").number().unwrap_or(1),
        job_factor: section.get("job_factor").number().unwrap_or(1),
        users,
        hosts: read_hosts(&section.get("hosts")),
        user_max_slots: section.get("usermaxslots").number(),
        requirement: read_requirement(&section.get("resspec"), config),
        run_limit: read_run_limit(&section.get("runlimit")),
        memory_limit: read_memory_limit(&section.get("memlimit")),
        thresholds: read_thresholds(&section.get("thresholds")),
        reserve_for: section
            .get("slotreservetime")
            .duration(TimeUnit::Minutes)
            .filter(|time| !time.is_zero()),
        allows_exclusive: section.get("exclusive").flag().unwrap_or(false),
        reruns: section.get("rerunonhostfail").flag().unwrap_or(false),
        charge_factor: read_charge_factor(&section.get("charge_factor")).unwrap_or(1.0),
        shares: shares::read(&section.get("fairshare"), config),
        preempts: listed_queues(preemption, queue_names),
        preempt_mode: section.get("preempt_mode").choice(&PreemptMode::NAMED),
        preempt_grace: section.get("preempt_grace").duration(TimeUnit::Seconds).unwrap_or_default(),
        qos: section.get("qos").text().map(|name| name.to_lowercase().into()),
        oversubscribe: section
            .get("oversubscribe")
            .number::<NonZeroU16>()
            .map_or(1, |count| count.get().into()),
        backfill,
        backfill_window: read_backfill_period(&section.get("backfill_window"), backfill),
        trial_run: read_backfill_period(&section.get("trial_run"), backfill),
        owned_hosts: read_hosts(&section.get("ownership_hosts")),
        policies: policies::read(section, default_policies),
    }
}

/// Reads a length of time that means nothing without backfill.
fn read_backfill_period(field: &Field<'_>, backfill: u32) -> Option<Duration> {
    let period = field.period(TimeUnit::Minutes)?;
    if backfill == 0 {
        field.warn("it has no effect unless the queue has `backfill`");
        return None;
    }
    Some(period)
}

/// Reads `users`. A list that includes `all` becomes the empty list, which admits everyone.
fn read_users(field: &Field<'_>, config: &Config) -> Vec<Name> {
    let users = listed_users(field, &config.user_groups);
    let is_everyone =
        |user: &Name| user.eq_ignore_ascii_case("all") && !config.user_groups.contains_key(user);
    if users.iter().any(is_everyone) { Vec::new() } else { users }
}

fn read_requirement(field: &Field<'_>, config: &Config) -> Requirement {
    let text = field.phrase().unwrap_or_default();
    let requirement = field.check(text.parse()).unwrap_or_default();
    field.check(config.cluster.check_names(&requirement));
    requirement
}

/// Reads `runlimit`, which is a maximum, or a default and then a maximum.
fn read_run_limit(field: &Field<'_>) -> Option<RunLimit> {
    let mut limits = Vec::new();
    let mut has_bad_word = false;
    for word in field.words() {
        if word.eq_ignore_ascii_case("unlimited") {
            limits.push(RunLimit::NONE);
        } else if let Some(limit) = field.check(parse_duration(word, TimeUnit::Minutes)) {
            limits.push(limit);
        } else {
            has_bad_word = true;
        }
    }
    if has_bad_word {
        return None;
    }
    field.check(match limits[..] {
        [] | [RunLimit::NONE, ..] => return None,
        [first, ..] if first.is_zero() => Err("it must be more than 0; leave it out for no limit"),
        [max] => Ok(RunLimit { default: max, max }),
        [default, max] if default <= max => Ok(RunLimit { default, max }),
        _ => Err("give the maximum, or a default and then a maximum that is no smaller"),
    })
}

fn read_memory_limit(field: &Field<'_>) -> Option<MemoryLimit> {
    let text = field.text()?;
    if text.eq_ignore_ascii_case("percore") {
        return Some(MemoryLimit::PerCore);
    }
    field.check(match text.parse::<Size>() {
        Ok(size) if size.0 > 0 => Ok(MemoryLimit::Fixed(size)),
        _ => Err(format!("`{text}` is not `percore` or a size above 0, such as 16G")),
    })
}

fn read_charge_factor(field: &Field<'_>) -> Option<f64> {
    let text = field.text()?;
    field.check(match text.parse::<f64>() {
        Ok(factor) if (0.0..=1e6).contains(&factor) => Ok(factor),
        _ => Err(format!("`{text}` is not a number from 0 to 1000000")),
    })
}

/// Refuses any arrangement in which two jobs could preempt each other for ever. The victim's queue
/// must have a lower priority, or else the same priority and none of the preemptor's owned hosts.
fn check_preemption(preemptor: &QueueConfig, victim: &QueueConfig) -> Result<(), String> {
    let name = &preemptor.name;
    let other = &victim.name;
    if name == other {
        return Err(format!("queue `{name}` cannot preempt itself"));
    }
    if preemptor.priority > victim.priority {
        return Ok(());
    }
    if preemptor.priority < victim.priority {
        return Err(format!("`{name}` cannot preempt `{other}`, which has a higher priority"));
    }
    let Some(owned) = &preemptor.owned_hosts else {
        return Err(format!(
            "`{name}` and `{other}` have the same priority; raise that of `{name}`, \
             or give it `ownership_hosts`"
        ));
    };
    if let Some(victim_owned) = &victim.owned_hosts
        && let Some(host) = victim_owned.keys().find(|host| owned.contains_key(*host))
    {
        return Err(format!("`{name}` and `{other}` have the same priority and both own {host}"));
    }
    Ok(())
}

/// Replaces each queue's own list of preemptable queues, unless `preempt_type` is `listed`.
fn apply_preempt_type(queues: &mut [QueueConfig], preempt_type: PreemptType) {
    let tiers: Vec<_> = queues.iter().map(|queue| (queue.name.clone(), queue.priority)).collect();
    for queue in queues {
        match preempt_type {
            PreemptType::Listed => {}
            PreemptType::None | PreemptType::Qos => queue.preempts.clear(),
            PreemptType::Tier => {
                let lower = tiers.iter().filter(|(_, priority)| *priority < queue.priority);
                queue.preempts = lower.map(|(name, _)| name.clone()).collect();
            }
        }
    }
}
