//! The configurations that have been in force, and what differs between them.

use std::sync::Arc;

use capstan_api::v1;
use capstan_model::{Name, Timestamp};
use capstan_sandbox::Monitor;
use capstan_store::{AppliedPolicy, Provenance, StoredConfig};
use tonic::Status;

use crate::controller::Controller;

pub(crate) fn applied(monitors: &[Arc<Monitor>]) -> Vec<AppliedPolicy> {
    let applied = |monitor: &Arc<Monitor>| AppliedPolicy {
        queue: monitor.queue.clone(),
        kind: monitor.kind.key().into(),
        is_shadow: monitor.is_shadow(),
        module: monitor.choice.module.to_string(),
        digest: monitor.digest.clone(),
    };
    monitors.iter().map(applied).collect()
}

pub(crate) fn provenance(
    user: Name,
    action: String,
    monitors: &[Arc<Monitor>],
    at: Timestamp,
) -> Provenance {
    Provenance { at, user, action, policies: applied(monitors) }
}

/// The modules that differ in the queues that both have, a line each.
pub(crate) fn swaps(old: &[AppliedPolicy], new: &[AppliedPolicy]) -> Vec<String> {
    let same_place = |all: &[AppliedPolicy], own: &AppliedPolicy| {
        all.iter()
            .find(|it| {
                (&it.queue, &it.kind, it.is_shadow) == (&own.queue, &own.kind, own.is_shadow)
            })
            .cloned()
    };
    let line = |own: &AppliedPolicy, change: String| {
        format!(
            "Queue {}: {} {} {change}",
            own.queue,
            own.kind,
            if own.is_shadow { "shadow" } else { "policy" }
        )
    };
    let swapped = new.iter().filter_map(|new| {
        Some(line(
            new,
            match same_place(old, new) {
                Some(old) if old.module != new.module => {
                    format!("{} -> {}", old.module, new.module)
                }
                Some(old) if old.digest != new.digest => {
                    format!("{} {:.12} -> {:.12}", new.module, old.digest, new.digest)
                }
                None if new.is_shadow => format!("none -> {}", new.module),
                _ => return None,
            },
        ))
    });
    let dropped = old.iter().filter(|old| old.is_shadow && same_place(new, old).is_none());
    swapped.chain(dropped.map(|old| line(old, format!("{} -> none", old.module)))).collect()
}

pub(crate) fn settings(old: &[u8], new: &[u8]) -> Vec<String> {
    let urls: Vec<_> = [old, new].into_iter().filter_map(capstan_config::store_url).collect();
    let hide =
        |line: String, url: &String| line.replace(url, &capstan_config::without_password(url));
    capstan_config::differences(old, new)
        .iter()
        .map(|change| urls.iter().fold(change.to_string(), hide))
        .collect()
}

/// Works on what [`capstan_store::Store::config_history`] gave. It parses every file, so it is not for the engine's thread.
pub(crate) fn listing(all: &[(u64, Provenance, Vec<u8>)]) -> Vec<v1::ConfigurationInfo> {
    let info = |(nth, (serial, own, text)): (usize, &(u64, Provenance, Vec<u8>))| {
        let policy = |policy: &AppliedPolicy| v1::AppliedPolicy {
            queue: policy.queue.to_string(),
            kind: policy.kind.clone(),
            shadow: policy.is_shadow,
            module: policy.module.clone(),
            digest: policy.digest.clone(),
        };
        let before = nth.checked_sub(1).map(|before| &all[before]);
        v1::ConfigurationInfo {
            serial: *serial,
            time: own.at.as_secs_f64(),
            user: own.user.to_string(),
            action: own.action.clone(),
            digest: capstan_sandbox::digest(text),
            in_force: nth + 1 == all.len(),
            policies: own.policies.iter().map(policy).collect(),
            settings: before.map(|(.., old)| settings(old, text)).unwrap_or_default(),
            changes: before
                .map(|(_, old, _)| swaps(&old.policies, &own.policies))
                .unwrap_or_default(),
        }
    };
    all.iter().enumerate().map(info).collect()
}

impl Controller {
    /// The configuration of this number, or with none the one that is so many before the last.
    pub(crate) fn past_config(
        &mut self,
        serial: Option<u64>,
        back: u64,
    ) -> Result<(u64, StoredConfig), Status> {
        let last = self.store(|store| store.config_serial())?;
        let wanted = serial.unwrap_or(last.saturating_sub(back));
        let missing = || match serial {
            Some(_) => {
                format!("there is no configuration {wanted}; `csadmin history` lists 1 to {last}")
            }
            None => "there has been no other configuration".into(),
        };
        Ok((
            wanted,
            self.store(|store| store.numbered_config(wanted))?
                .ok_or_else(|| Status::not_found(missing()))?,
        ))
    }
}
