//! What each user holds in each queue, and has held.
//!
//! UsageRecord is a closed form of the time since the user's running slots last changed. No periodic
//! work adds to it, so reading it, reconfiguring and restarting all leave it as it is.

use std::{
    collections::{BTreeMap, BTreeSet},
    f64::consts::LN_2,
    iter::Sum,
    sync::Arc,
    time::Duration,
};

use capstan_config::Config;
use capstan_model::{
    Job, JobState, Name, Owner, Request, Timestamp, Usage as UsageRecord, accounting::Accounting,
};

use super::ResolvedRequest;
use crate::audit::IndexDump;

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

/// One user in one queue, account and QOS.
pub(crate) struct Account {
    pub(crate) usage: UsageRecord,
    pub(crate) counts: SlotCounts,
    /// Slots promised to the user's preemptors.
    claimed: u64,
    charge_factor: f64,
    half_life: Duration,
}

impl Account {
    /// What one slot that has run for the last `span` has added.
    fn accrual(&self, span: Duration) -> f64 {
        if self.half_life.is_zero() {
            return self.charge_factor * span.as_secs_f64();
        }
        let half_life_s = self.half_life.as_secs_f64();
        let weight_lost = -(-LN_2 * span.as_secs_f64() / half_life_s).exp_m1();
        self.charge_factor * half_life_s / LN_2 * weight_lost
    }

    pub(crate) fn slot_seconds(&self, now: Timestamp) -> f64 {
        let span = now.since(self.usage.at);
        let weight = if self.half_life.is_zero() {
            1.0
        } else {
            (-span.div_duration_f64(self.half_life)).exp2()
        };
        self.usage.slot_seconds * weight + self.counts.running as f64 * self.accrual(span)
    }

    /// The slots that count towards the user's limits.
    fn limited_slots(&self) -> u64 {
        self.counts.started() + self.claimed
    }
}

/// A user, an account and a QOS.
type Key = (Name, Name, Name);

fn key(request: &Request) -> Key {
    (request.owner.name.clone(), request.account.clone(), request.qos.clone())
}

pub(crate) struct Usage {
    config: Arc<Config>,
    accounting: Option<Arc<Accounting>>,
    /// By queue. Queues that have been removed are here too, and usage that was set by hand has no queue.
    numbers: BTreeMap<Name, BTreeMap<Key, usize>>,
    accounts: Vec<Account>,
    changed: BTreeSet<usize>,
}

impl Usage {
    pub(crate) fn new(
        config: Arc<Config>,
        accounting: Option<Arc<Accounting>>,
        saved: Vec<UsageRecord>,
    ) -> Self {
        let mut ledger = Self {
            config,
            accounting,
            numbers: BTreeMap::new(),
            accounts: Vec::new(),
            changed: BTreeSet::new(),
        };
        for usage in saved {
            let UsageRecord { queue, user: owner, account, qos, .. } = usage.clone();
            let number =
                ledger.number(&Request { queue, owner, account, qos, ..Request::default() });
            ledger.accounts[number].usage = usage;
        }
        ledger
    }

    /// The number of a request's account, which is opened if need be.
    fn number(&mut self, request: &Request) -> usize {
        let of_queue = self.numbers.entry(request.queue.clone()).or_default();
        *of_queue.entry(key(request)).or_insert_with(|| {
            let Request { queue, owner: user, account, qos, .. } = request.clone();
            let of_qos = self.accounting.as_ref().and_then(|all| all.qos.get(&qos)?.usage_factor);
            let of_queue = self.config.queue(&queue).map_or(1.0, |queue| queue.charge_factor);
            self.accounts.push(Account {
                charge_factor: of_queue * of_qos.unwrap_or(1.0),
                usage: UsageRecord { queue, user, account, qos, ..UsageRecord::default() },
                counts: SlotCounts::default(),
                claimed: 0,
                half_life: self.config.general.usage_half_life,
            });
            self.accounts.len() - 1
        })
    }

    fn number_of(&mut self, demand: &ResolvedRequest) -> usize {
        *demand.ledger_number.get_or_init(|| self.number(&demand.request))
    }

    /// Replaces the usage of one user in an account, or of all.
    pub(crate) fn set_usage(
        &mut self,
        user: Option<Name>,
        account: &Name,
        slot_seconds: f64,
        now: Timestamp,
    ) {
        for (number, Account { usage, .. }) in self.accounts.iter_mut().enumerate() {
            if usage.account == *account
                && user.as_ref().is_none_or(|user| usage.user.name == *user)
            {
                (usage.slot_seconds, usage.at) = (0.0, now);
                self.changed.insert(number);
            }
        }
        if let Some(name) = user {
            let request = Request {
                owner: Owner { name, ..Owner::default() },
                account: account.clone(),
                ..Request::default()
            };
            let number = self.number(&request);
            self.settle_number(number, now).usage.slot_seconds = slot_seconds;
        }
    }

