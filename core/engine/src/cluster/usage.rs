//! What each user holds in each queue, and their decayed usage, which fair share reads.
//!
//! Usage is a closed-form function of the time since the user's running slots last changed. No
//! periodic work adds to it, so reading it, reconfiguring and restarting all leave it as it is.

use std::{collections::BTreeMap, f64::consts::LN_2, sync::Arc, time::Duration};

use capstan_config::Config;
use capstan_model::{
    Job, Name, Owner, Request, Timestamp, Usage as UsageRecord, accounting::Accounting,
};

use super::{ResolvedRequest, SlotCounts};
use crate::{RECENT_RUNS, dump::IndexDump, outbox::Outbox};

/// One user's usage in one queue, account and QOS.
pub(crate) struct UsageEntry {
    /// The stored part, as it stood when the user's running slots last changed.
    pub(crate) record: UsageRecord,
    pub(crate) counts: SlotCounts,
    /// The slots that are promised to the user's preemptors.
    nominated_slots: u64,
    charge_factor: f64,
    half_life: Duration,
}

impl UsageEntry {
    /// The decayed usage at `now`.
    pub(crate) fn slot_seconds(&self, now: Timestamp) -> f64 {
        let elapsed = now.since(self.record.at);
        let decay = if self.half_life.is_zero() {
            1.0
        } else {
            (-elapsed.div_duration_f64(self.half_life)).exp2()
        };
        self.record.slot_seconds * decay + self.counts.charged() as f64 * self.slot_charge(elapsed)
    }

    /// The usage added by one slot that has run for the last `span`: the integral of the decay.
    fn slot_charge(&self, span: Duration) -> f64 {
        if self.half_life.is_zero() {
            return self.charge_factor * span.as_secs_f64();
        }
        let half_life_s = self.half_life.as_secs_f64();
        let weight_lost = -(-LN_2 * span.as_secs_f64() / half_life_s).exp_m1();
        self.charge_factor * half_life_s / LN_2 * weight_lost
    }
}

fn charge_factor(config: &Config, accounting: Option<&Accounting>, queue: &str, qos: &str) -> f64 {
    let qos_factor = accounting.and_then(|all| all.qos.get(qos)?.usage_factor);
    config.queue(queue).map_or(1.0, |queue| queue.charge_factor) * qos_factor.unwrap_or(1.0)
}

/// A user, an account and a QOS. The user comes first, so that one user's entries are adjacent.
type Key = (Name, Name, Name);

pub(crate) struct Usage {
    config: Arc<Config>,
    accounting: Option<Arc<Accounting>>,
    /// The position of each entry in `entries`, by queue name. Queues that have been removed are
    /// here too, and usage that an administrator set by hand is under the empty name.
    numbers: BTreeMap<Name, BTreeMap<Key, usize>>,
    entries: Vec<UsageEntry>,
}

impl Usage {
    pub(super) fn new(
        config: Arc<Config>,
        accounting: Option<Arc<Accounting>>,
        saved: Vec<UsageRecord>,
    ) -> Self {
        let mut usage = Self { config, accounting, numbers: BTreeMap::new(), entries: Vec::new() };
        for record in saved {
            let number =
                usage.find_or_add(&record.queue, &record.user, &record.account, &record.qos);
            usage.entries[number].record = record;
        }
        usage
    }

    /// The names of the queues that have usage, including removed ones.
    pub(crate) fn queue_names(&self) -> impl Iterator<Item = &Name> {
        self.numbers.keys()
    }

    /// The entries of one queue, or with `None` of all queues.
    pub(crate) fn entries(&self, queue: Option<&str>) -> impl Iterator<Item = &UsageEntry> {
        self.tables(queue).flat_map(BTreeMap::values).map(|number| &self.entries[*number])
    }

    fn tables(&self, queue: Option<&str>) -> impl Iterator<Item = &BTreeMap<Key, usize>> {
        let is_wanted = move |name: &str| queue.is_none_or(|wanted| wanted == name);
        self.numbers.iter().filter(move |(name, _)| is_wanted(name)).map(|(_, table)| table)
    }

