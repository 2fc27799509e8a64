//! Why a job is not running. Nothing is kept for this: a reason is worked out when it is asked for.

mod reason;

use std::collections::BTreeMap;

use capstan_model::{
    Gpus, Hold, Job, JobRef, Name, Phase, Timestamp,
    requirement::{Attribute, HostValues, Span},
};

pub use reason::Reason;

use crate::{
    Engine,
    schedule::{HostFilterReason, Shortage, SlotLimit, describe, most_slots, seat},
    state::{ActiveJob, GpuDemand, Holding, HostId, IneligibleReason, ResolvedRequest},
};

/// How many hosts or jobs a reason names before it only counts them.
const NAMED: usize = 3;

impl Engine {
    /// The reason of a job that is not in its queue's order. All that are have their class's.
    pub(crate) fn own_reason(
        &self,
        ActiveJob { job, demand, .. }: &ActiveJob,
        now: Timestamp,
    ) -> Option<Reason> {
        Some(match (&job.phase, &demand.problem) {
            (Phase::Held, _) => Reason::Held(job.spec.hold.clone()),
            (Phase::Running(_) | Phase::Ended(_), _) => {
                Reason::Interrupted(self.interruption(job)?)
            }
            (Phase::Waiting, Some(problem)) => Reason::Impossible(problem.clone()),
            _ if self.vacancies.claim(job.reference).is_some() => {
                Reason::Leavers(self.leavers(job.reference).collect())
            }
            _ => match self.gates.shut(job, now)? {
                IneligibleReason::Begin(begin) => {
                    Reason::Begin(std::time::Duration::from_secs(begin.since(now).as_secs() + 1))
                }
                IneligibleReason::Dependency { is_lost } => {
                    Reason::Dependency(job.spec.after.as_ref()?.to_string(), is_lost)
                }
                IneligibleReason::ArrayLimit(limit) => Reason::ArrayLimit(limit),
            },
        })
    }

