//! Puts hosts in the order that the queue's policy gives, and finds room on them.

use std::collections::{BTreeMap, BTreeSet};

use capstan_model::{
    Name, Timestamp,
    requirement::{Attribute, HostValues, OrderKey},
};

use super::{Candidate, Pass, Placement, place};
use crate::{
    Engine,
    policy::{Fact, HostColumn, JobRow, MAX_HOST_KEYS, Value, sort_key},
    state::{ClassId, Demand, HostId, QueueId},
};

type Keys = [u64; MAX_HOST_KEYS];

/// All that a ranking depends on beside the hosts. Classes that agree in it share one.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Question {
    queue: QueueId,
    hosts: Vec<Name>,
    order: Vec<OrderKey>,
    /// The class itself, if the policy reads anything of the job.
    class: Option<ClassId>,
}

/// The open hosts of one list, in order.
#[derive(Default)]
struct Ranked {
    sorted: BTreeSet<(Keys, HostId)>,
    /// `None` for a vetoed host.
    keys: BTreeMap<HostId, Option<Keys>>,
    /// How many of the pass's changes to hosts it has caught up with.
    changes_seen: usize,
}

impl Ranked {
    fn remove(&mut self, id: HostId) {
        self.keys.remove(&id).flatten().map(|keys| self.sorted.remove(&(keys, id)));
    }
}

/// The rankings that a pass has made.
#[derive(Default)]
pub(super) struct Rankings(BTreeMap<Question, Ranked>);

impl Engine {
    /// Seats for a job in room that nobody holds.
    pub(super) fn find_room(
        &mut self,
        candidate: &Candidate,
        pass: &mut Pass,
    ) -> Option<Placement> {
        let demand = &*candidate.demand;
        if self.hosts.open().is_empty() || !self.pool_allows(demand, pass.now) {
            return None;
        }
        let now = pass.now;
        let ranked = self.ranked(candidate, pass);
        let usable = ranked
            .sorted
            .iter()
            .map(|(_, id)| *id)
            .filter(|id| self.obstacle(demand, *id).is_none());
        let seats = place(demand, usable.map(|id| (id, self.room_now(demand, id, now))));
        if seats.is_none() {
            let vetoed = ranked.keys.iter().filter(|(_, keys)| keys.is_none());
            self.waiting.set_vetoed(demand.class, vetoed.map(|(id, _)| *id).collect());
        }
        seats
    }

    /// The policy sees each open host once in a pass, and again after a placement there only if it
    /// reads something that a placement changes. So `r15s:mem` fills a host before the next, and
    /// `order[slots]` spreads.
    fn ranked<'p>(&mut self, candidate: &Candidate, pass: &'p mut Pass) -> &'p Ranked {
        let (demand, needs) = (&*candidate.demand, &self.queues[candidate.queue].host_order.needs);
        let question = Question {
            queue: candidate.queue,
            hosts: demand.request.hosts.clone(),
            order: demand.order.clone(),
            class: needs
                .facts
                .iter()
                .any(|fact| matches!(fact, Fact::Job(_)))
                .then_some(demand.class),
        };
        let is_new = !pass.rankings.0.contains_key(&question);
        let ranked = pass.rankings.0.entry(question).or_default();
        let follows_placements = needs.columns.iter().any(|column| match column {
            HostColumn::Free(_) => true,
            HostColumn::Order(nth) => demand.order.get(*nth).is_some_and(|key| {
                matches!(key.attribute, Attribute::Slots | Attribute::Gpu | Attribute::Site(_))
            }),
            _ => false,
        });
        let changed = self.hosts.changed()[ranked.changes_seen..].iter().copied().collect();
        ranked.changes_seen = self.hosts.changed().len();
        let mut to_ask = Vec::new();
        for &id in if is_new { self.hosts.open() } else { &changed } {
            let is_open = self.hosts.open().contains(&id) && demand.hosts.level(id).is_some();
            if follows_placements || !is_open {
                ranked.remove(id);
            }
            to_ask.extend((is_open && !ranked.keys.contains_key(&id)).then_some(id));
        }
        for (keys, id) in self.host_keys(candidate, &to_ask, pass.now).into_iter().zip(to_ask) {
            ranked.keys.insert(id, keys);
            ranked.sorted.extend(keys.map(|keys| (keys, id)));
        }
        ranked
    }

    /// These hosts in the policy's order, less those that it vetoes.
    pub(super) fn rank_hosts(
        &mut self,
        candidate: &Candidate,
        hosts: &[HostId],
        now: Timestamp,
    ) -> Vec<HostId> {
        let keys = self.host_keys(candidate, hosts, now).into_iter().zip(hosts);
        let sorted: BTreeSet<_> = keys.filter_map(|(keys, id)| Some((keys?, *id))).collect();
        sorted.into_iter().map(|(_, id)| id).collect()
    }

    /// Each host's keys, or `None` for a veto. After a fault all keys are equal.
    fn host_keys(
        &mut self,
        candidate: &Candidate,
        hosts: &[HostId],
        now: Timestamp,
    ) -> Vec<Option<Keys>> {
        let Candidate { job, queue, demand, .. } = candidate;
        let mut all = Vec::with_capacity(hosts.len());
        let Some(live) = self.jobs.get(job).filter(|_| !hosts.is_empty()) else { return all };
        let needs = self.queues[*queue].host_order.needs.clone();
        let facts =
            self.facts(&needs.facts, *queue, Some(&JobRow::new(&live.job, demand.clone())), now);
        for batch in hosts.chunks(self.queues[*queue].host_order.rows_per_call()) {
            let rows: Vec<_> = batch.iter().map(|id| self.host_row(demand, *id)).collect();
            let cell = |column: &HostColumn, row: &HostRow| {
                let host = &self.hosts[row.id];
                Value::Number(match column {
                    HostColumn::Name => return Value::Text(host.name()),
                    HostColumn::Preference => demand.hosts.level(row.id).unwrap_or(0).into(),
                    HostColumn::Cpus => host.cpus().unwrap_or(0).into(),
                    HostColumn::Total(capacity) => host.books.total.value(capacity),
                    HostColumn::Free(capacity) => host.books.free().value(capacity),
                    HostColumn::Load(index) => {
                        host.link.load.as_ref().map_or(0.0, |load| load[*index])
                    }
                    HostColumn::Tag(tag) => host.config.tags.contains(tag).into(),
                    HostColumn::Order(nth) => row.order[*nth],
                })
            };
            let Some(ranking) =
                self.queues[*queue].host_order.gather(&facts, &rows, cell).decide(now)
            else {
                return vec![Some(Keys::default()); hosts.len()];
            };
            let first = all.len();
            let key = |nth: usize, row: usize| {
                ranking.keys.get(nth).map_or(0, |keys| sort_key(keys[row]))
            };
            all.extend((0..rows.len()).map(|row| Some(std::array::from_fn(|nth| key(nth, row)))));
            ranking.vetoed.iter().for_each(|row| all[first + *row as usize] = None);
        }
        all
    }

    fn host_row(&self, demand: &Demand, id: HostId) -> HostRow {
        let value =
            |key: &OrderKey| key.signed(self.survey(id).number(&key.attribute).unwrap_or(0.0));
        HostRow { id, order: std::array::from_fn(|nth| demand.order.get(nth).map_or(0.0, value)) }
    }
}

struct HostRow {
    id: HostId,
    order: [f64; capstan_model::requirement::MAX_ORDER_KEYS],
}
