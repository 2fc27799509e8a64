//! Finds the jobs that a name or a pattern in a dependency stands for.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    sync::{Arc, Mutex},
};

use capstan_model::{Job, JobId, JobSpec, names};

use super::{Item, Lookups, recent_since};
use crate::{
    error::Result,
    sync::lock,
    txn::{Subscriber, Timings, View},
};

/// When the cache has this many names, it is emptied.
const MAX_CACHED_NAMES: usize = 20_000;
const MAX_CACHED_NAME_BYTES: usize = 256;

/// Caches each user's newest job of a name, since a search for the job may pass over all later jobs.
/// A clone shares the same cache. Only requests on the core's thread use it.
#[derive(Clone, Default)]
pub(crate) struct JobNames(Arc<Mutex<HashMap<(u32, String), JobId>>>);

impl JobNames {
    pub(in crate::app) fn note(&self, uid: u32, name: String, id: JobId) {
        let mut newest = lock(&self.0);
        if newest.len() == MAX_CACHED_NAMES {
            newest.clear();
        }
        if name.len() <= MAX_CACHED_NAME_BYTES {
            newest.insert((uid, name), id);
        }
    }

    pub(in crate::app) fn clear(&self) {
        lock(&self.0).clear();
    }

    fn newest(&self, uid: u32, name: &str) -> Option<JobId> {
        lock(&self.0).get(&(uid, name.into())).copied()
    }
}

impl Subscriber for JobNames {
    /// The cache may name jobs of the failed batch, whose ids will be given out again.
    fn commit_failed(&self, _: &Timings) {
        self.clear();
    }
}

/// What one request knows of its caller's jobs.
///
/// The request's first search can stop at the newest job of a name. The second search indexes all of
/// the caller's jobs, so that no later search has to pass over the cluster's jobs again.
#[derive(Default)]
pub(super) struct OwnJobs {
    has_searched: bool,
    by_name: Option<BTreeMap<String, BTreeSet<JobId>>>,
}

impl OwnJobs {
    /// Adds a job to the index, if there is an index.
    pub(super) fn note(&mut self, name: &str, id: JobId) {
        if let Some(by_name) = &mut self.by_name {
            by_name.entry(name.into()).or_default().insert(id);
        }
    }
}

/// A user's newest job of a name, or all their jobs that fit a pattern, among active and recent jobs.
pub(super) fn jobs_named(
    view: &mut View,
    uid: u32,
    pattern: &str,
    job_names: &JobNames,
    lookups: &mut Lookups,
) -> Result<BTreeSet<JobId>> {
    let is_plain = !pattern.contains('*');
    if is_plain && let Some(id) = job_names.newest(uid, pattern) {
        let since = recent_since(view);
        let is_recent = |job: &Job| job.end().is_some_and(|end| end.at >= since);
        if view.engine().active_jobs(Some(id)).next().is_some()
            || lookups.ended_of(view, id)?.iter().any(is_recent)
        {
            return Ok([id].into());
        }
    }
    let mut found = if lookups.own_jobs.has_searched {
        search_index(view, uid, pattern, lookups)?
    } else {
        lookups.own_jobs.has_searched = true;
        search_cluster(view, uid, pattern)?.into_iter().map(|(id, _)| id).collect()
    };
    if is_plain && let Some(newest) = found.pop_last() {
        job_names.note(uid, pattern.into(), newest);
        return Ok([newest].into());
    }
    Ok(found)
}

/// The user's jobs that fit a pattern. For a plain name they include the newest, and may lack others.
fn search_cluster(view: &mut View, uid: u32, pattern: &str) -> Result<Vec<(JobId, Arc<JobSpec>)>> {
    let fits = |job: &Job| job.request.owner.uid == uid && names::matches(pattern, &job.spec.name);
    let entry = |job: &Job| (job.reference.id, job.spec.clone());
    let is_plain = !pattern.contains('*');
    let limit = if is_plain { 1 } else { usize::MAX };
    let active = view.engine().active_jobs(None).rev().filter(|job| fits(job));
    let mut found: Vec<_> = active.take(limit).map(entry).collect();
    let after = match found.first() {
        Some((newest, _)) if is_plain => *newest,
        _ => JobId(0),
    };
    let since = recent_since(view);
    let ended = view.read_store(|store| store.latest_ended(after, since, fits, limit))?;
    found.extend(ended.iter().map(entry));
    Ok(found)
}

/// Searches the request's index of the user's jobs, which the first call builds.
fn search_index(
    view: &mut View,
    uid: u32,
    pattern: &str,
    Lookups { own_jobs, budget, .. }: &mut Lookups,
) -> Result<BTreeSet<JobId>> {
    if own_jobs.by_name.is_none() {
        let all = search_cluster(view, uid, "*")?;
        own_jobs.by_name = Some(BTreeMap::new());
        for (id, spec) in all {
            own_jobs.note(&spec.name, id);
        }
    }
    let by_name = own_jobs.by_name.get_or_insert_default();
    let Some((prefix, _)) = pattern.split_once('*') else {
        let newest = by_name.get(pattern).and_then(BTreeSet::last).copied();
        return Ok(BTreeSet::from_iter(newest));
    };
    let mut found = BTreeSet::new();
    let from_prefix = by_name.range(prefix.to_owned()..);
    for (name, ids) in from_prefix.take_while(|(name, _)| name.starts_with(prefix)) {
        budget.spend(Item::Comparisons, 1 + name.len())?;
        if names::matches(pattern, name) {
            found.extend(ids);
        }
    }
    Ok(found)
}
