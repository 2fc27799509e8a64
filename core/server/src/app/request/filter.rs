//! Works out which jobs a request is about.

use std::sync::Arc;

use capstan_api::{MAX_SELECTORS_PER_REQUEST, v1};
use capstan_config::{Config, HostSet};
use capstan_engine::Caller;
use capstan_model::{Job, JobId, JobRef, JobSelector, Owner, names};

use super::{Budget, Item, hosts_named, options::MAX_NAME_BYTES};
use crate::{
    error::{OperationError, Result},
    txn::View,
};

/// The element of an array that goes by this number, as elements do in Slurm's commands. The result
/// is `None` if the number is the id of an active submission.
pub(super) fn element_numbered(view: &mut View, number: JobId) -> Result<Option<JobRef>> {
    if view.engine().active_jobs(Some(number)).next().is_some() {
        return Ok(None);
    }
    let nearest = view.read_store(|store| store.job_at_or_before(number))?;
    Ok(nearest.and_then(|job| job.numbering().element(number)))
}

fn parse_selector(view: &mut View, text: &str, budget: &mut Budget) -> Result<JobSelector> {
    let mut work = 0;
    let given = JobSelector::parse_counting(text, &mut work).map_err(OperationError::invalid)?;
    let Some(indices) = &given.indices else {
        return Ok(element_numbered(view, given.id)?.map_or(given, Into::into));
    };
    // Indices with gaps between them are picked out of an array one by one.
    if text.contains(':') {
        budget.spend(Item::Indices, work + indices.len() as usize)?;
    }
    Ok(given)
}

/// A request's choice of jobs, checked and resolved for its caller.
pub(in crate::app) struct Filter {
    selectors: Vec<JobSelector>,
    hosts: Option<HostSet>,
    given: v1::JobFilter,
    caller: Caller,
    config: Arc<Config>,
}

impl Filter {
    pub(in crate::app) fn resolve(
        view: &mut View,
        caller: &Caller,
        given: Option<v1::JobFilter>,
        budget: &mut Budget,
    ) -> Result<Self> {
        let mut given = given.unwrap_or_default();
        let config = view.config().clone();
        if given.selectors.len() > MAX_SELECTORS_PER_REQUEST {
            return Err(OperationError::invalid(format!(
                "a request names at most {MAX_SELECTORS_PER_REQUEST} jobs"
            )));
        }
        for pattern in [&mut given.name, &mut given.project] {
            *pattern = names::simplify_pattern(pattern);
            if pattern.len() > 2 * MAX_NAME_BYTES {
                return Err(OperationError::invalid("a pattern is longer than any name"));
            }
        }
        if !given.queue.is_empty() {
            let queues: Vec<_> =
                view.engine().queues().into_iter().map(|queue| queue.name).collect();
            if !queues.iter().any(|name| **name == given.queue) {
                let near = names::did_you_mean(&given.queue, queues);
                return Err(OperationError::not_found(format!(
                    "no queue is called `{}`{near}",
                    given.queue
                )));
            }
        }
        let mut selectors = Vec::new();
        for text in std::mem::take(&mut given.selectors) {
            selectors.push(parse_selector(view, &text, budget)?);
        }
        let mut hosts = None;
        if !given.host.is_empty() {
            hosts = Some(hosts_named(&config, std::slice::from_ref(&given.host))?);
        }
        Ok(Self { selectors, hosts, given, caller: caller.clone(), config })
    }

    /// The jobs that the request names by id, if it names any.
    pub(in crate::app) fn selectors(&self) -> &[JobSelector] {
        &self.selectors
    }

    /// Whether the filter is for the caller's own jobs alone.
    pub(in crate::app) fn is_for_caller(&self) -> bool {
        self.given.user.is_empty() && self.selectors.is_empty()
    }

    /// Whether the filter is for the jobs of every user.
    pub(in crate::app) fn is_for_everyone(&self) -> bool {
        self.given.user == "all" || (self.given.user.is_empty() && !self.selectors.is_empty())
    }

    /// Whether the caller may see this user's jobs, and the filter is for them.
    pub(in crate::app) fn admits_owner(&self, owner: &Owner) -> bool {
        let is_named = if self.is_for_caller() {
            owner.uid == self.caller.user.uid
        } else {
            self.is_for_everyone() || self.config.names_user(&self.given.user, owner)
        };
        is_named && self.caller.may_see(&self.config, owner)
    }

    /// Whether the caller may see the job, and the job meets every part of the filter but the selectors.
    pub(in crate::app) fn admits(&self, job: &Job) -> bool {
        let given = &self.given;
        let request = &job.request;
        let is_on = |hosts: &HostSet| {
            let allocations = job.latest_run().map_or(&[][..], |run| &run.allocations);
            allocations.iter().any(|allocation| hosts.contains_key(&allocation.host))
        };
        let fits = |pattern: &str, text: &str| pattern.is_empty() || names::matches(pattern, text);
        self.admits_owner(&request.owner)
            && (given.queue.is_empty() || job.is_in_queue(&given.queue))
            && self.hosts.as_ref().is_none_or(is_on)
            && fits(&given.name, &job.spec.name)
            && fits(&given.project, &request.project)
    }
}
