//! All of scheduling, as a state machine with no clock, I/O or threads.
//!
//! The caller feeds an [`Engine`] inputs, each with the present time. After any number of them it
//! calls [`Engine::advance`], stores the records of [`Engine::take_output`], and only then sends the
//! orders and answers its users. If the records cannot be stored, it drops the engine and makes a new
//! one from what was stored before. [`Engine::next_deadline`] says when to advance again.
//!
//! `input` holds what callers can ask, `schedule` a pass, `state` the parts that both work on, and
//! `policy` the way to the four policies. `audit` shows the engine's state to the tests' checkers.

pub mod audit;
mod input;
pub mod policy;
mod preview;
mod reasons;
mod schedule;
mod state;
mod swap;
mod views;
mod why;

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use capstan_config::Config;
use capstan_model::{Alarm, JobId, JobRef, Name, Saved, Switch, Timestamp, accounting::Accounting};

pub use input::{
    Accepted, Action, Caller, Changes, History, Registration, RequestError, Submission,
};
pub use preview::Change;
pub use reasons::Reason;
pub use schedule::{Refresh, Refreshed};
pub use state::{Order, Output, SlotCounts};
pub use swap::Swap;
pub use views::{HostStatus, HostView, JobView, QueueView, ResourceView, ShareView};
pub use why::Why;

use policy::Policies;
use schedule::{BackfillSchedule, PreemptionState, Rankings, Refresher};
use state::{ActiveJob, Eligibility, Hosts, LimitCounters, Outbox, PendingJobs, Queue, Usage};

/// The longest gap between two rounds of routine work.
const TICK: Duration = Duration::from_secs(1);

/// What an engine's passes have looked at so far. It tells their cost with no clock.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Work {
    /// The classes that were tried.
    pub tries: u64,
    /// Host evaluations: each time that a host was filtered, ranked, or had its available resources
    /// worked out. Placement, backfill, slot reservation, preemption and time slicing all count.
    pub hosts: u64,
}

/// One cluster's scheduler, under one configuration.
pub struct Engine {
    config: Arc<Config>,
    /// `None` until accounts or QOS are first changed.
    accounting: Option<Arc<Accounting>>,
    /// In the order of the configuration.
    queues: Vec<Queue>,
    hosts: Hosts,
    /// Every job that has not ended. Only `take` and `put` change it, and they keep the other
    /// fields in step.
    jobs: BTreeMap<JobRef, ActiveJob>,
    waiting: PendingJobs,
    gates: Eligibility,
    ledger: Usage,
    meters: LimitCounters,
    vacancies: PreemptionState,
    plan: BackfillSchedule,
    rankings: Rankings,
    refresher: Refresher,
    outbox: Outbox,
    /// Those of hosts and queues that have left the configuration too, in case they come back.
    switches: BTreeMap<(Switch, Name), String>,
    last_id: JobId,
    last_tick: Timestamp,
    minds_silence: bool,
    /// How many times a class has been tried.
    tries: u64,
    /// `None` unless a test has asked for the decisions of the pass in progress.
    decision_log: Option<Vec<audit::Decision>>,
}

impl Engine {
    /// Picks up from stored state. `policies` has an entry for each queue of `config`, in order.
    pub fn new(config: Arc<Config>, policies: Vec<Policies>, saved: Saved, now: Timestamp) -> Self {
        let (mut hosts, accounting) = (Hosts::new(&config), saved.accounting.map(Arc::new));
        saved.hardware.into_iter().for_each(|(name, hardware)| hosts.describe(&name, hardware));
        let queues = config.queues.iter().zip(policies);
        let mut engine = Self {
            queues: queues.map(|(queue, policies)| Queue::new(queue, policies, &hosts)).collect(),
            hosts,
            jobs: BTreeMap::new(),
            waiting: PendingJobs::new(config.queues.len()),
            gates: Eligibility::default(),
            ledger: Usage::new(config.clone(), accounting.clone(), saved.usage),
            accounting,
            meters: LimitCounters::default(),
            plan: BackfillSchedule::default(),
            rankings: Rankings::default(),
            vacancies: PreemptionState::default(),
            refresher: Refresher::new(now, config.general.priority_interval),
            outbox: Outbox::default(),
            switches: BTreeMap::new(),
            last_id: saved.last_id,
            last_tick: now,
            minds_silence: true,
            tries: 0,
            decision_log: None,
            config,
        };
        for ((switch, name), comment) in saved.switches {
            engine.apply_switch(switch, &name, Some(comment));
        }
        engine.watch(saved.history);
        engine.load(saved.jobs, now);
        engine.open_generations(now);
        engine
    }

