//! Turns each decision of the scheduler into transitions.

use std::sync::Arc;

use capstan_model::{JobRef, Timestamp};

use super::Engine;
use crate::{
    audit,
    cluster::{Location, Placement, ResolvedRequest, Transition},
    scheduler::{Decision, backfill::Precedence, handover, trial_runs},
};

impl Engine {
    fn carry_out(&mut self, decision: Decision, now: Timestamp) {
        match decision {
            Decision::Start { job, request, placement } => {
                self.end_trials_over_limits(job, &request, now);
                if trial_runs::are_in_the_way(&self.cluster, &request, &placement) {
                    return self.nominate(job, request, placement, now);
                }
                self.apply(Transition::Start { job, request, placement, shares_slots: false }, now);
            }
            Decision::Share { job, request, placement } => {
                self.end_trials_over_limits(job, &request, now);
                self.apply(Transition::Start { job, request, placement, shares_slots: true }, now);
            }
            Decision::Preempt { job, request, placement, victims } => {
                self.end_trials_over_limits(job, &request, now);
                for victim in victims {
                    self.apply(victim.preempted_by(job), now);
                }
                self.nominate(job, request, placement, now);
            }
            Decision::StartTrial { job, request, placement, length } => {
                self.apply(Transition::StartTrial { job, request, placement, length }, now);
            }
            Decision::KeepTrial { job, request } => {
                self.apply(Transition::KeepTrial { job, request }, now)
            }
            Decision::EndTrial(job) => {
                self.apply(Transition::EndTrial { job, in_favour_of: None }, now)
            }
            Decision::Backfill(reservation) => self.scheduler.reserve(&self.cluster, *reservation),
            Decision::ReserveSlots(queue, reservation) => {
                self.apply(Transition::ReserveSlots(queue, reservation), now);
            }
        }
    }

    /// Promises a job a placement that victims or trial runs have yet to leave.
    fn nominate(
        &mut self,
        job: JobRef,
        request: Arc<ResolvedRequest>,
        placement: Placement,
        now: Timestamp,
    ) {
        let holdings = Location::holdings(&request, &placement);
        self.apply(Transition::Nominate { job, request, placement }, now);
        for trial in
            trial_runs::displaced(&self.cluster, holdings.into_iter().map(|(location, _)| location))
        {
            self.apply(Transition::EndTrial { job: trial, in_favour_of: Some(job) }, now);
        }
        // Suspended victims give up their slots at once, so the job may start right away.
        self.apply_all(handover::check_nomination(&self.cluster, job), now);
    }

    fn end_trials_over_limits(&mut self, job: JobRef, request: &ResolvedRequest, now: Timestamp) {
        while let Some(trial) = trial_runs::over_limit(&self.cluster, request) {
            self.apply(Transition::EndTrial { job: trial, in_favour_of: Some(job) }, now);
        }
    }

    pub(super) fn carry_out_and_log(
        &mut self,
        decision: Decision,
        precedence: Precedence,
        now: Timestamp,
    ) {
        if self.decision_log.is_some()
            && let Some(entry) =
                audit::Entry::begin(&self.cluster, &self.scheduler, &decision, precedence)
        {
            self.carry_out(decision, now);
            let logged = entry.finish(&self.cluster, &self.scheduler);
            self.decision_log.get_or_insert_default().push(logged);
        } else {
            self.carry_out(decision, now);
        }
    }
}
