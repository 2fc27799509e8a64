//! Lists the queues, with their settings, counts and fair shares.

use capstan_api::{peer::Peer, v1};
use capstan_config::{Config, HostSet, MemoryLimit, QueueConfig, RunLimit};
use capstan_engine::{QueueView, ShareView};
use capstan_model::{Owner, PolicyKind, names};
use nix::unistd::User;

use super::{
    App,
    convert::{slot_counts, strings, thresholds},
    request::hosts_named,
};
use crate::{
    error::{OperationError, Result},
    sync::blocking,
    txn::View,
};

/// Lists the queues that the caller may see, and that the request's names, user and host select.
pub(crate) async fn list_queues(
    app: &App,
    caller: Peer,
    request: v1::ListQueuesRequest,
) -> Result<v1::ListQueuesReply> {
    let name = request.user.clone();
    let user = blocking(move || user_named(&name)).await?;
    app.read_as(caller, move |view, client| {
        let config = view.config().clone();
        let mut queues = view.engine().queues();
        // A queue that has left cb.yaml but still has jobs has no configuration, and is shown to all.
        queues.retain(|queue| {
            queue.config.as_ref().is_none_or(|queue| client.caller.may_see_queue(&config, queue))
        });
        for name in &request.names {
            if !queues.iter().any(|queue| *queue.name == **name) {
                let near = names::did_you_mean(name, queues.iter().map(|queue| &queue.name));
                return Err(OperationError::not_found(format!(
                    "no queue that you may use is called `{name}`{near}"
                )));
            }
        }
        let mut hosts = None;
        if !request.host.is_empty() {
            hosts = Some(hosts_named(&config, &[request.host])?);
        }
        let mut infos = Vec::new();
        for queue in queues {
            let is_named =
                request.names.is_empty() || request.names.iter().any(|name| *name == *queue.name);
            let is_wanted = |queue| serves(&config, queue, user.as_ref(), hosts.as_ref());
            if is_named && queue.config.as_ref().is_none_or(is_wanted) {
                infos.push(queue_info(view, queue));
            }
        }
        Ok(v1::ListQueuesReply { queues: infos })
    })
    .await
}

/// The user of this name, with impossible ids if the system does not know the name. An empty name and
/// `all` mean no user in particular. This may wait on a directory server.
fn user_named(name: &str) -> Option<Owner> {
    if name.is_empty() || name == "all" {
        return None;
    }
    let (uid, gid) = match User::from_name(name) {
        Ok(Some(user)) => (user.uid.as_raw(), user.gid.as_raw()),
        _ => (u32::MAX, u32::MAX),
    };
    Some(Owner { name: name.into(), uid, gid })
}

/// Whether a queue admits `user` and has any of `hosts`, as far as those are given.
fn serves(
    config: &Config,
    queue: &QueueConfig,
    user: Option<&Owner>,
    hosts: Option<&HostSet>,
) -> bool {
    let admits_user =
        user.is_none_or(|user| config.admits(queue, user) || queue.users.contains(&user.name));
    let has_host = match (&queue.hosts, hosts) {
        (Some(own), Some(asked)) => asked.keys().any(|host| own.contains_key(host)),
        _ => true,
    };
    admits_user && has_host
}

fn share_info(share: ShareView) -> v1::ShareInfo {
    let ShareView { name, is_user, shares, factor, slot_seconds, counts, .. } = share;
    let slots = slot_counts(counts, 0);
    v1::ShareInfo { name: name.to_string(), is_user, shares, factor, slot_seconds, slots }
}

fn queue_info(view: &mut View, queue: QueueView) -> v1::QueueInfo {
    let is_open = queue.closed.is_none();
    let is_active = queue.inactive.is_none();
    let open = if is_open { "Open" } else { "Closed" };
    let active = if is_active { "Active" } else { "Inact" };
    let mut comments = [queue.closed, queue.inactive].into_iter().flatten();
    v1::QueueInfo {
        name: queue.name.to_string(),
        status: format!("{open}:{active}"),
        is_open,
        is_active,
        comment: comments.find(|comment| !comment.is_empty()),
        is_default: view.config().general.default_queues.contains(&queue.name),
        slots: slot_counts(queue.counts, queue.reserved),
        pending_jobs: queue.counts.pending_jobs,
        shares: view.queue_shares(&queue.name).into_iter().map(share_info).collect(),
        ..queue.config.as_ref().map(queue_settings).unwrap_or_default()
    }
}

fn host_names(hosts: Option<&HostSet>) -> Vec<String> {
    hosts.into_iter().flatten().map(|(host, _)| host.to_string()).collect()
}

/// The fields that come from cb.yaml.
fn queue_settings(config: &QueueConfig) -> v1::QueueInfo {
    let preferred = config.hosts.iter().flatten().filter(|(_, level)| **level > 0);
    v1::QueueInfo {
        description: config.description.clone(),
        priority: config.priority,
        user_max_slots: config.user_max_slots,
        users: strings(&config.users),
        hosts: host_names(config.hosts.as_ref()),
        has_all_hosts: config.hosts.is_none(),
        host_preferences: preferred.map(|(host, level)| (host.to_string(), *level)).collect(),
        ownership_hosts: host_names(config.owned_hosts.as_ref()),
        preempts: strings(&config.preempts),
        requirement: config.requirement.to_string(),
        default_run_limit_s: config.run_limit.map(|limit| limit.default.as_secs_f64()),
        max_run_limit_s: config
            .run_limit
            .filter(|limit| limit.max != RunLimit::NONE)
            .map(|limit| limit.max.as_secs_f64()),
        memory_limit_bytes: match config.memory_limit {
            Some(MemoryLimit::Fixed(size)) => Some(size.0),
            Some(MemoryLimit::PerCore) | None => None,
        },
        memory_limit_per_core: config.memory_limit == Some(MemoryLimit::PerCore),
        slot_reserve_time_s: config.reserve_for.map(|time| time.as_secs_f64()),
        qos: config.qos.as_deref().map(String::from),
        backfill: config.backfill,
        backfill_window_s: config.backfill_window.map(|time| time.as_secs_f64()),
        trial_run_s: config.trial_run.map(|time| time.as_secs_f64()),
        job_factor: config.job_factor,
        oversubscribe: config.oversubscribe,
        exclusive: config.allows_exclusive,
        rerun_on_host_fail: config.reruns,
        thresholds: thresholds(&config.thresholds),
        policies: PolicyKind::ALL
            .map(|kind| (kind.key().into(), config.policy(kind).module.to_string()))
            .into(),
        ..v1::QueueInfo::default()
    }
}
