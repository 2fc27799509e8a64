//! Decides which pending job starts next, and where.
//!
//! The scheduler only reads the cluster. It returns a [`Decision`], the engine applies that, and
//! [`Scheduler::notify`] then tells the scheduler what changed. Nothing that the scheduler
//! keeps is stored: its indexes are rebuilt from the cluster, and queues' turns simply start again.
//!
//! | File | Its job |
//! |---|---|
//! | `pass.rs` | the steps of a pass; start reading here |
//! | `queue_iterator.rs`, `standing.rs` | whose turn it is, among the queues of one priority and their users |
//! | `offer.rs` | which blocked classes are worth another try |
//! | `start.rs` | the ways in which a job may start |
//! | `pending/` | the eligible jobs in order, indexed by what blocked them last time |
//! | `priority/`, `fair_share.rs` | scores of jobs, and factors of users, from the policies |
//! | `host_order/` | hosts in the policy's order, and the search for free resources on them |
//! | `preempt/` | making way for a job by suspending or stopping others |
//! | `handover.rs` | starting preemptors, and resuming victims, when resources come free |
//! | `availability/` | what hosts will have available at later times, and the earliest start for a job |
//! | `backfill/`, `lineup.rs` | reservations in the future, for the first blocked jobs |
//! | `slot_reservation.rs` | `slotreservetime`: keeping freed slots for a wide job |
//! | `trial_runs.rs` | `trial_run`: short runs in idle slots, for jobs that backfill has turned down |
//! | `time_slice.rs` | `oversubscribe`: jobs that take turns in the same slots |

pub(crate) mod availability;
pub(crate) mod backfill;
mod candidate;
mod dry_run;
pub(crate) mod fair_share;
pub(crate) mod handover;
mod host_changes;
mod host_order;
mod lineup;
mod offer;
mod pass;
mod pending;
mod policy_input;
mod preempt;
mod priority;
mod queue_iterator;
mod queue_states;
mod sizes;
mod slot_reservation;
mod sorted_set;
mod standing;
mod start;
mod summary;
mod time_slice;
pub(crate) mod trial_runs;

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use capstan_model::{Alarm, JobRef, Timestamp};

use backfill::{Backfill, Reservation, Surroundings};
pub use fair_share::ShareView;
use handover::Handover;
use host_changes::HostChanges;
use host_order::HostRankings;
pub(crate) use pass::Pass;
use pending::PendingJobs;
pub(crate) use pending::Rank;
use preempt::Preemption;
pub use priority::{Refresh, Refreshed};
use priority::{Scores, refresh_alarm};
use queue_states::QueueStates;
use time_slice::Rotation;

use crate::{
    cluster::{
        Cluster, Delta, JobChange, Placement, PreemptAction, Reconfiguration, ResolvedRequest,
        SlotReservation, Transition,
    },
    dump::IndexDump,
    ids::QueueId,
    policy::{Policies, Term},
};

/// One thing that the scheduler wants done for a pending job. A `request` is the one that the job is
/// to start under.
pub(crate) enum Decision {
    /// Start the job in free resources.
    Start { job: JobRef, request: Arc<ResolvedRequest>, placement: Placement },
    /// Start the job suspended, in slots that it shares with others by time slicing.
    Share { job: JobRef, request: Arc<ResolvedRequest>, placement: Placement },
    /// Preempt the victims, and nominate the job for the resources that they leave.
    Preempt {
        job: JobRef,
        request: Arc<ResolvedRequest>,
        placement: Placement,
        victims: Vec<ChosenVictim>,
    },
    /// Start the job in idle slots, for a trial run of this length.
    StartTrial {
        job: JobRef,
        request: Arc<ResolvedRequest>,
        placement: Placement,
        length: Duration,
    },
    /// Let the job's trial run go on as a regular run, since its turn has come.
    KeepTrial { job: JobRef, request: Arc<ResolvedRequest> },
    /// End the job's trial run, since its turn has come and it can start only elsewhere.
    EndTrial(JobRef),
    /// Reserve resources for the job at a later time.
    Backfill(Box<Reservation>),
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
    backfill: Backfill,
    preemption: Preemption,
    handover: Handover,
    queues: QueueStates,
    /// How many times a class has been tried, for `Work::tries`.
    tries: u64,
}

