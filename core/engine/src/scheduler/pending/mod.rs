//! The eligible jobs, in order.
//!
//! Jobs with equal requests form a *class*, and only a class's first job is ever tried. The cost
//! of a pass therefore follows the number of classes that it tries, and not the number of jobs.

mod class_queue;
mod index;
mod reconfigure;

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use capstan_model::{JobRef, Name};

pub(crate) use class_queue::{ClassQueue, Rank};
pub(super) use class_queue::{NewJob, PendingJob};
pub(super) use index::{ClassStatus, SubQueueKey};
use index::{PendingIndex, WaitList};

use super::{
    candidate::Candidate,
    offer::Offer,
    preempt,
    standing::{QueueStanding, ShareKey, Standing},
    summary::RequestSummary,
};
use crate::{
    cluster::{
        ActiveJob, Cluster, ResolvedRequest,
        limits::{self, BlockingLimit},
    },
    dump::IndexDump,
    ids::{ClassId, HostId, PerQueue, QueueId},
    policy::Policies,
};

/// What the scheduler keeps for a class, from its first eligible job until the cluster drops it.
struct PendingClass {
    request: Arc<ResolvedRequest>,
    summary: RequestSummary,
    /// The class's scored jobs. A refresh shares this, so what changes meanwhile is copied on write.
    jobs: Arc<ClassQueue>,
    status: ClassStatus,
    /// The hosts that the host-order policy vetoed at the last try.
    vetoed: BTreeSet<HostId>,
}

/// The ways in which every job's place in the order may have changed.
#[derive(Default)]
pub(super) struct Reordering {
    pub(super) has_new_scores: bool,
    /// The queues whose users have new places.
    new_factors: Vec<QueueId>,
}

impl Reordering {
    pub(super) fn is_any(&self) -> bool {
        self.has_new_scores || !self.new_factors.is_empty()
    }

    pub(super) fn includes(&self, queue: QueueId) -> bool {
        self.has_new_scores || self.new_factors.contains(&queue)
    }
}

/// Puts the queues of each tier in groups. Scores of different priority policies cannot be compared,
/// and a queue with a `fairshare:` list has an order of its own.
fn queue_standings(cluster: &Cluster, policies: &Policies) -> PerQueue<QueueStanding> {
    let share_one_order = |a: QueueId, b: QueueId| {
        cluster.queue(a).config.priority == cluster.queue(b).config.priority
            && !cluster.queue(a).has_shares()
            && !cluster.queue(b).has_shares()
            && policies.priority_identity(a) == policies.priority_identity(b)
    };
    let standing = |id| {
        let group = cluster.queues().ids().find(|other| share_one_order(*other, id)).unwrap_or(id);
        QueueStanding { id, tier: cluster.queue(id).config.priority, group }
    };
    cluster.queues().ids().map(standing).collect()
}

pub(crate) struct PendingJobs {
    queues: PerQueue<QueueStanding>,
    classes: BTreeMap<ClassId, Box<PendingClass>>,
    index: PendingIndex,
    /// The jobs that have yet to be scored, and so are not in their classes' order.
    unscored: PerQueue<BTreeMap<JobRef, NewJob>>,
    /// The blocked classes that could come to fit with no job ending, such as by a fall in load.
    retry_on_tick: BTreeSet<ClassId>,
    /// The blocked classes that could gain from a job's end on any host, even a host that stays full.
    retry_on_release: BTreeSet<ClassId>,
    /// While a refresh is under way, the jobs that have joined or left a class since it began.
    journal: Option<Vec<(ClassId, JobRef)>>,
    /// Whether blocked jobs have changed places since the last pass. No job fits any better for
    /// that, but a reservation may now belong to another job.
    is_reordered: bool,
    reordering: Reordering,
    /// The jobs that `ctop` or `cbot` has moved. They are scored under another class's request.
    moved: BTreeSet<(ClassId, JobRef)>,
    /// Whether a job that may have a trial run has come since the last pass.
    has_new_triable: bool,
}

