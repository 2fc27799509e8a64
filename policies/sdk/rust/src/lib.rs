//! Write a Capstan scheduling policy in Rust.
//!
//! Implement one or more of [`Priority`], [`FairShare`], [`Preemption`] and [`HostOrder`], and
//! export each with its macro. `wit/1.0.0/policy.wit` lists the columns and facts that each kind of policy can read.
//!
//! ```
//! use capstan_policy::{Column, Priority, Result, Row, Setup};
//!
//! struct WidestFirst {
//!     slots: Column,
//! }
//!
//! impl Priority for WidestFirst {
//!     fn configure(setup: &mut Setup) -> Result<Self> {
//!         Ok(Self { slots: setup.column("slots") })
//!     }
//!
//!     fn score(&self, job: Row<'_>) -> f64 {
//!         job[self.slots]
//!     }
//! }
//!
//! capstan_policy::export_priority!(WidestFirst);
//! ```
//!
//! A policy also compiles natively, where [`testing`] feeds it tables.

#[doc(hidden)]
pub mod bindings;
#[doc(hidden)]
pub mod export;
mod host;
mod kinds;
mod setup;
mod table;
pub mod testing;

pub use host::log;
pub use kinds::{FairShare, HostOrder, Keys, Preemption, Priority, Ranking, Term};
pub use setup::Setup;
pub use table::{Column, Fact, Row, Table};

/// A policy's error is a message for the administrator.
pub type Result<T> = std::result::Result<T, String>;
