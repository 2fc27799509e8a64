//! Scores for waiting jobs.
//!
//! Scores from different moments are never compared. A queue's form a *generation*, which has one
//! `now` and one snapshot of facts and factors, and arrivals are scored against it. The next
//! generation is built away from the engine by a [`Refresh`], and swapped in whole.

use std::{cell::Cell, collections::BTreeMap, sync::Arc, time::Duration};

use capstan_model::{Alarm, JobRef, Name, Timestamp};

use crate::{
    Engine,
    policy::{
        Decider, Fact, FactValue, JobRow, Needs, Priority, PriorityColumn, Term, Value, job_value,
        sort_key,
    },
    state::{ClassId, Deciders, Demand, Entry, Line, Queue, QueueId, RECENT_RUNS},
};

/// What a priority policy can read of a job's user.
#[derive(Clone, Copy)]
struct Standing {
    factor: f64,
    run_times: [f64; RECENT_RUNS],
}

/// All that a queue's scores depend on, beside the jobs.
#[derive(Default)]
pub(crate) struct Generation {
    facts: Vec<FactValue>,
    /// Empty unless the policy reads any. A user who is new is added as they then stand.
    users: BTreeMap<Name, Standing>,
    /// Whether a fault has left jobs without a score of this generation.
    pub(crate) has_gaps: bool,
}

