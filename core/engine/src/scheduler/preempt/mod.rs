//! Preemption: makes way for a job by suspending or stopping others.
//!
//! The configuration says which jobs may be preempted, and the queue's policy says in which order.
//! No job is touched until a placement has been found, and then only the jobs without which the
//! preemptor would not fit. The preemptor is *nominated* for that placement, and
//! `scheduler/handover.rs` starts it when its victims have left.
//!
//! | File | Its job |
//! |---|---|
//! | this one | the steps of the search, in [`plan`] |
//! | `rules.rs` | who may preempt whom, and what happens to a victim |
//! | `victims.rs` | the possible victims, and the policy's order of them |
//! | `trial.rs` | whether the preemptor would fit without some victims, and a choice from which none can be spared |
//! | `reservations.rs` | whether preempting would delay a backfill reservation |

mod reservations;
mod rules;
mod trial;
mod victims;

use std::collections::BTreeSet;

use capstan_model::Timestamp;

use reservations::ReservationGuard;
pub(super) use rules::can_preempt;
use rules::preemptable_queues;
use trial::PreemptionTrial;
pub(super) use victims::{order_victims, possible_victims};

use super::{
    ChosenVictim, Decision, backfill::BackfillSchedule, candidate::Candidate,
    host_order::rank_hosts, pending::PendingJobs,
};
use crate::{cluster::Cluster, policy::Policies};

/// Looks for victims whose resources would let a job start.
pub(super) fn plan(
    cluster: &Cluster,
    policies: &mut Policies,
    pending: &mut PendingJobs,
    backfill: &BackfillSchedule,
    candidate: &Candidate,
    now: Timestamp,
) -> Option<Decision> {
    if !can_preempt(cluster, &candidate.request) {
        return None;
    }
    let has_nothing_to_take = preemptable_queues(cluster, candidate)
        .all(|queue| queue.running.is_empty() && queue.slot_reservation.is_none());
    if has_nothing_to_take {
        return None;
    }

    // 1. List the possible victims. If the job does not fit even without them all, no policy is asked.
    let guard = ReservationGuard::new(cluster, backfill, candidate, now);
    let mut trial = PreemptionTrial::new(cluster, candidate, &guard);
    let mut victims = possible_victims(cluster, candidate, trial.hosts(), now);
    victims.retain(|victim| guard.allows(&[victim], &Vec::new()));
    trial.place_without(&victims.iter().collect::<Vec<_>>())?;

    // 2. Have the host-order policy rank the hosts, and drop those that it vetoes.
    let ranked = rank_hosts(cluster, policies, candidate, trial.hosts(), now);
    let mut vetoed: BTreeSet<_> = trial.hosts().iter().copied().collect();
    for id in &ranked {
        vetoed.remove(id);
    }
    pending.set_vetoed(candidate.request.class, vetoed);
    trial.set_hosts(ranked);

    // 3. Choose the victims. None is needed if jobs that are already leaving free enough.
    let (chosen, placement) = match trial.select_victims(&[]) {
        Some(found) => found,
        None => {
            trial.select_victims(&order_victims(cluster, policies, candidate, &victims, now))?
        }
    };

    // 4. Check that the victims and the preemptor together delay no reservation.
    if !guard.allows(&chosen, &placement) {
        return None;
    }
    let victims = chosen.into_iter().map(|victim| ChosenVictim {
        job: victim.row.job,
        action: victim.action,
        grace: victim.grace,
    });
    Some(Decision::Preempt { job: candidate.job, placement, victims: victims.collect() })
}
