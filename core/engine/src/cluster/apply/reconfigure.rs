//! Takes a new configuration, or new accounts, in place.
//!
//! The cost follows the hosts, the queues and the classes, and not the jobs. Jobs are read only if a
//! class of theirs has gained or lost something that it needs in order to wait at all.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use capstan_config::Config;
use capstan_model::{JobRef, Name, Switch, accounting::Accounting};

use super::{Change, index};
use crate::{
    cluster::{ClassChange, Cluster, JobChange, Queue, Reconfiguration, ResolvedRequest},
    ids::{ClassId, PerQueue, QueueId},
};

pub(super) fn reconfigure(
    change: &mut Change<'_>,
    config: Arc<Config>,
    accounting: Option<Arc<Accounting>>,
) {
    let cluster = &mut *change.cluster;
    let old_config = std::mem::replace(&mut cluster.config, config.clone());
    let has_other_config = !Arc::ptr_eq(&old_config, &config);
    let has_other_accounts =
        cluster.accounting.as_ref().map(Arc::as_ptr) != accounting.as_ref().map(Arc::as_ptr);
    cluster.accounting = accounting.clone();
    cluster.usage.reprice(config.clone(), accounting, change.now, change.outbox);

    let old_queue_ids: PerQueue<_> =
        config.queues.iter().map(|queue| cluster.queue_id(&queue.name)).collect();
    let mut changed_queues = BTreeSet::new();
    if has_other_config {
        reconfigure_hosts(cluster);
        changed_queues = reconfigure_queues(cluster, &old_queue_ids);
    }

    let affects_all = old_config.general != config.general
        || old_config.cluster.resources != config.cluster.resources;
    let is_affected = |request: &ResolvedRequest| {
        let names_hosts =
            !request.asked.hosts.is_empty() || !request.asked.avoided_hosts.is_empty();
        affects_all
            || (has_other_config && names_hosts)
            || changed_queues.contains(&request.asked.queue)
            || request.queue != cluster.queue_id(&request.asked.queue)
    };
    let has_other_rules =
        has_other_accounts || old_config.general.enforces != config.general.enforces;
    let classes = cluster.classes.resolve_again(cluster, has_other_rules, is_affected);
    follow_classes(cluster, &classes);

    if config.general.kill_invalid_depend && !old_config.general.kill_invalid_depend {
        for active in cluster.jobs.iter().filter(|active| active.job.spec.dependency.is_some()) {
            cluster.eligibility.mark_dirty(active.job.reference);
        }
    }

    let refiled = classes_to_refile(cluster, &old_config, &classes);
    refile_jobs(change, &refiled);
    let refiled = refiled.into_iter().collect();
    change.delta.reconfiguration = Some(Box::new(Reconfiguration {
        old_config,
        has_other_config,
        has_other_accounts,
        old_queue_ids,
        classes,
        refiled,
    }));
}

fn reconfigure_hosts(Cluster { hosts, config, switches, .. }: &mut Cluster) {
    for id in hosts.reconfigure(config) {
        let comment = switches.get(&(Switch::HostClosed, hosts[id].name().clone())).cloned();
        hosts.edit(id, |host| host.closed = comment);
    }
}

/// Returns the names of the queues whose requests have to be resolved again.
fn reconfigure_queues(
    cluster: &mut Cluster,
    old_ids: &PerQueue<Option<QueueId>>,
) -> BTreeSet<Name> {
    let Cluster { queues, hosts, config, switches, .. } = cluster;
    let settings: PerQueue<_> = config.queues.iter().collect();
    queues.renumber(old_ids, |id| {
        let mut queue = Queue::new(settings[id], hosts);
        queue.closed = switches.get(&(Switch::QueueClosed, settings[id].name.clone())).cloned();
        queue.inactive = switches.get(&(Switch::QueueInactive, settings[id].name.clone())).cloned();
        queue
    });
    let mut changed = BTreeSet::new();
    for (id, settings) in settings.iter() {
        if queues[id].reconfigure(settings, hosts) {
            changed.insert(settings.name.clone());
        }
    }
    changed
}

fn count_in_other_queues(
    Cluster { jobs, limit_counters, .. }: &mut Cluster,
    operation: fn(u64, u64) -> u64,
) {
    for class in jobs.classes.iter() {
        limit_counters.count_in_other_queues(
            &class.request,
            &class.other_queues,
            class.jobs - class.started,
            operation,
        );
    }
}

/// Gives the jobs of each class its new request, and counts them against its new limits.
fn follow_classes(cluster: &mut Cluster, changes: &[ClassChange]) {
    if changes.is_empty() {
        return;
    }
    count_in_other_queues(cluster, u64::saturating_sub);
    let table = &mut cluster.jobs.classes;
    for change in changes {
        if let Some(class) = table.row_of(change.new.class).map(|row| table.get(row)) {
            cluster.limit_counters.move_class(change, class.jobs, class.started);
        }
    }
    let new_requests: BTreeMap<_, _> =
        changes.iter().map(|change| (change.new.class, change.new.clone())).collect();
    table.replace(&new_requests);
    count_in_other_queues(cluster, u64::saturating_add);

    for job in cluster.trials.jobs().collect::<Vec<_>>() {
        let active = cluster.jobs.at(job);
        if let Some(run) = active.job.run() {
            cluster.trials.remove(job, run);
            cluster.trials.add(job, run, active.request);
        }
    }
}

/// The classes whose jobs may have become eligible or ineligible, for a regular run or a trial run.
fn classes_to_refile(
    cluster: &Cluster,
    old_config: &Config,
    changes: &[ClassChange],
) -> BTreeSet<ClassId> {
    let mut classes = BTreeSet::new();
    for ClassChange { old, new } in changes {
        if old.is_schedulable() != new.is_schedulable()
            || old.queue.is_some() != new.queue.is_some()
        {
            classes.insert(new.class);
        }
    }
    // A queue's `reruns` says which of its jobs may have a trial run, if any may.
    let trial_terms = |config: &Config, name: &str| {
        config.queue(name).and_then(|queue| queue.trial_run.and(Some(queue.reruns)))
    };
    for (id, queue) in cluster.queues.iter() {
        if trial_terms(old_config, &queue.config.name)
            != trial_terms(&cluster.config, &queue.config.name)
        {
            let requests = cluster.jobs.classes.iter().flat_map(|class| class.requests());
            classes.extend(
                requests.filter(|request| request.queue == Some(id)).map(|request| request.class),
            );
        }
    }
    classes
}

fn refile_jobs(change: &mut Change<'_>, classes: &BTreeSet<ClassId>) {
    if classes.is_empty() {
        return;
    }
    let cluster = &mut *change.cluster;
    let affected = cluster
        .jobs
        .iter()
        .filter(|active| active.requests().any(|request| classes.contains(&request.class)));
    for job in affected.map(|active| active.job.reference).collect::<Vec<JobRef>>() {
        let active = cluster.jobs.at(job);
        let is_eligible = index::should_be_eligible(cluster, active, change.now);
        if active.job.run().is_some() && !active.job.is_on_trial() {
            if let Some(queue) = active.request.queue {
                cluster.queues[queue].running.insert(job);
            }
            change.delta.jobs.extend([JobChange::RunRemoved(job), JobChange::RunAdded(job)]);
        }
        if let Some(entry) = cluster.jobs.get_mut(job) {
            entry.is_eligible = is_eligible;
        }
        if is_eligible {
            change.delta.jobs.push(JobChange::BecameEligible(job));
        }
    }
}
