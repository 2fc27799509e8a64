//! The engine's indexes as text, so that tests can compare a live engine with a rebuilt one.

use std::{collections::BTreeMap, fmt::Debug};

/// Everything that an engine derives from its job records.
///
/// Keys use names and not internal numbers, so two engines with the same records have equal dumps.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct IndexDump {
    /// The value of each index entry.
    pub entries: BTreeMap<String, String>,
}

impl IndexDump {
    /// Adds an entry. A key that is added twice keeps both values, so that a duplicate shows.
    pub(crate) fn add(&mut self, key: String, value: impl Debug) {
        self.entries.entry(key).or_default().push_str(&format!("{value:?};"));
    }
}
