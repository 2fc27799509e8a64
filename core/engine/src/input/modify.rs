//! `cmod` and `cswitch`.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use capstan_model::{Dependency, Job, JobSpec, Name, Phase, Request, Requirement, Size, Timestamp};

use super::{Caller, History};
use crate::{Engine, schedule::Breach, state::Demand};

/// New values for a job. `None` leaves a value as it is, and `Some(None)` clears it.
#[derive(Debug, Clone, Default)]
#[allow(missing_docs, reason = "each is the field of that name in a request or a spec")]
pub struct Changes {
    pub queue: Option<Name>,
    pub project: Option<Name>,
    pub account: Option<Name>,
    pub qos: Option<Name>,
    pub requeue: Option<bool>,
    pub nice: Option<i32>,
    pub site_factor: Option<i32>,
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
        if self.begin.is_some() {
            spec.requeued = None;
        }
        set(&mut spec.after, &self.after, "dependency", &mut names);
        set(&mut spec.rerunnable, &self.rerunnable.map(Some), "rerunnability", &mut names);
        set(&mut request.account, &self.account, "account", &mut names);
        set(&mut request.qos, &self.qos, "QOS", &mut names);
        let fixed = names.len();
        if self.hosts.is_some() {
            request.avoided_hosts.clear();
        }
        set(&mut spec.requeue, &self.requeue.map(Some), "requeueing", &mut names);
        set(&mut spec.nice, &self.nice, "nice value", &mut names);
        set(&mut spec.site_factor, &self.site_factor, "site factor", &mut names);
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
    pub(super) fn modify(
        &mut self,
        caller: &Caller,
        job: &mut Job,
        changes: &Changes,
        now: Timestamp,
    ) -> Result<String, String> {
        let (old_queue, old_spec, old_demand) =
            (job.request.queue.clone(), job.spec.clone(), self.demand(&job.request));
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
        caller
            .may_adjust(&self.config, &old_spec, &job.spec)
            .map_err(|refusal| refusal.to_string())?;
        if changes.account.is_some() || changes.qos.is_some() {
            self.admit(Arc::make_mut(&mut job.request)).map_err(|refusal| refusal.to_string())?;
        }
        if job.request.queue != old_queue {
            self.check_entry(&job.request).map_err(|refusal| refusal.to_string())?;
            job.place = None;
        }
        self.check_request(&job.request, job.count(), Some(&old_demand))
            .map_err(|refusal| refusal.to_string())?;
        let demand = self.demand(&job.request);
        if let Some(run) = job.run() {
            self.check_running(job, &old_demand, &demand)?;
            let (run_limit, owners_max) =
                self.running_limit(caller, run, changes, &old_demand, &demand)?;
            if let Some(booked) = self.delayed_by(run, run_limit, now)
                && !caller.is_administrator(&self.config)
            {
                return Err(format!(
                    "a longer run would delay job {booked}, for which its room is booked; an administrator can allow that"
                ));
            }
            // Its hosts may be out of hearing, and would then keep to the lease that they know.
            let limits = capstan_model::Limits {
                run: run_limit,
                lease: run.limits.lease,
                ..self.limits(job, &demand, &run.seats)
            };
            if let Phase::Running(run) = &mut job.phase {
                (run.limits, run.owners_max_limit) = (limits, Some(owners_max));
            }
        } else {
            self.limit_waiting(caller, job, changes, &old_demand, &demand)?;
        }
        self.watch(changes.history.clone());
        Ok(match &names[..] {
            [] => "Left unchanged".into(),
            ["queue"] => format!("Switched from queue {old_queue} to {}", job.request.queue),
            names => format!("Modified ({})", names.join(", ")),
        })
    }

    /// Checks that a job that has started may go on where it is, in another class.
    fn check_running(&self, job: &Job, old: &Demand, new: &Demand) -> Result<(), String> {
        let Some(run) = job.run().filter(|_| new.class != old.class) else { return Ok(()) };
        let (queue, is_switched) = (&new.request.queue, new.request.queue != old.request.queue);
        let is_new = |breach: &Breach| {
            breach.meter.as_ref().is_none_or(|meter| !old.quota.is_counted_by(meter))
        };
        let is_outside =
            |host: &&Name| self.hosts.id(host).is_none_or(|id| new.hosts.level(id).is_none());
        let outside = run.seats.iter().map(|seat| &seat.host).find(is_outside);
        let slot_limit = self.slot_limit(&job.request).filter(|limit| limit.is_of_queue());
        Err(if let Some(breach) = self.breaches(new).find(is_new) {
            breach.text
        } else if let Some(host) = outside.filter(|_| is_switched) {
            format!("it runs on {host}, which is not a host of queue `{queue}`")
        } else if let Some(limit) = slot_limit.filter(|_| is_switched) {
            format!(
                "its owner holds {} of the {} slots that queue `{queue}` allows",
                limit.held, limit.most
            )
        } else {
            return Ok(());
        })
    }
}
