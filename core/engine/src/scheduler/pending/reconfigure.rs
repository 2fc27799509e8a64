//! Carries the pending jobs over a reconfig. A class keeps its jobs and their order, whatever else of
//! it changes.

use std::collections::BTreeSet;

use capstan_config::{Config, QueueConfig};

use super::{ClassStatus, PendingJobs, queue_standings};
use crate::{
    cluster::{ClassChange, Cluster, Reconfiguration},
    policy::Policies,
    scheduler::{preempt, summary::RequestSummary},
};

impl PendingJobs {
    /// Every job must have its score.
    pub(in crate::scheduler) fn reconfigure(
        &mut self,
        cluster: &Cluster,
        policies: &Policies,
        reconfiguration: &Reconfiguration,
    ) {
        let Reconfiguration {
            old_config, has_other_config, old_queue_ids, classes, refiled, ..
        } = reconfiguration;
        for id in refiled {
            self.edit(*id, |class| class.jobs = Default::default());
            self.classes.remove(id);
        }
        for ClassChange { old, new } in classes {
            // A class that only has other hosts fits no better until one of them is offered to it.
            if old.differs_only_in_hosts_from(new) {
                if let Some(class) = self.classes.get_mut(&new.class) {
                    class.request = new.clone();
                }
                continue;
            }
            let Some(class) = self.classes.get_mut(&new.class) else { continue };
            if let Some(rank) = class.jobs.first() {
                self.index.remove(&class.request, rank, &class.status);
            }
            class.request = new.clone();
            class.status = ClassStatus::Untried;
            class.summary = RequestSummary::of(new, preempt::can_preempt(cluster, new));
            class.summary.has_triable = class.jobs.first_triable().is_some();
        }

        // The wait lists name their queues, so the classes leave them before the queues are renumbered.
        let is_renumbered = old_queue_ids.iter().any(|(id, old_id)| *old_id != Some(id))
            || old_config.queues.len() != cluster.config().queues.len();
        if is_renumbered || may_loosen_limits(cluster.config(), reconfiguration) {
            self.retry_blocked_on_limits();
        }
        self.index.renumber(old_queue_ids);
        self.unscored = cluster.queues().defaults();
        for ClassChange { new, .. } in
            classes.iter().filter(|change| !change.old.differs_only_in_hosts_from(&change.new))
        {
            if let Some(class) = self.classes.get(&new.class)
                && let Some(rank) = class.jobs.first()
            {
                self.index.add(new, &class.summary, rank, &class.status);
            }
        }

        if *has_other_config {
            self.follow_queue_rules(cluster, old_config);
            self.queues = queue_standings(cluster, policies);
            self.reordering.has_new_scores = true;
            self.retry_on_tick();
            self.retry_on_release();
        }
        if !classes.is_empty() {
            self.score_moved_jobs_again(cluster);
        }
    }

    /// Has those classes tried again whose queues have other ways to start a job.
    fn follow_queue_rules(&mut self, cluster: &Cluster, old_config: &Config) {
        let mut changed = BTreeSet::new();
        for (id, queue) in cluster.queues().iter() {
            let new = &queue.config;
            let has_same_rules = old_config.queue(&new.name).is_some_and(|old| {
                (&old.preempts, old.oversubscribe, &old.thresholds)
                    == (&new.preempts, new.oversubscribe, &new.thresholds)
            });
            if !has_same_rules
                || old_config.general.preempt_type != cluster.config().general.preempt_type
            {
                changed.insert(Some(id));
            }
        }
        let classes =
            self.classes.iter().filter(|(_, class)| changed.contains(&class.request.queue));
        for id in classes.map(|(id, _)| *id).collect::<Vec<_>>() {
            self.set_status(id, ClassStatus::Untried);
            if let Some(class) = self.classes.get_mut(&id) {
                class.summary.may_preempt = preempt::can_preempt(cluster, &class.request);
            }
        }
    }

    fn score_moved_jobs_again(&mut self, cluster: &Cluster) {
        for (class, job) in self.moved.clone() {
            self.remove(class, job);
            if let Some(active) = cluster.jobs().get(job).filter(|active| active.is_eligible) {
                self.add(cluster, active);
            }
        }
    }
}

/// Whether a class that is itself unchanged may now be within a limit that it was over.
fn may_loosen_limits(
    config: &Config,
    Reconfiguration { old_config, classes, .. }: &Reconfiguration,
) -> bool {
    let counts_elsewhere = |ClassChange { old, new }: &ClassChange| !old.is_counted_like(new);
    let has_other_maximum =
        |(old, new): (&QueueConfig, &QueueConfig)| old.user_max_slots != new.user_max_slots;
    classes.iter().any(counts_elsewhere)
        || old_config.queues.iter().zip(&config.queues).any(has_other_maximum)
        || old_config.user_groups != config.user_groups
        || old_config.general != config.general
}
