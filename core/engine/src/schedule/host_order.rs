//! Puts hosts in the order that the queue's policy gives, and finds room on them.

use std::collections::{BTreeMap, BTreeSet};

use capstan_model::{
    Name, PolicyKind, Timestamp,
    requirement::{Attribute, HostValues, OrderKey},
};

use super::{
    Candidate, Placement,
    openings::{FreeHostIndex, Keys},
    place,
};
use crate::{
    Engine,
    policy::{Fact, HostColumn, JobRow, Value, sort_key},
    state::{ClassId, HostId, Hosts, QueueId, ResolvedRequest},
};

/// Users can make up any number of orders.
const MAX_RANKINGS: usize = 64;

/// All that a ranking depends on beside the hosts. Classes that agree in it share one.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Question {
    queue: QueueId,
    hosts: Vec<Name>,
    avoided_hosts: Vec<Name>,
    order: Vec<OrderKey>,
    /// The class itself, if the policy reads anything of the job.
    class: Option<ClassId>,
}

/// The open hosts of one list, in order.
#[derive(Default)]
struct Ranked {
    sorted: FreeHostIndex,
    vetoed: BTreeSet<HostId>,
    /// The revision of each host that the policy has seen, and its keys unless it was vetoed.
    answers: BTreeMap<HostId, (u64, Option<Keys>)>,
    /// How many changes to hosts it has caught up with.
    changes_seen: Option<u64>,
    /// Whether the policy reads something that a placement changes.
    follows_placements: bool,
    /// Whether its answers hold only for this pass.
    is_fleeting: bool,
}

impl Ranked {
    /// Follows a change to a host. Says whether the policy has to be asked about it.
    fn follow(&mut self, id: HostId, hosts: &Hosts) -> bool {
        match self.answers.get(&id).copied() {
            Some((revision, keys))
                if revision == hosts[id].revision && !self.follows_placements =>
            {
                self.put(id, keys, hosts);
                return false;
            }
            Some((_, keys)) => {
                keys.into_iter().for_each(|keys| self.sorted.remove(keys, id));
                self.vetoed.remove(&id);
                self.answers.remove(&id);
            }
            None => {}
        }
        hosts[id].is_open()
    }

    fn put(&mut self, id: HostId, keys: Option<Keys>, hosts: &Hosts) {
        match keys {
            Some(keys) => self.sorted.put(keys, id, hosts),
            None if hosts[id].is_open() => _ = self.vetoed.insert(id),
            None => _ = self.vetoed.remove(&id),
        }
    }
}

/// A policy is pure, so its answer about a host holds until something that it reads has changed.
#[derive(Default)]
pub(crate) struct Rankings(BTreeMap<Question, Box<Ranked>>);

impl Rankings {
    /// Drops those that the next pass cannot use.
    pub(super) fn keep_lasting(&mut self, hosts: &Hosts) {
        let can_catch_up = |ranked: &Ranked| {
            ranked.changes_seen.and_then(|seen| hosts.changes_since(seen)).is_some()
        };
        self.0.retain(|_, ranked| !ranked.is_fleeting && can_catch_up(ranked));
        if self.0.len() > MAX_RANKINGS {
            self.0.clear();
        }
    }
}

impl Engine {
    /// Seats for a job in room that nobody holds.
    pub(super) fn find_room(&mut self, candidate: &Candidate, now: Timestamp) -> Option<Placement> {
        let demand = &*candidate.demand;
        if self.hosts.open().is_empty() || !self.pool_allows(demand, now) {
            return None;
        }
        let question = self.question(candidate);
        let mut ranked = self.rankings.0.remove(&question).unwrap_or_default();
        self.catch_up(&mut ranked, candidate, now);
        let mut visited = 0;
        let suiting = ranked.sorted.suiting(&demand.want).inspect(|_| visited += 1);
        let usable = suiting.filter(|id| self.obstacle(demand, *id).is_none());
        let seats = (self.hosts.open_slots() >= demand.request.slots.into())
            .then(|| place(demand, usable.map(|id| (id, self.room_now(demand, id, now)))))
            .flatten();
        self.hosts.count_evaluations(visited);
        if seats.is_none() {
            self.waiting.set_vetoed(demand.class, ranked.vetoed.clone());
        }
        self.rankings.0.insert(question, ranked);
        seats
    }

    fn question(&self, Candidate { queue, demand, .. }: &Candidate) -> Question {
        let facts = &self.queues[*queue].deciders.host_order.needs.facts;
        Question {
            queue: *queue,
            hosts: demand.request.hosts.clone(),
            avoided_hosts: demand.request.avoided_hosts.clone(),
            order: demand.order.clone(),
            class: facts.iter().any(|fact| matches!(fact, Fact::Job(_))).then_some(demand.class),
        }
    }

