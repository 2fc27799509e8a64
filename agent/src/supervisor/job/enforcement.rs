//! Holds a job to its memory, processors and GPUs, and measures what it uses.

use std::{
    path::{Path, PathBuf},
    time::Duration,
};

use capstan_api::{millis, v1};
use capstan_model::{Attempt, DesiredState, EndCause, Limits, ResourceUse, Size};
use nix::{errno::Errno, unistd::Pid};

use super::gpus;
use crate::supervisor::{
    container::{Confinement, Container, OomKill},
    host::Host,
    start_error::StartError,
};

/// The memory limit of a job's cgroup. Caps are ordered by `bytes` first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct MemoryCap {
    /// What the kernel allows the job.
    bytes: Size,
    /// The job's or the queue's limit that the cap enforces, for messages.
    limit: Size,
}

impl MemoryCap {
    /// Returns the lower of the job's own limit and a backstop a quarter above its queue's limit.
    /// The margin leaves time to end the job with INT and TERM before the kernel kills it.
    fn of(launch: &v1::Launch, limits: Limits) -> Option<Self> {
        if !launch.enforce_memory {
            return None;
        }
        let own = limits.memory.map(|limit| Self { bytes: limit, limit });
        let backstop = limits
            .total_memory
            .map(|limit| Self { bytes: Size(limit.0.saturating_add(limit.0 / 4)), limit });
        [own, backstop].into_iter().flatten().min()
    }
}

/// One attempt's container, with the limits that were set on it and the usage that was seen in it.
pub(super) struct Enforcement {
    attempt: Attempt,
    container: Container,
    memory_cap: Option<MemoryCap>,
    /// The processor time of the reaped processes, and the highest memory use seen so far.
    used: ResourceUse,
}

impl Enforcement {
    pub(super) fn new(attempt: Attempt) -> Self {
        Self {
            attempt,
            container: Container::default(),
            memory_cap: None,
            used: ResourceUse::default(),
        }
    }

    /// Makes the container and applies the launch's limits. Returns the GPU device nodes that the
    /// kernel now keeps the job from opening.
    pub(super) fn set_up(
        &mut self,
        launch: &v1::Launch,
        host: &mut Host,
    ) -> Result<Vec<PathBuf>, StartError> {
        let limits = DesiredState::from(launch.steering.unwrap_or_default()).limits;
        self.memory_cap = MemoryCap::of(launch, limits);
        let confinement = Confinement {
            cpus: self.assign_processors(launch, host),
            denied_devices: gpus::denied_devices(launch),
        };
        let name = self.attempt.to_string().replace('[', "_").replace(']', "");
        let failed = |error| StartError::of("make its cgroup", error, &[]);
        self.container = host.containers.make(&name, self.has_memory_cap()).map_err(failed)?;
        if let Some(MemoryCap { bytes, limit }) = self.memory_cap {
            // EBUSY is the job's fault: its limit is below what even an empty cgroup uses.
            self.container.limit_memory(bytes, &mut host.warnings).map_err(|error| {
                StartError::of(&format!("limit its memory to {limit}"), error, &[Errno::EBUSY])
            })?;
        }
        let is_fenced = self.container.confine(&confinement, &mut host.warnings).map_err(failed)?;
        if !is_fenced {
            return Ok(Vec::new());
        }
        Ok(confinement.denied_devices.into_iter().map(Path::to_path_buf).collect())
    }

    /// Chooses the job's processors, or returns `None` if the job may use them all.
    fn assign_processors(&self, launch: &v1::Launch, host: &mut Host) -> Option<Vec<usize>> {
        if !launch.enforce_cpu {
            return None;
        }
        Some(host.processors.assign(self.attempt, launch.slots, launch.slot_is_thread))
    }

    pub(super) fn container(&self) -> &Container {
        &self.container
    }

    pub(super) fn has_memory_cap(&self) -> bool {
        self.memory_cap.is_some()
    }

    /// Applies new limits, as after a change of queue. If the kernel refuses a lower cap, the old
    /// cap stays, and the queue's own check of memory use still enforces the limit.
    pub(super) fn update_memory_cap(
        &mut self,
        launch: &v1::Launch,
        limits: Limits,
        host: &mut Host,
    ) {
        let wanted = MemoryCap::of(launch, limits);
        if wanted == self.memory_cap {
            return;
        }
        let bytes = wanted.map_or(Size(u64::MAX), |cap| cap.bytes);
        if self.container.limit_memory(bytes, &mut host.warnings).is_ok() {
            self.memory_cap = wanted;
        }
    }

    /// Suspends or resumes the job. A suspended job's processors are free for other jobs, so on
    /// resuming it moves to the least used processors.
    pub(super) fn freeze(
        &mut self,
        launch: &v1::Launch,
        children: &[Pid],
        is_frozen: bool,
        host: &mut Host,
    ) {
        host.processors.release(self.attempt);
        let cpus = if is_frozen { None } else { self.assign_processors(launch, host) };
        let confinement = Confinement { cpus, ..Confinement::default() };
        let moved = self.container.confine(&confinement, &mut host.warnings);
        if let Err(error) = self.container.freeze(children, is_frozen).and(moved) {
            let job = self.attempt.job;
            host.warnings.push(format!("job {job} cannot be suspended or resumed: {error}"));
        }
    }

    /// Adds what a reaped process consumed.
    pub(super) fn add_usage(&mut self, used: ResourceUse) {
        self.used.cpu += used.cpu;
        self.used.peak_memory = self.used.peak_memory.max(used.peak_memory);
    }

    pub(super) fn sample(&mut self, children: &[Pid]) -> v1::Sample {
        let memory = self.container.memory(children);
        self.used.peak_memory = self.used.peak_memory.max(memory);
        v1::Sample {
            attempt: v1::Attempt::of(self.attempt),
            memory_bytes: memory.0,
            cpu_ms: millis(self.cpu(children)),
            setup_ms: 0,
        }
    }

    /// Returns the processor time that the job has used so far.
    pub(super) fn cpu(&self, children: &[Pid]) -> Duration {
        self.container.cpu(children).max(self.used.cpu)
    }

    /// Returns the job's highest memory use. A process's own peak counts the supervisor's pages
    /// from before `exec`, so the cgroup's peak bounds it.
    pub(super) fn peak_memory(&self) -> Size {
        self.used.peak_memory.min(self.container.memory_bound())
    }

    /// Returns why the job must end, if the OOM killer has killed any of its processes. A job with
    /// no memory limit may recover from such a kill, so it is checked only once its command
    /// `has_failed`.
    pub(super) fn oom_cause(&mut self, has_failed: bool, host: &Host) -> Option<EndCause> {
        if self.memory_cap.is_none() && !has_failed {
            return None;
        }
        match self.container.oom_kill()? {
            OomKill::OwnLimit => {
                let MemoryCap { bytes, limit } = self.memory_cap?;
                self.used.peak_memory = self.used.peak_memory.max(bytes);
                Some(EndCause::MemoryLimit(limit))
            }
            OomKill::Outside => Some(EndCause::OutOfMemory(host.name.clone())),
        }
    }

    /// Gives the processors and the empty container back to the host.
    pub(super) fn release(self, host: &mut Host) {
        host.processors.release(self.attempt);
        host.containers.recycle(self.container);
    }
}
