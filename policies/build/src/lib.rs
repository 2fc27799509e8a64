//! Builds policy crates into components, and keeps the committed ones in step with their sources.

mod component;
mod dist;

pub use component::build_component;
pub use dist::rebuild_dist;
