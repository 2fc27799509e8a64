//! Reconfiguring, and refreshing the scores. Both leave the scoring to another thread.

use std::sync::Arc;

use capstan_config::Config;
use capstan_model::{JobRef, Name, PolicyKind, Timestamp, accounting::Accounting};

use super::Engine;
use crate::{
    cluster::Transition,
    ids::{PerQueue, QueueId},
    policy::{Policies, PolicySet},
    query::{Change, preview},
    scheduler::{Refresh, Refreshed},
};

/// A reconfig whose new policies have been tried, and wait for their scores. See
/// [`Engine::begin_reconfig`].
pub struct Reconfig {
    config: Arc<Config>,
    policies: Policies,
    /// The new policies under the present queues' numbers, if the reconfig renumbers the queues.
    for_present_queues: Option<Policies>,
    /// The present queues that get other policies.
    changed_queues: Vec<QueueId>,
}

impl Reconfig {
    /// New instances of the policies, with which to begin again.
    pub fn policies(&self) -> Vec<PolicySet> {
        self.policies.fork()
    }
}

/// After a reconfig, up to this many jobs are scored again at once, and more on another thread.
const MAX_SCORED_AT_ONCE: usize = 5_000;

impl Engine {
    /// Builds an engine for this cluster under another configuration, for a dry run. Its pending jobs
    /// are in the new order, and each policy has been tried on them.
    pub fn reconfigured(
        &self,
        config: Arc<Config>,
        policies: Vec<PolicySet>,
        now: Timestamp,
    ) -> Self {
        let mut next = Self::around(self.cluster.rebuild(config, now), policies, now);
        next.scheduler.inherit(&next.cluster, &self.scheduler, &self.cluster);
        next.scheduler.score_new_jobs(&next.cluster, &mut next.policies, now);
        let queues: Vec<_> = next.cluster.queues().ids().collect();
        next.scheduler.dry_run_policies(&next.cluster, &mut next.policies, &queues, now);
        next
    }

    /// What the first pass of `next`, from [`Self::reconfigured`], would do to jobs. Moves within a
    /// queue come last, in the new order. This engine must have had its own pass.
    pub fn preview(&mut self, mut next: Self, now: Timestamp) -> Vec<(JobRef, Change)> {
        let old = preview::positions(&self.cluster, &self.scheduler, &mut self.policies, now);
        let new = preview::positions(&next.cluster, &next.scheduler, &mut next.policies, now);
        next.advance(now);
        let mut changes = preview::changed_jobs(&self.cluster, &next.cluster);
        changes.extend(preview::moved_jobs(&next.cluster, old, new));
        changes
    }

    /// Begins a reconfig. It tries the policies that are new, and returns the work of scoring under
    /// them. `policies` has an entry for each queue of `config`, in order.
    ///
    /// The old configuration stays in force meanwhile. No other refresh begins until
    /// [`Self::finish_reconfig`] or [`Self::abandon_refresh`].
    pub fn begin_reconfig(
        &mut self,
        config: Arc<Config>,
        policies: Vec<PolicySet>,
        now: Timestamp,
    ) -> (Reconfig, Refresh) {
        let mut policies = Policies::new(policies);
        let names: PerQueue<_> = config.queues.iter().map(|queue| &queue.name).collect();
        let new_id = |name: &Name| names.iter().find(|(_, new)| **new == name).map(|(id, _)| id);
        let new_ids: PerQueue<_> =
            self.config().queues.iter().map(|queue| new_id(&queue.name)).collect();
        let mut for_present_queues = None;
        if new_ids.iter().any(|(id, new_id)| *new_id != Some(id)) {
            for_present_queues = Some(policies.fork_for(&new_ids, &self.policies));
        }

        let tried = for_present_queues.as_mut().unwrap_or(&mut policies);
        let mut changed_queues = Vec::new();
        for (id, queue) in self.cluster.queues().iter() {
            let has_other_shadow = |kind| {
                config
                    .queue(&queue.config.name)
                    .is_some_and(|new| new.shadow(kind) != queue.config.shadow(kind))
            };
            if !tried.of(id).is_same_as(self.policies.of(id))
                || PolicyKind::ALL.into_iter().any(has_other_shadow)
            {
                changed_queues.push(id);
            }
        }
        self.scheduler.dry_run_policies(&self.cluster, tried, &changed_queues, now);
        let refresh = self.scheduler.refresh(&self.cluster, tried, &changed_queues, now);
        (Reconfig { config, policies, for_present_queues, changed_queues }, refresh)
    }