impl PendingJobs {
    pub(super) fn new(cluster: &Cluster, policies: &Policies) -> Self {
        let queues = cluster.queues();
        Self {
            queues: queue_standings(cluster, policies),
            classes: BTreeMap::new(),
            index: PendingIndex::new(queues),
            unscored: queues.defaults(),
            retry_on_tick: BTreeSet::new(),
            retry_on_release: BTreeSet::new(),
            journal: None,
            is_reordered: false,
            reordering: Reordering::default(),
            moved: BTreeSet::new(),
            has_new_triable: false,
        }
    }

    pub(super) fn queue_standing(&self, queue: QueueId) -> QueueStanding {
        self.queues[queue]
    }

    fn standing(&self, request: &ResolvedRequest, rank: Rank) -> Option<Standing> {
        let queue = request.queue?;
        let share = self.index.share_of(queue, &request.sub_queue);
        Some(Standing { queue: self.queues[queue], turn: (share, rank) })
    }

    /// The request and the standing of a job that has been scored in this class.
    pub(crate) fn standing_of(
        &self,
        class: ClassId,
        job: JobRef,
    ) -> Option<(&Arc<ResolvedRequest>, Standing)> {
        let class = self.classes.get(&class)?;
        Some((&class.request, self.standing(&class.request, class.jobs.get(job)?.rank())?))
    }

    /// The rank of a class's first job.
    pub(crate) fn first_of(&self, class: ClassId) -> Option<Rank> {
        self.classes.get(&class)?.jobs.first()
    }

    /// Whether a class's hosts can change with no job ending and no host changing its state.
    pub(super) fn depends_on_the_moment(
        &self,
        cluster: &Cluster,
        request: &ResolvedRequest,
    ) -> bool {
        self.vetoed(request.class).is_some_and(|hosts| !hosts.is_empty())
            || cluster.queue_of(request).is_some_and(|queue| !queue.config.thresholds.is_empty())
            || request.selects_by_state(cluster.config())
    }

    /// The classes of a queue that have scored jobs.
    pub(crate) fn class_queues(
        &self,
        queue: QueueId,
    ) -> impl Iterator<Item = (&Arc<ResolvedRequest>, &Arc<ClassQueue>)> {
        let own = self.classes.values().filter(move |class| class.request.queue == Some(queue));
        own.filter(|class| !class.jobs.is_empty()).map(|class| (&class.request, &class.jobs))
    }

    /// A job's rank, once it has been scored.
    pub(crate) fn rank_of(&self, class: ClassId, job: JobRef) -> Option<Rank> {
        self.classes.get(&class)?.jobs.get(job).map(PendingJob::rank)
    }

    /// The hosts that the host-order policy vetoed at a class's last try.
    pub(crate) fn vetoed(&self, class: ClassId) -> Option<&BTreeSet<HostId>> {
        Some(&self.classes.get(&class)?.vetoed)
    }

    pub(crate) fn is_vetoed(&self, class: ClassId, host: HostId) -> bool {
        self.vetoed(class).is_some_and(|hosts| hosts.contains(&host))
    }

    /// The first job of a class, if the class has any.
    pub(super) fn candidate(&self, class: ClassId) -> Option<Candidate> {
        self.candidate_at(class, self.first_of(class)?)
    }

    /// The job of this rank in a class.
    pub(super) fn candidate_at(&self, class: ClassId, rank: Rank) -> Option<Candidate> {
        let class = self.classes.get(&class)?;
        Some(Candidate {
            job: rank.job,
            standing: self.standing(&class.request, rank)?,
            queue: class.request.queue?,
            request: class.request.clone(),
            summary: class.summary,
            was_blocked: class.status == ClassStatus::BlockedOnResources,
        })
    }

    /// The job that follows the job of this rank in its class.
    pub(super) fn next_in_class(&self, class: ClassId, rank: Rank) -> Option<Rank> {
        self.classes.get(&class)?.jobs.after(rank)
    }

    pub(super) fn sub_queue_count(&self, queue: QueueId) -> usize {
        self.index.sub_queue_count(queue)
    }

