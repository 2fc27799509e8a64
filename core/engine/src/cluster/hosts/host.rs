//! One host: its settings, its hardware, what its agent has reported, and its state.
//!
//! A host's state is not one stored value. [`Host::takes_jobs`] decides from the fields below
//! whether the scheduler may use the host, and [`Host::status`] names the state for listings.
//!
//! # Adding a state in which a host takes no jobs
//!
//! 1. Add the field that causes it to [`Host`], and read that field in `takes_jobs`.
//! 2. Add a variant to [`HostStatus`], to its `ALL` and to its `name`. Test for it in `status` before
//!    `Closed`, which stands for every other cause, and before `Unavailable` too if the host's agent may
//!    be gone. If the state has a comment, show that in `query/hosts.rs`.
//! 3. Set the field by a `Transition`, carried out in `cluster/apply/hosts.rs`. If the state must outlast
//!    a restart, whoever sets it, use `SetSwitch`: add a `Switch` in `capstan-model`, an arm to
//!    `set_switch`, and its stored name to both `switch_name` and `switch_named` in the store's
//!    `format/v1/host.rs`. Otherwise keep the field in `AgentState`, which `Hosts::inherit` carries
//!    over to the second engine of a dry run.
//! 4. Return that transition from a function of `commands`. An agent's news comes through
//!    `agents.proto` and the server's `app/agents.rs`. An administrator's needs a `SwitchRequest.Kind`
//!    in `scheduler.proto`, and verbs in `csadmin` and `scontrol update`. Search for `HostClosed`, since
//!    `commands/switches.rs` and `csadmin` take every other switch for a queue's.
//! 5. For pending jobs to name the state, add a `HostFilterReason` in `placement/filter.rs`, in the
//!    same order, and its words in `query/host_reasons.rs`.
//! 6. The API carries the status as its name, so the compiler cannot find the clients that match on it.
//!    Search for `closed_Adm` and `unavail`: `doctor`, `top`, `scheduler.proto`, the docs, and `sinfo`,
//!    which shows an unknown status as idle and has its own list of `STATES`.
//! 7. In `tests/scenarios/checks/model`, add it to the statuses that `takes_jobs` rules out, and to
//!    those that `is_up` rules out if the host's agent may be gone.

use std::{collections::BTreeMap, time::Duration};

use capstan_config::{HostConfig, MaxSlots};
use capstan_model::{Gpus, Hardware, JobRef, Load, Name, Sample, Size};

use crate::cluster::{HostResources, Resources};

/// Whether a host takes jobs, and if not, why.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum HostStatus {
    /// The host takes jobs.
    Ok,
    /// The host's agent is not connected, or has gone silent.
    Unavailable,
    /// The host was closed, or has left the configuration.
    Closed,
    /// An exclusive job has the host.
    Exclusive,
    /// The host has no free slot.
    Full,
    /// The host's load is past one of its thresholds.
    Busy,
}

impl HostStatus {
    /// Every status.
    pub const ALL: [Self; 6] =
        [Self::Ok, Self::Unavailable, Self::Closed, Self::Exclusive, Self::Full, Self::Busy];

    /// The status's name in listings.
    pub fn name(self) -> &'static str {
        match self {
            Self::Ok => "ok",
            Self::Unavailable => "unavail",
            Self::Closed => "closed_Adm",
            Self::Exclusive => "closed_Excl",
            Self::Full => "closed_Full",
            Self::Busy => "closed_Busy",
        }
    }
}

/// What is known of a host through its agent. None of this is stored.
#[derive(Clone, Default)]
pub(crate) struct AgentState {
    /// The id of the supervisor behind the agent, while the agent is connected.
    pub(crate) supervisor: Option<u64>,
    /// How long the controller has listened without hearing from the agent.
    pub(crate) silent_for: Duration,
    pub(crate) load: Option<Load>,
    /// What each job was using at the last report.
    pub(crate) samples: BTreeMap<JobRef, Sample>,
}

pub(crate) struct Host {
    pub(crate) config: HostConfig,
    /// The host's position in the configuration, which breaks ties between hosts.
    pub(crate) position: u32,
    /// Whether the host has left the configuration, and is kept only for the jobs that run on it.
    pub(crate) is_retired: bool,
    pub(crate) hardware: Option<Hardware>,
    /// The administrator's comment, if the host is closed to new jobs.
    pub(crate) closed: Option<String>,
    pub(crate) agent: AgentState,
    pub(crate) resources: HostResources,
    /// The jobs that have started here, each with the index of this host among its allocations.
    pub(crate) jobs: BTreeMap<JobRef, usize>,
    /// Rises whenever the host's hardware or load changes, so that a policy's cached answer about
    /// the host can be seen to be stale.
    pub(crate) revision: u64,
    /// How long the agent may be silent before the host counts as unavailable.
    pub(super) max_silence: Duration,
}

