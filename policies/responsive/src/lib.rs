//! Starts the job with the shortest expected run first, until another job's wait nears the longest recent wait in the queue.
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
/// The fraction of the queue's slots that is added to every job's width, so that narrow jobs gain from waiting too.
const LEAST_WIDTH: f64 = 0.03;

/// The `responsive` priority policy.
pub struct Responsive {
    guard: f64,
    /// The columns `eligible-since`, `run-limit` and `slots`, in that order.
    columns: [Column; 3],
    /// The run times of the user's latest jobs, the latest first.
    past_runs: [Column; 4],
    /// The facts `now`, `queue.longest-wait` and `queue.slots`, in that order.
    facts: [Fact; 3],
}

impl Responsive {
    /// The logarithm of a job's expected run time: a geometric mean of its user's latest runs, in which each older run counts half.
    fn log_expected_run(&self, job: Row<'_>, limit: f64) -> f64 {
        let known = self
            .past_runs
            .iter()
            .map(|run| job[*run])
            .zip([8.0, 4.0, 2.0, 1.0])
            .filter(|(run, _)| !run.is_nan());
        let (sum, weights) = known.fold((0.0, 0.0), |(sum, weights), (run, weight)| {
            (sum + weight * run.clamp(SHORTEST_S, limit).ln(), weights + weight)
        });
        if weights > 0.0 { sum / weights } else { limit.ln() }
    }

    fn terms(&self, job: Row<'_>) -> [(&'static str, f64); 4] {
        let ([since, limit, slots], [now, longest_wait, all_slots]) =
            (self.columns.map(|it| job[it]), self.facts.map(|it| job[it]));
        let limit = limit.clamp(SHORTEST_S, LONGEST_S);
        let lateness = (now - since).max(0.0) / longest_wait.max(1.0);
        // A wide job starts only once resources are reserved for it, which takes longer, so waiting lifts it sooner.
        let width = (slots / all_slots.max(slots) + LEAST_WIDTH).sqrt();
        [
            ("expected run time", -self.log_expected_run(job, limit)),
            ("run limit", -0.5 * limit.ln()),
            ("width", 0.0 - slots.ln()),
            ("waiting", self.guard * width * lateness.powi(4)),
        ]
    }
}

impl Priority for Responsive {
    fn configure(setup: &mut Setup) -> Result<Self> {
        let guard =
            Some(setup.param("guard")?.unwrap_or(50.0)).filter(|guard| (1e-9..1e9).contains(guard));
        Ok(Self {
            guard: guard.ok_or("param `guard` must be more than 0, and less than a billion")?,
            columns: ["eligible-since", "run-limit", "slots"].map(|name| setup.column(name)),
            past_runs: [1, 2, 3, 4].map(|nth| setup.column(&format!("user-run-time.{nth}"))),
            facts: ["now", "queue.longest-wait", "queue.slots"].map(|name| setup.fact(name)),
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
