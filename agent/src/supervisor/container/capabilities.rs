//! What the kernel will do for an agent's jobs.

use capstan_api::v1::AgentInfo;
use nix::unistd::geteuid;

use super::{v1, v2};

/// What a cgroup can enforce.
pub(super) struct CgroupCapabilities {
    pub(super) version: u8,
    pub(super) memory: bool,
    pub(super) cpus: bool,
    pub(super) devices: bool,
}

pub(super) fn describe(capabilities: Option<CgroupCapabilities>) -> AgentInfo {
    let uid = geteuid().as_raw();
    let Some(CgroupCapabilities { version, memory, cpus, devices }) = capabilities else {
        return AgentInfo { uid, tracking: "process-tree".into(), ..AgentInfo::default() };
    };
    let all = [("mem", memory), ("cpu", cpus), ("gpu", devices && uid == 0)];
    let enforces = all.iter().filter(|(_, has)| *has).map(|(word, _)| word.to_string()).collect();
    AgentInfo { uid, tracking: format!("cgroup-v{version}"), enforces, ..AgentInfo::default() }
}

/// What an agent would say of its cgroups if it were this process. It makes none.
pub fn foresee() -> AgentInfo {
    describe(v1::predict_capabilities().or_else(v2::predict_capabilities))
}
