//! This module declares options as data, for the commands whose options a script may give too. Clap
//! cannot parse these, because they include long names with one dash, such as `-gpu`.
//!
//! An option is one [`Opt`] row in a table of its dialect. The parser, `--help`, the man pages, the
//! completions and docs/options.md all come from those tables.

pub mod declaration;
mod opt;
mod syntax;
pub mod values;

pub use opt::{Effect, Opt, Status, TableCommand, Value, put};
pub use syntax::{HelpFooter, RawArgs, Style, Syntax};
