//! Describes how an agent's jobs are tracked, and which of their limits the kernel enforces.

use capstan_api::v1::AgentInfo;
use nix::unistd::geteuid;

use super::{v1, v2};

/// The limits that a cgroup can enforce.
pub(super) struct CgroupCapabilities {
    pub(super) version: u8,
    pub(super) memory: bool,
    pub(super) cpus: bool,
    pub(super) devices: bool,
}

/// Puts the capabilities in the controller's terms. `None` means that there are no cgroups.
pub(super) fn describe(capabilities: Option<CgroupCapabilities>) -> AgentInfo {
    let uid = geteuid().as_raw();
    let Some(CgroupCapabilities { version, memory, cpus, devices }) = capabilities else {
        return AgentInfo { uid, tracking: "process-tree".into(), ..AgentInfo::default() };
    };
    let mut enforces = Vec::new();
    // Only root may deny devices.
    for (resource, is_enforced) in [("mem", memory), ("cpu", cpus), ("gpu", devices && uid == 0)] {
        if is_enforced {
            enforces.push(resource.into());
        }
    }
    AgentInfo { uid, tracking: format!("cgroup-v{version}"), enforces, ..AgentInfo::default() }
}

/// Predicts what an agent started in place of this process would report about its cgroups. The call
/// makes no cgroup.
pub fn predict_agent_info() -> AgentInfo {
    describe(v1::predict_capabilities().or_else(v2::predict_capabilities))
}
