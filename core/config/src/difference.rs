//! What two files say differently. Order, comments and the spelling of keys make no difference.

use std::fmt;

use crate::{reader::bare_key, yaml::Node};

/// One setting that is added, changed or removed.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Difference {
    /// Its keys, with dots between them. An entry of a list goes by its name.
    pub key: String,
    /// What it was.
    pub old: Option<String>,
    /// What it is to be.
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

/// Each setting's key as it is compared, its key as it is written, and its value.
type Settings = Vec<(String, String, String)>;

fn name_of(item: &Node) -> Option<&str> {
    let Node::Map(entries) = item else { return None };
    entries.iter().find_map(|(key, value)| match value {
        Node::Text(name) if key.eq_ignore_ascii_case("name") => Some(name.as_str()),
        _ => None,
    })
}

fn flatten(node: &Node, [compared, written]: [&str; 2], settings: &mut Settings) {
    let mut descend = |node: &Node, own: &str, bare: &str| {
        let dot = if written.is_empty() { "" } else { "." };
        flatten(node, [&format!("{compared}.{bare}"), &format!("{written}{dot}{own}")], settings);
    };
    let text = |item: &Node| if let Node::Text(text) = item { Some(text.clone()) } else { None };
    match node {
        Node::Empty => {}
        // A policy's params are its own affair, down to their letter case.
        Node::Map(entries) if compared.contains(".params") => {
            entries.iter().for_each(|(key, value)| descend(value, key, key))
        }
        Node::Map(entries) => {
            entries.iter().for_each(|(key, value)| descend(value, key, &bare_key(key)))
        }
        Node::List(items) if items.iter().any(|item| text(item).is_none()) => {
            for (item, nth) in items.iter().zip(1..) {
                let name =
                    name_of(item).map(String::from).or(text(item)).unwrap_or(nth.to_string());
                descend(item, &name, &name);
            }
        }
        Node::List(items) => {
            let words: Vec<_> = items.iter().filter_map(text).collect();
            settings.push((compared.into(), written.into(), words.join(" ")));
        }
        Node::Text(text) => settings.push((compared.into(), written.into(), text.clone())),
    }
}

/// The settings that differ between two files, those of the new one first and in its order.
pub fn differences(old: &[u8], new: &[u8]) -> Vec<Difference> {
    let [old, new] = [old, new].map(|bytes| {
        let mut settings = Settings::new();
        crate::document(bytes)
            .iter()
            .for_each(|document| flatten(&document.root, ["", ""], &mut settings));
        settings
    });
    let mut gone: std::collections::BTreeMap<_, _> =
        old.into_iter().map(|(compared, key, value)| (compared, (key, value))).collect();
    let mut found: Vec<_> = new
        .into_iter()
        .map(|(compared, key, value)| Difference {
            key,
            old: gone.remove(&compared).map(|(_, value)| value),
            new: Some(value),
        })
        .collect();
    found.retain(|setting| setting.old != setting.new);
    found.extend(gone.into_values().map(|(key, value)| Difference {
        key,
        old: Some(value),
        new: None,
    }));
    found
}

#[test]
fn only_what_is_said_differently_is_a_difference() {
    let old = b"general: {default_queue: a b, RootCanRun: yes}\nqueues: [{name: a, priority: 1}, {name: b}]";
    let new = b"# new\nqueues: [{name: c}, {name: a, priority: '2'}]\ngeneral: {root-can-run: yes, default_queue: [a, b]}";
    let lines: Vec<_> = differences(old, new).iter().map(ToString::to_string).collect();
    assert_eq!(lines, ["+ queues.c.name: c", "~ queues.a.priority: 1 -> 2", "- queues.b.name: b"]);
}
