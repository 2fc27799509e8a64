//! Runs the real engine, sandbox and store with simulated agents, on a clock that the test
//! advances.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::{Arc, LazyLock, Mutex},
    time::Duration,
};

use capstan_engine::{Engine, JobView, Order, Registration, policy::PolicySet};
use capstan_model::*;
use capstan_sandbox::{Compiled, ModuleFiles, Monitor, Sandbox};
use capstan_store::Store;

use super::checks::Checks;

static SANDBOX: LazyLock<Sandbox> = LazyLock::new(|| Sandbox::new(None).unwrap());
/// The compiled components, which are kept so that each is compiled once for all scenarios.
static COMPILED: Mutex<BTreeMap<String, Arc<Compiled>>> = Mutex::new(BTreeMap::new());

/// A simulated agent. Its host has 4 cores, 8 threads and 16G.
#[derive(Default)]
pub(crate) struct Agent {
    pub(crate) is_down: bool,
    pub(crate) supervisor: u64,
    pub(crate) load: Load,
    /// The desired state and the memory use of each attempt on the host.
    pub(crate) attempts: BTreeMap<Attempt, (DesiredState, Size)>,
}

pub(crate) struct World {
    pub(crate) engine: Engine,
    pub(crate) store: Store,
    pub(crate) now: Timestamp,
    pub(crate) agents: BTreeMap<Name, Agent>,
    pub(crate) monitors: Vec<Arc<Monitor>>,
    pub(crate) yaml: String,
    pub(crate) checks: Checks,
}

/// Parses a cb.yaml and loads its policies, which must give no warning or error. `earlier` has the
/// monitors of the configuration that is being replaced.
pub(crate) fn load(
    yaml: &str,
    earlier: &[Arc<Monitor>],
) -> (Arc<capstan_config::Config>, capstan_sandbox::Loaded) {
    let (config, warnings) = capstan_config::parse(yaml.as_bytes()).unwrap();
    let files: ModuleFiles = config
        .module_files()
        .into_iter()
        .map(|name| (name.into(), crate::harness::fixture(name)))
        .collect();
    for module in config
        .queues
        .iter()
        .flat_map(|queue| PolicyKind::ALL.map(|kind| &queue.policy(kind).module))
    {
        let name = module.to_string();
        let bytes = files
            .get(&name)
            .map_or_else(|| capstan_sandbox::built_in(&name).unwrap(), Vec::as_slice);
        COMPILED.lock().unwrap().entry(name).or_insert_with(|| SANDBOX.compile(bytes).unwrap());
    }
    let loaded = SANDBOX.load(&config, &files, earlier);
    assert_eq!((warnings, &loaded.errors), (Vec::new(), &Vec::new()));
    (Arc::new(config), loaded)
}

/// Puts a configuration in force, as the controller does.
pub(crate) fn reconfigure(
    engine: &mut Engine,
    config: Arc<capstan_config::Config>,
    policies: Vec<PolicySet>,
    now: Timestamp,
) {
    let (reconfig, refresh) = engine.begin_reconfig(config, policies, now);
    engine.finish_reconfig(reconfig, refresh.finish(), now);
}

impl World {
    pub(crate) fn new(yaml: &str) -> Self {
        let now = Timestamp(1_800_000_000_000);
        let (config, loaded) = load(yaml, &[]);
        let store = Store::in_memory().unwrap();
        let engine = Engine::new(config, loaded.policies, Saved::default(), now);
        let mut world = Self {
            engine,
            store,
            now,
            agents: BTreeMap::new(),
            monitors: loaded.monitors,
            yaml: yaml.into(),
            checks: Checks::default(),
        };
        world.connect_all();
        world
    }

    pub(crate) fn reconfigure(&mut self, yaml: &str) {
        let (config, loaded) = load(yaml, &self.monitors);
        reconfigure(&mut self.engine, config, loaded.policies, self.now);
        self.monitors = loaded.monitors;
        self.yaml = yaml.into();
        self.connect_all();
    }

    /// Replaces the engine with a new engine whose indexes are built from scratch, and lets it make
    /// a pass.
    pub(crate) fn rebuild(&mut self) {
        self.engine = self.engine.full_rebuild(self.store.saved().unwrap(), self.now);
        self.settle();
    }

    pub(crate) fn restart(&mut self) {
        let (config, loaded) = load(&self.yaml, &[]);
        self.engine = Engine::new(config, loaded.policies, self.store.saved().unwrap(), self.now);
        self.monitors = loaded.monitors;
        self.connect_all();
    }

    /// Registers every agent that is up and that the engine does not have connected.
    pub(crate) fn connect_all(&mut self) {
        for host in self.engine.hosts().into_iter().map(|host| host.config.name) {
            let agent = self.agents.entry(host.clone()).or_default();
            if !agent.is_down && self.engine.supervisor(&host).is_none() {
                let hardware = Hardware {
                    cores: 4,
                    threads: 8,
                    memory: Size(16 << 30),
                    ..Hardware::default()
                };
                let attempts = agent.attempts.keys().copied().collect();
                let registration = Registration {
                    hardware,
                    load: agent.load,
                    supervisor: agent.supervisor,
                    attempts,
                };
                self.engine.host_joined(&host, registration, self.now).unwrap();
            }
        }
        self.settle();
    }

