//! `capstan import`: slurm.conf to cb.yaml.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::PathBuf,
    time::Duration,
};

use anyhow::{Result, bail, ensure};
use capstan_model::{
    Size, accounting::PreemptMode, format_duration, names, requirement::Attribute,
};
use clap::Args;
use serde_json::{Map, Value, json};

use super::conf::{Conf, Item, Items};
use crate::output;

/// Each booking is made anew in every pass, so Slurm's hundreds would cost more than they gain.
const MOST_BOOKINGS: u64 = 20;

/// Print the cb.yaml that matches a slurm.conf, and list on standard error what it leaves out
///
/// Accounts and QOS are not in that file: `sacctmgr dump` them from Slurm, and `sacctmgr load` them here.
#[derive(Args)]
pub(crate) struct Import {
    /// The slurm.conf
    file: PathBuf,
}

/// A section of cb.yaml.
#[derive(Default)]
struct Section(Map<String, Value>);

impl Section {
    fn set(&mut self, key: &str, value: Option<impl Into<Value>>) {
        self.0.extend(value.map(|value| (key.into(), value.into())));
    }
}

fn span(seconds: u64) -> String {
    format_duration(Duration::from_secs(seconds))
}

fn is_free_name(name: &str) -> bool {
    matches!(name.parse(), Ok(Attribute::Site(_))) && !["type", "hname"].contains(&name)
}

#[derive(Default)]
struct Importer {
    left_out: BTreeSet<String>,
    /// The nodes that have each feature.
    features: BTreeMap<String, Vec<String>>,
    /// The names of GRES and licences, which no tag can have.
    counted: BTreeSet<String>,
    user_groups: BTreeSet<String>,
    default_queue: Option<String>,
}

/// What the cluster's keys say of every partition.
struct QueueDefaults {
    memory: Option<String>,
    counts_memory: bool,
    backfill: u64,
    requeues: bool,
    has_gang: bool,
    goes_by_tier: bool,
}

/// The mode among a `PreemptMode`'s words, and whether `gang` is.
fn preempt_mode(item: Option<Item>) -> Result<(Option<String>, bool)> {
    let words = item.as_ref().map(Item::words).unwrap_or_default();
    let mode =
        words.iter().find(|word| !["gang", "within", "priority"].contains(&word.as_str())).cloned();
    mode.iter().zip(&item).try_for_each(|(mode, item)| {
        mode.parse::<PreemptMode>().map(drop).map_err(|why| item.invalid(why))
    })?;
    Ok((mode, words.iter().any(|word| word == "gang")))
}

impl Importer {
    fn leave(&mut self, item: &Item, why: &str) {
        self.left_out.insert(format!(
            "{}={}{}{why} ({})",
            item.key,
            item.value,
            if why.is_empty() { "" } else { ": " },
            item.place
        ));
    }

    fn leave_rest(&mut self, items: Items) {
        items.0.iter().for_each(|item| self.leave(item, ""));
    }

    /// The words of a list that are `known`. The others are left out.
    fn words(&mut self, item: Option<Item>, known: impl Fn(&str) -> bool) -> Vec<String> {
        let (kept, others): (Vec<_>, Vec<_>) =
            item.iter().flat_map(Item::words).partition(|word| known(word));
        item.filter(|_| !others.is_empty())
            .into_iter()
            .for_each(|item| self.leave(&Item { value: others.join(","), ..item }, ""));
        kept
    }

