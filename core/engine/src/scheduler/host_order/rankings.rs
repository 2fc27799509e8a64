//! Caches the order of the open hosts, and searches it for free resources.
//!
//! A policy is a pure function, so its answer about a host holds until something that it reads has
//! changed. Most starts therefore ask the policy nothing.

use std::{
    borrow::Borrow,
    collections::{BTreeMap, BTreeSet},
};

use capstan_model::{
    Name, PolicyKind, Timestamp,
    requirement::{Attribute, OrderKey},
};

use super::{
    free_hosts::{FreeHostIndex, HostKeys},
    host_keys,
};
use crate::{
    cluster::{Cluster, Hosts, Placement, ResolvedRequest, Resources},
    ids::{ClassId, HostId, QueueId},
    placement::{is_usable, place},
    policy::{Fact, HostColumn, Policies},
    scheduler::{
        candidate::Candidate,
        host_changes::{HostChanges, LogPosition},
        summary::RequestSummary,
    },
};

/// The most rankings that are kept between passes. Users can make up any number of orders.
const MAX_RANKINGS: usize = 64;

/// All that a ranking depends on, beside the hosts. Classes that agree in this share one ranking.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct RankingKey {
    queue: QueueId,
    hosts: Vec<Name>,
    avoided_hosts: Vec<Name>,
    order: Vec<OrderKey>,
    /// The class itself, if the policy reads anything of the job.
    class: Option<ClassId>,
}

#[derive(Default)]
pub(in crate::scheduler) struct HostRankings(BTreeMap<RankingKey, Box<HostRanking>>);

impl HostRankings {
    /// The ranking for a candidate's class, brought up to date.
    pub(in crate::scheduler) fn for_candidate(
        &mut self,
        cluster: &Cluster,
        policies: &mut Policies,
        changes: &HostChanges,
        candidate: &Candidate,
        now: Timestamp,
    ) -> &HostRanking {
        let Candidate { queue, request, .. } = candidate;
        let facts = &policies.of(*queue).host_order.needs().facts;
        let reads_job = facts.iter().any(|fact| matches!(fact, Fact::Job(_)));
        let key = RankingKey {
            queue: *queue,
            hosts: request.asked.hosts.clone(),
            avoided_hosts: request.asked.avoided_hosts.clone(),
            order: request.order.clone(),
            class: reads_job.then_some(request.class),
        };
        let ranking = self.0.entry(key).or_default();
        ranking.catch_up(cluster, policies, changes, candidate, now);
        ranking
    }

    /// Drops the rankings that the next pass cannot use.
    pub(in crate::scheduler) fn drop_unusable(&mut self, changes: &HostChanges) {
        self.0.retain(|_, ranking| !ranking.is_for_one_pass && ranking.unseen(changes).is_some());
        if self.0.len() > MAX_RANKINGS {
            self.0.clear();
        }
    }
}

/// The policy's answer about one host.
#[derive(Clone, Copy)]
struct Answer {
    /// The revision of the host that the policy saw.
    revision: u64,
    /// The host's sort keys, or `None` if the policy vetoed it.
    keys: Option<HostKeys>,
}

/// The open hosts of one host list, in the policy's order.
#[derive(Default)]
pub(in crate::scheduler) struct HostRanking {
    ordered: FreeHostIndex,
    /// The open hosts that the policy has vetoed.
    vetoed: BTreeSet<HostId>,
    answers: BTreeMap<HostId, Answer>,
    /// How far the ranking has followed the changes to hosts.
    followed_to: Option<LogPosition>,
    /// Whether the policy reads something that a start changes, such as free slots.
    ///
    /// If it does not, it is not asked about a host again after a start there. So the order
    /// `r15s:mem` fills one host before the next, while `order[slots]` spreads jobs out.
    reads_allocations: bool,
    /// Whether the answers hold only for the present pass.
    is_for_one_pass: bool,
}

impl HostRanking {
    pub(in crate::scheduler) fn vetoed(&self) -> &BTreeSet<HostId> {
        &self.vetoed
    }

