//! This module translates the keys that concern the whole cluster into the `general` section of
//! cb.yaml.

use serde_json::{Map, Value, json};

use super::{
    items::{Item, Items},
    nodes::is_free_name,
    partitions::{QueueDefaults, default_memory, preempt_mode},
    section::{Section, span},
};

/// Slurm's defaults for `bf_max_job_test`, and for `bf_window` in minutes.
const DEFAULT_JOBS_TESTED: u64 = 500;
const DEFAULT_WINDOW: u64 = 1440;

const KILL_INVALID_DEPEND: &str = "kill_invalid_depend";

const WEIGHTS: [(&str, &str); 6] = [
    ("age", "PriorityWeightAge"),
    ("assoc", "PriorityWeightAssoc"),
    ("fairshare", "PriorityWeightFairshare"),
    ("jobsize", "PriorityWeightJobSize"),
    ("partition", "PriorityWeightPartition"),
    ("qos", "PriorityWeightQOS"),
];

fn tres_weights(item: &Item<'_>) -> Option<Map<String, Value>> {
    let mut weights = Map::new();
    for pair in item.list() {
        let (name, weight) = pair.split_once('=').unwrap_or((pair, ""));
        let (family, own) = name.split_once('/').unwrap_or(("", name));
        let known = ["cpu", "mem", "gpu"].into_iter().find(|it| it.eq_ignore_ascii_case(own));
        let name = known.or(Some(own).filter(|own| !family.is_empty() && is_free_name(own)));
        match name.zip(weight.parse().ok().filter(|weight: &f64| weight.is_finite())) {
            Some((name, weight)) => _ = weights.insert(name.into(), weight.into()),
            None => item.leave_part(pair, ""),
        }
    }
    (!weights.is_empty()).then_some(weights)
}

fn priority(items: &mut Items<'_>) -> Value {
    let is_weight = |item: &Item<'_>| item.key.to_ascii_lowercase().starts_with("priorityweight");
    let is_multifactor = match items.take("PriorityType") {
        Some(it) => {
            it.plugin(&["priority/basic", "priority/multifactor"]) != Some("priority/basic")
        }
        None => items.unread.iter().any(is_weight),
    };
    if !is_multifactor {
        return "fifo".into();
    }
    let mut weights = Section::default();
    let mut params = Section::default();
    for (key, theirs) in WEIGHTS {
        weights.set(key, items.number(theirs));
    }
    weights.set("tres", items.take("PriorityWeightTRES").as_ref().and_then(tres_weights));
    params.nest("weights", weights);
    params.set("max_age", items.take("PriorityMaxAge").and_then(|it| Some(it.time()?.max(1))));
    params.set("favor_small", items.flag("PriorityFavorSmall"));
    let flags =
        items.words("PriorityFlags", |flag| flag == "fair_tree" || flag.starts_with("no_normal_"));
    let is_raw = |name: &&str| {
        let mut raw = flags.iter().filter_map(|flag| flag.strip_prefix("no_normal_"));
        raw.any(|flag| flag == "all" || name.starts_with(flag))
    };
    let raw: Vec<_> = ["assoc", "partition", "qos", "tres"].into_iter().filter(is_raw).collect();
    params.set("raw", (!raw.is_empty()).then_some(raw));
    json!({"module": "multifactor", "params": params.values})
}

fn enforcement(items: &mut Items<'_>) -> String {
    let given = items.words("AccountingStorageEnforce", |word| {
        ["associations", "limits", "qos", "safe", "all", "none", "0"].contains(&word)
    });
    let has = |words: &[&str]| given.iter().any(|word| words.contains(&word.as_str()));
    match (has(&["limits", "safe", "all"]), has(&["qos", "all"])) {
        (true, true) => "associations limits qos",
        (true, false) => "associations limits",
        (false, true) => "associations qos",
        _ if has(&["associations"]) => "associations",
        _ => "none",
    }
    .into()
}

