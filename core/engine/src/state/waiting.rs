//! The jobs that are free to start, in order.
//!
//! Equal requests form a *class*, and only a class's first job is ever tried. A user's classes in a
//! queue form a *lane*, in which they are filed by what came of the last try. A pass therefore looks
//! at the classes that something has happened to, and not at the jobs.

use std::{
    collections::{BTreeMap, BTreeSet},
    ops::Bound,
    sync::Arc,
};

use capstan_model::{JobRef, Name, Request};

use super::{ClassId, Demand, Entry, HostId, Line, QueueId, Rank};

/// What came of the last try of a class.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Status {
    /// It started, or something has changed since.
    Untried,
    /// It did not fit, and cannot until a host gains room.
    NoRoom,
    /// Its user or queue may start no more.
    Limited,
}

pub(crate) struct Class {
    pub(crate) demand: Arc<Demand>,
    /// A refresh of the scores shares this, so it is copied if it changes while one is under way.
    line: Arc<Line>,
    pub(crate) status: Status,
    /// Its jobs in any state.
    members: u64,
    /// The hosts that the policy vetoed at the last try.
    pub(crate) vetoed: BTreeSet<HostId>,
}

impl Class {
    pub(crate) fn first(&self) -> Option<Rank> {
        self.line.first()
    }

    pub(crate) fn after(&self, rank: Rank) -> Option<Rank> {
        self.line.after(rank)
    }
}

/// The first job of each class that has one, for each [`Status`].
#[derive(Default)]
struct Lane([BTreeMap<Rank, ClassId>; 3]);

#[derive(Default)]
struct Backlog {
    lanes: BTreeMap<Name, Lane>,
    /// The users whose lanes have an untried class.
    untried: BTreeSet<Name>,
    /// Jobs that have yet to be scored, and so are in no line.
    arrivals: BTreeMap<JobRef, (ClassId, Entry)>,
}

#[derive(Default)]
pub(crate) struct Waiting {
    classes: BTreeMap<ClassId, Class>,
    by_request: BTreeMap<Arc<Request>, ClassId>,
    last_class: ClassId,
    /// Classes that may have no members.
    idle: Vec<ClassId>,
    backlogs: Vec<Backlog>,
    /// Classes that could come to fit with no job ending.
    volatile: BTreeSet<ClassId>,
    /// Classes that could gain from a job's end on any host, even one that stays full.
    far_sighted: BTreeSet<ClassId>,
    /// While a refresh is under way, the jobs that have joined or left a line since it began.
    journal: Option<BTreeSet<(ClassId, JobRef)>>,
}

impl Waiting {
    pub(crate) fn new(queues: usize) -> Self {
        Self { backlogs: (0..queues).map(|_| Backlog::default()).collect(), ..Self::default() }
    }

    /// The demand of the request's class. `resolve` makes it if the class is new.
    pub(crate) fn demand(
        &mut self,
        request: &Arc<Request>,
        resolve: impl FnOnce(ClassId) -> Demand,
    ) -> Arc<Demand> {
        if let Some(id) = self.by_request.get(request) {
            return self.classes[id].demand.clone();
        }
        self.last_class += 1;
        let demand = Arc::new(resolve(self.last_class));
        let (line, status, vetoed) = (Arc::default(), Status::Untried, BTreeSet::new());
        self.classes.insert(
            demand.class,
            Class { demand: demand.clone(), line, status, members: 0, vetoed },
        );
        self.by_request.insert(request.clone(), demand.class);
        self.idle.push(demand.class);
        demand
    }

    pub(crate) fn class(&self, id: ClassId) -> Option<&Class> {
        self.classes.get(&id)
    }

    pub(crate) fn count_member(&mut self, id: ClassId, is_in: bool) {
        let Some(class) = self.classes.get_mut(&id) else { return };
        if is_in {
            class.members += 1
        } else {
            class.members -= 1
        }
        self.idle.extend((class.members == 0).then_some(id));
    }

