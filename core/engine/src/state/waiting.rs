//! The jobs that are free to start, in order.
//!
//! Equal requests form a *class*, and only a class's first job is ever tried. A pass therefore costs
//! what the classes cost that `filing` finds for it, and not what the jobs do.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use capstan_model::{JobRef, Name, Request};

use super::{
    ClassId, ClassQueue, Entry, Holder, HostId, LimitKey, QueueId, Rank, ResolvedRequest,
    RetryScope, Status, filing::PendingIndex,
};
use crate::audit::IndexDump;

pub(crate) struct Class {
    pub(crate) demand: Arc<ResolvedRequest>,
    /// A refresh of the scores shares this, so the part that changes meanwhile is copied.
    line: Arc<ClassQueue>,
    pub(crate) status: Status,
    /// Its jobs in any state.
    members: u64,
    /// The hosts that the policy vetoed at the last try.
    pub(crate) vetoed: BTreeSet<HostId>,
    /// The revision of the hosts' hardware on which it was last found that it could start some day.
    pub(crate) possible_on: Option<u64>,
}

impl Class {
    pub(crate) fn first(&self) -> Option<Rank> {
        self.line.first()
    }

    pub(crate) fn after(&self, rank: Rank) -> Option<Rank> {
        self.line.after(rank)
    }
}

type Arrivals = BTreeMap<JobRef, (ClassId, Entry)>;

pub(crate) struct PendingJobs {
    classes: BTreeMap<ClassId, Box<Class>>,
    by_request: BTreeMap<Arc<Request>, ClassId>,
    /// The class that a job last left or asked for. It is nearly always the next that is asked for.
    latest: Option<Arc<ResolvedRequest>>,
    last_class: ClassId,
    /// Classes that may have no members.
    idle: Vec<ClassId>,
    filing: PendingIndex,
    /// For each queue, the jobs that have yet to be scored, and so are in no line.
    arrivals: Vec<Arrivals>,
    /// Classes that could come to fit with no job ending.
    retry_on_tick: BTreeSet<ClassId>,
    /// Classes that could gain from a job's end on any host, even one that stays full.
    retry_on_release: BTreeSet<ClassId>,
    /// While a refresh is under way, the jobs that have joined or left a line since it began.
    journal: Option<Vec<(ClassId, JobRef)>>,
    /// Whether blocked jobs have changed places since the last pass. No job fits any better for
    /// that, but a reservation may now belong to another job.
    pub(crate) is_reordered: bool,
}

impl PendingJobs {
    pub(crate) fn new(queues: usize) -> Self {
        Self {
            classes: BTreeMap::new(),
            by_request: BTreeMap::new(),
            latest: None,
            last_class: 0,
            idle: Vec::new(),
            filing: PendingIndex::new(queues),
            arrivals: vec![Arrivals::new(); queues],
            retry_on_tick: BTreeSet::new(),
            retry_on_release: BTreeSet::new(),
            journal: None,
            is_reordered: false,
        }
    }

    /// The demand of the request's class. `resolve` makes it if the class is new.
    pub(crate) fn demand(
        &mut self,
        request: &Arc<Request>,
        resolve: impl FnOnce(ClassId) -> ResolvedRequest,
    ) -> Arc<ResolvedRequest> {
        if let Some(latest) = self.latest.as_ref().filter(|latest| latest.request == *request) {
            return latest.clone();
        } else if let Some(id) = self.by_request.get(request) {
            return self.latest.insert(self.classes[id].demand.clone()).clone();
        }
        self.last_class += 1;
        let demand = Arc::new(resolve(self.last_class));
        let class = Class {
            demand: demand.clone(),
            line: Arc::default(),
            status: Status::Untried,
            members: 0,
            vetoed: BTreeSet::new(),
            possible_on: None,
        };
        self.classes.insert(demand.class, Box::new(class));
        self.by_request.insert(request.clone(), demand.class);
        self.idle.push(demand.class);
        self.latest.insert(demand).clone()
    }

    pub(crate) fn class(&self, id: ClassId) -> Option<&Class> {
        self.classes.get(&id).map(Box::as_ref)
    }

