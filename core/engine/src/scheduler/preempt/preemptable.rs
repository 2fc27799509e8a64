//! The running jobs that could be preempted, with all that a search reads of them.
//!
//! The policy is offered every such job. Looking each one up among a million records would take ten
//! times as long as reading this index, which has no other jobs.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use capstan_config::{Config, General, PreemptType, QueueConfig};
use capstan_model::{JobRef, Name, Timestamp, accounting::Qos};

use super::rules::{fate_of, label_of, preemptable_labels};
use crate::{
    cluster::{
        ActiveJob, ClassChange, Cluster, HoldKind, Location, PreemptAction, Reconfiguration,
        ResolvedRequest, Resources,
    },
    ids::HostId,
    scheduler::{
        policy_input::{JobRow, JobValues, is_scored_alike},
        summary::CapacitySummary,
    },
};

/// A running job that some other job may preempt.
pub(in crate::scheduler) struct Victim {
    request: Arc<ResolvedRequest>,
    values: JobValues,
    /// The priority of the victim's queue.
    pub(super) tier: i32,
    pub(super) action: PreemptAction,
    pub(super) grace: Duration,
    pub(super) first_host: Name,
    /// Whether the job is waiting for its time slice, and so has no slots to give.
    is_between_slices: bool,
    /// When the job's run clock read zero, and when it stopped if it has.
    clock: (Timestamp, Option<Timestamp>),
    /// All that the victim holds until its expected end, if it is left alone.
    pub(super) holds: Vec<(Location, Resources)>,
}

impl Victim {
    fn of(cluster: &Cluster, ActiveJob { job, request, .. }: ActiveJob<'_>) -> Option<Self> {
        let run = job.run().filter(|run| run.trial_until.is_none())?;
        let (action, grace) = fate_of(cluster, &job.spec, request)?;
        let is_between_slices = run.suspension.by_slice;
        if run.is_terminating()
            || run.suspension.by_job.is_some()
            || (is_between_slices && action == PreemptAction::Suspend)
        {
            return None;
        }
        let mut holds = Vec::with_capacity(run.allocations.len());
        for allocation in &run.allocations {
            let location = Location::Host(cluster.hosts().id(&allocation.host)?);
            holds.push((location, Resources::of_allocation(allocation, request.is_exclusive())));
        }
        if !run.pooled.is_empty() {
            holds.push((Location::Pool, Resources::pooled(&run.pooled)));
        }
        Some(Self {
            request: request.clone(),
            values: JobValues::of(job),
            tier: cluster.queue_of(request)?.config.priority,
            action,
            grace,
            first_host: run.allocations.first()?.host.clone(),
            is_between_slices,
            clock: (run.started + run.paused_for + run.setup, run.paused_since),
            holds,
        })
    }

    pub(super) fn job(&self) -> JobRef {
        self.values.job
    }

    pub(super) fn row(&self) -> JobRow<'_> {
        JobRow { request: &self.request, values: &self.values }
    }

    pub(super) fn run_time(&self, now: Timestamp) -> Duration {
        let (zero, stopped) = self.clock;
        stopped.unwrap_or(now).since(zero)
    }

    pub(super) fn hosts(&self) -> impl Iterator<Item = HostId> {
        self.holds.iter().filter_map(|(location, _)| location.host())
    }

    /// The part of `held`, which the victim holds at one location, that preempting it would free.
    pub(super) fn freed_part(&self, held: &Resources) -> Resources {
        if self.action == PreemptAction::Suspend {
            return held.slots_part();
        }
        let mut freed = held.clone();
        if self.is_between_slices {
            freed.subtract(&held.slots_part());
        }
        freed
    }

    /// The slots that the victim would give up on hosts that pass a test.
    pub(super) fn slots_on(&self, is_usable: impl Fn(HostId) -> bool) -> u64 {
        if self.is_between_slices {
            return 0;
        }
        let usable =
            self.holds.iter().filter(|(location, _)| location.host().is_some_and(&is_usable));
        usable.map(|(_, held)| held.slots).sum()
    }
}

pub(in crate::scheduler) struct Preemptable {
    /// The victims of each label that any job may preempt.
    by_label: BTreeMap<Name, BTreeMap<JobRef, Victim>>,
}

