//! Victims from the lowest tier first, and among those the ones that lose the fewest slot-seconds.

use capstan_policy::{Column, Keys, Preemption, Result, Row, Setup, Table, Term};

/// The `action` of a victim that is suspended, and so loses no work.
const SUSPEND: f64 = 0.0;

/// The policy. It takes no params.
pub struct LeastLoss {
    id: Column,
    tier: Column,
    qos_priority: Column,
    action: Column,
    slots: Column,
    run_time: Column,
}

impl LeastLoss {
    fn slot_seconds_lost(&self, job: Row<'_>) -> f64 {
        if job[self.action] == SUSPEND { 0.0 } else { job[self.slots] * job[self.run_time] }
    }
}

impl Preemption for LeastLoss {
    fn configure(setup: &mut Setup) -> Result<Self> {
        Ok(Self {
            id: setup.column("id"),
            tier: setup.column("tier"),
            qos_priority: setup.column("qos-priority"),
            action: setup.column("action"),
            slots: setup.column("slots"),
            run_time: setup.column("run-time"),
        })
    }

    /// Between equal losses, the later submission gives way.
    fn victims(&self, running: &Table) -> Result<Vec<u32>> {
        Ok(running.sorted_by(|job| {
            let lost = self.slot_seconds_lost(job);
            Some(Keys::from([job[self.tier], job[self.qos_priority], lost, -job[self.id]]))
        }))
    }

    fn explain(&self, job: Row<'_>) -> Vec<Term> {
        vec![
            Term::new("tier", job[self.tier]),
            Term::new("QOS priority", job[self.qos_priority]),
            Term::new("slot-seconds lost", self.slot_seconds_lost(job)),
        ]
    }
}

capstan_policy::export_preemption!(LeastLoss);

#[test]
fn tier_comes_before_loss_and_a_suspension_loses_nothing() {
    let trial = capstan_policy::testing::Trial::new(LeastLoss::configure, &[]).unwrap();
    let running = trial.table(&[
        ("id", &[1.0, 2.0, 3.0, 4.0]),
        ("tier", &[5.0, 3.0, 3.0, 3.0]),
        ("qos-priority", &[0.0; 4]),
        ("action", &[1.0, 1.0, 1.0, SUSPEND]),
        ("slots", &[1.0, 8.0, 1.0, 64.0]),
        ("run-time", &[1.0, 100.0, 500.0, 9000.0]),
    ]);
    assert_eq!(trial.policy.victims(&running).unwrap(), [3, 2, 1, 0]);
}
