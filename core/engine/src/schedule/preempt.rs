//! Making room for a job by displacing others.
//!
//! The configuration says who may be displaced, and the policy says in which order. Nobody is
//! touched until a placement has been found, and then only those without whom it would not fit.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use capstan_config::PreemptType;
use capstan_model::{Job, JobRef, Run, StopCause, Timestamp, accounting::PreemptMode};

use super::{Candidate, Placement, place};
use crate::{
    Engine,
    policy::{JobRow, Value, VictimColumn, job_value},
    state::{Amounts, Demand, Holding, HostId, Live, Queue},
};

/// What a victim suffers. The numbers are the contract's.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Fate {
    Suspend = 0,
    Requeue = 1,
    Cancel = 2,
}

/// What a job would give up.
#[derive(Default)]
struct Yield {
    seats: Vec<(HostId, Amounts)>,
    pooled: Amounts,
}

/// A running job that may be displaced.
pub(super) struct Victim {
    row: JobRow,
    run: Run,
    tier: i32,
    fate: Fate,
    grace: Duration,
    usable_slots: u32,
    yields: Yield,
}

/// The hosts that a preemptor may use, as they will be once those already leaving have left.
struct Outlook {
    /// In the policy's order.
    hosts: Vec<HostId>,
    booked: BTreeMap<HostId, Amounts>,
    pooled: Amounts,
}

impl Outlook {
    fn release(booked: &mut BTreeMap<HostId, Amounts>, pooled: &mut Amounts, yields: &Yield) {
        pooled.subtract(&yields.pooled);
        for (id, amounts) in &yields.seats {
            booked.get_mut(id).into_iter().for_each(|booked| booked.subtract(amounts));
        }
    }

    fn place_without(
        &self,
        engine: &Engine,
        demand: &Demand,
        victims: &[&Victim],
    ) -> Option<Placement> {
        let (mut booked, mut pooled) = (self.booked.clone(), self.pooled.clone());
        victims.iter().for_each(|victim| Self::release(&mut booked, &mut pooled, &victim.yields));
        let room = |id: &HostId| (*id, engine.hosts[*id].books.total.left_by(&booked[id]));
        let has_pooled = engine.hosts.pool.total.left_by(&pooled).has_resources(&demand.pooled);
        has_pooled.then(|| place(demand, self.hosts.iter().map(room)))?
    }

