//! Changes a job's request and settings, as `cmod`, `cswitch` and `scontrol update` do.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use capstan_model::{
    Dependency, Job, JobSpec, Limits, Name, Phase, Request, Requirement, Run, Size, Timestamp,
    UserAction,
};

use super::{
    RequestError,
    accounts::resolve_account,
    control::Context,
    run_limit,
    validate::{check_pairing, check_queue_access, check_request, known_queue},
};
use crate::cluster::{Cluster, History, ResolvedRequest, limits, run_limits};

/// New values for a job. `None` leaves a value as it is, and `Some(None)` clears it.
#[derive(Debug, Clone, Default)]
#[allow(missing_docs, reason = "each is the field of that name in a request or a spec")]
pub struct Changes {
    /// The queues to wait in, or none to leave them as they are. A running job takes only one.
    pub queues: Vec<Name>,
    pub project: Option<Name>,
    pub account: Option<Name>,
    pub qos: Option<Name>,
    pub requeue: Option<bool>,
    pub nice: Option<i32>,
    pub site_factor: Option<i32>,
    pub slots: Option<u32>,
    /// With `max_hosts`, the job's largest size. A new `slots` without either makes its size fixed.
    pub max_slots: Option<u32>,
    pub max_hosts: Option<u32>,
    pub requirement: Option<Requirement>,
    pub run_limit: Option<Option<Duration>>,
    pub hosts: Option<Vec<Name>>,
    pub exclusive: Option<bool>,
    pub name: Option<String>,
    pub memory_limit: Option<Option<Size>>,
    pub begin: Option<Option<Timestamp>>,
    pub dependency: Option<Option<Dependency>>,
    pub kill_invalid_depend: Option<bool>,
    pub array_limit: Option<Option<u32>>,
    pub rerunnable: Option<bool>,
    /// Labels to add to those that the job has.
    pub labels: BTreeMap<Name, Name>,
    /// The ended part of each job that `dependency` names.
    pub history: History,
}

