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

use std::time::Duration;

pub use crate::dump::IndexDump;
use crate::{
    cluster::{Cluster, SlotReservation, Transition},
    ids::HostId,
};

/// The transitions that give a rebuilt cluster the nominations and slot reservations of a live one.
///
/// Those are decisions that are not stored. The rebuilt cluster is given the decisions, and works out
/// for itself what they add to each index.
pub(crate) fn unstored_decisions(live: &Cluster, rebuilt: &Cluster) -> Vec<Transition> {
    // A host keeps its id over a reconfig, and a rebuild numbers the hosts afresh.
    let renumbered = |id: HostId| rebuilt.hosts().id(live.hosts()[id].name());
    let mut transitions = Vec::new();
    for (job, placement) in live.preemption().nominations() {
        let request = rebuilt.resolve(&live.jobs().at(job).job.request);
        let placement = placement
            .iter()
            .filter_map(|(id, held)| Some((renumbered(*id)?, held.clone())))
            .collect();
        transitions.push(Transition::Nominate { job, request, placement });
    }
    for (id, queue) in live.queues().iter() {
        if let Some(reservation) = &queue.slot_reservation {
            let held = reservation
                .held
                .iter()
                .filter_map(|(id, held)| Some((renumbered(*id)?, held.clone())))
                .collect();
            transitions.push(Transition::ReserveSlots(
                id,
                SlotReservation { held, ..reservation.clone() },
            ));
        }
    }
    // The rebuilt cluster learnt which hosts are silent only after it had loaded its trial runs.
    transitions.push(Transition::CountSilence(Duration::ZERO));
    // A nomination counts against its array's limit, which may hold back other elements.
    transitions.push(Transition::UpdateEligibility);
    transitions
}
