//! All that can be said of why one job waits.

use std::collections::{BTreeMap, BTreeSet};

use capstan_model::{JobRef, Timestamp};

use crate::{
    Engine, Reason,
    policy::sort_key,
    state::{ActiveJob, QueueId, ResolvedRequest},
};

/// Why a job has not started, beyond its [`Reason`].
#[derive(Debug, Clone, Default)]
pub struct Why {
    /// Its place from 1 among those of its queue that are free to start, and their number. `None` if it is not one.
    pub place: Option<(u64, u64)>,
    /// The job just before it.
    pub behind: Option<JobRef>,
    /// The jobs that wait in queues of higher priority.
    pub in_higher_queues: u64,
    /// Its user's factor, in a queue whose users take turns by that.
    pub factor: Option<f64>,
    /// The limits that it is at or over.
    pub limits: Vec<String>,
    /// The hosts that have nothing for it, by cause.
    pub hosts: BTreeMap<String, Vec<String>>,
    /// The jobs that hold, or are booked, what it needs.
    pub in_the_way: BTreeSet<JobRef>,
    /// When run limits leave room for it, if that is not now and they say.
    pub room_at: Option<Timestamp>,
}

impl Engine {
    /// The jobs of a queue that are free to start, in the order in which they would now be tried,
    /// each with its place.
    pub(crate) fn line_up(&mut self, queue: QueueId, now: Timestamp) -> Vec<(JobRef, u64)> {
        let factors = if self.queues[queue].has_shares() {
            self.factors(queue, now)
        } else {
            BTreeMap::new()
        };
        let mut ranks = Vec::new();
        for (demand, line) in self.waiting.lines(queue) {
            let factor = factors.get(&demand.member);
            ranks.extend(
                line.entries().map(|entry| (sort_key(-factor.unwrap_or(&1.0)), entry.rank())),
            );
        }
        ranks.sort_unstable();
        let mut next = 1;
        let placed = ranks.into_iter().map(|(_, rank)| {
            let place = next;
            next += self.job(rank.job).map_or(1, |job| job.count());
            (rank.job, place)
        });
        placed.collect()
    }

    /// `None` for a job that has started, or whose queue is gone.
    pub fn why(&mut self, target: JobRef, now: Timestamp) -> Option<Why> {
        let live = self.covering(target)?;
        let ActiveJob { job, demand, .. } = Some(live).filter(|live| live.job.run().is_none())?;
        let (own, queue, demand) = (job.reference, demand.queue?, demand.clone());
        let before = job.references().position(|element| element == target).unwrap_or(0) as u64;
        let line = self.line_up(queue, now);
        let at = line.iter().position(|(job, _)| *job == own);
        let all = line.last().and_then(|(job, place)| Some(place + self.job(*job)?.count() - 1));
        let higher = self
            .queues
            .iter()
            .filter(|other| other.config.priority > self.queues[queue].config.priority);
        let in_higher_queues =
            higher.map(|other| self.ledger.queue_counts(&other.config.name).pending_jobs).sum();
        let factors = self.queues[queue].has_shares().then(|| self.factors(queue, now));
        // Room is not what a held or gated job waits for.
        let wants_room = at.is_some() || self.vacancies.claim(own).is_some();
        let (in_the_way, room_at) =
            if wants_room { self.in_the_way(own, &demand, now) } else { Default::default() };
        let limits = self.slot_limit_reason(&demand).map(|reason| reason.to_string());
        Some(Why {
            place: at.map(|at| line[at].1 + before).zip(all),
            behind: at.and_then(|at| Some(line[at.checked_sub(1)?].0)).filter(|_| before == 0),
            in_higher_queues,
            factor: factors.and_then(|factors| factors.get(&demand.member).copied()),
            limits: limits
                .into_iter()
                .chain(self.breaches(&demand).map(|breach| breach.text))
                .collect(),
            hosts: self.ruled_out(&demand, now),
            in_the_way,
            room_at,
        })
    }

    fn ruled_out(&self, demand: &ResolvedRequest, now: Timestamp) -> BTreeMap<String, Vec<String>> {
        let Reason::NoRoom { mut hosts, .. } = self.no_room(demand, now) else {
            return BTreeMap::new();
        };
        for (id, host) in self
            .hosts
            .iter()
            .filter(|(id, host)| host.config.has_slots() && demand.hosts.level(*id).is_none())
        {
            let cause = match demand.queue.and_then(|queue| self.queues[queue].hosts.level(id)) {
                Some(_) => "not among the hosts that it names".into(),
                None => format!("not a host of queue {}", demand.request.queue),
            };
            hosts.entry(cause).or_default().push(host.name().to_string());
        }
        hosts
    }

    /// The jobs that a limit counts against it, or else those whose room it will have, and when.
    fn in_the_way(
        &self,
        job: JobRef,
        demand: &ResolvedRequest,
        now: Timestamp,
    ) -> (BTreeSet<JobRef>, Option<Timestamp>) {
        if self.vacancies.claim(job).is_some() {
            return (self.leavers(job).collect(), None);
        }
        let (breaches, slot_limit) =
            (self.breaches(demand).collect::<Vec<_>>(), self.slot_limit(&demand.request));
        if breaches.is_empty() && slot_limit.is_none() {
            return self.awaited(job, demand, now);
        }
        let is_counted = |other: &ResolvedRequest| {
            breaches
                .iter()
                .flat_map(|breach| &breach.meter)
                .any(|meter| other.quota.is_counted_by(meter))
                || slot_limit
                    .as_ref()
                    .is_some_and(|limit| limit.counts(&demand.request, &other.request))
        };
        let running = self.queues.iter().flat_map(|queue| &queue.running).copied();
        (
            running
                .filter(|other| self.jobs.get(other).is_some_and(|live| is_counted(&live.demand)))
                .collect(),
            None,
        )
    }
}