fn reads_users(needs: &Needs<Priority>) -> bool {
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
    fn keys<'r>(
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

/// When the next refresh is due.
pub(crate) struct Refresher {
    /// `None` while one is under way.
    alarm: Option<Alarm>,
    /// Marks the latest refresh, so that no other is installed: not one of an engine that this replaced.
    origin: Arc<()>,
}

impl Refresher {
    pub(crate) fn new(now: Timestamp, interval: Duration) -> Self {
        Self { alarm: Some(Alarm::after(now, interval)), origin: Arc::default() }
    }
}

/// The work of building the next generation. It shares nothing that changes with the engine.
pub struct Refresh {
    origin: Arc<()>,
    now: Timestamp,
    parts: Vec<Part>,
}

struct Part {
    queue: QueueId,
    decider: Decider<Priority>,
    generation: Generation,
    lines: Vec<(Arc<Demand>, Arc<Line>)>,
    keys: Vec<u64>,
}

/// The next generation, for [`Engine::install`].
pub struct Refreshed {
    origin: Arc<()>,
    generations: Vec<(QueueId, Generation, Decider<Priority>)>,
    lines: BTreeMap<ClassId, Arc<Line>>,
}

impl Refresh {
    /// Gathers every job's row and has it scored. Gives the number of scores.
    pub fn score(&mut self) -> usize {
        for Part { decider, generation, lines, keys, .. } in &mut self.parts {
            let rows = lines.iter().flat_map(|(_, line)| line.entries().map(|entry| &entry.row));
            *keys = generation.keys(decider, rows, self.now);
        }
        self.parts.iter().map(|part| part.keys.len()).sum()
    }

    /// Both [`Self::score`] and [`Self::sort`].
    pub fn finish(mut self) -> Refreshed {
        self.score();
        self.sort()
    }

    /// Puts the jobs in order. A queue that [`Self::score`] could not finish keeps its generation.
    pub fn sort(self) -> Refreshed {
        let mut refreshed =
            Refreshed { origin: self.origin, generations: Vec::new(), lines: BTreeMap::new() };
        for Part { queue, decider, generation, lines, keys } in self.parts {
            if keys.len() < lines.iter().map(|(_, line)| line.len()).sum() {
                continue;
            }
            let mut keys = keys.into_iter();
            refreshed.lines.extend(
                lines
                    .iter()
                    .map(|(demand, line)| (demand.class, line.rescored(keys.by_ref()).into())),
            );
            refreshed.generations.push((queue, generation, decider));
        }
        refreshed
    }
}

impl Engine {
    /// Gives each queue its first generation. No job has been scored yet.
    pub(crate) fn open_generations(&mut self, now: Timestamp) {
        for queue in 0..self.queues.len() {
            self.queues[queue].generation = self.snapshot(queue, now);
        }
    }

    fn snapshot(&self, queue: QueueId, now: Timestamp) -> Generation {
        let facts = self.facts(&self.queues[queue].deciders.priority.needs.facts, queue, None, now);
        Generation { facts, ..Generation::default() }
    }

    /// The present standing of these users. Factors are relative to each other, so a policy that reads
    /// them is given those of the whole share tree.
    fn standings<'u>(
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
            let run_times =
                self.ledger.recent_run_times(&user.split(' ').next().unwrap_or_default().into());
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

    /// The work of the next generation, if one is due and could differ. The caller does it where it
    /// likes, and gives the result to [`Self::install`]; no other is begun until then.
    pub fn begin_refresh(&mut self, now: Timestamp) -> Option<Refresh> {
        self.refresher.alarm.filter(|alarm| alarm.has_rung(now))?;
        self.refresher.alarm = Some(Alarm::after(now, self.config.general.priority_interval));
        let could_differ = |queue: &QueueId| {
            let Queue { generation, deciders: Deciders { priority, .. }, .. } =
                &self.queues[*queue];
            generation.has_gaps
                || reads_users(&priority.needs)
                || priority.needs.facts.iter().any(Fact::varies)
        };
        let queues: Vec<_> = (0..self.queues.len()).filter(could_differ).collect();
        (!queues.is_empty()).then(|| self.refresh(queues, now))
    }

    /// The same work for every queue, needed or not. It takes the place of any that is under way.
    pub fn refresh_all(&mut self, now: Timestamp) -> Refresh {
        self.refresh((0..self.queues.len()).collect(), now)
    }

    fn refresh(&mut self, queues: Vec<QueueId>, now: Timestamp) -> Refresh {
        self.refresher = Refresher { alarm: None, origin: Arc::default() };
        self.waiting.keep_journal(true);
        let part = |queue: QueueId| {
            let mut generation = self.snapshot(queue, now);
            let lines =
                self.waiting.lines(queue).map(|(demand, line)| (demand.clone(), line.clone()));
            let lines: Vec<_> = lines.collect();
            if reads_users(&self.queues[queue].deciders.priority.needs) {
                generation.users =
                    self.standings(queue, lines.iter().map(|(demand, _)| &demand.member), now);
            }
            let own = &mut self.queues[queue];
            let decider =
                own.deciders.refresher.take().unwrap_or_else(|| own.deciders.priority.fork());
            Part { queue, decider, generation, lines, keys: Vec::new() }
        };
        let parts = queues.into_iter().map(part).collect();
        Refresh { origin: self.refresher.origin.clone(), now, parts }
    }

    /// Whether these are the scores of the refresh that this engine began last.
    pub fn awaits(&self, refreshed: &Refreshed) -> bool {
        Arc::ptr_eq(&refreshed.origin, &self.refresher.origin)
    }

    /// Gives up on the refresh that is under way.
    pub fn abandon_refresh(&mut self, now: Timestamp) {
        self.refresher = Refresher::new(now, self.config.general.priority_interval);
        self.waiting.keep_journal(false);
    }

    /// Puts a generation in force. Gives back the old order, which may be slow to drop.
    pub fn install(&mut self, refreshed: Refreshed, now: Timestamp) -> impl Send + use<> {
        if !self.awaits(&refreshed) {
            return Vec::new();
        }
        self.refresher.alarm = Some(Alarm::after(now, self.config.general.priority_interval));
        let queues: Vec<_> = refreshed.generations.iter().map(|(queue, ..)| *queue).collect();
        for (queue, generation, decider) in refreshed.generations {
            (self.queues[queue].generation, self.queues[queue].deciders.refresher) =
                (generation, Some(decider));
        }
        self.plan.is_outdated = true;
        self.waiting.swap_lines(&queues, refreshed.lines)
    }

    /// The score of a job that has not started, and what makes it up in its policy's words. One that
    /// is held, or waits on a gate, is scored as if it had just become free to start.
    pub fn explain_priority(&mut self, job: JobRef, now: Timestamp) -> Option<(f64, Vec<Term>)> {
        let folded = || {
            self.jobs.range(job.id.all()).map(|(_, live)| live).find(|live| live.job.covers(job))
        };
        let live = self.jobs.get(&job).or_else(folded).filter(|live| live.job.run().is_none())?;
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
