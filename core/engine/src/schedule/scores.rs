//! Scores for waiting jobs.
//!
//! Scores from different moments are never compared. A queue's form a *generation*, which has one
//! `now` and one snapshot of facts and factors, and arrivals are scored against it. The next
//! generation is built away from the engine by a [`Refresh`](super::Refresh), and swapped in whole.

use std::{cell::Cell, collections::BTreeMap};

use capstan_model::{JobRef, Name, Timestamp};

use crate::{
    Engine,
    policy::{
        Decider, FactValue, JobRow, Needs, Priority, PriorityColumn, Term, Value, job_value,
        sort_key,
    },
    state::{Entry, QueueId, RECENT_RUNS, user_of},
};

/// What a priority policy can read of a job's user.
#[derive(Clone, Copy)]
pub(super) struct Standing {
    factor: f64,
    run_times: [f64; RECENT_RUNS],
}

/// All that a queue's scores depend on, beside the jobs.
#[derive(Default)]
pub(crate) struct Generation {
    facts: Vec<FactValue>,
    /// Empty unless the policy reads any. A user who is new is added as they then stand.
    pub(super) users: BTreeMap<Name, Standing>,
    /// Whether a fault has left jobs without a score of this generation.
    pub(crate) has_gaps: bool,
}

pub(super) fn reads_users(needs: &Needs<Priority>) -> bool {
    needs.columns.iter().any(|column| !matches!(column, PriorityColumn::Job(_)))
}

impl Generation {
    fn gather<'d>(
        &self,
        decider: &'d mut Decider<Priority>,
        rows: &[&JobRow],
    ) -> &'d mut Decider<Priority> {
        // Neighbouring rows are mostly of one class.
        let last = Cell::new(None);
        let standing = |row: &JobRow| match last.get() {
            Some((class, standing)) if class == row.demand.class => standing,
            _ => {
                let standing = self.users.get(&row.demand.member);
                last.set(Some((row.demand.class, standing)));
                standing
            }
        };
        decider.gather(&self.facts, rows, |column, row| match column {
            PriorityColumn::Job(column) => job_value(column, row),
            PriorityColumn::FairShare => {
                Value::Number(standing(row).map_or(1.0, |user| user.factor))
            }
            PriorityColumn::UserRunTime(nth) => {
                Value::Number(standing(row).map_or(f64::NAN, |user| user.run_times[*nth]))
            }
        })
    }

    /// A sort key for each row, up to the first fault.
    pub(super) fn keys<'r>(
        &self,
        decider: &mut Decider<Priority>,
        mut rows: impl Iterator<Item = &'r JobRow>,
        now: Timestamp,
    ) -> Vec<u64> {
        let (mut keys, mut batch) = (Vec::new(), Vec::new());
        loop {
            batch.clear();
            rows.by_ref().take(decider.rows_per_call()).for_each(|row| batch.push(row));
            let scores = (!batch.is_empty()).then(|| self.gather(decider, &batch).decide(now));
            let Some(Some(scores)) = scores else { return keys };
            keys.extend(scores.into_iter().map(|score| sort_key(-score)));
        }
    }
}

impl Engine {
    /// Gives each queue its first generation. No job has been scored yet.
    pub(crate) fn open_generations(&mut self, now: Timestamp) {
        for queue in 0..self.queues.len() {
            self.queues[queue].generation = self.new_generation(queue, now);
        }
    }

    pub(super) fn new_generation(&self, queue: QueueId, now: Timestamp) -> Generation {
        let facts = self.facts(&self.queues[queue].deciders.priority.needs.facts, queue, None, now);
        Generation { facts, ..Generation::default() }
    }

