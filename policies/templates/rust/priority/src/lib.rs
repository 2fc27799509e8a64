//! This crate is a priority policy for Capstan.

use capstan_policy::{Column, Priority, Result, Row, Setup};

/// Starts the shortest run limit first. Jobs over the param `horizon_s` go last, by arrival.
struct ShortestFirst {
    run_limit: Column,
    horizon_s: f64,
}

impl Priority for ShortestFirst {
    fn configure(setup: &mut Setup) -> Result<Self> {
        let horizon_s = setup.param("horizon_s")?.unwrap_or(7.0 * 86_400.0);
        Ok(Self { run_limit: setup.column("run-limit"), horizon_s })
    }

    /// Scores a job. The job with the highest score starts first, and ties go by id.
    fn score(&self, job: Row<'_>) -> f64 {
        -job[self.run_limit].min(self.horizon_s)
    }
}

capstan_policy::export_priority!(ShortestFirst);

#[test]
fn short_jobs_go_first_and_those_past_the_horizon_tie() -> Result<()> {
    let trial =
        capstan_policy::testing::Trial::new(ShortestFirst::configure, &[("horizon_s", "3600")])?;
    let jobs = trial.table(&[("run-limit", &[60.0, 7200.0, f64::INFINITY])]);
    assert_eq!(trial.policy.scores(&jobs)?, [-60.0, -3600.0, -3600.0]);
    Ok(())
}
