//! Request classes. Jobs with equal requests form a class, and share one [`ResolvedRequest`].
//!
//! A million pending jobs usually fall into a few thousand classes, so whatever is worked out once
//! for each class is cheap.

use std::{collections::BTreeMap, sync::Arc};

use capstan_model::Request;

use super::{Cluster, ResolvedRequest, limits::CounterIds};
use crate::{dump::IndexDump, ids::ClassId};

struct Class {
    request: Arc<ResolvedRequest>,
    /// How many job records have this request, whatever their state.
    members: u64,
    /// The revision of the hosts' hardware on which the class was found able to start some day.
    feasible_on: Option<u64>,
}

#[derive(Default)]
pub(super) struct Classes {
    by_id: BTreeMap<ClassId, Class>,
    by_request: BTreeMap<Arc<Request>, ClassId>,
    /// The class that was last resolved or left. The next request is nearly always of that class.
    latest: Option<Arc<ResolvedRequest>>,
    last_id: ClassId,
    /// The classes that may have no members. They are kept until the next sweep, because a job
    /// leaves its class and joins it again at every change.
    maybe_empty: Vec<ClassId>,
    counter_ids: CounterIds,
}

impl Classes {
    /// Finds the class of a request, or adds one.
    pub(super) fn resolve(
        &mut self,
        request: &Arc<Request>,
        cluster: &Cluster,
    ) -> Arc<ResolvedRequest> {
        if let Some(latest) = &self.latest
            && latest.asked == *request
        {
            return latest.clone();
        }
        let resolved = match self.by_request.get(request) {
            Some(id) => self.by_id[id].request.clone(),
            None => self.add(request, cluster),
        };
        self.latest = Some(resolved.clone());
        resolved
    }

    fn add(&mut self, request: &Arc<Request>, cluster: &Cluster) -> Arc<ResolvedRequest> {
        self.last_id = self.last_id.next();
        let id = self.last_id;
        let resolved =
            Arc::new(ResolvedRequest::new(id, request.clone(), cluster, &mut self.counter_ids));
        self.by_id.insert(id, Class { request: resolved.clone(), members: 0, feasible_on: None });
        self.by_request.insert(request.clone(), id);
        self.maybe_empty.push(id);
        resolved
    }

    pub(super) fn add_member(&mut self, request: &ResolvedRequest) {
        if let Some(class) = self.by_id.get_mut(&request.class) {
            class.members += 1;
        }
    }

    pub(super) fn remove_member(&mut self, request: &Arc<ResolvedRequest>) {
        let Some(class) = self.by_id.get_mut(&request.class) else { return };
        class.members -= 1;
        if class.members == 0 {
            self.maybe_empty.push(request.class);
        }
        self.latest = Some(request.clone());
    }

    /// Drops the classes that have no members, and returns their ids.
    pub(super) fn sweep(&mut self) -> Vec<ClassId> {
        let mut dropped = Vec::new();
        for id in std::mem::take(&mut self.maybe_empty) {
            let Some(class) = self.by_id.get(&id) else { continue };
            if class.members == 0 {
                self.by_request.remove(&class.request.asked);
                self.by_id.remove(&id);
                self.latest = None;
                dropped.push(id);
            }
        }
        dropped
    }

    pub(super) fn feasible_on(&self, class: ClassId) -> Option<u64> {
        self.by_id.get(&class)?.feasible_on
    }

    pub(super) fn set_feasible_on(&mut self, class: ClassId, hardware_revision: u64) {
        if let Some(class) = self.by_id.get_mut(&class) {
            class.feasible_on = Some(hardware_revision);
        }
    }

    pub(super) fn counter_ids(&self) -> &CounterIds {
        &self.counter_ids
    }

    pub(super) fn dump(&self, dump: &mut IndexDump) {
        for class in self.by_id.values() {
            dump.add(format!("class {:?}: members", class.request.asked), class.members);
        }
    }
}
