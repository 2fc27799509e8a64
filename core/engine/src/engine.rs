//! The [`Engine`]: its public methods, and the loop of a pass. The work is done by its four parts.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use capstan_config::{Config, HostConfig};
use capstan_model::{
    Attempt, HostAllocation, Job, JobId, JobRef, JobSelector, Load, Name, Outcome, Record, Sample,
    Saved, Switch, Timestamp,
    accounting::{Accounting, Command},
};

use crate::{
    audit::{self, IndexDump, Snapshot},
    cluster::{Cluster, History, Transition},
    commands::{
        Accepted, Action, Approved, Caller, Registration, RequestError, Submission, accounts,
        agents, control, endings, enforcement,
        revive::{self, Revival},
        submit, switches,
    },
    outbox::{Outbox, Output},
    policy::{Policies, PolicySet, Term},
    query::{self, Change, HostView, JobView, QueueView, ResourceView, Why, preview},
    scheduler::{
        Decision, Refresh, Refreshed, Scheduler, ShareView, backfill::Precedence, fair_share,
        handover,
    },
    ticker::Ticker,
};

/// What an engine's passes have looked at so far. Tests use it to bound their cost without a clock.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Work {
    /// How many times a class was tried.
    pub tries: u64,
    /// Host evaluations: each time that a host was filtered, ranked, or had its available resources
    /// worked out. Placement, backfill, slot reservation, preemption and time slicing all count.
    pub hosts: u64,
}

/// New policies that have been tried, and wait for their scores. See [`Engine::begin_swap`].
pub struct Swap {
    config: Arc<Config>,
    policies: Policies,
}

impl Swap {
    /// New instances of the policies, for [`Engine::reconfigured`].
    pub fn policies(&self) -> Vec<PolicySet> {
        self.policies.fork()
    }
}

/// One cluster's scheduler, under one configuration.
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

/// Running the scheduler.
impl Engine {
    /// Loads an engine from stored state. `policies` has an entry for each queue of `config`, in order.
    pub fn new(
        config: Arc<Config>,
        policies: Vec<PolicySet>,
        saved: Saved,
        now: Timestamp,
    ) -> Self {
        Self::around(Cluster::load(config, saved, now), policies, Outbox::default(), now)
    }

