//! Making room for a job by displacing others.
//!
//! The configuration says who may be displaced, and the policy says in which order. Nobody is
//! touched until a placement has been found, and then only those without whom it would not fit.

use std::{collections::BTreeSet, time::Duration};

use capstan_config::PreemptType;
use capstan_model::{JobRef, StopCause, Timestamp, accounting::PreemptMode};

use super::{
    Candidate,
    outlook::{Part, PreemptAction, Victim},
};
use crate::{
    Engine,
    audit::DecisionKind,
    policy::{JobRow, Value, VictimColumn, job_value},
    state::{ActiveJob, HostId, Queue, ResolvedRequest},
};

impl Engine {
    /// Promises the job room that others hold, and has them leave. Says whether it did.
    pub(super) fn preempt(&mut self, candidate: &Candidate, now: Timestamp) -> bool {
        let demand = &*candidate.demand;
        if !self.preempts(demand)
            || self
                .prey(candidate)
                .all(|queue| queue.running.is_empty() && queue.reservation.is_none())
        {
            return false;
        }
        let mut outlook = self.outlook(candidate, now);
        let mut victims = self.possible_victims(candidate, &outlook.hosts, now);
        victims.retain(|victim| self.keeps_promises(candidate, &[victim], &Vec::new(), now));
        if outlook.place_without(self, demand, &victims.iter().collect::<Vec<_>>()).is_none() {
            return false;
        }
        let allowed = std::mem::take(&mut outlook.hosts);
        outlook.hosts = self.rank_hosts(candidate, &allowed, now);
        let unvetoed: BTreeSet<_> = outlook.hosts.iter().collect();
        self.waiting.set_vetoed(
            demand.class,
            allowed.into_iter().filter(|id| !unvetoed.contains(id)).collect(),
        );
        let plan = outlook.select_victims(self, demand, &[]).or_else(|| {
            let choices = self.order_victims(candidate, &victims, now);
            outlook.select_victims(self, demand, &choices)
        });
        let plan =
            plan.filter(|(chosen, seats)| self.keeps_promises(candidate, chosen, seats, now));
        let Some((chosen, seats)) = plan else { return false };
        self.carry_out(DecisionKind::Preempt, candidate.job, |engine| {
            engine.displace(&chosen, candidate.job, now);
            engine.claim(candidate.job, seats, now);
        });
        true
    }

    /// Suspends or stops each victim, as its fate says.
    fn displace(&mut self, victims: &[&Victim], preemptor: JobRef, now: Timestamp) {
        for Victim { row, fate, grace, .. } in victims {
            self.steer(row.job, now, |run| match fate {
                PreemptAction::Suspend => run.suspend(now, |why| why.by_job = Some(preemptor)),
                PreemptAction::Requeue => {
                    (run.stopping, run.grace) = (Some(StopCause::Preempted(preemptor)), *grace)
                }
                PreemptAction::Cancel => {
                    (run.stopping, run.grace) = (Some(StopCause::Displaced(preemptor)), *grace)
                }
            });
            if *fate == PreemptAction::Suspend {
                self.outbox.event(
                    row.job,
                    now,
                    capstan_model::JobEvent::SuspendedForJob(preemptor),
                );
            }
        }
    }

    fn goes_by_qos(&self) -> bool {
        self.config.general.preempt_type == PreemptType::Qos
    }

    /// Whether there are jobs that one of this class may displace.
    pub(super) fn preempts(&self, demand: &ResolvedRequest) -> bool {
        let by_queue =
            || demand.queue.is_some_and(|queue| !self.queues[queue].config.preempts.is_empty());
        if self.goes_by_qos() { !demand.quota.qos.preempts.is_empty() } else { by_queue() }
    }

    /// The queues that may have such jobs.
    pub(super) fn prey(&self, candidate: &Candidate) -> impl Iterator<Item = &Queue> {
        let names = &self.queues[candidate.queue].config.preempts;
        self.queues.iter().filter(|queue| self.goes_by_qos() || names.contains(&queue.config.name))
    }

    pub(super) fn may_displace(&self, candidate: &Candidate, job: JobRef) -> bool {
        self.jobs.get(&job).is_some_and(|live| self.fate(candidate, live).is_some())
    }

