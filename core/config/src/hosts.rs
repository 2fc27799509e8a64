//! Reads the entries under `cluster.hosts`. An entry named `default` gives values to all others.

use std::collections::{BTreeMap, BTreeSet};

use capstan_model::{Hardware, Name, Size, Threshold, names};

use crate::{
    Resource,
    cluster::declare_resource,
    host_list::KEYWORDS,
    reader::{Field, Section},
    yaml::Node,
};

/// How many slots a host has.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum MaxSlots {
    /// A slot for each processor.
    Cpus,
    /// A fixed number of slots, which is 0 for a host that runs no jobs.
    Fixed(u32),
}

/// The configuration of a host.
#[derive(Debug, Clone, PartialEq)]
pub struct HostConfig {
    /// The host's name.
    pub name: Name,
    /// How many slots the host has.
    pub max_slots: MaxSlots,
    /// Whether a processor is a hardware thread, rather than a core.
    pub counts_threads: bool,
    /// The declared memory. With `None`, the amount that the agent measures is used.
    pub memory: Option<Size>,
    /// The declared number of GPUs. With `None`, the number that the agent finds is used.
    pub gpus: Option<u32>,
    /// The declared device node of each GPU. If the list is empty, NVIDIA's nodes are used.
    pub gpu_devices: Vec<String>,
    /// The loads at which the host takes no more jobs, or suspends its running jobs.
    pub thresholds: Vec<Threshold>,
    /// The tags that a job's `select[]` can ask for.
    pub tags: BTreeSet<Name>,
    /// The host's amount of each counted resource that the site defines.
    pub resources: BTreeMap<Name, u64>,
}

impl HostConfig {
    /// A host that runs no jobs and has no other settings.
    pub fn without_slots(name: Name) -> Self {
        Self {
            name,
            max_slots: MaxSlots::Fixed(0),
            counts_threads: false,
            memory: None,
            gpus: None,
            gpu_devices: Vec::new(),
            thresholds: Vec::new(),
            tags: BTreeSet::new(),
            resources: BTreeMap::new(),
        }
    }

    /// Whether the host can run jobs at all.
    pub fn has_slots(&self) -> bool {
        self.max_slots != MaxSlots::Fixed(0)
    }

    /// The host's number of processors: its threads or its cores, as `define_ncpus` says.
    pub fn cpus(&self, hardware: &Hardware) -> u32 {
        if self.counts_threads { hardware.threads } else { hardware.cores }
    }

    /// The total length of the host's lists, which are copied for every host in a range.
    fn list_items(&self) -> usize {
        self.tags.len() + self.resources.len() + self.gpu_devices.len() + self.thresholds.len()
    }
}

/// Reads the keys of the `cluster` section that concern hosts. The tags and resources that the
/// hosts have are added to `resources`.
pub(crate) fn read(
    cluster: &mut Section<'_>,
    resources: &mut BTreeMap<Name, Resource>,
) -> Vec<HostConfig> {
    let mut defaults = HostConfig {
        max_slots: MaxSlots::Cpus,
        counts_threads: read_counts_threads(cluster).unwrap_or(false),
        ..HostConfig::without_slots("default".into())
    };
    // AIP's manual spells this key both ways.
    let entries = [cluster.get("hosts").items(), cluster.get("host").items()].concat();
    let cluster = cluster.field();
    if entries.is_empty() {
        cluster.error("no host is listed; add `hosts:` with a `- name:` entry under `cluster:`");
    }

    // The `default` entry may come anywhere in the list, so the other entries wait for this loop.
    let mut host_entries = Vec::new();
    let mut seen = BTreeSet::new();
    for entry in &entries {
        // An entry that has no other keys may be written as just its names.
        let mut section = matches!(entry.node(), Node::Map(_)).then(|| entry.section());
        let name_field = match &mut section {
            Some(section) => section.get("name"),
            None => entry.clone(),
        };
        if name_field.node().is_blank() {
            entry.error("a host has no `name`");
        }
        let mut names = read_new_names(&name_field, &mut seen);
        if seen.len() > names::MAX_RANGE {
            name_field.error(format!("the cluster has more than {} hosts", names::MAX_RANGE));
            break;
        }
        if names != ["default"] {
            names.retain(|name| name != "default");
            host_entries.push((names, section));
        } else if let Some(section) = section {
            apply_entry(section, &mut defaults, resources);
        }
    }

    let mut hosts = Vec::new();
    for (names, section) in host_entries {
        let mut template = defaults.clone();
        if let Some(section) = section {
            apply_entry(section, &mut template, resources);
        }
        cluster.count_expansion(names.len() * template.list_items());
        if cluster.is_over_expansion_limit() {
            // The file is refused. The hosts keep only their names, which other sections refer to.
            template = HostConfig::without_slots(template.name);
        }
        for name in names {
            hosts.push(HostConfig { name: name.into(), ..template.clone() });
        }
    }
    if hosts.is_empty() && seen.iter().eq(["default"]) {
        entries[0].error("`default` only gives values to other hosts; list at least one");
    }
    hosts
}

