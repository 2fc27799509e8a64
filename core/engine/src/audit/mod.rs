//! What the tests' checkers read from the engine: its reservations, each decision of a pass, and
//! its indexes. A controller uses none of this.
//!
//! Nothing here judges the engine. The checkers in `tests/scenarios/checks` do that, with rules of
//! their own.

mod decisions;
mod snapshot;

pub(crate) use decisions::Entry;
pub use decisions::{Decision, DecisionKind};
pub use snapshot::{Hold, HoldKind, Resources, Snapshot};

use crate::cluster::{Cluster, Transition};
pub use crate::dump::IndexDump;

/// The transitions that give a rebuilt cluster the nominations and slot reservations of a live one.
///
/// Those are decisions that are not stored. The rebuilt cluster is given the decisions, and works out
/// for itself what they add to each index.
pub(crate) fn unstored_decisions(live: &Cluster, rebuilt: &Cluster) -> Vec<Transition> {
    let mut transitions = Vec::new();
    for (job, placement) in live.preemption().nominations() {
        let request = rebuilt.resolve(&live.jobs()[job].job.request);
        transitions.push(Transition::Nominate { job, request, placement: placement.clone() });
    }
    for (id, queue) in live.queues().iter() {
        if let Some(reservation) = &queue.slot_reservation {
            transitions.push(Transition::ReserveSlots(id, reservation.clone()));
        }
    }
    // A nomination counts against its array's limit, which may hold back other elements.
    transitions.push(Transition::UpdateEligibility);
    transitions
}
