//! Runs random scripts on random clusters, watched by the checkers in `checks`.
//!
//! The seed is fixed, so every run is the same. `PROPTEST_RNG_SEED` and `PROPTEST_CASES` explore
//! further. A failure is shrunk, and printed as a scenario that can be kept in `found.scenario`.

mod clusters;
mod steps;

use std::{cell::RefCell, fmt, panic::AssertUnwindSafe};

use capstan_engine::RequestError;
use capstan_model::{Job, JobState};
use proptest::{
    collection::vec,
    prelude::*,
    test_runner::{RngSeed, TestError, TestRunner},
};

use super::{checks::Coverage, script::try_step, world::World};
use clusters::{Cluster, LIMITS, Planning};
use steps::Step;

const DEFAULT_SEED: u64 = 1;

/// A cluster, and the lines that have been run on it.
struct Run {
    world: World,
    /// The run so far, in the language of the `.scenario` files.
    transcript: String,
}

impl Run {
    fn new(cluster: &Cluster) -> Self {
        let yaml = cluster.yaml();
        let transcript = yaml.lines().map(|line| format!("| {line}\n")).collect();
        Self { world: World::new(&yaml), transcript }
    }

    /// Runs a line, and returns the reason if it is refused.
    fn step(&mut self, line: &str) -> Option<RequestError> {
        self.transcript += line;
        let refusal = try_step(&mut self.world, line).err();
        if let Some(refusal) = &refusal {
            self.transcript += &format!(" => {refusal}");
        }
        self.transcript += "\n";
        refusal
    }

    fn play(&mut self, cluster: &Cluster, steps: &[Step]) {
        assert_eq!(self.step(&cluster.accounts()), None);
        for step in steps {
            let Some(line) = step.line(&self.world) else { continue };
            if self.step(&line).is_some_and(|refusal| refusal.to_string().contains("SubmitJob")) {
                self.world.checks.coverage.note("a job is refused for a limit on submitted jobs");
            }
        }
        // Preemption must come to an end, however quickly its victims leave.
        for round in 0.. {
            assert!(round < 40, "jobs displace each other for ever");
            let before = self.states();
            self.step("drain & wait 1s");
            if self.states() == before {
                break;
            }
        }
        // A rebuilt engine tries every job afresh, and must find nothing to do. Clusters with
        // reservations are exempt, because a reservation depends on when it was made.
        if !cluster.planning.reserves() {
            let before = self.states();
            self.world.rebuild();
            assert_eq!(self.states(), before, "a rebuilt engine finds something to do");
        }
    }

    /// Returns each job's attempt and state, and whether it is terminating. A job that waits for
    /// its time slice counts as running.
    fn states(&self) -> Vec<(String, JobState, bool)> {
        let state = |job: &Job| {
            let takes_turns = job.state() == JobState::Ssusp
                && job.run().is_some_and(|run| run.suspension.by_job.is_none());
            let state = if takes_turns { JobState::Run } else { job.state() };
            (job.attempt().to_string(), state, job.run().is_some_and(|run| run.is_terminating()))
        };
        self.world.engine.active_jobs(None).map(state).collect()
    }
}

/// Runs random scripts, and checks that the checkers met each of the `expected` situations.
fn explore(
    cases: u32,
    clusters: impl Strategy<Value = Cluster>,
    steps: impl Strategy<Value = Step>,
    expected: impl IntoIterator<Item: fmt::Display>,
) {
    let mut config = ProptestConfig { failure_persistence: None, ..ProptestConfig::default() };
    if std::env::var_os("PROPTEST_CASES").is_none() {
        config.cases = cases;
    }
    let is_default_run = config.cases == cases && config.rng_seed == RngSeed::Random;
    if config.rng_seed == RngSeed::Random {
        config.rng_seed = RngSeed::Fixed(DEFAULT_SEED);
    }

    let coverage = RefCell::new(Coverage::default());
    let inputs = (clusters, steps::burst(), vec(steps, 0..45));
    let result = TestRunner::new(config).run(&inputs, |(cluster, first, mut steps)| {
        steps.insert(0, first);
        let mut run = Run::new(&cluster);
        let played = std::panic::catch_unwind(AssertUnwindSafe(|| run.play(&cluster, &steps)));
        if let Err(panic) = played {
            let message = panic.downcast_ref::<String>().map_or("", String::as_str);
            return Err(TestCaseError::fail(format!("{message}\n{}", run.transcript)));
        }
        for (situation, count) in run.world.checks.coverage.0 {
            *coverage.borrow_mut().0.entry(situation).or_default() += count;
        }
        Ok(())
    });
    if let Err(TestError::Fail(why, _) | TestError::Abort(why)) = result {
        panic!("a random run failed: {why}");
    }

    // Another seed, or fewer cases, may miss a situation by chance.
    if is_default_run {
        let met = coverage.into_inner().0;
        let mut missed: Vec<String> =
            expected.into_iter().map(|situation| situation.to_string()).collect();
        missed.retain(|situation| !met.contains_key(situation));
        assert!(missed.is_empty(), "no run met {missed:#?}; they met {met:#?}");
    }
}