    /// A host of the job's that it has not left, and that has gone silent.
    pub(crate) fn silent_host<'j>(&self, job: &'j Job) -> Option<&'j Name> {
        let hosts = job.run()?.seats.iter().filter(|seat| !seat.vacated).map(|seat| &seat.host);
        hosts.into_iter().find(|name| self.hosts.named(name).is_some_and(|host| host.is_silent()))
    }

    fn interruption(&self, job: &Job) -> Option<String> {
        let run = job.run()?;
        Some(match (self.silent_host(job), &run.stopping, run.suspension.by_job) {
            (Some(host), ..) => format!("Its host {host} has gone silent"),
            (_, Some(cause), _) => format!("{cause}; waiting for its processes to end"),
            _ if run.suspension.by_user => match job.spec.hold.as_deref() {
                Some(Hold::Administrator { name, .. }) => {
                    format!("Suspended by {name}, until an administrator resumes it")
                }
                _ => "Suspended until cresume resumes it".into(),
            },
            (.., Some(preemptor)) => format!("Suspended to make room for job {preemptor}"),
            _ if run.suspension.by_slice => "Waiting for its turn in slots that it shares".into(),
            _ if run.suspension.by_load => {
                "Suspended while its host's load is past a threshold".into()
            }
            _ => return None,
        })
    }

    pub(crate) fn class_reason(
        &self,
        demand: &ResolvedRequest,
        names_hosts: bool,
        now: Timestamp,
    ) -> Option<Reason> {
        let (queue, pool) = (&self.queues[demand.queue?], self.hosts.pool.free());
        let short_pool = demand.pooled.iter().find(|(name, needed)| **needed > pool.resource(name));
        Some(if let Some(comment) = &queue.inactive {
            Reason::QueueInactive(queue.config.name.clone(), comment.clone())
        } else if let Some(reason) = self.slot_limit_reason(demand) {
            reason
        } else if let Some(limits) = describe(self.breaches(demand)) {
            Reason::Limit(limits)
        } else if let Some(why) = self.impossibility(demand) {
            Reason::Impossible(why)
        } else if let Some((name, needed)) = short_pool {
            Reason::Pool(name.clone(), *needed, pool.resource(name))
        } else if let Some(job) =
            self.booked_on(demand, None, now).filter(|_| !self.pool_allows(demand, now))
        {
            Reason::PoolBooked(job)
        } else if names_hosts {
            self.no_room(demand, now)
        } else {
            Reason::Crowded(demand.request.slots, self.hosts.open_slots())
        })
    }

    pub(crate) fn slot_limit_reason(&self, demand: &ResolvedRequest) -> Option<Reason> {
        let SlotLimit { level, name, most, held } = self.slot_limit(&demand.request)?;
        Some(Reason::SlotLimit {
            of: format!("{level} {name}"),
            most,
            held,
            needed: demand.request.slots,
        })
    }

    pub(crate) fn no_room(&self, demand: &ResolvedRequest, now: Timestamp) -> Reason {
        let reservation = demand.queue.and_then(|queue| self.queues[queue].reservation.as_ref());
        let own = reservation.filter(|reservation| reservation.class == demand.class);
        let own = own.map_or(&[][..], |reservation| &reservation.held);
        let (mut usable, mut hosts) = (0, BTreeMap::<_, Vec<_>>::new());
        for id in demand.hosts.ids() {
            let books = &self.hosts[id].books;
            let mut booked = books.held_up_to(Holding::Kept);
            own.iter().filter(|(host, _)| *host == id).for_each(|(_, kept)| booked.subtract(kept));
            let is_another = |job: &JobRef| {
                self.jobs.get(job).is_some_and(|live| live.demand.class != demand.class)
            };
            let unless_booked =
                |slots| match self.booked_on(demand, Some(id), now).filter(is_another) {
                    Some(job) => self
                        .offer(demand, id, &self.room_now(demand, id, now))
                        .map_err(|_| format!("booked for job {job} before it would end")),
                    None => Ok(slots),
                };
            match self.offer(demand, id, &books.total.left_by(&booked)).and_then(unless_booked) {
                Ok(slots) => usable += u64::from(slots),
                Err(cause) => hosts.entry(cause).or_default().push(self.with_readings(demand, id)),
            }
        }
        for avoided in &demand.request.avoided_hosts {
            hosts.entry("could not start it".into()).or_default().push(avoided.to_string());
        }
        let reserved = own.iter().map(|(_, kept)| kept.slots).sum();
        Reason::NoRoom { needed: demand.request.slots, usable, reserved, hosts }
    }

    /// A host's name, and the present values that keep the job off it, if any do.
    fn with_readings(&self, demand: &ResolvedRequest, id: HostId) -> String {
        let mut read: Vec<_> = match self.obstacle(demand, id) {
            Some(HostFilterReason::Load(index, _)) => vec![Attribute::Load(index)],
            Some(HostFilterReason::NotSelected(nth)) => {
                demand.requirement.select[nth].attributes().into_iter().cloned().collect()
            }
            _ => Vec::new(),
        };
        read.sort();
        read.dedup();
        let reading = |attribute: &Attribute| {
            let value = self.survey(id).number(attribute)?;
            Some(format!(
                " {attribute}={}",
                if let Attribute::Load(index) = attribute {
                    index.show(value)
                } else {
                    value.to_string()
                }
            ))
        };
        format!("{}{}", self.hosts[id].name(), read.iter().filter_map(reading).collect::<String>())
    }

    /// The slots that one host could give, or why it can give none.
    fn offer(
        &self,
        demand: &ResolvedRequest,
        id: HostId,
        room: &crate::state::Resources,
    ) -> Result<u32, String> {
        let (host, needed) = (&self.hosts[id], demand.request.slots);
        match self.obstacle(demand, id) {
            Some(HostFilterReason::Unavailable | HostFilterReason::NotListed) => {
                return Err("host unavailable".into());
            }
            Some(HostFilterReason::Closed) => return Err("host closed".into()),
            Some(HostFilterReason::NotSelected(nth)) => {
                return Err(format!("select[{}] not met", demand.requirement.select[nth]));
            }
            Some(HostFilterReason::Load(index, bound)) => {
                return Err(format!(
                    "{} past its threshold of {}",
                    index.name(),
                    index.show(bound)
                ));
            }
            None => {}
        }
        let tile = demand.tiles().map_or(demand.block(), |[large, _]| large.0);
        let is_vetoed =
            self.waiting.class(demand.class).is_some_and(|class| class.vetoed.contains(&id));
        Err(match seat(demand, room, tile) {
            Ok(_) if is_vetoed => "vetoed by the host-order policy".into(),
            Ok(_) if demand.span() == Span::Free => return Ok(most_slots(demand, room, needed)),
            Ok(_) => return Ok(tile),
            Err(Shortage::Slots) if host.books.held(Holding::Used).exclusive_jobs > 0 => {
                "taken by an exclusive job".into()
            }
            Err(Shortage::Slots) if host.books.left(Holding::Used).slots >= tile.into() => {
                "free slots kept for another job".into()
            }
            Err(Shortage::Slots) if tile == 1 => "no free slot".into(),
            Err(Shortage::Slots) => format!("fewer than {tile} free slots"),
            Err(Shortage::NotEmpty) if host.books.held(Holding::Used).jobs == 0 => {
                "kept for another job".into()
            }
            Err(Shortage::NotEmpty) => "not empty".into(),
            Err(Shortage::Memory(size)) => format!("less than {size} of memory unreserved"),
            Err(Shortage::Gpus) => {
                let parts = u128::from(demand.total_gpus()) * u128::from(tile) / u128::from(needed);
                let parts = if let GpuDemand::Host(own) = demand.gpus { own } else { parts as u64 };
                format!("less than {} GPU free", Gpus(parts))
            }
            Err(Shortage::Resource(name, amount)) => format!("less than {amount} of {name} free"),
        })
    }
}
