//! This crate is a preemption policy for Capstan.

use capstan_policy::{Column, Keys, Preemption, Result, Setup, Table};

/// Takes victims from the lowest queue first, and within it the jobs that have run least.
struct YoungestFirst {
    tier: Column,
    run_time: Column,
}

impl Preemption for YoungestFirst {
    fn configure(setup: &mut Setup) -> Result<Self> {
        Ok(Self { tier: setup.column("tier"), run_time: setup.column("run-time") })
    }

    /// The job with the smallest keys is the first victim. `None` spares the job.
    fn victims(&self, running: &Table) -> Result<Vec<u32>> {
        Ok(running.sorted_by(|job| Some(Keys::from([job[self.tier], job[self.run_time]]))))
    }
}

capstan_policy::export_preemption!(YoungestFirst);

#[test]
fn the_youngest_of_the_lowest_queue_goes_first() -> Result<()> {
    let trial = capstan_policy::testing::Trial::new(YoungestFirst::configure, &[])?;
    let running = trial.table(&[("tier", &[5.0, 1.0, 1.0]), ("run-time", &[1.0, 900.0, 60.0])]);
    assert_eq!(trial.policy.victims(&running)?, [2, 1, 0]);
    Ok(())
}
