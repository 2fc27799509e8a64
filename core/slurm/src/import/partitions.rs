//! This module translates partitions into queues.

use std::collections::BTreeMap;

use capstan_model::{Size, accounting::PreemptMode};

use super::{
    conf::Entry,
    items::{Item, Items},
    nodes::hosts,
    section::{Section, span},
};

/// The settings that the cluster's keys give to every partition.
pub(super) struct QueueDefaults {
    pub(super) memory: Option<String>,
    pub(super) counts_memory: bool,
    pub(super) backfill: u64,
    /// How many seconds ahead backfill plans.
    pub(super) backfill_window: Option<u64>,
    pub(super) requeues: bool,
    pub(super) has_gang: bool,
    pub(super) goes_by_tier: bool,
}

/// Finds the mode among the words of a `PreemptMode` item.
pub(super) fn preempt_mode(item: &Item<'_>) -> Option<String> {
    let is_mode = |word: &String| !["gang", "within", "priority"].contains(&word.as_str());
    let mode = item.words().into_iter().find(is_mode)?;
    item.check(mode.parse::<PreemptMode>()).map(|_| mode)
}

/// Translates the default memory into a `rusage[]` section. The last key that is written wins. The
/// outer `None` means that no key is set, and the inner `None` that the key sets no default.
pub(super) fn default_memory(items: &mut Items<'_>) -> Option<Option<String>> {
    let item = items.take_any(&["DefMemPerCPU", "DefMemPerNode"])?;
    let per = if item.is("DefMemPerCPU") { "slot" } else { "host" };
    let mb = if item.is_unlimited() { 0 } else { item.number()? };
    Some((1..u64::MAX / Size::MB).contains(&mb).then(|| format!("rusage[mem={mb}M/{per}]")))
}

fn run_limit(items: &mut Items<'_>) -> Option<String> {
    let [most, usual] =
        ["MaxTime", "DefaultTime"].map(|key| items.take(key)?.time().filter(|time| *time > 0));
    let usual = usual.into_iter().chain(most).min()?;
    Some(format!("{} {}", span(usual), most.map_or("unlimited".into(), span)))
}

fn oversubscribe(item: &Item<'_>, has_gang: bool) -> Option<u16> {
    let count = match item.value.to_ascii_lowercase().split(':').collect::<Vec<_>>()[..] {
        ["no"] | ["force", "1"] => return None,
        ["force"] => 4,
        ["force", count] => item.count(count)?,
        _ => {
            item.leave("");
            return None;
        }
    };
    if !has_gang {
        item.leave("its jobs take turns, as under GANG, rather than run at once");
    }
    Some(count)
}

/// The settings that the partitions imply for the rest of the cluster.
#[derive(Default)]
pub(super) struct Partitions<'a> {
    pub(super) user_groups: BTreeMap<String, Section<'a>>,
    pub(super) default: Option<Item<'a>>,
}

impl<'a> Partitions<'a> {
    pub(super) fn queue(
        &mut self,
        (name, mut items): Entry<'a>,
        all: &QueueDefaults,
    ) -> Section<'a> {
        let mut queue = Section::named(&name.value, &name);
        queue.put("hosts", "none");
        queue.set_from("hosts", items.take("Nodes"), hosts);
        let both = items.number("Priority").unwrap_or(1);
        for (key, theirs) in [("priority", "PriorityTier"), ("job_factor", "PriorityJobFactor")] {
            queue.put(key, both);
            queue.set_from(key, items.take(theirs), Item::number);
        }
        queue.set("runlimit", run_limit(&mut items));
        queue.set("qos", items.take("QOS").map(|qos| qos.value));
        let memory = default_memory(&mut items).unwrap_or(all.memory.clone());
        if all.counts_memory {
            queue.set("resspec", memory);
        }
        if let Some(groups) = items.take("AllowGroups").filter(|it| !it.says(&["all"])) {
            for name in groups.list() {
                let mut group = Section::named(name, &groups);
                group.put("members", "@system");
                self.user_groups.insert(name.into(), group);
            }
            queue.put("users", format!("{},root", groups.list().join(",")));
        }
        let sharing = items.take_any(&["Shared", "OverSubscribe"]);
        queue.set_from("oversubscribe", sharing, |item| oversubscribe(item, all.has_gang));
        if all.goes_by_tier {
            queue.set_from("preempt_mode", items.take("PreemptMode"), preempt_mode);
            queue.set_from("preempt_grace", items.take("GraceTime"), Item::number);
        } else if let Some(mode) = items.take("PreemptMode") {
            mode.leave("it counts only under preempt/partition_prio, as in Slurm");
        }
        queue.put("backfill", all.backfill);
        queue.set("backfill_window", all.backfill_window.map(span));
        queue.put("exclusive", true);
        queue.put("rerunonhostfail", all.requeues);
        if items.flag("Default") == Some(true) {
            self.default = Some(name);
        }
        if let Some(state) = items.take("State").filter(|it| !it.says(&["up"])) {
            state.leave("use `csadmin qinact` or `qclose`");
        }
        let allows_all = |item: &Item<'_>| {
            item.key.to_ascii_lowercase().starts_with("allow") && item.says(&["all"])
        };
        items.unread.retain(|item| !allows_all(item));
        items.finish();
        queue
    }
}