    /// Has all usage that `old` would have gone on to reckon otherwise stored with the next output.
    pub(crate) fn store_repriced(&mut self, old: &Self) {
        for (number, account) in self.accounts.iter().enumerate() {
            let UsageRecord { queue, user, account: name, qos, .. } = &account.usage;
            let key = (user.name.clone(), name.clone(), qos.clone());
            let was = old.numbers.get(queue).and_then(|all| all.get(&key));
            let price = |it: &Account| (it.charge_factor, it.half_life);
            if was.is_none_or(|was| price(&old.accounts[*was]) != price(account)) {
                self.changed.insert(number);
            }
        }
    }

    pub(crate) fn count(&mut self, job: &Job, demand: &ResolvedRequest, is_in: bool) {
        let number = self.number_of(demand);
        self.accounts[number].counts.count(job, job.request.slots, is_in);
    }

    pub(crate) fn count_claim(&mut self, demand: &ResolvedRequest, is_in: bool) {
        let (number, slots) = (self.number_of(demand), u64::from(demand.request.slots));
        let claimed = &mut self.accounts[number].claimed;
        if is_in { *claimed += slots } else { *claimed -= slots }
    }

    /// Brings usage up to date. This must come before any change in the running slots.
    pub(crate) fn settle(&mut self, demand: &ResolvedRequest, now: Timestamp) -> &mut Account {
        let number = self.number_of(demand);
        let account = self.settle_number(number, now);
        account.usage.user.clone_from(&demand.request.owner);
        account
    }

    fn settle_number(&mut self, number: usize, now: Timestamp) -> &mut Account {
        self.changed.insert(number);
        let account = &mut self.accounts[number];
        (account.usage.slot_seconds, account.usage.at) = (account.slot_seconds(now), now);
        account
    }

    /// Takes back the charge for the last `span`, in which a job turns out not to have run.
    pub(crate) fn refund(&mut self, demand: &ResolvedRequest, span: Duration, now: Timestamp) {
        let account = self.settle(demand, now);
        let charged = f64::from(demand.request.slots) * account.accrual(span);
        account.usage.slot_seconds = (account.usage.slot_seconds - charged).max(0.0);
    }

    pub(crate) fn note_run(
        &mut self,
        demand: &ResolvedRequest,
        run_time: Duration,
        now: Timestamp,
    ) {
        let runs = &mut self.settle(demand, now).usage.recent_runs;
        runs.push_front((now, run_time));
        runs.truncate(RECENT_RUNS);
    }

    pub(crate) fn queue_names(&self) -> impl Iterator<Item = &Name> {
        self.numbers.keys()
    }

    /// The accounts in one queue, or in all.
    pub(crate) fn accounts(&self, queue: Option<&str>) -> impl Iterator<Item = &Account> {
        let queues =
            self.numbers.iter().filter(move |(name, _)| queue.is_none_or(|only| only == &***name));
        queues.flat_map(|(_, users)| users.values()).map(|number| &self.accounts[*number])
    }

    /// A user's accounts in one queue, or in all.
    fn of_user<'a>(
        &'a self,
        user: &'a Name,
        queue: Option<&'a str>,
    ) -> impl Iterator<Item = &'a Account> {
        let queues =
            self.numbers.iter().filter(move |(name, _)| queue.is_none_or(|only| only == &***name));
        let from = (user.clone(), Name::default(), Name::default());
        let own = queues.flat_map(move |(_, accounts)| {
            accounts.range(from.clone()..).take_while(move |(key, _)| key.0 == *user)
        });
        own.map(|(_, number)| &self.accounts[*number])
    }

    pub(crate) fn queue_counts(&self, queue: &str) -> SlotCounts {
        self.accounts(Some(queue)).map(|account| account.counts).sum()
    }

    /// The slots that count towards a user's limit in one queue, or in all.
    pub(crate) fn limited_slots(&self, user: &Name, queue: Option<&str>) -> u64 {
        self.of_user(user, queue).map(Account::limited_slots).sum()
    }

    /// The run times of the user's latest jobs in any queue, the latest first, and then NaN.
    pub(crate) fn recent_run_times(&self, user: &Name) -> [f64; RECENT_RUNS] {
        let mut runs: Vec<_> =
            self.of_user(user, None).flat_map(|account| &account.usage.recent_runs).collect();
        runs.sort_by_key(|(ended, _)| std::cmp::Reverse(*ended));
        std::array::from_fn(|nth| runs.get(nth).map_or(f64::NAN, |(_, time)| time.as_secs_f64()))
    }

    pub(crate) fn settled(&self, now: Timestamp) -> Vec<UsageRecord> {
        let settled = |account: &Account| UsageRecord {
            slot_seconds: account.slot_seconds(now),
            at: now,
            ..account.usage.clone()
        };
        self.accounts(None).map(settled).collect()
    }

    pub(crate) fn take_changed(&mut self) -> Vec<UsageRecord> {
        let changed = std::mem::take(&mut self.changed).into_iter();
        changed.map(|number| self.accounts[number].usage.clone()).collect()
    }

    pub(crate) fn dump(&self, dump: &mut IndexDump) {
        for (queue, accounts) in &self.numbers {
            for (key, number) in accounts {
                let Account { counts, claimed, .. } = &self.accounts[*number];
                if *counts != SlotCounts::default() || *claimed > 0 {
                    dump.add(format!("queue {queue}: slots of {key:?}"), (counts, claimed));
                }
            }
        }
    }
}