#[test]
fn every_limit_holds_and_holds_back_no_job_within_it() {
    let of_accounting = LIMITS.iter().filter_map(|limit| limit.name);
    let others = ["queue usermaxslots", "user group usermaxslots", "queue runlimit", "array"];
    let waits = of_accounting.chain(others).map(|name| format!("a job waits for {name}"));
    let expected = waits.chain(["a job is refused for a limit on submitted jobs".into()]);
    explore(60, clusters::with_limits(), steps::against_limits(), expected);
}

#[test]
fn reservations_are_kept_and_hold_back_only_jobs_that_would_delay_them() {
    let plannings = [Planning::Backfill, Planning::SlotReservation, Planning::BackfillAndSlots];
    let expected = [
        "a job is backfilled beside a reservation",
        "a job preempts while a reservation stands",
        "a job starts ahead of a standing reservation",
        "a job waits for Backfill",
        "a job waits for SlotReservation",
        "backfill makes a second reservation",
        "backfill reserves a licence",
    ];
    explore(60, clusters::with(&plannings), steps::on_a_busy_cluster(), expected);
}

#[test]
fn preemption_and_time_slices_leave_no_job_waiting_and_displace_no_more_than_they_must() {
    let plannings = [Planning::None, Planning::TimeSlices, Planning::BackfillAndTimeSlices];
    let expected = [
        "a job shares slots",
        "a preemptor needs several victims",
        "a victim's mode is cancel",
        "a victim's mode is requeue",
        "a victim's mode is suspend",
    ];
    explore(60, clusters::with(&plannings), steps::on_a_busy_cluster(), expected);
}

#[test]
fn each_element_starts_when_its_own_dependency_is_met() {
    let expected = [
        "an element's counterpart has let it start",
        "an element's counterpart has failed it",
        "a singleton waits",
    ];
    let clusters = clusters::with(&[Planning::None, Planning::TimeSlices]);
    explore(40, clusters, steps::with_dependencies(), expected);
}

#[test]
fn a_job_with_a_range_takes_the_largest_size_that_it_may() {
    let expected = ["a job grows", "a job takes all that is free", "a limit keeps a job small"];
    let clusters = clusters::with(&[Planning::None, Planning::Backfill]);
    explore(40, clusters, steps::with_ranges(), expected);
}

#[test]
fn trial_runs_use_only_idle_slots_and_put_off_no_regular_start() {
    let expected =
        ["a job has a trial run", "a trial run becomes a regular run", "a trial run gives way"];
    explore(40, clusters::with(&[Planning::TrialRuns]), steps::with_idle_slots(), expected);
}

#[test]
fn a_job_in_several_queues_starts_in_whichever_has_room() {
    let plannings = [Planning::None, Planning::Backfill, Planning::TrialRuns];
    let expected = ["a job has its turn in its second queue"];
    explore(30, clusters::unlimited(&plannings), steps::in_several_queues(), expected);
}

#[test]
fn a_reconfig_in_place_leaves_the_indexes_of_a_full_rebuild() {
    let plannings =
        [Planning::None, Planning::Backfill, Planning::BackfillAndSlots, Planning::TrialRuns];
    explore(40, clusters::with(&plannings), steps::with_reconfigs(), ["a job waits for Backfill"]);
}
