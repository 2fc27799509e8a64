//! Tests of the whole product, in one binary so that it is linked once.
//!
//! `scenarios` has the scheduling rules, in virtual time. `processes` runs the real executable.
//! `stores` holds SQLite and PostgreSQL to one behaviour. `frozen` holds the product to what was released.
#![allow(clippy::unwrap_used, reason = "a test fails by panicking")]

mod frozen;
mod harness;
mod parsers;
mod processes;
mod scenarios;
mod stores;
