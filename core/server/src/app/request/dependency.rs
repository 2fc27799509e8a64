//! Resolves a dependency as it was written, with names and patterns, to a dependency on job ids.

use std::collections::{BTreeMap, btree_map::Entry};

use capstan_engine::{Caller, History};
use capstan_model::{Dependency, Job, JobRef, StateCounts, Target};

use super::{Item, JobNames, Lookups, filter::element_numbered, names::jobs_named};
use crate::{
    error::{OperationError, Result},
    txn::View,
};

/// Returns the dependency and, for each job that it names, the counts of the elements that have ended.
pub(super) fn resolve(
    view: &mut View,
    caller: &Caller,
    written: &str,
    job_names: &JobNames,
    lookups: &mut Lookups,
) -> Result<(Dependency, History)> {
    let parsed = written.parse::<Dependency<Target>>().map_err(OperationError::invalid)?;
    let mut resolved = BTreeMap::new();
    let dependency = parsed.without_repeats().resolve(|target| {
        let is_named = matches!(target, Target::Named(_));
        if is_named {
            lookups.budget.spend(Item::Jobs, 0)?;
        }
        let jobs: &Vec<_> = match resolved.entry(target.clone()) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(place) => place.insert(match target {
                Target::Job(job) => vec![find_by_id(view, caller, *job, lookups)?],
                Target::Named(pattern) => find_by_name(view, caller, pattern, job_names, lookups)?,
            }),
        };
        if is_named {
            lookups.budget.spend(Item::Jobs, jobs.len() - 1)?;
        }
        Ok::<_, OperationError>(jobs.clone())
    })?;
    let mut history = History::default();
    for target in resolved.into_values().flatten() {
        history.counts.insert(target, ended_counts(view, target, lookups)?);
    }
    for array in dependency.paired_arrays() {
        history.elements.insert(array, lookups.ended_elements(view, array)?);
    }
    Ok((dependency, history))
}

fn ended_counts(view: &mut View, target: JobRef, lookups: &mut Lookups) -> Result<StateCounts> {
    if let Some(known) = lookups.history.get(&target) {
        return Ok(*known);
    }
    let mut counts = StateCounts::default();
    for job in lookups.ended(view, &target.into())?.iter() {
        counts.add(job, target);
    }
    lookups.history.insert(target, counts);
    Ok(counts)
}

/// The job or element that an id stands for, which must exist and be visible to the caller.
fn find_by_id(
    view: &mut View,
    caller: &Caller,
    given: JobRef,
    lookups: &mut Lookups,
) -> Result<JobRef> {
    let job = match given.index {
        Some(_) => given,
        None => element_numbered(view, given.id)?.unwrap_or(given),
    };
    let config = view.config().clone();
    let is_match = |other: &Job| other.covers(job) && caller.may_see(&config, &other.request.owner);
    let exists = lookups.history.contains_key(&job)
        || view.engine().candidates(&job.into()).any(is_match)
        || lookups.ended(view, &job.into())?.iter().any(is_match);
    if !exists {
        return Err(OperationError::not_found(format!(
            "it depends on job {job}, which is not found"
        )));
    }
    Ok(job)
}

/// A name stands for the caller's latest job of that name, and a pattern for all of the caller's jobs
/// that fit it. The result is never empty.
fn find_by_name(
    view: &mut View,
    caller: &Caller,
    pattern: &str,
    job_names: &JobNames,
    lookups: &mut Lookups,
) -> Result<Vec<JobRef>> {
    let found = jobs_named(view, caller.user.uid, pattern, job_names, lookups)?;
    if found.is_empty() {
        return Err(OperationError::not_found(format!(
            "it depends on `{pattern:.80}`, and no recent job of yours has that name"
        )));
    }
    Ok(found.into_iter().map(|id| JobRef { id, index: None }).collect())
}
