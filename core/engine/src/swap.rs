//! A reconfig that changes only policies. The jobs stay where they are, and are scored anew away from
//! the engine, as in any refresh.

use std::sync::Arc;

use capstan_config::Config;
use capstan_model::Timestamp;

use crate::{Engine, Refresh, Refreshed, policy::Policies, state::QueuePolicies};

/// Policies that have been tried, and wait for their scores.
pub struct Swap {
    config: Arc<Config>,
    deciders: Vec<QueuePolicies>,
}

impl Swap {
    /// Its policies, for [`Engine::reconfigured`].
    pub fn policies(&self) -> Vec<Policies> {
        self.deciders.iter().map(QueuePolicies::fork).collect()
    }
}

impl Engine {
    fn exchange(&mut self, Swap { config, deciders }: &mut Swap) {
        std::mem::swap(&mut self.config, config);
        for ((queue, config), other) in
            self.queues.iter_mut().zip(&self.config.queues).zip(deciders)
        {
            queue.config = config.clone();
            std::mem::swap(&mut queue.deciders, other);
        }
    }

    /// Tries the policies of a configuration that [differs in nothing else](Config::differs_only_in_policies),
    /// and gives the work of scoring under them. The old ones stay in force. No other refresh is
    /// begun until [`Self::finish_swap`] or [`Self::abandon_refresh`].
    pub fn begin_swap(
        &mut self,
        config: Arc<Config>,
        policies: Vec<Policies>,
        now: Timestamp,
    ) -> (Swap, Refresh) {
        let mut swap =
            Swap { config, deciders: policies.into_iter().map(QueuePolicies::new).collect() };
        self.exchange(&mut swap);
        self.dry_run_policies(now);
        let refresh = self.refresh_all(now);
        self.exchange(&mut swap);
        (swap, refresh)
    }

    /// Puts the policies in force, with scores that this engine [awaits](Self::awaits). Gives back
    /// what they replace, which may be slow to drop.
    pub fn finish_swap(
        &mut self,
        mut swap: Swap,
        refreshed: Refreshed,
        now: Timestamp,
    ) -> impl Send + use<> {
        self.exchange(&mut swap);
        // A queue whose policy has faulted gets no new generation, and its old one is of other facts.
        self.open_generations(now);
        self.queues.iter_mut().for_each(|queue| queue.generation.has_gaps = true);
        self.rankings = Default::default();
        self.waiting.retry_volatile();
        (self.install(refreshed, now), swap)
    }
}
