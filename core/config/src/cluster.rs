//! Reads the `cluster` section: the cluster's own keys, and the resources that the site defines.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::{Ipv4Addr, SocketAddr},
    time::Duration,
};

use capstan_model::{Name, Requirement, TimeUnit, names, requirement::Attribute};

use crate::{HostConfig, groups::listed_users, hosts, reader::Field};

/// How many of the first hosts in the file may run a controller.
const CONTROLLER_CANDIDATES: usize = 3;

/// The cluster and its hosts.
#[derive(Debug, Clone, PartialEq)]
pub struct Cluster {
    /// The cluster's name.
    pub name: Name,
    /// The users and user groups that may reconfigure the cluster and control any job.
    pub administrators: Vec<Name>,
    /// The address on which the controller listens for other hosts, if it does.
    pub listen: Option<SocketAddr>,
    /// The address on which the controller serves metrics, if it does.
    pub metrics: Option<SocketAddr>,
    /// How long a host's certificate lasts if it is not renewed.
    pub certificate_lifetime: Duration,
    /// The URL of the PostgreSQL database, or `None` for SQLite. A controller takes the URL from
    /// its own copy of the file, not from the configuration in force.
    pub store: Option<String>,
    /// The site's tags and counted resources, whether declared under `resources` or on a host.
    pub resources: BTreeMap<Name, Resource>,
    /// The `description` of each declared resource that has one.
    pub descriptions: BTreeMap<Name, String>,
    /// The hosts, in the file's order.
    pub hosts: Vec<HostConfig>,
    /// An index of the hosts' names, so that resolving a short list does not visit every host.
    pub(crate) host_names: BTreeSet<Name>,
}

/// The kind of a resource that the site defines, and that a job's requirement may name.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Resource {
    /// A feature that a host either has or lacks.
    Tag,
    /// A counted resource of which each host has its own amount.
    PerHost,
    /// An amount that the whole cluster shares, such as a floating licence.
    Pool(u64),
}

impl Cluster {
    /// Finds a machine's entry by its exact name, or else by its name without the domain, in any
    /// letter case.
    pub fn host_of_machine(&self, machine: &str) -> Option<&HostConfig> {
        let short = |name: &str| name.split('.').next().unwrap_or(name).to_lowercase();
        let exact = self.hosts.iter().find(|host| *host.name == *machine);
        exact.or_else(|| self.hosts.iter().find(|host| short(&host.name) == short(machine)))
    }

    /// The hosts on which a controller may run, if the store is PostgreSQL.
    pub fn candidates(&self) -> impl Iterator<Item = &Name> {
        self.hosts.iter().take(CONTROLLER_CANDIDATES).map(|host| &host.name)
    }

    /// Checks that a requirement names only resources that exist, and does not reserve a tag.
    pub fn check_names(&self, requirement: &Requirement) -> Result<(), String> {
        for name in requirement.site_names() {
            if !self.resources.contains_key(name) {
                let built_in = Attribute::built_in_names().map(Name::from);
                let known = built_in.chain(self.resources.keys().cloned());
                let suggestion = names::did_you_mean(name, known);
                return Err(format!("no resource or tag is called `{name}`{suggestion}"));
            }
        }
        for name in requirement.site_reserved() {
            if self.resources[name] == Resource::Tag {
                return Err(format!(
                    "`{name}` is a tag, which select[] can ask for but not rusage[]"
                ));
            }
        }
        Ok(())
    }
}

pub(crate) fn read(field: &Field<'_>) -> Cluster {
    let mut section = field.section();
    let (mut resources, descriptions) = read_resources(&section.get("resources"));
    let hosts = hosts::read(&mut section, &mut resources);
    // Every feature is always on, so `enterprise` is validated and then ignored.
    section.get("enterprise").flag();
    let cluster = Cluster {
        name: section.get("name").text().unwrap_or("capstan").into(),
        administrators: listed_users(&section.get("administrators"), &BTreeMap::new()),
        listen: read_address(&section.get("listen")),
        metrics: read_address(&section.get("metrics")),
        certificate_lifetime: section
            .get("certificate_lifetime")
            .period(TimeUnit::Days)
            .unwrap_or(Duration::from_hours(365 * 24)),
        store: read_store_url(&section.get("store")),
        resources,
        descriptions,
        host_names: hosts.iter().map(|host| host.name.clone()).collect(),
        hosts,
    };
    section.finish(&["clients", "additional_ports", "allow_docker_run_change_user"]);
    cluster
}

fn read_store_url(field: &Field<'_>) -> Option<String> {
    let url = field.text()?;
    if !url.starts_with("postgres://") && !url.starts_with("postgresql://") {
        field.error("write postgres://USER@HOST/DATABASE, or leave it out for SQLite");
        return None;
    }
    Some(url.into())
}

/// Reads `address:port`, or a port alone, which stands for that port on every address.
fn read_address(field: &Field<'_>) -> Option<SocketAddr> {
    let text = field.text()?;
    if let Ok(address) = text.parse() {
        Some(address)
    } else if let Ok(port) = text.parse::<u16>() {
        Some((Ipv4Addr::UNSPECIFIED, port).into())
    } else {
        field.error(format!("`{text}` is not a port, or an IP address and port"));
        None
    }
}

/// Reads `cluster.resources`. Returns the kind of each resource, and the descriptions.
fn read_resources(field: &Field<'_>) -> (BTreeMap<Name, Resource>, BTreeMap<Name, String>) {
    let mut resources = BTreeMap::<Name, Resource>::new();
    let mut descriptions = BTreeMap::new();
    for item in field.items() {
        let mut section = item.section();
        let name = section.name("resource", |name| resources.contains_key(name));
        let description = section.get("description").phrase();
        let declared_type =
            section.get("type").choice(&[("tag", Resource::Tag), ("number", Resource::PerHost)]);
        let kind = match (declared_type, section.get("count").number::<u32>()) {
            (Some(Resource::Tag), Some(_)) => {
                item.error("a tag has no `count`");
                None
            }
            (_, Some(count)) => Some(Resource::Pool(count.into())),
            (_, None) => Some(declared_type.unwrap_or(Resource::Tag)),
        };
        if let Some(name) = name {
            if let Some(kind) = kind {
                declare_resource(&item, &name, kind, &mut resources);
            }
            if let Some(description) = description {
                descriptions.insert(name, description);
            }
        }
        section.finish(&[]);
    }
    (resources, descriptions)
}

/// Adds a resource to `resources`. Reports an error at `field` instead if the name is built in,
/// or if the file uses the name elsewhere for another kind of resource.
pub(crate) fn declare_resource(
    field: &Field<'_>,
    name: &str,
    kind: Resource,
    resources: &mut BTreeMap<Name, Resource>,
) {
    let name = match field.check(name.parse::<Attribute>()) {
        Some(Attribute::Site(name)) if !["hname", "type"].contains(&&*name) => name,
        Some(_) => {
            field.error(format!("`{name}` is a built-in resource; choose another name"));
            return;
        }
        None => return,
    };
    let first_kind = *resources.entry(name.clone()).or_insert(kind);
    if first_kind != kind {
        let meaning = match first_kind {
            Resource::Tag => "a tag",
            Resource::PerHost => "a counted resource",
            Resource::Pool(_) => "counted for the whole cluster",
        };
        field.error(format!("`{name}` is {meaning} elsewhere in the file"));
    }
}
