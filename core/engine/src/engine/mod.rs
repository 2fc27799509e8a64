//! The [`Engine`], and the loop of a pass. The work is done by its four parts.

mod auditing;
mod decisions;
mod inputs;
mod queries;
mod reconfig;

use std::{sync::Arc, time::Duration};

use capstan_config::Config;
use capstan_model::{Saved, Timestamp};

pub use auditing::Work;
pub use reconfig::Reconfig;

use crate::{
    audit,
    cluster::{Cluster, Transition},
    commands::{Approved, agents},
    outbox::{Outbox, Output},
    policy::{Policies, PolicySet},
    scheduler::{Scheduler, handover},
    ticker::Ticker,
};

/// One cluster's scheduler.
pub struct Engine {
    cluster: Cluster,
    scheduler: Scheduler,
    policies: Policies,
    outbox: Outbox,
    ticker: Ticker,
    /// Whether a host that does not report becomes unavailable. The simulator's hosts never report.
    counts_silence: bool,
    /// The decisions of the pass in progress, if a test has asked for them.
    decision_log: Option<Vec<audit::Decision>>,
}

impl Engine {
    /// Loads an engine from stored state. `policies` has an entry for each queue of `config`, in order.
    pub fn new(
        config: Arc<Config>,
        policies: Vec<PolicySet>,
        saved: Saved,
        now: Timestamp,
    ) -> Self {
        Self::around(Cluster::load(config, saved, now), policies, now)
    }

    fn around(cluster: Cluster, policies: Vec<PolicySet>, now: Timestamp) -> Self {
        let policies = Policies::new(policies);
        Self {
            scheduler: Scheduler::new(&cluster, &policies, now),
            ticker: Ticker::new(cluster.config(), now),
            cluster,
            policies,
            outbox: Outbox::default(),
            counts_silence: true,
            decision_log: None,
        }
    }

    /// Does whatever the inputs so far, and the time, call for.
    pub fn advance(&mut self, now: Timestamp) {
        if self.ticker.clock_was_set_back(now) {
            self.apply(Transition::ClockSetBack, now);
        }
        if let Some(listened) = self.ticker.take_due(now) {
            self.tick(listened, now);
        }
        while let Some((end, job)) = self.cluster.trials().next_end()
            && end <= now
        {
            self.apply(Transition::EndTrial { job, in_favour_of: None }, now);
        }
        self.update_pending_jobs(now);
        self.hand_over_freed_resources(now);
        self.update_pending_jobs(now);
        if let Some(mut pass) = self.scheduler.begin_pass(&self.cluster, now) {
            self.apply(Transition::ReleaseSlotReservations, now);
            while let Some(decision) =
                self.scheduler.decide(&mut pass, &self.cluster, &mut self.policies)
            {
                self.carry_out_and_log(decision, pass.precedence(), now);
                // A start may have met a dependency, or brought an array to its limit.
                self.update_pending_jobs(now);
            }
        }
        self.apply(Transition::Sweep, now);
    }

    /// When [`Self::advance`] is next due, if no input comes first. That may be in the past.
    pub fn next_deadline(&self) -> Timestamp {
        let tick = self.ticker.alarm().due();
        self.next_alarm().map_or(tick, |alarm| alarm.min(tick))
    }

    /// As [`Self::next_deadline`], without the routine tick. That is enough for a caller that has no
    /// agents to hear from.
    pub fn next_alarm(&self) -> Option<Timestamp> {
        let eligibility = self.cluster.eligibility();
        if self.scheduler.has_work() || eligibility.is_dirty() {
            return Some(Timestamp(0));
        }
        // The scheduler's alarms take effect at a tick, so none is due before the next tick.
        let tick = self.ticker.alarm().due();
        let of_scheduler = self.scheduler.next_alarm(&self.cluster).map(|alarm| alarm.max(tick));
        [
            of_scheduler,
            self.cluster.trials().next_end().map(|(end, _)| end),
            eligibility.next_begin_time(),
        ]
        .into_iter()
        .flatten()
        .min()
    }

    /// The records to store and the orders to send, since the last call.
    pub fn take_output(&mut self) -> Output {
        let jobs = self.cluster.jobs();
        let usage = self.cluster.usage();
        std::mem::take(&mut self.outbox).finish(|job| jobs.record(job), |entry| usage.record(entry))
    }

    /// Takes every host that has registered to be up, though it never reports.
    pub fn trust_hosts(&mut self) {
        self.counts_silence = false;
    }

    /// Changes the cluster, and tells the scheduler. Every change goes through here.
    fn apply(&mut self, transition: Transition, now: Timestamp) {
        let delta = self.cluster.apply(transition, now, &mut self.outbox);
        self.scheduler.notify(&self.cluster, delta);
    }

    fn apply_all(&mut self, transitions: impl IntoIterator<Item = Transition>, now: Timestamp) {
        for transition in transitions {
            self.apply(transition, now);
        }
    }

    fn apply_approved(&mut self, approved: Approved, now: Timestamp) {
        self.outbox.append(approved.outbox);
        self.apply_all(approved.transition, now);
    }

    fn tick(&mut self, listened: Duration, now: Timestamp) {
        if self.counts_silence {
            self.apply(Transition::CountSilence(listened), now);
            for host in agents::silent_hosts(&self.cluster) {
                let lost = agents::expire_leases(&self.cluster, &mut self.outbox, host, now);
                self.apply_all(lost, now);
            }
        }
        let mut rotation = self.scheduler.tick(&self.cluster, now);
        while let Some(turn) = rotation.next_turn(&self.cluster) {
            self.apply_all(turn, now);
        }
    }

    /// Finds the jobs that have become eligible, and has them scored.
    fn update_pending_jobs(&mut self, now: Timestamp) {
        if self.cluster.eligibility().needs_update(now) {
            self.apply(Transition::UpdateEligibility, now);
        }
        self.scheduler.score_new_jobs(&self.cluster, &mut self.policies, now);
    }

    /// Starts the preemptors, and resumes the suspended jobs, whose resources have come free.
    fn hand_over_freed_resources(&mut self, now: Timestamp) {
        for job in self.scheduler.take_nominated(&self.cluster) {
            self.apply_all(handover::check_nomination(&self.cluster, job), now);
        }
        for job in self.scheduler.take_suspended(&self.cluster) {
            if handover::can_have_slots_back(&self.cluster, job, &[]) {
                self.apply(Transition::ReturnSlots(job), now);
            }
        }
    }
}