    /// Lets the engine do all that is due, stores its records, delivers its orders, and checks the
    /// result.
    pub(crate) fn settle(&mut self) {
        for round in 0.. {
            if let Some(refresh) = self.engine.begin_refresh(self.now) {
                self.engine.install(refresh.finish(), self.now);
            }
            let at_start = self.engine.snapshot();
            let decisions = self.engine.advance_with_log(self.now);
            let made: Vec<_> = decisions.iter().map(|made| (made.kind, made.job)).collect();
            assert!(round < 100, "the engine does not come to rest, and goes on to make {made:?}");
            let output = self.engine.take_output();
            for record in &output.records {
                self.store.put(record).unwrap();
            }
            self.checks.check_pass(&self.engine, &self.store, &at_start, &decisions, self.now);
            for (host, order) in output.orders {
                self.deliver(&host, order);
            }
            if self.engine.next_deadline() > self.now {
                break;
            }
        }
        self.checks.check_at_rest(&self.engine, &self.store, self.now);
    }

    fn deliver(&mut self, host: &str, order: Order) {
        let Some(agent) = self.agents.get_mut(host).filter(|agent| !agent.is_down) else { return };
        match order {
            Order::Launch(job, _) => {
                _ = agent
                    .attempts
                    .insert(job.attempt(), (job.run().unwrap().desired_state(), Size(0)))
            }
            Order::SetState(attempt, desired) => {
                if let Some((known, _)) = agent.attempts.get_mut(&attempt) {
                    *known = desired;
                }
            }
            Order::Forget(attempt) => _ = agent.attempts.remove(&attempt),
            Order::Signal(..) => {}
        }
    }

    /// Has every agent that is up report its load and its jobs' memory.
    pub(crate) fn report(&mut self) {
        for (host, agent) in self.agents.iter().filter(|(_, agent)| !agent.is_down) {
            let samples = agent.attempts.iter().map(|(attempt, (_, memory))| Sample {
                attempt: *attempt,
                memory: *memory,
                cpu: Duration::ZERO,
                setup: Duration::ZERO,
            });
            self.engine.host_reported(host, agent.load, samples.collect(), self.now);
        }
        self.settle();
    }

    /// Advances the clock by `span`, with every tick and load report on the way.
    pub(crate) fn wait(&mut self, span: Duration) {
        let until = self.now + span;
        while self.now < until {
            self.now = self.engine.next_deadline().clamp(self.now, until);
            self.report();
        }
    }

    /// Ends the attempts that are `chosen`, on the hosts that are up. Returns the number of ends
    /// that were reported.
    pub(crate) fn end(
        &mut self,
        chosen: impl Fn(&str, Attempt, DesiredState) -> bool,
        outcome: &Outcome,
    ) -> usize {
        let mut ended = 0;
        for (host, agent) in self.agents.iter().filter(|(_, agent)| !agent.is_down) {
            for (attempt, (desired, _)) in &agent.attempts {
                if chosen(host, *attempt, *desired) {
                    self.engine.attempt_ended(host, *attempt, outcome.clone(), self.now);
                    ended += 1;
                }
            }
        }
        ended
    }

    /// Has these jobs exit with `code`, all before the next pass.
    pub(crate) fn finish(&mut self, jobs: &BTreeSet<JobRef>, code: i32) {
        let outcome = Outcome { exit: Some(Exit::Code(code)), ..Outcome::of(EndCause::Finished) };
        self.end(|_, attempt, _| jobs.contains(&attempt.job), &outcome);
        self.settle();
    }

    /// Ends each `chosen` job that has been told to stop.
    pub(crate) fn drain(&mut self, chosen: impl Fn(JobRef) -> bool) {
        let outcome =
            Outcome { exit: Some(Exit::Signal(2)), cause: None, ..Outcome::of(EndCause::Finished) };
        self.end(|_, attempt, desired| desired.stop && chosen(attempt.job), &outcome);
        self.settle();
    }

    pub(crate) fn live(&self) -> Vec<JobView> {
        self.engine.jobs(None, |_| true, self.now)
    }

    /// Returns a job's record, state and reason, whether or not the job has ended.
    pub(crate) fn find(&self, target: JobRef) -> (Job, JobState, String) {
        let live = self.engine.jobs(Some(target.id), |job| job.covers(target), self.now);
        if let Some(view) = live.into_iter().next() {
            let reason = view.reason.map(|reason| reason.to_string()).unwrap_or_default();
            return (view.job, view.state, reason);
        }
        let ended = self.store.ended_of(target.id).unwrap();
        let job = ended.into_iter().find(|job| job.covers(target)).expect("there is no such job");
        (job.clone(), job.state(), job.end().unwrap().to_string())
    }
}
