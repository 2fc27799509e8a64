//! Starts jobs in the order of their arrival. A job that was held or preempted keeps its place.

use capstan_policy::{Column, Priority, Result, Row, Setup, Term};

/// The `fifo` priority policy, which takes no params.
pub struct Fifo {
    id: Column,
}

impl Priority for Fifo {
    /// The policy reads ids rather than submit times, because ids keep the order of arrival even when the clock is set back.
    fn configure(setup: &mut Setup) -> Result<Self> {
        Ok(Self { id: setup.column("id") })
    }

    fn score(&self, job: Row<'_>) -> f64 {
        -job[self.id]
    }

    fn explain(&self, job: Row<'_>) -> Vec<Term> {
        vec![Term::new("arrival", self.score(job))]
    }
}

capstan_policy::export_priority!(Fifo);

#[test]
fn an_earlier_job_scores_higher() {
    let trial = capstan_policy::testing::Trial::new(Fifo::configure, &[]).unwrap();
    let scores = trial.policy.scores(&trial.table(&[("id", &[7.0, 3.0])])).unwrap();
    assert!(scores[1] > scores[0]);
}
