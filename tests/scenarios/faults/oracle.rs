//! Checks the simulation's invariants, from what the hosts really did and from the committed
//! records.

use std::collections::{BTreeMap, BTreeSet};

use capstan_model::*;
use capstan_store::Store;

use super::{SLOTS, host::Host};

#[derive(Default)]
pub(super) struct Oracle {
    pub(super) has_clock_steps: bool,
    /// The number of jobs in each submission that the controller acknowledged.
    pub(super) acknowledged: BTreeMap<JobId, u64>,
    /// How each attempt's command really exited.
    pub(super) exits: BTreeMap<Attempt, Exit>,
    starts: BTreeSet<Attempt>,
    /// The slots, attempt number and last committed run of each running job.
    runs: BTreeMap<JobRef, (u32, u32, Run)>,
    /// The jobs that a person or a preemptor has sent back to their queue.
    requeued: BTreeSet<JobRef>,
    /// The usage of all runs that have ended.
    slot_seconds: f64,
}

/// Checks that no job makes progress in two places, and that no host runs more than it has slots
/// for.
pub(super) fn check_hosts(hosts: &[Host]) {
    let mut live = BTreeMap::new();
    for host in hosts {
        let awake = || {
            host.processes_by_attempt
                .iter()
                .filter(|(_, processes)| !processes.is_frozen && processes.fatal_signal.is_none())
        };
        for (attempt, _) in awake().filter(|(_, processes)| processes.work.is_some()) {
            assert_eq!(live.insert(attempt.job, *attempt), None, "{attempt} is not alone");
        }
        // A signalled job is not counted, because a suspended victim is thawed to take its signals.
        let busy =
            awake().filter(|(_, processes)| processes.work.is_some() && !processes.is_signalled);
        assert!(
            busy.map(|(_, processes)| processes.slots).sum::<u32>() <= SLOTS,
            "a host is overcommitted"
        );
    }
}

impl Oracle {
    pub(super) fn new(has_clock_steps: bool) -> Self {
        Self { has_clock_steps, ..Self::default() }
    }

    pub(super) fn note_start(&mut self, job: &Job) {
        assert!(self.starts.insert(job.attempt()), "{} was started twice", job.attempt());
        let may_run_again =
            job.spec.rerunnable == Some(true) || self.requeued.contains(&job.reference);
        assert!(job.attempts == 1 || may_run_again, "{} may run only once", job.reference);
    }

    /// Takes in committed records, and adds up the usage of each run that has ended.
    pub(super) fn note(&mut self, records: &[Record]) {
        for record in records {
            let Record::Job(job) = record else { continue };
            let requeued_at = |record: &Record| match record {
                Record::Event(event)
                    if event.job == job.reference
                        && matches!(event.what, capstan_model::JobEvent::ReturnedToQueue(_)) =>
                {
                    Some(event.at)
                }
                _ => None,
            };
            let until = records.iter().find_map(requeued_at).or(job.end().map(|end| end.at));
            if let Some((slots, attempts, run)) = self.runs.remove(&job.reference) {
                let is_over = job.run().is_none() || job.attempts > attempts;
                if is_over {
                    self.slot_seconds +=
                        f64::from(slots) * run.run_time(until.unwrap()).as_secs_f64();
                }
            }
            if let Some(run) = job.run() {
                if run.stopping.as_ref().is_some_and(|cause| cause.requeues()) {
                    self.requeued.insert(job.reference);
                }
                self.runs.insert(job.reference, (job.request.slots, job.attempts, run.clone()));
            }
        }
    }

    /// Checks the store once every job has ended: no job is lost, and exit codes and usage are
    /// right.
    pub(super) fn check_store(&self, store: &Store) {
        for (id, count) in &self.acknowledged {
            let ended = store.ended_of(*id).unwrap();
            assert_eq!(ended.iter().map(Job::count).sum::<u64>(), *count, "job {id} is lost");
            for (job, end) in ended.iter().map(|job| (job, job.end().unwrap())) {
                let is_own_end = end.cause == EndCause::Finished;
                assert!(
                    !is_own_end || end.exit == self.exits.get(&job.attempt()).copied(),
                    "{job:#?} ended otherwise"
                );
            }
        }
        let saved = store.saved().unwrap();
        let used: f64 = saved.usage.iter().map(|usage| usage.slot_seconds).sum();
        assert!(saved.jobs.is_empty() && used >= 0.0);
        // Usage is measured on the wall clock, so it can be compared only if that clock was never
        // stepped.
        assert!(
            self.has_clock_steps || (used - self.slot_seconds).abs() < 0.01,
            "{used} was charged for {}",
            self.slot_seconds
        );
    }
}
