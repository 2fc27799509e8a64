//! Describes how each configuration came into force, and what differs from one to the next.

use std::{fmt, sync::Arc};

use capstan_api::v1;
use capstan_model::{Name, Timestamp};
use capstan_sandbox::Monitor;
use capstan_store::{AppliedPolicy, Provenance};

/// What put a configuration in force. The store keeps the text, which `csadmin history` shows.
#[derive(Debug, Clone, Copy)]
pub(crate) enum ConfigAction {
    /// A controller started.
    Start,
    Reconfig,
    /// An administrator went back to the configuration of this number.
    Rollback(u64),
    /// The members of `@system` groups changed. The files are the same, so the history gains no entry.
    RefreshGroups,
}

impl fmt::Display for ConfigAction {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Start => f.write_str("start"),
            Self::Reconfig => f.write_str("reconfig"),
            Self::Rollback(serial) => write!(f, "rollback to {serial}"),
            Self::RefreshGroups => Ok(()),
        }
    }
}

/// The record of the policies that `monitors` watch.
pub(super) fn applied_policies(monitors: &[Arc<Monitor>]) -> Vec<AppliedPolicy> {
    let applied = |monitor: &Arc<Monitor>| AppliedPolicy {
        queue: monitor.queue.clone(),
        kind: monitor.kind.key().into(),
        is_shadow: monitor.is_shadow(),
        module: monitor.choice.module.to_string(),
        digest: monitor.digest.clone(),
    };
    monitors.iter().map(applied).collect()
}

/// The record of who put a configuration in force, how, and with which policies.
pub(crate) fn provenance(
    user: Name,
    action: ConfigAction,
    monitors: &[Arc<Monitor>],
    at: Timestamp,
) -> Provenance {
    Provenance { at, user, action: action.to_string(), policies: applied_policies(monitors) }
}

/// How one policy of a queue differs between two configurations.
pub(super) enum PolicyChange<'a> {
    /// The queue names another module.
    Replaced {
        old: &'a AppliedPolicy,
        new: &'a AppliedPolicy,
    },
    /// The module has the same name and other contents.
    Rebuilt {
        old: &'a AppliedPolicy,
        new: &'a AppliedPolicy,
    },
    ShadowAdded(&'a AppliedPolicy),
    ShadowRemoved(&'a AppliedPolicy),
}

impl fmt::Display for PolicyChange<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (Self::Replaced { new: policy, .. }
        | Self::Rebuilt { new: policy, .. }
        | Self::ShadowAdded(policy)
        | Self::ShadowRemoved(policy)) = self;
        let role = if policy.is_shadow { "shadow" } else { "policy" };
        write!(f, "Queue {}: {} {role} ", policy.queue, policy.kind)?;
        match self {
            Self::Replaced { old, new } => write!(f, "{} -> {}", old.module, new.module),
            Self::Rebuilt { old, new } => {
                write!(f, "{} {:.12} -> {:.12}", new.module, old.digest, new.digest)
            }
            Self::ShadowAdded(new) => write!(f, "none -> {}", new.module),
            Self::ShadowRemoved(old) => write!(f, "{} -> none", old.module),
        }
    }
}

/// The policy among `all` that has the same queue, kind and role as `policy`.
fn counterpart<'a>(all: &'a [AppliedPolicy], policy: &AppliedPolicy) -> Option<&'a AppliedPolicy> {
    all.iter().find(|other| {
        other.queue == policy.queue
            && other.kind == policy.kind
            && other.is_shadow == policy.is_shadow
    })
}

/// The policies that differ between two configurations. The live policies of a queue that only one
/// configuration has are left out.
pub(super) fn policy_changes<'a>(
    before: &'a [AppliedPolicy],
    after: &'a [AppliedPolicy],
) -> Vec<PolicyChange<'a>> {
    let mut changes = Vec::new();
    for new in after {
        match counterpart(before, new) {
            Some(old) if old.module != new.module => {
                changes.push(PolicyChange::Replaced { old, new })
            }
            Some(old) if old.digest != new.digest => {
                changes.push(PolicyChange::Rebuilt { old, new })
            }
            None if new.is_shadow => changes.push(PolicyChange::ShadowAdded(new)),
            _ => {}
        }
    }
    for old in before {
        if old.is_shadow && counterpart(after, old).is_none() {
            changes.push(PolicyChange::ShadowRemoved(old));
        }
    }
    changes
}

/// The settings that differ between two texts of cb.yaml, a line each, with passwords hidden.
pub(super) fn settings(old: &[u8], new: &[u8]) -> Vec<String> {
    let urls: Vec<_> = [old, new].into_iter().filter_map(capstan_config::store_url).collect();
    let mut lines = Vec::new();
    for difference in capstan_config::differences(old, new) {
        let mut line = difference.to_string();
        for url in &urls {
            line = line.replace(url, &capstan_config::without_password(url));
        }
        lines.push(line);
    }
    lines
}

fn policy_info(policy: &AppliedPolicy) -> v1::AppliedPolicy {
    v1::AppliedPolicy {
        queue: policy.queue.to_string(),
        kind: policy.kind.clone(),
        shadow: policy.is_shadow,
        module: policy.module.clone(),
        digest: policy.digest.clone(),
    }
}

/// Describes each entry of [`capstan_store::Store::config_history`] by how it differs from the entry
/// before. This parses every file, so it belongs on a blocking thread.
pub(crate) fn describe_history(all: &[(u64, Provenance, Vec<u8>)]) -> Vec<v1::ConfigurationInfo> {
    let mut infos = Vec::new();
    for (nth, (serial, provenance, text)) in all.iter().enumerate() {
        let mut info = v1::ConfigurationInfo {
            serial: *serial,
            time: provenance.at.as_secs_f64(),
            user: provenance.user.to_string(),
            action: provenance.action.clone(),
            digest: capstan_sandbox::digest(text),
            in_force: nth + 1 == all.len(),
            policies: provenance.policies.iter().map(policy_info).collect(),
            ..Default::default()
        };
        if let Some((_, previous, previous_text)) = all[..nth].last() {
            info.settings = settings(previous_text, text);
            let changes = policy_changes(&previous.policies, &provenance.policies);
            info.changes = changes.iter().map(ToString::to_string).collect();
        }
        infos.push(info);
    }
    infos
}
