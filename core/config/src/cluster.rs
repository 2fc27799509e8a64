//! The `cluster` section: its own keys, and the site's resources.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::{Ipv4Addr, SocketAddr},
    time::Duration,
};

use capstan_model::{Name, Requirement, TimeUnit, names, requirement::Attribute};

use crate::{HostConfig, reader::Field};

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
    /// Their names, so that a short list of hosts is resolved without a look at every host.
    pub(crate) host_names: BTreeSet<Name>,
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
        for name in requirement.site_names() {
            if !self.resources.contains_key(name) {
                let built_in = Attribute::built_in_names().map(Name::from);
                let near =
                    names::did_you_mean(name, built_in.chain(self.resources.keys().cloned()));
                return Err(format!("no resource or tag is called `{name}`{near}"));
            }
        }
        match requirement.site_reserved().find(|name| self.resources[*name] == Resource::Tag) {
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
    let hosts = crate::hosts::read(&mut section, &mut resources);
    // Every feature is always on, so this is only checked.
    section.get("enterprise").flag();
    let cluster = Cluster {
        name: section.get("name").text().unwrap_or("capstan").into(),
        administrators: crate::groups::listed_users(
            &section.get("administrators"),
            &BTreeMap::new(),
        ),
        listen: listen(&section.get("listen")),
        metrics: listen(&section.get("metrics")),
        certificate_lifetime: section
            .get("certificate_lifetime")
            .period(TimeUnit::Days)
            .unwrap_or(Duration::from_hours(365 * 24)),
        store: store(&section.get("store")),
        resources,
        descriptions,
        host_names: hosts.iter().map(|host| host.name.clone()).collect(),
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

fn read_resources(field: &Field<'_>) -> (BTreeMap<Name, Resource>, BTreeMap<Name, String>) {
    let (mut resources, mut descriptions) = (BTreeMap::<Name, Resource>::new(), BTreeMap::new());
    for item in field.items() {
        let mut section = item.section();
        let name = section.name("resource", |name| resources.contains_key(name));
        descriptions.extend(name.clone().zip(section.get("description").phrase()));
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
pub(crate) fn declare(
    field: &Field<'_>,
    name: &str,
    kind: Resource,
    known: &mut BTreeMap<Name, Resource>,
) {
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
