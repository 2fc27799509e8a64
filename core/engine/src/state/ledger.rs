//! What each user holds in each queue, and has held.
//!
//! Usage is a closed form of the time since the user's running slots last changed. No periodic
//! work adds to it, so reading it, reconfiguring and restarting all leave it as it is.

use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    f64::consts::LN_2,
    iter::Sum,
    sync::Arc,
    time::Duration,
};

use capstan_config::Config;
use capstan_model::{Job, JobState, Name, Owner, Request, Timestamp, Usage};

/// How many of a user's latest run times a policy can read.
pub(crate) const RECENT_RUNS: usize = 4;

/// Slots, by the state of their jobs.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct SlotCounts {
    /// Waiting or held.
    pub pending: u64,
    /// Running.
    pub running: u64,
    /// Suspended by the scheduler.
    pub system_suspended: u64,
    /// Suspended by a person.
    pub user_suspended: u64,
    /// How many jobs the pending slots are for.
    pub pending_jobs: u64,
}

impl SlotCounts {
    /// Counts a job in or out, with this many slots for each element.
    pub(crate) fn count(&mut self, job: &Job, slots: u32, is_in: bool) {
        let change =
            |counter: &mut u64, by: u64| if is_in { *counter += by } else { *counter -= by };
        let counter = match job.state() {
            JobState::Pend | JobState::Psusp => {
                change(&mut self.pending_jobs, job.count());
                &mut self.pending
            }
            JobState::Ssusp => &mut self.system_suspended,
            JobState::Ususp => &mut self.user_suspended,
            _ => &mut self.running,
        };
        change(counter, job.count() * u64::from(slots));
    }

    /// Those of jobs that have started.
    pub fn started(self) -> u64 {
        self.running + self.system_suspended + self.user_suspended
    }
}

impl Sum for SlotCounts {
    fn sum<I: Iterator<Item = Self>>(all: I) -> Self {
        all.fold(Self::default(), |sum, one| Self {
            pending: sum.pending + one.pending,
            running: sum.running + one.running,
            system_suspended: sum.system_suspended + one.system_suspended,
            user_suspended: sum.user_suspended + one.user_suspended,
            pending_jobs: sum.pending_jobs + one.pending_jobs,
        })
    }
}

/// One user in one queue.
pub(crate) struct Account {
    pub(crate) usage: Usage,
    pub(crate) counts: SlotCounts,
    /// Slots promised to the user's preemptors.
    claimed: u64,
    charge_factor: f64,
    half_life: Duration,
}

impl Account {
    /// What one slot that has run for the last `span` has added.
    fn accrual(&self, span: Duration) -> f64 {
        let half_life_s = self.half_life.as_secs_f64();
        let weight_lost = -(-LN_2 * span.as_secs_f64() / half_life_s).exp_m1();
        self.charge_factor * half_life_s / LN_2 * weight_lost
    }

    pub(crate) fn slot_seconds(&self, now: Timestamp) -> f64 {
        let span = now.since(self.usage.at);
        let weight = (-span.div_duration_f64(self.half_life)).exp2();
        self.usage.slot_seconds * weight + self.counts.running as f64 * self.accrual(span)
    }

    /// The slots that count towards the user's limits.
    fn limited_slots(&self) -> u64 {
        self.counts.started() + self.claimed
    }
}

pub(crate) struct Ledger {
    config: Arc<Config>,
    /// By queue, then by user. Queues that have been removed are here too.
    accounts: BTreeMap<Name, BTreeMap<Name, Account>>,
    changed: BTreeSet<(Name, Name)>,
}

impl Ledger {
    pub(crate) fn new(config: Arc<Config>, saved: Vec<Usage>) -> Self {
        let mut ledger = Self { config, accounts: BTreeMap::new(), changed: BTreeSet::new() };
        for usage in saved {
            let account = ledger.account(&usage.queue, &usage.user);
            account.usage = usage;
        }
        ledger
    }

