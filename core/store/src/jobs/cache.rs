//! Remembers values that are costly to encode or to parse, within a bound on memory.

use std::{any::Any, collections::HashMap, hash::Hash};

const USUAL_MAX_BYTES: usize = 8 << 20;
/// What an entry counts for beside its text.
const ENTRY_BYTES: usize = 500;

/// A map to values of any type, which may lose its entries whenever another is added.
pub(super) struct Cache<K> {
    values: HashMap<K, Box<dyn Any + Send>>,
    bytes: usize,
    /// When the values stand for more text than this, they are all forgotten.
    max_bytes: usize,
}

impl<K> Default for Cache<K> {
    fn default() -> Self {
        Self { values: HashMap::new(), bytes: 0, max_bytes: USUAL_MAX_BYTES }
    }
}

impl<K: Hash + Eq> Cache<K> {
    pub(super) fn unbounded() -> Self {
        Self { max_bytes: usize::MAX, ..Self::default() }
    }

    pub(super) fn get<T: 'static>(&self, key: &K) -> Option<&T> {
        self.values.get(key)?.downcast_ref()
    }

    /// Remembers a value whose stored text has this many bytes.
    pub(super) fn insert(&mut self, key: K, value: impl Any + Send, bytes: usize) {
        if self.bytes > self.max_bytes {
            self.values.clear();
            self.bytes = 0;
        }
        self.bytes += ENTRY_BYTES + bytes;
        self.values.insert(key, Box::new(value));
    }

    pub(super) fn remove(&mut self, key: &K) {
        self.values.remove(key);
    }
}
