//! The engine's state, for listings.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use capstan_config::{HostConfig, QueueConfig};
use capstan_model::{Gpus, Hardware, Job, JobId, JobRef, JobState, Load, Name, Size, Timestamp};

use crate::{
    Engine, Reason, SlotCounts,
    state::{ActiveJob, Holding, Host, ResolvedRequest},
};

/// To say what each host lacks for a class costs a look at each. Past so many looks, a listing
/// says of the later classes only that they have no room.
const MAX_HOSTS_SEEN: usize = 50_000;

/// A job that has not ended, or a run of array elements that are alike.
#[derive(Debug, Clone)]
pub struct JobView {
    /// Its record.
    pub job: Job,
    /// Its state.
    pub state: JobState,
    /// Why it is not simply running.
    pub reason: Option<Arc<Reason>>,
    /// Its requirement together with its queue's, until it has ended.
    pub requirement: Option<Name>,
    /// Its run limit, or its queue's.
    pub run_limit: Option<Duration>,
    /// Whether it is waiting with nothing but room, limits or its turn in the way.
    pub is_eligible: bool,
    /// Whether no such job of its queue comes before it.
    pub is_first: bool,
    /// When room is booked for it, if any is.
    pub expected_start: Option<Timestamp>,
    /// Its memory and processor time at the last report.
    pub sampled: Option<(Size, Duration)>,
}

/// A queue.
#[derive(Debug, Clone)]
pub struct QueueView {
    /// Its name.
    pub name: Name,
    /// Its settings; `None` if it has been removed, and is listed for the jobs that it still has.
    pub config: Option<QueueConfig>,
    /// The comment with which it was closed.
    pub closed: Option<String>,
    /// The comment with which it was made inactive.
    pub inactive: Option<String>,
    /// Its jobs' slots.
    pub counts: SlotCounts,
    /// The slots that it keeps for a wide job.
    pub reserved: u64,
}

/// A user or a group in a queue's share tree.
#[derive(Debug, Clone)]
pub struct ShareView {
    /// Its name.
    pub name: Name,
    /// The row of its parent in its tree.
    pub parent: Option<usize>,
    /// What its policy says of it, where that was asked for.
    pub terms: Vec<crate::policy::Term>,
    /// Whether it is a user.
    pub is_user: bool,
    /// Its shares; `None` for a member of a joint share.
    pub shares: Option<u32>,
    /// What the policy makes of it.
    pub factor: f64,
    /// Its decayed usage.
    pub slot_seconds: f64,
    /// Its jobs' slots.
    pub counts: SlotCounts,
}

/// Whether a host takes jobs, and if not, why.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum HostStatus {
    /// It does.
    Ok,
    /// Its agent is not heard from.
    Unavailable,
    /// It was closed, or has left the configuration.
    Closed,
    /// An exclusive job has it.
    Exclusive,
    /// It has no free slot.
    Full,
    /// Its load is past one of its thresholds.
    Busy,
}

impl HostStatus {
    /// Every one.
    pub const ALL: [Self; 6] =
        [Self::Ok, Self::Unavailable, Self::Closed, Self::Exclusive, Self::Full, Self::Busy];

    /// The name in listings.
    pub fn name(self) -> &'static str {
        ["ok", "unavail", "closed_Adm", "closed_Excl", "closed_Full", "closed_Busy"][self as usize]
    }
}

/// A host.
#[derive(Debug, Clone)]
pub struct HostView {
    /// Its settings.
    pub config: HostConfig,
    /// Whether it has left the configuration, and is listed for the jobs that it still has.
    pub is_retired: bool,
    /// Whether it takes jobs.
    pub status: HostStatus,
    /// Why it was closed.
    pub comment: Option<String>,
    /// What its agent last said it has.
    pub hardware: Option<Hardware>,
    /// Its last reported load.
    pub load: Option<Load>,
    /// Its slots, if they are known.
    pub max_slots: Option<u32>,
    /// Its jobs' slots.
    pub counts: SlotCounts,
    /// Idle slots that are kept for a job.
    pub reserved: u64,
    /// Its memory, GPUs and site resources.
    pub resources: Vec<ResourceView>,
}

/// How much there is of a resource, and how much of that jobs have reserved. Memory is in MB.
#[derive(Debug, Clone, PartialEq)]
pub struct ResourceView {
    /// Its name.
    pub name: Name,
    /// All of it.
    pub total: f64,
    /// The part that is taken.
    pub used: f64,
}

fn site_resources(books: &crate::state::HostResources) -> impl Iterator<Item = ResourceView> {
    books.total.resources.iter().map(|(name, total)| ResourceView {
        name: name.clone(),
        total: *total as f64,
        used: books.held(Holding::Used).resource(name) as f64,
    })
}

impl Engine {
    /// The records of one submission's jobs that have not ended, or of all.
    pub fn live_jobs(&self, id: Option<JobId>) -> impl DoubleEndedIterator<Item = &Job> {
        self.live(id).map(|live| &live.job)
    }

