//! Warns of names that the configuration and the accounts expect of each other, and do not find.
//! The two are edited separately, so neither can be refused for that.

use std::collections::BTreeSet;

use capstan_config::Resource;
use capstan_model::{accounting::measure, names};

use crate::cluster::Cluster;

/// A warning for each QOS that a queue names, and each resource that a limit names, which does not exist.
pub(crate) fn missing_names(cluster: &Cluster) -> BTreeSet<String> {
    let config = cluster.config();
    let accounting = cluster.accounting_or_default();
    let mut warnings = BTreeSet::new();
    for queue in &config.queues {
        if let Some(qos) = &queue.qos
            && !accounting.qos.contains_key(qos)
        {
            let name = &queue.name;
            warnings.insert(format!(
                "queue `{name}` has no limits of QOS `{qos}` until there is such a QOS"
            ));
        }
    }

    let mut known = Vec::new();
    for (name, resource) in &config.cluster.resources {
        let family = if matches!(resource, Resource::Pool(_)) { "license" } else { "gres" };
        known.push(format!("{family}/{name}").to_lowercase());
    }
    known.push(measure::GPU.into());
    let of_qos = accounting.qos.values().map(|qos| &qos.caps);
    let of_associations = accounting.associations().map(|association| &association.caps);
    for caps in of_qos.chain(of_associations) {
        for measure in caps.values().flat_map(|limits| limits.keys()) {
            let is_site_resource = measure.contains('/');
            if is_site_resource && !known.iter().any(|name| **name == **measure) {
                let hint = names::did_you_mean(measure, &known);
                warnings.insert(format!(
                    "a limit counts `{measure}`, which cb.yaml does not have{hint}"
                ));
            }
        }
    }
    warnings
}
