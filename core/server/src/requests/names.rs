//! The jobs that a name in a dependency stands for.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    sync::Arc,
};

use capstan_model::{Job, JobId, JobSpec, names};
use tonic::Status;

use super::{budget::Item, lookups::Lookups};
use crate::controller::Controller;

const MAX_NAMES: usize = 20_000;
const LONGEST_NAME: usize = 256;

/// The newest job of some of each user's names. A search for one may pass over all later jobs.
#[derive(Default)]
pub(crate) struct JobNames(HashMap<(u32, String), JobId>);

impl JobNames {
    pub(super) fn note(&mut self, uid: u32, name: String, id: JobId) {
        if self.0.len() == MAX_NAMES {
            self.0.clear();
        }
        if name.len() <= LONGEST_NAME {
            self.0.insert((uid, name), id);
        }
    }
}

/// What a request knows of its caller's jobs. Its first search can stop at the newest job of a name.
/// Its second reads them all, and no later one passes over the cluster's jobs again.
#[derive(Default)]
pub(super) struct OwnJobs {
    has_searched: bool,
    by_name: Option<BTreeMap<String, BTreeSet<JobId>>>,
}

impl OwnJobs {
    /// Adds a job that the request has submitted.
    pub(super) fn note(&mut self, name: &str, id: JobId) {
        if let Some(by_name) = &mut self.by_name {
            by_name.entry(name.into()).or_default().insert(id);
        }
    }
}

impl Controller {
    /// A user's newest job of a name, or all that fit a pattern, among those that are live or recent.
    pub(super) fn jobs_named(
        &mut self,
        uid: u32,
        pattern: &str,
        lookups: &mut Lookups,
    ) -> Result<BTreeSet<JobId>, Status> {
        let is_plain = !pattern.contains('*');
        if is_plain && let Some(&id) = self.names.0.get(&(uid, pattern.into())) {
            let since = self.recently();
            let is_recent = |job: &Job| job.end().is_some_and(|end| end.at >= since);
            if self.engine.live_jobs(Some(id)).next().is_some()
                || lookups.ended_of(self, id)?.iter().any(is_recent)
            {
                return Ok([id].into());
            }
        }
        let mut found = if std::mem::replace(&mut lookups.own_jobs.has_searched, true) {
            self.search_again(uid, pattern, lookups)?
        } else {
            self.search(uid, pattern)?.into_iter().map(|(id, _)| id).collect()
        };
        if is_plain && let Some(newest) = found.pop_last() {
            self.names.note(uid, pattern.into(), newest);
            return Ok([newest].into());
        }
        Ok(found)
    }

    /// The jobs that fit a pattern. For a plain name they include the newest, and may lack others.
    fn search(&mut self, uid: u32, pattern: &str) -> Result<Vec<(JobId, Arc<JobSpec>)>, Status> {
        let fits =
            |job: &Job| job.request.owner.uid == uid && names::matches(pattern, &job.spec.name);
        let entry = |job: &Job| (job.reference.id, job.spec.clone());
        let (since, most) = (self.recently(), if pattern.contains('*') { usize::MAX } else { 1 });
        let live = self.engine.live_jobs(None).rev().filter(|job| fits(job));
        let mut found: Vec<_> = live.take(most).map(entry).collect();
        let after = match found.first() {
            Some((newest, _)) if most == 1 => *newest,
            _ => JobId(0),
        };
        found.extend(
            self.store(|store| store.latest_ended(after, since, fits, most))?.iter().map(entry),
        );
        Ok(found)
    }

    fn search_again(
        &mut self,
        uid: u32,
        pattern: &str,
        Lookups { own_jobs, budget, .. }: &mut Lookups,
    ) -> Result<BTreeSet<JobId>, Status> {
        if own_jobs.by_name.is_none() {
            let all = self.search(uid, "*")?;
            own_jobs.by_name = Some(BTreeMap::new());
            for (id, spec) in all {
                own_jobs.note(&spec.name, id);
            }
        }
        let by_name = own_jobs.by_name.get_or_insert_default();
        let Some((start, _)) = pattern.split_once('*') else {
            return Ok(by_name
                .get(pattern)
                .and_then(BTreeSet::last)
                .copied()
                .into_iter()
                .collect());
        };
        let mut found = BTreeSet::new();
        let later = by_name.range(start.to_owned()..);
        for (name, ids) in later.take_while(|(name, _)| name.starts_with(start)) {
            budget.spend(Item::Comparisons, 1 + name.len())?;
            if names::matches(pattern, name) {
                found.extend(ids);
            }
        }
        Ok(found)
    }
}
