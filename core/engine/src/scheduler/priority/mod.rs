//! Scores for pending jobs, from each queue's priority policy.
//!
//! A score may depend on the time and on usage, so scores from different moments are never compared.
//! A queue's scores form a *generation*, which has one snapshot of facts and fair-share factors. New
//! jobs are scored against that snapshot. The next generation is built on another thread by a
//! [`Refresh`], and swapped in whole.

mod generation;
mod refresh;

use std::{collections::BTreeSet, sync::Arc};

use capstan_model::{Alarm, JobRef, Timestamp};

use generation::{Generation, reads_users};
use refresh::{QueueRefresh, RefreshId};
pub use refresh::{Refresh, Refreshed};

use super::{
    pending::{ClassQueue, PendingJob, PendingJobs},
    policy_input::{JobRow, is_scored_alike},
};
use crate::{
    cluster::{ActiveJob, Cluster, Reconfiguration},
    ids::{PerQueue, QueueId},
    policy::{Fact, Policies, Term},
};

/// Each queue's present generation, and the state of the refresh.
pub(super) struct Scores {
    generations: PerQueue<Generation>,
    /// When the next refresh is due, or `None` while one is under way.
    next_refresh: Option<Alarm>,
    /// The latest refresh, which is the only one that may be installed.
    latest_refresh: RefreshId,
}

pub(super) fn refresh_alarm(cluster: &Cluster, now: Timestamp) -> Alarm {
    Alarm::after(now, cluster.config().general.priority_interval)
}

fn new_generations(cluster: &Cluster, policies: &Policies, now: Timestamp) -> PerQueue<Generation> {
    cluster.queues().ids().map(|queue| Generation::new(cluster, policies, queue, now)).collect()
}

impl Scores {
    pub(super) fn new(cluster: &Cluster, policies: &Policies, now: Timestamp) -> Self {
        Self {
            generations: new_generations(cluster, policies, now),
            next_refresh: Some(refresh_alarm(cluster, now)),
            latest_refresh: RefreshId::default(),
        }
    }

    /// Gives a queue a generation for another policy, without scoring any job again. The queue takes
    /// part in the next refresh, unless one is installed for it before then.
    pub(super) fn restart(
        &mut self,
        cluster: &Cluster,
        policies: &Policies,
        queue: QueueId,
        now: Timestamp,
    ) {
        self.generations[queue] = Generation::new(cluster, policies, queue, now);
        self.generations[queue].is_incomplete = true;
    }

    /// Follows a reconfig, and returns the queues whose jobs may now get other scores.
    pub(super) fn reconfigure(
        &mut self,
        cluster: &Cluster,
        policies: &Policies,
        reconfiguration: &Reconfiguration,
        now: Timestamp,
    ) -> Vec<QueueId> {
        let Reconfiguration { old_config, has_other_accounts, old_queue_ids, classes, .. } =
            reconfiguration;
        self.generations
            .renumber(old_queue_ids, |queue| Generation::new(cluster, policies, queue, now));
        if self.next_refresh.is_some()
            && old_config.general.priority_interval != cluster.config().general.priority_interval
        {
            self.next_refresh = Some(refresh_alarm(cluster, now));
        }
        let rescored = classes.iter().filter(|change| !is_scored_alike(&change.old, &change.new));
        let with_other_columns: BTreeSet<_> =
            rescored.filter_map(|change| change.new.queue).collect();
        let mut stale = Vec::new();
        for (id, queue) in cluster.queues().iter() {
            self.generations[id].renumber(id);
            let has_other_tree = *has_other_accounts
                || old_config.user_groups != cluster.config().user_groups
                || old_config
                    .queue(&queue.config.name)
                    .is_none_or(|old| old.shares != queue.config.shares);
            if with_other_columns.contains(&id)
                || (has_other_tree && reads_users(policies.of(id).priority.needs()))
                || self.generations[id].has_stale_facts(cluster, policies, now)
            {
                self.generations[id].is_incomplete = true;
                stale.push(id);
            }
        }
        stale
    }

    pub(super) fn score_new_jobs(
        &mut self,
        cluster: &Cluster,
        policies: &mut Policies,
        pending: &mut PendingJobs,
        now: Timestamp,
    ) {
        for queue in cluster.queues().ids() {
            let mut jobs = pending.take_unscored(queue);
            if jobs.is_empty() {
                continue;
            }
            // The jobs of one class are handled together, while what they share is in the cache.
            jobs.sort_by_cached_key(|job| job.request.class);
            let keys = self.score(
                cluster,
                policies,
                queue,
                jobs.iter().map(|job| job.pending.row(&job.request)),
                now,
            );
            if keys.len() < jobs.len() {
                self.generations[queue].is_incomplete = true;
            }
            let mut keys = keys.into_iter();
            for mut job in jobs {
                if let Some(key) = keys.next() {
                    job.pending.score_key = key;
                }
                pending.insert_scored(job);
            }
        }
    }

