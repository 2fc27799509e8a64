//! Decides which pending job starts next, and where.
//!
//! The scheduler only reads the cluster. It returns a [`Decision`], the engine applies that, and
//! [`Scheduler::notify`] then tells the scheduler what changed. Nothing that the scheduler
//! keeps is stored: its indexes are rebuilt from the cluster, and queues' turns simply start again.
//!
//! | File | Its job |
//! |---|---|
//! | `pass.rs` | the steps of a pass; start reading here |
//! | `queue_iterator.rs` | whose turn it is, among the queues of one priority and their users |
//! | `pending/` | the eligible jobs in order, indexed by what blocked them last time |
//! | `priority/`, `fair_share.rs` | scores of jobs, and factors of users, from the policies |
//! | `host_order/` | hosts in the policy's order, and the search for free resources on them |
//! | `preempt/` | making way for a job by suspending or stopping others |
//! | `handover.rs` | starting preemptors, and resuming victims, when resources come free |
//! | `backfill/` | reservations in the future, for the first blocked jobs |
//! | `slot_reservation.rs` | `slotreservetime`: keeping freed slots for a wide job |
//! | `time_slice.rs` | `oversubscribe`: jobs that take turns in the same slots |

pub(crate) mod backfill;
mod candidate;
mod dry_run;
pub(crate) mod fair_share;
pub(crate) mod handover;
mod host_changes;
mod host_order;
mod pass;
mod pending;
mod policy_input;
mod preempt;
mod priority;
mod queue_iterator;
mod queue_states;
mod slot_reservation;
mod sorted_set;
mod summary;
mod time_slice;

use std::time::Duration;

use capstan_model::{JobRef, Timestamp};

use backfill::{BackfillPlacement, BackfillSchedule};
pub use fair_share::ShareView;
use host_changes::HostChanges;
use host_order::HostRankings;
pub(crate) use pass::Pass;
use pending::PendingJobs;
use priority::Scores;
pub use priority::{Refresh, Refreshed};
use queue_states::QueueStates;
use time_slice::Rotation;

use crate::{
    cluster::{Cluster, Delta, JobChange, Placement, PreemptAction, SlotReservation, Transition},
    dump::IndexDump,
    ids::QueueId,
    policy::{Policies, Term},
};

/// One thing that the scheduler wants done for a pending job.
pub(crate) enum Decision {
    /// Start the job in free resources.
    Start { job: JobRef, placement: Placement },
    /// Start the job suspended, in slots that it shares with others by time slicing.
    Share { job: JobRef, placement: Placement },
    /// Preempt the victims, and nominate the job for the resources that they leave.
    Preempt { job: JobRef, placement: Placement, victims: Vec<ChosenVictim> },
    /// Reserve resources for the job at a later time.
    Backfill(BackfillPlacement),
    /// Keep the resources that are free now for a wide or exclusive job of this queue.
    ReserveSlots(QueueId, SlotReservation),
}

/// A running job that is to be preempted.
pub(crate) struct ChosenVictim {
    job: JobRef,
    action: PreemptAction,
    grace: Duration,
}

impl ChosenVictim {
    pub(crate) fn preempted_by(self, preemptor: JobRef) -> Transition {
        Transition::Preempt { victim: self.job, preemptor, action: self.action, grace: self.grace }
    }
}

pub(crate) struct Scheduler {
    pending: PendingJobs,
    scores: Scores,
    host_changes: HostChanges,
    host_rankings: HostRankings,
    backfill: BackfillSchedule,
    queues: QueueStates,
    /// How many times a class has been tried, for `Work::tries`.
    tries: u64,
}

impl Scheduler {
    /// A scheduler for a cluster that has just been loaded. No job has been scored yet.
    pub(crate) fn new(cluster: &Cluster, policies: &Policies, now: Timestamp) -> Self {
        let mut pending = PendingJobs::new(cluster.queues());
        for active in cluster.jobs().iter().filter(|active| active.is_eligible) {
            pending.add(cluster, active);
        }
        Self {
            pending,
            scores: Scores::new(cluster, policies, now),
            host_changes: HostChanges::new(cluster.hosts()),
            host_rankings: HostRankings::default(),
            backfill: BackfillSchedule::default(),
            queues: QueueStates::new(cluster),
            tries: 0,
        }
    }

