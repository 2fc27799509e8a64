//! Tests the whole product. The tests are in one binary, so that the product is linked only once.
//!
//! `scenarios` tests the scheduling rules in virtual time. `processes` runs the real executable.
//! `parsers` feeds random text to the parsers. `stores` checks that SQLite and PostgreSQL behave
//! alike. `frozen` checks that whatever a release stored or offered still works. `architecture`
//! checks the directions of imports.
#![allow(clippy::unwrap_used, reason = "a test fails by panicking")]

mod architecture;
mod frozen;
mod harness;
mod parsers;
mod processes;
mod scenarios;
mod stores;