impl Scheduler {
    /// A scheduler for a cluster that has just been loaded. No job has been scored yet.
    pub(crate) fn new(cluster: &Cluster, policies: &Policies, now: Timestamp) -> Self {
        let mut pending = PendingJobs::new(cluster, policies);
        for active in cluster.jobs().iter().filter(|active| active.is_eligible) {
            pending.add(cluster, active);
        }
        Self {
            pending,
            scores: Scores::new(cluster, policies, now),
            host_changes: HostChanges::new(cluster.hosts()),
            host_rankings: HostRankings::default(),
            backfill: Backfill::new(cluster, now),
            preemption: Preemption::new(cluster),
            handover: Handover::default(),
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

    pub(crate) fn backfill(&self) -> &Backfill {
        &self.backfill
    }

    pub(crate) fn tries(&self) -> u64 {
        self.tries
    }

    /// Brings the scheduler's indexes up to date with a transition that has just been applied.
    pub(crate) fn notify(&mut self, cluster: &Cluster, delta: Delta) {
        if !delta.jobs.is_empty() || !delta.freed_hosts.is_empty() {
            self.backfill.mark_outdated();
        }
        for change in delta.jobs {
            match change {
                JobChange::BecameEligible(job) => self.pending.add(cluster, cluster.jobs().at(job)),
                JobChange::BecameIneligible { job, class } => {
                    self.pending.remove(class, job);
                    self.backfill.follow_job(cluster, job);
                }
                JobChange::LeftLimits(request) => self.pending.loosen_limits(&request),
                JobChange::RunAdded(job) => self.preemption.add_run(cluster, job),
                JobChange::RunRemoved(job) => self.preemption.remove_run(job),
            }
        }
        if delta.has_switched_queue {
            self.pending.retry_blocked_on_limits();
            self.backfill.drop_inactive_queues(cluster);
            self.handover = Handover::default();
        }
        for class in delta.dropped_classes {
            self.pending.drop_class(class);
            self.backfill.drop_class(class);
            self.preemption.drop_class(class);
        }
        self.host_changes.add(&delta.changed_hosts, &delta.freed_hosts);
    }

    /// The nominated jobs whose resources may have come free since the last call.
    pub(crate) fn take_nominated(&mut self, cluster: &Cluster) -> BTreeSet<JobRef> {
        self.handover.take_nominated(cluster, &self.host_changes)
    }

    /// The suspended jobs whose slots may have come free since the last call, in order.
    pub(crate) fn take_suspended(&mut self, cluster: &Cluster) -> Vec<JobRef> {
        self.handover.take_suspended(cluster, &self.host_changes)
    }

    /// When and where a job could start if it came after every job that has a reservation.
    pub(crate) fn earliest_start(
        &mut self,
        cluster: &Cluster,
        request: &ResolvedRequest,
        now: Timestamp,
    ) -> Option<(Timestamp, Placement)> {
        let around =
            Surroundings { cluster, pending: &self.pending, host_changes: &self.host_changes, now };
        self.backfill.earliest_start(around, request)
    }

    /// Has the jobs tried again whose slot reservations are about to be released.
    pub(crate) fn retry_slot_reservations(&mut self, cluster: &Cluster) {
        for reservation in cluster.slot_reservations() {
            self.pending.wake(reservation.class);
            let hosts: Vec<_> = reservation.held.iter().map(|(id, _)| *id).collect();
            self.host_changes.add(&[], &hosts);
        }
    }

    /// Does the routine work of a tick, and returns the time slices that are due to rotate.
    pub(crate) fn tick(&mut self, cluster: &Cluster, now: Timestamp) -> Rotation {
        self.queues.resume_reservations();
        self.pending.retry_on_tick();
        self.preemption.tick();
        Rotation::due(cluster, &mut self.queues, now)
    }

    /// Whether something has happened since the last pass that may let a job start.
    pub(crate) fn has_work(&self) -> bool {
        self.pending.has_work() || self.host_changes.has_freed() || self.backfill.has_work()
    }

    /// The next time at which a time slice or a reservation calls for a pass.
    pub(crate) fn next_alarm(&self, cluster: &Cluster) -> Option<Timestamp> {
        let expiries = cluster.slot_reservations().map(|reservation| reservation.expiry.due());
        expiries
            .chain(self.queues.next_alarm())
            .chain(self.backfill.next_alarm(cluster, &self.pending))
            .min()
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
        let Self {
            pending, host_changes, host_rankings, backfill, preemption, queues, tries, ..
        } = self;
        pass::Parts { pending, host_changes, host_rankings, backfill, preemption, queues, tries }
    }

    /// Carries out a [`Decision::Backfill`], which changes nothing in the cluster.
    pub(crate) fn reserve(&mut self, cluster: &Cluster, reservation: Reservation) {
        self.backfill.reserve(cluster, reservation);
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

    /// Asks each policy of these queues one real question, and ignores the answers.
    pub(crate) fn dry_run_policies(
        &self,
        cluster: &Cluster,
        policies: &mut Policies,
        queues: &[QueueId],
        now: Timestamp,
    ) {
        dry_run::dry_run_policies(cluster, policies, &self.pending, &self.preemption, queues, now);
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

    /// Begins to score these queues again. This replaces any refresh that is under way.
    pub(crate) fn refresh(
        &mut self,
        cluster: &Cluster,
        policies: &mut Policies,
        queues: &[QueueId],
        now: Timestamp,
    ) -> Refresh {
        self.scores.begin_refresh(cluster, policies, &mut self.pending, queues, now)
    }

    /// Makes a refresh due now, in place of any that is under way.
    pub(crate) fn make_refresh_due(&mut self, now: Timestamp) {
        self.scores.abandon_refresh(&mut self.pending, Alarm::after(now, Duration::ZERO));
    }

    pub(crate) fn awaits(&self, refreshed: &Refreshed) -> bool {
        self.scores.awaits(refreshed)
    }

    pub(crate) fn abandon_refresh(&mut self, cluster: &Cluster, now: Timestamp) {
        self.scores.abandon_refresh(&mut self.pending, refresh_alarm(cluster, now));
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

    /// Forgets all that the previous policies of these queues had answered.
    pub(crate) fn policies_replaced(
        &mut self,
        cluster: &Cluster,
        policies: &Policies,
        queues: &[QueueId],
        now: Timestamp,
    ) {
        // A queue whose new policy has faulted gets no generation from the refresh, and its old
        // generation holds the facts that the old policy asked for.
        for &queue in queues {
            self.scores.restart(cluster, policies, queue, now);
        }
    }

    /// Follows a reconfig, before which every job must have had its score. Returns the queues whose
    /// jobs have to be scored again.
    pub(crate) fn reconfigure(
        &mut self,
        cluster: &Cluster,
        policies: &Policies,
        reconfiguration: &Reconfiguration,
        now: Timestamp,
    ) -> Vec<QueueId> {
        let Reconfiguration { has_other_config, old_queue_ids, classes, refiled, .. } =
            reconfiguration;
        self.queues.reconfigure(old_queue_ids);
        self.pending.reconfigure(cluster, policies, reconfiguration);
        self.preemption.reconfigure(cluster, reconfiguration);
        let stale = self.scores.reconfigure(cluster, policies, reconfiguration, now);
        // A refresh that is under way has copies of the classes, and the queues' old numbers.
        if self.scores.is_refreshing() && (*has_other_config || !refiled.is_empty()) {
            self.abandon_refresh(cluster, now);
        }
        if *has_other_config || !classes.is_empty() {
            self.backfill.reconfigure(cluster, now);
            self.host_rankings = HostRankings::default();
            self.handover = Handover::default();
            // Any host may now suit a class that it did not, or have a victim that it had not.
            self.host_changes.free_all(cluster.hosts());
        }
        stale
    }

    pub(crate) fn dump(&self, dump: &mut IndexDump) {
        self.pending.dump(dump);
    }
}