    /// Copies each queue's turn and time slice from the scheduler that this one replaces.
    pub(crate) fn inherit(&mut self, cluster: &Cluster, old: &Self, old_cluster: &Cluster) {
        self.queues.inherit(cluster, &old.queues, old_cluster);
    }

    pub(crate) fn pending(&self) -> &PendingJobs {
        &self.pending
    }

    pub(crate) fn backfill(&self) -> &BackfillSchedule {
        &self.backfill
    }

    pub(crate) fn tries(&self) -> u64 {
        self.tries
    }

    /// Brings the scheduler's indexes up to date with a transition that has just been applied.
    pub(crate) fn notify(&mut self, cluster: &Cluster, delta: Delta) {
        for change in delta.jobs {
            match change {
                JobChange::BecameEligible(job) => self.pending.add(cluster, &cluster.jobs()[job]),
                JobChange::BecameIneligible { job, queue, class } => {
                    self.pending.remove(queue, class, job);
                    // The job may come back with another request or rank, and its backfill
                    // reservation must follow that.
                    if self.backfill.has_job(job) {
                        self.pending.mark_reordered();
                    }
                }
                JobChange::LeftLimits(request) => self.pending.loosen_limits(&request),
            }
        }
        if delta.has_switched_queue {
            self.pending.retry_blocked_on_limits();
        }
        for class in delta.dropped_classes {
            self.pending.drop_class(class);
        }
        self.host_changes.add(&delta.changed_hosts, &delta.freed_hosts);
    }

    /// Does the routine work of a tick, and returns the time slices that are due to rotate.
    pub(crate) fn tick(&mut self, cluster: &Cluster, now: Timestamp) -> Rotation {
        self.queues.resume_reservations();
        self.pending.retry_on_tick();
        Rotation::due(cluster, &mut self.queues, now)
    }

    /// Whether something has happened since the last pass that may let a job start.
    pub(crate) fn has_work(&self) -> bool {
        self.pending.has_work() || self.host_changes.has_freed()
    }

    /// The next time at which a time slice or a slot reservation calls for a pass.
    pub(crate) fn next_alarm(&self, cluster: &Cluster) -> Option<Timestamp> {
        let expiries = cluster.slot_reservations().map(|reservation| reservation.expiry.due());
        expiries.chain(self.queues.next_alarm()).min()
    }

    /// Begins a pass, unless nothing has changed that could let a job start. The caller must then
    /// release the slot reservations, and call [`Self::decide`] until that returns `None`.
    pub(crate) fn begin_pass(&mut self, cluster: &Cluster, now: Timestamp) -> Option<Pass> {
        Pass::begin(&mut self.parts_for_pass(), cluster, now)
    }

    /// Makes the next decision of a pass. The caller must carry it out before asking for another,
    /// because each start changes limits, host order, fair share and dependencies.
    pub(crate) fn decide(
        &mut self,
        pass: &mut Pass,
        cluster: &Cluster,
        policies: &mut Policies,
    ) -> Option<Decision> {
        pass.decide(&mut self.parts_for_pass(), cluster, policies)
    }

