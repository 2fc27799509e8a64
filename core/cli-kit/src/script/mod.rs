//! This module reads job scripts, applies their directives to a draft, and reports the mistakes in
//! them.

mod directives;
mod findings;
mod line_ends;
mod source;

pub use directives::apply_directives;
pub use findings::{check_directives, locate_refusal};
pub use source::Script;
