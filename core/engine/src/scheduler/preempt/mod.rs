//! Preemption: makes way for a job by suspending or stopping others.
//!
//! The configuration says which jobs may be preempted, and the queue's policy says in which order.
//! No job is touched until a placement has been found, and then only the jobs without which the
//! preemptor would not fit. The preemptor is *nominated* for that placement, and
//! `scheduler/handover.rs` starts it when its victims have left.
//!
//! | File | Its job |
//! |---|---|
//! | this one | the steps of the search, in [`Preemption::plan`], and what one search saves the next |
//! | `rules.rs` | who may preempt whom, and what happens to a victim |
//! | `preemptable.rs` | the index of running jobs that could be preempted |
//! | `preemptor.rs` | what each location would have for one preemptor, given the reservations |
//! | `victims.rs` | the possible victims, and the policy's order of them |
//! | `trial.rs` | whether the preemptor would fit without some victims, and a choice from which none can be spared |

mod preemptable;
mod preemptor;
mod rules;
mod trial;
mod victims;

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use capstan_model::JobRef;

pub(super) use preemptable::Preemptable;
use preemptable::Victim;
use preemptor::Preemptor;
pub(super) use rules::can_preempt;
use trial::PreemptionTrial;
use victims::order_victims;

use super::{
    ChosenVictim, Decision,
    availability::Availability,
    candidate::Candidate,
    host_changes::{HostChanges, LogPosition},
    pending::PendingJobs,
};
use crate::{
    cluster::{Cluster, Location, Placement, Reconfiguration},
    ids::{ClassId, HostId},
    placement::Supply,
    policy::Policies,
};

/// One answer of the policy serves a class until this part of its victims has been preempted.
const REUSED_PART: usize = 16;

/// What a class lacked, even with every job preempted that may be. Only a host that changes can make
/// up for that, so the next search reads no other.
struct Shortfall {
    supply: Supply,
    as_of: LogPosition,
    /// Whether a reservation was in the way.
    is_of_reservations: bool,
}

/// What one preemptor's search leaves for the next job of its class in the same pass. Without this, a
/// burst of preemptors would cost each of them all the running jobs.
struct Burst {
    class: ClassId,
    /// The policy's order, from the first victim that has not been preempted.
    order: VecDeque<JobRef>,
    /// How many more victims that order may give.
    victims_left: usize,
    /// The hosts that had something for the class with no job preempted.
    useful_hosts: Vec<HostId>,
    as_of: LogPosition,
}

pub(super) struct Preemption {
    preemptable: Preemptable,
    shortfalls: BTreeMap<ClassId, Shortfall>,
    burst: Option<Burst>,
}

impl Preemption {
    pub(super) fn new(cluster: &Cluster) -> Self {
        Self { preemptable: Preemptable::new(cluster), shortfalls: BTreeMap::new(), burst: None }
    }

    pub(super) fn preemptable(&self) -> &Preemptable {
        &self.preemptable
    }

    pub(super) fn add_run(&mut self, cluster: &Cluster, job: JobRef) {
        self.preemptable.add(cluster, job);
    }

    pub(super) fn remove_run(&mut self, job: JobRef) {
        self.preemptable.remove(job);
    }

    pub(super) fn drop_class(&mut self, class: ClassId) {
        self.shortfalls.remove(&class);
    }

    pub(super) fn reconfigure(&mut self, cluster: &Cluster, reconfiguration: &Reconfiguration) {
        self.preemptable.reconfigure(cluster, reconfiguration);
        self.shortfalls.clear();
    }

    pub(super) fn end_pass(&mut self) {
        self.burst = None;
    }

    /// Forgets the shortfalls that reservations caused, since the jobs may have changed places.
    pub(super) fn tick(&mut self) {
        self.shortfalls.retain(|_, shortfall| !shortfall.is_of_reservations);
    }

    /// Asks the policy about a job's victims, and ignores the answer.
    pub(super) fn dry_run(
        &self,
        availability: Availability<'_>,
        policies: &mut Policies,
        candidate: &Candidate,
    ) {
        order_victims(&Preemptor::new(availability, &self.preemptable, candidate), policies);
    }

