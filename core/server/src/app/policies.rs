//! Lists the policies in force, with their health and their shadows.

use capstan_api::{peer::Peer, v1};
use capstan_model::Timestamp;
use capstan_sandbox::{Health, Monitor};

use super::App;
use crate::error::Result;

/// Lists the policies of the queues that the caller may see. Only administrators are shown shadows,
/// parameters and fault files.
pub(crate) async fn list_policies(app: &App, caller: Peer) -> Result<v1::ListPoliciesReply> {
    let monitors = app.config.monitors();
    app.read_as(caller, move |view, client| {
        let config = view.config();
        let is_administrator = client.caller.is_administrator(config);
        let mut visible = monitors.in_force();
        visible.retain(|monitor| {
            let queue = config.queue(&monitor.queue);
            queue.is_some_and(|queue| client.caller.may_see_queue(config, queue))
        });
        let (shadows, live): (Vec<_>, Vec<_>) =
            visible.into_iter().partition(|monitor| monitor.is_shadow());
        let mut policies = Vec::new();
        for monitor in live {
            let mut info = policy_info(&monitor, is_administrator, view.now());
            let shadow = shadows
                .iter()
                .find(|shadow| shadow.queue == monitor.queue && shadow.kind == monitor.kind);
            if is_administrator && let Some(shadow) = shadow {
                info.shadow = Some(shadow_info(shadow, view.now()).into());
            }
            policies.push(info);
        }
        Ok(v1::ListPoliciesReply { policies })
    })
    .await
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
    let status = match benched_until {
        _ if health.is_broken => "broken",
        Some(_) => "benched",
        None => "ok",
    };
    let mut params = Vec::new();
    let mut fault_file = None;
    if is_administrator {
        for (key, value) in &monitor.choice.params {
            params.push(v1::Param { key: key.clone(), value: value.clone() });
        }
        fault_file = health.fault_file.map(|path| path.display().to_string());
    }
    v1::PolicyInfo {
        queue: monitor.queue.to_string(),
        kind: monitor.kind.key().into(),
        module: monitor.choice.module.to_string(),
        digest: monitor.digest.clone(),
        params,
        calls: health.calls,
        rows: health.rows,
        time_s: health.time.as_secs_f64(),
        faults: health.faults,
        status: status.into(),
        last_fault: health.last_fault.map(|(_, why)| why),
        benched_until_time: benched_until,
        fault_file,
        shadow: None,
    }
}