    fn host(&mut self, (name, mut items): (Item, Items)) -> Result<Value> {
        let mut count = |key: &str| items.number(key);
        let sockets = count("SocketsPerBoard")?
            .map(|each| count("Boards").map(|boards| each.saturating_mul(boards.unwrap_or(1))))
            .transpose()?;
        let shape = [
            count("Sockets")?.or(sockets),
            count("CoresPerSocket")?,
            count("ThreadsPerCore")?,
            count("Boards")?.map(|_| 1),
        ];
        let cpus = count("CPUs")?
            .or(count("Procs")?)
            .unwrap_or(shape.into_iter().flatten().fold(1, u64::saturating_mul));
        let mut host = Section::default();
        host.set("name", Some(&*name.value));
        host.set("maxslots", Some(cpus));
        host.set("memory", count("RealMemory")?.map(|mb| format!("{mb}M")));
        let (mut counted, mut tags) = (BTreeMap::<String, u64>::new(), Vec::new());
        if let Some(gres) = items.take("Gres") {
            for one in gres.words() {
                let parts: Vec<_> = one.split('(').next().unwrap_or_default().split(':').collect();
                let amount =
                    parts[1..].last().filter(|last| last.bytes().all(|byte| byte.is_ascii_digit()));
                let is_scaled = parts[1..].last().is_some_and(|last| {
                    last.trim_end_matches(['k', 'm', 'g', 't']).parse::<u64>().is_ok()
                }) && amount.is_none();
                if (parts[0] == "gpu" || is_free_name(parts[0]))
                    && !is_scaled
                    && !parts.contains(&"no_consume")
                {
                    *counted.entry(parts[0].into()).or_default() +=
                        amount.map_or(Ok(1), |amount| {
                            amount.parse::<u32>().map_err(|why| gres.invalid(why))
                        })? as u64;
                    match parts[1..parts.len() - usize::from(amount.is_some())] {
                        [] => {}
                        [kind] if parts[0] == "gpu" && tags.is_empty() && self.is_tag(kind) => {
                            tags.push(kind.to_owned())
                        }
                        _ => self.leave(&gres, "its count is kept, and not its type"),
                    }
                } else {
                    self.leave(&Item { value: one, ..gres.clone() }, "");
                }
            }
        }
        host.set("gpus", Some(counted.remove("gpu").unwrap_or(0)));
        host.set("resources", (!counted.is_empty()).then(|| json!(counted)));
        if let Some(features) =
            ["Feature", "Features"].map(|key| items.take(key)).into_iter().flatten().last()
        {
            let (plain, odd): (Vec<_>, Vec<_>) =
                names::split_list(&features.value).partition(|tag| self.is_tag(tag));
            names::split_list(&features.value).for_each(|feature| {
                self.features.entry(feature.into()).or_default().push(name.value.clone())
            });
            (!odd.is_empty()).then(|| {
                self.leave(
                    &Item { value: odd.join(","), ..features.clone() },
                    "it cannot name a tag",
                )
            });
            tags.retain(|kind| !plain.contains(&&**kind));
            tags.extend(plain.into_iter().map(String::from));
        }
        host.set("tags", (!tags.is_empty()).then(|| tags.join(" ")));
        items
            .take("State")
            .filter(|state| !["unknown", "idle"].contains(&&*state.value.to_ascii_lowercase()))
            .into_iter()
            .for_each(|state| self.leave(&state, "use `csadmin hclose`"));
        self.leave_rest(items);
        Ok(host.0.into())
    }

    fn is_tag(&self, name: &str) -> bool {
        is_free_name(name) && !self.counted.contains(&name.to_lowercase())
    }

    fn host_group(&mut self, (name, mut items): (Item, Items)) -> Value {
        let featured =
            items.take("Feature").and_then(|feature| self.features.get(&feature.value).cloned());
        let members: Vec<_> =
            featured.into_iter().flatten().chain(items.take("Nodes").map(hosts)).collect();
        self.leave_rest(items);
        json!({"name": name.value, "members": members.join(" ")})
    }

    /// A default reservation of memory, as a `rusage[]` section, if one is set. The last that is written holds.
    fn default_memory(items: &mut Items) -> Result<Option<Option<String>>> {
        let per = |item: &Item| match &*item.key.to_ascii_lowercase() {
            "defmempercpu" => Some("slot"),
            "defmempernode" => Some("host"),
            _ => None,
        };
        let Some(item) = items.0.extract_if(.., |item| per(item).is_some()).last() else {
            return Ok(None);
        };
        let mb = if item.is_unlimited() { 0 } else { item.number()? };
        let section = per(&item).map(|per| format!("rusage[mem={mb}M/{per}]"));
        Ok(Some(section.filter(|_| (1..u64::MAX / Size::MB).contains(&mb))))
    }

