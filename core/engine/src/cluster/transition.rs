//! Every way in which the cluster can change, and the summary of a change that the scheduler reads.

use std::{sync::Arc, time::Duration};

use capstan_config::Config;
use capstan_model::{
    Hardware, Job, JobRef, Load, Name, Outcome, Request, Run, Sample, Size, Switch,
    accounting::Accounting,
};

use super::{History, Placement, PreemptAction, ResolvedRequest, SlotReservation};
use crate::ids::{ClassId, HostId, PerQueue, QueueId};

/// One change to the cluster. Whoever makes a transition has already checked that it is allowed.
pub(crate) enum Transition {
    // Users' commands.
    /// Adds a new job or array. `history` has the ended part of each job that it depends on.
    Submit { job: Job, history: History },
    /// Replaces the record `replaces` with `job`, as a user has changed it. If only some elements of
    /// an array were changed, `others` has the rest.
    Update { replaces: JobRef, job: Job, others: Option<Box<Job>>, history: History },
    /// Puts a job that had ended back in its queue.
    Revive { ended: Job, is_held: bool, history: History },
    /// Gives a job the account and QOS of this request.
    AssignAccount { job: JobRef, request: Arc<Request> },

    // The scheduler's decisions.
    /// Starts a pending job, or the first element of a pending array, under this request. A job that
    /// shares its slots with others starts out suspended, and waits for its time slice.
    Start { job: JobRef, request: Arc<ResolvedRequest>, placement: Placement, shares_slots: bool },
    /// Starts such a job in a trial run of this length.
    StartTrial {
        job: JobRef,
        request: Arc<ResolvedRequest>,
        placement: Placement,
        length: Duration,
    },
    /// Lets a trial run go on as a regular run, under this request.
    KeepTrial { job: JobRef, request: Arc<ResolvedRequest> },
    /// Throws a trial run away: for the sake of another job, or else because its time is up.
    EndTrial { job: JobRef, in_favour_of: Option<JobRef> },
    /// Suspends a victim, or tells it to stop after its grace time.
    Preempt { victim: JobRef, preemptor: JobRef, action: PreemptAction, grace: Duration },
    /// Promises a placement to a preemptor, which starts there when its victims have left.
    Nominate { job: JobRef, request: Arc<ResolvedRequest>, placement: Placement },
    /// Takes back that promise, and makes the job eligible again.
    CancelNomination(JobRef),
    /// Suspends a job whose time slice is over.
    EndSlice(JobRef),
    /// Gives a victim, or a job that was waiting for its time slice, its slots back.
    ReturnSlots(JobRef),
    /// Keeps free resources for a wide or exclusive job of this queue.
    ReserveSlots(QueueId, SlotReservation),
    /// Frees what every queue has kept in that way.
    ReleaseSlotReservations,

    // Running jobs.
    /// Notes how long a job's pre-execution command took.
    RecordSetupTime { job: JobRef, setup: Duration },
    /// Suspends a job because of its hosts' load, or lifts that suspension.
    SetOverloaded { job: JobRef, is_overloaded: bool },
    /// Tells a job to stop because it uses more than this `memlimit`.
    StopAtMemoryLimit { job: JobRef, limit: Size },
    /// Tells a job to stop because the cluster is shutting down.
    StopForShutdown { job: JobRef, hurried: bool },
    /// Notes that a job's last process on one of its hosts is gone, while other hosts still have some.
    HostReleased { job: JobRef, release: HostRelease },
    /// Ends a job's attempt. `job` is its new record: ended, or back in its queue.
    EndAttempt {
        job: Job,
        /// The time for which its owner was charged though it did not run.
        refund: Option<Duration>,
        /// How long it ran, if it has ended for good.
        run_time: Option<Duration>,
    },

    // Hosts.
    /// An agent has connected.
    RegisterHost { host: HostId, hardware: Hardware, load: Load, supervisor: u64 },
    /// An agent's connection has closed.
    DisconnectHost(HostId),
    /// An agent has reported its load, and what each of its jobs uses.
    ReportHost { host: HostId, load: Load, samples: Vec<Sample> },
    /// The controller has listened for this long, which adds to every host's silence.
    CountSilence(Duration),

