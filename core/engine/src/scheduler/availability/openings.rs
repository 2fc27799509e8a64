//! An index of all hosts' *openings*: the spans of time in which a host has some amount available.
//!
//! A search walks the openings in the order of their starts, and skips in bulk those that are too
//! small or too short for its job. So it reads only the hosts that have something for the job, however
//! many jobs and reservations the others have. An opening may overstate what its host has. It tells
//! the search only when to begin reading that host's profile.

use std::{sync::Arc, time::Duration};

use capstan_model::Timestamp;

use super::profile::Profile;
use crate::{
    cluster::{Cluster, Location, ResolvedRequest, Resources},
    ids::HostId,
    scheduler::{
        backfill::{BackfillHold, BackfillSchedule, RoundId},
        host_changes::{HostChanges, LogPosition},
        sorted_set::{ChunkedSortedSet, Item},
    },
};

/// The end of an opening that no reservation closes.
const NEVER: Timestamp = Timestamp(u64::MAX);
/// A summary tells apart openings of at least 1, 2, 4, 8 and 16 slots.
const WIDTHS: usize = 5;

/// An amount of resources in brief: what an opening has, or the least that a job needs of a host.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) struct Amount {
    slots: u64,
    memory: u64,
    has_gpus: bool,
    is_empty_host: bool,
}

impl Amount {
    pub(super) fn of(available: &Resources) -> Self {
        Self {
            slots: available.slots,
            memory: available.memory,
            has_gpus: available.gpus.iter().any(|part| *part > 0),
            is_empty_host: available.jobs == 0,
        }
    }

    pub(super) fn needed_by(request: &ResolvedRequest) -> Self {
        let slots = request.smallest_allocation();
        Self {
            slots: slots.into(),
            memory: request.memory_for(slots),
            has_gpus: request.total_gpus() > 0,
            is_empty_host: request.is_exclusive(),
        }
    }

    /// This amount with all but the top three bits of its numbers set. A large host then has a few
    /// openings and not one for each job, and most changes leave them as they are.
    fn rounded_up(self) -> Self {
        let round =
            |number: u64| number | u64::MAX.checked_shr(number.leading_zeros() + 3).unwrap_or(0);
        Self { slots: round(self.slots), memory: round(self.memory), ..self }
    }

    pub(super) fn covers(self, other: Self) -> bool {
        self.slots >= other.slots
            && self.memory >= other.memory
            && self.has_gpus >= other.has_gpus
            && self.is_empty_host >= other.is_empty_host
    }

    fn min(self, other: Self) -> Self {
        Self {
            slots: self.slots.min(other.slots),
            memory: self.memory.min(other.memory),
            has_gpus: self.has_gpus && other.has_gpus,
            is_empty_host: self.is_empty_host && other.is_empty_host,
        }
    }

    fn width(self) -> usize {
        (self.slots.max(1).ilog2() as usize).min(WIDTHS - 1)
    }
}

#[derive(Clone, PartialEq)]
struct Opening {
    from: Timestamp,
    host: HostId,
    until: Timestamp,
    amount: Amount,
}

/// The most that any one of some openings has.
#[derive(Clone, Default)]
struct OpeningSummary {
    amount: Amount,
    /// The longest opening of each width or more, in milliseconds.
    lengths: [u64; WIDTHS],
}

impl Item for Opening {
    type Key = (Timestamp, HostId, Timestamp);
    type Summary = OpeningSummary;
    const CHUNK: usize = 24;

    fn key(&self) -> Self::Key {
        (self.from, self.host, self.until)
    }

    fn add_to(&self, OpeningSummary { amount, lengths }: &mut OpeningSummary) {
        amount.slots = amount.slots.max(self.amount.slots);
        amount.memory = amount.memory.max(self.amount.memory);
        amount.has_gpus |= self.amount.has_gpus;
        amount.is_empty_host |= self.amount.is_empty_host;
        for length in &mut lengths[..=self.amount.width()] {
            *length = (*length).max(self.until.0 - self.from.0);
        }
    }
}

/// One host's part of the index.
#[derive(Default)]
struct IndexedHost {
    /// The revision of the host's resources that was read, or `None` if the host took no jobs.
    revision: Option<u64>,
    profile: Profile,
    /// The host's openings, in order.
    openings: Vec<Opening>,
}

/// The openings that the hosts' timelines leave, with or without the reservations of one round.
/// Copies share what neither has changed.
#[derive(Clone, Default)]
pub(in crate::scheduler) struct Openings {
    by_start: ChunkedSortedSet<Opening>,
    hosts: Vec<Arc<IndexedHost>>,
    /// The round whose reservations are included.
    round: Option<RoundId>,
    /// The hosts whose included reservations have changed.
    stale: Vec<HostId>,
    followed_to: Option<LogPosition>,
}