    /// The present standing of these users. Factors are relative to each other, so a policy that reads
    /// them is given those of the whole share tree.
    pub(super) fn standings<'u>(
        &mut self,
        queue: QueueId,
        users: impl Iterator<Item = &'u Name>,
        now: Timestamp,
    ) -> BTreeMap<Name, Standing> {
        let columns = &self.queues[queue].deciders.priority.needs.columns;
        let factors = match columns.iter().any(|column| matches!(column, PriorityColumn::FairShare))
        {
            true => self.factors(queue, now),
            false => users.map(|user| (user.clone(), 1.0)).collect(),
        };
        let standing = |(user, factor): (Name, f64)| {
            let run_times = self.ledger.recent_run_times(&user_of(&user));
            (user, Standing { factor, run_times })
        };
        factors.into_iter().map(standing).collect()
    }

    pub(crate) fn score_arrivals(&mut self, now: Timestamp) {
        for id in 0..self.queues.len() {
            let mut arrivals: Vec<_> = self.waiting.take_arrivals(id).into_values().collect();
            if arrivals.is_empty() {
                continue;
            }
            // Those of one class are scored and lined up together, while what they share is in the cache.
            arrivals.sort_by_cached_key(|(class, _)| *class);
            let rows = || arrivals.iter().map(|(_, entry)| &entry.row);
            self.meet_users(id, rows(), now);
            let queue = &mut self.queues[id];
            let keys = queue.generation.keys(&mut queue.deciders.priority, rows(), now);
            queue.generation.has_gaps |= keys.len() < arrivals.len();
            let mut keys = keys.into_iter();
            for (class, entry) in arrivals {
                self.waiting
                    .line_up(class, Entry { key: keys.next().unwrap_or(entry.key), ..entry });
            }
        }
    }

    /// Jobs of a queue in the order that they would have if all were free to start.
    pub(crate) fn in_order(
        &mut self,
        queue: QueueId,
        jobs: Vec<JobRef>,
        now: Timestamp,
    ) -> Vec<JobRef> {
        let mut entries: Vec<_> = jobs.into_iter().filter_map(|job| self.entry(job)).collect();
        self.meet_users(queue, entries.iter().map(|entry| &entry.row), now);
        let queue = &mut self.queues[queue];
        let keys = queue.generation.keys(
            &mut queue.deciders.priority,
            entries.iter().map(|entry| &entry.row),
            now,
        );
        entries.iter_mut().zip(keys).for_each(|(entry, key)| entry.key = key);
        entries.sort_by_key(Entry::rank);
        entries.into_iter().map(|entry| entry.job).collect()
    }

    /// The score of a job that has not started, and what makes it up in its policy's words. One that
    /// is held, or waits on a gate, is scored as if it had just become free to start.
    pub fn explain_priority(&mut self, job: JobRef, now: Timestamp) -> Option<(f64, Vec<Term>)> {
        let live = self.covering(job).filter(|live| live.job.run().is_none())?;
        let (id, is_queued) = (live.demand.queue?, live.is_queued);
        let mut row = self.entry(live.job.reference)?.row;
        if !is_queued {
            row.eligible_since = now;
        }
        self.meet_users(id, [&row].into_iter(), now);
        let queue = &mut self.queues[id];
        let decider = queue.generation.gather(&mut queue.deciders.priority, &[&row]);
        Some((decider.decide(now)?[0], decider.explain(0, now)?))
    }

    /// Adds to a generation the users of these rows that it has not met.
    fn meet_users<'r>(
        &mut self,
        id: QueueId,
        rows: impl Iterator<Item = &'r JobRow>,
        now: Timestamp,
    ) {
        let queue = &self.queues[id];
        let members = rows
            .map(|row| &row.demand.member)
            .take_while(|_| reads_users(&queue.deciders.priority.needs));
        let strangers: Vec<_> =
            members.filter(|user| !queue.generation.users.contains_key(*user)).collect();
        if !strangers.is_empty() {
            for (user, standing) in self.standings(id, strangers.into_iter(), now) {
                self.queues[id].generation.users.entry(user).or_insert(standing);
            }
        }
    }
}
