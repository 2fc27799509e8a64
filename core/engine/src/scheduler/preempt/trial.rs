//! Whether a preemptor would fit if some victims left, and a choice of victims from which none can
//! be spared. The choice follows the policy's order, so it need not be the smallest possible.
//!
//! A trial is a scratch overlay that has only the locations that it has touched. Taking a victim out,
//! or putting it back, evaluates that victim's own hosts and no other.

use std::collections::{BTreeMap, BTreeSet};

use super::{
    preemptable::Victim,
    preemptor::{Occupancy, Preemptor},
};
use crate::{
    cluster::{Location, Placement, Resources},
    ids::HostId,
    placement::{Supply, place},
    policy::Policies,
    scheduler::host_order::{HostKeys, host_keys},
};

pub(super) struct PreemptionTrial<'a> {
    preemptor: &'a Preemptor<'a>,
    /// The locations that have been touched. A host that the preemptor may not use has `None`.
    touched: BTreeMap<Location, Option<Occupancy>>,
    supply: Supply,
    /// The host-order policy's keys for each host that it has been asked about.
    keys: BTreeMap<HostId, HostKeys>,
    /// The hosts of the supply that the policy has not been asked about. It is asked only once they
    /// may be enough, and so about few hosts, in few calls.
    unranked: BTreeSet<HostId>,
    vetoed: BTreeSet<HostId>,
}

impl<'a> PreemptionTrial<'a> {
    /// A trial with no victims. `hosts` must include every host that then has something for the preemptor.
    pub(super) fn new(
        preemptor: &'a Preemptor<'a>,
        hosts: impl IntoIterator<Item = HostId>,
    ) -> Self {
        let mut trial = Self {
            preemptor,
            touched: BTreeMap::new(),
            supply: Supply::default(),
            keys: BTreeMap::new(),
            unranked: BTreeSet::new(),
            vetoed: BTreeSet::new(),
        };
        for id in hosts {
            trial.change(Location::Host(id), |_| {});
        }
        if !preemptor.candidate.request.pooled.is_empty() {
            trial.change(Location::Pool, |_| {});
        }
        trial
    }

    /// The hosts that have something for the preemptor.
    pub(super) fn useful_hosts(&self) -> impl Iterator<Item = HostId> {
        self.supply.hosts().map(|(id, _)| id)
    }

    pub(super) fn into_vetoed(self) -> BTreeSet<HostId> {
        self.vetoed
    }

    fn change(&mut self, location: Location, change: impl FnOnce(&mut Occupancy)) {
        let preemptor = self.preemptor;
        let request = &preemptor.candidate.request;
        let occupancy = self.touched.entry(location).or_insert_with(|| {
            let is_of_use =
                location.host().map_or(!request.pooled.is_empty(), |id| preemptor.may_use(id));
            is_of_use.then(|| preemptor.occupancy(location))
        });
        let Some(occupancy) = occupancy else { return };
        change(occupancy);
        if let Location::Host(id) = location {
            let tally = self.supply.set(request, id, preemptor.available(occupancy));
            if !tally.is_empty() && !self.keys.contains_key(&id) {
                self.unranked.insert(id);
            }
        }
    }

    fn move_victim(&mut self, victim: &Victim, operation: fn(&mut Resources, &Resources)) {
        let preemptor = self.preemptor;
        preemptor.cluster.hosts().count_evaluations(victim.holds.len());
        for (location, held) in &victim.holds {
            self.change(*location, |occupancy| {
                preemptor.vacate(occupancy, victim, held, operation)
            });
        }
    }

    fn may_fit(&self) -> bool {
        let request = &self.preemptor.candidate.request;
        let has_licences = match self.touched.get(&Location::Pool) {
            Some(Some(pool)) => self.preemptor.available(pool).has_named(&request.pooled),
            _ => true,
        };
        self.supply.may_suffice(request) && has_licences
    }

    /// Whether the preemptor fits, on hosts that the host-order policy does not veto.
    pub(super) fn fits(&mut self, policies: &mut Policies) -> bool {
        if !self.may_fit() {
            return false;
        }
        let Preemptor { cluster, candidate, now, .. } = *self.preemptor;
        let hosts: Vec<_> = std::mem::take(&mut self.unranked).into_iter().collect();
        let (answers, _) = host_keys(cluster, policies, candidate, &hosts, now);
        for (id, keys) in hosts.into_iter().zip(answers) {
            match keys {
                Some(keys) => _ = self.keys.insert(id, keys),
                None => {
                    self.vetoed.insert(id);
                    self.touched.insert(Location::Host(id), None);
                    self.supply.remove(id);
                }
            }
        }
        let has_short_block = !candidate.request.slots().is_multiple_of(candidate.request.block());
        self.may_fit() && (!has_short_block || self.placement().is_some())
    }

    /// The preemptor's placement, on the hosts that the policy likes best.
    pub(super) fn placement(&self) -> Option<Placement> {
        let mut hosts: Vec<_> = self.supply.hosts().collect();
        hosts.sort_by_key(|(id, _)| self.keys.get(id));
        place(&self.preemptor.candidate.request, hosts)
    }

    /// Takes victims in the policy's order until the preemptor fits, and then spares those that it
    /// can. Returns the others.
    pub(super) fn select_victims<'v>(
        &mut self,
        policies: &mut Policies,
        mut ordered: impl Iterator<Item = &'v Victim>,
    ) -> Option<Vec<&'v Victim>> {
        let mut taken = Vec::new();
        while !self.fits(policies) {
            let victim = ordered.next()?;
            if self.preemptor.delays_no_reservation(&[victim], &Placement::new()) {
                self.move_victim(victim, Resources::subtract);
                taken.push(victim);
            }
        }

        // A victim on none of the chosen hosts is of no use, unless it frees a licence.
        if self.preemptor.candidate.request.pooled.is_empty() {
            let chosen: BTreeSet<_> = self.placement()?.into_iter().map(|(id, _)| id).collect();
            for useless in
                taken.extract_if(.., |victim| !victim.hosts().any(|id| chosen.contains(&id)))
            {
                self.move_victim(useless, Resources::add);
            }
        }

        // Spare each victim that the preemptor fits without, starting with the policy's last choice.
        let mut needed = Vec::new();
        while let Some(victim) = taken.pop() {
            self.move_victim(victim, Resources::add);
            if !self.fits(policies) {
                self.move_victim(victim, Resources::subtract);
                needed.push(victim);
            }
        }
        needed.reverse();
        Some(needed)
    }
}