impl Openings {
    /// A copy of an index without reservations, which is to include those of a new round.
    pub(in crate::scheduler) fn for_round(&self, round: RoundId) -> Self {
        Self { round: Some(round), ..self.clone() }
    }

    pub(in crate::scheduler) fn mark_stale(&mut self, hosts: impl IntoIterator<Item = HostId>) {
        self.stale.extend(hosts);
    }

    pub(super) fn includes(&self, hold: &BackfillHold) -> bool {
        self.round.is_some() && hold.round == self.round
    }

    /// A host's profile with the included reservations, and without the holds whose ends move.
    pub(super) fn profile(&self, host: HostId) -> &Profile {
        &self.hosts[host.index()].profile
    }

    /// The start and host of each opening that has this amount, for a run of this length that starts
    /// no earlier than `now`.
    pub(super) fn matching(
        &self,
        needed: Amount,
        run: Duration,
        now: Timestamp,
    ) -> impl Iterator<Item = (Timestamp, HostId)> {
        let run_ms = run.as_millis() as u64;
        let width = needed.width();
        let may_have = move |summary: &OpeningSummary| {
            summary.lengths[width] >= run_ms && summary.amount.covers(needed)
        };
        let has = move |opening: &&Opening| {
            opening.amount.covers(needed)
                && opening.until.0.saturating_sub(opening.from.max(now).0) >= run_ms
        };
        self.by_start
            .in_chunks_that(may_have)
            .filter(has)
            .map(|opening| (opening.from, opening.host))
    }

    /// Reads again the hosts that have changed.
    pub(in crate::scheduler) fn catch_up(
        &mut self,
        cluster: &Cluster,
        schedule: &BackfillSchedule,
        changes: &HostChanges,
    ) {
        let hosts = cluster.hosts();
        self.hosts.resize(hosts.count(), Arc::default());
        let mut stale = std::mem::take(&mut self.stale);
        let has_changed =
            |id: &HostId| self.hosts[id.index()].revision != revision_of(cluster, *id);
        match self.followed_to.and_then(|position| changes.since(position)) {
            Some(changed) => stale.extend(changed.iter().copied().filter(has_changed)),
            None => stale.extend(hosts.iter().map(|(id, _)| id).filter(has_changed)),
        }
        self.followed_to = Some(changes.end());
        stale.sort_unstable();
        stale.dedup();

        // Sorting all openings anew is quicker than moving most of them one by one.
        let sorts_anew = stale.len() > (hosts.count() / 4).max(Opening::CHUNK);
        for id in stale {
            let new = Arc::new(self.read_host(cluster, schedule, id));
            hosts.count_evaluations(1 + new.openings.len());
            let old = std::mem::replace(&mut self.hosts[id.index()], new.clone());
            if sorts_anew {
                continue;
            }
            for gone in old
                .openings
                .iter()
                .filter(|opening| !new.openings.iter().any(|kept| kept.key() == opening.key()))
            {
                self.by_start.remove(gone.key());
            }
            for added in new.openings.iter().filter(|opening| !old.openings.contains(opening)) {
                self.by_start.insert(added.clone());
            }
        }
        if sorts_anew {
            let mut all: Vec<_> =
                self.hosts.iter().flat_map(|host| host.openings.iter().cloned()).collect();
            all.sort_unstable_by_key(Opening::key);
            self.by_start = ChunkedSortedSet::from_sorted(all);
        }
    }

    fn read_host(&self, cluster: &Cluster, schedule: &BackfillSchedule, id: HostId) -> IndexedHost {
        let Some(revision) = revision_of(cluster, id) else { return IndexedHost::default() };
        let location = Location::Host(id);
        let included = schedule.holds_at(location).iter().filter(|hold| self.includes(hold));
        let profile = Profile::new(cluster, location, included, None);
        IndexedHost { revision: Some(revision), openings: openings_of(id, &profile), profile }
    }
}

fn revision_of(cluster: &Cluster, id: HostId) -> Option<u64> {
    let host = &cluster.hosts()[id];
    host.takes_jobs().then(|| host.resources.revision())
}

/// The openings of a profile that cannot be made longer in either direction.
fn openings_of(host: HostId, profile: &Profile) -> Vec<Opening> {
    let mut openings = Vec::new();
    let mut before = Amount::default();
    for (step, (from, available)) in profile.steps().iter().enumerate() {
        let at_start = Amount::of(available).rounded_up();
        let mut amount = at_start;
        let mut drops = profile.drops_after(step);
        // An amount that the previous step had too belongs to an opening that began earlier.
        while amount.slots > 0 && !before.covers(amount) {
            let mut later = drops.by_ref().map(|(at, left)| (*at, Amount::of(left).rounded_up()));
            let (until, left) =
                later.find(|(_, left)| !left.covers(amount)).unwrap_or((NEVER, Amount::default()));
            openings.push(Opening { from: *from, host, until, amount });
            amount = amount.min(left);
        }
        before = at_start;
    }
    openings
}