    fn queue(&mut self, (name, mut items): (Item, Items), all: &QueueDefaults) -> Result<Value> {
        let (mut queue, both) = (Section::default(), items.number("Priority")?);
        queue.set("name", Some(&*name.value));
        queue.set("hosts", Some(items.take("Nodes").map_or("none".into(), hosts)));
        queue.set("priority", Some(items.number("PriorityTier")?.or(both).unwrap_or(1)));
        queue.set("job_factor", Some(items.number("PriorityJobFactor")?.or(both).unwrap_or(1)));
        let [most, usual] = ["MaxTime", "DefaultTime"].map(|key| {
            items
                .take(key)
                .map(|item| item.time())
                .transpose()
                .map(|time| time.flatten().filter(|seconds| *seconds > 0))
        });
        let (most, usual) = (most?, usual?);
        queue.set(
            "runlimit",
            usual
                .into_iter()
                .chain(most)
                .min()
                .map(|usual| format!("{} {}", span(usual), most.map_or("unlimited".into(), span))),
        );
        queue.set("qos", items.take("QOS").map(|qos| qos.value).filter(|qos| !qos.is_empty()));
        queue.set(
            "resspec",
            Self::default_memory(&mut items)?
                .unwrap_or(all.memory.clone())
                .filter(|_| all.counts_memory),
        );
        let groups =
            items.take("AllowGroups").filter(|groups| !groups.value.eq_ignore_ascii_case("all"));
        self.user_groups.extend(
            groups.iter().flat_map(|groups| names::split_list(&groups.value)).map(String::from),
        );
        queue.set("users", groups.map(|groups| format!("{},root", groups.value)));
        let sharing =
            ["Shared", "OverSubscribe"].map(|key| items.take(key)).into_iter().flatten().last();
        if let Some(item) = sharing {
            match item.value.to_ascii_lowercase().split(':').collect::<Vec<_>>()[..] {
                ["no"] | ["force", "1"] => {}
                ["force", ref count @ ..] => {
                    queue.set(
                        "oversubscribe",
                        Some(
                            count
                                .first()
                                .map_or(Ok(4), |count| count.parse::<u16>())
                                .map_err(|why| item.invalid(why))?,
                        ),
                    );
                    (!all.has_gang).then(|| {
                        self.leave(
                            &item,
                            "its jobs take turns, as under GANG, rather than run at once",
                        )
                    });
                }
                _ => self.leave(&item, ""),
            }
        }
        if all.goes_by_tier {
            queue.set("preempt_mode", preempt_mode(items.take("PreemptMode"))?.0);
            queue.set("preempt_grace", items.number("GraceTime")?);
        }
        items.take("PreemptMode").into_iter().for_each(|mode| {
            self.leave(&mode, "it counts only under preempt/partition_prio, as in Slurm")
        });
        queue.set("backfill", Some(all.backfill));
        queue.set("exclusive", Some(true));
        queue.set("rerunonhostfail", Some(all.requeues));
        if items.take("Default").is_some_and(|item| item.is_yes()) {
            self.default_queue = Some(name.value);
        }
        items
            .take("State")
            .filter(|state| !state.is_yes())
            .into_iter()
            .for_each(|state| self.leave(&state, "use `csadmin qinact` or `qclose`"));
        items.0.retain(|item| {
            !(item.key.to_ascii_lowercase().starts_with("allow")
                && item.value.eq_ignore_ascii_case("all"))
        });
        self.leave_rest(items);
        Ok(queue.0.into())
    }

    fn priority(&mut self, items: &mut Items) -> Result<Value> {
        let has_weights =
            items.0.iter().any(|item| item.key.to_ascii_lowercase().starts_with("priorityweight"));
        if !items
            .take("PriorityType")
            .map_or(has_weights, |item| item.value.to_ascii_lowercase().ends_with("multifactor"))
        {
            return Ok("fifo".into());
        }
        let (mut weights, mut tres, mut params) =
            (Section::default(), Section::default(), Section::default());
        for name in ["age", "assoc", "fairshare", "jobsize", "partition", "qos"] {
            weights.set(name, items.number(&format!("PriorityWeight{name}"))?);
        }
        if let Some(item) = items.take("PriorityWeightTRES") {
            for pair in item.value.split(',').filter(|pair| !pair.is_empty()) {
                let (name, weight) = pair.split_once('=').unwrap_or((pair, ""));
                let (family, own) = name.split_once('/').unwrap_or(("", name));
                let known =
                    ["cpu", "mem", "gpu"].into_iter().find(|known| known.eq_ignore_ascii_case(own));
                match (
                    known.or(Some(own).filter(|own| !family.is_empty() && is_free_name(own))),
                    weight.parse::<f64>(),
                ) {
                    (Some(name), Ok(weight)) if weight.is_finite() => tres.set(name, Some(weight)),
                    _ => self.leave(&Item { value: pair.into(), ..item.clone() }, ""),
                }
            }
        }
        weights.set("tres", (!tres.0.is_empty()).then_some(tres.0));
        params.set("weights", Some(weights.0));
        params.set(
            "max_age",
            items
                .take("PriorityMaxAge")
                .map(|item| item.time())
                .transpose()?
                .flatten()
                .map(|seconds| seconds.max(1)),
        );
        params.set("favor_small", items.take("PriorityFavorSmall").map(|item| item.is_yes()));
        let flags = self.words(items.take("PriorityFlags"), |flag| {
            flag == "fair_tree" || flag.starts_with("no_normal_")
        });
        let is_raw = |name: &&str| {
            flags
                .iter()
                .filter_map(|flag| flag.strip_prefix("no_normal_"))
                .any(|flag| flag == "all" || name.starts_with(flag))
        };
        params.set(
            "raw",
            Some(
                ["assoc", "partition", "qos", "tres"]
                    .into_iter()
                    .filter(is_raw)
                    .collect::<Vec<_>>(),
            )
            .filter(|raw| !raw.is_empty()),
        );
        Ok(json!({"module": "multifactor", "params": params.0}))
    }

