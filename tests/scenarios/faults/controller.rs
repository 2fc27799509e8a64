//! Simulates the controller: the real engine and store, with a wall clock that can be stepped.

use std::{sync::Arc, time::Duration};

use capstan_config::Config;
use capstan_engine::{Engine, Output, policy::PolicySet};
use capstan_model::{Saved, Timestamp};
use capstan_store::Store;

use super::{Random, SLOTS};
use crate::scenarios::world::load;

pub(super) struct Controller {
    pub(super) engine: Engine,
    pub(super) store: Store,
    /// The difference between the controller's wall clock and the simulation's true time.
    pub(super) offset_ms: i64,
    /// The current configuration: one of `SETTINGS` for queue `low`, and one of `POLICIES`.
    choice: (&'static str, &'static str),
}

const SETTINGS: [&str; 5] = [
    "preempt_mode: requeue",
    "preempt_mode: suspend",
    "preempt_mode: requeue, backfill: 1",
    "preempt_mode: cancel, slotreservetime: 5s",
    "preempt_mode: suspend, fairshare: '[default, 1]'",
];
const POLICIES: [&str; 6] = [
    "priority: fifo",
    "priority: shortest-first",
    "priority: {module: multifactor, params: {weights: {age: 1, fairshare: 9}}}",
    "priority: {module: faulty.wasm, params: {fault: trap}}",
    "host_order: {module: faulty.wasm, params: {fault: length}}",
    "preemption: {module: faulty.wasm, params: {fault: error}}, fairshare: {module: faulty.wasm, params: {fault: nan}}",
];

fn configuration((settings, policies): (&str, &str)) -> (Arc<Config>, Vec<PolicySet>) {
    let yaml = format!(
        "cluster: {{resources: [{{name: lic, count: 2}}], hosts: [{{name: 'c[1-3]', maxslots: {SLOTS}, gpus: 1}}]}}
general: {{host_timeout: 4s, load_interval: 1, priority_interval: 5s, usage_half_life: 0, policies: {{{policies}}}}}
queues: [{{name: low, priority: 1, usermaxslots: 7, {settings}}}, {{name: high, priority: 5, usermaxslots: 5, preemption: low}}]"
    );
    let (config, loaded) = load(&yaml, &[]);
    (config, loaded.policies)
}

impl Controller {
    pub(super) fn new(random: &mut Random) -> Self {
        let choice = (random.pick(&SETTINGS), random.pick(&POLICIES));
        let (config, policies) = configuration(choice);
        let offset_ms = 1_800_000_000_000;
        let engine = Engine::new(config, policies, Saved::default(), Timestamp(offset_ms as u64));
        Self { engine, store: Store::in_memory().unwrap(), offset_ms, choice }
    }

    pub(super) fn clock(&self, now: Duration) -> Timestamp {
        Timestamp(self.offset_ms as u64) + now
    }

    /// Makes a pass, and writes its records without committing them.
    pub(super) fn write(&mut self, now: Duration) -> Output {
        let now = self.clock(now);
        if let Some(refresh) = self.engine.begin_refresh(now) {
            self.engine.install(refresh.finish(), now);
        }
        self.engine.advance(now);
        let output = self.engine.take_output();
        for record in &output.records {
            self.store.put(record).unwrap();
        }
        output
    }

    /// Discards what was not committed, and loads a new engine from the store as of time `at`.
    pub(super) fn restart(&mut self, at: Duration) {
        self.store.roll_back().unwrap();
        let (config, policies) = configuration(self.choice);
        self.engine = Engine::new(config, policies, self.store.saved().unwrap(), self.clock(at));
    }

    /// Changes to a random configuration.
    pub(super) fn reconfigure(&mut self, random: &mut Random, now: Duration) {
        let settings = if random.one_in(2) { self.choice.0 } else { random.pick(&SETTINGS) };
        self.choice = (settings, random.pick(&POLICIES));
        let (config, policies) = configuration(self.choice);
        let now = self.clock(now);
        crate::scenarios::world::reconfigure(&mut self.engine, config, policies, now);
    }
}
