//! Turns the text of `cb.yaml` into a validated [`Config`].
//!
//! Reading never stops at the first mistake: [`parse`] reports every mistake, each with its line.
//! The `yaml` module turns the text into an untyped tree, `reader` gives typed access to that tree
//! and collects the mistakes, and each section of the file has a module that reads it.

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

/// The size of the largest `cb.yaml` that Capstan reads.
pub const MAX_BYTES: usize = 16 << 20;

/// A cluster's whole configuration. Every name that it uses is defined, and ranges are expanded.
#[derive(Debug, Clone, PartialEq)]
pub struct Config {
    /// The `cluster` section.
    pub cluster: Cluster,
    /// The `general` section.
    pub general: General,
    /// The hosts of each host group.
    pub host_groups: BTreeMap<Name, HostSet>,
    /// The user groups, by name.
    pub user_groups: BTreeMap<Name, UserGroup>,
    /// The queues, in the file's order.
    pub queues: Vec<QueueConfig>,
}

impl Config {
    /// Looks up a queue by name.
    pub fn queue(&self, name: &str) -> Option<&QueueConfig> {
        self.queues.iter().find(|queue| *queue.name == *name)
    }

    /// Whether `name`, an entry in a list of users, is this user or a group that the user is in.
    pub fn names_user(&self, name: &str, user: &Owner) -> bool {
        match self.user_groups.get(name) {
            Some(group) => group.contains(user),
            None => *user.name == *name,
        }
    }

    /// Whether the user may submit to the queue.
    pub fn admits(&self, queue: &QueueConfig, user: &Owner) -> bool {
        queue.users.is_empty() || queue.users.iter().any(|name| self.names_user(name, user))
    }

    /// Resolves a list of hosts, ranges, groups, `all`, `others`, `none`, `~name` and `name+N`.
    pub fn host_set(&self, words: &[&str]) -> Result<HostSet, String> {
        self.host_set_counting(words, &mut 0)
    }

    /// Resolves a list as [`Self::host_set`] does, and adds the number of names that it visited to
    /// `work`, even if the list is wrong. A caller uses the count to limit what a request may cost.
    pub fn host_set_counting(&self, words: &[&str], work: &mut usize) -> Result<HostSet, String> {
        host_list::resolve(words, &self.cluster, &self.host_groups, 1, work)
            .map_err(|mut bad_words| bad_words.remove(0).message)
    }

    /// The paths of the site's own policy modules, as the file writes them, without duplicates.
    pub fn module_files(&self) -> Vec<&str> {
        let choices = self.queues.iter().flat_map(|queue| queue.policies.live_and_shadows());
        let mut paths: Vec<_> = choices.filter_map(|choice| choice.module.file()).collect();
        paths.sort_unstable();
        paths.dedup();
        paths
    }
}

/// An error or a warning about the file.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Diagnostic {
    /// True for an error, which stops the file from being used, and false for a warning.
    pub is_error: bool,
    /// The line of the mistake, counted from 1, if the mistake has a line.
    pub line: Option<usize>,
    /// The key, the cause and, where it helps, the remedy.
    pub message: String,
    /// The keys and list positions that lead to the mistake, as in `/queues/0/hosts`.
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

/// Parses a file. Returns the configuration and its warnings, or else all errors and warnings.
pub fn parse(bytes: &[u8]) -> Result<(Config, Vec<Diagnostic>), Vec<Diagnostic>> {
    parse_checking_modules(bytes, &|_| Ok(()))
}

/// A function that checks that a policy module exists, and otherwise says why it is unavailable.
pub type FindModule<'a> = &'a dyn Fn(&Module) -> Result<(), String>;

/// Parses a file as [`parse`] does, and also reports each module that `find_module` cannot find.
pub fn parse_checking_modules(
    bytes: &[u8],
    find_module: FindModule<'_>,
) -> Result<(Config, Vec<Diagnostic>), Vec<Diagnostic>> {
    let (document, syntax_errors) = yaml::syntax::read(bytes, count_diagnostics);
    let Some(document) = document else { return Err(syntax_errors) };
    let report = Report::new(find_module);
    let config = read(&Field::root(&document.root, &report));
    let diagnostics = report.finish(&document, syntax_errors);
    if diagnostics.iter().any(|diagnostic| diagnostic.is_error) {
        Err(diagnostics)
    } else {
        Ok((config, diagnostics))
    }
}

/// Counts the errors and warnings that reading this tree as a configuration would give.
fn count_diagnostics(root: &yaml::Node) -> usize {
    let report = Report::default();
    read(&Field::root(root, &report));
    report.len()
}

/// Parses a file's YAML without validating it, for callers that look into a file with mistakes.
fn parse_unvalidated(bytes: &[u8]) -> Option<yaml::Document> {
    let (document, _syntax_errors) = yaml::syntax::read(bytes, |_| 0);
    document
}

/// Reads each section after the sections that it refers to, whatever their order in the file.
fn read(root: &Field<'_>) -> Config {
    let mut top = root.section();
    let cluster = cluster::read(&top.get("cluster"));
    let host_groups = groups::read_host_groups(&top.get("hostgroups"), &cluster);
    let user_groups = groups::read_user_groups(&top.get("usergroups"));
    let queue_entries = queues::entries(&top.get("queues"));
    let queue_names: Vec<_> = queue_entries.iter().filter_map(|entry| entry.name.clone()).collect();
    let (general, default_policies) = general::read(&top.get("general"), &queue_names);
    let mut config = Config { cluster, general, host_groups, user_groups, queues: Vec::new() };
    config.queues = queues::read(queue_entries, &queue_names, &config, &default_policies);
    top.finish(&["users", "limits", "apps", "power", "scale"]);
    config
}