    pub(crate) fn sweep(&mut self) {
        for id in std::mem::take(&mut self.idle) {
            if let Some(class) = self.classes.get(&id).filter(|class| class.members == 0) {
                self.by_request.remove(&class.demand.request);
                self.classes.remove(&id);
            }
        }
    }

    /// The only way to change a class's line or status; it keeps the class filed in its lane.
    fn edit<T>(&mut self, id: ClassId, change: impl FnOnce(&mut Class) -> T) -> Option<T> {
        let class = self.classes.get_mut(&id)?;
        let backlog = &mut self.backlogs[class.demand.queue?];
        let user = class.demand.request.owner.name.clone();
        let Lane(filed) = backlog.lanes.entry(user.clone()).or_default();
        class.first().and_then(|first| filed[class.status as usize].remove(&first));
        let result = change(class);
        match class.first() {
            Some(first) => _ = filed[class.status as usize].insert(first, id),
            None => class.status = Status::Untried,
        }
        if !filed[Status::Untried as usize].is_empty() {
            backlog.untried.insert(user);
        } else {
            backlog.untried.remove(&user);
            if filed.iter().all(BTreeMap::is_empty) {
                backlog.lanes.remove(&user);
            }
        }
        Some(result)
    }

    pub(crate) fn arrive(&mut self, queue: QueueId, class: ClassId, entry: Entry) {
        self.backlogs[queue].arrivals.insert(entry.job, (class, entry));
    }

    pub(crate) fn take_arrivals(&mut self, queue: QueueId) -> BTreeMap<JobRef, (ClassId, Entry)> {
        std::mem::take(&mut self.backlogs[queue].arrivals)
    }

    /// Puts an arrival in its line.
    pub(crate) fn line_up(&mut self, class: ClassId, entry: Entry) {
        self.journal.iter_mut().for_each(|journal| _ = journal.insert((class, entry.job)));
        self.edit(class, |class| Arc::make_mut(&mut class.line).insert(entry));
    }

    pub(crate) fn leave(&mut self, queue: QueueId, class: ClassId, job: JobRef) {
        if self.backlogs[queue].arrivals.remove(&job).is_none() {
            self.journal.iter_mut().for_each(|journal| _ = journal.insert((class, job)));
            self.edit(class, |class| Arc::make_mut(&mut class.line).remove(job));
        }
    }

    /// A job's rank, once it has been scored.
    pub(crate) fn find(&self, class: ClassId, job: JobRef) -> Option<Rank> {
        self.classes.get(&class)?.line.get(job).map(Entry::rank)
    }

    pub(crate) fn set_status(&mut self, class: ClassId, status: Status) {
        if self.classes.get(&class).is_some_and(|class| class.status != status) {
            self.edit(class, |class| class.status = status);
        }
    }

    pub(crate) fn set_vetoed(&mut self, class: ClassId, hosts: BTreeSet<HostId>) {
        self.classes
            .get_mut(&class)
            .into_iter()
            .zip([hosts])
            .for_each(|(class, hosts)| class.vetoed = hosts);
    }

    pub(crate) fn retry_at_next_tick(&mut self, class: ClassId) {
        self.volatile.insert(class);
    }

    pub(crate) fn retry_at_next_release(&mut self, class: ClassId) {
        self.far_sighted.insert(class);
    }

    pub(crate) fn retry(&mut self, classes: impl IntoIterator<Item = ClassId>) {
        classes.into_iter().for_each(|class| self.set_status(class, Status::Untried));
    }

    pub(crate) fn retry_volatile(&mut self) {
        let classes = std::mem::take(&mut self.volatile);
        self.retry(classes);
    }

    pub(crate) fn retry_far_sighted(&mut self) {
        let classes = std::mem::take(&mut self.far_sighted);
        self.retry(classes);
    }

