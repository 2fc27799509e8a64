//! Links the large site's policies natively, from their own source, to show what the sandbox costs.
//! The product itself cannot run a policy this way.

use std::sync::Arc;

use anyhow::{Result, anyhow};
use capstan_config::QueueConfig;
use capstan_engine::policy::{self, Kind, Needs, Policy, PolicySet, Ranking, Table, Term};
use capstan_model::Timestamp;
use capstan_policy::{self as sdk, testing::Trial};

/// The number of rows in one call. The sandbox gives a fast policy the same number.
const ROWS_PER_CALL: usize = 4096;

struct Native<K: Kind, P> {
    trial: Arc<Trial<P>>,
    needs: Arc<Needs<K>>,
    decide: fn(&P, &sdk::Table) -> Option<K::Answer>,
}

fn link<K: Kind, P: Send + Sync + 'static>(
    queue: &QueueConfig,
    configure: fn(&mut sdk::Setup) -> sdk::Result<P>,
    decide: fn(&P, &sdk::Table) -> Option<K::Answer>,
) -> Result<Box<dyn Policy<K>>> {
    let params: Vec<_> =
        queue.policy(K::KIND).params.iter().map(|(key, value)| (&**key, &**value)).collect();
    let trial = Trial::new(configure, &params).map_err(|why| anyhow!(why))?;
    let needs = Needs::parse(trial.names().0, trial.names().1).map_err(|why| anyhow!(why))?;
    Ok(Box::new(Native { trial: trial.into(), needs: needs.into(), decide }))
}

impl<K: Kind, P: Send + Sync + 'static> Policy<K> for Native<K, P> {
    fn needs(&self) -> Arc<Needs<K>> {
        self.needs.clone()
    }

    fn identity(&self) -> &str {
        "native"
    }

    fn rows_per_call(&self) -> usize {
        ROWS_PER_CALL
    }

    fn decide(&mut self, table: &Table, _: Timestamp) -> Option<K::Answer> {
        (self.decide)(
            &self.trial.policy,
            &self.trial.table_in_order(table.columns.clone(), table.facts.clone()),
        )
    }

    fn explain(&mut self, _: &Table, _: usize, _: Timestamp) -> Option<Vec<Term>> {
        None
    }

    fn fork(&self) -> Box<dyn Policy<K>> {
        Box::new(Self { trial: self.trial.clone(), needs: self.needs.clone(), decide: self.decide })
    }
}

/// Replaces the three policies that the large site calls with their native builds.
pub(crate) fn replace(policies: &mut PolicySet, queue: &QueueConfig) -> Result<()> {
    use sdk::{FairShare, HostOrder, Priority};
    policies.priority =
        link::<policy::Priority, _>(queue, multifactor::Multifactor::configure, |native, jobs| {
            native.scores(jobs).ok()
        })?;
    policies.fair_share =
        link::<policy::FairShare, _>(queue, fair_tree::FairTree::configure, |native, tree| {
            native.factors(tree).ok()
        })?;
    policies.host_order = link::<policy::HostOrder, _>(
        queue,
        resource_order::ResourceOrder::configure,
        |native, hosts| {
            native
                .rank(hosts)
                .ok()
                .map(|ranking| Ranking { keys: ranking.keys, vetoed: ranking.vetoed })
        },
    )?;
    Ok(())
}