    /// Looks for victims whose resources would let a job start.
    pub(super) fn plan(
        &mut self,
        availability: Availability<'_>,
        policies: &mut Policies,
        pending: &mut PendingJobs,
        changes: &HostChanges,
        candidate: &Candidate,
    ) -> Option<Decision> {
        if !candidate.summary.may_preempt {
            return None;
        }
        let class = candidate.request.class;
        let preemptor = Preemptor::new(availability, &self.preemptable, candidate);
        if !preemptor.has_something_to_take() {
            return None;
        }

        // 1. The job's class may have just preempted, and then speaks for it.
        if let Some(mut burst) = self.burst.take().filter(|burst| burst.class == class)
            && let Some(changed) = changes.since(burst.as_of)
        {
            let hosts: BTreeSet<_> = burst.useful_hosts.iter().chain(changed).copied().collect();
            let mut trial = PreemptionTrial::new(&preemptor, hosts);
            burst.useful_hosts = trial.useful_hosts().collect();
            if let Some((victims, placement)) =
                choose(&preemptor, &mut trial, policies, &burst.order)
            {
                self.burst = burst.after(&preemptor, &victims, changes);
                return Some(decision(candidate, &victims, placement));
            }
        }

        // 2. If the job does not fit even with all possible victims gone, no policy is asked.
        let last_shortfall = self.shortfalls.remove(&class);
        if let Some(shortfall) = find_shortfall(&preemptor, last_shortfall, changes) {
            if shortfall.is_of_reservations {
                pending.retry_at_next_tick(class);
            }
            self.shortfalls.insert(class, shortfall);
            return None;
        }

        // 3. Choose the victims. None is needed if jobs that are already leaving free enough.
        let mut trial = PreemptionTrial::new(&preemptor, preemptor.hosts_with_spare());
        let mut burst = Burst {
            class,
            order: VecDeque::new(),
            victims_left: 0,
            useful_hosts: trial.useful_hosts().collect(),
            as_of: changes.end(),
        };
        if !trial.fits(policies) {
            let order = order_victims(&preemptor, policies);
            // A policy that spares some jobs may spare others once the first have gone.
            if order.spares_none {
                burst.victims_left = order.jobs.len() / REUSED_PART;
            }
            burst.order = order.jobs.into();
        }
        if let Some((victims, placement)) = choose(&preemptor, &mut trial, policies, &burst.order) {
            self.burst = burst.after(&preemptor, &victims, changes);
            return Some(decision(candidate, &victims, placement));
        }
        // A policy's answer, a veto or a reservation was in the way, and those change with time.
        pending.add_vetoed(class, trial.into_vetoed());
        pending.retry_at_next_tick(class);
        pending.retry_at_next_release(class);
        None
    }
}

impl Burst {
    /// What is left for the next job once these victims have been preempted.
    fn after(
        mut self,
        preemptor: &Preemptor<'_>,
        victims: &[&Victim],
        changes: &HostChanges,
    ) -> Option<Self> {
        self.victims_left = self.victims_left.checked_sub(victims.len())?;
        while self.order.front().is_some_and(|job| preemptor.victim(*job).is_none()) {
            self.order.pop_front();
        }
        Some(Self { as_of: changes.end(), ..self })
    }
}

/// Chooses victims in this order. Together with the preemptor, they must delay no reservation.
fn choose<'a>(
    preemptor: &Preemptor<'a>,
    trial: &mut PreemptionTrial<'_>,
    policies: &mut Policies,
    order: &VecDeque<JobRef>,
) -> Option<(Vec<&'a Victim>, Placement)> {
    let victims =
        trial.select_victims(policies, order.iter().filter_map(|job| preemptor.victim(*job)))?;
    let placement = trial.placement()?;
    preemptor.delays_no_reservation(&victims, &placement).then_some((victims, placement))
}

fn decision(candidate: &Candidate, victims: &[&Victim], placement: Placement) -> Decision {
    let chosen = victims.iter().map(|victim| ChosenVictim {
        job: victim.job(),
        action: victim.action,
        grace: victim.grace,
    });
    Decision::Preempt {
        job: candidate.job,
        request: candidate.request.clone(),
        placement,
        victims: chosen.collect(),
    }
}

/// What a job would lack with all its possible victims gone, or `None` if it may then fit.
fn find_shortfall(
    preemptor: &Preemptor<'_>,
    last: Option<Shortfall>,
    changes: &HostChanges,
) -> Option<Shortfall> {
    let request = &preemptor.candidate.request;
    let mut shortfall =
        Shortfall { supply: Supply::default(), as_of: changes.end(), is_of_reservations: false };
    let hosts: Box<dyn Iterator<Item = HostId>> = match last {
        Some(last) if let Some(changed) = changes.since(last.as_of) => {
            shortfall = Shortfall { as_of: changes.end(), ..last };
            Box::new(changed.iter().copied())
        }
        _ => {
            let with_spare = std::iter::once_with(|| preemptor.hosts_with_spare()).flatten();
            Box::new(preemptor.victims().flat_map(Victim::hosts).chain(with_spare))
        }
    };
    let has_licences = request.pooled.is_empty()
        || preemptor.available_at_best(Location::Pool).has_named(&request.pooled);
    let mut seen = BTreeSet::new();
    for id in hosts {
        if !seen.insert(id) {
            continue;
        }
        if preemptor.may_use(id) {
            shortfall.supply.set(request, id, preemptor.available_at_best(Location::Host(id)));
        } else {
            shortfall.supply.remove(id);
        }
        if has_licences && shortfall.supply.may_suffice(request) {
            return None;
        }
    }
    if has_licences && shortfall.supply.may_suffice(request) {
        return None;
    }
    shortfall.is_of_reservations |= preemptor.has_met_reservation();
    Some(shortfall)
}
