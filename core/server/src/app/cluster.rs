//! Describes the cluster as a whole, and opens and closes its queues and hosts.

use capstan_api::{
    peer::Peer,
    v1::{self, switch_request::Kind},
};
use capstan_model::{Switch, names};

use super::{App, auth::Client, certificates::certificate_info, convert::strings};
use crate::{
    error::{OperationError, Result},
    txn::View,
};

/// A longer comment on a switch is cut off.
const MAX_COMMENT_CHARS: usize = 500;

/// Opens or closes hosts or queues, or activates or inactivates queues.
pub(crate) async fn switch(
    app: &App,
    caller: Peer,
    request: v1::SwitchRequest,
) -> Result<v1::SwitchReply> {
    app.write_as(caller, move |txn, client| {
        let switch = match request.kind() {
            Kind::HostClosed => Switch::HostClosed,
            Kind::QueueClosed => Switch::QueueClosed,
            Kind::QueueInactive => Switch::QueueInactive,
            Kind::Unspecified => return Err(OperationError::invalid("no switch was given")),
        };
        let comment = request.on.then(|| request.comment.chars().take(MAX_COMMENT_CHARS).collect());
        let words: Vec<_> = request.names.iter().flat_map(|word| names::split_list(word)).collect();
        let switched = txn.engine_mut().switch(&client.caller, switch, &words, comment)?;
        Ok(v1::SwitchReply { names: strings(&switched) })
    })
    .await
}

/// Returns what anyone may know of the cluster, and who the controller takes the caller to be.
pub(crate) async fn describe_cluster(app: &App, caller: Peer) -> Result<v1::ClusterInfo> {
    let host = app.authenticator.controller_host().clone();
    app.read_as(caller, move |view, client| Ok(cluster_info(view, client, &host))).await
}

/// The names of the settings that are on.
fn enabled<const N: usize>(settings: [(&str, bool); N]) -> Vec<String> {
    settings.into_iter().filter(|(_, is_on)| *is_on).map(|(name, _)| name.into()).collect()
}

fn cluster_info(view: &View, client: &Client, controller_host: &str) -> v1::ClusterInfo {
    let Client { caller, certificate, .. } = client;
    let config = view.config();
    let general = &config.general;
    let enforces = general.enforces;
    v1::ClusterInfo {
        name: config.cluster.name.to_string(),
        controller_host: controller_host.to_string(),
        default_queues: general.default_queues.iter().map(ToString::to_string).collect(),
        memory_per_slot: general.memory_per_slot,
        keep_finished_s: general.keep_finished.as_secs_f64(),
        terminate_interval_s: general.terminate_interval.as_secs_f64(),
        usage_half_life_s: general.usage_half_life.as_secs_f64(),
        time_slice_s: general.time_slice.as_secs_f64(),
        preempt_type: general.preempt_type.name().into(),
        preempt_mode: general.preempt_mode.name().into(),
        job_requeue: general.job_requeue,
        refuses_over_queue_limits: general.refuses_over_queue_limits,
        accounting_enforce: enabled([
            ("associations", enforces.associations),
            ("limits", enforces.limits),
            ("qos", enforces.qos),
        ]),
        cgroup: enabled([
            ("mem", general.cgroup.memory),
            ("cpu", general.cgroup.cpu),
            ("gpu", general.cgroup.gpu),
        ]),
        version: env!("CARGO_PKG_VERSION").into(),
        time: view.now().as_secs_f64(),
        caller: Some(v1::CallerInfo {
            user: caller.user.name.to_string(),
            is_administrator: caller.is_administrator(config),
            certificate: certificate
                .as_ref()
                .map(|certificate| certificate_info(view, certificate)),
        }),
    }
}
