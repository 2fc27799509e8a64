//! Lists the hosts, and the resources that they and the cluster have.

use capstan_api::{peer::Peer, v1};
use capstan_config::Resource;
use capstan_engine::{HostView, ResourceView};

use super::{
    App,
    convert::{slot_counts, strings, thresholds},
    request::hosts_named,
};
use crate::{agents::AgentHub, error::Result};

/// Lists the hosts that the request names, or all hosts.
pub(crate) async fn list_hosts(
    app: &App,
    caller: Peer,
    request: v1::ListHostsRequest,
) -> Result<v1::ListHostsReply> {
    let hub = app.hub.clone();
    app.read_as(caller, move |view, _| {
        let mut hosts = view.engine().hosts();
        if !request.names.is_empty() {
            let named = hosts_named(view.config(), &request.names)?;
            hosts.retain(|host| named.contains_key(&host.config.name));
        }
        let hosts = hosts.into_iter().map(|host| host_info(host, &hub)).collect();
        Ok(v1::ListHostsReply { hosts })
    })
    .await
}

/// Lists each resource of cb.yaml, with its total and its use over the whole cluster.
pub(crate) async fn list_resources(app: &App, caller: Peer) -> Result<v1::ListResourcesReply> {
    app.read_as(caller, |view, _| {
        let cluster = &view.config().cluster;
        let hosts = view.engine().hosts();
        let pools = view.engine().pools();
        let mut resources = Vec::new();
        for (name, resource) in &cluster.resources {
            let mut sum = ResourceView { name: name.clone(), total: 0.0, used: 0.0 };
            for part in hosts.iter().flat_map(|host| &host.resources).chain(&pools) {
                if part.name == *name {
                    sum.total += part.total;
                    sum.used += part.used;
                }
            }
            let scope = match resource {
                Resource::Tag => {
                    let tagged = hosts.iter().filter(|host| host.config.tags.contains(name));
                    sum.total = tagged.count() as f64;
                    "tag"
                }
                Resource::PerHost => "host",
                Resource::Pool(_) => "cluster",
            };
            let description = cluster.descriptions.get(name).cloned();
            resources.push(v1::ResourceInfo { description, ..resource_info(sum, scope) });
        }
        Ok(v1::ListResourcesReply { resources })
    })
    .await
}

fn resource_info(
    ResourceView { name, total, used }: ResourceView,
    scope: &str,
) -> v1::ResourceInfo {
    v1::ResourceInfo { name: name.to_string(), scope: scope.into(), total, used, description: None }
}

fn host_info(view: HostView, hub: &AgentHub) -> v1::HostInfo {
    v1::HostInfo {
        clock_skew_s: hub.clock_skew_s(&view.config.name),
        agent: hub.agent_info(&view.config.name),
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