    fn parts_for_pass(&mut self) -> pass::Parts<'_> {
        let Self { pending, host_changes, host_rankings, backfill, queues, tries, .. } = self;
        pass::Parts { pending, host_changes, host_rankings, backfill, queues, tries }
    }

    /// Carries out a [`Decision::Backfill`], which changes nothing in the cluster.
    pub(crate) fn reserve(&mut self, cluster: &Cluster, found: &BackfillPlacement, now: Timestamp) {
        self.backfill.add(cluster, found, now);
    }

    /// Scores the jobs that have become eligible, and puts them in their classes' order.
    pub(crate) fn score_new_jobs(
        &mut self,
        cluster: &Cluster,
        policies: &mut Policies,
        now: Timestamp,
    ) {
        self.scores.score_new_jobs(cluster, policies, &mut self.pending, now);
    }

    /// Puts new jobs in their classes without asking any policy, for a dump of the indexes.
    pub(crate) fn skip_scoring(&mut self, cluster: &Cluster) {
        for queue in cluster.queues().ids() {
            for job in self.pending.take_unscored(queue) {
                self.pending.insert_scored(job);
            }
        }
    }

    /// Sorts pending jobs of one queue as they would stand if all were eligible.
    pub(crate) fn sort_by_priority(
        &mut self,
        cluster: &Cluster,
        policies: &mut Policies,
        queue: QueueId,
        jobs: &[JobRef],
        now: Timestamp,
    ) -> Vec<JobRef> {
        self.scores.sort(cluster, policies, queue, jobs, now)
    }

    /// A pending job's score, and the terms that make it up.
    pub(crate) fn explain_priority(
        &mut self,
        cluster: &Cluster,
        policies: &mut Policies,
        job: JobRef,
        now: Timestamp,
    ) -> Option<(f64, Vec<Term>)> {
        self.scores.explain(cluster, policies, job, now)
    }

    /// Asks each policy of each queue with eligible jobs one real question, and ignores the answers.
    pub(crate) fn dry_run_policies(
        &self,
        cluster: &Cluster,
        policies: &mut Policies,
        now: Timestamp,
    ) {
        dry_run::dry_run_policies(cluster, policies, &self.pending, now);
    }

    /// Begins to score again the queues whose scores could differ by now, if a refresh is due.
    pub(crate) fn begin_refresh(
        &mut self,
        cluster: &Cluster,
        policies: &mut Policies,
        now: Timestamp,
    ) -> Option<Refresh> {
        let queues = self.scores.take_due_queues(cluster, policies, now);
        if queues.is_empty() {
            return None;
        }
        Some(self.scores.begin_refresh(cluster, policies, &mut self.pending, &queues, now))
    }

    /// Begins to score every queue again. This replaces any refresh that is under way.
    pub(crate) fn refresh_all(
        &mut self,
        cluster: &Cluster,
        policies: &mut Policies,
        now: Timestamp,
    ) -> Refresh {
        let queues: Vec<_> = cluster.queues().ids().collect();
        self.scores.begin_refresh(cluster, policies, &mut self.pending, &queues, now)
    }

    pub(crate) fn awaits(&self, refreshed: &Refreshed) -> bool {
        self.scores.awaits(refreshed)
    }

    pub(crate) fn abandon_refresh(&mut self, cluster: &Cluster, now: Timestamp) {
        self.scores.abandon_refresh(cluster, &mut self.pending, now);
    }

    /// Puts a refresh's scores in force, and returns the old order, which may be slow to drop.
    pub(crate) fn install(
        &mut self,
        cluster: &Cluster,
        policies: &mut Policies,
        refreshed: Refreshed,
        now: Timestamp,
    ) -> impl Send + use<> {
        self.scores.install(cluster, policies, &mut self.pending, refreshed, now)
    }

    /// Takes a new snapshot of the facts that jobs are scored against. Call this only before the
    /// first job is scored, since scores of two snapshots cannot be compared.
    pub(crate) fn restart_scores(
        &mut self,
        cluster: &Cluster,
        policies: &Policies,
        now: Timestamp,
    ) {
        self.scores.restart(cluster, policies, now);
    }

    /// Forgets all that the previous policies had answered.
    pub(crate) fn policies_replaced(
        &mut self,
        cluster: &Cluster,
        policies: &Policies,
        now: Timestamp,
    ) {
        // A queue whose new policy has faulted gets no generation from the refresh, and its old
        // generation holds the facts that the old policy asked for.
        self.scores.restart(cluster, policies, now);
        self.scores.mark_incomplete();
        self.host_rankings = HostRankings::default();
        self.pending.retry_on_tick();
    }

    pub(crate) fn dump(&self, dump: &mut IndexDump) {
        self.pending.dump(dump);
    }
}
