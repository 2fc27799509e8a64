//! Chooses victims from the lowest tier first, then by the lowest QOS priority, and then the jobs
//! that lose the fewest slot-seconds of work.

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

    /// Returns how many more slots the pending job needs. The least is 1, so that a job that lacks
    /// some other resource takes a victim of any size.
    fn missing_slots(&self, job: Row<'_>) -> f64 {
        (job[self.needed_slots] - job[self.free_slots]).max(1.0)
    }

    /// Sorts the candidates, with each job's loss divided by `divisor`. Between equal losses, the
    /// job that was submitted later is the victim.
    fn order(&self, running: &Table, divisor: impl Fn(Row<'_>) -> f64) -> Vec<u32> {
        running.sorted_by(|job| {
            let lost = self.slot_seconds_lost(job) / divisor(job);
            Some(Keys::from([job[self.tier], job[self.qos_priority], lost, -job[self.id]]))
        })
    }

    /// Estimates the slot-seconds lost, and the number of victims, if Capstan follows `order`. Like
    /// Capstan, it takes victims until the pending job fits, and then spares any that are not
    /// needed; but it counts only slots.
    fn cost(&self, running: &Table, order: &[u32]) -> (f64, usize) {
        // The missing slots come from facts, which every row has.
        let mut surplus = -running.rows().next().map_or(0.0, |job| self.missing_slots(job));
        let mut taken = Vec::new();
        for &row in order {
            let job = running.row(row as usize);
            taken.push(job);
            surplus += job[self.usable_slots];
            if surplus >= 0.0 {
                break;
            }
        }
        let mut lost = 0.0;
        let mut victims = 0;
        for job in taken.into_iter().rev() {
            if job[self.usable_slots] > surplus {
                lost += self.slot_seconds_lost(job);
                victims += 1;
            } else {
                surplus -= job[self.usable_slots];
            }
        }
        (lost, victims)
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

    /// Tries two orders, by loss per job and by loss per slot, and returns the cheaper. One wide
    /// job may lose less than several narrow jobs together, although each of them loses less than
    /// it does.
    fn victims(&self, running: &Table) -> Result<Vec<u32>> {
        let by_job = self.order(running, |_| 1.0);
        let by_slot =
            self.order(running, |job| job[self.usable_slots].clamp(1.0, self.missing_slots(job)));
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
