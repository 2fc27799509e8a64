//! When the next round begins, and how much of it one pass does.
//!
//! Work is counted in host evaluations and not in seconds, so a simulation gives the same result on
//! any machine. Each pass earns a little credit, and a round begins whenever there is credit left. A
//! small cluster therefore renews all its reservations in every pass. A large one spends about the same
//! on each pass as a small one, and renews less often. A plan of which half has started is renewed with
//! or without credit, since one costly round would otherwise leave the queue with no plan for long.

use capstan_model::{Alarm, Timestamp};

use crate::cluster::Cluster;

/// The credit that one pass earns.
const CREDIT_PER_PASS: i64 = 100;
/// A round of up to this much work is done in one pass. This is also the most credit that can be saved.
const SHORT_ROUND: i64 = 1_000;
/// The most work that a longer round does in one pass, but for the search that is under way.
const SLICE: i64 = 80;

pub(super) struct Pacing {
    credit: i64,
    /// What the present pass may still spend.
    left_in_pass: i64,
    /// The work of the latest round so far.
    spent_in_round: i64,
    /// How many reservations there were when the last round ended.
    last_planned: usize,
    /// Whether anything has changed since the last round began.
    is_outdated: bool,
    /// When an outdated plan is renewed whatever that costs.
    deadline: Alarm,
}

impl Pacing {
    pub(super) fn new(cluster: &Cluster, now: Timestamp) -> Self {
        Self {
            credit: SHORT_ROUND,
            left_in_pass: 0,
            spent_in_round: 0,
            last_planned: 0,
            is_outdated: true,
            deadline: deadline(cluster, now),
        }
    }

    pub(super) fn set_outdated(&mut self, is_outdated: bool) {
        self.is_outdated = is_outdated;
    }

    /// `planned` is the number of reservations that stand.
    pub(super) fn is_round_due(&self, planned: usize, now: Timestamp) -> bool {
        let is_used_up = planned < self.last_planned / 2;
        self.is_outdated && (self.credit > 0 || is_used_up || self.deadline.has_rung(now))
    }

    pub(super) fn end_round(&mut self, planned: usize) {
        self.last_planned = planned;
    }

    pub(super) fn next_alarm(&self) -> Option<Timestamp> {
        self.is_outdated.then_some(self.deadline.due())
    }

    pub(super) fn earn(&mut self) {
        self.credit = (self.credit + CREDIT_PER_PASS).min(SHORT_ROUND);
    }

    pub(super) fn begin_round(&mut self, cluster: &Cluster, now: Timestamp) {
        self.credit = self.credit.max(0);
        // A round is expected to be about as long as the last.
        if std::mem::take(&mut self.spent_in_round) <= SHORT_ROUND {
            self.left_in_pass = SHORT_ROUND;
        }
        self.is_outdated = false;
        self.deadline = deadline(cluster, now);
    }

    pub(super) fn begin_slice(&mut self) {
        self.left_in_pass = SLICE;
    }

    pub(super) fn may_spend(&self) -> bool {
        self.left_in_pass > 0
    }

    pub(super) fn spend(&mut self, evaluations: u64) {
        self.credit -= evaluations as i64;
        self.left_in_pass -= evaluations as i64;
        self.spent_in_round += evaluations as i64;
    }
}

fn deadline(cluster: &Cluster, now: Timestamp) -> Alarm {
    Alarm::after(now, cluster.config().general.backfill_interval)
}
