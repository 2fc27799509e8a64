//! The `cluster` section: administrators, site resources and hosts.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::{Ipv4Addr, SocketAddr},
    time::Duration,
};

use capstan_model::{
    Hardware, Name, Requirement, Size, Threshold, TimeUnit, names,
    requirement::{Attribute, Reserved},
};

use crate::{
    reader::{Field, Section},
    yaml::Node,
};

/// The cluster and its hosts.
#[derive(Debug, Clone, PartialEq)]
pub struct Cluster {
    /// Its name.
    pub name: Name,
    /// Users and user groups that may reconfigure it and control any job.
    pub administrators: Vec<Name>,
    /// Where the controller listens for other hosts, as `address:port`; `None` if it does not.
    pub listen: Option<SocketAddr>,
    /// Where it serves metrics, if it does.
    pub metrics: Option<SocketAddr>,
    /// How long a host's certificate lasts if it is not renewed.
    pub certificate_lifetime: Duration,
    /// The URL of its PostgreSQL database, if it has one. A controller goes by its own file for this.
    pub store: Option<String>,
    /// Its tags and counted resources, declared or found on a host.
    pub resources: BTreeMap<Name, Resource>,
    /// What the file says of those that it declares.
    pub descriptions: BTreeMap<Name, String>,
    /// Its hosts, in the file's order.
    pub hosts: Vec<HostConfig>,
}

/// Something that the site defines for requirements to name.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Resource {
    /// A host has it or not.
    Tag,
    /// Each host has its own amount.
    PerHost,
    /// The whole cluster shares this amount, as with a floating licence.
    Pool(u64),
}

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

impl Cluster {
    /// The entry of a machine: that of its very name, or else of the same up to a dot.
    pub fn host_of_machine(&self, machine: &str) -> Option<&HostConfig> {
        let short = |name: &str| name.split('.').next().unwrap_or(name).to_lowercase();
        let exact = self.hosts.iter().find(|host| *host.name == *machine);
        exact.or_else(|| self.hosts.iter().find(|host| short(&host.name) == short(machine)))
    }

    /// The hosts on which a controller may run, if the store is PostgreSQL.
    pub fn candidates(&self) -> impl Iterator<Item = &Name> {
        self.hosts.iter().take(3).map(|host| &host.name)
    }

    /// Checks that a requirement names only resources that exist, and reserves only counted ones.
    pub fn check_names(&self, requirement: &Requirement) -> Result<(), String> {
        let reserved = requirement.rusage.keys().filter_map(|what| match what {
            Reserved::Site(name) => Some(name),
            _ => None,
        });
        for name in reserved.clone().chain(requirement.site_attributes()) {
            if !self.resources.contains_key(name) {
                let built_in = Attribute::built_in_names().map(Name::from);
                let near =
                    names::did_you_mean(name, built_in.chain(self.resources.keys().cloned()));
                return Err(format!("no resource or tag is called `{name}`{near}"));
            }
        }
        match reserved.into_iter().find(|name| self.resources[*name] == Resource::Tag) {
            Some(tag) => {
                Err(format!("`{tag}` is a tag, which select[] can ask for but not rusage[]"))
            }
            None => Ok(()),
        }
    }
}

pub(crate) fn read(field: &Field<'_>) -> Cluster {
    let mut section = field.section();
    let (mut resources, descriptions) = read_resources(&section.get("resources"));
    let defaults = HostConfig {
        max_slots: MaxSlots::Cpus,
        counts_threads: counts_threads(&mut section).unwrap_or(false),
        ..HostConfig::without_slots("default".into())
    };
    // AIP's manual spells this key both ways.
    let entries = [section.get("hosts").items(), section.get("host").items()].concat();
    let hosts = read_hosts(&entries, defaults, &mut resources);
    if entries.is_empty() {
        field.error("no host is listed; add `hosts:` with a `- name:` entry under `cluster:`");
    }
    // Every feature is always on, so this is only checked.
    section.get("enterprise").flag();
    let cluster = Cluster {
        name: section.get("name").text().unwrap_or("capstan").into(),
        administrators: section.get("administrators").words().into_iter().map(Name::from).collect(),
        listen: listen(&section.get("listen")),
        metrics: listen(&section.get("metrics")),
        certificate_lifetime: section
            .get("certificate_lifetime")
            .period(TimeUnit::Days)
            .unwrap_or(Duration::from_hours(365 * 24)),
        store: store(&section.get("store")),
        resources,
        descriptions,
        hosts,
    };
    section.finish(&["clients", "additional_ports", "allow_docker_run_change_user"]);
    cluster
}