/// Returns how many blocked jobs of each queue get a reservation, and how many seconds ahead.
fn backfill(items: &mut Items<'_>, general: &mut Section<'_>) -> (u64, Option<u64>) {
    const NUMBERS: [&str; 3] = ["bf_max_job_test=", "bf_window=", "bf_interval="];
    let tuning = items.unread.iter().rfind(|item| item.is("SchedulerParameters")).cloned();
    let words = items.words("SchedulerParameters", |word| {
        NUMBERS.iter().any(|key| word.starts_with(key))
            || ["preempt_youngest_first", KILL_INVALID_DEPEND].contains(&word)
    });
    let [tested, window, interval] = NUMBERS.map(|key| {
        let value = words.iter().find_map(|word| word.strip_prefix(key))?;
        let number = value.parse::<u32>().ok().filter(|number| *number > 0);
        if number.is_none() {
            tuning.as_ref()?.leave_part(
                &format!("{key}{value}"),
                "it is not a number from 1 up, so the default holds",
            );
        }
        number.map(u64::from)
    });
    general.set("backfill_interval", interval);
    let is_strict =
        |it: &Item<'_>| it.plugin(&["sched/backfill", "sched/builtin"]) == Some("sched/builtin");
    let Some(strict) = items.take("SchedulerType").filter(is_strict) else {
        return (
            tested.unwrap_or(DEFAULT_JOBS_TESTED),
            Some(60 * window.unwrap_or(DEFAULT_WINDOW)),
        );
    };
    strict.leave("a later job may start first if it does not delay the first that waits");
    (1, None)
}

/// Whether a job is ended once its dependency can never be met. Slurm before 20.02 had that among its
/// `SchedulerParameters`, which [`backfill`] takes afterwards.
fn kills_invalid_dependents(items: &mut Items<'_>) -> bool {
    let is_it = |word: &str| word == KILL_INVALID_DEPEND;
    let tuning = items.unread.iter().rfind(|item| item.is("SchedulerParameters"));
    let is_in_tuning = tuning.is_some_and(|item| item.words().iter().any(|word| is_it(word)));
    !items.words("DependencyParameters", is_it).is_empty() || is_in_tuning
}

fn counts_memory(items: &mut Items<'_>) -> bool {
    items.words("SelectType", |word| word.contains("cons_"));
    let counted = items.words("SelectTypeParameters", |word| {
        ["cr_core", "cr_cpu", "cr_memory"].iter().any(|known| word.starts_with(known))
    });
    counted.is_empty() || counted.iter().any(|word| word.contains("memory"))
}

pub(super) fn read<'a>(items: &mut Items<'a>) -> (Section<'a>, QueueDefaults) {
    let mut general = Section::default();
    general.put("policies", json!({"priority": priority(items), "fairshare": "fair-tree"}));
    general.put("usage_half_life", span(7 * 86_400));
    let half_life = items.take("PriorityDecayHalfLife");
    general.set_from("usage_half_life", half_life, |it| Some(span(it.time().unwrap_or(0))));
    let plugins = ["preempt/none", "preempt/partition_prio", "preempt/qos"];
    let preempt_type = match items.take("PreemptType").and_then(|item| item.plugin(&plugins)) {
        Some("preempt/qos") => "qos",
        Some("preempt/partition_prio") => "tier",
        _ => "none",
    };
    general.put("preempt_type", preempt_type);
    let mode = items.take("PreemptMode");
    general.put("preempt_mode", mode.as_ref().and_then(preempt_mode).unwrap_or("off".into()));
    general.set_from("time_slice", items.take("SchedulerTimeSlice"), Item::number);
    let requeues = items.flag("JobRequeue").unwrap_or(true);
    general.put("job_requeue", requeues);
    general.set(KILL_INVALID_DEPEND, kills_invalid_dependents(items).then_some(true));
    general.put("accounting_enforce", enforcement(items));
    general.put("enforce_queue_limits", items.flag("EnforcePartLimits").unwrap_or(false));
    general.put("user_raise_runlimit", false);
    general.put("job_signals", "slurm");
    general.put("job_terminate_interval", 30);
    general.set_from("job_terminate_interval", items.take("KillWait"), Item::number);
    // A `MinJobAge` of 0 keeps finished jobs for ever, which is imported as ten years.
    let kept =
        |item: &Item<'_>| item.number().map(|age| if age == 0 { 3650 * 86_400 } else { age });
    general.set_from("memperiod", items.take("MinJobAge"), kept);
    general.put("rootcanrun", items.flag("DisableRootJobs") != Some(true));
    general.put("user_view_alljobs", items.words("PrivateData", |word| word == "jobs").is_empty());
    // The keys of the nodes and licences imply these two keys, so they are dropped silently.
    items.take_any(&["GresTypes", "AccountingStorageTRES"]);
    let memory = default_memory(items).flatten();
    let counts_memory = counts_memory(items);
    let (backfill, backfill_window) = backfill(items, &mut general);
    let defaults = QueueDefaults {
        memory,
        counts_memory,
        backfill,
        backfill_window,
        requeues,
        has_gang: mode.is_some_and(|mode| mode.words().iter().any(|word| word == "gang")),
        goes_by_tier: preempt_type == "tier",
    };
    (general, defaults)
}
