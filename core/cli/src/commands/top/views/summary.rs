//! This module summarises the cluster at the top of the overview.

use std::{cmp::Reverse, collections::BTreeMap};

use capstan_api::v1::{HostInfo, PolicyInfo, QueueInfo, SlotCounts};

use super::{
    cluster,
    table::{ASKING, TableRow},
};
use crate::commands::top::{
    source::Snapshot,
    text::{Text, Tone},
};

const GAUGE_CELLS: u64 = 20;

/// Counts the items that have each status, and lists the worst status first.
fn count_statuses<'a>(all: impl Iterator<Item = (Tone, &'a str)>) -> Text {
    let mut counts = BTreeMap::<_, usize>::new();
    for (tone, status) in all {
        *counts.entry((Reverse(tone), status)).or_default() += 1;
    }
    let words: Vec<_> = counts.iter().map(|((_, status), n)| format!("{n} {status}")).collect();
    match counts.first_key_value() {
        Some(((Reverse(worst), _), _)) => Text(words.join(", "), *worst),
        None => Text("none".into(), Tone::Plain),
    }
}

fn hosts(hosts: &[HostInfo]) -> Text {
    count_statuses(hosts.iter().map(|host| (host.tone(), &*host.status)))
}

fn slots(hosts: &[HostInfo]) -> Text {
    let sum = |which: fn(SlotCounts) -> u64| -> u64 {
        hosts.iter().map(|host| which(host.slots.unwrap_or_default())).sum()
    };
    let size = |host: &HostInfo| u64::from(host.max_slots());
    let running = sum(|slots| slots.running);
    let all: u64 = hosts.iter().map(size).sum();
    let others = [
        (sum(|slots| slots.system_suspended + slots.user_suspended), "suspended"),
        (sum(|slots| slots.reserved), "reserved"),
        (hosts.iter().filter(|host| host.status == "unavail").map(size).sum(), "unavailable"),
    ];
    let others: String =
        others.iter().filter(|(n, _)| *n > 0).map(|(n, what)| format!(", {n} {what}")).collect();
    let filled = (running * GAUGE_CELLS).div_ceil(all.max(1)).min(GAUGE_CELLS);
    let gauge = "|".repeat(filled as usize) + &" ".repeat((GAUGE_CELLS - filled) as usize);
    Text(format!("[{gauge}] {running} of {all} in use{others}"), Tone::Plain)
}

fn pending(queues: &[QueueInfo]) -> Text {
    let jobs: u64 = queues.iter().map(|queue| queue.pending_jobs).sum();
    let slots: u64 = queues.iter().filter_map(|queue| Some(queue.slots?.pending)).sum();
    let plural = |count| if count == 1 { "" } else { "s" };
    Text(format!("{jobs} job{}, for {slots} slot{}", plural(jobs), plural(slots)), Tone::Plain)
}

fn policies(policies: &[PolicyInfo]) -> Text {
    let Text(counts, tone) = count_statuses(policies.iter().map(|policy| match policy.tone() {
        Tone::Warning => (Tone::Warning, "ok after faults"),
        tone => (tone, &*policy.status),
    }));
    let mut faulty: Vec<_> = policies.iter().filter(|it| it.tone() != Tone::Plain).collect();
    faulty.sort_by_key(|policy| Reverse(policy.tone()));
    let names: Vec<_> = faulty.iter().map(|it| format!("{} {}", it.queue, it.kind)).collect();
    let faults = if names.is_empty() { "no faults" } else { "faults in " };
    Text(format!("{counts}; {faults}{}", names.join(", ")), tone)
}

/// Summarises hosts, slots, pending jobs, policies and then queues, in at most `room` lines.
pub(crate) fn summary(data: &Snapshot, room: usize) -> Vec<Text> {
    let labelled = |(label, text): (&str, Option<Text>)| {
        let Text(text, tone) = text.unwrap_or(Text(ASKING.into(), Tone::Plain));
        Text(format!("{label:10}{text}"), tone)
    };
    let totals = [
        ("Hosts", data.hosts.as_deref().map(hosts)),
        ("Slots", data.hosts.as_deref().map(slots)),
        ("Waiting", Some(pending(&data.queues))),
        ("Policies", data.policies.as_deref().map(policies)),
    ];
    let mut lines = totals.map(labelled).to_vec();
    let gap = Text(String::new(), Tone::Plain);
    lines.push(gap.clone());
    let mut queues = cluster::queues(data).into_lines();
    let left = room.saturating_sub(lines.len() + 1);
    if queues.len() > left && left >= 3 {
        let more = queues.split_off(left - 1).len();
        queues.push(Text(format!("and {more} more queues, in view 3"), Tone::Plain));
    }
    if queues.len() <= left {
        lines.extend(queues.into_iter().chain([gap]));
    }
    lines.truncate(room);
    lines
}
