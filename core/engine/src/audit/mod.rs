//! What the tests' checkers read from the engine: its reservations, each decision of a pass, and
//! its indexes. A controller uses none of this.
//!
//! Nothing here judges the engine. The checkers in `tests/scenarios/checks` do that, with rules of
//! their own.

mod decisions;
mod indexes;
mod snapshot;

pub use decisions::{Decision, DecisionKind};
pub use indexes::IndexDump;
pub use snapshot::{Hold, HoldKind, Resources, Snapshot};