    pub(crate) fn count_member(&mut self, demand: &Arc<ResolvedRequest>, is_in: bool) {
        let Some(class) = self.classes.get_mut(&demand.class) else { return };
        if is_in {
            class.members += 1;
        } else {
            class.members -= 1;
            self.latest = Some(demand.clone());
        }
        self.idle.extend((class.members == 0).then_some(demand.class));
    }

    pub(crate) fn sweep(&mut self) {
        for id in std::mem::take(&mut self.idle) {
            if let Some(class) = self.classes.get(&id).filter(|class| class.members == 0) {
                self.by_request.remove(&class.demand.request);
                self.classes.remove(&id);
                self.latest = None;
            }
        }
    }

    /// The only way to change a class's line or status; it keeps the class filed.
    fn edit<T>(&mut self, id: ClassId, change: impl FnOnce(&mut Class) -> T) -> Option<T> {
        let class = self.classes.get_mut(&id)?;
        let (old_first, old_status) = (class.first(), class.status.clone());
        if let Status::Admitted(barrier) = &old_status {
            self.filing.loosen(barrier.clone());
            class.status = Status::Untried;
        }
        let result = change(class);
        let first = class.first();
        if (first, &class.status) != (old_first, &old_status) {
            self.is_reordered |= old_status == Status::NoRoom && first != old_first;
            old_first.inspect(|rank| self.filing.file(&class.demand, *rank, &old_status, false));
            match first {
                Some(rank) => self.filing.file(&class.demand, rank, &class.status, true),
                None => class.status = Status::Untried,
            }
        }
        Some(result)
    }

    pub(crate) fn arrive(&mut self, queue: QueueId, class: ClassId, entry: Entry) {
        self.arrivals[queue].insert(entry.job, (class, entry));
    }

    pub(crate) fn take_arrivals(&mut self, queue: QueueId) -> Arrivals {
        std::mem::take(&mut self.arrivals[queue])
    }

    /// Puts an arrival in its line.
    pub(crate) fn line_up(&mut self, class: ClassId, entry: Entry) {
        self.journal.iter_mut().for_each(|journal| journal.push((class, entry.job)));
        self.edit(class, |class| Arc::make_mut(&mut class.line).insert(entry));
    }

    pub(crate) fn leave(&mut self, queue: QueueId, class: ClassId, job: JobRef) {
        if self.arrivals[queue].remove(&job).is_none() {
            self.journal.iter_mut().for_each(|journal| journal.push((class, job)));
            self.edit(class, |class| Arc::make_mut(&mut class.line).remove(job));
        }
    }

    /// A job's rank, once it has been scored.
    pub(crate) fn find(&self, class: ClassId, job: JobRef) -> Option<Rank> {
        self.classes.get(&class)?.line.get(job).map(Entry::rank)
    }

    pub(crate) fn set_status(&mut self, class: ClassId, status: Status) {
        self.edit(class, |class| class.status = status);
    }

    pub(crate) fn set_vetoed(&mut self, class: ClassId, hosts: BTreeSet<HostId>) {
        if let Some(class) = self.classes.get_mut(&class) {
            class.vetoed = hosts;
        }
    }

    pub(crate) fn set_possible(&mut self, class: ClassId, revision: u64) {
        if let Some(class) = self.classes.get_mut(&class) {
            class.possible_on = Some(revision);
        }
    }

    pub(crate) fn retry_at_next_tick(&mut self, class: ClassId) {
        self.retry_on_tick.insert(class);
    }

    pub(crate) fn retry_at_next_release(&mut self, class: ClassId) {
        self.retry_on_release.insert(class);
    }

    fn retry(&mut self, classes: impl IntoIterator<Item = ClassId>) {
        classes.into_iter().for_each(|class| self.set_status(class, Status::Untried));
    }

    pub(crate) fn retry_volatile(&mut self) {
        let classes = std::mem::take(&mut self.retry_on_tick);
        self.retry(classes);
    }

    pub(crate) fn retry_far_sighted(&mut self) {
        let classes = std::mem::take(&mut self.retry_on_release);
        self.retry(classes);
    }

    pub(crate) fn retry_limited(&mut self) {
        self.retry(self.filing.limited());
    }