    /// Has the limited classes of one user, or of all, tried again.
    pub(crate) fn retry_limited(&mut self, user: Option<&Name>) {
        let users = user.map_or((Bound::Unbounded, Bound::Unbounded), |user| {
            (Bound::Included(user), Bound::Included(user))
        });
        let lanes = self.backlogs.iter().flat_map(|backlog| backlog.lanes.range::<Name, _>(users));
        let limited =
            lanes.flat_map(|(_, lane)| lane.0[Status::Limited as usize].values().copied());
        self.retry(limited.collect::<Vec<_>>());
    }

    pub(crate) fn has_news(&self) -> bool {
        self.backlogs
            .iter()
            .any(|backlog| !backlog.untried.is_empty() || !backlog.arrivals.is_empty())
    }

    /// Whether a job of a queue waits for room.
    pub(crate) fn lacks_room(&self, queue: QueueId) -> bool {
        self.backlogs[queue].lanes.values().any(|lane| !lane.0[Status::NoRoom as usize].is_empty())
    }

    /// The users who have a class worth trying in a queue.
    pub(crate) fn users(&self, queue: QueueId, has_room: bool) -> Vec<Name> {
        let backlog = &self.backlogs[queue];
        if has_room {
            backlog.lanes.keys().cloned().collect()
        } else {
            backlog.untried.iter().cloned().collect()
        }
    }

    /// The next class to try in a lane: an untried one or, if hosts have gained room, one that had
    /// none and comes after those that this pass has been through.
    pub(crate) fn next_in_lane(
        &self,
        queue: QueueId,
        user: &str,
        has_room: bool,
        after: Option<Rank>,
    ) -> Option<(Rank, ClassId)> {
        let Lane(filed) = self.backlogs[queue].lanes.get(user)?;
        let later = (after.map_or(Bound::Unbounded, Bound::Excluded), Bound::Unbounded);
        let cramped = filed[Status::NoRoom as usize].range(later).next().filter(|_| has_room);
        let untried = filed[Status::Untried as usize].first_key_value();
        untried.into_iter().chain(cramped).min().map(|(rank, class)| (*rank, *class))
    }

    /// The lines of a queue that have jobs.
    pub(crate) fn lines(&self, queue: QueueId) -> Vec<(ClassId, Arc<Line>)> {
        let filed = self.backlogs[queue].lanes.values().flat_map(|lane| &lane.0);
        filed.flat_map(BTreeMap::values).map(|id| (*id, self.classes[id].line.clone())).collect()
    }

    pub(crate) fn open_journal(&mut self) {
        self.journal = Some(BTreeSet::new());
    }

    /// Swaps in the re-scored lines of some queues. Jobs that joined those queues since the journal
    /// was opened arrive again, to be scored alike. Gives back the old lines.
    pub(crate) fn swap_lines(
        &mut self,
        queues: &[QueueId],
        lines: Vec<(ClassId, Line)>,
    ) -> Vec<Arc<Line>> {
        let mut touched = Vec::new();
        for (id, job) in self.journal.take().unwrap_or_default() {
            let Some(class) = self.classes.get(&id) else { continue };
            let queue = class.demand.queue.filter(|queue| queues.contains(queue));
            touched.extend(queue.map(|queue| (queue, id, job, class.line.get(job).cloned())));
        }
        // A job may have changed class, so every line loses its stale jobs before any is filed.
        let mut lines: BTreeMap<_, _> = lines.into_iter().collect();
        for (queue, id, job, entry) in touched {
            match lines.get_mut(&id) {
                Some(line) => line.remove(job),
                None => _ = self.edit(id, |class| Arc::make_mut(&mut class.line).remove(job)),
            }
            entry.into_iter().for_each(|entry| self.arrive(queue, id, entry));
        }
        let swap =
            |(id, line)| self.edit(id, |class| std::mem::replace(&mut class.line, Arc::new(line)));
        lines.into_iter().filter_map(swap).collect()
    }
}