    /// Places a job on the first hosts that have resources for it, given what each has available.
    pub(in crate::scheduler) fn find_free<R: Borrow<Resources>>(
        &self,
        cluster: &Cluster,
        request: &ResolvedRequest,
        summary: &RequestSummary,
        available_on: impl Fn(HostId) -> R,
    ) -> Option<Placement> {
        if cluster.hosts().open_slots() < request.slots().into() {
            return None;
        }
        let usable = self.ordered.matching(summary).filter(|id| {
            cluster.hosts().count_evaluations(1);
            is_usable(cluster, request, *id)
        });
        place(request, usable.map(|id| (id, available_on(id))))
    }

    /// An empty ranking that knows what its policy reads.
    fn new(cluster: &Cluster, policies: &Policies, candidate: &Candidate) -> Self {
        let needs = policies.of(candidate.queue).host_order.needs();
        let mut ranking = Self::default();
        for column in &needs.columns {
            let attribute = match column {
                HostColumn::Order(nth) => candidate.request.order.get(*nth).map(|it| &it.attribute),
                _ => None,
            };
            match (column, attribute) {
                (HostColumn::Free(_), _) | (_, Some(Attribute::Slots | Attribute::Gpu)) => {
                    ranking.reads_allocations = true;
                }
                // A site resource may be cluster-wide, and then changes with no change to the host.
                (_, Some(Attribute::Site(_))) => {
                    ranking.reads_allocations = true;
                    ranking.is_for_one_pass = true;
                }
                _ => {}
            }
        }
        // A shadow policy needs whole rankings to compare its own with.
        let queue = &cluster.queue(candidate.queue).config;
        if needs.facts.iter().any(Fact::varies) || queue.shadow(PolicyKind::HostOrder).is_some() {
            ranking.is_for_one_pass = true;
        }
        ranking
    }

    /// The changes to hosts that the ranking has yet to follow, or `None` if it must start afresh.
    fn unseen<'a>(&self, changes: &'a HostChanges) -> Option<&'a [HostId]> {
        changes.since(self.followed_to?)
    }

    fn catch_up(
        &mut self,
        cluster: &Cluster,
        policies: &mut Policies,
        changes: &HostChanges,
        candidate: &Candidate,
        now: Timestamp,
    ) {
        let hosts = cluster.hosts();
        let listed = &candidate.request.hosts;
        let mut stale: Vec<_> = match self.unseen(changes) {
            Some(changed) => changed.to_vec(),
            None => {
                *self = Self::new(cluster, policies, candidate);
                // Only hosts that are both listed and open matter, so the shorter set is read.
                if listed.count() < hosts.open().len() {
                    listed.ids().collect()
                } else {
                    hosts.open().iter().copied().collect()
                }
            }
        };
        self.followed_to = Some(changes.end());
        stale.sort_unstable();
        stale.dedup();
        hosts.count_evaluations(stale.len());

        let mut to_ask = Vec::new();
        for id in stale {
            if listed.contains(id) && !self.reuse_answer(id, hosts) && hosts[id].is_open() {
                to_ask.push(id);
            }
        }
        let (answers, has_faulted) = host_keys(cluster, policies, candidate, &to_ask, now);
        // After a fault all hosts are equal, and the policy is asked again in the next pass.
        self.is_for_one_pass |= has_faulted;
        for (id, keys) in to_ask.into_iter().zip(answers) {
            self.answers.insert(id, Answer { revision: hosts[id].revision, keys });
            self.index(id, keys, hosts);
        }
    }

    /// Follows a change to a host if the policy's last answer about it still holds, and returns
    /// whether it does. An answer that no longer holds is forgotten.
    fn reuse_answer(&mut self, id: HostId, hosts: &Hosts) -> bool {
        let Some(answer) = self.answers.get(&id).copied() else { return false };
        if answer.revision == hosts[id].revision && !self.reads_allocations {
            self.index(id, answer.keys, hosts);
            return true;
        }
        if let Some(keys) = answer.keys {
            self.ordered.remove(keys, id);
        }
        self.vetoed.remove(&id);
        self.answers.remove(&id);
        false
    }

    fn index(&mut self, id: HostId, keys: Option<HostKeys>, hosts: &Hosts) {
        if let Some(keys) = keys {
            self.ordered.update(keys, id, hosts);
        } else if hosts[id].is_open() {
            self.vetoed.insert(id);
        } else {
            self.vetoed.remove(&id);
        }
    }
}
