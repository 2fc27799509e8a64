//! Builds the next generation of scores away from the engine, and swaps it in whole.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use capstan_model::{Alarm, Timestamp};

use super::scores::{Generation, reads_users};
use crate::{
    Engine,
    policy::{Decider, Fact, Priority},
    state::{ClassId, ClassQueue, Queue, QueueId, QueuePolicies, ResolvedRequest},
};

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
    lines: Vec<(Arc<ResolvedRequest>, Arc<ClassQueue>)>,
    keys: Vec<u64>,
}

/// The next generation, for [`Engine::install`].
pub struct Refreshed {
    origin: Arc<()>,
    generations: Vec<(QueueId, Generation, Decider<Priority>)>,
    lines: BTreeMap<ClassId, Arc<ClassQueue>>,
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
    /// The work of the next generation, if one is due and could differ. The caller does it where it
    /// likes, and gives the result to [`Self::install`]; no other is begun until then.
    pub fn begin_refresh(&mut self, now: Timestamp) -> Option<Refresh> {
        self.refresher.alarm.filter(|alarm| alarm.has_rung(now))?;
        self.refresher.alarm = Some(Alarm::after(now, self.config.general.priority_interval));
        let could_differ = |queue: &QueueId| {
            let Queue { generation, deciders: QueuePolicies { priority, .. }, .. } =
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
            let mut generation = self.new_generation(queue, now);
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
        self.waiting.is_reordered = true;
        self.waiting.swap_lines(&queues, refreshed.lines)
    }
}
