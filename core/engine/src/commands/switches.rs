//! Closes and opens hosts and queues, and winds the cluster down.

use std::collections::BTreeSet;

use capstan_model::{Name, Switch};

use super::{Caller, RequestError, validate::known_queue};
use crate::cluster::{Cluster, Transition};

/// The hosts or queues for which the caller may turn a switch. For hosts, `words` is a host list as
/// in a queue's settings. For queues it is their names, or `all`.
pub(crate) fn targets(
    cluster: &Cluster,
    caller: &Caller,
    switch: Switch,
    words: &[&str],
) -> Result<Vec<Name>, RequestError> {
    caller.must_be_administrator(cluster.config())?;
    if words.is_empty() {
        return Err(RequestError::Invalid("name at least one, or `all`".into()));
    }
    if switch == Switch::HostClosed {
        let hosts = cluster.config().host_set(words).map_err(RequestError::NotFound)?;
        return Ok(hosts.into_keys().collect());
    }
    if words == ["all"] {
        return Ok(cluster.queues().values().map(|queue| queue.config.name.clone()).collect());
    }
    let mut names = Vec::new();
    for word in words {
        names.push(cluster.queue(known_queue(cluster, word)?).config.name.clone());
    }
    Ok(names)
}

/// Stops every queue from starting jobs, and ends every running job.
pub(crate) fn wind_down(cluster: &Cluster, hurried: bool) -> Vec<Transition> {
    // Jobs are found by their hosts, since a job's queue may have left the configuration.
    let on_hosts = cluster.hosts().iter().flat_map(|(_, host)| host.jobs.keys().copied());
    let running: BTreeSet<_> = on_hosts.collect();
    let mut transitions = vec![Transition::DeactivateQueues];
    transitions.extend(running.into_iter().map(|job| Transition::StopForShutdown { job, hurried }));
    transitions
}
