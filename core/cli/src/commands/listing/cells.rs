//! This module formats the values that several listings show.

use capstan_api::v1::{SlotCounts, ThresholdInfo};
use capstan_cli_kit::output::or_dash;
use capstan_model::LoadIndex;

pub(super) fn all_slots(counts: Option<SlotCounts>) -> u64 {
    counts.map_or(0, |slots| {
        slots.pending + slots.running + slots.system_suspended + slots.user_suspended
    })
}

pub(super) fn count(counts: Option<SlotCounts>, which: fn(SlotCounts) -> u64) -> String {
    which(counts.unwrap_or_default()).to_string()
}

/// Formats a value of the named load index in that index's usual unit.
pub(crate) fn load_value(index: &str, value: f64) -> String {
    LoadIndex::from_name(index).map_or(value.to_string(), |index| index.show(value))
}

/// Formats load thresholds as cb.yaml writes them, with commas between them.
pub(super) fn thresholds(all: &[ThresholdInfo]) -> String {
    let bound = |threshold: &ThresholdInfo, bound: Option<f64>| {
        or_dash(bound.map(|value| load_value(&threshold.index, value)))
    };
    all.iter()
        .map(|it| format!("{} {}/{}", it.index, bound(it, it.schedule), bound(it, it.stop)))
        .collect::<Vec<_>>()
        .join(", ")
}

/// Formats each field that has a value as `NAME: value`.
pub(crate) fn fields<const N: usize>(all: [(&str, String); N]) -> impl Iterator<Item = String> {
    all.into_iter()
        .filter(|(_, value)| !value.is_empty())
        .map(|(name, value)| format!("{name}: {value}"))
}