    /// One user's entries in one queue, or with `None` in all queues.
    fn entries_of(&self, user: &Name, queue: Option<&str>) -> impl Iterator<Item = &UsageEntry> {
        let first_key = (user.clone(), Name::default(), Name::default());
        let own = self.tables(queue).flat_map(move |table| {
            table.range(first_key.clone()..).take_while(move |((name, _, _), _)| name == user)
        });
        own.map(|(_, number)| &self.entries[*number])
    }

    pub(crate) fn queue_counts(&self, queue: &str) -> SlotCounts {
        self.entries(Some(queue)).map(|entry| entry.counts).sum()
    }

    /// The slots that count against a user's `usermaxslots` in one queue, or in all queues.
    pub(super) fn limited_slots(&self, user: &Name, queue: Option<&str>) -> u64 {
        let entries = self.entries_of(user, queue);
        entries
            .map(|entry| entry.counts.started() - entry.counts.on_trial + entry.nominated_slots)
            .sum()
    }

    /// The run times of a user's latest jobs in any queue, latest first, padded with NaN.
    pub(crate) fn recent_run_times(&self, user: &Name) -> [f64; RECENT_RUNS] {
        let entries = self.entries_of(user, None);
        let mut runs: Vec<_> = entries.flat_map(|entry| &entry.record.recent_runs).collect();
        runs.sort_by_key(|(ended, _)| std::cmp::Reverse(*ended));
        std::array::from_fn(|nth| runs.get(nth).map_or(f64::NAN, |(_, time)| time.as_secs_f64()))
    }

    /// The record to store for an entry that the outbox has noted.
    pub(crate) fn record(&self, number: usize) -> UsageRecord {
        self.entries[number].record.clone()
    }

    /// Every entry's record, brought up to `now`.
    pub(super) fn records_at(&self, now: Timestamp) -> Vec<UsageRecord> {
        let brought_up = |entry: &UsageEntry| UsageRecord {
            slot_seconds: entry.slot_seconds(now),
            at: now,
            ..entry.record.clone()
        };
        self.entries(None).map(brought_up).collect()
    }

    fn find_or_add(&mut self, queue: &Name, user: &Owner, account: &Name, qos: &Name) -> usize {
        let table = self.numbers.entry(queue.clone()).or_default();
        let key = (user.name.clone(), account.clone(), qos.clone());
        *table.entry(key).or_insert_with(|| {
            self.entries.push(UsageEntry {
                record: UsageRecord {
                    queue: queue.clone(),
                    user: user.clone(),
                    account: account.clone(),
                    qos: qos.clone(),
                    ..UsageRecord::default()
                },
                counts: SlotCounts::default(),
                nominated_slots: 0,
                charge_factor: charge_factor(&self.config, self.accounting.as_deref(), queue, qos),
                half_life: self.config.general.usage_half_life,
            });
            self.entries.len() - 1
        })
    }

    /// The position of the entry to which a request is charged. The request caches the answer.
    fn number_of(&mut self, request: &ResolvedRequest) -> usize {
        let Request { queue, owner, account, qos, .. } = &*request.asked;
        *request.usage_entry.get_or_init(|| self.find_or_add(queue, owner, account, qos))
    }

    fn entry_mut(&mut self, request: &ResolvedRequest) -> &mut UsageEntry {
        let number = self.number_of(request);
        &mut self.entries[number]
    }

    pub(super) fn add_job(&mut self, job: &Job, request: &ResolvedRequest) {
        self.entry_mut(request).counts += SlotCounts::of(job, request.slots());
    }

    pub(super) fn remove_job(&mut self, job: &Job, request: &ResolvedRequest) {
        self.entry_mut(request).counts.subtract(SlotCounts::of(job, request.slots()));
    }

    pub(super) fn add_nomination(&mut self, request: &ResolvedRequest) {
        self.entry_mut(request).nominated_slots += u64::from(request.slots());
    }

    pub(super) fn remove_nomination(&mut self, request: &ResolvedRequest) {
        self.entry_mut(request).nominated_slots -= u64::from(request.slots());
    }

