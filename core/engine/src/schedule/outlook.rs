//! Whether a preemptor would fit if some victims left, and without delaying a booked job.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use capstan_model::{Job, JobRef, Run, Timestamp};

use super::{
    Candidate, Placement,
    timeline::{POOL, end_of},
};
use crate::{
    Engine,
    policy::JobRow,
    state::{ActiveJob, Holding, HostId, HostResources, Queue, ResolvedRequest, Resources},
};

/// What a victim suffers. The numbers are the contract's.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum PreemptAction {
    Suspend = 0,
    Requeue = 1,
    Cancel = 2,
}

/// A part of what a job holds.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Part {
    Slots,
    BesideSlots,
    All,
}

/// Resources on some hosts, and perhaps in the pool.
type Spread = Vec<(HostId, Resources)>;

/// A running job that may be displaced.
pub(super) struct Victim {
    pub(super) row: JobRow,
    pub(super) run: Run,
    pub(super) tier: i32,
    pub(super) fate: PreemptAction,
    pub(super) grace: Duration,
    pub(super) usable_slots: u32,
    /// What a preemptor would gain now.
    pub(super) yields: Spread,
    /// What it has until it `ends`, if it is left alone.
    pub(super) holds: Spread,
    pub(super) ends: Timestamp,
}

impl Victim {
    fn holds_on(&self, place: HostId) -> impl Iterator<Item = &Resources> {
        self.holds.iter().filter(move |(id, _)| *id == place).map(|(_, amounts)| amounts)
    }
}

/// What is left of a host or the pool at the start of a booking, once the victims that end have gone.
fn room_at(
    books: &HostResources,
    id: HostId,
    (time, held): &(Timestamp, Resources),
    victims: &[&Victim],
) -> Resources {
    let mut held = held.clone();
    let gone = victims
        .iter()
        .filter(|victim| victim.fate != PreemptAction::Suspend && victim.ends > *time);
    gone.flat_map(|victim| victim.holds_on(id)).for_each(|amounts| held.subtract(amounts));
    books.total.left_by(&held)
}

/// The hosts that a preemptor may use, as they will be once those already leaving have left.
pub(super) struct PreemptionTrial {
    /// In the policy's order.
    pub(super) hosts: Vec<HostId>,
    /// For each of those, and the pool.
    held: BTreeMap<HostId, Resources>,
    /// The bookings that would begin while it ran.
    promises: BTreeMap<HostId, Vec<(Timestamp, Resources)>>,
}

fn release(held: &mut BTreeMap<HostId, Resources>, yields: &[(HostId, Resources)]) {
    for (id, amounts) in yields {
        held.get_mut(id).into_iter().for_each(|held| held.subtract(amounts));
    }
}

impl PreemptionTrial {
    pub(super) fn place_without(
        &self,
        engine: &Engine,
        demand: &ResolvedRequest,
        victims: &[&Victim],
    ) -> Option<Placement> {
        // The copy reads every usable host, however few of them the placement then needs.
        engine.hosts.count_evaluations(self.held.len());
        let mut held = self.held.clone();
        victims.iter().for_each(|victim| release(&mut held, &victim.yields));
        let room = |id: HostId| {
            let (books, promises) = (engine.books(id), self.promises[&id].iter());
            promises.fold(books.total.left_by(&held[&id]), |room, promise| {
                room.least(&room_at(books, id, promise, victims))
            })
        };
        room(POOL)
            .has_resources(&demand.pooled)
            .then(|| engine.place_counted(demand, self.hosts.iter().map(|id| (*id, room(*id)))))?
    }

