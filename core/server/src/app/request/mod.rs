//! Resolves the text of a request (selectors, patterns, dependencies and lists of hosts) against the
//! cluster's state, within a budget. Nothing here changes a job.

mod budget;
mod dependency;
mod filter;
mod lookups;
mod names;
mod options;

use capstan_api::millis;
use capstan_config::{Config, HostSet};
use capstan_model::{Timestamp, names::split_list};

pub(super) use budget::{Budget, Item, SLOW_COMPARISON};
pub(super) use filter::Filter;
pub(super) use lookups::Lookups;
pub(crate) use names::JobNames;
use options::MAX_LIST_BYTES;
pub(super) use options::parse_options;

use crate::{
    error::{OperationError, Result},
    txn::View,
};

/// The highest real-time signal of Linux.
const MAX_SIGNAL: i32 = 64;

/// The hosts that a list of hosts, ranges and groups names.
pub(super) fn hosts_named(config: &Config, words: &[String]) -> Result<HostSet> {
    if words.iter().map(String::len).sum::<usize>() > MAX_LIST_BYTES {
        return Err(OperationError::invalid(format!(
            "the list of hosts is over {MAX_LIST_BYTES} bytes long"
        )));
    }
    let words: Vec<_> = words.iter().flat_map(|word| split_list(word)).collect();
    config.host_set(&words).map_err(OperationError::not_found)
}

pub(super) fn known_signal(number: i32) -> Result<i32> {
    if !(1..=MAX_SIGNAL).contains(&number) {
        return Err(OperationError::invalid(format!("there is no signal {number}")));
    }
    Ok(number)
}

/// The earliest end of a job that still counts as recent, by `general.keep_finished`.
pub(super) fn recent_since(view: &View) -> Timestamp {
    Timestamp(view.now().0.saturating_sub(millis(view.config().general.keep_finished)))
}