    pub(super) fn sub_queues_with_untried(&self, queue: QueueId) -> &BTreeSet<Name> {
        self.index.sub_queues_with_untried(queue)
    }

    /// The sub-queue that follows another in the order of their turns, or with `None` the first.
    pub(super) fn sub_queue_after(
        &self,
        queue: QueueId,
        after: Option<&SubQueueKey>,
    ) -> Option<&SubQueueKey> {
        self.index.sub_queue_after(queue, after)
    }

    pub(super) fn share_of(&self, queue: QueueId, sub_queue: &str) -> ShareKey {
        self.index.share_of(queue, sub_queue)
    }

    pub(super) fn set_shares(&mut self, queue: QueueId, shares: BTreeMap<Name, ShareKey>) {
        self.index.set_shares(queue, shares);
        self.reordering.new_factors.push(queue);
    }

    pub(super) fn count_start(&mut self, queue: QueueId, sub_queue: &Name) {
        self.index.count_start(queue, sub_queue);
    }

    /// The class of a sub-queue whose first job follows this rank, unless it waits for a limit.
    pub(super) fn class_after(
        &self,
        queue: QueueId,
        sub_queue: &str,
        after: Option<Rank>,
    ) -> Option<(Rank, ClassId)> {
        self.index.class_after(queue, sub_queue, after)
    }

    /// The first class of a sub-queue after a rank that is blocked on resources, and whose summary
    /// passes a test.
    pub(super) fn blocked_after(
        &self,
        queue: QueueId,
        sub_queue: &str,
        after: Option<Rank>,
        passes: impl Fn(&RequestSummary) -> bool + Copy,
    ) -> Option<(Rank, ClassId)> {
        self.index.blocked_after(queue, sub_queue, after, passes)
    }

    /// The rank of the first job of a class that may have a trial run.
    pub(super) fn first_triable(&self, class: ClassId) -> Option<Rank> {
        self.classes.get(&class)?.jobs.first_triable()
    }

    /// The next class to try in a sub-queue. That is an untried class, or a blocked one that the
    /// offer may suit and that ranks after `tried_up_to`, whichever ranks better.
    pub(super) fn next_class(
        &self,
        queue: QueueId,
        sub_queue: &str,
        offer: Option<&Offer>,
        tried_up_to: Option<Rank>,
    ) -> Option<(Rank, ClassId)> {
        self.index.next_class(queue, sub_queue, offer, tried_up_to)
    }

    /// Whether any job is unscored, any class is untried, or any limit has eased.
    pub(super) fn has_work(&self) -> bool {
        self.index.has_work() || self.unscored.values().any(|jobs| !jobs.is_empty())
    }

    pub(super) fn has_blocked_on_resources(&self, queue: QueueId) -> bool {
        self.index.has_blocked_on_resources(queue)
    }

    pub(super) fn is_reordered(&self) -> bool {
        self.is_reordered
    }

    pub(super) fn has_new_triable(&self) -> bool {
        self.has_new_triable
    }

    pub(super) fn take_reordering(&mut self) -> Reordering {
        std::mem::take(&mut self.reordering)
    }

    pub(super) fn end_pass(&mut self) {
        self.is_reordered = false;
        self.has_new_triable = false;
    }

    /// Adds a job that has become eligible, in each of its queues. It takes its place in their orders
    /// once it is scored.
    pub(super) fn add(&mut self, cluster: &Cluster, active: ActiveJob<'_>) {
        for request in active.requests().filter(|request| request.is_schedulable()) {
            let Some(queue) = request.queue else { continue };
            let class = self.classes.entry(request.class).or_insert_with(|| {
                Box::new(PendingClass {
                    request: request.clone(),
                    summary: RequestSummary::of(request, preempt::can_preempt(cluster, request)),
                    jobs: Arc::default(),
                    status: ClassStatus::Untried,
                    vetoed: BTreeSet::new(),
                })
            });
            // A reconfig may add a job for the sake of one queue, while it still waits in another.
            if !active.other_queues.is_empty() && class.jobs.get(active.job.reference).is_some() {
                continue;
            }
            let pending = PendingJob::unscored(cluster, active.job, request);
            if pending.is_moved() {
                self.moved.insert((request.class, pending.job));
            }
            self.has_new_triable |= pending.is_triable;
            self.unscored[queue].insert(pending.job, NewJob { request: request.clone(), pending });
        }
    }

