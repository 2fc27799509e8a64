//! Checks that accounts, users and QOS are consistent after a series of commands.

use std::collections::BTreeSet;

use super::Accounting;
use crate::{Name, names};

/// The deepest that accounts may nest. No real site comes near this, and it bounds every walk up the tree.
const MAX_DEPTH: usize = 64;

pub(super) fn check(all: &Accounting) -> Result<(), String> {
    if let Some(missing) = named_qos(all).find(|name| !all.qos.contains_key(*name)) {
        let near = names::did_you_mean(missing, all.qos.keys());
        return Err(format!("QOS `{missing}` is named, and would not exist{near}"));
    }
    for (user, account) in &all.users {
        if all.association(user, account).is_none() {
            return Err(format!(
                "user `{user}` is not in `{account}`, so it cannot be their default account"
            ));
        }
    }
    if all.in_tree_order().iter().any(|(depth, ..)| *depth > MAX_DEPTH) {
        return Err(format!("accounts may be at most {MAX_DEPTH} deep"));
    }
    for name in all.qos.keys() {
        if preempts_itself(all, name) {
            return Err(format!("QOS `{name}` would preempt itself, directly or through others"));
        }
    }
    Ok(())
}

/// Every QOS that an association or another QOS refers to.
fn named_qos(all: &Accounting) -> impl Iterator<Item = &Name> {
    let by_associations = all.associations().flat_map(|association| {
        let allowed = association.qos.iter().flatten();
        allowed.chain(association.qos_changes.keys()).chain(&association.default_qos)
    });
    by_associations.chain(all.qos.values().flat_map(|qos| &qos.preempts))
}

/// Whether following `Preempt` from a QOS leads back to that QOS. Every QOS that is named must exist.
fn preempts_itself(all: &Accounting, name: &Name) -> bool {
    let mut reached = BTreeSet::new();
    let mut to_visit: Vec<_> = all.qos[name].preempts.iter().collect();
    while let Some(victim) = to_visit.pop() {
        if reached.insert(victim) {
            to_visit.extend(&all.qos[victim].preempts);
        }
    }
    reached.contains(name)
}
