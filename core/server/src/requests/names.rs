//! The jobs that a name in a dependency stands for.

use std::collections::HashMap;

use capstan_model::{Job, JobId, JobRef, names};
use tonic::Status;

use crate::controller::Controller;

const MOST_NAMES: usize = 20_000;
const LONGEST_NAME: usize = 256;

/// The newest job of some of each user's names. A search for one may pass over all later jobs.
#[derive(Default)]
pub(crate) struct JobNames(HashMap<(u32, String), JobId>);

impl JobNames {
    pub(super) fn note(&mut self, uid: u32, name: String, id: JobId) {
        if self.0.len() == MOST_NAMES {
            self.0.clear();
        }
        if name.len() <= LONGEST_NAME {
            self.0.insert((uid, name), id);
        }
    }
}

impl Controller {
    /// A user's newest job of a name, or all that fit a pattern, among those that are live or recent.
    pub(super) fn jobs_named(&mut self, uid: u32, pattern: &str) -> Result<Vec<JobRef>, Status> {
        let fits =
            |job: &Job| job.request.owner.uid == uid && names::matches(pattern, &job.spec.name);
        let (since, whole) = (self.recently(), |job: &Job| JobRef { index: None, ..job.reference });
        let most = if pattern.contains('*') { usize::MAX } else { 1 };
        if let Some(&id) = self.names.0.get(&(uid, pattern.into())).filter(|_| most == 1) {
            let is_recent = |job: &Job| job.end().is_some_and(|end| end.at >= since);
            if self.engine.live_jobs(Some(id)).next().is_some()
                || self.store(|store| store.ended_of(id))?.iter().any(is_recent)
            {
                return Ok(vec![JobRef { id, index: None }]);
            }
        }
        let live = self.engine.live_jobs(None).rev().filter(|job| fits(job));
        let mut found: Vec<_> = live.take(most).map(whole).collect();
        let after = found.first().filter(|_| most == 1).map(|job| job.id).unwrap_or_default();
        found.extend(
            self.store(|store| store.latest_ended(after, since, fits, most))?.iter().map(whole),
        );
        found.sort_unstable();
        found.dedup();
        found.drain(..found.len().saturating_sub(most));
        if let ([only], 1) = (&found[..], most) {
            self.names.note(uid, pattern.into(), only.id);
        }
        Ok(found)
    }
}
