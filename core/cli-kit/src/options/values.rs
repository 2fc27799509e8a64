//! This module reads the option values that are the same in every dialect.

use anyhow::{Context, Result};
use capstan_model::names;

use crate::draft::Draft;

/// Reads a count of at least 1. `of_what` names the things counted, for the error message.
pub fn count(text: &str, of_what: &str) -> Result<u32> {
    let number = text.trim().parse().ok().filter(|number| *number > 0);
    number.with_context(|| format!("`{text}` is not a number of {of_what}, from 1"))
}

/// Reads a signed adjustment of priority, such as a nice value.
pub fn adjustment(text: &str) -> Result<i32> {
    text.trim().parse().ok().with_context(|| format!("`{text}` is not a whole number in range"))
}

/// Sets a draft's queues from a list.
pub fn queues(draft: &mut Draft, text: &str) -> Result<()> {
    draft.options.queues = names::split_list(text).map(String::from).collect();
    Ok(())
}

/// Reads how many elements of an array may run at once.
pub fn array_limit(text: &str) -> Result<u32> {
    count(text, "elements that may run at once")
}
