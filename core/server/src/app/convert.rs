//! Converts the values that the listings of queues and of hosts share to their messages.

use capstan_api::v1;
use capstan_engine::SlotCounts;
use capstan_model::{Name, Threshold};

pub(super) fn strings<'a>(names: impl IntoIterator<Item = &'a Name>) -> Vec<String> {
    names.into_iter().map(ToString::to_string).collect()
}

pub(super) fn slot_counts(counts: SlotCounts, reserved: u64) -> Option<v1::SlotCounts> {
    let SlotCounts { pending, running, system_suspended, user_suspended, .. } = counts;
    Some(v1::SlotCounts { pending, running, system_suspended, user_suspended, reserved })
}

pub(super) fn thresholds(thresholds: &[Threshold]) -> Vec<v1::ThresholdInfo> {
    thresholds
        .iter()
        .map(|&Threshold { index, schedule, stop }| v1::ThresholdInfo {
            index: index.name().into(),
            schedule,
            stop,
        })
        .collect()
}
