//! What keeps a waiting job out of its queue's order: a begin time, a dependency, or its array's limit.

use std::collections::{BTreeMap, BTreeSet};

use capstan_model::{Dependency, Job, JobId, JobRef, Phase, StateCounts, Timestamp};

use crate::audit::IndexDump;

/// A condition that a job is waiting on.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) enum IneligibleReason {
    Begin(Timestamp),
    Dependency { is_lost: bool },
    ArrayLimit(u32),
}

/// A job or array that others depend on.
#[derive(Default)]
struct Watch {
    tally: StateCounts,
    dependents: BTreeSet<JobRef>,
    /// Those of them that any change may concern. The others wait for a milestone.
    counting: BTreeSet<JobRef>,
}

/// An array, in case it has a limit.
#[derive(Default)]
struct Throttle {
    running: u32,
    waiting: BTreeSet<JobRef>,
}

#[derive(Default)]
pub(crate) struct Eligibility {
    watches: BTreeMap<JobRef, Watch>,
    /// Watches that may have no dependents left.
    idle: Vec<JobRef>,
    throttles: BTreeMap<JobId, Throttle>,
    begins: BTreeSet<(Timestamp, JobRef)>,
    /// Targets whose tallies have changed, each with the tally that its dependents were judged by.
    moved: BTreeMap<JobRef, StateCounts>,
    /// Jobs whose gates may have opened or shut.
    dirty: BTreeSet<JobRef>,
}

/// A dependency holds back only a first start.
fn dependency(job: &Job) -> Option<&Dependency> {
    job.spec.after.as_ref().filter(|_| job.attempts == 0)
}

fn set<T: Ord>(members: &mut BTreeSet<T>, member: T, is_in: bool) {
    if is_in {
        members.insert(member)
    } else {
        members.remove(&member)
    };
}

impl Eligibility {
    /// The first gate that is shut to a waiting job.
    pub(crate) fn shut(&self, job: &Job, now: Timestamp) -> Option<IneligibleReason> {
        let tally = |target| self.watches.get(&target).map(|watch| watch.tally).unwrap_or_default();
        let running = || self.throttles.get(&job.reference.id).map_or(0, |array| array.running);
        match dependency(job).map(|after| after.verdict(tally)) {
            Some(verdict @ (None | Some(false))) => {
                Some(IneligibleReason::Dependency { is_lost: verdict.is_some() })
            }
            _ => (job.spec.future_begin(now).map(IneligibleReason::Begin)).or_else(|| {
                job.spec
                    .array_limit
                    .filter(|limit| running() >= *limit)
                    .map(IneligibleReason::ArrayLimit)
            }),
        }
    }

    /// Starts to follow `target` from this tally, unless it is followed already.
    pub(crate) fn watch(&mut self, target: JobRef, tally: impl FnOnce() -> StateCounts) {
        self.watches.entry(target).or_insert_with(|| Watch { tally: tally(), ..Watch::default() });
        self.idle.push(target);
    }

    pub(crate) fn watches(&self, id: JobId) -> bool {
        self.watches.range(id.all()).next().is_some()
    }

    /// The ended jobs of each target.
    pub(crate) fn history(&self) -> BTreeMap<JobRef, StateCounts> {
        let ended = |tally: StateCounts| StateCounts { pending: 0, held: 0, running: 0, ..tally };
        self.watches.iter().map(|(target, watch)| (*target, ended(watch.tally))).collect()
    }

    /// Notes that a job has entered its present state, or is about to leave it.
    pub(crate) fn count(&mut self, job: &Job, is_in: bool, now: Timestamp) {
        let this = job.reference;
        let whole = JobRef { index: None, ..this };
        let elements = JobRef { index: this.index.or(Some(0)), ..this }..=JobRef {
            index: job.rest.last().or(this.index).or(Some(0)),
            ..this
        };
        for targets in [whole..=whole, elements] {
            for (target, watch) in self.watches.range_mut(targets) {
                self.moved.entry(*target).or_insert(watch.tally);
                if is_in { watch.tally.add(job, *target) } else { watch.tally.remove(job, *target) }
            }
        }
        match job.phase {
            Phase::Running(_) => return self.count_running(this, is_in),
            Phase::Ended(_) => return,
            Phase::Held | Phase::Waiting => {}
        }
        let counts = dependency(job).is_some_and(Dependency::counts);
        for target in dependency(job).into_iter().flat_map(Dependency::targets) {
            let watch = self.watches.entry(*target).or_default();
            set(&mut watch.dependents, this, is_in);
            set(&mut watch.counting, this, is_in && counts);
            self.dirty.extend(self.moved.contains_key(target).then_some(this));
            self.idle.push(*target);
        }
        if let Some(begin) = job.spec.begin {
            set(&mut self.begins, (begin, this), is_in && now < begin);
        }
        if job.spec.array_limit.is_some() {
            self.throttle(this.id, |array| set(&mut array.waiting, this, is_in));
        }
    }

    /// Counts an element that runs, or has been promised room, towards its array's limit.
    pub(crate) fn count_running(&mut self, job: JobRef, is_in: bool) {
        if job.index.is_some() {
            self.throttle(
                job.id,
                |array| if is_in { array.running += 1 } else { array.running -= 1 },
            );
            self.dirty
                .extend(self.throttles.get(&job.id).into_iter().flat_map(|array| &array.waiting));
        }
    }

    fn throttle(&mut self, id: JobId, change: impl FnOnce(&mut Throttle)) {
        let array = self.throttles.entry(id).or_default();
        change(array);
        if array.running == 0 && array.waiting.is_empty() {
            self.throttles.remove(&id);
        }
    }

    /// Has every begin time judged again, since a retry's delay ends when the clock is set back.
    pub(crate) fn stir_begins(&mut self) {
        self.dirty.extend(self.begins.iter().map(|(_, job)| *job));
    }

    pub(crate) fn is_stirred(&self) -> bool {
        !self.dirty.is_empty() || !self.moved.is_empty()
    }

    pub(crate) fn take_stirred(&mut self, now: Timestamp) -> BTreeSet<JobRef> {
        while self.next_opening().is_some_and(|begin| begin <= now) {
            self.dirty.extend(self.begins.pop_first().map(|(_, job)| job));
        }
        for (target, judged) in std::mem::take(&mut self.moved) {
            let Some(Watch { tally, dependents, counting }) = self.watches.get(&target) else {
                continue;
            };
            self.dirty.extend(if tally.milestones() == judged.milestones() {
                counting
            } else {
                dependents
            });
        }
        std::mem::take(&mut self.dirty)
    }

    pub(crate) fn next_opening(&self) -> Option<Timestamp> {
        self.begins.first().map(|(begin, _)| *begin)
    }

    pub(crate) fn sweep(&mut self) {
        for target in std::mem::take(&mut self.idle) {
            if self.watches.get(&target).is_some_and(|watch| watch.dependents.is_empty()) {
                self.watches.remove(&target);
            }
        }
    }

    pub(crate) fn dump(&self, dump: &mut IndexDump) {
        for (target, Watch { tally, dependents, counting }) in &self.watches {
            dump.add(format!("dependencies on {target}"), (tally, dependents, counting));
        }
        for (array, Throttle { running, waiting }) in &self.throttles {
            dump.add(format!("array {array}: running, waiting"), (running, waiting));
        }
        dump.add("begin times".into(), &self.begins);
    }
}
