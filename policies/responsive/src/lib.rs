//! Starts the job with the shortest expected run first, until another job's wait nears the longest
//! recent wait in the queue.
//!
//! The size terms are logarithms, so they are bounded. The waiting term is not, so no job starves.
//! The waiting term compares a job's wait with the queue's longest, and so has no time scale of its
//! own. The longest wait then grows mostly under a backlog that would delay arrival order as well.
//!
//! | Param | Default | Meaning |
//! |---|---|---|
//! | `guard` | 50 | the weight of waiting. A higher weight shortens the longest wait, and lengthens the mean |

use capstan_policy::{Column, Fact, Priority, Result, Row, Setup, Term};

/// Shorter runs count as this long, since the people who wait for them notice no difference.
const SHORTEST_S: f64 = 10.0;
/// The run time that backfill assumes for a job with no run limit.
const LONGEST_S: f64 = 366.0 * 86_400.0;
/// The fraction of the queue's slots that is added to every job's width, so that narrow jobs gain
/// from waiting too.
const LEAST_WIDTH: f64 = 0.03;
/// The weights of a user's last four runs, the latest first.
const RUN_WEIGHTS: [f64; 4] = [8.0, 4.0, 2.0, 1.0];

/// The `responsive` priority policy.
pub struct Responsive {
    guard: f64,
    eligible_since: Column,
    run_limit: Column,
    slots: Column,
    /// The run times of the user's last jobs, the latest first.
    past_runs: [Column; 4],
    now: Fact,
    longest_wait: Fact,
    queue_slots: Fact,
}

impl Responsive {
    /// Returns the logarithm of the job's expected run time, which is a weighted geometric mean of
    /// its user's last runs. With no past runs, the job is expected to run to its limit.
    fn log_expected_run(&self, job: Row<'_>, limit: f64) -> f64 {
        let mut sum = 0.0;
        let mut weights = 0.0;
        for (column, weight) in self.past_runs.into_iter().zip(RUN_WEIGHTS) {
            let run = job[column];
            if !run.is_nan() {
                sum += weight * run.clamp(SHORTEST_S, limit).ln();
                weights += weight;
            }
        }
        if weights > 0.0 { sum / weights } else { limit.ln() }
    }

    fn terms(&self, job: Row<'_>) -> [(&'static str, f64); 4] {
        let slots = job[self.slots];
        let limit = job[self.run_limit].clamp(SHORTEST_S, LONGEST_S);
        let waited = (job[self.now] - job[self.eligible_since]).max(0.0);
        let lateness = waited / job[self.longest_wait].max(1.0);
        // A wide job starts only after a reservation, which takes time, so its score rises sooner.
        let width = (slots / job[self.queue_slots].max(slots) + LEAST_WIDTH).sqrt();
        [
            ("expected run time", -self.log_expected_run(job, limit)),
            ("run limit", -0.5 * limit.ln()),
            // Negation would show the term of a one-slot job as -0.
            ("width", 0.0 - slots.ln()),
            ("waiting", self.guard * width * lateness.powi(4)),
        ]
    }
}

impl Priority for Responsive {
    fn configure(setup: &mut Setup) -> Result<Self> {
        let guard: f64 = setup.param("guard")?.unwrap_or(50.0);
        if !(1e-9..1e9).contains(&guard) {
            return Err("param `guard` must be more than 0, and less than a billion".into());
        }
        Ok(Self {
            guard,
            eligible_since: setup.column("eligible-since"),
            run_limit: setup.column("run-limit"),
            slots: setup.column("slots"),
            past_runs: [1, 2, 3, 4].map(|nth| setup.column(&format!("user-run-time.{nth}"))),
            now: setup.fact("now"),
            longest_wait: setup.fact("queue.longest-wait"),
            queue_slots: setup.fact("queue.slots"),
        })
    }

    fn score(&self, job: Row<'_>) -> f64 {
        self.terms(job).iter().map(|(_, value)| value).sum()
    }

    fn explain(&self, job: Row<'_>) -> Vec<Term> {
        self.terms(job).map(|(name, value)| Term::new(name, value)).into()
    }
}

capstan_policy::export_priority!(Responsive);

#[test]
fn a_large_job_yields_to_a_small_one_until_its_wait_nears_the_longest_on_any_time_scale() {
    let trial = capstan_policy::testing::Trial::new(Responsive::configure, &[]).unwrap();
    let large_goes_first = |waited: f64, longest: f64| {
        let jobs = trial.table(&[
            ("eligible-since", &[-waited, 0.0]),
            ("run-limit", &[86_400.0, 600.0]),
            ("slots", &[64.0, 1.0]),
            ("user-run-time.1", &[f64::NAN, 30.0]),
            ("user-run-time.2", &[f64::NAN; 2]),
            ("user-run-time.3", &[f64::NAN; 2]),
            ("user-run-time.4", &[f64::NAN; 2]),
            ("now", &[0.0]),
            ("queue.longest-wait", &[longest]),
            ("queue.slots", &[128.0]),
        ]);
        trial.policy.score(jobs.row(0)) > trial.policy.score(jobs.row(1))
    };
    for longest in [60.0, 1e6] {
        assert!(
            !large_goes_first(0.5 * longest, longest) && large_goes_first(0.9 * longest, longest)
        );
    }
}