impl Host {
    /// A host without a `position` is a retired one.
    pub(super) fn new(config: HostConfig, position: Option<u32>, max_silence: Duration) -> Self {
        let mut host = Self {
            config,
            position: position.unwrap_or(u32::MAX),
            is_retired: position.is_none(),
            hardware: None,
            closed: None,
            agent: AgentState::default(),
            resources: HostResources::default(),
            jobs: BTreeMap::new(),
            revision: 0,
            max_silence,
        };
        host.resources.set_total(host.capacity());
        host
    }

    pub(crate) fn name(&self) -> &Name {
        &self.config.name
    }

    /// Whether the agent has missed enough reports for the state of its jobs to be in doubt.
    pub(crate) fn is_silent(&self) -> bool {
        self.agent.silent_for >= self.max_silence
    }

    pub(crate) fn is_up(&self) -> bool {
        self.agent.supervisor.is_some() && !self.is_silent()
    }

    /// Whether the host's state lets new jobs start on it, if it has the resources.
    pub(crate) fn takes_jobs(&self) -> bool {
        self.is_up() && self.closed.is_none() && !self.is_retired
    }

    /// The slots that the host could give a new job.
    pub(super) fn open_slots(&self) -> u64 {
        if self.takes_jobs() { self.resources.available().slots } else { 0 }
    }

    /// Whether the host takes jobs and has a free slot.
    pub(crate) fn is_open(&self) -> bool {
        self.open_slots() > 0
    }

    /// Whether the last reported load is past one of the host's own scheduling thresholds.
    pub(crate) fn is_busy(&self) -> bool {
        let Some(load) = &self.agent.load else { return false };
        self.config.thresholds.iter().any(|threshold| threshold.closes(load).is_some())
    }

    pub(crate) fn status(&self) -> HostStatus {
        if !self.is_up() {
            HostStatus::Unavailable
        } else if !self.takes_jobs() {
            HostStatus::Closed
        } else if self.resources.allocated().exclusive_jobs > 0 {
            HostStatus::Exclusive
        } else if self.resources.available().slots == 0 {
            HostStatus::Full
        } else if self.is_busy() {
            HostStatus::Busy
        } else {
            HostStatus::Ok
        }
    }

    pub(crate) fn cpus(&self) -> Option<u32> {
        self.hardware.as_ref().map(|hardware| self.config.cpus(hardware))
    }

    pub(crate) fn memory(&self) -> Option<Size> {
        self.config.memory.or(self.hardware.as_ref().map(|hardware| hardware.memory))
    }

    pub(crate) fn gpus(&self) -> Option<u32> {
        self.config.gpus.or(self.hardware.as_ref().map(|hardware| hardware.gpus))
    }

    pub(crate) fn max_slots(&self) -> Option<u32> {
        match self.config.max_slots {
            MaxSlots::Fixed(slots) => Some(slots),
            MaxSlots::Cpus => self.cpus(),
        }
    }

    /// All that the host is known to have. An amount that is not known yet counts as none.
    pub(super) fn capacity(&self) -> Resources {
        self.capacity_assuming(0, Size(0), 0)
    }

    /// All that the host may turn out to have. An amount that is not known yet counts as plenty, so
    /// that a job is not refused for a host that has yet to register.
    pub(crate) fn possible_capacity(&self) -> Resources {
        self.capacity_assuming(u32::MAX, Size(u64::MAX), u8::MAX.into())
    }

    fn capacity_assuming(&self, slots: u32, memory: Size, gpus: u32) -> Resources {
        Resources {
            slots: self.max_slots().unwrap_or(slots).into(),
            memory: self.memory().unwrap_or(memory).0,
            gpus: vec![Gpus::WHOLE; self.gpus().unwrap_or(gpus) as usize],
            named: self.config.resources.clone(),
            ..Resources::default()
        }
    }

    /// Notes that the agent has just been heard from, with this load.
    pub(in crate::cluster) fn hear(&mut self, load: Load) {
        if self.agent.load != Some(load) {
            self.revision += 1;
        }
        self.agent.load = Some(load);
        self.agent.silent_for = Duration::ZERO;
    }
}
