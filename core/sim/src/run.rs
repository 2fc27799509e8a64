//! Sets up a simulation, runs it, and collects its result.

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
use capstan_sandbox::{ModuleFiles, Sandbox};

use crate::{Arrival, Error, event_loop::Simulation};

/// What a host has if nothing says: enough that memory holds up no job.
const PLENTY: Size = Size(1 << 50);

/// A policy that loops takes a whole deadline for each fault, and the bench passes in virtual time.
const MAX_FAULTS: u64 = 10;

/// A cluster to play a workload on.
#[derive(Clone)]
pub struct Site {
    /// Its configuration.
    pub config: Config,
    /// The modules that this names.
    pub modules: Arc<ModuleFiles>,
    /// What its hosts have, beside what the configuration declares.
    pub hardware: BTreeMap<Name, Hardware>,
    /// Its accounts and QOS, if it has any.
    pub accounting: Option<Accounting>,
}

impl Site {
    /// All its hosts' slots.
    pub fn slots(&self) -> Result<u64, Error> {
        let slots = self.config.cluster.hosts.iter().map(|host| {
            match (host.max_slots, self.hardware.get(&host.name)) {
                (MaxSlots::Fixed(slots), _) => Ok(u64::from(slots)),
                (MaxSlots::Cpus, Some(hardware)) => Ok(host.cpus(hardware).into()),
                (MaxSlots::Cpus, None) => Err(Error::UnknownSize(host.name.clone())),
            }
        });
        slots.sum()
    }
}

/// What became of a job.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Fate {
    /// No queue took it.
    Refused,
    /// It was still waiting when all else was over.
    Stuck,
    /// It was preempted, and could not be requeued.
    Cancelled,
    /// It ended then, after a last run of so long.
    Done(Timestamp, Duration),
}

/// What came of a simulation.
#[derive(Debug, Clone, Default)]
pub struct Played {
    /// One for each arrival.
    pub fates: Vec<Fate>,
    /// The site's slots.
    pub slots: u64,
    /// How often a job was suspended, requeued or cancelled for another.
    pub preemptions: u64,
    /// The slot-seconds of the runs that were cut short.
    pub lost_slot_s: f64,
    /// Why the first job that was refused, or else stuck, was.
    pub first_trouble: Option<String>,
    /// The calls to policies that failed.
    pub faults: u64,
    /// The last fault of each policy that had any.
    pub last_faults: Vec<String>,
}

fn idle(hardware: &Hardware) -> Load {
    let mut load = Load::default();
    [LoadIndex::Swp, LoadIndex::Tmp, LoadIndex::It]
        .into_iter()
        .for_each(|index| load[index] = PLENTY.as_mb());
    load[LoadIndex::Mem] = hardware.memory.as_mb();
    load
}

/// Plays arrivals, which are in order. `progress` is told how many have met their fates.
pub fn simulate(
    sandbox: &Sandbox,
    site: &Site,
    arrivals: &[Arrival],
    progress: impl Fn(u64),
) -> Result<Played, Error> {
    let (mut config, start) =
        (site.config.clone(), arrivals.first().map(|first| first.at).unwrap_or_default());
    config.queues.iter_mut().for_each(|queue| queue.drop_shadows());
    let (slots, loaded) = (site.slots()?, sandbox.load(&config, &site.modules, &[]));
    if !loaded.errors.is_empty() {
        return Err(Error::Policies(loaded.errors));
    }
    let saved = Saved { accounting: site.accounting.clone(), ..Saved::default() };
    let mut engine = Engine::new(Arc::new(config), loaded.policies, saved, start);
    engine.trust_hosts();
    for host in &site.config.cluster.hosts {
        let mut hardware = site.hardware.get(&host.name).cloned().unwrap_or_default();
        hardware.memory = Some(hardware.memory).filter(|memory| memory.0 > 0).unwrap_or(PLENTY);
        let greeting = Registration {
            load: idle(&hardware),
            hardware,
            supervisor: 0,
            attempts: BTreeSet::new(),
        };
        _ = engine.host_joined(&host.name, greeting, start);
    }
    let played = Played { fates: vec![Fate::Stuck; arrivals.len()], slots, ..Played::default() };
    let (accepted, running, ends) = Default::default();
    let mut simulation =
        Simulation { engine, arrivals, accepted, running, ends, played, settled: 0 };
    let mut broken = None;
    simulation.run(start, |settled| {
        progress(settled);
        broken = loaded.monitors.iter().find(|monitor| monitor.faults() >= MAX_FAULTS);
        broken.is_none()
    });
    if let Some((monitor, (_, why))) =
        broken.and_then(|monitor| Some((monitor, monitor.health().last_fault?)))
    {
        return Err(Error::Policies(vec![format!(
            "{monitor} failed {MAX_FAULTS} times, so the simulation was stopped: {why}"
        )]));
    }

    let Simulation { engine, mut played, .. } = simulation;
    let stuck = engine
        .live_jobs(None)
        .next()
        .map(|job| engine.jobs(Some(job.reference.id), |_| true, start));
    played.first_trouble = played.first_trouble.or_else(|| Some(stuck?.pop()?.reason?.to_string()));
    for (monitor, health) in loaded.monitors.iter().map(|monitor| (monitor, monitor.health())) {
        played.faults += health.faults;
        played
            .last_faults
            .extend(health.last_fault.map(|(_, why)| format!("{monitor} failed: {why}")));
    }
    Ok(played)
}