impl Preemptable {
    pub(super) fn new(cluster: &Cluster) -> Self {
        let labels: BTreeSet<_> = preemptable_labels(cluster);
        let mut preemptable =
            Self { by_label: labels.into_iter().map(|label| (label, BTreeMap::new())).collect() };
        if !preemptable.by_label.is_empty() {
            for job in cluster.started_jobs() {
                preemptable.add(cluster, job);
            }
        }
        preemptable
    }

    /// Follows a reconfig. Running jobs are read again only where the rules of preemption have changed.
    pub(super) fn reconfigure(&mut self, cluster: &Cluster, reconfiguration: &Reconfiguration) {
        let Reconfiguration { old_config, classes, .. } = reconfiguration;
        let rules = |config: &Config| {
            let General { preempt_type, preempt_mode, job_requeue, .. } = config.general;
            (preempt_type, preempt_mode, job_requeue)
        };
        let terms = |config: &Config, label: &str| {
            let queue = config.queue(label)?;
            Some((queue.priority, queue.preempt_mode, queue.preempt_grace))
        };
        let config = cluster.config();
        let has_other_terms = |queue: &QueueConfig| {
            let has_victims = self.by_label.contains_key(&queue.name)
                || config.general.preempt_type == PreemptType::Qos;
            has_victims && terms(old_config, &queue.name) != terms(config, &queue.name)
        };
        let has_other_fate = |ClassChange { old, new }: &ClassChange| {
            let fate = |qos: &Qos| (qos.preempt_mode, qos.grace);
            fate(&old.accounting.qos) != fate(&new.accounting.qos)
        };
        if rules(old_config) != rules(config)
            || !self.by_label.keys().eq(&preemptable_labels(cluster))
            || old_config.queues.iter().any(has_other_terms)
            || classes.iter().any(has_other_fate)
        {
            *self = Self::new(cluster);
            return;
        }
        let rescored = classes.iter().filter(|change| !is_scored_alike(&change.old, &change.new));
        let requests: BTreeMap<_, _> =
            rescored.map(|change| (change.new.class, &change.new)).collect();
        if requests.is_empty() {
            return;
        }
        for victim in self.by_label.values_mut().flat_map(BTreeMap::values_mut) {
            if let Some(&request) = requests.get(&victim.request.class) {
                victim.request = request.clone();
            }
        }
    }

    pub(super) fn add(&mut self, cluster: &Cluster, job: JobRef) {
        if self.by_label.is_empty() {
            return;
        }
        if let Some(active) = cluster.jobs().get(job)
            && let Some(victims) = self.by_label.get_mut(label_of(cluster, active.request))
            && let Some(victim) = Victim::of(cluster, active)
        {
            victims.insert(job, victim);
        }
    }

    pub(super) fn remove(&mut self, job: JobRef) {
        for victims in self.by_label.values_mut() {
            victims.remove(&job);
        }
    }

    pub(super) fn with_labels<'a>(
        &'a self,
        labels: &'a [&Name],
    ) -> impl Iterator<Item = &'a Victim> {
        labels.iter().filter_map(|label| self.by_label.get(*label)).flat_map(BTreeMap::values)
    }

    pub(super) fn get(&self, labels: &[&Name], job: JobRef) -> Option<&Victim> {
        labels.iter().find_map(|label| self.by_label.get(*label)?.get(&job))
    }

    /// An upper bound on what one of these hosts could give any preemptor. Returns `None` if nothing
    /// anywhere could be taken, or is being left.
    pub(in crate::scheduler) fn capacity_of(
        &self,
        cluster: &Cluster,
        hosts: &[HostId],
    ) -> Option<CapacitySummary> {
        let has_nothing_to_take = self.by_label.values().all(BTreeMap::is_empty)
            && cluster.preemption().terminating().is_empty()
            && cluster.preemption().suspended().is_empty()
            && cluster.slot_reservations().next().is_none();
        if self.by_label.is_empty() || has_nothing_to_take {
            return None;
        }
        let mut capacity = CapacitySummary::default();
        for host in hosts.iter().map(|id| &cluster.hosts()[*id]).filter(|host| host.takes_jobs()) {
            let mut kept = Resources::default();
            for (hold, held) in host.resources.timeline().holds() {
                let stays = hold.kind == HoldKind::Nominated
                    || (hold.kind == HoldKind::Running
                        && !self.by_label.values().any(|victims| victims.contains_key(&hold.job)));
                if stays {
                    kept.add(held);
                }
            }
            capacity.add(&CapacitySummary::of(&host.resources.total().available_after(&kept)));
        }
        Some(capacity)
    }
}
