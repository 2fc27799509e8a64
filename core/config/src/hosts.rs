//! The entries under `cluster.hosts`.

use std::collections::{BTreeMap, BTreeSet};

use capstan_model::{Hardware, Name, Size, Threshold, names};

use crate::{
    Resource,
    cluster::declare,
    host_list::KEYWORDS,
    reader::{Field, Section},
    yaml::Node,
};

/// How many slots a host has.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum MaxSlots {
    /// One for each processor.
    Cpus,
    /// This many; 0 for a host that runs no jobs.
    Fixed(u32),
}

/// One host.
#[derive(Debug, Clone, PartialEq)]
pub struct HostConfig {
    /// Its name.
    pub name: Name,
    /// Its slots.
    pub max_slots: MaxSlots,
    /// Whether a processor is a hardware thread, rather than a core.
    pub counts_threads: bool,
    /// Its memory, if declared; else the agent's measure holds.
    pub memory: Option<Size>,
    /// Its GPUs, if declared; else the agent's count holds.
    pub gpus: Option<u32>,
    /// The device node of each GPU, if declared; else they are NVIDIA's.
    pub gpu_devices: Vec<String>,
    /// The load at which it takes no jobs, or suspends those it has.
    pub thresholds: Vec<Threshold>,
    /// Its tags.
    pub tags: BTreeSet<Name>,
    /// Its amounts of the site's resources.
    pub resources: BTreeMap<Name, u64>,
}

impl HostConfig {
    /// A host that runs no jobs, and of which nothing else is said.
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

    /// Whether it can run jobs at all.
    pub fn has_slots(&self) -> bool {
        self.max_slots != MaxSlots::Fixed(0)
    }

    /// Its processors, as the site counts them.
    pub fn cpus(&self, hardware: &Hardware) -> u32 {
        if self.counts_threads { hardware.threads } else { hardware.cores }
    }
}

