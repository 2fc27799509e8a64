//! Scores for pending jobs, from each queue's priority policy.
//!
//! A score may depend on the time and on usage, so scores from different moments are never compared.
//! A queue's scores form a *generation*, which has one snapshot of facts and fair-share factors. New
//! jobs are scored against that snapshot. The next generation is built on another thread by a
//! [`Refresh`], and swapped in whole.

mod generation;
mod refresh;

use std::sync::Arc;

use capstan_model::{Alarm, JobRef, Timestamp};

use generation::{Generation, reads_users};
use refresh::{QueueRefresh, RefreshId};
pub use refresh::{Refresh, Refreshed};

use super::pending::{ClassQueue, PendingJob, PendingJobs};
use crate::{
    cluster::Cluster,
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

fn refresh_alarm(cluster: &Cluster, now: Timestamp) -> Alarm {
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

    /// Gives every queue a new generation, without scoring any job again.
    pub(super) fn restart(&mut self, cluster: &Cluster, policies: &Policies, now: Timestamp) {
        self.generations = new_generations(cluster, policies, now);
    }

    /// Has every queue take part in the next refresh, unless one is installed for it before then.
    pub(super) fn mark_incomplete(&mut self) {
        for generation in self.generations.values_mut() {
            generation.is_incomplete = true;
        }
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
            jobs.sort_by_cached_key(|job| job.class);
            let keys =
                self.score(cluster, policies, queue, jobs.iter().map(|job| &job.pending), now);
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
        jobs: impl Iterator<Item = &'a PendingJob> + Clone,
        now: Timestamp,
    ) -> Vec<u64> {
        let rows = jobs.map(|job| &job.row);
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
        let unscored = |job: &JobRef| PendingJob::unscored(cluster, &cluster.jobs()[*job]);
        let mut jobs: Vec<_> = jobs.iter().map(unscored).collect();
        let keys = self.score(cluster, policies, queue, jobs.iter(), now);
        for (job, key) in jobs.iter_mut().zip(keys) {
            job.score_key = key;
        }
        jobs.sort_by_key(PendingJob::rank);
        jobs.into_iter().map(|pending| pending.job).collect()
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
        let mut row = PendingJob::unscored(cluster, active).row;
        if !active.is_eligible {
            row.eligible_since = now;
        }
        let generation = &mut self.generations[queue];
        generation.add_users(cluster, policies, std::iter::once(&row.request.share_key), now);
        let policy = &mut policies.of_mut(queue).priority;
        generation.fill_table(policy, &[&row]);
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
            let classes = classes.into_iter().map(|(request, jobs)| (request.class, jobs.clone()));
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

    pub(super) fn awaits(&self, refreshed: &Refreshed) -> bool {
        Arc::ptr_eq(&refreshed.id, &self.latest_refresh)
    }

    pub(super) fn abandon_refresh(
        &mut self,
        cluster: &Cluster,
        pending: &mut PendingJobs,
        now: Timestamp,
    ) {
        self.next_refresh = Some(refresh_alarm(cluster, now));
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
