//! Shares the rules of accounts and QOS among the classes that have the same ones. A user's many
//! classes then cost one walk of the account tree, at a submission and after a `sacctmgr` edit.

use std::{collections::BTreeMap, sync::Arc};

use capstan_model::{Name, Request};

use super::{AccountingRules, CounterIds, rules::Needs};
use crate::cluster::{Cluster, ResolvedRequest};

/// A user, an account, a QOS and a queue's QOS.
type Key = (Name, Name, Name, Option<Name>);

#[derive(Default)]
pub(in crate::cluster) struct RuleCache {
    rules: BTreeMap<Key, Arc<AccountingRules>>,
    counter_ids: CounterIds,
}

impl RuleCache {
    pub(in crate::cluster) fn of(
        &mut self,
        cluster: &Cluster,
        request: &Request,
    ) -> Arc<AccountingRules> {
        let queue_qos = cluster.config.queue(&request.queue).and_then(|queue| queue.qos.as_ref());
        let key = (
            request.owner.name.clone(),
            request.account.clone(),
            request.qos.clone(),
            queue_qos.cloned(),
        );
        let rules = self.rules.entry(key).or_insert_with(|| {
            let Some(accounting) = cluster.accounting() else { return Arc::default() };
            let is_enforced = cluster.config.general.enforces.limits;
            Arc::new(AccountingRules::new(
                accounting,
                request,
                queue_qos,
                is_enforced,
                &mut self.counter_ids,
            ))
        });
        rules.clone()
    }

    pub(in crate::cluster) fn needs_of(&mut self, request: &ResolvedRequest) -> Needs {
        AccountingRules::needs_of(request, &mut self.counter_ids)
    }

    pub(in crate::cluster) fn counter_ids(&self) -> &CounterIds {
        &self.counter_ids
    }

    /// Forgets all rules. The counters keep their numbers.
    pub(in crate::cluster) fn clear(&mut self) {
        self.rules.clear();
    }
}
