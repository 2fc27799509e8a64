//! Turns the text of `cb.yaml` into a validated [`Config`].
//!
//! Reading never stops at the first mistake: [`parse`] reports all that it finds, each with its line.

mod cluster;
mod difference;
mod general;
mod groups;
mod host_list;
mod hosts;
mod policies;
mod queues;
mod reader;
mod shares;
mod store;
#[cfg(test)]
mod tests;
mod yaml;

use std::{collections::BTreeMap, fmt};

use capstan_model::{Name, Owner};

pub use cluster::{Cluster, Resource};
pub use difference::{Difference, differences};
pub use general::{CgroupControls, Enforcement, General, PreemptType};
pub use groups::UserGroup;
pub use host_list::HostSet;
pub use hosts::{HostConfig, MaxSlots};
pub use policies::{Module, PolicyChoice};
pub use queues::{MemoryLimit, QueueConfig, RunLimit};
pub use shares::{ShareEntry, ShareHolder};
pub use store::{store_url, without_password};
pub use yaml::to_yaml;

use reader::{Field, Report};

/// The largest `cb.yaml` that is read.
pub const MAX_BYTES: usize = 16 << 20;

/// A cluster's whole configuration. Every name in it is defined, and ranges are expanded.
#[derive(Debug, Clone, PartialEq)]
pub struct Config {
    /// The `cluster` section.
    pub cluster: Cluster,
    /// The `general` section.
    pub general: General,
    /// The hosts of each host group.
    pub host_groups: BTreeMap<Name, HostSet>,
    /// The user groups.
    pub user_groups: BTreeMap<Name, UserGroup>,
    /// The queues, in the file's order.
    pub queues: Vec<QueueConfig>,
}

impl Config {
    /// The queue of this name.
    pub fn queue(&self, name: &str) -> Option<&QueueConfig> {
        self.queues.iter().find(|queue| *queue.name == *name)
    }

    /// Whether its queues' policies and shadows are all that could tell it from another.
    pub fn differs_only_in_policies(&self, other: &Self) -> bool {
        let mut same = self.clone();
        same.queues
            .iter_mut()
            .zip(&other.queues)
            .for_each(|(own, other)| own.policies = other.policies.clone());
        same == *other
    }

    /// Whether `name`, from a list of users, is this user or one of their groups.
    pub fn names_user(&self, name: &str, user: &Owner) -> bool {
        self.user_groups.get(name).map_or(*user.name == *name, |group| group.contains(user))
    }

    /// Whether the user may submit to the queue.
    pub fn admits(&self, queue: &QueueConfig, user: &Owner) -> bool {
        queue.users.is_empty() || queue.users.iter().any(|name| self.names_user(name, user))
    }

    /// The paths of the sites' own policy modules, as written, each once.
    pub fn module_files(&self) -> Vec<&str> {
        let modules = self.queues.iter().flat_map(|queue| {
            queue.policies.live.iter().chain(queue.policies.shadows.iter().flatten())
        });
        let mut paths: Vec<_> = modules.filter_map(|choice| choice.module.file()).collect();
        paths.sort_unstable();
        paths.dedup();
        paths
    }
}

/// Something wrong or doubtful in the file.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Diagnostic {
    /// Whether it stops the file from being used.
    pub is_error: bool,
    /// Its line, counted from 1, if it has one.
    pub line: Option<usize>,
    /// The key, the cause and, where it helps, the remedy.
    pub message: String,
    /// The keys and list positions that lead to it, as in `/queues/0/hosts`.
    pub pointer: String,
}

impl Diagnostic {
    fn error(line: Option<usize>, message: String) -> Self {
        Self { is_error: true, line, message, pointer: String::new() }
    }
}

impl fmt::Display for Diagnostic {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(line) = self.line {
            write!(f, "line {line}: ")?;
        }
        f.write_str(&capstan_model::names::printable(&self.message))
    }
}

/// Reads a file's bytes. Gives the configuration and its warnings, or else its errors and warnings.
pub fn parse(bytes: &[u8]) -> Result<(Config, Vec<Diagnostic>), Vec<Diagnostic>> {
    parse_finding(bytes, &|_| Ok(()))
}

/// Looks for a module, or says why it is not to be had.
pub type FindModule<'a> = &'a dyn Fn(&Module) -> Result<(), String>;

/// The same as [`parse`], where a module that cannot be found is one more error.
pub fn parse_finding(
    bytes: &[u8],
    find_module: FindModule<'_>,
) -> Result<(Config, Vec<Diagnostic>), Vec<Diagnostic>> {
    let doubts = |root: &yaml::Node| {
        let report = Report::default();
        read(&Field::root(root, &report));
        report.len()
    };
    let (document, earlier) = yaml::syntax::read(bytes, doubts);
    let Some(document) = document else { return Err(earlier) };
    let report = Report::new(find_module);
    let config = read(&Field::root(&document.root, &report));
    let diagnostics = report.finish(&document, earlier);
    if diagnostics.iter().any(|d| d.is_error) {
        Err(diagnostics)
    } else {
        Ok((config, diagnostics))
    }
}

/// A file's tree, for looking into one that may have mistakes.
fn document(bytes: &[u8]) -> Option<yaml::Document> {
    yaml::syntax::read(bytes, |_| 0).0
}

/// Sections are read in the order in which they refer to each other, whatever the file's order.
fn read(root: &Field<'_>) -> Config {
    let mut top = root.section();
    let cluster = cluster::read(&top.get("cluster"));
    let host_groups = groups::read_host_groups(&top.get("hostgroups"), &cluster);
    let user_groups = groups::read_user_groups(&top.get("usergroups"));
    let queue_list = top.get("queues");
    let mut queue_sections = queues::named_sections(&queue_list);
    let names: Vec<_> = queue_sections.iter().filter_map(|(name, _)| name.clone()).collect();
    let (general, default_policies) = general::read(&top.get("general"), &names);
    let mut config = Config { cluster, general, host_groups, user_groups, queues: Vec::new() };
    config.queues = queues::read(&mut queue_sections, &names, &config, &default_policies);
    top.finish(&["users", "limits", "apps", "power", "scale"]);
    config
}