    /// Brings an entry's record up to `now`, and has it stored. This must come before any change in
    /// the entry's running slots, because the closed form assumes that they were constant.
    pub(super) fn accrue(
        &mut self,
        request: &ResolvedRequest,
        now: Timestamp,
        outbox: &mut Outbox,
    ) -> &mut UsageEntry {
        let number = self.number_of(request);
        outbox.store_usage(number);
        let entry = &mut self.entries[number];
        entry.record.slot_seconds = entry.slot_seconds(now);
        entry.record.at = now;
        entry.record.user.clone_from(&request.asked.owner);
        entry
    }

    /// Takes back the charge for the last `span`, in which a job turns out not to have run.
    pub(super) fn refund(
        &mut self,
        request: &ResolvedRequest,
        span: Duration,
        now: Timestamp,
        outbox: &mut Outbox,
    ) {
        let entry = self.accrue(request, now, outbox);
        let charged = f64::from(request.slots()) * entry.slot_charge(span);
        entry.record.slot_seconds = (entry.record.slot_seconds - charged).max(0.0);
    }

    /// Charges for the last `span` of a trial run that has turned out to count.
    pub(super) fn charge(
        &mut self,
        request: &ResolvedRequest,
        span: Duration,
        now: Timestamp,
        outbox: &mut Outbox,
    ) {
        let entry = self.accrue(request, now, outbox);
        entry.record.slot_seconds += f64::from(request.slots()) * entry.slot_charge(span);
    }

    /// Applies new charge factors and a new half-life from now on.
    pub(super) fn reprice(
        &mut self,
        config: Arc<Config>,
        accounting: Option<Arc<Accounting>>,
        now: Timestamp,
        outbox: &mut Outbox,
    ) {
        let half_life = config.general.usage_half_life;
        for (number, entry) in self.entries.iter_mut().enumerate() {
            let factor = charge_factor(
                &config,
                accounting.as_deref(),
                &entry.record.queue,
                &entry.record.qos,
            );
            if (factor, half_life) != (entry.charge_factor, entry.half_life) {
                entry.record.slot_seconds = entry.slot_seconds(now);
                entry.record.at = now;
                entry.charge_factor = factor;
                entry.half_life = half_life;
                outbox.store_usage(number);
            }
        }
        self.config = config;
        self.accounting = accounting;
    }

    /// Adds a finished job's run time to its owner's latest ones.
    pub(super) fn note_run(
        &mut self,
        request: &ResolvedRequest,
        run_time: Duration,
        now: Timestamp,
        outbox: &mut Outbox,
    ) {
        let runs = &mut self.accrue(request, now, outbox).record.recent_runs;
        runs.push_front((now, run_time));
        runs.truncate(RECENT_RUNS);
    }

    /// Sets one user's usage in an account. With no user, clears the usage of the whole account.
    pub(super) fn set(
        &mut self,
        user: Option<Name>,
        account: &Name,
        slot_seconds: f64,
        now: Timestamp,
        outbox: &mut Outbox,
    ) {
        for (number, UsageEntry { record, .. }) in self.entries.iter_mut().enumerate() {
            let is_of_user = user.as_ref().is_none_or(|user| record.user.name == *user);
            if record.account == *account && is_of_user {
                record.slot_seconds = 0.0;
                record.at = now;
                outbox.store_usage(number);
            }
        }
        let Some(name) = user else { return };
        let owner = Owner { name, ..Owner::default() };
        let number = self.find_or_add(&Name::default(), &owner, account, &Name::default());
        let record = &mut self.entries[number].record;
        record.slot_seconds = slot_seconds;
        record.at = now;
        outbox.store_usage(number);
    }

    pub(super) fn dump(&self, dump: &mut IndexDump) {
        for (queue, table) in &self.numbers {
            for (key, number) in table {
                let UsageEntry { counts, nominated_slots, .. } = &self.entries[*number];
                if *counts != SlotCounts::default() || *nominated_slots > 0 {
                    dump.add(format!("queue {queue}: slots of {key:?}"), (counts, nominated_slots));
                }
            }
        }
    }
}