    /// An empty ranking. After a placement the policy sees that host again only if it reads something
    /// that a placement changes. So `r15s:mem` fills a host before the next, and `order[slots]` spreads.
    fn begin_ranking(&self, Candidate { queue, demand, .. }: &Candidate) -> Ranked {
        let queue = &self.queues[*queue];
        let needs = &queue.deciders.host_order.needs;
        let key = |column: &HostColumn| match column {
            HostColumn::Order(nth) => demand.order.get(*nth).map(|key| &key.attribute),
            _ => None,
        };
        let keys = || needs.columns.iter().filter_map(key);
        let reads_site = keys().any(|key| matches!(key, Attribute::Site(_)));
        Ranked {
            follows_placements: reads_site
                || keys().any(|key| matches!(key, Attribute::Slots | Attribute::Gpu))
                || needs.columns.iter().any(|column| matches!(column, HostColumn::Free(_))),
            // A site's resource may be the cluster's, and a shadow needs whole rankings to compare.
            is_fleeting: reads_site
                || needs.facts.iter().any(Fact::varies)
                || queue.config.shadow(PolicyKind::HostOrder).is_some(),
            ..Ranked::default()
        }
    }

    fn catch_up(&mut self, ranked: &mut Ranked, candidate: &Candidate, now: Timestamp) {
        let (listed, open) = (&candidate.demand.hosts, self.hosts.open());
        let mut hosts: Vec<_> =
            match ranked.changes_seen.and_then(|seen| self.hosts.changes_since(seen)) {
                Some(changed) => changed.to_vec(),
                None => {
                    *ranked = self.begin_ranking(candidate);
                    if listed.ids().len() < open.len() {
                        listed.ids().collect()
                    } else {
                        open.iter().copied().collect()
                    }
                }
            };
        ranked.changes_seen = Some(self.hosts.change_count());
        hosts.sort_unstable();
        hosts.dedup();
        self.hosts.count_evaluations(hosts.len());
        hosts.retain(|id| listed.level(*id).is_some() && ranked.follow(*id, &self.hosts));
        let answers = self.host_keys(candidate, &hosts, now);
        ranked.is_fleeting |= answers.is_none();
        for (nth, id) in hosts.into_iter().enumerate() {
            let keys = answers.as_ref().map_or(Some(Keys::default()), |all| all[nth]);
            ranked.answers.insert(id, (self.hosts[id].revision, keys));
            ranked.put(id, keys, &self.hosts);
        }
    }

    /// These hosts in the policy's order, less those that it vetoes.
    pub(super) fn rank_hosts(
        &mut self,
        candidate: &Candidate,
        hosts: &[HostId],
        now: Timestamp,
    ) -> Vec<HostId> {
        self.hosts.count_evaluations(hosts.len());
        let Some(keys) = self.host_keys(candidate, hosts, now) else { return hosts.to_vec() };
        let keys = keys.into_iter().zip(hosts);
        let sorted: BTreeSet<_> = keys.filter_map(|(keys, id)| Some((keys?, *id))).collect();
        sorted.into_iter().map(|(_, id)| id).collect()
    }

    /// Each host's keys, or `None` for a veto. After a fault there is no answer, and all hosts are equal.
    fn host_keys(
        &mut self,
        candidate: &Candidate,
        hosts: &[HostId],
        now: Timestamp,
    ) -> Option<Vec<Option<Keys>>> {
        let Candidate { job, queue, demand, .. } = candidate;
        let mut all = Vec::with_capacity(hosts.len());
        if hosts.is_empty() {
            return Some(all);
        }
        let live = self.jobs.get(job)?;
        let needs = self.queues[*queue].deciders.host_order.needs.clone();
        let facts =
            self.facts(&needs.facts, *queue, Some(&JobRow::new(&live.job, demand.clone())), now);
        for batch in hosts.chunks(self.queues[*queue].deciders.host_order.rows_per_call()) {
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
            let ranking =
                self.queues[*queue].deciders.host_order.gather(&facts, &rows, cell).decide(now)?;
            let first = all.len();
            let key = |nth: usize, row: usize| {
                ranking.keys.get(nth).map_or(0, |keys| sort_key(keys[row]))
            };
            all.extend((0..rows.len()).map(|row| Some(std::array::from_fn(|nth| key(nth, row)))));
            ranking.vetoed.iter().for_each(|row| all[first + *row as usize] = None);
        }
        Some(all)
    }

    fn host_row(&self, demand: &ResolvedRequest, id: HostId) -> HostRow {
        let value =
            |key: &OrderKey| key.signed(self.survey(id).number(&key.attribute).unwrap_or(0.0));
        HostRow { id, order: std::array::from_fn(|nth| demand.order.get(nth).map_or(0.0, value)) }
    }
}

struct HostRow {
    id: HostId,
    order: [f64; capstan_model::requirement::MAX_ORDER_KEYS],
}