    /// The same cluster under another configuration, with its waiting jobs in the new order and
    /// each policy tried on them. `self` is unchanged, so the caller may still keep it instead.
    /// Its output must have been taken.
    pub fn reconfigured(
        &self,
        config: Arc<Config>,
        policies: Vec<Policies>,
        now: Timestamp,
    ) -> Self {
        let mut next = self.rebuilt(config, policies, self.accounting.as_deref().cloned(), now);
        next.score_arrivals(now);
        next.dry_run_policies(now);
        next
    }

    /// The same jobs, usage and hosts, with every index made anew.
    fn rebuilt(
        &self,
        config: Arc<Config>,
        policies: Vec<Policies>,
        accounting: Option<Accounting>,
        now: Timestamp,
    ) -> Self {
        let saved = Saved {
            accounting,
            last_id: self.last_id,
            jobs: self.jobs.values().map(|live| live.job.clone()).collect(),
            history: self.gates.history(),
            usage: self.ledger.settled(now),
            hardware: Vec::new(),
            switches: self.switches.clone(),
        };
        let mut next = Self::new(config, policies, saved, now);
        next.ledger.store_repriced(&self.ledger);
        next.hosts.inherit(&self.hosts);
        for queue in &mut next.queues {
            let old = self.queues.iter().find(|old| old.config.name == queue.config.name);
            old.into_iter().for_each(|old| queue.inherit(old));
        }
        next.open_generations(now);
        next
    }

    /// The configuration in force.
    pub fn config(&self) -> &Arc<Config> {
        &self.config
    }

    /// The work of its passes.
    pub fn work(&self) -> Work {
        Work { tries: self.tries, hosts: self.hosts.evaluations() }
    }

    /// Does whatever the inputs so far, and the time, call for.
    pub fn advance(&mut self, now: Timestamp) {
        if now < self.last_tick {
            self.gates.stir_begins();
        }
        if self.tick().has_rung(now) {
            // A long gap means that the clock was stepped, or that the controller was not listening.
            // Neither is a host's silence, and to count too much of that could run a job in two places.
            let gap = Some(now.since(self.last_tick)).filter(|gap| *gap <= 2 * TICK);
            let listened = gap.unwrap_or_default().min(self.tick_period());
            self.last_tick = now;
            if self.minds_silence {
                self.count_silence(listened, now);
            }
            self.queues.iter_mut().for_each(|queue| queue.is_resting = false);
            self.rotate_slices(now);
            self.waiting.retry_volatile();
        }
        self.settle_gates(now);
        self.score_arrivals(now);
        self.pass(now);
        self.waiting.sweep();
        self.gates.sweep();
    }

    /// When [`Self::advance`] is next due, if no input comes first. It may be in the past.
    pub fn next_deadline(&self) -> Timestamp {
        self.next_alarm().into_iter().fold(self.tick().due(), Timestamp::min)
    }

    /// The same, less the routine tick. That is enough for a caller that has no agents to hear from.
    pub fn next_alarm(&self) -> Option<Timestamp> {
        if self.waiting.has_news() || self.hosts.has_freed() || self.gates.is_stirred() {
            return Some(Timestamp(0));
        }
        let of_queue = |queue: &Queue| {
            let alarms = queue
                .next_slice
                .into_iter()
                .chain(queue.reservation.as_ref().map(|kept| kept.ends));
            let next = alarms.map(Alarm::due).chain(queue.is_resting.then_some(Timestamp(0))).min();
            next.map(|due| due.max(self.tick().due()))
        };
        self.queues.iter().filter_map(of_queue).chain(self.gates.next_opening()).min()
    }

    /// Takes every host that has joined to be up, though it never reports.
    pub fn trust_hosts(&mut self) {
        self.minds_silence = false;
    }

    /// The records and orders since the last call.
    pub fn take_output(&mut self) -> Output {
        let usage = self.ledger.take_changed();
        std::mem::take(&mut self.outbox).finish(&self.jobs, usage)
    }

    fn tick_period(&self) -> Duration {
        TICK.min(self.config.general.report_interval())
    }

    fn tick(&self) -> Alarm {
        Alarm::after(self.last_tick, self.tick_period())
    }
}