    /// Notes that a job of this class no longer counts towards its limits.
    pub(crate) fn release(&mut self, demand: &ResolvedRequest) {
        self.filing.release(Holder::User(demand.request.owner.name.clone()));
        demand.quota.meters.iter().for_each(|meter| self.filing.release(Holder::Meter(*meter)));
    }

    /// Lets one class through each barrier that has been loosened, if that has so much `left`.
    pub(crate) fn admit(&mut self, left: impl Fn(&LimitKey) -> u64) {
        while let Some(barrier) = self.filing.next_loosened() {
            if let Some(class) = self.filing.first_within(&barrier, left(&barrier)) {
                self.set_status(class, Status::Admitted(barrier));
            }
        }
    }

    pub(crate) fn has_news(&self) -> bool {
        self.filing.has_news() || self.arrivals.iter().any(|arrivals| !arrivals.is_empty())
    }

    /// Whether a job of a queue waits for room.
    pub(crate) fn lacks_room(&self, queue: QueueId) -> bool {
        self.filing.lacks_room(queue)
    }

    /// The lanes of a queue that may have a class worth trying.
    pub(crate) fn lanes(&self, queue: QueueId, look: &RetryScope) -> Vec<Name> {
        self.filing.lanes(queue, look)
    }

    /// The next class to try in a lane: an untried one, or one that had no room, is worth a `look`,
    /// and comes after those that this pass has been through.
    pub(crate) fn next_in_lane(
        &self,
        queue: QueueId,
        lane: &str,
        look: &RetryScope,
        after: Option<Rank>,
    ) -> Option<(Rank, ClassId)> {
        self.filing.next_in_lane(queue, lane, look, after)
    }

    /// The lines of a queue that have jobs.
    pub(crate) fn lines(
        &self,
        queue: QueueId,
    ) -> impl Iterator<Item = (&Arc<ResolvedRequest>, &Arc<ClassQueue>)> {
        let own = self.classes.values().filter(move |class| class.demand.queue == Some(queue));
        own.filter(|class| !class.line.is_empty()).map(|class| (&class.demand, &class.line))
    }

    /// Starts to keep a journal afresh, or stops.
    pub(crate) fn keep_journal(&mut self, keeps: bool) {
        self.journal = keeps.then(Vec::new);
    }

    /// Swaps in the re-scored lines of some queues. Jobs that joined those queues since the journal
    /// was opened arrive again, to be scored alike. Gives back the old lines.
    pub(crate) fn swap_lines(
        &mut self,
        queues: &[QueueId],
        mut lines: BTreeMap<ClassId, Arc<ClassQueue>>,
    ) -> Vec<Arc<ClassQueue>> {
        let mut touched = Vec::new();
        for (id, job) in self.journal.take().unwrap_or_default() {
            let Some(class) = self.classes.get(&id) else { continue };
            let queue = class.demand.queue.filter(|queue| queues.contains(queue));
            touched.extend(queue.map(|queue| (queue, id, job, class.line.get(job).cloned())));
        }
        // A job may have changed class, so every line loses its stale jobs before any is filed.
        for (queue, id, job, entry) in touched {
            match lines.get_mut(&id) {
                Some(line) => Arc::make_mut(line).remove(job),
                None => _ = self.edit(id, |class| Arc::make_mut(&mut class.line).remove(job)),
            }
            entry.into_iter().for_each(|entry| self.arrive(queue, id, entry));
        }
        let swap = |(id, line)| self.edit(id, |class| std::mem::replace(&mut class.line, line));
        lines.into_iter().filter_map(swap).collect()
    }

    pub(crate) fn dump(&self, dump: &mut IndexDump) {
        let filed = self.filing.filed();
        dump.add("filed classes".into(), filed.len());
        for (id, class) in &self.classes {
            let name = format!("class {:?}", class.demand.request);
            let jobs: Vec<_> = class.line.entries().map(|entry| entry.job).collect();
            dump.add(format!("{name}: members, eligible jobs"), (class.members, jobs));
            // Ranks come from scores, which differ between engines. So the dump has only whether
            // the class is filed under the best rank of its jobs, where a pass looks for it.
            let best = class.line.entries().map(Entry::rank).min();
            let is_filed = best.is_some_and(|rank| filed.contains(&(rank, *id)));
            dump.add(format!("{name}: is filed under its best rank"), is_filed);
        }
    }
}
