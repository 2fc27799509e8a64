//! Makes policy projects and builds them into components, and keeps the committed components in
//! step with their sources.

mod dist;
mod project;
mod rust;
mod tools;

pub use dist::rebuild_dist;
pub use project::{Language, build, scaffold, scaffold_example};