    fn live(&self, id: Option<JobId>) -> impl DoubleEndedIterator<Item = &ActiveJob> {
        let (first, last) = id.map_or((JobId(0), JobId(u64::MAX)), |id| (id, id));
        self.jobs.range(*first.all().start()..=*last.all().end()).map(|(_, live)| live)
    }

    /// Those of them that are `wanted`: started ones by id, then waiting ones in their queues' order.
    pub fn jobs(
        &self,
        id: Option<JobId>,
        wanted: impl Fn(&Job) -> bool,
        now: Timestamp,
    ) -> Vec<JobView> {
        self.job_views(self.live(id).filter(|live| wanted(&live.job)).collect(), now)
    }

    /// As [`Self::jobs`], for several submissions. A reason that they share is worked out once.
    pub fn jobs_of(
        &self,
        ids: &BTreeSet<JobId>,
        wanted: impl Fn(&Job) -> bool,
        now: Timestamp,
    ) -> Vec<JobView> {
        let all = ids.iter().flat_map(|id| self.live(Some(*id)));
        self.job_views(all.filter(|live| wanted(&live.job)).collect(), now)
    }

    fn job_views(&self, mut found: Vec<&ActiveJob>, now: Timestamp) -> Vec<JobView> {
        found.sort_by_cached_key(|ActiveJob { job, demand, is_queued, .. }| {
            let rank = is_queued.then(|| self.waiting.find(demand.class, job.reference)).flatten();
            let tier = demand
                .queue
                .filter(|_| rank.is_some())
                .map(|queue| self.queues[queue].config.priority);
            (job.run().is_none(), Reverse(tier), rank)
        });
        let (mut reasons, mut requirements, mut firsts) =
            (BTreeMap::new(), BTreeMap::new(), BTreeMap::new());
        let first_of = |queue| self.waiting.lines(queue).filter_map(|(_, line)| line.first()).min();
        let mut hosts_seen = 0;
        let mut class_reason = |demand: &ResolvedRequest| {
            let names_hosts = hosts_seen < MAX_HOSTS_SEEN;
            let reason = self.class_reason(demand, names_hosts, now);
            if matches!(reason, Some(Reason::NoRoom { .. })) {
                hosts_seen += demand.hosts.ids().len();
            }
            reason.map(Arc::new)
        };
        let view = |live @ ActiveJob { job, demand, is_queued, .. }: &ActiveJob| JobView {
            job: job.clone(),
            state: if self.silent_host(job).is_some() { JobState::Unkwn } else { job.state() },
            reason: match is_queued {
                true => reasons.entry(demand.class).or_insert_with(|| class_reason(demand)).clone(),
                false => self.own_reason(live, now).map(Arc::new),
            },
            requirement: Some(Name::clone(
                requirements
                    .entry(demand.class)
                    .or_insert_with(|| demand.requirement.to_string().into()),
            )),
            run_limit: job.run().map_or(demand.run_limit, |run| run.limits.run),
            sampled: self.sampled(job),
            is_eligible: *is_queued,
            is_first: demand.queue.filter(|_| *is_queued).is_some_and(|queue| {
                firsts
                    .entry(queue)
                    .or_insert_with(|| first_of(queue))
                    .is_some_and(|rank| rank.job == job.reference)
            }),
            expected_start: self.plan.promised_start(job.reference, now),
        };
        found.into_iter().map(view).collect()
    }

    /// Whether a job that has yet to start depends on this submission.
    pub fn is_depended_on(&self, id: JobId) -> bool {
        self.gates.watches(id)
    }

    /// Raises each queue's longest wait by `most` jobs from `first` on. Gives the job that is next.
    pub fn longest_waits(
        &self,
        waits: &mut BTreeMap<Name, Duration>,
        first: JobRef,
        most: usize,
        now: Timestamp,
    ) -> Option<JobRef> {
        let mut jobs = self.jobs.range(first..);
        for (_, ActiveJob { job, .. }) in
            jobs.by_ref().take(most).filter(|(_, live)| live.is_queued)
        {
            let longest = waits.entry(job.request.queue.clone()).or_default();
            *longest = now.since(job.eligible_since).max(*longest);
        }
        jobs.next().map(|(job, _)| *job)
    }

    /// The queues, the highest priority first, and then removed ones that still have jobs.
    pub fn queues(&self) -> Vec<QueueView> {
        let view = |name: &Name| {
            let queue = self.known_queue(name).ok().map(|id| &self.queues[id]);
            let kept = queue
                .iter()
                .flat_map(|queue| &queue.reservation)
                .flat_map(|reservation| &reservation.held);
            QueueView {
                name: name.clone(),
                config: queue.map(|queue| queue.config.clone()),
                closed: queue.map_or(Some("removed from the configuration".into()), |queue| {
                    queue.closed.clone()
                }),
                inactive: queue.map_or(Some(String::new()), |queue| queue.inactive.clone()),
                counts: self.ledger.queue_counts(name),
                reserved: kept.map(|(_, amounts)| amounts.slots).sum(),
            }
        };
        let mut views: Vec<_> = self.queues.iter().map(|queue| view(&queue.config.name)).collect();
        views.sort_by_key(|view| Reverse(view.config.as_ref().map(|config| config.priority)));
        let removed =
            self.ledger.queue_names().filter(|name| self.config.queue(name).is_none()).map(view);
        views.extend(removed.filter(|view| view.counts != SlotCounts::default()));
        views
    }

