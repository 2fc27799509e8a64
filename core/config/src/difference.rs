//! Lists the settings in which two files differ, ignoring order, comments and the spelling of keys.

use std::{collections::BTreeMap, fmt};

use crate::{parse_unvalidated, reader::normalize_key, yaml::Node};

/// A setting that is added, changed or removed.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Difference {
    /// The keys that lead to the setting, joined by dots. A list entry is identified by its name.
    pub key: String,
    /// The value in the old file, or `None` if the setting is added.
    pub old: Option<String>,
    /// The value in the new file, or `None` if the setting is removed.
    pub new: Option<String>,
}

impl fmt::Display for Difference {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (&self.old, &self.new) {
            (Some(old), Some(new)) => write!(f, "~ {}: {old} -> {new}", self.key),
            (Some(old), None) => write!(f, "- {}: {old}", self.key),
            (None, new) => write!(f, "+ {}: {}", self.key, new.as_deref().unwrap_or_default()),
        }
    }
}

/// Lists the added and changed settings in the new file's order, and then the removed settings.
pub fn differences(old: &[u8], new: &[u8]) -> Vec<Difference> {
    let mut unmatched: BTreeMap<_, _> =
        settings(old).into_iter().map(|old| (old.path.normalized.clone(), old)).collect();
    let mut differences = Vec::new();
    for Setting { path, value } in settings(new) {
        let old = unmatched.remove(&path.normalized).map(|old| old.value);
        let new = Some(value);
        if old != new {
            differences.push(Difference { key: path.written, old, new });
        }
    }
    for Setting { path, value } in unmatched.into_values() {
        differences.push(Difference { key: path.written, old: Some(value), new: None });
    }
    differences
}

/// A leaf of a file's tree: a single value, or a list of single values joined by spaces.
struct Setting {
    path: KeyPath,
    value: String,
}

/// The keys that lead to a setting, joined by dots.
#[derive(Clone, Default)]
struct KeyPath {
    /// The form by which the settings of two files are matched.
    normalized: String,
    /// The form that is shown, with each key spelled as in the file.
    written: String,
}

impl KeyPath {
    fn join(&self, written: &str, normalized: &str) -> Self {
        let dot = if self.written.is_empty() { "" } else { "." };
        Self {
            normalized: format!("{}.{normalized}", self.normalized),
            written: format!("{}{dot}{written}", self.written),
        }
    }
}

fn settings(bytes: &[u8]) -> Vec<Setting> {
    let mut settings = Vec::new();
    if let Some(document) = parse_unvalidated(bytes) {
        flatten(&document.root, KeyPath::default(), &mut settings);
    }
    settings
}

/// Appends every setting at or beneath `node` to `settings`.
fn flatten(node: &Node, path: KeyPath, settings: &mut Vec<Setting>) {
    match node {
        Node::Empty => {}
        Node::Text(text) => settings.push(Setting { path, value: text.clone() }),
        Node::Map(entries) => {
            // A policy receives its params as they are written, so their spelling matters.
            let is_in_params = path.normalized.contains(".params");
            for (key, value) in entries {
                let normalized = if is_in_params { key.to_string() } else { normalize_key(key) };
                flatten(value, path.join(key, &normalized), settings);
            }
        }
        Node::List(items) if items.iter().all(|item| item.as_text().is_some()) => {
            let words: Vec<_> = items.iter().filter_map(Node::as_text).collect();
            settings.push(Setting { path, value: words.join(" ") });
        }
        Node::List(items) => {
            for (item, position) in items.iter().zip(1..) {
                let name = entry_name(item).map_or(position.to_string(), String::from);
                flatten(item, path.join(&name, &name), settings);
            }
        }
    }
}

/// The name of a list entry: the value of its `name` key, or its text if it is only a name.
fn entry_name(item: &Node) -> Option<&str> {
    let Node::Map(entries) = item else { return item.as_text() };
    let mut names = entries.iter().filter(|(key, _)| key.eq_ignore_ascii_case("name"));
    names.find_map(|(_, value)| value.as_text())
}

#[test]
fn only_what_is_said_differently_is_a_difference() {
    let old = b"general: {default_queue: a b, RootCanRun: yes}\nqueues: [{name: a, priority: 1}, {name: b}]";
    let new = b"# new\nqueues: [{name: c}, {name: a, priority: '2'}]\ngeneral: {root-can-run: yes, default_queue: [a, b]}";
    let lines: Vec<_> = differences(old, new).iter().map(ToString::to_string).collect();
    assert_eq!(lines, ["+ queues.c.name: c", "~ queues.a.priority: 1 -> 2", "- queues.b.name: b"]);
}
