//! Sets up an engine for a simulated site, runs a workload on it, and collects the result.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use capstan_config::{Config, MaxSlots};
use capstan_engine::{Engine, Registration};
use capstan_model::{
    Hardware, Load, LoadIndex, Name, Saved, Size, Timestamp, accounting::Accounting,
};
use capstan_sandbox::{ModuleFiles, Monitor, Sandbox};

use crate::{Arrival, Error, event_loop::EventLoop};

/// An amount that is too large ever to hold up a job. A host has this much memory unless the site
/// says otherwise.
const AMPLE: Size = Size(1 << 50);

/// A simulation stops once a policy has had this many faults. A policy that loops costs a whole
/// deadline of real time for each fault, while its time on the bench passes only in virtual time.
const MAX_FAULTS: u64 = 10;

/// A cluster on which to simulate a workload.
#[derive(Clone)]
pub struct Site {
    /// The cluster's configuration.
    pub config: Config,
    /// The policy modules that the configuration names.
    pub modules: Arc<ModuleFiles>,
    /// The hardware that each host's agent would report. The configuration may override it.
    pub hardware: BTreeMap<Name, Hardware>,
    /// The cluster's accounts and QOS, if it has any.
    pub accounting: Option<Accounting>,
}

impl Site {
    /// The total number of slots on all hosts.
    pub fn slots(&self) -> Result<u64, Error> {
        let mut total = 0;
        for host in &self.config.cluster.hosts {
            total += u64::from(match (host.max_slots, self.hardware.get(&host.name)) {
                (MaxSlots::Fixed(slots), _) => slots,
                (MaxSlots::Cpus, Some(hardware)) => host.cpus(hardware),
                (MaxSlots::Cpus, None) => return Err(Error::UnknownSize(host.name.clone())),
            });
        }
        Ok(total)
    }
}

/// How a simulated job ended.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum JobOutcome {
    /// No queue accepted the job.
    Refused,
    /// The job was still pending when nothing else was left to happen.
    Stuck,
    /// The job was preempted, and could not be requeued.
    Cancelled,
    /// The job finished. The fields are its end time and the length of its last run.
    Done(Timestamp, Duration),
}

/// The result of a simulation.
#[derive(Debug, Clone, Default)]
pub struct SimulationResult {
    /// How each job ended, in the order of the arrivals.
    pub fates: Vec<JobOutcome>,
    /// The site's total number of slots.
    pub slots: u64,
    /// How often a job was suspended, requeued or cancelled to make room for another job.
    pub preemptions: u64,
    /// The slot-seconds of the runs that were cut short.
    pub lost_slot_s: f64,
    /// Why the first refused job was refused, or else why the first stuck job was pending.
    pub first_unrun_reason: Option<String>,
    /// The number of calls to policies that failed.
    pub faults: u64,
    /// A description of the last fault of each policy that had any.
    pub last_faults: Vec<String>,
}

/// Runs a workload on a site. The arrivals must be in order of time. `progress` is called after
/// each pass with the number of jobs that have ended or been refused.
pub fn simulate(
    sandbox: &Sandbox,
    site: &Site,
    arrivals: &[Arrival],
    progress: impl Fn(u64),
) -> Result<SimulationResult, Error> {
    let slots = site.slots()?;
    let start = arrivals.first().map(|first| first.at).unwrap_or_default();
    let mut config = site.config.clone();
    for queue in &mut config.queues {
        queue.drop_shadows();
    }
    let loaded = sandbox.load(&config, &site.modules, &[]);
    if !loaded.errors.is_empty() {
        return Err(Error::Policies(loaded.errors));
    }
    let saved = Saved { accounting: site.accounting.clone(), ..Saved::default() };
    let mut engine = Engine::new(Arc::new(config), loaded.policies, saved, start);
    register_hosts(&mut engine, site, start);

    let mut event_loop = EventLoop::new(engine, arrivals, start);
    while event_loop.step() {
        progress(event_loop.settled_jobs());
        check_fault_limit(&loaded.monitors)?;
    }

    let (engine, mut played) = event_loop.finish();
    played.slots = slots;
    if played.first_unrun_reason.is_none() {
        played.first_unrun_reason = first_pending_reason(&engine, start);
    }
    for monitor in &loaded.monitors {
        let health = monitor.health();
        played.faults += health.faults;
        if let Some((_, cause)) = health.last_fault {
            played.last_faults.push(format!("{monitor} failed: {cause}"));
        }
    }
    Ok(played)
}

/// Registers every host as idle. Simulated hosts never report, so the engine is told to trust them.
fn register_hosts(engine: &mut Engine, site: &Site, now: Timestamp) {
    engine.trust_hosts();
    for host in &site.config.cluster.hosts {
        let mut hardware = site.hardware.get(&host.name).cloned().unwrap_or_default();
        if hardware.memory.0 == 0 {
            hardware.memory = AMPLE;
        }
        let load = idle_load(&hardware);
        let registration =
            Registration { load, hardware, supervisor: 0, attempts: BTreeSet::new() };
        _ = engine.host_joined(&host.name, registration, now);
    }
}

/// The load of a host with all its memory free, and ample swap, temporary space and idle time.
fn idle_load(hardware: &Hardware) -> Load {
    let mut load = Load::default();
    for index in [LoadIndex::Swp, LoadIndex::Tmp, LoadIndex::It] {
        load[index] = AMPLE.as_mb();
    }
    load[LoadIndex::Mem] = hardware.memory.as_mb();
    load
}

fn check_fault_limit(monitors: &[Arc<Monitor>]) -> Result<(), Error> {
    for monitor in monitors {
        if monitor.faults() >= MAX_FAULTS
            && let Some((_, cause)) = monitor.health().last_fault
        {
            return Err(Error::Policies(vec![format!(
                "{monitor} failed {MAX_FAULTS} times, so the simulation was stopped: {cause}"
            )]));
        }
    }
    Ok(())
}

/// The pending reason of the first job that is left in the engine, if any job is left.
fn first_pending_reason(engine: &Engine, now: Timestamp) -> Option<String> {
    let job = engine.active_jobs(None).next()?;
    let view = engine.jobs(Some(job.reference.id), |_| true, now).pop()?;
    Some(view.reason?.to_string())
}
