//! Finds the earliest time at which a blocked job fits, for its whole run limit.
//!
//! The search moves forward through time, and keeps count of what the hosts could give a job that
//! started then. The index of openings brings in each host when it first may have something. From
//! then on the host is read again only at the times at which its own profile changes the answer.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BinaryHeap},
};

use capstan_model::Timestamp;

use super::{Availability, MOMENT, Openings, openings::Amount, profile::Profile};
use crate::{
    cluster::{Location, Placement, ResolvedRequest, Resources},
    ids::HostId,
    placement::{Supply, Tally, is_usable},
    scheduler::pending::PendingJobs,
};

/// A job that may use only one host in this many has its hosts read directly, without the index.
const FEW_HOSTS: usize = 8;

/// Where the search reads a host's availability.
enum Source {
    /// The job may not use the host.
    Unusable,
    /// The index has the very profile that the job sees.
    Index,
    Own(Box<Profile>),
}

/// One search for one job.
pub(in crate::scheduler) struct Search<'a> {
    availability: Availability<'a>,
    pending: &'a PendingJobs,
    request: &'a ResolvedRequest,
    needed: Amount,
    /// The index, which must include no reservation that `availability` leaves out.
    openings: Option<&'a Openings>,
    /// The hosts that the search has come to.
    sources: BTreeMap<HostId, Source>,
    /// When each of those hosts is to be read again.
    next_reads: BinaryHeap<Reverse<(Timestamp, HostId)>>,
    supply: Supply,
}

impl<'a> Search<'a> {
    /// Whether a search for this request gains from an index of openings.
    pub(in crate::scheduler) fn needs_index(hosts: usize, request: &ResolvedRequest) -> bool {
        request.hosts.count() > (hosts / FEW_HOSTS).max(1)
    }

    pub(in crate::scheduler) fn new(
        availability: Availability<'a>,
        pending: &'a PendingJobs,
        request: &'a ResolvedRequest,
        openings: Option<&'a Openings>,
    ) -> Self {
        Self {
            availability,
            pending,
            request,
            needed: Amount::needed_by(request),
            openings,
            sources: BTreeMap::new(),
            next_reads: BinaryHeap::new(),
            supply: Supply::default(),
        }
    }

    /// The earliest start that is no later than `latest`, and the job's placement then.
    pub(in crate::scheduler) fn earliest_start(
        &mut self,
        latest: Timestamp,
    ) -> Option<(Timestamp, Placement)> {
        let Self { availability, request, needed, .. } = *self;
        let now = availability.now;
        let first_reads: Box<dyn Iterator<Item = (Timestamp, HostId)>> = match self.openings {
            Some(openings) => Box::new(openings.matching(needed, request.longest_run(), now)),
            None => Box::new(request.hosts.ids().map(|id| (now, id))),
        };
        let mut first_reads = first_reads.filter(|(_, id)| request.hosts.contains(*id)).peekable();
        let pool = (!request.pooled.is_empty()).then(|| self.profile_of(Location::Pool));

        let mut start = now;
        loop {
            if let Some(pool) = &pool {
                start = self.first_with_licences(pool, start)?;
            }
            if start > latest {
                return None;
            }
            while let Some(&Reverse((at, id))) = self.next_reads.peek()
                && at <= start
            {
                self.next_reads.pop();
                self.read(id, start);
            }
            // Thousands of hosts may open at one moment. The job needs only the first few of them.
            let mut newly_open = Tally::default();
            while !newly_open.may_suffice(request)
                && let Some((_, id)) = first_reads.next_if(|(at, _)| *at <= start)
            {
                if !self.sources.contains_key(&id) {
                    self.sources.insert(id, self.source_for(id));
                    newly_open.add(self.read(id, start));
                }
            }
            if let Some(placement) = self.supply.place(request) {
                return Some((start, placement));
            }
            let next_read = self.next_reads.peek().map(|Reverse((at, _))| *at);
            let next_first_read = first_reads.peek().map(|(at, _)| *at);
            start = [next_read, next_first_read].into_iter().flatten().min()?.max(start);
        }
    }

    /// Whether the job could have this placement for its whole run from `start`.
    pub(in crate::scheduler) fn allows(&self, start: Timestamp, placement: &Placement) -> bool {
        Location::holdings(self.request, placement).into_iter().all(|(location, wanted)| {
            let is_ruled_out = location.host().is_some_and(|id| !self.may_use(id));
            !is_ruled_out
                && self
                    .available_from(location, &self.profile_of(location), start)
                    .0
                    .can_hold(&wanted)
        })
    }

    fn may_use(&self, id: HostId) -> bool {
        is_usable(self.availability.cluster, self.request, id)
            && !self.pending.is_vetoed(self.request.class, id)
    }

    fn profile_of(&self, location: Location) -> Profile {
        let Availability { cluster, now, .. } = self.availability;
        cluster.hosts().count_evaluations(1);
        Profile::new(cluster, location, self.availability.reservations(location), Some(now))
    }

    fn source_for(&self, id: HostId) -> Source {
        let Availability { cluster, schedule, precedence, .. } = self.availability;
        if !self.may_use(id) {
            cluster.hosts().count_evaluations(1);
            return Source::Unusable;
        }
        let location = Location::Host(id);
        let is_indexed = self.openings.is_some_and(|openings| {
            let mut holds = schedule.holds_at(location).iter();
            holds.all(|hold| openings.includes(hold) == precedence.counts(hold))
                && cluster.hosts()[id].resources.timeline().moving().next().is_none()
        });
        if is_indexed { Source::Index } else { Source::Own(Box::new(self.profile_of(location))) }
    }

    /// Notes what a host could give a job that started at `start`, and when that may next change.
    fn read(&mut self, id: HostId, start: Timestamp) -> Tally {
        let profile = match (&self.sources[&id], self.openings) {
            (Source::Own(profile), _) => profile,
            (Source::Index, Some(openings)) => openings.profile(id),
            _ => return Tally::default(),
        };
        let Availability { cluster, now, .. } = self.availability;
        cluster.hosts().count_evaluations(1);
        let run = self.request.longest_run();
        let (available, differs_next_moment) =
            self.available_from(Location::Host(id), profile, start);
        let tally = self.supply.set(self.request, id, available);

        let next = if differs_next_moment {
            Some(now + MOMENT)
        } else if tally.is_empty() {
            profile.next_opening(start, run, |available| Amount::of(available).covers(self.needed))
        } else {
            profile.next_change(start, run)
        };
        self.next_reads.extend(next.map(|at| Reverse((at, id))));
        tally
    }

    /// What a location has for the job's whole run from `start`. Also says whether a job that is due
    /// to end at any moment makes that less than the profile has.
    fn available_from(
        &self,
        location: Location,
        profile: &Profile,
        start: Timestamp,
    ) -> (Resources, bool) {
        let available = profile.during(start, start + self.request.longest_run());
        if start > self.availability.now {
            return (available, false);
        }
        let at_once = available.clone().intersect(&self.availability.at_once(location));
        let is_less = at_once != available;
        (at_once, is_less)
    }

    /// The first start from `start` on at which the pool has the job's cluster-wide resources.
    fn first_with_licences(&self, pool: &Profile, mut start: Timestamp) -> Option<Timestamp> {
        let has_licences = |available: &Resources| available.has_named(&self.request.pooled);
        loop {
            let (available, differs_next_moment) = self.available_from(Location::Pool, pool, start);
            if has_licences(&available) {
                return Some(start);
            }
            start = if differs_next_moment {
                start + MOMENT
            } else {
                pool.next_opening(start, self.request.longest_run(), has_licences)?
            };
        }
    }
}