    pub(super) fn remove(&mut self, class: ClassId, job: JobRef) {
        let Some(queue) = self.classes.get(&class).and_then(|class| class.request.queue) else {
            return;
        };
        self.moved.remove(&(class, job));
        if self.unscored[queue].remove(&job).is_none() {
            self.note_in_journal(class, job);
            self.edit(class, |class| Arc::make_mut(&mut class.jobs).remove(job));
        }
    }

    /// Forgets a class that has no jobs in any state.
    pub(super) fn drop_class(&mut self, class: ClassId) {
        self.classes.remove(&class);
    }

    pub(super) fn take_unscored(&mut self, queue: QueueId) -> Vec<NewJob> {
        std::mem::take(&mut self.unscored[queue]).into_values().collect()
    }

    pub(super) fn insert_scored(&mut self, NewJob { request, pending }: NewJob) {
        let class = request.class;
        self.note_in_journal(class, pending.job);
        self.edit(class, |class| Arc::make_mut(&mut class.jobs).insert(pending));
    }

    /// Changes a class's jobs or status, and keeps its entry in the index right. Nothing else may
    /// change either.
    fn edit<T>(&mut self, id: ClassId, change: impl FnOnce(&mut PendingClass) -> T) -> Option<T> {
        let class = self.classes.get_mut(&id)?;
        let old_first = class.jobs.first();
        let old_status = class.status.clone();
        if let ClassStatus::Admitted(list) = &old_status {
            // The class has had its chance, so the next class on its wait list may be admitted.
            self.index.loosen(list.clone());
            class.status = ClassStatus::Untried;
        }
        let result = change(class);
        let first = class.jobs.first();
        let has_triable = class.jobs.first_triable().is_some();
        let had_triable = std::mem::replace(&mut class.summary.has_triable, has_triable);
        if first == old_first && class.status == old_status && has_triable == had_triable {
            return Some(result);
        }
        if old_status == ClassStatus::BlockedOnResources && first != old_first {
            self.is_reordered = true;
        }
        if let Some(rank) = old_first {
            self.index.remove(&class.request, rank, &old_status);
        }
        match first {
            Some(rank) => self.index.add(&class.request, &class.summary, rank, &class.status),
            None => class.status = ClassStatus::Untried,
        }
        Some(result)
    }

    pub(super) fn set_status(&mut self, class: ClassId, status: ClassStatus) {
        self.edit(class, |class| class.status = status);
    }

    /// Has a class tried again if it lacked resources.
    pub(super) fn wake(&mut self, class: ClassId) {
        if self
            .classes
            .get(&class)
            .is_some_and(|class| class.status == ClassStatus::BlockedOnResources)
        {
            self.set_status(class, ClassStatus::Untried);
        }
    }

    pub(super) fn set_vetoed(&mut self, class: ClassId, hosts: BTreeSet<HostId>) {
        if let Some(class) = self.classes.get_mut(&class) {
            class.vetoed = hosts;
        }
    }

    pub(super) fn add_vetoed(&mut self, class: ClassId, hosts: BTreeSet<HostId>) {
        if let Some(class) = self.classes.get_mut(&class) {
            class.vetoed.extend(hosts);
        }
    }

    pub(super) fn block_on_limit(&mut self, candidate: &Candidate, limit: BlockingLimit) {
        let sub_queue = candidate.request.sub_queue.clone();
        let list = WaitList { limit: limit.key, queue: candidate.queue, sub_queue };
        let status = ClassStatus::BlockedOnLimit { list, needed: limit.needed };
        self.set_status(candidate.request.class, status);
    }

    /// Notes that a job with this request no longer counts against its limits.
    pub(super) fn loosen_limits(&mut self, request: &ResolvedRequest) {
        for holder in limits::holders_of(request) {
            self.index.loosen_all_of(holder);
        }
    }

