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

use super::{Cluster, ResolvedRequest, limits::CounterIds};
use crate::{dump::IndexDump, ids::ClassId};

#[derive(Default)]
pub(super) struct Classes {
    /// How many job records each class has, in any state. Only a transition changes this.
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
    /// The classes that may have no members. They are kept until the next sweep, because a job
    /// leaves its class and joins it again at every change.
    maybe_empty: Vec<ClassId>,
    counter_ids: CounterIds,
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
            Arc::new(ResolvedRequest::new(id, request.clone(), cluster, &mut self.counter_ids));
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
        Ref::map(self.interned.borrow(), |interned| &interned.counter_ids)
    }

    pub(super) fn add_member(&mut self, request: &ResolvedRequest) {
        *self.members.entry(request.class).or_default() += 1;
    }

    pub(super) fn remove_member(&mut self, request: &Arc<ResolvedRequest>) {
        let Some(members) = self.members.get_mut(&request.class) else { return };
        *members -= 1;
        let interned = self.interned.get_mut();
        if *members == 0 {
            interned.maybe_empty.push(request.class);
        }
        interned.latest = Some(request.clone());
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
