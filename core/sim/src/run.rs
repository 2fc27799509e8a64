//! The loop. It stands in for the agents, and decides nothing.
//!
//! All that happens at one instant, ends first, is followed by one pass. Starting a job takes no time,
//! a victim leaves as its grace runs out, and no host fails or has any load.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use capstan_config::{Config, MaxSlots};
use capstan_engine::{Caller, Engine, Order, Registration, Submission};
use capstan_model::{
    Attempt, DesiredState, EndCause, Exit, Hardware, Job, JobId, Load, LoadIndex, Name, Outcome,
    Saved, Size, Timestamp, accounting::Accounting,
};
use capstan_sandbox::{ModuleFiles, Sandbox};

use crate::{Arrival, Error};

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

/// A job's attempt on its make-believe hosts.
struct Running {
    attempt: Attempt,
    hosts: Vec<Name>,
    length: Duration,
    /// What it had run when it was last frozen or thawed, and since when it is thawed.
    progress: (Duration, Option<Timestamp>),
    /// When it ends, and whether that is its own end.
    due: Option<(Timestamp, bool)>,
    is_stopping: bool,
    is_victim: bool,
}

impl Running {
    fn ran(&self, now: Timestamp) -> Duration {
        self.progress.0 + self.progress.1.map_or(Duration::ZERO, |since| now.since(since))
    }
}

struct Simulation<'a> {
    engine: Engine,
    arrivals: &'a [Arrival],
    /// The arrival of each job; ids count from 1.
    accepted: Vec<usize>,
    running: BTreeMap<JobId, Running>,
    ends: BTreeSet<(Timestamp, JobId)>,
    played: Played,
    settled: u64,
}

impl Simulation<'_> {
    fn arrival(&self, id: JobId) -> usize {
        self.accepted[id.0 as usize - 1]
    }

    fn settle(&mut self, arrival: usize, fate: Fate) {
        self.played.fates[arrival] = fate;
        self.settled += 1;
    }

    fn submit(&mut self, nth: usize) {
        let Arrival { at, request, spec, .. } = self.arrivals[nth].clone();
        let caller =
            Caller { user: request.owner.clone(), is_operator: true, started_cluster: true };
        let queues =
            Some(request.queue.clone()).filter(|queue| !queue.is_empty()).into_iter().collect();
        let submission = Submission {
            queues,
            request,
            spec,
            indices: Default::default(),
            is_held: false,
            history: Default::default(),
        };
        match self.engine.submit(&caller, submission, at) {
            Ok(_) => self.accepted.push(nth),
            Err(refusal) => {
                self.played.first_trouble.get_or_insert(refusal.to_string());
                self.settle(nth, Fate::Refused);
            }
        }
    }

    fn launch(&mut self, job: &Job, now: Timestamp) {
        let (id, Some(run)) = (job.reference.id, job.run()) else { return };
        if !self.running.contains_key(&id) {
            let wanted = self.arrivals[self.arrival(id)].runs_for;
            let running = Running {
                attempt: job.attempt(),
                hosts: run.seats.iter().map(|seat| seat.host.clone()).collect(),
                length: wanted.min(run.limits.run.unwrap_or(wanted)),
                progress: (Duration::ZERO, None),
                due: None,
                is_stopping: false,
                is_victim: false,
            };
            self.running.insert(id, running);
            self.steer(job.attempt(), run.steering(), now);
        }
    }

    fn steer(&mut self, attempt: Attempt, steering: DesiredState, now: Timestamp) {
        let id = attempt.job.id;
        let Some(own) =
            self.running.get_mut(&id).filter(|own| own.attempt == attempt && !own.is_stopping)
        else {
            return;
        };
        let is_suspended = self
            .engine
            .job(attempt.job)
            .and_then(Job::run)
            .is_some_and(|run| run.suspension.by_job.is_some());
        self.played.preemptions += u64::from(steering.stop || (is_suspended && !own.is_victim));
        (own.is_stopping, own.is_victim) = (steering.stop, is_suspended);
        own.progress = (own.ran(now), (!steering.paused).then_some(now));
        let own_end =
            own.progress.1.map(|_| (now + own.length.saturating_sub(own.progress.0), true));
        let due = own_end
            .into_iter()
            .chain(steering.stop.then_some((now + steering.grace, false)))
            .min_by_key(|(at, _)| *at);
        std::mem::replace(&mut own.due, due)
            .into_iter()
            .for_each(|(at, _)| _ = self.ends.remove(&(at, id)));
        self.ends.extend(due.map(|(at, _)| (at, id)));
    }

    fn end(&mut self, id: JobId, now: Timestamp) {
        let Some(own) = self.running.remove(&id) else { return };
        let (arrival, has_finished) = (self.arrival(id), own.due.is_some_and(|(_, is_own)| is_own));
        let finished = Outcome { exit: Some(Exit::Code(0)), ..Outcome::of(EndCause::Finished) };
        let outcome =
            if has_finished { finished } else { Outcome { exit: None, cause: None, ..finished } };
        own.hosts
            .iter()
            .for_each(|host| self.engine.attempt_ended(host, own.attempt, outcome.clone(), now));
        if has_finished {
            return self.settle(arrival, Fate::Done(now, own.length));
        }
        self.played.lost_slot_s +=
            own.ran(now).as_secs_f64() * f64::from(self.arrivals[arrival].request.slots);
        if self.engine.job(own.attempt.job).is_none() {
            self.settle(arrival, Fate::Cancelled);
        }
    }

    fn pass(&mut self, now: Timestamp) {
        if let Some(refresh) = self.engine.begin_refresh(now) {
            self.engine.install(refresh.finish(), now);
        }
        self.engine.advance(now);
        for (_, order) in self.engine.take_output().orders {
            match order {
                Order::Launch(job, _) => self.launch(&job, now),
                Order::Steer(attempt, steering) => self.steer(attempt, steering, now),
                Order::Signal(..) | Order::Forget(_) => {}
            }
        }
    }

    /// `goes_on` is told how many jobs have met their fates.
    fn run(&mut self, mut now: Timestamp, mut goes_on: impl FnMut(u64) -> bool) {
        let mut coming = (0..self.arrivals.len()).peekable();
        loop {
            let events = [
                coming.peek().map(|nth| self.arrivals[*nth].at),
                self.ends.first().map(|(at, _)| *at),
            ];
            // With nothing running or to come, no later alarm could start anything.
            let alarm = self.engine.next_alarm().filter(|at| *at <= now || events != [None, None]);
            let Some(next) = events.into_iter().chain([alarm]).flatten().min() else { return };
            now = now.max(next);
            while let Some((_, id)) = self.ends.first().copied().filter(|(at, _)| *at <= now) {
                self.ends.pop_first();
                self.end(id, now);
            }
            while let Some(nth) = coming.next_if(|nth| self.arrivals[*nth].at <= now) {
                self.submit(nth);
            }
            self.pass(now);
            if !goes_on(self.settled) {
                return;
            }
        }
    }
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
