//! Which reservations a job has to respect.
//!
//! A reservation holds back only the jobs that come after it. A job that is ahead may start, or be
//! reserved for, as if the reservation were not there, and the next round then moves the reservation.

use capstan_model::JobRef;

use super::{BackfillHold, RoundId};
use crate::scheduler::standing::{QueueStanding, Standing};

/// What is being decided, which says which reservations count.
#[derive(Clone, Copy)]
pub(crate) struct Precedence(Rule);

#[derive(Clone, Copy)]
enum Rule {
    Everything,
    Start(Standing),
    FirstReservation(Standing),
    DeeperReservation(Standing, RoundId),
    AnyJobOf(QueueStanding),
}

impl Precedence {
    /// Every reservation counts.
    pub(crate) const EVERYTHING: Self = Self(Rule::Everything);

    /// For a job that is to start now: every reservation but its own, and those of jobs behind it.
    pub(crate) fn of_start(job: Standing) -> Self {
        Self(Rule::Start(job))
    }

    /// For the first reservation of a queue, which none of that queue's others may delay.
    pub(super) fn of_first_reservation(job: Standing) -> Self {
        Self(Rule::FirstReservation(job))
    }

    /// For a reservation in a round. Of its own queue's, only those count that the round has made.
    pub(super) fn of_deeper_reservation(job: Standing, round: RoundId) -> Self {
        Self(Rule::DeeperReservation(job, round))
    }

    /// The reservations that hold back every job of a queue which its lineup does not reach. That
    /// leaves out the other queues of its group, whose jobs stand among its own, and the jobs that
    /// also wait in other queues, since one may be the very job that is held back.
    pub(in crate::scheduler) fn of_any_job_in(queue: QueueStanding) -> Self {
        Self(Rule::AnyJobOf(queue))
    }

    /// For a job that has a reservation and starts early: every reservation but its own.
    pub(in crate::scheduler) fn sparing_all(job: Standing) -> Self {
        let last = QueueStanding { tier: i32::MIN, group: crate::ids::QueueId::NONE, ..job.queue };
        Self(Rule::Start(Standing { queue: last, ..job }))
    }

    pub(crate) fn counts(&self, hold: &BackfillHold) -> bool {
        let theirs = hold.standing.queue;
        match &self.0 {
            Rule::Everything => true,
            Rule::Start(job) => holds_back(hold, job),
            Rule::FirstReservation(job) => theirs.id != job.queue.id && holds_back(hold, job),
            Rule::DeeperReservation(job, round) => {
                hold.round == Some(*round) || (theirs.id != job.queue.id && holds_back(hold, job))
            }
            Rule::AnyJobOf(queue) => {
                let stands_among = theirs.group == queue.group && theirs.id != queue.id;
                theirs.tier >= queue.tier && !stands_among && !hold.is_in_several_queues
            }
        }
    }
}

fn holds_back(hold: &BackfillHold, job: &Standing) -> bool {
    let (_, rank) = job.turn;
    !is_same_or_later_element(hold.job, rank.job) && !job.is_ahead_of(&hold.standing)
}

/// The elements of an array start in order, so none waits for a later one's reservation.
fn is_same_or_later_element(reserved: JobRef, job: JobRef) -> bool {
    reserved.id == job.id && reserved.index >= job.index
}