    fn account(&mut self, queue: &Name, user: &Owner) -> &mut Account {
        let users = self.accounts.entry(queue.clone()).or_default();
        users.entry(user.name.clone()).or_insert_with(|| Account {
            usage: Usage {
                queue: queue.clone(),
                user: user.clone(),
                slot_seconds: 0.0,
                at: Timestamp(0),
                recent_runs: VecDeque::new(),
            },
            counts: SlotCounts::default(),
            claimed: 0,
            charge_factor: self.config.queue(queue).map_or(1.0, |queue| queue.charge_factor),
            half_life: self.config.general.usage_half_life,
        })
    }

    pub(crate) fn count(&mut self, job: &Job, is_in: bool) {
        let Request { queue, owner, slots, .. } = &*job.request;
        self.account(queue, owner).counts.count(job, *slots, is_in);
    }

    pub(crate) fn count_claim(&mut self, request: &Request, is_in: bool) {
        let claimed = &mut self.account(&request.queue, &request.owner).claimed;
        let slots = u64::from(request.slots);
        if is_in { *claimed += slots } else { *claimed -= slots }
    }

    /// Brings usage up to date. This must come before any change in the running slots.
    pub(crate) fn settle(&mut self, request: &Request, now: Timestamp) -> &mut Account {
        self.changed.insert((request.queue.clone(), request.owner.name.clone()));
        let account = self.account(&request.queue, &request.owner);
        account.usage.slot_seconds = account.slot_seconds(now);
        (account.usage.at, account.usage.user) = (now, request.owner.clone());
        account
    }

    /// Takes back the charge for the last `span`, in which a job turns out not to have run.
    pub(crate) fn refund(&mut self, request: &Request, span: Duration, now: Timestamp) {
        let account = self.settle(request, now);
        let charged = f64::from(request.slots) * account.accrual(span);
        account.usage.slot_seconds = (account.usage.slot_seconds - charged).max(0.0);
    }

    pub(crate) fn note_run(&mut self, request: &Request, run_time: Duration, now: Timestamp) {
        let runs = &mut self.settle(request, now).usage.recent_runs;
        runs.push_front((now, run_time));
        runs.truncate(RECENT_RUNS);
    }

    pub(crate) fn queue_names(&self) -> impl Iterator<Item = &Name> {
        self.accounts.keys()
    }

    /// The accounts in one queue, or in all.
    pub(crate) fn accounts(&self, queue: Option<&str>) -> impl Iterator<Item = &Account> {
        let queues =
            self.accounts.iter().filter(move |(name, _)| queue.is_none_or(|only| only == &***name));
        queues.flat_map(|(_, users)| users.values())
    }

    fn of_user(&self, user: &str) -> impl Iterator<Item = &Account> {
        self.accounts.values().filter_map(move |users| users.get(user))
    }

    pub(crate) fn queue_counts(&self, queue: &str) -> SlotCounts {
        self.accounts(Some(queue)).map(|account| account.counts).sum()
    }

    /// The slots that count towards a user's limit in one queue, or in all.
    pub(crate) fn limited_slots(&self, user: &str, queue: Option<&str>) -> u64 {
        match queue {
            Some(queue) => self
                .accounts
                .get(queue)
                .and_then(|users| users.get(user))
                .map_or(0, Account::limited_slots),
            None => self.of_user(user).map(Account::limited_slots).sum(),
        }
    }

    /// The run times of the user's latest jobs in any queue, the latest first, and then NaN.
    pub(crate) fn recent_run_times(&self, user: &str) -> [f64; RECENT_RUNS] {
        let mut runs: Vec<_> =
            self.of_user(user).flat_map(|account| &account.usage.recent_runs).collect();
        runs.sort_by_key(|(ended, _)| std::cmp::Reverse(*ended));
        std::array::from_fn(|nth| runs.get(nth).map_or(f64::NAN, |(_, time)| time.as_secs_f64()))
    }

    pub(crate) fn settled(&self, now: Timestamp) -> Vec<Usage> {
        let settled = |account: &Account| Usage {
            slot_seconds: account.slot_seconds(now),
            at: now,
            ..account.usage.clone()
        };
        self.accounts(None).map(settled).collect()
    }

    pub(crate) fn take_changed(&mut self) -> Vec<Usage> {
        let changed = std::mem::take(&mut self.changed).into_iter();
        changed.map(|(queue, user)| self.accounts[&queue][&user].usage.clone()).collect()
    }
}