    /// Admits, from each loosened wait list, the first class that the list's limit now allows.
    pub(super) fn admit_within_limits(&mut self, cluster: &Cluster) {
        while let Some(list) = self.index.pop_loosened() {
            if let Some(class) = self.index.first_within(&list, list.limit.remaining(cluster)) {
                self.set_status(class, ClassStatus::Admitted(list));
            }
        }
    }

    pub(super) fn retry_at_next_tick(&mut self, class: ClassId) {
        self.retry_on_tick.insert(class);
    }

    pub(super) fn retry_at_next_release(&mut self, class: ClassId) {
        self.retry_on_release.insert(class);
    }

    /// Marks as untried the classes that were waiting for a tick.
    pub(super) fn retry_on_tick(&mut self) {
        for class in std::mem::take(&mut self.retry_on_tick) {
            self.set_status(class, ClassStatus::Untried);
        }
    }

    /// Marks as untried the classes that were waiting for any job's end.
    pub(super) fn retry_on_release(&mut self) {
        for class in std::mem::take(&mut self.retry_on_release) {
            self.set_status(class, ClassStatus::Untried);
        }
    }

    pub(super) fn retry_blocked_on_limits(&mut self) {
        for class in self.index.blocked_on_limits() {
            self.set_status(class, ClassStatus::Untried);
        }
    }

    /// Starts an empty journal, for a refresh that has just begun.
    pub(super) fn open_journal(&mut self) {
        self.journal = Some(Vec::new());
    }

    pub(super) fn close_journal(&mut self) {
        self.journal = None;
    }

    fn note_in_journal(&mut self, class: ClassId, job: JobRef) {
        if let Some(journal) = &mut self.journal {
            journal.push((class, job));
        }
    }

    /// Swaps in the rescored classes of some queues, and returns the old ones.
    ///
    /// The journal has the jobs that changed during the refresh. Each is taken out of the new order,
    /// and if it is still eligible, it is scored again against the new generation.
    pub(super) fn install_rescored(
        &mut self,
        queues: &[QueueId],
        mut rescored: BTreeMap<ClassId, Arc<ClassQueue>>,
    ) -> Vec<Arc<ClassQueue>> {
        let mut changed = Vec::new();
        for (id, job) in self.journal.take().unwrap_or_default() {
            let Some(class) = self.classes.get(&id) else { continue };
            if let Some(queue) = class.request.queue
                && queues.contains(&queue)
            {
                changed.push((queue, id, job, class.jobs.get(job).cloned()));
            }
        }
        // A job may have changed class, so every class loses its stale jobs before any is indexed.
        for (queue, class, job, still_pending) in changed {
            if let Some(jobs) = rescored.get_mut(&class) {
                Arc::make_mut(jobs).remove(job);
            } else {
                self.edit(class, |class| Arc::make_mut(&mut class.jobs).remove(job));
            }
            if let Some(pending) = still_pending {
                let request = self.classes[&class].request.clone();
                self.unscored[queue].insert(job, NewJob { request, pending });
            }
        }
        let mut old = Vec::new();
        for (class, jobs) in rescored {
            old.extend(self.edit(class, |class| std::mem::replace(&mut class.jobs, jobs)));
        }
        self.is_reordered = true;
        self.reordering.has_new_scores = true;
        old
    }

    pub(super) fn dump(&self, dump: &mut IndexDump) {
        let indexed = self.index.entries();
        dump.add("indexed classes".into(), indexed.len());
        for (id, class) in &self.classes {
            let Some(best) = class.jobs.ranks().min() else { continue };
            let name = format!("class {:?}", class.request.asked);
            let jobs: Vec<_> = class.jobs.ranks().map(|rank| rank.job).collect();
            dump.add(format!("{name}: eligible jobs"), jobs);
            // Ranks come from scores, which differ between engines. So the dump has only whether
            // the class is indexed under the best rank of its jobs, where a pass looks for it.
            let is_indexed = indexed.contains(&(best, *id));
            dump.add(format!("{name}: is indexed under its best rank"), is_indexed);
        }
    }
}