    /// Scores jobs against their queue's present generation, up to the policy's first fault.
    fn score<'a>(
        &mut self,
        cluster: &Cluster,
        policies: &mut Policies,
        queue: QueueId,
        rows: impl Iterator<Item = JobRow<'a>> + Clone,
        now: Timestamp,
    ) -> Vec<u64> {
        let generation = &mut self.generations[queue];
        generation.add_users(
            cluster,
            policies,
            rows.clone().map(|row| &row.request.share_key),
            now,
        );
        generation.score(&mut policies.of_mut(queue).priority, rows, now)
    }

    /// Sorts pending jobs of one queue as they would stand if all were eligible.
    pub(super) fn sort(
        &mut self,
        cluster: &Cluster,
        policies: &mut Policies,
        queue: QueueId,
        jobs: &[JobRef],
        now: Timestamp,
    ) -> Vec<JobRef> {
        let mut unscored = Vec::with_capacity(jobs.len());
        for ActiveJob { job, request, .. } in jobs.iter().map(|job| cluster.jobs().at(*job)) {
            unscored.push((PendingJob::unscored(cluster, job, request), request));
        }
        let keys = self.score(
            cluster,
            policies,
            queue,
            unscored.iter().map(|(job, request)| job.row(request)),
            now,
        );
        for ((job, _), key) in unscored.iter_mut().zip(keys) {
            job.score_key = key;
        }
        unscored.sort_by_key(|(job, _)| job.rank());
        unscored.into_iter().map(|(pending, _)| pending.job).collect()
    }

    /// The score of a job that has not started, and the terms that make it up. A job that is not
    /// eligible is scored as if it had just become so.
    pub(super) fn explain(
        &mut self,
        cluster: &Cluster,
        policies: &mut Policies,
        job: JobRef,
        now: Timestamp,
    ) -> Option<(f64, Vec<Term>)> {
        let active = cluster.jobs().covering(job)?;
        if active.job.run().is_some() {
            return None;
        }
        let queue = active.request.queue?;
        let mut pending = PendingJob::unscored(cluster, active.job, active.request);
        if !active.is_eligible {
            pending.values.eligible_since = now;
        }
        let row = pending.row(active.request);
        let generation = &mut self.generations[queue];
        generation.add_users(cluster, policies, std::iter::once(&row.request.share_key), now);
        let policy = &mut policies.of_mut(queue).priority;
        generation.fill_table(policy, &[row]);
        let score = policy.decide(now)?[0];
        Some((score, policy.explain(0, now)?))
    }

    /// If a refresh is due, sets the alarm for the next, and returns the queues whose scores could
    /// differ by now. A policy that reads only the jobs' own columns never needs a refresh.
    pub(super) fn take_due_queues(
        &mut self,
        cluster: &Cluster,
        policies: &Policies,
        now: Timestamp,
    ) -> Vec<QueueId> {
        if !self.next_refresh.is_some_and(|alarm| alarm.has_rung(now)) {
            return Vec::new();
        }
        self.next_refresh = Some(refresh_alarm(cluster, now));
        let could_differ = |queue: &QueueId| {
            let needs = policies.of(*queue).priority.needs();
            self.generations[*queue].is_incomplete
                || reads_users(needs)
                || needs.facts.iter().any(Fact::varies)
        };
        cluster.queues().ids().filter(could_differ).collect()
    }

    /// Takes a snapshot of some queues, for another thread to score.
    pub(super) fn begin_refresh(
        &mut self,
        cluster: &Cluster,
        policies: &mut Policies,
        pending: &mut PendingJobs,
        queues: &[QueueId],
        now: Timestamp,
    ) -> Refresh {
        self.next_refresh = None;
        self.latest_refresh = RefreshId::default();
        pending.open_journal();
        let mut refresh = Refresh { id: self.latest_refresh.clone(), now, queues: Vec::new() };
        for &queue in queues {
            let classes: Vec<_> = pending.class_queues(queue).collect();
            let mut generation = Generation::new(cluster, policies, queue, now);
            if reads_users(policies.of(queue).priority.needs()) {
                let share_keys = classes.iter().map(|(request, _)| &request.share_key);
                generation.load_users(cluster, policies, share_keys, now);
            }
            let classes =
                classes.into_iter().map(|(request, jobs)| (request.clone(), jobs.clone()));
            refresh.queues.push(QueueRefresh {
                queue,
                policy: policies.of_mut(queue).take_spare_priority(),
                generation,
                classes: classes.collect(),
                keys: Vec::new(),
            });
        }
        refresh
    }

    pub(super) fn is_refreshing(&self) -> bool {
        self.next_refresh.is_none()
    }

    pub(super) fn awaits(&self, refreshed: &Refreshed) -> bool {
        Arc::ptr_eq(&refreshed.id, &self.latest_refresh)
    }

    pub(super) fn abandon_refresh(&mut self, pending: &mut PendingJobs, next: Alarm) {
        self.next_refresh = Some(next);
        self.latest_refresh = RefreshId::default();
        pending.close_journal();
    }

    /// Puts the latest refresh in force, and returns the old order. Any other refresh is dropped.
    pub(super) fn install(
        &mut self,
        cluster: &Cluster,
        policies: &mut Policies,
        pending: &mut PendingJobs,
        refreshed: Refreshed,
        now: Timestamp,
    ) -> Vec<Arc<ClassQueue>> {
        if !self.awaits(&refreshed) {
            return Vec::new();
        }
        self.next_refresh = Some(refresh_alarm(cluster, now));
        let mut queues = Vec::new();
        for (queue, generation, policy) in refreshed.generations {
            self.generations[queue] = generation;
            policies.of_mut(queue).keep_spare_priority(policy);
            queues.push(queue);
        }
        pending.install_rescored(&queues, refreshed.classes)
    }
}