/// The names of the settings whose values have changed, for the job's history.
#[derive(Default)]
struct Changed(Vec<&'static str>);

impl Changed {
    fn set<T: Clone + PartialEq>(&mut self, name: &'static str, value: &mut T, new: &Option<T>) {
        if let Some(new) = new
            && new != value
        {
            *value = new.clone();
            self.0.push(name);
        }
    }
}

impl Changes {
    /// Applies the changes that only a pending job can take.
    fn apply_before_start(&self, request: &mut Request, spec: &mut JobSpec, changed: &mut Changed) {
        changed.set("slots", &mut request.slots, &self.slots);
        changed.set("requirement", &mut request.requirement, &self.requirement);
        changed.set("hosts", &mut request.hosts, &self.hosts);
        changed.set("exclusiveness", &mut request.exclusive, &self.exclusive);
        changed.set("memory limit", &mut spec.memory_limit, &self.memory_limit);
        changed.set("begin time", &mut spec.begin, &self.begin);
        changed.set("dependency", &mut spec.dependency, &self.dependency);
        let ends = self.kill_invalid_depend.map(Some);
        changed.set("ending on a lost dependency", &mut spec.kill_invalid_depend, &ends);
        changed.set("rerunnability", &mut spec.rerunnable, &self.rerunnable.map(Some));
        changed.set("account", &mut request.account, &self.account);
        changed.set("QOS", &mut request.qos, &self.qos);
        // A begin time or host list of the user's own replaces what a failed attempt had set.
        if self.begin.is_some() {
            spec.requeued = None;
        }
        if self.hosts.is_some() {
            request.avoided_hosts.clear();
        }
    }

    /// Sets the range of a request that has its new slots and requirement. `old` is what it was.
    fn apply_range(
        &self,
        old: &Request,
        request: &mut Request,
        changed: &mut Changed,
    ) -> Result<(), String> {
        let has_new_span = request.requirement.span != old.requirement.span;
        let loses_hosts = has_new_span && old.range.is_some_and(|range| range.hosts.is_some());
        if loses_hosts || self.slots.or(self.max_slots).or(self.max_hosts).is_some() {
            request.set_range(self.max_slots, self.max_hosts)?;
        }
        if request.range != old.range {
            changed.0.push("range of sizes");
        }
        Ok(())
    }

    /// Applies the changes that a running job can take too.
    fn apply_any_time(&self, request: &mut Request, spec: &mut JobSpec, changed: &mut Changed) {
        changed.set("requeueing", &mut spec.requeue, &self.requeue.map(Some));
        changed.set("nice value", &mut spec.nice, &self.nice);
        changed.set("site factor", &mut spec.site_factor, &self.site_factor);
        if let Some(first) = self.queues.first() {
            let mut seen = BTreeSet::new();
            let mut several = self.queues.clone();
            several.retain(|queue| seen.insert(queue.clone()));
            if several.len() == 1 {
                several.clear();
            }
            let mut queues = (request.queue.clone(), std::mem::take(&mut request.queues));
            changed.set("queue", &mut queues, &Some((first.clone(), several)));
            (request.queue, request.queues) = queues;
        }
        changed.set("project", &mut request.project, &self.project);
        changed.set("run limit", &mut request.run_limit, &self.run_limit);
        changed.set("name", &mut spec.name, &self.name);
        changed.set("array limit", &mut spec.array_limit, &self.array_limit);
        let mut labels = spec.labels.clone();
        labels.extend(self.labels.clone());
        changed.set("labels", &mut spec.labels, &Some(labels));
    }
}

/// Changes a copy of a job, if its queue would take the result, and says what was changed.
pub(super) fn modify(
    context: &Context<'_>,
    job: &mut Job,
    changes: &Changes,
) -> Result<UserAction, String> {
    let Context { cluster, caller, .. } = *context;
    let old_spec = job.spec.clone();
    let old = cluster.resolve(&job.request);
    let is_running = job.run().is_some();

    let mut changed = Changed::default();
    let request = Arc::make_mut(&mut job.request);
    let spec = Arc::make_mut(&mut job.spec);
    changes.apply_before_start(request, spec, &mut changed);
    changes.apply_range(&old.asked, request, &mut changed)?;
    if is_running && let Some(name) = changed.0.first() {
        return Err(format!("its {name} cannot be changed while it runs"));
    }
    changes.apply_any_time(request, spec, &mut changed);

    if job.spec.array_limit.is_some() && job.reference.index.is_none() {
        return Err("it is not an array".into());
    }
    if job.spec.dependency.iter().flat_map(Dependency::targets).any(|target| job.covers(*target)) {
        return Err("it cannot depend on itself".into());
    }
    check_pairing(job)?;
    let message = |error: RequestError| error.to_string();
    caller.check_priority_change(cluster.config(), &old_spec, &job.spec).map_err(message)?;
    if changes.account.is_some() || changes.qos.is_some() {
        resolve_account(cluster, Arc::make_mut(&mut job.request)).map_err(message)?;
    }
    if is_running && changes.queues.len() > 1 {
        return Err("it can be in only one queue while it runs".into());
    }
    for name in &changes.queues {
        known_queue(cluster, name).map_err(message)?;
    }
    if is_running || job.request.queues.is_empty() {
        check_in_queue(cluster, job, &job.request.queue, &old).map_err(message)?;
    } else {
        // A queue that has been removed may come back, so the job keeps it.
        for name in job.request.queues.iter().filter(|name| cluster.queue_id(name).is_some()) {
            check_in_queue(cluster, job, name, &old)
                .map_err(|why| format!("in queue `{name}`, {why}"))?;
        }
    }
    if job.request.queue != old.asked.queue {
        job.place = None;
    }

    let new = cluster.resolve(&job.request);
    if is_running {
        update_limits_of_run(context, job, changes, &old, &new)?;
    } else {
        run_limit::restrict_pending(cluster.config(), caller, job, changes, &old, &new)?;
    }
    if changed.0 == ["queue"] && job.request.queue != old.asked.queue {
        let from = old.asked.queue.clone();
        return Ok(UserAction::Switched { from, to: job.request.queue.clone() });
    }
    Ok(UserAction::Modified(changed.0))
}

/// Checks that one queue would take a job as it has been changed.
fn check_in_queue(
    cluster: &Cluster,
    job: &Job,
    queue: &Name,
    old: &Arc<ResolvedRequest>,
) -> Result<(), RequestError> {
    let in_queue =
        |request: &Request| Arc::new(Request { queue: queue.clone(), ..request.clone() });
    let request = in_queue(&job.request);
    let mut previous = old.clone();
    if old.asked.queues.contains(queue) {
        previous = cluster.resolve(&in_queue(&old.asked));
    } else if *queue != old.asked.queue {
        check_queue_access(cluster, &request)?;
    }
    check_request(cluster, &request, job.count(), Some(&previous))
}

/// Checks that a running job may go on under its new request, and gives its run the new limits.
fn update_limits_of_run(
    context: &Context<'_>,
    job: &mut Job,
    changes: &Changes,
    old: &ResolvedRequest,
    new: &ResolvedRequest,
) -> Result<(), String> {
    let Context { cluster, caller, now, .. } = *context;
    let Some(run) = job.run() else { return Ok(()) };
    check_may_stay(cluster, run, old, new)?;
    let limit = run_limit::of_running(cluster.config(), caller, run, changes, old, new)?;
    let backfill = context.scheduler.backfill().schedule();
    if let Some(delayed) = backfill.delayed_by_new_limit(cluster, run, limit.run_limit, now)
        && !caller.is_administrator(cluster.config())
    {
        return Err(format!(
            "a longer run would delay job {delayed}, for which its room is booked; \
             an administrator can allow that"
        ));
    }
    // The lease stays, because a host that is out of touch would keep to the lease that it knows.
    let limits = Limits {
        run: limit.run_limit,
        lease: run.limits.lease,
        ..run_limits(cluster, job, new, &run.allocations)
    };
    if let Phase::Running(run) = &mut job.phase {
        run.limits = limits;
        run.owners_max_limit = Some(limit.owners_max);
    }
    Ok(())
}

/// Checks that a job that has started may go on where it is, in another class.
fn check_may_stay(
    cluster: &Cluster,
    run: &Run,
    old: &ResolvedRequest,
    new: &ResolvedRequest,
) -> Result<(), String> {
    if new.class == old.class {
        return Ok(());
    }
    // The job must not be counted twice against a limit that counts it already.
    for violation in limits::violations(cluster, new) {
        if !violation.counts(old) {
            return Err(violation.text);
        }
    }
    let queue = &new.asked.queue;
    if *queue == old.asked.queue {
        return Ok(());
    }
    for host in run.allocations.iter().map(|allocation| &allocation.host) {
        if !cluster.hosts().id(host).is_some_and(|id| new.hosts.contains(id)) {
            return Err(format!("it runs on {host}, which is not a host of queue `{queue}`"));
        }
    }
    if let Some(limit) = limits::exceeded_user_slot_limit(cluster, &new.asked)
        && limit.is_of_queue
    {
        return Err(format!(
            "its owner holds {} of the {} slots that queue `{queue}` allows",
            limit.held, limit.max
        ));
    }
    Ok(())
}