/// Expands the names and ranges in a field, and adds them to `seen`. A name that is already in
/// `seen` is reported and left out of the result.
fn read_new_names(field: &Field<'_>, seen: &mut BTreeSet<String>) -> Vec<String> {
    let mut names = Vec::new();
    for (item, word) in field.words_with_items() {
        let word = if word.eq_ignore_ascii_case("default") { "default" } else { word };
        let range = item.check(names::expand_range(word)).unwrap_or_default();
        item.count_expansion(range.len());
        if item.is_over_expansion_limit() {
            break;
        }
        let mut first_duplicate = None;
        for name in range {
            if seen.insert(name.clone()) {
                names.push(name);
            } else {
                first_duplicate.get_or_insert(name);
            }
        }
        if let Some(duplicate) = first_duplicate {
            item.error(format!("host `{duplicate}` is defined twice"));
        } else if KEYWORDS.contains(&word) {
            item.error(format!("`{word}` has a meaning in host lists, and cannot name a host"));
        }
        if seen.len() > names::MAX_RANGE {
            break;
        }
    }
    names
}

/// Overrides the values in `host` with the values that an entry gives.
fn apply_entry(
    mut section: Section<'_>,
    host: &mut HostConfig,
    resources: &mut BTreeMap<Name, Resource>,
) {
    host.max_slots = read_max_slots(&section.get("maxslots")).unwrap_or(host.max_slots);
    let is_client = section.get("attr").choice(&[("server", false), ("client", true)]);
    if is_client.unwrap_or(false) {
        host.max_slots = MaxSlots::Fixed(0);
    }
    host.counts_threads = read_counts_threads(&mut section).unwrap_or(host.counts_threads);
    host.memory = section.get("memory").parse().or(host.memory);
    apply_gpus(&mut section, host);
    let thresholds = section.get("thresholds");
    if !thresholds.is_absent() {
        host.thresholds = read_thresholds(&thresholds);
    }
    let tags = section.get("tags");
    if !tags.is_absent() {
        host.tags = tags.words().into_iter().map(Name::from).collect();
        for tag in &host.tags {
            declare_resource(&tags, tag, Resource::Tag, resources);
        }
    }
    for (name, amount) in section.get("resources").entries() {
        declare_resource(&amount, name, Resource::PerHost, resources);
        host.resources.insert(name.clone(), amount.number::<u32>().unwrap_or(0).into());
    }
    section.finish(&[]);
}

/// Applies `gpus` and `gpu_devices`. Either key replaces both of the host's inherited values.
fn apply_gpus(section: &mut Section<'_>, host: &mut HostConfig) {
    let declared_count = section.get("gpus").number::<u8>().map(u32::from);
    if declared_count.is_some() {
        host.gpus = declared_count;
        host.gpu_devices.clear();
    }
    let devices = section.get("gpu_devices");
    if devices.is_absent() {
        return;
    }
    host.gpu_devices = devices.words().into_iter().map(String::from).collect();
    let count = host.gpu_devices.len() as u32;
    if let Some(relative) = host.gpu_devices.iter().find(|path| !path.starts_with('/')) {
        devices.error(format!("`{relative}` is not a full path, such as /dev/nvidia0"));
    } else if declared_count.is_some_and(|declared| declared != count) {
        devices.error(format!("{count} are listed, which is not the number that `gpus` gives"));
    }
    host.gpus = Some(count);
}

fn read_max_slots(field: &Field<'_>) -> Option<MaxSlots> {
    let text = field.text()?;
    if let Ok(count) = text.parse() {
        Some(MaxSlots::Fixed(count))
    } else if text.eq_ignore_ascii_case("cpu") {
        Some(MaxSlots::Cpus)
    } else {
        field.error(format!("`{text}` is not a number of slots, or `cpu`"));
        None
    }
}

fn read_counts_threads(section: &mut Section<'_>) -> Option<bool> {
    section.get("define_ncpus").choice(&[("cores", false), ("threads", true)])
}

/// Reads load thresholds, such as `mem 1G/0.5G ut 0.8`, from a string or a list of words. A new
/// threshold begins at each name of a load index, once the previous threshold has a value.
pub(crate) fn read_thresholds(field: &Field<'_>) -> Vec<Threshold> {
    let mut texts: Vec<(Field<'_>, String)> = Vec::new();
    for (item, word) in field.words_with_items() {
        if let Some((_, current)) = texts.last_mut() {
            let has_value = current.contains([' ', '=']);
            if !has_value || !is_load_index_name(word) {
                current.extend([" ", word]);
                continue;
            }
        }
        texts.push((item, word.into()));
    }
    texts.iter().filter_map(|(item, text)| item.check(text.parse())).collect()
}

/// Whether a word begins with a letter and is not the unit of a size, as `G` is in `mem 1 G`.
fn is_load_index_name(word: &str) -> bool {
    let unit = word.split('/').next().unwrap_or_default();
    word.starts_with(char::is_alphabetic) && format!("1{unit}").parse::<Size>().is_err()
}
