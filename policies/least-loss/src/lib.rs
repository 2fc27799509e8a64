//! Preempts jobs of the lowest tier first, and within a tier the jobs that would lose the fewest slot-seconds of work.

use capstan_policy::{Column, Fact, Keys, Preemption, Result, Row, Setup, Table, Term};

/// The `action` of a victim that is suspended, and so loses no work.
const SUSPEND: f64 = 0.0;

/// The `least-loss` preemption policy, which takes no params.
pub struct LeastLoss {
    id: Column,
    tier: Column,
    qos_priority: Column,
    action: Column,
    slots: Column,
    usable_slots: Column,
    run_time: Column,
    needed_slots: Fact,
    free_slots: Fact,
}

impl LeastLoss {
    fn slot_seconds_lost(&self, job: Row<'_>) -> f64 {
        if job[self.action] == SUSPEND { 0.0 } else { job[self.slots] * job[self.run_time] }
    }

    /// The slots that the preemptor lacks. If it lacks only other resources this is 1, so that any victim's size will do.
    fn lacking(&self, job: Row<'_>) -> f64 {
        (job[self.needed_slots] - job[self.free_slots]).max(1.0)
    }

    /// Orders victims by tier, QOS priority, and loss divided by `divisor`. Between equal losses, the later submission goes first.
    fn order(&self, running: &Table, divisor: impl Fn(Row<'_>) -> f64) -> Vec<u32> {
        running.sorted_by(|job| {
            let lost = self.slot_seconds_lost(job) / divisor(job);
            Some(Keys::from([job[self.tier], job[self.qos_priority], lost, -job[self.id]]))
        })
    }

    /// The slot-seconds lost and the jobs preempted if Capstan takes victims in this order, counting only slots.
    fn cost(&self, running: &Table, order: &[u32]) -> (f64, usize) {
        let (mut taken, mut spare) =
            (Vec::new(), -running.rows().next().map_or(0.0, |job| self.lacking(job)));
        for job in order.iter().map(|row| running.row(*row as usize)) {
            taken.push(job);
            spare += job[self.usable_slots];
            if spare >= 0.0 {
                break;
            }
        }
        taken.into_iter().rev().fold((0.0, 0), |(lost, jobs), job| {
            if job[self.usable_slots] > spare {
                return (lost + self.slot_seconds_lost(job), jobs + 1);
            }
            spare -= job[self.usable_slots];
            (lost, jobs)
        })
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
            usable_slots: setup.column("usable-slots"),
            run_time: setup.column("run-time"),
            needed_slots: setup.fact("job.slots"),
            free_slots: setup.fact("queue.free-slots"),
        })
    }

    /// Tries two orders, by loss for each job and by loss for each slot, since one wide victim may lose less than several narrow ones.
    fn victims(&self, running: &Table) -> Result<Vec<u32>> {
        let by_job = self.order(running, |_| 1.0);
        let by_slot =
            self.order(running, |job| job[self.usable_slots].clamp(1.0, self.lacking(job)));
        Ok(if self.cost(running, &by_slot) < self.cost(running, &by_job) {
            by_slot
        } else {
            by_job
        })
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
        ("usable-slots", &[1.0, 8.0, 1.0, 64.0]),
        ("run-time", &[1.0, 100.0, 500.0, 9000.0]),
        ("job.slots", &[1.0]),
        ("queue.free-slots", &[0.0]),
    ]);
    assert_eq!(trial.policy.victims(&running).unwrap(), [3, 2, 1, 0]);
}

#[test]
fn one_wide_job_goes_first_only_if_the_narrow_ones_together_lose_more() {
    let trial = capstan_policy::testing::Trial::new(LeastLoss::configure, &[]).unwrap();
    let order = |narrow_s: f64| {
        let running = trial.table(&[
            ("id", &[1.0, 2.0, 3.0]),
            ("tier", &[1.0; 3]),
            ("qos-priority", &[0.0; 3]),
            ("action", &[1.0; 3]),
            ("slots", &[1.0, 2.0, 1.0]),
            ("usable-slots", &[1.0, 2.0, 1.0]),
            ("run-time", &[9.0, 6.0, narrow_s]),
            ("job.slots", &[3.0]),
            ("queue.free-slots", &[1.0]),
        ]);
        trial.policy.victims(&running).unwrap()
    };
    assert_eq!((order(7.0), order(2.0)), (vec![1, 2, 0], vec![2, 0, 1]));
}