    /// What a job would suffer at the candidate's hands and after how much grace, if it may be displaced.
    fn fate(
        &self,
        candidate: &Candidate,
        ActiveJob { job, demand, .. }: &ActiveJob,
    ) -> Option<(PreemptAction, Duration)> {
        let (general, queue, qos) =
            (&self.config.general, &self.queues[demand.queue?].config, &demand.quota.qos);
        let (is_prey, mode, grace) = match self.goes_by_qos() {
            true => (
                candidate.demand.quota.qos.preempts.contains(&job.request.qos),
                qos.preempt_mode,
                qos.grace,
            ),
            false => (
                self.queues[candidate.queue].config.preempts.contains(&queue.name),
                queue.preempt_mode,
                queue.preempt_grace,
            ),
        };
        let may_requeue = job.spec.requeue.unwrap_or(general.job_requeue) && !job.spec.interactive;
        let fate = match mode.unwrap_or(general.preempt_mode) {
            PreemptMode::Off => return None,
            PreemptMode::Suspend => PreemptAction::Suspend,
            PreemptMode::Requeue if may_requeue => PreemptAction::Requeue,
            PreemptMode::Requeue | PreemptMode::Cancel => PreemptAction::Cancel,
        };
        is_prey.then_some((fate, grace))
    }

    pub(super) fn possible_victims(
        &self,
        candidate: &Candidate,
        hosts: &[HostId],
        now: Timestamp,
    ) -> Vec<Victim> {
        let own = &self.queues[candidate.queue];
        let usable: BTreeSet<_> = hosts.iter().copied().collect();
        let victim = |tier: i32, live @ ActiveJob { job, demand, .. }: &ActiveJob| {
            let (fate, grace) = self.fate(candidate, live)?;
            let run =
                job.run().filter(|run| !run.is_draining() && run.suspension.by_job.is_none())?;
            self.hosts.count_evaluations(run.seats.len());
            let ids = run
                .seats
                .iter()
                .map(|seat| self.hosts.id(&seat.host).filter(|id| self.hosts[*id].is_up()));
            let ids = ids.collect::<Option<Vec<_>>>()?;
            let holds_pooled =
                run.pooled.keys().any(|name| candidate.demand.pooled.contains_key(name));
            let is_in_reach = |id: &HostId| {
                own.owned.level(*id).is_some() && (holds_pooled || usable.contains(id))
            };
            let seats = ids.iter().zip(&run.seats).filter(|(id, _)| usable.contains(id));
            // One that is waiting for its turn has no slots to give.
            let part = match (fate, run.suspension.by_slice) {
                (PreemptAction::Suspend, true) => return None,
                (PreemptAction::Suspend, false) => Part::Slots,
                (_, true) => Part::BesideSlots,
                (_, false) => Part::All,
            };
            ids.iter().any(is_in_reach).then(|| Victim {
                row: JobRow::new(job, demand.clone()),
                run: run.clone(),
                tier,
                fate,
                grace,
                usable_slots: seats
                    .filter(|_| part != Part::BesideSlots)
                    .map(|(_, seat)| seat.slots)
                    .sum(),
                yields: self.yields(job, run, part, |_| true),
                holds: self.yields(job, run, Part::All, |_| true),
                ends: self.expected_end(job, now),
            })
        };
        let running = self
            .prey(candidate)
            .flat_map(|queue| queue.running.iter().map(|job| (queue.config.priority, job)));
        running.filter_map(|(tier, job)| victim(tier, self.jobs.get(job)?)).collect()
    }

    /// The policy's choices, the first first. After a fault there are none.
    pub(super) fn order_victims<'v>(
        &mut self,
        candidate: &Candidate,
        victims: &'v [Victim],
        now: Timestamp,
    ) -> Vec<&'v Victim> {
        let Candidate { job, queue, demand, .. } = candidate;
        let Some(live) = self.jobs.get(job).filter(|_| !victims.is_empty()) else {
            return Vec::new();
        };
        let row = JobRow::new(&live.job, demand.clone());
        let facts = self.facts(
            &self.queues[*queue].deciders.preemption.needs.facts,
            *queue,
            Some(&row),
            now,
        );
        let decider =
            self.queues[*queue].deciders.preemption.gather(&facts, victims, |column, victim| {
                match column {
                    VictimColumn::Job(column) => job_value(column, &victim.row),
                    VictimColumn::RunTime => Value::Number(victim.run.run_time(now).as_secs_f64()),
                    VictimColumn::Tier => Value::Number(victim.tier.into()),
                    VictimColumn::Action => Value::Number((victim.fate as u8).into()),
                    VictimColumn::FirstHost => Value::Text(&victim.run.seats[0].host),
                    VictimColumn::UsableSlots => Value::Number(victim.usable_slots.into()),
                }
            });
        decider.decide(now).into_iter().flatten().map(|row| &victims[row as usize]).collect()
    }
}