    /// The fewest of the first choices that make room, less any that then prove unnecessary.
    pub(super) fn select_victims<'v>(
        &self,
        engine: &Engine,
        demand: &ResolvedRequest,
        choices: &[&'v Victim],
    ) -> Option<(Vec<&'v Victim>, Placement)> {
        let fits = |victims: &[&Victim]| self.place_without(engine, demand, victims);
        let counts: Vec<_> = (0..=choices.len()).collect();
        let mut victims = choices
            .get(..counts.partition_point(|count| fits(&choices[..*count]).is_none()))?
            .to_vec();
        let hosts: BTreeSet<_> = fits(&victims)?.into_iter().map(|(id, _)| id).collect();
        if demand.pooled.is_empty() {
            victims.retain(|victim| victim.yields.iter().any(|(id, _)| hosts.contains(id)));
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
    pub(super) fn yields(
        &self,
        job: &Job,
        run: &Run,
        part: Part,
        on: impl Fn(HostId) -> bool,
    ) -> Spread {
        let seats = run.seats.iter().filter_map(|seat| {
            let amounts = match part {
                Part::Slots => Resources::slots(seat.slots.into(), job.request.exclusive),
                Part::BesideSlots => Resources::beside_slots(seat),
                Part::All => Resources::seat(seat, job.request.exclusive),
            };
            Some((self.hosts.id(&seat.host).filter(|id| on(*id))?, amounts))
        });
        let has_pooled = part != Part::Slots && !run.pooled.is_empty();
        seats.chain(has_pooled.then(|| (POOL, Resources::pooled(&run.pooled)))).collect()
    }

    /// A preemptor minds the bookings of the jobs that it could not displace.
    fn promises_before(
        &self,
        candidate: &Candidate,
        id: HostId,
        now: Timestamp,
    ) -> Vec<(Timestamp, Resources)> {
        self.promises(id, |job| !self.may_displace(candidate, job), now)
    }

    /// Whether every booked job still has its room, though suspended victims end later by the preemptor's run.
    pub(super) fn keeps_promises(
        &self,
        candidate: &Candidate,
        victims: &[&Victim],
        seats: &Placement,
        now: Timestamp,
    ) -> bool {
        let (demand, suspended) = (
            &candidate.demand,
            victims.iter().filter(|victim| victim.fate == PreemptAction::Suspend),
        );
        let places: BTreeSet<_> =
            suspended.clone().flat_map(|victim| &victim.holds).map(|(id, _)| *id).collect();
        let keeps = |id: HostId, promise @ (time, _): &(Timestamp, Resources)| {
            let mut more = Resources::default();
            let is_late =
                |victim: &&&Victim| (victim.ends..end_of(demand, victim.ends)).contains(time);
            suspended
                .clone()
                .filter(is_late)
                .flat_map(|victim| victim.holds_on(id))
                .for_each(|held| more.add(held));
            if *time < end_of(demand, now) && !seats.is_empty() {
                let own = seats.iter().filter(|(host, _)| *host == id);
                own.for_each(|(_, seat)| {
                    more.add(&Resources::seat(seat, demand.request.exclusive))
                });
                (id == POOL).then(|| more.add(&Resources::pooled(&demand.pooled)));
            }
            room_at(self.books(id), id, promise, victims).holds(&more)
        };
        places.into_iter().all(|id| {
            self.promises_before(candidate, id, now).iter().all(|promise| keeps(id, promise))
        })
    }

    pub(super) fn outlook(&self, candidate: &Candidate, now: Timestamp) -> PreemptionTrial {
        let own = &self.queues[candidate.queue];
        // A preemptor keeps off hosts where a queue of its own tier could displace it in turn, or
        // two jobs that each span both queues' hosts would do so for ever.
        let is_rival = |queue: &&Queue| {
            queue.config.priority == own.config.priority
                && queue.config.preempts.contains(&own.config.name)
        };
        let rivals: Vec<_> = self.queues.iter().filter(is_rival).collect();
        let has_no_rival =
            |id: &HostId| rivals.iter().all(|rival| rival.owned.level(*id).is_none());
        let hosts: Vec<_> = self.usable_hosts(&candidate.demand).filter(has_no_rival).collect();
        self.hosts.count_evaluations(hosts.len());
        let places = || hosts.iter().copied().chain([POOL]);
        let promises = |id: HostId| {
            let mut promises = self.promises_before(candidate, id, now);
            promises.retain(|(time, _)| *time < end_of(&candidate.demand, now));
            (id, promises)
        };
        let promises = places().map(promises).collect();
        let mut held = places().map(|id| (id, self.books(id).held_up_to(Holding::Kept))).collect();

        let running = |job: &JobRef| {
            self.jobs.get(job).and_then(|ActiveJob { job, .. }| Some((job, job.run()?)))
        };
        let (is_owned, is_prey) =
            (|id| own.owned.level(id).is_some(), |job| self.may_displace(candidate, job));
        for (job, run) in self.leaving().filter_map(|job| running(&job)) {
            release(&mut held, &self.yields(job, run, Part::All, |_| true));
        }
        // Slots that are only owed to its prey, or kept for it, are its own to take.
        for queue in self.prey(candidate) {
            let parked =
                self.vacancies.parked.intersection(&queue.running).filter(|job| is_prey(**job));
            parked.filter_map(running).for_each(|(job, run)| {
                release(&mut held, &self.yields(job, run, Part::Slots, is_owned))
            });
            let reserved = queue
                .reservation
                .iter()
                .filter(|kept| is_prey(kept.job))
                .flat_map(|kept| &kept.held);
            release(
                &mut held,
                &reserved.filter(|(id, _)| is_owned(*id)).cloned().collect::<Vec<_>>(),
            );
        }
        PreemptionTrial { hosts, held, promises }
    }
}