fn store(field: &Field<'_>) -> Option<String> {
    let url = field.text()?;
    let is_url = ["postgres://", "postgresql://"].iter().any(|scheme| url.starts_with(scheme));
    field.check(
        is_url
            .then(|| url.into())
            .ok_or("write postgres://USER@HOST/DATABASE, or leave it out for SQLite"),
    )
}

/// A port alone stands for that port on every address.
fn listen(field: &Field<'_>) -> Option<SocketAddr> {
    let text = field.text()?;
    let address =
        text.parse().or_else(|_| text.parse().map(|port| (Ipv4Addr::UNSPECIFIED, port).into()));
    field.check(address.map_err(|_| format!("`{text}` is not a port, or an IP address and port")))
}

pub(crate) fn thresholds(field: &Field<'_>) -> Vec<Threshold> {
    field.items().iter().filter_map(Field::parse).collect()
}

fn counts_threads(section: &mut Section<'_>) -> Option<bool> {
    section.get("define_ncpus").choice(&[("cores", false), ("threads", true)])
}

fn read_resources(field: &Field<'_>) -> (BTreeMap<Name, Resource>, BTreeMap<Name, String>) {
    let (mut resources, mut descriptions) = (BTreeMap::<Name, Resource>::new(), BTreeMap::new());
    for item in field.items() {
        let mut section = item.section();
        let name = section.name("resource", |name| resources.contains_key(name));
        descriptions.extend(name.clone().zip(section.get("description").text().map(String::from)));
        let kind =
            section.get("type").choice(&[("tag", Resource::Tag), ("number", Resource::PerHost)]);
        let resource = match (kind, section.get("count").number::<u32>()) {
            (Some(Resource::Tag), Some(_)) => item.check(Err("a tag has no `count`")),
            (_, Some(count)) => Some(Resource::Pool(count.into())),
            (kind, None) => Some(kind.unwrap_or(Resource::Tag)),
        };
        if let (Some(name), Some(resource)) = (name, resource) {
            declare(&item, &name, resource, &mut resources);
        }
        section.finish(&[]);
    }
    (resources, descriptions)
}

/// Records a resource, unless its name already means something else.
fn declare(field: &Field<'_>, name: &str, kind: Resource, known: &mut BTreeMap<Name, Resource>) {
    match field.check(name.parse::<Attribute>()) {
        Some(Attribute::Site(name)) if !["hname", "type"].contains(&&*name) => {
            let meaning = match *known.entry(name.clone()).or_insert(kind) {
                declared if declared == kind => return,
                Resource::Tag => "a tag",
                Resource::PerHost => "a counted resource",
                Resource::Pool(_) => "counted for the whole cluster",
            };
            field.error(format!("`{name}` is {meaning} elsewhere in the file"));
        }
        Some(_) => field.error(format!("`{name}` is a built-in resource; choose another name")),
        None => {}
    }
}

fn read_hosts(
    entries: &[Field<'_>],
    mut defaults: HostConfig,
    resources: &mut BTreeMap<Name, Resource>,
) -> Vec<HostConfig> {
    let (mut listed, mut seen) = (Vec::new(), BTreeSet::new());
    for entry in entries {
        // An entry with nothing but names may be written as just those names.
        let mut section = matches!(entry.node(), Node::Map(_)).then(|| entry.section());
        let name_field = section.as_mut().map_or(entry.clone(), |section| section.get("name"));
        if name_field.is_absent() {
            entry.error("a host has no `name`");
        }
        let ranges = name_field.words().into_iter().map(names::expand_range);
        let mut names: Vec<_> =
            ranges.filter_map(|range| name_field.check(range)).flatten().collect();
        if let Some(twice) = names.iter().find(|name| !seen.insert((*name).clone())) {
            name_field.error(format!("host `{twice}` is defined twice"));
        } else if let Some(word) =
            names.iter().find(|n| crate::groups::KEYWORDS.contains(&n.as_str()))
        {
            name_field
                .error(format!("`{word}` has a meaning in host lists, and cannot name a host"));
        } else if seen.len() > names::MAX_RANGE {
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
        hosts
            .extend(names.into_iter().map(|name| HostConfig { name: name.into(), ..host.clone() }));
    }
    if hosts.is_empty() && seen.iter().eq(["default"]) {
        entries[0].error("`default` only gives values to other hosts; list at least one");
    }
    hosts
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
        host.tags = tags.words().into_iter().map(Name::from).collect();
        host.tags.iter().for_each(|tag| declare(&tags, tag, Resource::Tag, known));
    }
    for (name, amount) in section.get("resources").entries() {
        declare(&amount, name, Resource::PerHost, known);
        host.resources.insert(name.clone(), amount.number::<u32>().unwrap_or(0).into());
    }
    section.finish(&[]);
}