    /// Puts a configuration in force, with scores that this engine [awaits](Self::awaits). If that
    /// gives many jobs other scores, a refresh is due at once. Returns what the configuration replaces,
    /// which may be slow to drop.
    pub fn finish_reconfig(
        &mut self,
        reconfig: Reconfig,
        refreshed: Refreshed,
        now: Timestamp,
    ) -> impl Send + use<> {
        let Reconfig { config, policies, for_present_queues, changed_queues } = reconfig;
        let (first, then) = match for_present_queues {
            Some(for_present_queues) => (for_present_queues, Some(policies)),
            None => (policies, None),
        };
        let old_config = self.config().clone();
        let old_policies = std::mem::replace(&mut self.policies, first);
        self.scheduler.policies_replaced(&self.cluster, &self.policies, &changed_queues, now);
        let old_order = self.install(refreshed, now);
        let stale = self.reconfigure(config, self.cluster.accounting().cloned(), then, now);
        self.score_again(&stale, now);
        (old_config, old_policies, old_order)
    }

    /// Changes the configuration or the accounts in place, and returns the queues whose scores are
    /// then stale. `policies` must be given if the queues get other numbers.
    pub(super) fn reconfigure(
        &mut self,
        config: Arc<Config>,
        accounting: Option<Arc<Accounting>>,
        policies: Option<Policies>,
        now: Timestamp,
    ) -> Vec<QueueId> {
        // The next pass makes these decisions again, under the new rules.
        let nominated: Vec<_> =
            self.cluster.preemption().nominations().map(|(job, _)| job).collect();
        self.apply_all(nominated.into_iter().map(Transition::CancelNomination), now);
        self.scheduler.retry_slot_reservations(&self.cluster);
        self.apply(Transition::ReleaseSlotReservations, now);
        self.update_pending_jobs(now);
        self.apply(Transition::Sweep, now);

        if let Some(policies) = policies {
            self.policies = policies;
        }
        self.ticker.reconfigure(&config);
        let mut delta = self.cluster.apply(
            Transition::Reconfigure { config, accounting },
            now,
            &mut self.outbox,
        );
        let mut stale = Vec::new();
        if let Some(reconfiguration) = delta.reconfiguration.take() {
            stale =
                self.scheduler.reconfigure(&self.cluster, &self.policies, &reconfiguration, now);
        }
        self.scheduler.notify(&self.cluster, delta);
        stale
    }

    /// Scores the jobs of these queues again if they are few, and otherwise makes a refresh due.
    pub(super) fn score_again(&mut self, queues: &[QueueId], now: Timestamp) {
        if queues.is_empty() {
            return;
        }
        let classes = queues.iter().flat_map(|queue| self.scheduler.pending().class_queues(*queue));
        if classes.map(|(_, jobs)| jobs.len()).sum::<usize>() > MAX_SCORED_AT_ONCE {
            return self.scheduler.make_refresh_due(now);
        }
        let refresh = self.scheduler.refresh(&self.cluster, &mut self.policies, queues, now);
        self.install(refresh.finish(), now);
    }

    /// The work of scoring jobs again, if a refresh is due and could change the order. The caller
    /// does that work on any thread, and gives the result to [`Self::install`]. No other refresh
    /// begins until then.
    pub fn begin_refresh(&mut self, now: Timestamp) -> Option<Refresh> {
        self.scheduler.begin_refresh(&self.cluster, &mut self.policies, now)
    }

    /// The work of scoring every queue again, due or not. It replaces any refresh that is under way.
    pub fn refresh_all(&mut self, now: Timestamp) -> Refresh {
        let queues: Vec<_> = self.cluster.queues().ids().collect();
        self.scheduler.refresh(&self.cluster, &mut self.policies, &queues, now)
    }

    /// Whether these are the scores of the refresh that this engine began last.
    pub fn awaits(&self, refreshed: &Refreshed) -> bool {
        self.scheduler.awaits(refreshed)
    }

    /// Gives up on the refresh that is under way.
    pub fn abandon_refresh(&mut self, now: Timestamp) {
        self.scheduler.abandon_refresh(&self.cluster, now);
    }

    /// Puts a refresh's scores in force. Returns the old order, which may be slow to drop.
    pub fn install(&mut self, refreshed: Refreshed, now: Timestamp) -> impl Send + use<> {
        self.scheduler.install(&self.cluster, &mut self.policies, refreshed, now)
    }
}
