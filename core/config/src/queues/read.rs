//! Reads the `queues` section.

use std::num::NonZeroU16;

use capstan_model::{
    Name, Requirement, Size, TimeUnit, accounting::PreemptMode, names, parse_duration,
};

use crate::{
    Config, MemoryLimit, PreemptType, QueueConfig, RunLimit,
    groups::listed_users,
    host_list::listed_hosts,
    hosts,
    policies::{self, Choices},
    reader::{Field, Section},
    shares,
    yaml::Node,
};

/// The entries with their names, which other sections need before the queues can be read.
pub(crate) fn named_sections<'a>(field: &Field<'a>) -> Vec<(Option<Name>, Section<'a>)> {
    let mut sections: Vec<(Option<Name>, Section<'a>)> = Vec::new();
    if field.items().is_empty() {
        field.error("no queue is listed; add `queues:` with a `- name:` entry");
    }
    let is_taken = |sections: &[(Option<Name>, _)], name: &str| {
        sections.iter().any(|(own, _)| own.as_deref() == Some(name))
    };
    for item in field.items() {
        if let Node::Text(_) = item.node() {
            for word in item.words() {
                let name = item.new_name(word, "queue", |name| is_taken(&sections, name));
                sections.push((name, item.bare_section()));
            }
        } else {
            let mut section = item.section();
            sections.push((section.name("queue", |name| is_taken(&sections, name)), section));
        }
    }
    sections
}

/// The queues that a field lists, each of which must exist.
pub(crate) fn known_names(field: &Field<'_>, queues: &[Name]) -> Vec<Name> {
    let find = |(item, word): (Field<'_>, &str)| {
        let unknown =
            || format!("no queue is called `{word}`{}", names::did_you_mean(word, queues));
        item.check(queues.iter().find(|name| ***name == *word).cloned().ok_or_else(unknown))
    };
    field.placed_words().into_iter().filter_map(find).collect()
}

/// An entry with no name of its own is read too, for its other mistakes.
pub(crate) fn read(
    sections: &mut [(Option<Name>, Section<'_>)],
    names: &[Name],
    config: &Config,
    default_policies: &Choices,
) -> Vec<QueueConfig> {
    let hosts = |field: &Field<'_>| listed_hosts(field, &config.cluster, &config.host_groups);
    let is_everyone =
        |user: &Name| user.eq_ignore_ascii_case("all") && !config.user_groups.contains_key(user);
    let (mut queues, mut preemption_fields) = (Vec::new(), Vec::new());
    for (name, section) in sections {
        let preemption = section.get("preemption");
        let users = listed_users(&section.get("users"), &config.user_groups);
        let queue = QueueConfig {
            name: name.clone().unwrap_or_default(),
            description: section.get("description").phrase().unwrap_or_default(),
            priority: section.get("priority").number().unwrap_or(1),
            job_factor: section.get("job_factor").number().unwrap_or(1),
            users: if users.iter().any(is_everyone) { Vec::new() } else { users },
            hosts: hosts(&section.get("hosts")),
            user_max_slots: section.get("usermaxslots").number(),
            requirement: requirement(&section.get("resspec"), config),
            run_limit: run_limit(&section.get("runlimit")),
            memory_limit: memory_limit(&section.get("memlimit")),
            thresholds: hosts::thresholds(&section.get("thresholds")),
            reserve_for: section
                .get("slotreservetime")
                .duration(TimeUnit::Minutes)
                .filter(|time| !time.is_zero()),
            allows_exclusive: section.get("exclusive").flag().unwrap_or(false),
            reruns: section.get("rerunonhostfail").flag().unwrap_or(false),
            charge_factor: charge_factor(&section.get("charge_factor")).unwrap_or(1.0),
            shares: shares::read(&section.get("fairshare"), config),
            preempts: known_names(&preemption, names),
            preempt_mode: section.get("preempt_mode").choice(&PreemptMode::NAMED),
            preempt_grace: section
                .get("preempt_grace")
                .duration(TimeUnit::Seconds)
                .unwrap_or_default(),
            qos: section.get("qos").text().map(|name| name.to_lowercase().into()),
            oversubscribe: section
                .get("oversubscribe")
                .number::<NonZeroU16>()
                .map_or(1, |count| count.get().into()),
            backfill: section.get("backfill").number().unwrap_or(0),
            owned_hosts: hosts(&section.get("ownership_hosts")),
            policies: policies::read(section, default_policies),
        };
        section.finish(&[]);
        if name.is_some() {
            queues.push(queue);
            preemption_fields.push(preemption);
        }
    }
    for (queue, field) in queues.iter().zip(preemption_fields) {
        let victims = queues.iter().filter(|victim| queue.preempts.contains(&victim.name));
        victims.for_each(|victim| _ = field.check(check_preemption(queue, victim)));
        if !queue.preempts.is_empty() && config.general.preempt_type != PreemptType::Listed {
            field.warn("it has no effect under this `preempt_type`");
        }
    }
    let tiers: Vec<_> = queues.iter().map(|queue| (queue.name.clone(), queue.priority)).collect();
    for queue in queues.iter_mut().filter(|_| config.general.preempt_type != PreemptType::Listed) {
        let lower = tiers.iter().filter(|(_, tier)| {
            config.general.preempt_type == PreemptType::Tier && *tier < queue.priority
        });
        queue.preempts = lower.map(|(name, _)| name.clone()).collect();
    }
    queues
}

fn requirement(field: &Field<'_>, config: &Config) -> Requirement {
    let requirement = field.check(field.phrase().unwrap_or_default().parse()).unwrap_or_default();
    field.check(config.cluster.check_names(&requirement));
    requirement
}

fn run_limit(field: &Field<'_>) -> Option<RunLimit> {
    let read = |word: &str| {
        if word.eq_ignore_ascii_case("unlimited") {
            Ok(RunLimit::NONE)
        } else {
            parse_duration(word, TimeUnit::Minutes)
        }
    };
    let limits: Vec<_> = field.words().into_iter().map(|word| field.check(read(word))).collect();
    field.check(match limits.into_iter().collect::<Option<Vec<_>>>()?[..] {
        [] | [RunLimit::NONE, ..] => return None,
        [first, ..] if first.is_zero() => Err("it must be more than 0; leave it out for no limit"),
        [max] => Ok(RunLimit { default: max, max }),
        [default, max] if default <= max => Ok(RunLimit { default, max }),
        _ => Err("give the maximum, or a default and then a maximum that is no smaller"),
    })
}

fn memory_limit(field: &Field<'_>) -> Option<MemoryLimit> {
    let text = field.text()?;
    field.check(match text.parse() {
        _ if text.eq_ignore_ascii_case("percore") => Ok(MemoryLimit::PerCore),
        Ok(size @ Size(1..)) => Ok(MemoryLimit::Fixed(size)),
        _ => Err(format!("`{text}` is not `percore` or a size above 0, such as 16G")),
    })
}

fn charge_factor(field: &Field<'_>) -> Option<f64> {
    let text = field.text()?;
    let factor = text.parse().ok().filter(|factor| (0.0..=1e6).contains(factor));
    field.check(factor.ok_or_else(|| format!("`{text}` is not a number from 0 to 1000000")))
}

/// Refuses any arrangement in which two jobs could displace each other for ever. A victim is of a
/// lower tier, or of the same tier and on a host that only the preemptor's queue owns.
fn check_preemption(queue: &QueueConfig, victim: &QueueConfig) -> Result<(), String> {
    let (name, other) = (&queue.name, &victim.name);
    if name == other {
        return Err(format!("queue `{name}` cannot preempt itself"));
    }
    if queue.priority != victim.priority {
        let above = || format!("`{name}` cannot preempt `{other}`, which has a higher priority");
        return if queue.priority > victim.priority { Ok(()) } else { Err(above()) };
    }
    let Some(owned) = &queue.owned_hosts else {
        return Err(format!(
            "`{name}` and `{other}` have the same priority; raise that of `{name}`, \
             or give it `ownership_hosts`"
        ));
    };
    match victim.owned_hosts.iter().flatten().find(|(host, _)| owned.contains_key(*host)) {
        Some((host, _)) => {
            Err(format!("`{name}` and `{other}` have the same priority and both own {host}"))
        }
        None => Ok(()),
    }
}