    // Administration.
    /// Turns a switch of a host or queue on, with a comment, or off.
    SetSwitch { switch: Switch, name: Name, comment: Option<String> },
    /// Stops every queue from starting jobs. This is not stored.
    DeactivateQueues,
    /// Sets one user's usage in an account. With no user, clears the usage of the whole account.
    SetUsage { user: Option<Name>, account: Name, slot_seconds: f64 },
    /// Takes another configuration, or other accounts. Nothing may be nominated or reserved.
    Reconfigure { config: Arc<Config>, accounting: Option<Arc<Accounting>> },

    // Upkeep.
    /// Checks again each job whose dependency, begin time or array limit may have changed.
    UpdateEligibility,
    /// Has the next `UpdateEligibility` check every begin time, since a retry's delay ends when the
    /// clock is set back.
    ClockSetBack,
    /// Drops the request classes and dependency targets that no job uses any more.
    Sweep,
}

/// A job's departure from one of its hosts.
pub(crate) struct HostRelease {
    /// The index of that host among the job's allocations.
    pub(crate) allocation: usize,
    pub(crate) outcome: Outcome,
    /// Whether the host could not start the job, and stays open for other jobs.
    pub(crate) is_declined: bool,
}

impl HostRelease {
    /// Marks the allocation as vacated, and adds the host's outcome to the run's.
    pub(crate) fn record_in(&self, run: &mut Run) {
        let Self { allocation, outcome, is_declined } = self;
        run.allocations[*allocation].vacated = true;
        if *is_declined {
            run.declined_by.push(run.allocations[*allocation].host.clone());
        }
        // The command runs on the first host, so only that host knows how it exited.
        if *allocation == 0 {
            run.exit = outcome.exit;
        }
        if run.cause.is_none() {
            run.cause = outcome.cause.clone();
        }
        let used = &mut run.used;
        used.cpu = used.cpu.saturating_add(outcome.used.cpu);
        used.peak_memory = Size(used.peak_memory.0.saturating_add(outcome.used.peak_memory.0));
    }
}

/// What a transition has affected. The scheduler must be notified of every delta, in order.
#[derive(Default)]
#[must_use]
pub(crate) struct Delta {
    /// What happened to jobs, in the order in which it happened.
    pub(crate) jobs: Vec<JobChange>,
    /// The hosts that changed in any way.
    pub(crate) changed_hosts: Vec<HostId>,
    /// The hosts that may have more available resources than before.
    pub(crate) freed_hosts: Vec<HostId>,
    /// The request classes that no longer exist.
    pub(crate) dropped_classes: Vec<ClassId>,
    /// Whether a queue was made active or inactive.
    pub(crate) has_switched_queue: bool,
    /// What a reconfig has changed. The scheduler must follow that before the rest of the delta.
    pub(crate) reconfiguration: Option<Box<Reconfiguration>>,
}

/// What a new configuration, or new accounts, have changed.
pub(crate) struct Reconfiguration {
    pub(crate) old_config: Arc<Config>,
    pub(crate) has_other_config: bool,
    pub(crate) has_other_accounts: bool,
    /// The id that each queue had, or `None` for a new queue.
    pub(crate) old_queue_ids: PerQueue<Option<QueueId>>,
    pub(crate) classes: Vec<ClassChange>,
    /// The classes whose jobs all have to be indexed afresh. The delta has those that are eligible.
    pub(crate) refiled: Vec<ClassId>,
}

/// A class's request under the old configuration and under the new.
pub(crate) struct ClassChange {
    pub(crate) old: Arc<ResolvedRequest>,
    pub(crate) new: Arc<ResolvedRequest>,
}

/// A change to a job that matters to the scheduler.
pub(crate) enum JobChange {
    /// The job may now be considered for a start.
    BecameEligible(JobRef),
    /// The job, which was eligible in this class, no longer is.
    BecameIneligible { job: JobRef, class: ClassId },
    /// A job with this request no longer counts against the limits on started jobs.
    LeftLimits(Arc<ResolvedRequest>),
    /// The job has a run, which is new or has just changed.
    RunAdded(JobRef),
    /// The job's run has ended, or is about to change.
    RunRemoved(JobRef),
}