    /// The fewest of the first choices that make room, less any that then prove unnecessary.
    fn fewest<'v>(
        &self,
        engine: &Engine,
        demand: &Demand,
        choices: &[&'v Victim],
    ) -> Option<(Vec<&'v Victim>, Placement)> {
        let fits = |victims: &[&Victim]| self.place_without(engine, demand, victims);
        let counts: Vec<_> = (0..=choices.len()).collect();
        let mut victims = choices
            .get(..counts.partition_point(|count| fits(&choices[..*count]).is_none()))?
            .to_vec();
        let hosts: BTreeSet<_> = fits(&victims)?.into_iter().map(|(id, _)| id).collect();
        if demand.pooled.is_empty() {
            victims.retain(|victim| victim.yields.seats.iter().any(|(id, _)| hosts.contains(id)));
        }
        for nth in (0..victims.len()).rev() {
            let spared = victims.remove(nth);
            if fits(&victims).is_none() {
                victims.insert(nth, spared);
            }
        }
        fits(&victims).map(|seats| (victims, seats))
    }
}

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
        let victims = self.possible_victims(candidate, &outlook.hosts);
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
        let plan = outlook.fewest(self, demand, &[]).or_else(|| {
            let choices = self.order_victims(candidate, &victims, now);
            outlook.fewest(self, demand, &choices)
        });
        let Some((chosen, seats)) = plan else { return false };
        for Victim { row, fate, grace, .. } in chosen {
            self.steer(row.job, now, |run| match fate {
                Fate::Suspend => run.suspend(now, |why| why.by_job = Some(candidate.job)),
                Fate::Requeue => {
                    (run.stopping, run.grace) = (Some(StopCause::Preempted(candidate.job)), *grace)
                }
                Fate::Cancel => {
                    (run.stopping, run.grace) = (Some(StopCause::Displaced(candidate.job)), *grace)
                }
            });
            if *fate == Fate::Suspend {
                self.outbox.event(
                    row.job,
                    now,
                    format!("Suspended to make room for job {}", candidate.job),
                );
            }
        }
        self.claim(candidate.job, seats, now);
        true
    }

    fn goes_by_qos(&self) -> bool {
        self.config.general.preempt_type == PreemptType::Qos
    }

    /// Whether there are jobs that one of this class may displace.
    pub(super) fn preempts(&self, demand: &Demand) -> bool {
        let by_queue =
            || demand.queue.is_some_and(|queue| !self.queues[queue].config.preempts.is_empty());
        if self.goes_by_qos() { !demand.quota.qos.preempts.is_empty() } else { by_queue() }
    }

    /// The queues that may have such jobs.
    fn prey(&self, candidate: &Candidate) -> impl Iterator<Item = &Queue> {
        let names = &self.queues[candidate.queue].config.preempts;
        self.queues.iter().filter(|queue| self.goes_by_qos() || names.contains(&queue.config.name))
    }

    /// What a job would suffer at the candidate's hands and after how much grace, if it may be displaced.
    fn fate(
        &self,
        candidate: &Candidate,
        Live { job, demand, .. }: &Live,
    ) -> Option<(Fate, Duration)> {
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
            PreemptMode::Suspend => Fate::Suspend,
            PreemptMode::Requeue if may_requeue => Fate::Requeue,
            PreemptMode::Requeue | PreemptMode::Cancel => Fate::Cancel,
        };
        is_prey.then_some((fate, grace))
    }

    fn yields(&self, job: &Job, run: &Run, slots_only: bool, on: impl Fn(HostId) -> bool) -> Yield {
        let seats = run.seats.iter().filter_map(|seat| {
            let id = self.hosts.id(&seat.host).filter(|id| on(*id))?;
            let slots = Amounts::slots(seat.slots.into(), job.request.exclusive);
            Some((id, if slots_only { slots } else { Amounts::seat(seat, job.request.exclusive) }))
        });
        let pooled = if slots_only { Amounts::default() } else { Amounts::pooled(&run.pooled) };
        Yield { seats: seats.collect(), pooled }
    }

    fn outlook(&self, candidate: &Candidate, now: Timestamp) -> Outlook {
        let own = &self.queues[candidate.queue];
        // A preemptor keeps off hosts where a queue of its own tier could displace it in turn, or
        // two jobs that each span both queues' hosts would do so for ever.
        let is_rival = |queue: &&Queue| {
            queue.config.priority == own.config.priority
                && queue.config.preempts.contains(&own.config.name)
        };
        let rivals: Vec<_> = self.queues.iter().filter(is_rival).collect();
        let is_prey = |job: &JobRef| {
            self.jobs.get(job).is_some_and(|live| self.fate(candidate, live).is_some())
        };
        // Room that is promised to a job which it could not displace is not its to take.
        let is_unbooked = |id| {
            let mut bookings = self.plan.in_the_way(id, &candidate.demand, now);
            bookings.all(|booking| !booking.is_promised(now) || is_prey(&booking.job))
        };
        let is_usable = |id: &HostId| {
            is_unbooked(*id)
                && self.obstacle(&candidate.demand, *id).is_none()
                && rivals.iter().all(|rival| rival.owned.level(*id).is_none())
        };
        let hosts: Vec<_> = candidate.demand.hosts.ids().filter(is_usable).collect();
        let mut booked =
            hosts.iter().map(|id| (*id, self.hosts[*id].books.held_up_to(Holding::Kept))).collect();
        let mut pooled = self.hosts.pool.held_up_to(Holding::Kept);
        let mut release = |yields: Yield| Outlook::release(&mut booked, &mut pooled, &yields);

        let running =
            |job: &JobRef| self.jobs.get(job).and_then(|Live { job, .. }| Some((job, job.run()?)));
        let is_owned = |id| own.owned.level(id).is_some();
        for (job, run) in self.leaving().filter_map(|job| running(&job)) {
            release(self.yields(job, run, false, |_| true));
        }
        for queue in self.prey(candidate) {
            let parked = self
                .vacancies
                .parked
                .intersection(&queue.running)
                .filter(|job| is_prey(job))
                .filter_map(running);
            let parked = parked.filter(|(_, run)| run.suspension.by_job.is_some());
            parked.for_each(|(job, run)| release(self.yields(job, run, true, is_owned)));
            let reserved = queue
                .reservation
                .iter()
                .filter(|reservation| is_prey(&reservation.job))
                .flat_map(|reservation| &reservation.held);
            release(Yield {
                seats: reserved.filter(|(id, _)| is_owned(*id)).cloned().collect(),
                ..Yield::default()
            });
        }
        Outlook { hosts, booked, pooled }
    }

    pub(super) fn possible_victims(&self, candidate: &Candidate, hosts: &[HostId]) -> Vec<Victim> {
        let own = &self.queues[candidate.queue];
        let usable: BTreeSet<_> = hosts.iter().copied().collect();
        let victim = |tier: i32, live @ Live { job, demand, .. }: &Live| {
            let (fate, grace) = self.fate(candidate, live)?;
            let run =
                job.run().filter(|run| !run.is_draining() && run.suspension.by_job.is_none())?;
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
            ids.iter().any(is_in_reach).then(|| Victim {
                row: JobRow::new(job, demand.clone()),
                run: run.clone(),
                tier,
                fate,
                grace,
                usable_slots: seats.map(|(_, seat)| seat.slots).sum(),
                yields: self.yields(job, run, fate == Fate::Suspend, |_| true),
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
        let facts =
            self.facts(&self.queues[*queue].preemption.needs.facts, *queue, Some(&row), now);
        let decider =
            self.queues[*queue].preemption.gather(&facts, victims, |column, victim| match column {
                VictimColumn::Job(column) => job_value(column, &victim.row),
                VictimColumn::RunTime => Value::Number(victim.run.run_time(now).as_secs_f64()),
                VictimColumn::Tier => Value::Number(victim.tier.into()),
                VictimColumn::Action => Value::Number((victim.fate as u8).into()),
                VictimColumn::FirstHost => Value::Text(&victim.run.seats[0].host),
                VictimColumn::UsableSlots => Value::Number(victim.usable_slots.into()),
            });
        decider.decide(now).into_iter().flatten().map(|row| &victims[row as usize]).collect()
    }
}