/// In a string or a list of words, a threshold begins at each word that is not a value or its unit.
pub(crate) fn thresholds(field: &Field<'_>) -> Vec<Threshold> {
    let mut found: Vec<(Field<'_>, String)> = Vec::new();
    for (item, word) in field.placed_words() {
        let unit = word.split('/').next().unwrap_or_default();
        let is_index =
            word.starts_with(char::is_alphabetic) && format!("1{unit}").parse::<Size>().is_err();
        match found.last_mut() {
            Some((_, text)) if !is_index || !text.contains([' ', '=']) => text.extend([" ", word]),
            _ => found.push((item, word.into())),
        }
    }
    found.iter().filter_map(|(item, text)| item.check(text.parse())).collect()
}

fn counts_threads(section: &mut Section<'_>) -> Option<bool> {
    section.get("define_ncpus").choice(&[("cores", false), ("threads", true)])
}

/// Reads the keys of the `cluster` section that concern its hosts.
pub(crate) fn read(
    cluster: &mut Section<'_>,
    resources: &mut BTreeMap<Name, Resource>,
) -> Vec<HostConfig> {
    let mut defaults = HostConfig {
        max_slots: MaxSlots::Cpus,
        counts_threads: counts_threads(cluster).unwrap_or(false),
        ..HostConfig::without_slots("default".into())
    };
    // AIP's manual spells this key both ways.
    let entries = [cluster.get("hosts").items(), cluster.get("host").items()].concat();
    if entries.is_empty() {
        cluster
            .field
            .error("no host is listed; add `hosts:` with a `- name:` entry under `cluster:`");
    }
    let (mut listed, mut seen) = (Vec::new(), BTreeSet::new());
    for entry in &entries {
        // An entry with nothing but names may be written as just those names.
        let mut section = matches!(entry.node(), Node::Map(_)).then(|| entry.section());
        let name_field = section.as_mut().map_or(entry.clone(), |section| section.get("name"));
        if name_field.node().is_blank() {
            entry.error("a host has no `name`");
        }
        let mut names = new_names(&name_field, &mut seen);
        if seen.len() > names::MAX_RANGE {
            name_field.error(format!("the cluster has more than {} hosts", names::MAX_RANGE));
            break;
        } else if names == ["default"] {
            section.into_iter().for_each(|section| apply(section, &mut defaults, resources));
        } else {
            names.retain(|name| name != "default");
            listed.push((names, section));
        }
    }
    let mut hosts = Vec::new();
    for (names, section) in listed {
        let mut host = defaults.clone();
        section.into_iter().for_each(|section| apply(section, &mut host, resources));
        let each =
            host.tags.len() + host.resources.len() + host.gpu_devices.len() + host.thresholds.len();
        if !cluster.field.may_expand(names.len() * each) {
            host = HostConfig::without_slots(host.name);
        }
        hosts
            .extend(names.into_iter().map(|name| HostConfig { name: name.into(), ..host.clone() }));
    }
    if hosts.is_empty() && seen.iter().eq(["default"]) {
        entries[0].error("`default` only gives values to other hosts; list at least one");
    }
    hosts
}

/// The hosts that a field names and that are not among those `seen`, which they are added to.
fn new_names(field: &Field<'_>, seen: &mut BTreeSet<String>) -> Vec<String> {
    let mut names = Vec::new();
    for (item, word) in field.placed_words() {
        let word = if word.eq_ignore_ascii_case("default") { "default" } else { word };
        let range = item.check(names::expand_range(word)).unwrap_or_default();
        if !item.may_expand(range.len()) {
            break;
        }
        let (new, again): (Vec<_>, _) = range.into_iter().partition(|it| seen.insert(it.clone()));
        if let Some(twice) = again.first() {
            item.error(format!("host `{twice}` is defined twice"));
        } else if KEYWORDS.contains(&word) {
            item.error(format!("`{word}` has a meaning in host lists, and cannot name a host"));
        }
        names.extend(new);
        if seen.len() > names::MAX_RANGE {
            break;
        }
    }
    names
}

/// Overrides the values in `host` that its entry gives.
fn apply(mut section: Section<'_>, host: &mut HostConfig, known: &mut BTreeMap<Name, Resource>) {
    let slots = section.get("maxslots");
    if let Some(text) = slots.text() {
        match text.parse::<u32>() {
            Ok(count) => host.max_slots = MaxSlots::Fixed(count),
            Err(_) if text.eq_ignore_ascii_case("cpu") => host.max_slots = MaxSlots::Cpus,
            Err(_) => slots.error(format!("`{text}` is not a number of slots, or `cpu`")),
        }
    }
    if section.get("attr").choice(&[("server", false), ("client", true)]) == Some(true) {
        host.max_slots = MaxSlots::Fixed(0);
    }
    host.counts_threads = counts_threads(&mut section).unwrap_or(host.counts_threads);
    host.memory = section.get("memory").parse().or(host.memory);
    let declared_gpus = section.get("gpus").number::<u8>().map(u32::from);
    if declared_gpus.is_some() {
        (host.gpus, host.gpu_devices) = (declared_gpus, Vec::new());
    }
    let devices = section.get("gpu_devices");
    if !devices.is_absent() {
        host.gpu_devices = devices.words().into_iter().map(String::from).collect();
        let count = host.gpu_devices.len() as u32;
        if let Some(relative) = host.gpu_devices.iter().find(|path| !path.starts_with('/')) {
            devices.error(format!("`{relative}` is not a full path, such as /dev/nvidia0"));
        } else if declared_gpus.is_some_and(|gpus| gpus != count) {
            devices.error(format!("{count} are listed, which is not the number that `gpus` gives"));
        }
        host.gpus = Some(count);
    }
    let limits = section.get("thresholds");
    if !limits.is_absent() {
        host.thresholds = thresholds(&limits);
    }
    let tags = section.get("tags");
    if !tags.is_absent() {
        host.tags = tags.names().into_iter().collect();
        host.tags.iter().for_each(|tag| declare(&tags, tag, Resource::Tag, known));
    }
    for (name, amount) in section.get("resources").entries() {
        declare(&amount, name, Resource::PerHost, known);
        host.resources.insert(name.clone(), amount.number::<u32>().unwrap_or(0).into());
    }
    section.finish(&[]);
}
