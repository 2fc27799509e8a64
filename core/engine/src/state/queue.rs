//! A queue at work.

use std::{
    collections::{BTreeSet, VecDeque},
    time::Duration,
};

use capstan_config::QueueConfig;
use capstan_model::{Alarm, JobRef};

use super::{HostList, Hosts};
use crate::{
    policy::{Decider, FairShare, HostOrder, Policies, Preemption, Priority},
    schedule::{Generation, Reservation},
};

const RECENT_STARTS: usize = 256;

/// A queue's place in the configuration.
pub(crate) type QueueId = usize;

pub(crate) struct Queue {
    pub(crate) config: QueueConfig,
    pub(crate) hosts: HostList,
    /// The hosts on which it may preempt.
    pub(crate) owned: HostList,
    pub(crate) priority: Decider<Priority>,
    pub(crate) fair_share: Decider<FairShare>,
    pub(crate) preemption: Decider<Preemption>,
    pub(crate) host_order: Decider<HostOrder>,
    pub(crate) generation: Generation,
    pub(crate) reservation: Option<Reservation>,
    /// When jobs that share slots next change places, while any is waiting to.
    pub(crate) next_slice: Option<Alarm>,
    pub(crate) running: BTreeSet<JobRef>,
    /// The comment with which it was closed to submissions.
    pub(crate) closed: Option<String>,
    /// The comment with which it was stopped from starting jobs.
    pub(crate) inactive: Option<String>,
    /// The wait and run limit of its latest starts, oldest first.
    pub(crate) recent_starts: VecDeque<(Duration, Option<Duration>)>,
    /// Larger than that of every queue that last started a job before it did.
    pub(crate) last_turn: u64,
}

impl Queue {
    pub(crate) fn new(config: &QueueConfig, policies: Policies, hosts: &Hosts) -> Self {
        Self {
            config: config.clone(),
            hosts: hosts.list(config.hosts.as_ref()),
            owned: hosts.list(config.owned_hosts.as_ref()),
            priority: Decider::new(policies.priority),
            fair_share: Decider::new(policies.fair_share),
            preemption: Decider::new(policies.preemption),
            host_order: Decider::new(policies.host_order),
            generation: Generation::default(),
            reservation: None,
            next_slice: None,
            running: BTreeSet::new(),
            closed: None,
            inactive: None,
            recent_starts: VecDeque::new(),
            last_turn: 0,
        }
    }

    /// Takes over what is not stored from the same queue under the last configuration.
    pub(crate) fn inherit(&mut self, old: &Self) {
        self.recent_starts = old.recent_starts.clone();
        (self.last_turn, self.next_slice) = (old.last_turn, old.next_slice);
    }

    pub(crate) fn forked_policies(&self) -> Policies {
        Policies {
            priority: self.priority.fork_policy(),
            fair_share: self.fair_share.fork_policy(),
            preemption: self.preemption.fork_policy(),
            host_order: self.host_order.fork_policy(),
        }
    }

    pub(crate) fn note_start(&mut self, wait: Duration, run_limit: Option<Duration>) {
        if self.recent_starts.len() == RECENT_STARTS {
            self.recent_starts.pop_front();
        }
        self.recent_starts.push_back((wait, run_limit));
    }

    /// Whether its users take turns by their fair-share factors.
    pub(crate) fn has_shares(&self) -> bool {
        !self.config.shares.is_empty()
    }
}
