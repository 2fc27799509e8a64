//! This module builds the cb.yaml, and remembers the slurm.conf item that each part of it comes
//! from.

use std::time::Duration;

use capstan_model::format_duration;
use serde_json::{Map, Value};

use super::items::Item;

/// A map in cb.yaml.
#[derive(Default)]
pub(super) struct Section<'a> {
    pub(super) values: Map<String, Value>,
    /// The items that this section was made from, each with a JSON pointer to its part, such as
    /// `/queues/0`.
    origins: Vec<(String, Item<'a>)>,
}

pub(super) fn span(seconds: u64) -> String {
    format_duration(Duration::from_secs(seconds))
}

impl<'a> Section<'a> {
    /// Starts a named entry of a list. `origin` is the item that defines the entry.
    pub(super) fn named(name: &str, origin: &Item<'a>) -> Self {
        let values = Map::from_iter([("name".into(), name.into())]);
        Self { values, origins: vec![(String::new(), origin.clone())] }
    }

    pub(super) fn put(&mut self, key: &str, value: impl Into<Value>) {
        self.values.insert(key.into(), value.into());
    }

    pub(super) fn set(&mut self, key: &str, value: Option<impl Into<Value>>) {
        self.values.extend(value.map(|value| (key.into(), value.into())));
    }

    /// Sets a key to the value that `read` makes of an item. The item is blamed if cb.yaml refuses
    /// that value.
    pub(super) fn set_from<V: Into<Value>>(
        &mut self,
        key: &str,
        item: Option<Item<'a>>,
        read: impl FnOnce(&Item<'a>) -> Option<V>,
    ) {
        self.set(key, item.as_ref().and_then(read));
        self.origins.extend(item.map(|item| (format!("/{key}"), item)));
    }

    fn adopt(&mut self, at: &str, inner: Self) -> Value {
        let moved = |(pointer, item)| (format!("/{at}{pointer}"), item);
        self.origins.extend(inner.origins.into_iter().map(moved));
        inner.values.into()
    }

    pub(super) fn nest(&mut self, key: &str, inner: Self) {
        let value = self.adopt(key, inner);
        self.put(key, value);
    }

    /// Sets a list, unless it is empty.
    pub(super) fn list(&mut self, key: &str, entries: impl IntoIterator<Item = Self>) {
        let adopt = |(nth, entry)| self.adopt(&format!("{key}/{nth}"), entry);
        let values: Vec<_> = entries.into_iter().enumerate().map(adopt).collect();
        self.set(key, (!values.is_empty()).then_some(values));
    }

    /// Finds the item that the part at `pointer` comes from, or else the item of the nearest part
    /// that encloses it.
    pub(super) fn origin(&self, pointer: &str) -> Option<&Item<'a>> {
        let holds = |(own, _): &&(String, Item<'a>)| {
            pointer.strip_prefix(own).is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
        };
        self.origins.iter().filter(holds).max_by_key(|(own, _)| own.len()).map(|(_, item)| item)
    }
}
