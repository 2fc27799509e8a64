//! Caches what one request has looked up, so that naming the same thing again costs next to nothing.

use std::{
    collections::{BTreeMap, BTreeSet},
    rc::Rc,
    sync::Arc,
};

use capstan_config::Config;
use capstan_model::{
    ElementStates, Indices, Job, JobId, JobRef, JobSelector, Name, Request, StateCounts,
};

use super::{
    budget::{Budget, Item, SLOW_COMPARISON},
    names::OwnJobs,
};
use crate::{error::Result, txn::View};

/// The budget and the caches of one request.
#[derive(Default)]
pub(in crate::app) struct Lookups {
    pub(in crate::app) budget: Budget,
    pub(super) own_jobs: OwnJobs,
    /// For each job that a dependency has named, the counts of its elements that have ended.
    pub(super) history: BTreeMap<JobRef, StateCounts>,
    /// For each array that a dependency has named with `[*]`, its elements that have ended.
    elements: BTreeMap<JobId, Arc<ElementStates>>,
    /// The ended jobs of each submission that was read. `None` means that they have changed since.
    ended: BTreeMap<JobId, Option<Rc<[Job]>>>,
    /// The queues and requests of the jobs whose lists of hosts have been counted.
    classes: BTreeSet<(Vec<Name>, Request)>,
}

impl Lookups {
    /// The ended records that a selector may name. A single element is found by its key.
    pub(in crate::app) fn ended(
        &mut self,
        view: &mut View,
        selector: &JobSelector,
    ) -> Result<Rc<[Job]>> {
        if selector.indices.as_ref().and_then(Indices::only).is_none() {
            return self.ended_of(view, selector.id);
        }
        self.budget.spend(Item::Comparisons, SLOW_COMPARISON)?;
        Ok(view.read_store(|store| store.ended(selector))?.into())
    }

    /// The jobs of a submission that have ended. The budget is charged for a comparison with each job.
    pub(in crate::app) fn ended_of(&mut self, view: &mut View, id: JobId) -> Result<Rc<[Job]>> {
        self.budget.spend(Item::Comparisons, 0)?;
        let (jobs, cost_of_each) = match self.ended.get(&id) {
            Some(Some(known)) => (known.clone(), 1),
            earlier => {
                let cost = if earlier.is_some() { SLOW_COMPARISON } else { 1 };
                (view.read_store(|store| store.ended_of(id))?.into(), cost)
            }
        };
        self.ended.insert(id, Some(Rc::clone(&jobs)));
        self.budget.spend(Item::Comparisons, jobs.len() * cost_of_each)?;
        Ok(jobs)
    }

    /// The states of an array's elements that have ended.
    pub(in crate::app) fn ended_elements(
        &mut self,
        view: &mut View,
        id: JobId,
    ) -> Result<Arc<ElementStates>> {
        if let Some(known) = self.elements.get(&id) {
            return Ok(known.clone());
        }
        let states = Arc::new(self.ended_of(view, id)?.iter().collect::<ElementStates>());
        self.elements.insert(id, states.clone());
        Ok(states)
    }

    /// Records a job that the request has submitted, so that a later job's dependency can name it.
    pub(in crate::app) fn note_submission(&mut self, name: &str, id: JobId) {
        self.own_jobs.note(name, id);
    }

    /// Records that the request has acted on a submission, whose ended jobs must then be read again.
    pub(in crate::app) fn note_change(&mut self, id: JobId) {
        self.elements.remove(&id);
        if let Some(known) = self.ended.get_mut(&id) {
            *known = None;
        }
    }

    /// Charges the budget for a job's list of hosts. The engine resolves the list once for each class in
    /// each queue that it tries. Mistakes in the list are ignored here, since the engine reports them.
    pub(in crate::app) fn count_class(
        &mut self,
        config: &Config,
        queues: &[Name],
        request: &Request,
        hosts: &[Name],
    ) -> Result<()> {
        if hosts.is_empty() {
            return Ok(());
        }
        let class = (queues.to_vec(), request.clone());
        if self.classes.contains(&class) {
            return Ok(());
        }
        self.budget.spend(Item::Hosts, 0)?;
        let words: Vec<_> = hosts.iter().map(|word| &**word).collect();
        let mut work = 0;
        _ = config.host_set_counting(&words, &mut work);
        self.budget.spend(Item::Hosts, work * queues.len().max(1))?;
        self.classes.insert(class);
        Ok(())
    }
}
