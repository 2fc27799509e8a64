//! Starts the job with the shortest run limit first. Jobs with no run limit go last.

use capstan_policy::{Column, Priority, Result, Row, Setup, Term};

/// The `shortest-first` priority policy, which takes no params.
pub struct ShortestFirst {
    run_limit: Column,
}

impl Priority for ShortestFirst {
    fn configure(setup: &mut Setup) -> Result<Self> {
        Ok(Self { run_limit: setup.column("run-limit") })
    }

    fn score(&self, job: Row<'_>) -> f64 {
        -job[self.run_limit]
    }

    fn explain(&self, job: Row<'_>) -> Vec<Term> {
        vec![Term::new("run limit", self.score(job))]
    }
}

capstan_policy::export_priority!(ShortestFirst);

#[test]
fn short_beats_long_and_long_beats_unlimited() {
    let trial = capstan_policy::testing::Trial::new(ShortestFirst::configure, &[]).unwrap();
    let jobs = trial.table(&[("run-limit", &[60.0, 1e9, f64::INFINITY])]);
    let scores = trial.policy.scores(&jobs).unwrap();
    assert!(scores[0] > scores[1] && scores[1] > scores[2]);
}