    fn general(&mut self, items: &mut Items) -> Result<(Section, QueueDefaults)> {
        let mut general = Section::default();
        general.set(
            "policies",
            Some(json!({"priority": self.priority(items)?, "fairshare": "fair-tree"})),
        );
        let half_life = items.take("PriorityDecayHalfLife").map(|item| item.time()).transpose()?;
        general.set(
            "usage_half_life",
            Some(span(half_life.map_or(7 * 86_400, Option::unwrap_or_default))),
        );
        let preempt_type = match items.take("PreemptType") {
            Some(item) if item.value.to_ascii_lowercase().ends_with("qos") => "qos",
            Some(item) if item.value.to_ascii_lowercase().ends_with("partition_prio") => "tier",
            Some(item) if !item.value.to_ascii_lowercase().ends_with("none") => {
                return Err(
                    item.invalid("it is not preempt/none, preempt/partition_prio or preempt/qos")
                );
            }
            _ => "none",
        };
        let (mode, has_gang) = preempt_mode(items.take("PreemptMode"))?;
        general.set("preempt_type", Some(preempt_type));
        general.set("preempt_mode", Some(mode.unwrap_or("off".into())));
        general.set("time_slice", items.number("SchedulerTimeSlice")?);
        let requeues = items.take("JobRequeue").is_none_or(|item| item.is_yes());
        general.set("job_requeue", Some(requeues));
        let enforced = self.words(items.take("AccountingStorageEnforce"), |word| {
            ["associations", "limits", "qos", "safe", "all", "none", "0"].contains(&word)
        });
        let implies = |word: &&str| {
            enforced.iter().any(|given| {
                given == word
                    || given == "all"
                    || (given == "safe" && *word != "qos")
                    || (*word == "associations" && !["none", "0"].contains(&given.as_str()))
            })
        };
        general.set(
            "accounting_enforce",
            Some(
                ["associations", "limits", "qos"]
                    .into_iter()
                    .filter(implies)
                    .map(String::from)
                    .reduce(|a, b| format!("{a} {b}"))
                    .unwrap_or("none".into()),
            ),
        );
        general.set(
            "enforce_queue_limits",
            Some(items.take("EnforcePartLimits").is_some_and(|item| item.is_yes())),
        );
        general.set("job_signals", Some("slurm"));
        general.set("job_terminate_interval", Some(items.number("KillWait")?.unwrap_or(30)));
        // 0 keeps them for ever.
        general.set(
            "memperiod",
            items.number("MinJobAge")?.map(|age| if age == 0 { 3650 * 86_400 } else { age }),
        );
        general.set(
            "rootcanrun",
            Some(!items.take("DisableRootJobs").is_some_and(|item| item.is_yes())),
        );
        general.set(
            "user_view_alljobs",
            Some(self.words(items.take("PrivateData"), |word| word == "jobs").is_empty()),
        );

        let is_strict = items
            .take("SchedulerType")
            .filter(|item| item.value.to_ascii_lowercase().ends_with("builtin"));
        is_strict.iter().for_each(|item| {
            self.leave(
                item,
                "a later job may start first if it does not delay the first that waits",
            )
        });
        let tuning = self.words(items.take("SchedulerParameters"), |word| {
            word.starts_with("bf_max_job_test=") || word == "preempt_youngest_first"
        });
        let tested = tuning
            .iter()
            .find_map(|word| word.split_once('=')?.1.parse().ok())
            .unwrap_or(MOST_BOOKINGS);
        if tested > MOST_BOOKINGS {
            self.left_out.insert(format!(
                "bf_max_job_test={tested}: {MOST_BOOKINGS} jobs of a queue are booked"
            ));
        }
        let selection = self.words(items.take("SelectTypeParameters"), |word| {
            ["cr_core", "cr_cpu", "cr_memory"].iter().any(|known| word.starts_with(known))
        });
        self.words(items.take("SelectType"), |word| word.contains("cons_"));
        ["GresTypes", "AccountingStorageTRES"].iter().for_each(|implied| _ = items.take(implied));
        let defaults = QueueDefaults {
            memory: Self::default_memory(items)?.flatten(),
            counts_memory: selection.is_empty()
                || selection.iter().any(|word| word.contains("memory")),
            backfill: if is_strict.is_some() { 1 } else { tested.min(MOST_BOOKINGS) },
            requeues,
            has_gang,
            goes_by_tier: preempt_type == "tier",
        };
        Ok((general, defaults))
    }

