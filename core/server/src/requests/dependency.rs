//! Turns a dependency as it was written into one on ids.

use std::collections::{BTreeMap, btree_map::Entry};

use capstan_engine::{Caller, History};
use capstan_model::{Dependency, Job, JobRef, StateCounts, Target};
use tonic::Status;

use super::{budget::Item, invalid, lookups::Lookups};
use crate::controller::Controller;

fn unknown(what: String) -> Status {
    Status::not_found(format!("it depends on {what}"))
}

impl Controller {
    /// Also gives, for each job that the dependency is about, the part that has ended.
    pub(super) fn dependency(
        &mut self,
        caller: &Caller,
        written: &str,
        lookups: &mut Lookups,
    ) -> Result<(Dependency, History), Status> {
        let parsed = written.parse::<Dependency<Target>>().map_err(invalid)?.without_repeats();
        let mut resolved = BTreeMap::new();
        let dependency = parsed.resolve(|target| {
            let is_named = matches!(target, Target::Named(_));
            if is_named {
                lookups.budget.spend(Item::Jobs, 0)?;
            }
            let jobs: &Vec<_> = match resolved.entry(target.clone()) {
                Entry::Occupied(known) => known.into_mut(),
                Entry::Vacant(place) => place.insert(self.find(caller, target, lookups)?),
            };
            if is_named {
                lookups.budget.spend(Item::Jobs, jobs.len() - 1)?;
            }
            Ok::<_, Status>(jobs.clone())
        })?;
        let mut history = History::new();
        for target in resolved.into_values().flatten() {
            history.insert(target, self.ended_part(target, lookups)?);
        }
        Ok((dependency, history))
    }

    fn ended_part(&mut self, target: JobRef, lookups: &mut Lookups) -> Result<StateCounts, Status> {
        if let Some(known) = lookups.history.get(&target) {
            return Ok(*known);
        }
        let mut tally = StateCounts::default();
        for job in lookups.ended_of(self, target.id)?.iter() {
            tally.add(job, target);
        }
        lookups.history.insert(target, tally);
        Ok(tally)
    }

    /// A name stands for the caller's latest job of that name, and a pattern for all that fit it.
    /// There is at least one.
    fn find(
        &mut self,
        caller: &Caller,
        target: &Target,
        lookups: &mut Lookups,
    ) -> Result<Vec<JobRef>, Status> {
        match target {
            Target::Job(job) => {
                let job = match job.index {
                    Some(_) => *job,
                    None => self.element_numbered(job.id)?.unwrap_or(*job),
                };
                let config = self.engine.config().clone();
                let is_it = |other: &Job| {
                    other.covers(job) && caller.may_see(&config, &other.request.owner)
                };
                let exists = lookups.history.contains_key(&job)
                    || self.engine.candidates(&job.into()).any(is_it)
                    || lookups.ended_of(self, job.id)?.iter().any(is_it);
                if exists {
                    Ok(vec![job])
                } else {
                    Err(unknown(format!("job {job}, which is not found")))
                }
            }
            Target::Named(pattern) => {
                let found = self.jobs_named(caller.user.uid, pattern, lookups)?;
                if found.is_empty() {
                    return Err(unknown(format!(
                        "`{pattern:.80}`, and no recent job of yours has that name"
                    )));
                }
                Ok(found.into_iter().map(|id| JobRef { id, index: None }).collect())
            }
        }
    }
}
