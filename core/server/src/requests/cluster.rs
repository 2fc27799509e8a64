//! Listings of queues, hosts, resources and policies, and the switches on queues and hosts.

use std::sync::Arc;

use capstan_api::v1::{self, switch_request::Kind};
use capstan_config::{HostSet, MemoryLimit, QueueConfig, Resource, RunLimit};
use capstan_engine::{HostView, QueueView, ResourceView, ShareView, SlotCounts};
use capstan_model::{Name, Owner, PolicyKind, Switch, Threshold, Timestamp, names};
use capstan_sandbox::{Health, Monitor};
use tonic::Status;

use super::{Client, invalid, refused};
use crate::controller::Controller;

const MAX_COMMENT_CHARS: usize = 500;

fn strings<'a>(names: impl IntoIterator<Item = &'a Name>) -> Vec<String> {
    names.into_iter().map(ToString::to_string).collect()
}

fn slot_counts(counts: SlotCounts, reserved: u64) -> Option<v1::SlotCounts> {
    let SlotCounts { pending, running, system_suspended, user_suspended, .. } = counts;
    Some(v1::SlotCounts { pending, running, system_suspended, user_suspended, reserved })
}

fn thresholds(thresholds: &[Threshold]) -> Vec<v1::ThresholdInfo> {
    thresholds
        .iter()
        .map(|&Threshold { index, schedule, stop }| v1::ThresholdInfo {
            index: index.name().into(),
            schedule,
            stop,
        })
        .collect()
}

fn resource_info(
    ResourceView { name, total, used }: ResourceView,
    scope: &str,
) -> v1::ResourceInfo {
    v1::ResourceInfo { name: name.to_string(), scope: scope.into(), total, used, description: None }
}

fn host_names(hosts: Option<&HostSet>) -> Vec<String> {
    hosts.into_iter().flatten().map(|(host, _)| host.to_string()).collect()
}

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

fn host_info(view: HostView) -> v1::HostInfo {
    v1::HostInfo {
        clock_skew_s: None,
        agent: None,
        gpu_devices: view.config.gpu_devices.clone(),
        name: view.config.name.to_string(),
        status: view.status.name().into(),
        comment: view.comment.filter(|comment| !comment.is_empty()),
        max_slots: view.max_slots,
        slots: slot_counts(view.counts, view.reserved),
        cpus: view.hardware.as_ref().map(|hardware| view.config.cpus(hardware)),
        host_type: view.hardware.map(|hardware| hardware.host_type),
        tags: strings(&view.config.tags),
        resources: view
            .resources
            .into_iter()
            .map(|resource| resource_info(resource, "host"))
            .collect(),
        load: view.load.map(v1::Status::load_of).unwrap_or_default(),
        thresholds: thresholds(&view.config.thresholds),
    }
}

fn shadow_info(monitor: &Monitor, now: Timestamp) -> v1::ShadowInfo {
    let Health { compared, disagreed, skipped, disagreements, .. } = monitor.health();
    let event = |(at, text): (Timestamp, String)| v1::Event { time: at.as_secs_f64(), text };
    let policy = Some(Box::new(policy_info(monitor, true, now)));
    v1::ShadowInfo {
        policy,
        compared,
        disagreed,
        skipped,
        disagreements: disagreements.into_iter().map(event).collect(),
    }
}

fn policy_info(monitor: &Monitor, is_administrator: bool, now: Timestamp) -> v1::PolicyInfo {
    let health = monitor.health();
    let benched_until = health.benched_until(now).map(Timestamp::as_secs_f64);
    let params = monitor.choice.params.iter().filter(|_| is_administrator);
    v1::PolicyInfo {
        queue: monitor.queue.to_string(),
        kind: monitor.kind.key().into(),
        module: monitor.choice.module.to_string(),
        digest: monitor.digest.clone(),
        params: params
            .map(|(key, value)| v1::Param { key: key.clone(), value: value.clone() })
            .collect(),
        calls: health.calls,
        rows: health.rows,
        time_s: health.time.as_secs_f64(),
        faults: health.faults,
        status: if health.is_broken { "broken" } else { benched_until.map_or("ok", |_| "benched") }
            .into(),
        last_fault: health.last_fault.map(|(_, why)| why),
        benched_until_time: benched_until,
        fault_file: health
            .fault_file
            .filter(|_| is_administrator)
            .map(|path| path.display().to_string()),
        shadow: None,
    }
}

impl Controller {
    /// `user` is the one that the request names.
    pub(crate) fn list_queues(
        &mut self,
        client: &Client,
        request: &v1::ListQueuesRequest,
        user: Option<Owner>,
    ) -> Result<v1::ListQueuesReply, Status> {
        let config = self.engine.config().clone();
        let mut views = self.engine.queues();
        views.retain(|view| {
            view.config.as_ref().is_none_or(|queue| client.caller.may_see_queue(&config, queue))
        });
        if let Some(unknown) =
            request.names.iter().find(|name| !views.iter().any(|view| *view.name == **name))
        {
            let near = names::did_you_mean(unknown, views.iter().map(|view| &view.name));
            return Err(Status::not_found(format!(
                "no queue that you may use is called `{unknown}`{near}"
            )));
        }
        let hosts = (!request.host.is_empty())
            .then(|| self.hosts_named(std::slice::from_ref(&request.host)))
            .transpose()?;
        let is_wanted = |queue: &QueueConfig| {
            let shares_a_host = |(own, asked): (&HostSet, &HostSet)| {
                asked.keys().any(|host| own.contains_key(host))
            };
            user.as_ref()
                .is_none_or(|user| config.admits(queue, user) || queue.users.contains(&user.name))
                && queue.hosts.as_ref().zip(hosts.as_ref()).is_none_or(shares_a_host)
        };
        views.retain(|view| {
            view.config.as_ref().is_none_or(is_wanted)
                && (request.names.is_empty()
                    || request.names.iter().any(|name| *name == *view.name))
        });
        Ok(v1::ListQueuesReply {
            queues: views.into_iter().map(|view| self.queue_info(view)).collect(),
        })
    }