    fn licences(&mut self, item: Option<Item>) -> Result<Vec<Value>> {
        let mut pools = Vec::new();
        for (one, item) in
            item.iter().flat_map(|item| names::split_list(&item.value).map(move |one| (one, item)))
        {
            match one.split_once([':', '*']).unwrap_or((one, "1")) {
                (name, count) if is_free_name(name) => pools.push(json!({"name": name, "count": count.parse::<u32>().map_err(|why| item.invalid(why))?})),
                _ => self.leave(&Item { value: one.into(), ..item.clone() }, "it cannot name a resource"),
            }
        }
        Ok(pools)
    }

    fn all(
        &mut self,
        Conf { cluster: mut items, nodes, node_sets, partitions, .. }: Conf,
    ) -> Result<Section> {
        ensure!(
            !nodes.is_empty() && !partitions.is_empty(),
            "it needs at least one NodeName line and one PartitionName line"
        );
        let all = nodes.iter().flat_map(|(_, items)| &items.0).chain(&items.0);
        let counted = all
            .filter(|item| ["gres", "licenses"].contains(&&*item.key.to_ascii_lowercase()))
            .flat_map(Item::words);
        self.counted =
            counted.filter_map(|one| one.split([':', '*']).next().map(String::from)).collect();
        let (mut top, mut cluster) = (Section::default(), Section::default());
        let listed = |values: Vec<Value>| (!values.is_empty()).then_some(values);
        cluster.set("name", items.take("ClusterName").map(|item| item.value));
        cluster.set("administrators", items.take("SlurmUser").map(|item| item.value));
        cluster.set("resources", listed(self.licences(items.take("Licenses"))?));
        cluster.set(
            "hosts",
            Some(nodes.into_iter().map(|node| self.host(node)).collect::<Result<Vec<_>>>()?),
        );
        top.set("cluster", Some(cluster.0));
        top.set(
            "hostgroups",
            listed(node_sets.into_iter().map(|set| self.host_group(set)).collect()),
        );
        let (mut general, defaults) = self.general(&mut items)?;
        let queues = partitions
            .into_iter()
            .map(|partition| self.queue(partition, &defaults))
            .collect::<Result<Vec<_>>>()?;
        top.set(
            "usergroups",
            listed(
                self.user_groups
                    .iter()
                    .map(|name| json!({"name": name, "members": "@system"}))
                    .collect(),
            ),
        );
        general.set("default_queue", self.default_queue.take());
        top.set("general", Some(general.0));
        top.set("queues", Some(queues));
        self.leave_rest(items);
        Ok(top)
    }
}

fn hosts(nodes: Item) -> String {
    match &*nodes.value.trim().to_ascii_lowercase() {
        "all" => "all".into(),
        "" => "none".into(),
        _ => nodes.value,
    }
}

impl Import {
    pub(crate) fn run(self) -> Result<u8> {
        let (mut conf, mut importer) = (Conf::default(), Importer::default());
        conf.read(&self.file, 0)?;
        let yaml = capstan_config::to_yaml(
            &importer
                .all(conf)
                .map_err(|error| error.context(format!("cannot import {}", self.file.display())))?
                .0,
        );
        if let Err(mistakes) = capstan_config::parse(yaml.as_bytes()) {
            bail!(
                "cannot import {}: {}",
                self.file.display(),
                mistakes.iter().map(|mistake| &*mistake.message).collect::<Vec<_>>().join("\n")
            );
        }
        importer.left_out.iter().for_each(|what| output::complain(format!("left out: {what}")));
        output::say_all(yaml.lines()).map(|()| 0)
    }
}