    fn around(cluster: Cluster, policies: Vec<PolicySet>, outbox: Outbox, now: Timestamp) -> Self {
        let policies = Policies::new(policies);
        Self {
            scheduler: Scheduler::new(&cluster, &policies, now),
            ticker: Ticker::new(cluster.config(), now),
            cluster,
            policies,
            outbox,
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
        [of_scheduler, eligibility.next_begin_time()].into_iter().flatten().min()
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

    fn carry_out(&mut self, decision: Decision, now: Timestamp) {
        match decision {
            Decision::Start { job, request, placement } => {
                self.apply(Transition::Start { job, request, placement, shares_slots: false }, now);
            }
            Decision::Share { job, request, placement } => {
                self.apply(Transition::Start { job, request, placement, shares_slots: true }, now);
            }
            Decision::Preempt { job, request, placement, victims } => {
                for victim in victims {
                    self.apply(victim.preempted_by(job), now);
                }
                self.apply(Transition::Nominate { job, request, placement }, now);
                // Suspended victims give up their slots at once, so the job may start right away.
                self.apply_all(handover::check_nomination(&self.cluster, job), now);
            }
            Decision::Backfill(reservation) => self.scheduler.reserve(&self.cluster, *reservation),
            Decision::ReserveSlots(queue, reservation) => {
                self.apply(Transition::ReserveSlots(queue, reservation), now);
            }
        }
    }

    fn carry_out_and_log(&mut self, decision: Decision, precedence: Precedence, now: Timestamp) {
        if self.decision_log.is_some()
            && let Some(entry) =
                audit::Entry::begin(&self.cluster, &self.scheduler, &decision, precedence)
        {
            self.carry_out(decision, now);
            let logged = entry.finish(&self.cluster, &self.scheduler);
            self.decision_log.get_or_insert_default().push(logged);
        } else {
            self.carry_out(decision, now);
        }
    }
}

/// Users' and administrators' commands.
impl Engine {
    /// Gives a submission to the first of its queues that takes it.
    pub fn submit(
        &mut self,
        caller: &Caller,
        submission: Submission,
        now: Timestamp,
    ) -> Result<Accepted, RequestError> {
        let (accepted, transition) = submit::submit(&self.cluster, caller, submission, now)?;
        self.apply(transition, now);
        Ok(accepted)
    }

    /// Acts on the selected jobs that have not ended. Elements of an array for which the action
    /// makes no sense are skipped, and the action is refused only if that is all of them.
    pub fn control(
        &mut self,
        caller: &Caller,
        selector: &JobSelector,
        action: &Action,
        now: Timestamp,
    ) -> Result<(), RequestError> {
        let mut has_acted = false;
        let mut last_error = None;
        for selection in control::select(&self.cluster, caller, selector)? {
            let Self { cluster, scheduler, policies, .. } = self;
            let outbox = Outbox::default();
            let context = control::Context { cluster, scheduler, policies, caller, now, outbox };
            match control::act(context, selection, action) {
                Ok(approved) => {
                    self.apply_approved(approved, now);
                    has_acted = true;
                }
                Err(error) => last_error = Some(error),
            }
        }
        match last_error {
            Some(error) if !has_acted => Err(error.about(selector)),
            _ => Ok(()),
        }
    }

    /// Puts a job that has ended back in its queue. The caller has read `ended` from the store.
    pub fn revive(
        &mut self,
        caller: &Caller,
        ended: Job,
        held: bool,
        only_requeueable: bool,
        history: History,
        now: Timestamp,
    ) -> Result<(), RequestError> {
        let revival = Revival { ended, held, only_requeueable, history };
        self.apply_approved(revive::revive(&self.cluster, caller, revival, now)?, now);
        Ok(())
    }

    /// Turns a switch on, with a comment, or off, and returns the hosts or queues that it was turned
    /// for. For hosts, `names` is a host list as in a queue. For queues it is their names, or `all`.
    pub fn switch(
        &mut self,
        caller: &Caller,
        switch: Switch,
        names: &[&str],
        comment: Option<String>,
    ) -> Result<Vec<Name>, RequestError> {
        let names = switches::targets(&self.cluster, caller, switch, names)?;
        for name in names.iter().cloned() {
            let transition = Transition::SetSwitch { switch, name, comment: comment.clone() };
            self.apply(transition, self.ticker.last_tick());
        }
        Ok(names)
    }

    /// Carries out `sacctmgr` commands, all or none, and returns the names of what they touched. An
    /// error about one command comes with its index. The engine's output must have been taken.
    pub fn edit_accounting(
        &mut self,
        caller: &Caller,
        commands: &[Command],
        now: Timestamp,
    ) -> Result<Vec<String>, (Option<usize>, RequestError)> {
        let edit = accounts::edit(&self.cluster, caller, commands)?;
        let accounting = Some(edit.accounting.clone());
        *self = self.rebuilt(self.config().clone(), self.policies.fork(), accounting, now);
        self.outbox.store(Record::Accounting(Box::new(edit.accounting)));
        self.apply_all(edit.usage_changes, now);
        self.apply_all(accounts::assign_default_accounts(&self.cluster), now);
        self.scheduler.restart_scores(&self.cluster, &self.policies, now);
        Ok(edit.touched)
    }

    /// Ends every running job, and starts no more. Pending jobs stay stored as they are.
    pub fn wind_down(&mut self, hurried: bool, now: Timestamp) {
        self.apply_all(switches::wind_down(&self.cluster, hurried), now);
    }
}

/// Agents' news.
impl Engine {
    /// An agent has connected. The attempts that it knows are reconciled with the engine's.
    pub fn host_joined(
        &mut self,
        name: &str,
        registration: Registration,
        now: Timestamp,
    ) -> Result<(), RequestError> {
        let host = agents::known_host(&self.cluster, name)?;
        let Registration { hardware, load, supervisor, attempts } = registration;
        self.apply(Transition::RegisterHost { host, hardware, load, supervisor }, now);
        let lost = agents::reconcile(&self.cluster, &mut self.outbox, host, &attempts, now);
        self.apply_all(lost, now);
        Ok(())
    }

    /// An agent's connection has closed. The host's jobs go on.
    pub fn host_left(&mut self, name: &str) {
        if let Some(host) = self.cluster.hosts().id(name) {
            self.apply(Transition::DisconnectHost(host), self.ticker.last_tick());
        }
    }

    /// An agent has sent its regular report, with a sample of every attempt that has not ended
    /// there. Once the orders that follow from the report are sent, the host's leases may be renewed.
    pub fn host_reported(&mut self, name: &str, load: Load, samples: Vec<Sample>, now: Timestamp) {
        let Some(host) = self.cluster.hosts().id(name) else { return };
        let reported = agents::report(&self.cluster, &mut self.outbox, host, load, samples);
        self.apply_all(reported, now);
        let enforced = enforcement::enforce_limits(&self.cluster, &mut self.outbox, host, now);
        self.apply_all(enforced, now);
    }

    /// An attempt's last process on one host is gone. A report of any other attempt is ignored.
    pub fn attempt_ended(
        &mut self,
        host: &str,
        attempt: Attempt,
        outcome: Outcome,
        now: Timestamp,
    ) {
        let Some(host) = self.cluster.hosts().id(host) else { return };
        let left =
            endings::leave_host(&self.cluster, &mut self.outbox, host, attempt, outcome, now);
        self.apply_all(left, now);
    }
}

/// Reconfiguring, and refreshing the scores.
impl Engine {
    /// Builds an engine for this cluster under another configuration, with the pending jobs in the new
    /// order and each policy tried on them. `self` is unchanged, so the caller may still keep it
    /// instead. The output of `self` must have been taken.
    pub fn reconfigured(
        &self,
        config: Arc<Config>,
        policies: Vec<PolicySet>,
        now: Timestamp,
    ) -> Self {
        let accounting = self.cluster.accounting().map(|accounting| (**accounting).clone());
        let mut next = self.rebuilt(config, policies, accounting, now);
        next.scheduler.score_new_jobs(&next.cluster, &mut next.policies, now);
        next.scheduler.dry_run_policies(&next.cluster, &mut next.policies, now);
        next
    }

    fn rebuilt(
        &self,
        config: Arc<Config>,
        policies: Vec<PolicySet>,
        accounting: Option<Accounting>,
        now: Timestamp,
    ) -> Self {
        let mut outbox = Outbox::default();
        let cluster = self.cluster.rebuild(config, accounting, now, &mut outbox);
        let mut next = Self::around(cluster, policies, outbox, now);
        next.scheduler.inherit(&next.cluster, &self.scheduler, &self.cluster);
        next
    }

    /// What the first pass of `next`, from [`Self::reconfigured`], would do to jobs. Moves within a
    /// queue come last, in the new order. This engine must have had its own pass.
    pub fn preview(&mut self, mut next: Self, now: Timestamp) -> Vec<(JobRef, Change)> {
        let old = preview::positions(&self.cluster, &self.scheduler, &mut self.policies, now);
        let new = preview::positions(&next.cluster, &next.scheduler, &mut next.policies, now);
        next.advance(now);
        let mut changes = preview::changed_jobs(&self.cluster, &next.cluster);
        changes.extend(preview::moved_jobs(&next.cluster, old, new));
        changes
    }

    /// Begins a reconfig that [changes only policies](Config::differs_only_in_policies), which needs
    /// no second engine. It tries the new policies, and returns the work of scoring under them.
    ///
    /// The old policies stay in force meanwhile. No other refresh begins until
    /// [`Self::finish_swap`] or [`Self::abandon_refresh`].
    pub fn begin_swap(
        &mut self,
        config: Arc<Config>,
        policies: Vec<PolicySet>,
        now: Timestamp,
    ) -> (Swap, Refresh) {
        let mut policies = Policies::new(policies);
        self.scheduler.dry_run_policies(&self.cluster, &mut policies, now);
        let refresh = self.scheduler.refresh_all(&self.cluster, &mut policies, now);
        (Swap { config, policies }, refresh)
    }

    /// Puts new policies in force, with scores that this engine [awaits](Self::awaits). Returns what
    /// they replace, which may be slow to drop.
    pub fn finish_swap(
        &mut self,
        swap: Swap,
        refreshed: Refreshed,
        now: Timestamp,
    ) -> impl Send + use<> {
        let old_config = self.config().clone();
        let old_policies = std::mem::replace(&mut self.policies, swap.policies);
        self.apply(Transition::ReplacePolicyConfig(swap.config), now);
        self.scheduler.policies_replaced(&self.cluster, &self.policies, now);
        (self.install(refreshed, now), old_config, old_policies)
    }

    /// The work of scoring jobs again, if a refresh is due and could change the order. The caller
    /// does that work on any thread, and gives the result to [`Self::install`]. No other refresh
    /// begins until then.
    pub fn begin_refresh(&mut self, now: Timestamp) -> Option<Refresh> {
        self.scheduler.begin_refresh(&self.cluster, &mut self.policies, now)
    }

    /// The work of scoring every queue again, due or not. It replaces any refresh that is under way.
    pub fn refresh_all(&mut self, now: Timestamp) -> Refresh {
        self.scheduler.refresh_all(&self.cluster, &mut self.policies, now)
    }

    /// Whether these are the scores of the refresh that this engine began last.
    pub fn awaits(&self, refreshed: &Refreshed) -> bool {
        self.scheduler.awaits(refreshed)
    }

    /// Gives up on the refresh that is under way.
    pub fn abandon_refresh(&mut self, now: Timestamp) {
        self.scheduler.abandon_refresh(&self.cluster, now);
    }

    /// Puts a refresh's scores in force. Returns the old order, which may be slow to drop.
    pub fn install(&mut self, refreshed: Refreshed, now: Timestamp) -> impl Send + use<> {
        self.scheduler.install(&self.cluster, &mut self.policies, refreshed, now)
    }
}

/// Queries.
impl Engine {
    /// The configuration in force.
    pub fn config(&self) -> &Arc<Config> {
        self.cluster.config()
    }

    /// The accounts and QOS, or those of a new cluster if they have never been changed.
    pub fn accounting(&self) -> Arc<Accounting> {
        self.cluster.accounting_or_default()
    }

    /// A warning for each QOS that a queue names, and each resource that a limit names, which does
    /// not exist.
    pub fn missing_names(&self) -> BTreeSet<String> {
        query::warnings::missing_names(&self.cluster)
    }

    /// The record of a job that has not ended, unless it is folded into its array's record.
    pub fn job(&self, job: JobRef) -> Option<&Job> {
        self.cluster.jobs().record(job)
    }

    /// The records of the jobs that have not ended: of one submission, or with `None` of all.
    pub fn active_jobs(&self, id: Option<JobId>) -> impl DoubleEndedIterator<Item = &Job> {
        self.cluster.jobs().of_submission(id).map(|active| &active.job)
    }

    /// The records of the jobs that have not ended and that a selector may name.
    pub fn candidates(&self, selector: &JobSelector) -> impl Iterator<Item = &Job> {
        self.cluster.jobs().candidates(selector)
    }

    /// A listing of the [`Self::active_jobs`] that are `wanted`: started jobs by id, and then pending
    /// jobs in their queues' order.
    pub fn jobs(
        &self,
        id: Option<JobId>,
        wanted: impl Fn(&Job) -> bool,
        now: Timestamp,
    ) -> Vec<JobView> {
        let jobs = self.cluster.jobs().of_submission(id).filter(|active| wanted(&active.job));
        query::jobs::views(&self.cluster, &self.scheduler, jobs.collect(), now)
    }

    /// As [`Self::jobs`], for several submissions. A reason that they share is worked out once.
    pub fn jobs_of(
        &self,
        ids: &BTreeSet<JobId>,
        wanted: impl Fn(&Job) -> bool,
        now: Timestamp,
    ) -> Vec<JobView> {
        let jobs = ids.iter().flat_map(|id| self.cluster.jobs().of_submission(Some(*id)));
        let jobs = jobs.filter(|active| wanted(&active.job));
        query::jobs::views(&self.cluster, &self.scheduler, jobs.collect(), now)
    }

    /// Why a job is pending. Returns `None` for a job that has started, or whose queue is gone.
    pub fn why(&mut self, job: JobRef, now: Timestamp) -> Option<Why> {
        query::why::why(&self.cluster, &mut self.scheduler, &mut self.policies, job, now)
    }

    /// The score of a job that has not started, and the terms that make it up, in its policy's
    /// words. A job that is not eligible is scored as if it had just become so.
    pub fn explain_priority(&mut self, job: JobRef, now: Timestamp) -> Option<(f64, Vec<Term>)> {
        self.scheduler.explain_priority(&self.cluster, &mut self.policies, job, now)
    }

    /// Whether a job that has yet to start depends on this submission.
    pub fn is_depended_on(&self, id: JobId) -> bool {
        self.cluster.eligibility().is_depended_on(id)
    }

    /// Raises each queue's entry in `waits` to the longest wait among `count` jobs from `first` on.
    /// Returns the job after those, from which to go on.
    pub fn longest_waits(
        &self,
        waits: &mut BTreeMap<Name, Duration>,
        first: JobRef,
        count: usize,
        now: Timestamp,
    ) -> Option<JobRef> {
        query::jobs::longest_waits(&self.cluster, waits, first, count, now)
    }

    /// The queues, the highest priority first, and then removed queues that still have jobs.
    pub fn queues(&self) -> Vec<QueueView> {
        query::queues::views(&self.cluster)
    }

    /// The share tree of a queue that has a `fairshare:` list, without its root.
    pub fn shares(&mut self, queue: &str, now: Timestamp) -> Vec<ShareView> {
        fair_share::queue_shares(&self.cluster, &mut self.policies, queue, now)
    }

    /// The tree of accounts with its fair-share factors. Each node that is `explained` gets the
    /// policy's terms too, at the cost of one call to the policy.
    pub fn account_shares(
        &mut self,
        explained: impl FnMut(&ShareView) -> bool,
        now: Timestamp,
    ) -> Vec<ShareView> {
        fair_share::account_shares(&self.cluster, &mut self.policies, explained, now)
    }

    /// The hosts in the order of the configuration, and then removed hosts that still have jobs.
    pub fn hosts(&self) -> Vec<HostView> {
        query::hosts::views(&self.cluster)
    }

    /// The names of the removed hosts that still have jobs.
    pub fn retired_hosts(&self) -> impl Iterator<Item = &Name> {
        query::hosts::retired(&self.cluster)
    }

    /// The settings and number of GPUs of a host that is configured, or is kept for its running jobs.
    pub fn host(&self, name: &str) -> Option<(&HostConfig, u32)> {
        self.cluster.hosts().named(name).map(|host| (&host.config, host.gpus().unwrap_or(0)))
    }

    /// The id of the supervisor of a host that is up.
    pub fn supervisor(&self, host: &str) -> Option<u64> {
        self.cluster.hosts().named(host).filter(|host| host.is_up())?.agent.supervisor
    }

    /// The cluster-wide resources.
    pub fn pools(&self) -> Vec<ResourceView> {
        query::hosts::site_resources(self.cluster.hosts().pool()).collect()
    }

    /// Whether `attempt` is its job's current attempt, and has yet to leave this host.
    pub fn is_present(&self, attempt: Attempt, host: &str) -> bool {
        let host = self.cluster.hosts().id(host);
        host.is_some_and(|host| self.cluster.allocation_on(attempt, host).is_some())
    }

    /// Whether any job has processes on a host that is up.
    pub fn has_reachable_jobs(&self) -> bool {
        self.cluster.hosts().iter().any(|(_, host)| host.is_up() && !host.jobs.is_empty())
    }

    /// The slots that a job may use on the host of one of its allocations. An exclusive job may use all.
    pub fn usable_slots(&self, job: &Job, allocation: &HostAllocation) -> u32 {
        query::hosts::usable_slots(&self.cluster, job, allocation)
    }

    /// The slots that a user's started jobs may use. This reads every started job.
    pub fn slots_of(&self, uid: u32) -> u64 {
        query::hosts::slots_of_user(&self.cluster, uid)
    }
}

/// What the tests' checkers read. See [`audit`].
impl Engine {
    /// The work of this engine's passes so far.
    pub fn work(&self) -> Work {
        Work { tries: self.scheduler.tries(), hosts: self.cluster.hosts().evaluations() }
    }

    /// Does what [`Self::advance`] does, and returns the decisions in the order they were made.
    pub fn advance_with_log(&mut self, now: Timestamp) -> Vec<audit::Decision> {
        self.decision_log = Some(Vec::new());
        self.advance(now);
        self.decision_log.take().unwrap_or_default()
    }

    /// Copies the scheduler's state. The cost grows with the number of active jobs.
    pub fn snapshot(&self) -> Snapshot {
        Snapshot::of(&self.cluster, &self.scheduler)
    }

    /// Makes a second engine from stored records, with every index built from nothing. It takes only
    /// the configuration, the policies and what agents have reported from `self`.
    ///
    /// Tests compare the live engine with the result, so this must never reuse an index, whatever
    /// shortcuts a reconfig takes.
    pub fn full_rebuild(&self, saved: Saved, now: Timestamp) -> Self {
        let cluster = self.cluster.reload(self.config().clone(), saved, now);
        Self::around(cluster, self.policies.fork(), Outbox::default(), now)
    }

    /// The live indexes. Scores and reservations are left out, since they depend on when they were
    /// made. The engine must have nothing left to do.
    pub fn dump_indexes(&self) -> IndexDump {
        let mut dump = IndexDump::default();
        self.cluster.dump(&mut dump);
        self.scheduler.dump(&mut dump);
        dump
    }

    /// The dump that [`Self::dump_indexes`] must equal, from a full rebuild. No policy is asked for
    /// a decision.
    pub fn dump_rebuilt_indexes(&self, saved: Saved, now: Timestamp) -> IndexDump {
        let mut rebuilt = self.full_rebuild(saved, now);
        rebuilt.apply_all(audit::unstored_decisions(&self.cluster, &rebuilt.cluster), now);
        rebuilt.scheduler.skip_scoring(&rebuilt.cluster);
        rebuilt.apply(Transition::Sweep, now);
        rebuilt.dump_indexes()
    }
}
