//! The records of store format 2, whose tables are in `migrations/`.
//!
//! Most records are JSON. The names of their fields and variants, their order, their units and their
//! defaults are the format, and never change, whatever the model comes to call them. A new field needs
//! a default, so that older records still load. `tests/stores/format-2.sql` pins the text.
//!
//! Every record of format 1 is a record of this format too.
//!
//! A record that is being written borrows its text and lists from the model, and a record that was
//! read hands them over, so neither direction copies them.

mod accounting;
mod configuration;
mod end;
mod hold;
mod host;
mod indices;
mod job;
mod payload;
mod request;
mod run;
mod shared;
mod spec;
mod usage;

use std::sync::Arc;

pub(crate) use accounting::Accounting;
pub(crate) use configuration::AppliedPolicy;
pub(crate) use host::{Hardware, switch_name, switch_named};
pub(crate) use job::JobRecord;
pub(crate) use payload::{DIFFERENCE_COLUMN, PAYLOAD_COLUMNS, Payload, join_list, split_list};
pub(crate) use shared::{Digest, Encoded, SharedParts, SharedSpec, Slot, Tail, digest, spec_text};
pub(crate) use usage::Usage;

/// The name of a user, host, queue, account or resource. Cloning a name shares its text.
type Name = Arc<str>;
/// A moment, in milliseconds since 1970-01-01 UTC.
type UnixMillis = u64;
/// An amount of memory or disk space.
type Bytes = u64;

/// Whether a field can be left out of its record. Leaving out defaults shrinks most records to a third.
fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}
