//! A queue: its settings, its hosts, whether it is open, and what it has started.

use std::{
    collections::{BTreeSet, VecDeque},
    time::Duration,
};

use capstan_config::QueueConfig;
use capstan_model::{Alarm, JobRef, JobSpec, Timestamp};

use super::{HostList, Hosts, Resources};
use crate::ids::{ClassId, HostId, PerQueue};

/// How many of a queue's latest starts a policy can read.
const RECENT_STARTS: usize = 256;
/// The half-life of a queue's longest wait: long enough to remember the last rush, but not for ever.
const LONGEST_WAIT_HALF_LIFE: Duration = Duration::from_secs(90 * 86_400);

pub(crate) type Queues = PerQueue<Queue>;

pub(crate) struct Queue {
    pub(crate) config: QueueConfig,
    /// The hosts on which its jobs may run.
    pub(crate) hosts: HostList,
    /// The hosts on which its jobs may preempt others.
    pub(crate) owned_hosts: HostList,
    /// The queue's jobs that have started, including suspended ones, other than for a trial run.
    pub(crate) running: BTreeSet<JobRef>,
    pub(crate) slot_reservation: Option<SlotReservation>,
    /// The administrator's comment, if the queue is closed to submissions.
    pub(crate) closed: Option<String>,
    /// The administrator's comment, if the queue is stopped from starting jobs.
    pub(crate) inactive: Option<String>,
    /// The latest starts, oldest first.
    pub(crate) recent_starts: VecDeque<RecentStart>,
    /// The longest wait of any start. It decays from `longest_wait_at`.
    longest_wait: Duration,
    longest_wait_at: Timestamp,
}

/// What a policy can read of one of a queue's latest starts.
#[derive(Clone, Copy)]
pub(crate) struct RecentStart {
    pub(crate) wait: Duration,
    pub(crate) run_limit: Option<Duration>,
}

/// Free resources that `slotreservetime` keeps for a wide or exclusive job.
#[derive(Clone)]
pub(crate) struct SlotReservation {
    pub(crate) job: JobRef,
    pub(crate) class: ClassId,
    /// When the resources go back to other jobs.
    pub(crate) expiry: Alarm,
    pub(crate) held: Vec<(HostId, Resources)>,
}

impl SlotReservation {
    pub(crate) fn slots(&self) -> u64 {
        self.held.iter().map(|(_, resources)| resources.slots).sum()
    }

    pub(crate) fn held_on(&self, host: HostId) -> impl Iterator<Item = &Resources> {
        self.held.iter().filter(move |(id, _)| *id == host).map(|(_, resources)| resources)
    }
}

impl Queue {
    pub(super) fn new(config: &QueueConfig, hosts: &Hosts) -> Self {
        Self {
            config: config.clone(),
            hosts: hosts.list(config.hosts.as_ref()),
            owned_hosts: hosts.list(config.owned_hosts.as_ref()),
            running: BTreeSet::new(),
            slot_reservation: None,
            closed: None,
            inactive: None,
            recent_starts: VecDeque::new(),
            longest_wait: Duration::ZERO,
            longest_wait_at: Timestamp::default(),
        }
    }

    /// Takes new settings. Returns whether anything has changed that is resolved into a job's request.
    pub(super) fn reconfigure(&mut self, config: &QueueConfig, hosts: &Hosts) -> bool {
        let old = &self.config;
        let mut has_changed =
            (&old.requirement, old.run_limit, old.job_factor, &old.qos, &old.shares)
                != (
                    &config.requirement,
                    config.run_limit,
                    config.job_factor,
                    &config.qos,
                    &config.shares,
                );
        if self.config != *config {
            self.config = config.clone();
        }
        for (list, set) in
            [(&mut self.hosts, &config.hosts), (&mut self.owned_hosts, &config.owned_hosts)]
        {
            let new = hosts.list(set.as_ref());
            if !new.has_same_hosts_as(list) {
                *list = new;
                has_changed = true;
            }
        }
        has_changed
    }

    /// Whether a job of this queue runs again when its host fails.
    pub(crate) fn reruns(&self, spec: &JobSpec) -> bool {
        let by_default = spec.requeue != Some(false) && self.config.reruns;
        spec.rerunnable.unwrap_or(by_default) && !spec.interactive
    }

    /// Copies the statistics, which are not stored, from this queue under the last configuration.
    pub(super) fn inherit(&mut self, old: &Self) {
        self.recent_starts = old.recent_starts.clone();
        self.longest_wait = old.longest_wait;
        self.longest_wait_at = old.longest_wait_at;
    }

    pub(super) fn note_start(&mut self, start: RecentStart, now: Timestamp) {
        if start.wait > self.longest_wait(now) {
            self.longest_wait = start.wait;
            self.longest_wait_at = now;
        }
        if self.recent_starts.len() == RECENT_STARTS {
            self.recent_starts.pop_front();
        }
        self.recent_starts.push_back(start);
    }

    /// The longest wait of any start, decayed to `now`.
    pub(crate) fn longest_wait(&self, now: Timestamp) -> Duration {
        let half_lives = now.since(self.longest_wait_at).div_duration_f64(LONGEST_WAIT_HALF_LIFE);
        self.longest_wait.mul_f64((-half_lives).exp2())
    }

    /// Whether the queue may start jobs.
    pub(crate) fn is_active(&self) -> bool {
        self.inactive.is_none()
    }

    /// Whether the queue has a `fairshare:` list, so that its users take turns by their factors.
    pub(crate) fn has_shares(&self) -> bool {
        !self.config.shares.is_empty()
    }
}
