//! What one request has looked up so far, so that naming a thing again costs next to nothing.

use std::{
    collections::{BTreeMap, BTreeSet},
    rc::Rc,
};

use capstan_config::Config;
use capstan_engine::History;
use capstan_model::{Job, JobId, Name, Request};
use tonic::Status;

use super::{
    budget::{Budget, Item, SLOW_COMPARISON},
    names::OwnJobs,
};
use crate::controller::Controller;

/// It lasts for one request.
#[derive(Default)]
pub(super) struct Lookups {
    pub(super) budget: Budget,
    pub(super) own_jobs: OwnJobs,
    /// The part that has ended of each job that a dependency has named.
    pub(super) history: History,
    /// The ended jobs of each submission that was read; `None` if they have changed since.
    ended: BTreeMap<JobId, Option<Rc<[Job]>>>,
    /// The queues and requests of the jobs whose lists of hosts have been counted.
    classes: BTreeSet<(Vec<Name>, Request)>,
}

impl Lookups {
    /// The jobs of a submission that have ended. The caller is charged for a look at each.
    pub(super) fn ended_of(
        &mut self,
        controller: &mut Controller,
        id: JobId,
    ) -> Result<Rc<[Job]>, Status> {
        self.budget.spend(Item::Comparisons, 0)?;
        let (jobs, cost_of_each) = match self.ended.get(&id) {
            Some(Some(known)) => (known.clone(), 1),
            earlier => {
                let cost = if earlier.is_some() { SLOW_COMPARISON } else { 1 };
                (controller.store(|store| store.ended_of(id))?.into(), cost)
            }
        };
        self.ended.insert(id, Some(Rc::clone(&jobs)));
        self.budget.spend(Item::Comparisons, jobs.len() * cost_of_each)?;
        Ok(jobs)
    }

    /// Notes that the request has acted on a submission.
    pub(super) fn note_change(&mut self, id: JobId) {
        if let Some(known) = self.ended.get_mut(&id) {
            *known = None;
        }
    }

    /// Counts a list of hosts that a job is to have. The engine resolves the list once for each class
    /// in each queue that it tries, and names its mistakes.
    pub(super) fn count_class(
        &mut self,
        config: &Config,
        queues: &[Name],
        request: &Request,
        hosts: &[Name],
    ) -> Result<(), Status> {
        if hosts.is_empty() {
            return Ok(());
        }
        let class = (queues.to_vec(), request.clone());
        if self.classes.contains(&class) {
            return Ok(());
        }
        self.budget.spend(Item::Hosts, 0)?;
        let (words, mut work) = (hosts.iter().map(|word| &**word).collect::<Vec<_>>(), 0);
        _ = config.host_set_counting(&words, &mut work);
        self.budget.spend(Item::Hosts, work * queues.len().max(1))?;
        self.classes.insert(class);
        Ok(())
    }
}