    fn queue_info(&mut self, view: QueueView) -> v1::QueueInfo {
        let share =
            |ShareView { name, is_user, shares, factor, slot_seconds, counts, .. }| v1::ShareInfo {
                name: name.to_string(),
                is_user,
                shares,
                factor,
                slot_seconds,
                slots: slot_counts(counts, 0),
            };
        let (open, active) = (
            view.closed.as_ref().map_or("Open", |_| "Closed"),
            view.inactive.as_ref().map_or("Active", |_| "Inact"),
        );
        v1::QueueInfo {
            name: view.name.to_string(),
            status: format!("{open}:{active}"),
            is_open: view.closed.is_none(),
            is_active: view.inactive.is_none(),
            comment: [view.closed, view.inactive]
                .into_iter()
                .flatten()
                .find(|comment| !comment.is_empty()),
            is_default: self.engine.config().general.default_queues.contains(&view.name),
            slots: slot_counts(view.counts, view.reserved),
            pending_jobs: view.counts.pending_jobs,
            shares: self.engine.shares(&view.name, self.now).into_iter().map(share).collect(),
            ..view.config.as_ref().map(queue_settings).unwrap_or_default()
        }
    }

    pub(crate) fn list_hosts(
        &self,
        request: &v1::ListHostsRequest,
    ) -> Result<v1::ListHostsReply, Status> {
        let named =
            (!request.names.is_empty()).then(|| self.hosts_named(&request.names)).transpose()?;
        let is_wanted = |view: &HostView| {
            named.as_ref().is_none_or(|hosts| hosts.contains_key(&view.config.name))
        };
        let info = |view: HostView| v1::HostInfo {
            clock_skew_s: self.links.skew_s(&view.config.name),
            agent: self.links.agent(&view.config.name).cloned(),
            ..host_info(view)
        };
        Ok(v1::ListHostsReply {
            hosts: self.engine.hosts().into_iter().filter(is_wanted).map(info).collect(),
        })
    }

    pub(crate) fn list_resources(&self) -> v1::ListResourcesReply {
        let (hosts, pools) = (self.engine.hosts(), self.engine.pools());
        let info = |(name, resource): (&Name, &Resource)| {
            let counted = hosts
                .iter()
                .flat_map(|host| &host.resources)
                .chain(&pools)
                .filter(|view| view.name == *name);
            let (total, used) =
                counted.fold((0.0, 0.0), |sum, view| (sum.0 + view.total, sum.1 + view.used));
            let (scope, total) = match resource {
                Resource::Tag => (
                    "tag",
                    hosts.iter().filter(|host| host.config.tags.contains(name)).count() as f64,
                ),
                Resource::PerHost => ("host", total),
                Resource::Pool(_) => ("cluster", total),
            };
            let description = self.engine.config().cluster.descriptions.get(name).cloned();
            v1::ResourceInfo {
                description,
                ..resource_info(ResourceView { name: name.clone(), total, used }, scope)
            }
        };
        v1::ListResourcesReply {
            resources: self.engine.config().cluster.resources.iter().map(info).collect(),
        }
    }

    pub(crate) fn list_policies(&self, Client { caller, .. }: &Client) -> v1::ListPoliciesReply {
        let config = self.engine.config();
        let visible = self.monitors.iter().filter(|monitor| {
            config.queue(&monitor.queue).is_some_and(|queue| caller.may_see_queue(config, queue))
        });
        let (shadows, live): (Vec<_>, Vec<_>) = visible.partition(|monitor| monitor.is_shadow());
        let is_administrator = caller.is_administrator(config);
        let info = |live: &Arc<Monitor>| {
            let shadow = shadows
                .iter()
                .find(|it| is_administrator && (&it.queue, it.kind) == (&live.queue, live.kind));
            v1::PolicyInfo {
                shadow: shadow.map(|it| shadow_info(it, self.now).into()),
                ..policy_info(live, is_administrator, self.now)
            }
        };
        v1::ListPoliciesReply { policies: live.into_iter().map(info).collect() }
    }

    pub(crate) fn switch(
        &mut self,
        client: &Client,
        request: v1::SwitchRequest,
    ) -> Result<v1::SwitchReply, Status> {
        let switch = match request.kind() {
            Kind::HostClosed => Switch::HostClosed,
            Kind::QueueClosed => Switch::QueueClosed,
            Kind::QueueInactive => Switch::QueueInactive,
            Kind::Unspecified => return Err(invalid("no switch was given")),
        };
        let comment = request.on.then(|| request.comment.chars().take(MAX_COMMENT_CHARS).collect());
        let words: Vec<_> = request.names.iter().flat_map(|word| names::split_list(word)).collect();
        Ok(v1::SwitchReply {
            names: strings(
                &self.engine.switch(&client.caller, switch, &words, comment).map_err(refused)?,
            ),
        })
    }
}
