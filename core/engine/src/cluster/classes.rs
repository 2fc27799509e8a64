//! Request classes. Jobs with equal requests form a class, and share one [`ResolvedRequest`].
//!
//! A million pending jobs usually fall into a few thousand classes, so whatever is worked out once
//! for each class is cheap.

use std::{
    cell::{Ref, RefCell},
    collections::BTreeMap,
    sync::Arc,
};

use capstan_model::Request;

use super::{
    ClassChange, Cluster, ResolvedRequest,
    limits::{CounterIds, RuleCache},
};
use crate::{dump::IndexDump, ids::ClassId};

#[derive(Default)]
pub(super) struct Classes {
    /// How many rows of the class table refer to each class. Only a transition changes this.
    members: BTreeMap<ClassId, u64>,
    /// Checking a request resolves it through `&Cluster`, before there is any transition, hence the
    /// cell. That only gives the request a number. A class with no members affects no decision or
    /// listing, and is dropped at the next sweep.
    interned: RefCell<InternedRequests>,
}

/// Each distinct request, resolved once and numbered.
#[derive(Default)]
struct InternedRequests {
    by_id: BTreeMap<ClassId, InternedRequest>,
    by_request: BTreeMap<Arc<Request>, ClassId>,
    /// The class that was last resolved or left. The next request is nearly always of that class.
    latest: Option<Arc<ResolvedRequest>>,
    last_id: ClassId,
    /// The classes that may have no members. They are kept until the next sweep.
    maybe_empty: Vec<ClassId>,
    rules: RuleCache,
}

struct InternedRequest {
    resolved: Arc<ResolvedRequest>,
    /// The revision of the hosts' hardware on which the class was found able to start some day.
    feasible_on: Option<u64>,
}

impl InternedRequests {
    fn add(&mut self, request: &Arc<Request>, cluster: &Cluster) -> Arc<ResolvedRequest> {
        self.last_id = self.last_id.next();
        let id = self.last_id;
        let resolved =
            Arc::new(ResolvedRequest::new(id, request.clone(), cluster, &mut self.rules));
        self.by_id.insert(id, InternedRequest { resolved: resolved.clone(), feasible_on: None });
        self.by_request.insert(request.clone(), id);
        self.maybe_empty.push(id);
        resolved
    }
}

impl Classes {
    /// Finds the class of a request, or adds one.
    pub(super) fn resolve(
        &self,
        request: &Arc<Request>,
        cluster: &Cluster,
    ) -> Arc<ResolvedRequest> {
        let mut interned = self.interned.borrow_mut();
        if let Some(latest) = &interned.latest
            && latest.asked == *request
        {
            return latest.clone();
        }
        let resolved = match interned.by_request.get(request) {
            Some(id) => interned.by_id[id].resolved.clone(),
            None => interned.add(request, cluster),
        };
        interned.latest = Some(resolved.clone());
        resolved
    }

    pub(super) fn feasible_on(&self, class: ClassId) -> Option<u64> {
        self.interned.borrow().by_id.get(&class)?.feasible_on
    }

    pub(super) fn set_feasible_on(&self, class: ClassId, hardware_revision: u64) {
        if let Some(request) = self.interned.borrow_mut().by_id.get_mut(&class) {
            request.feasible_on = Some(hardware_revision);
        }
    }

    pub(super) fn counter_ids(&self) -> Ref<'_, CounterIds> {
        Ref::map(self.interned.borrow(), |interned| interned.rules.counter_ids())
    }

    pub(super) fn add_member(&mut self, request: &ResolvedRequest) {
        *self.members.entry(request.class).or_default() += 1;
    }

    pub(super) fn remove_member(&mut self, class: ClassId) {
        let Some(members) = self.members.get_mut(&class) else { return };
        *members -= 1;
        if *members == 0 {
            self.interned.get_mut().maybe_empty.push(class);
        }
    }

    /// Notes the class of a job that has been taken out, and is about to be resolved again.
    pub(super) fn set_latest(&mut self, request: &Arc<ResolvedRequest>) {
        self.interned.get_mut().latest = Some(request.clone());
    }

    pub(super) fn get(&self, class: ClassId) -> Option<Arc<ResolvedRequest>> {
        Some(self.interned.borrow().by_id.get(&class)?.resolved.clone())
    }

    /// Resolves again the classes that `is_affected` picks, and those whose accounts' rules have changed
    /// if any may have. Returns the old and the new request of each class that comes out differently.
    pub(super) fn resolve_again(
        &self,
        cluster: &Cluster,
        has_other_rules: bool,
        is_affected: impl Fn(&ResolvedRequest) -> bool,
    ) -> Vec<ClassChange> {
        let InternedRequests { by_id, rules, latest, .. } = &mut *self.interned.borrow_mut();
        *latest = None;
        if has_other_rules {
            rules.clear();
        }
        let mut changes = Vec::new();
        for (id, InternedRequest { resolved: old, feasible_on }) in by_id {
            if !is_affected(old)
                && (!has_other_rules || rules.of(cluster, &old.asked) == old.accounting)
            {
                continue;
            }
            let mut new = ResolvedRequest::new(*id, old.asked.clone(), cluster, rules);
            new.usage_entry = old.usage_entry.clone();
            if new != **old {
                let new = Arc::new(new);
                *feasible_on = None;
                changes.push(ClassChange { old: std::mem::replace(old, new.clone()), new });
            }
        }
        changes
    }

    /// Drops the classes that have no members, and returns their ids.
    pub(super) fn sweep(&mut self) -> Vec<ClassId> {
        let interned = self.interned.get_mut();
        let mut dropped = Vec::new();
        for id in std::mem::take(&mut interned.maybe_empty) {
            if self.members.get(&id).is_some_and(|members| *members > 0) {
                continue;
            }
            let Some(request) = interned.by_id.remove(&id) else { continue };
            interned.by_request.remove(&request.resolved.asked);
            interned.latest = None;
            self.members.remove(&id);
            dropped.push(id);
        }
        dropped
    }

    pub(super) fn dump(&self, dump: &mut IndexDump) {
        for (id, request) in &self.interned.borrow().by_id {
            dump.add(format!("class {:?}: members", request.resolved.asked), self.members.get(id));
        }
    }
}
