//! Runs the checkers that watch every scenario and random run. Each checker has a file of its own.
//!
//! A checker works out its answer from job records and the configuration, with the slow, plain
//! rules in `model`. No checker asks the engine what the answer should be.

mod capacity;
mod dependencies;
mod indexes;
mod limits;
mod missed_starts;
mod model;
mod placement;
mod records;
mod reservations;
mod sizes;
mod starts;
mod trials;
mod victims;

use std::{collections::BTreeMap, time::Duration};

use capstan_engine::{
    Engine,
    audit::{Decision, DecisionKind, Snapshot},
};
use capstan_model::{JobRef, Load, Name, StateCounts, Timestamp};
use capstan_store::Store;

use model::{Cluster, Site};

/// The longest time between two of the engine's ticks.
const TICK: Duration = Duration::from_secs(1);

/// How often the checkers have met each situation. A checker proves nothing about a situation that
/// it never meets, so the random runs assert on these counts.
#[derive(Debug, Default)]
pub(crate) struct Coverage(pub(crate) BTreeMap<String, u64>);

impl Coverage {
    pub(crate) fn note(&mut self, situation: &str) {
        *self.0.entry(situation.into()).or_default() += 1;
    }
}

/// Runs the checkers on one cluster, and keeps the little that they remember between passes.
#[derive(Default)]
pub(crate) struct Checks {
    pub(crate) coverage: Coverage,
    /// The state after the latest pass.
    latest: Option<Snapshot>,
    /// Each host's load, and the time at which the load last changed.
    loads: BTreeMap<Name, (Load, Timestamp)>,
}

impl Checks {
    /// Checks the requests before a pass, and each of its decisions. `at_start` is the state in
    /// which the pass began. The pass's records must be in the store.
    pub(crate) fn check_pass(
        &mut self,
        engine: &Engine,
        store: &Store,
        at_start: &Snapshot,
        decisions: &[Decision],
        now: Timestamp,
    ) {
        let site = Site::of(engine, history(store, at_start), now);
        let with_trials = at_start;
        let at_start = &trials::without_trials(with_trials);
        if let Some(latest) = &self.latest {
            limits::check_requests(latest, Cluster { site: &site, state: at_start });
        }
        for decision in decisions {
            self.check_decision(&site, at_start, decision);
        }
        let at_end = engine.snapshot();
        check_log_is_complete(Cluster { site: &site, state: with_trials }, &at_end, decisions);
        self.latest = Some(at_end);
    }

    fn check_decision(&mut self, site: &Site, at_start: &Snapshot, decision: &Decision) {
        let job = decision.job;
        let coverage = &mut self.coverage;
        if decision.kind == DecisionKind::Trial {
            let before = Cluster { site, state: &decision.before };
            return trials::check_start(
                before,
                Cluster { site, state: &decision.after },
                job,
                coverage,
            );
        }
        let before = Cluster { site, state: &trials::without_trials(&decision.before) };
        let after = Cluster { site, state: &trials::without_trials(&decision.after) };
        if before
            .job(job)
            .request
            .queues
            .first()
            .is_some_and(|first| *first != before.job(job).request.queue)
        {
            coverage.note("a job has its turn in its second queue");
        }
        if decision.kind != DecisionKind::Reserve {
            limits::check_start(before, job);
        }
        reservations::check_passed_over(before, decision, coverage);
        reservations::check_earlier_jobs(at_start, before, job);
        if decision.kind == DecisionKind::Start {
            sizes::check_start(before, after, decision, coverage);
        }
        match decision.kind {
            DecisionKind::Start => starts::check_start(before, after, job, coverage),
            DecisionKind::Share => starts::check_share(before, after, job, coverage),
            DecisionKind::Preempt => victims::check(before, after, job, coverage),
            DecisionKind::KeepTrial => trials::check_kept(before, after, job, coverage),
            DecisionKind::Trial => unreachable!(),
            DecisionKind::Reserve => reservations::check_new(before, after, job, coverage),
        }
    }

    /// Checks an engine that has nothing left to do, and whose records are all in the store.
    pub(crate) fn check_at_rest(&mut self, engine: &Engine, store: &Store, now: Timestamp) {
        let state = engine.snapshot();
        let site = Site::of(engine, history(store, &state), now);
        let cluster = Cluster { site: &site, state: &state };
        capacity::check(cluster);
        trials::check_at_rest(cluster, &mut self.coverage);
        let cluster = Cluster { site: &site, state: &trials::without_trials(&state) };
        dependencies::check(cluster, &mut self.coverage);
        sizes::check_waiting(cluster);
        reservations::check_standing(cluster);
        let settling_hosts = self.hosts_with_new_load(&site);
        missed_starts::check(cluster, &state, &settling_hosts, &mut self.coverage);
    }

    /// Returns the hosts whose load has changed within the last tick.
    fn hosts_with_new_load(&mut self, site: &Site) -> Vec<Name> {
        let mut hosts = Vec::new();
        for host in &site.hosts {
            let name = &host.config.name;
            let Some(load) = host.load else { continue };
            let (known, changed) = self.loads.entry(name.clone()).or_insert((load, Timestamp(0)));
            if *known != load {
                *known = load;
                *changed = site.now;
            }
            if site.now.since(*changed) < TICK {
                hosts.push(name.clone());
            }
        }
        hosts
    }
}

/// Checks an engine at rest against the store. Reading the store is slow, so this runs after each
/// step of a script and not after each tick.
pub(crate) fn check_against_store(engine: &Engine, store: &Store, now: Timestamp) {
    let saved = store.saved().unwrap();
    records::check(engine, &saved, now);
    indexes::check(engine, saved, now);
}

/// Returns the counts of ended jobs for every job, array or element that a live job depends on.
fn history(store: &Store, state: &Snapshot) -> BTreeMap<JobRef, StateCounts> {
    store.history(state.jobs.iter().flat_map(model::dependency::targets)).unwrap()
}

/// Checks that the engine logged every start and preemption. A decision that is missing from the
/// log would escape every checker.
fn check_log_is_complete(at_start: Cluster<'_>, at_end: &Snapshot, decisions: &[Decision]) {
    for job in at_end.jobs.iter().filter(|job| job.run().is_some()) {
        let was_active = at_start.find(job.reference).is_some_and(|old| at_start.is_active(old));
        let is_logged = decisions.iter().any(|decision| {
            decision.job == job.reference && decision.kind != DecisionKind::Reserve
        });
        assert!(was_active || is_logged, "job {} started with no decision", job.reference);
    }
    for victim in victims::preempted_between(at_start.state, at_end) {
        let is_logged = decisions.iter().any(|decision| {
            decision.kind == DecisionKind::Preempt
                && victims::preempted_between(&decision.before, &decision.after).contains(&victim)
        });
        assert!(is_logged, "job {victim} was displaced with no decision");
    }
}

/// Checks capacities and limits alone, for a cluster whose limits never change. Unlike the other
/// checks, this check holds at any moment.
pub(crate) fn check_running_jobs(engine: &Engine, now: Timestamp) {
    let site = Site::of(engine, BTreeMap::new(), now);
    let state = engine.snapshot();
    let cluster = Cluster { site: &site, state: &state };
    capacity::check(cluster);
    limits::check_running_jobs(cluster);
}