    /// The hosts in the order of the configuration, and then removed ones that still have jobs.
    pub fn hosts(&self) -> Vec<HostView> {
        let listed = self
            .hosts
            .iter()
            .map(|(_, host)| host)
            .filter(|host| !host.is_retired || !host.jobs.is_empty());
        listed.map(|host| self.host_view(host)).collect()
    }

    /// The names of those removed ones.
    pub fn retired_hosts(&self) -> impl Iterator<Item = &Name> {
        let retired =
            self.hosts.iter().filter(|(_, host)| host.is_retired && !host.jobs.is_empty());
        retired.map(|(_, host)| host.name())
    }

    /// The cluster-wide resources.
    pub fn pools(&self) -> Vec<ResourceView> {
        site_resources(&self.hosts.pool).collect()
    }

    /// The supervisor of a host that is up.
    pub fn supervisor(&self, host: &str) -> Option<u64> {
        self.hosts.named(host).filter(|host| host.is_up())?.link.supervisor
    }

    /// The settings and number of GPUs of a host that is configured, or kept for its running jobs.
    pub fn host(&self, name: &str) -> Option<(&HostConfig, u32)> {
        self.hosts.named(name).map(|host| (&host.config, host.gpus().unwrap_or(0)))
    }

    /// The slots that a job may use on the host of one of its seats: all, if it is exclusive.
    pub fn usable_slots(&self, job: &Job, seat: &capstan_model::HostAllocation) -> u32 {
        let whole = || self.hosts.named(&seat.host)?.max_slots();
        job.request.exclusive.then(whole).flatten().unwrap_or(0).max(seat.slots)
    }

    /// The slots that a user's started jobs may use. It costs a look at every started job.
    pub fn slots_of(&self, uid: u32) -> u64 {
        let mut slots = 0;
        for (job, nth) in self.hosts.iter().flat_map(|(_, host)| &host.jobs) {
            if let Some((job, run)) = self.running(*job)
                && job.request.owner.uid == uid
            {
                slots += u64::from(self.usable_slots(job, &run.seats[*nth]));
            }
        }
        slots
    }

    /// The record of a job that has not ended, unless it is folded into another.
    pub fn job(&self, job: JobRef) -> Option<&Job> {
        self.jobs.get(&job).map(|live| &live.job)
    }

    /// Whether any job has processes on a host that is up.
    pub fn has_reachable_jobs(&self) -> bool {
        self.hosts.iter().any(|(_, host)| host.is_up() && !host.jobs.is_empty())
    }

    fn host_view(&self, host: &Host) -> HostView {
        let mut counts = SlotCounts::default();
        for (job, nth) in host.jobs.iter().filter_map(|(job, nth)| Some((self.job(*job)?, *nth))) {
            job.run().into_iter().for_each(|run| counts.count(job, run.seats[nth].slots, true));
        }
        let (books, used) = (&host.books, host.books.held(Holding::Used));
        let is_busy =
            |load: &Load| host.config.thresholds.iter().any(|bound| bound.closes(load).is_some());
        let gpus = |parts: &[u64]| Gpus(parts.iter().sum()).as_f64();
        let built_in = [
            ResourceView {
                name: "mem".into(),
                total: Size(books.total.memory).as_mb(),
                used: Size(used.memory).as_mb(),
            },
            ResourceView {
                name: "gpu".into(),
                total: gpus(&books.total.gpus),
                used: gpus(&used.gpus),
            },
        ];
        HostView {
            config: host.config.clone(),
            is_retired: host.is_retired,
            status: match () {
                () if !host.is_up() => HostStatus::Unavailable,
                () if !host.takes_jobs() => HostStatus::Closed,
                () if used.exclusive_jobs > 0 => HostStatus::Exclusive,
                () if books.free().slots == 0 => HostStatus::Full,
                () if host.link.load.as_ref().is_some_and(is_busy) => HostStatus::Busy,
                () => HostStatus::Ok,
            },
            comment: host
                .closed
                .clone()
                .or(host.is_retired.then(|| "removed from the configuration".into())),
            hardware: host.hardware.clone(),
            load: host.link.load.filter(|_| host.is_up()),
            max_slots: host.max_slots(),
            counts,
            reserved: books.left(Holding::Used).slots - books.free().slots,
            resources: built_in.into_iter().chain(site_resources(books)).collect(),
        }
    }
}
