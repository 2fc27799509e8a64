//! Which jobs a request is about.

use std::sync::Arc;

use capstan_api::{MAX_SELECTORS_PER_REQUEST, v1};
use capstan_config::{Config, HostSet};
use capstan_engine::Caller;
use capstan_model::{Job, JobId, JobRef, JobSelector, names};
use tonic::Status;

use super::{
    budget::{Budget, Item},
    invalid,
    options::MAX_NAME_BYTES,
};
use crate::controller::Controller;

pub(super) struct Filter {
    pub(super) selectors: Vec<JobSelector>,
    pub(super) hosts: Option<HostSet>,
    given: v1::JobFilter,
    caller: Caller,
    config: Arc<Config>,
}

impl Controller {
    /// The element of an array that goes by this number, if it is not the id of a submission.
    pub(super) fn element_numbered(&mut self, number: JobId) -> Result<Option<JobRef>, Status> {
        if self.engine.live_jobs(Some(number)).next().is_some() {
            return Ok(None);
        }
        let nearest = self.store(|store| store.job_at_or_before(number))?;
        Ok(nearest.and_then(|job| job.numbering().element(number)))
    }

    fn selector(&mut self, text: &str, budget: &mut Budget) -> Result<JobSelector, Status> {
        let mut work = 0;
        let given = JobSelector::parse_counting(text, &mut work).map_err(invalid)?;
        let Some(indices) = &given.indices else {
            return Ok(self.element_numbered(given.id)?.map_or(given, Into::into));
        };
        // Indices with gaps between them are picked out of an array one by one.
        if text.contains(':') {
            budget.spend(Item::Indices, work + indices.len() as usize)?;
        }
        Ok(given)
    }

    pub(super) fn filter(
        &mut self,
        caller: &Caller,
        given: Option<v1::JobFilter>,
        budget: &mut Budget,
    ) -> Result<Filter, Status> {
        let (mut given, config) = (given.unwrap_or_default(), self.engine.config().clone());
        if given.selectors.len() > MAX_SELECTORS_PER_REQUEST {
            return Err(invalid(format!(
                "a request names at most {MAX_SELECTORS_PER_REQUEST} jobs"
            )));
        }
        for pattern in [&mut given.name, &mut given.project] {
            *pattern = names::simplify_pattern(pattern);
            if pattern.len() > 2 * MAX_NAME_BYTES {
                return Err(invalid("a pattern is longer than any name"));
            }
        }
        let queues: Vec<_> = self.engine.queues().into_iter().map(|queue| queue.name).collect();
        if !given.queue.is_empty() && !queues.iter().any(|name| **name == given.queue) {
            let near = names::did_you_mean(&given.queue, queues);
            return Err(Status::not_found(format!("no queue is called `{}`{near}", given.queue)));
        }
        Ok(Filter {
            selectors: std::mem::take(&mut given.selectors)
                .iter()
                .map(|text| self.selector(text, budget))
                .collect::<Result<_, _>>()?,
            hosts: (!given.host.is_empty())
                .then(|| self.hosts_named(std::slice::from_ref(&given.host)))
                .transpose()?,
            given,
            caller: caller.clone(),
            config,
        })
    }
}

impl Filter {
    /// Whether the caller may see the job, and it meets every part but the selectors.
    pub(super) fn admits(&self, job: &Job) -> bool {
        let (given, request) = (&self.given, &job.request);
        let is_of_user = match &*given.user {
            "" => !self.selectors.is_empty() || request.owner.uid == self.caller.user.uid,
            name => name == "all" || self.config.names_user(name, &request.owner),
        };
        let mut seats = job.latest_run().into_iter().flat_map(|run| &run.seats);
        let fits = |pattern: &str, text: &str| pattern.is_empty() || names::matches(pattern, text);
        is_of_user
            && self.caller.may_see(&self.config, &request.owner)
            && (given.queue.is_empty() || *request.queue == given.queue)
            && self
                .hosts
                .as_ref()
                .is_none_or(|hosts| seats.any(|seat| hosts.contains_key(&seat.host)))
            && fits(&given.name, &job.spec.name)
            && fits(&given.project, &request.project)
    }
}
