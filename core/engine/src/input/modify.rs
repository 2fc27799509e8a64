//! `cmod` and `cswitch`.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use capstan_model::{Dependency, Job, JobSpec, Name, Phase, Request, Requirement, Size, Timestamp};

use super::History;
use crate::Engine;

/// New values for a job. `None` leaves a value as it is, and `Some(None)` clears it.
#[derive(Debug, Clone, Default)]
#[allow(missing_docs, reason = "each is the field of that name in a request or a spec")]
pub struct Changes {
    pub queue: Option<Name>,
    pub project: Option<Name>,
    pub slots: Option<u32>,
    pub requirement: Option<Requirement>,
    pub run_limit: Option<Option<Duration>>,
    pub hosts: Option<Vec<Name>>,
    pub exclusive: Option<bool>,
    pub name: Option<String>,
    pub memory_limit: Option<Option<Size>>,
    pub begin: Option<Option<Timestamp>>,
    pub after: Option<Option<Dependency>>,
    pub array_limit: Option<Option<u32>>,
    pub rerunnable: Option<bool>,
    /// These are added to those that it has.
    pub labels: BTreeMap<Name, Name>,
    /// The history of the jobs that `after` names.
    pub history: History,
}

/// Applies one change, and notes its name if it makes a difference.
fn set<T: Clone + PartialEq>(
    value: &mut T,
    new: &Option<T>,
    name: &'static str,
    changed: &mut Vec<&'static str>,
) {
    if let Some(new) = new.as_ref().filter(|new| *new != value) {
        *value = new.clone();
        changed.push(name);
    }
}

impl Changes {
    /// Gives the names of what changed, and how many of the first of those are fixed by a start.
    fn apply(&self, request: &mut Request, spec: &mut JobSpec) -> (Vec<&'static str>, usize) {
        let mut names = Vec::new();
        set(&mut request.slots, &self.slots, "slots", &mut names);
        set(&mut request.requirement, &self.requirement, "requirement", &mut names);
        set(&mut request.hosts, &self.hosts, "hosts", &mut names);
        set(&mut request.exclusive, &self.exclusive, "exclusiveness", &mut names);
        set(&mut spec.memory_limit, &self.memory_limit, "memory limit", &mut names);
        set(&mut spec.begin, &self.begin, "begin time", &mut names);
        set(&mut spec.after, &self.after, "dependency", &mut names);
        set(&mut spec.rerunnable, &self.rerunnable.map(Some), "rerunnability", &mut names);
        let fixed = names.len();
        set(&mut request.queue, &self.queue, "queue", &mut names);
        set(&mut request.project, &self.project, "project", &mut names);
        set(&mut request.run_limit, &self.run_limit, "run limit", &mut names);
        set(&mut spec.name, &self.name, "name", &mut names);
        set(&mut spec.array_limit, &self.array_limit, "array limit", &mut names);
        let labels = spec.labels.clone().into_iter().chain(self.labels.clone()).collect();
        set(&mut spec.labels, &Some(labels), "labels", &mut names);
        (names, fixed)
    }
}

impl Engine {
    /// Changes `job`, a copy, if its queue would take the result. Says what was changed.
    pub(super) fn modify(&mut self, job: &mut Job, changes: &Changes) -> Result<String, String> {
        let old_queue = job.request.queue.clone();
        let (names, fixed) =
            changes.apply(Arc::make_mut(&mut job.request), Arc::make_mut(&mut job.spec));
        if fixed > 0 && job.run().is_some() {
            return Err(format!("its {} cannot be changed while it runs", names[0]));
        } else if job.spec.array_limit.is_some() && job.reference.index.is_none() {
            return Err("it is not an array".into());
        } else if job
            .spec
            .after
            .iter()
            .flat_map(Dependency::targets)
            .any(|target| job.covers(*target))
        {
            return Err("it cannot depend on itself".into());
        }
        if job.request.queue != old_queue {
            self.check_entry(&job.request).map_err(|refusal| refusal.to_string())?;
            job.place = None;
        }
        self.check_request(&job.request).map_err(|refusal| refusal.to_string())?;
        let demand = self.demand(&job.request);
        if let Some(run) = job.run() {
            let is_outside = |host: &&Name| {
                self.hosts.id(host).is_none_or(|id| demand.hosts.level(id).is_none())
            };
            let outside = run.seats.iter().map(|seat| &seat.host).find(is_outside);
            if let Some(host) = outside.filter(|_| job.request.queue != old_queue) {
                return Err(format!(
                    "it runs on {host}, which is not a host of queue `{}`",
                    job.request.queue
                ));
            }
            let limit = self
                .slot_limit(&job.request)
                .filter(|limit| limit.level == "queue" && job.request.queue != old_queue);
            if let Some(limit) = limit {
                return Err(format!(
                    "its owner holds {} of the {} slots that queue `{}` allows",
                    limit.held, limit.most, limit.name
                ));
            }
            // Its hosts may be out of hearing, and would then keep to the lease that they know.
            let limits = capstan_model::Limits {
                lease: run.limits.lease,
                ..self.limits(job, &demand, &run.seats)
            };
            if let Phase::Running(run) = &mut job.phase {
                run.limits = limits;
            }
        }
        self.watch(changes.history.clone());
        Ok(match &names[..] {
            [] => "Left unchanged".into(),
            ["queue"] => format!("Switched from queue {old_queue} to {}", job.request.queue),
            names => format!("Modified ({})", names.join(", ")),
        })
    }
}
