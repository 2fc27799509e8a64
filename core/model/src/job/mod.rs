//! Describes a job: what its submitter asked for, and how far it has come.

mod dialect;
mod end;
mod hold;
mod place;
mod run;
mod size_range;

use std::{collections::BTreeMap, sync::Arc, time::Duration};

pub use dialect::{Dialect, Numbering, Recipients, Tasks, Warning};
pub use end::{End, EndCause, Exit, Outcome, ResourceUse};
pub use hold::{Authority, Hold};
pub use place::{Neighbour, Place};
pub use run::{DesiredState, HostAllocation, Limits, Run, Sample, StopCause, Suspension};
pub use size_range::SizeRange;

use crate::{
    Attempt, Dependency, Indices, JobRef, JobSelector, Name, Requirement, Size, Timestamp,
};

/// The user who submitted a job, as the kernel identified them.
#[derive(Debug, Clone, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Owner {
    /// The login name, or the uid in digits if the user has no name.
    pub name: Name,
    /// The user id.
    pub uid: u32,
    /// The primary group id at submission.
    pub gid: u32,
}

/// Everything that decides whether and where a job can start. Jobs with equal requests form a
/// class. They share one copy of the request, and if one of them cannot start, the others are not
/// tried.
#[derive(Debug, Clone, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Request {
    /// The queue that the job is in.
    pub queue: Name,
    /// Every queue in which the job waits, if those are several. It starts in the first that has room.
    pub queues: Vec<Name>,
    /// The job's owner.
    pub owner: Owner,
    /// The job's project.
    pub project: Name,
    /// The job's account; empty if it has none.
    pub account: Name,
    /// The job's QOS; empty if it has none.
    pub qos: Name,
    /// How many slots the job needs.
    pub slots: u32,
    /// The sizes that the job may take, if it has a choice.
    pub range: Option<SizeRange>,
    /// The job's own `-R` requirement, not merged with the queue's.
    pub requirement: Requirement,
    /// The job's own run limit, not merged with the queue's.
    pub run_limit: Option<Duration>,
    /// The job's `-m` list of hosts, as written; empty to allow all of the queue's hosts.
    pub hosts: Vec<Name>,
    /// Whether the job must have its hosts to itself.
    pub exclusive: bool,
    /// The hosts that failed to start this job, though they start other jobs. The next attempt goes
    /// elsewhere.
    pub avoided_hosts: Vec<Name>,
}

/// The options of a submission that are neither in its [`Request`] nor in its
/// [`Payload`](crate::Payload).
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct JobSpec {
    /// The job's name in listings.
    pub name: String,
    /// When the job was submitted.
    pub submitted: Timestamp,
    /// The host that the job was submitted from.
    pub from_host: Name,
    /// The memory that the kernel allows the job on each host.
    pub memory_limit: Option<Size>,
    /// Free-form values for policies to read.
    pub labels: BTreeMap<Name, Name>,
    /// The earliest time at which the job may start.
    pub begin: Option<Timestamp>,
    /// When the job was last requeued, if its begin time was set then or before. If the clock shows
    /// an earlier time than this, it has been set back, and the begin time no longer applies.
    pub requeued: Option<Timestamp>,
    /// The dependency that must be met before the job's first start.
    pub dependency: Option<Dependency>,
    /// Whether the job is ended once its dependency can never be met; `None` lets the cluster's
    /// setting decide.
    pub kill_invalid_depend: Option<bool>,
    /// The most elements of the job's array that may run at once.
    pub array_limit: Option<u32>,
    /// Whether the job runs again if its host fails; `None` lets the queue decide.
    pub rerunnable: Option<bool>,
    /// Whether the job is requeued when it is preempted; `None` lets the cluster's setting decide.
    pub requeue: Option<bool>,
    /// The amount that the owner has taken off the job's priority.
    pub nice: i32,
    /// The amount that an administrator has added to the job's priority.
    pub site_factor: i32,
    /// Whether the job is tied to its submitter's terminal, and so can run only once.
    pub interactive: bool,
    /// The family of commands that submitted the job.
    pub dialect: Dialect,
    /// Every index of the job's array; empty if the job is not in an array.
    pub array: Indices,
    /// How the job's slots are grouped into tasks.
    pub tasks: Tasks,
    /// The signal that the job wants before its run limit.
    pub warning: Option<Warning>,
    /// Why the job is held or suspended, if that is not its owner's doing.
    pub hold: Option<Box<Hold>>,
    /// How many times in a row hosts have failed to start the job.
    pub failed_starts: u8,
    /// Whether the job's first start is a trial run, or was one that was thrown away.
    pub had_trial: bool,
}

impl JobSpec {
    /// The job's begin time, if the job must still wait for it.
    pub fn future_begin(&self, now: Timestamp) -> Option<Timestamp> {
        let is_clock_set_back = self.requeued.is_some_and(|requeued| now < requeued);
        self.begin.filter(|begin| now < *begin && !is_clock_set_back)
    }
}

/// A job and its present state. One value may stand for many elements of an array.
#[derive(Debug, Clone, PartialEq)]
pub struct Job {
    /// The job's id, and its index if it is in an array.
    pub reference: JobRef,
    /// Later elements of the array that are in exactly the same state. They stay folded into this
    /// value until something sets them apart, so an array costs only as much as its running
    /// elements.
    pub rest: Indices,
    /// What the job needs in order to start.
    pub request: Arc<Request>,
    /// The job's other options.
    pub spec: Arc<JobSpec>,
    /// How many times the job has been started.
    pub attempts: u32,
    /// When the job last became eligible to start.
    pub eligible_since: Timestamp,
    /// The position in its queue that `ctop` or `cbot` gave the job.
    pub place: Option<Box<Place>>,
    /// Whether the job is held, pending, running or ended.
    pub phase: Phase,
}

impl Job {
    /// The job's latest attempt.
    pub fn attempt(&self) -> Attempt {
        Attempt { job: self.reference, number: self.attempts }
    }

    /// The job numbers of the elements of this job's submission.
    pub fn numbering(&self) -> Numbering<'_> {
        Numbering::new(self.reference.id, self.spec.dialect, &self.spec.array)
    }

    /// The job's name, followed by its array index if it has one.
    pub fn display_name(&self) -> String {
        match self.reference.index {
            Some(index) => format!("{}[{index}]", self.spec.name),
            None => self.spec.name.clone(),
        }
    }

    /// How many jobs this value stands for.
    pub fn count(&self) -> u64 {
        1 + self.rest.len()
    }

    /// The indices of the elements that this value stands for. A plain job has none.
    pub fn indices(&self) -> Indices {
        self.reference.index.map(|first| self.rest.with_first(first)).unwrap_or_default()
    }

    /// The jobs whose states decide the dependency. For an array named with `[*]` that is the
    /// counterpart of the first element, since the counterparts of the others are like it.
    pub fn dependency_targets(&self) -> Vec<JobRef> {
        let Some(dependency) = &self.spec.dependency else { return Vec::new() };
        let arrays = dependency.paired_arrays().into_iter();
        let counterparts = arrays.map(|id| JobRef { id, index: self.reference.index });
        dependency.unpaired_targets().chain(counterparts).collect()
    }

    /// Each job that this value stands for.
    pub fn references(&self) -> impl Iterator<Item = JobRef> {
        let element = |index| JobRef { id: self.reference.id, index: Some(index) };
        std::iter::once(self.reference).chain(self.rest.iter().map(element))
    }

    /// Whether any job that this value stands for is `target`, or is an element of the array
    /// `target`.
    pub fn covers(&self, target: JobRef) -> bool {
        let has = |index| self.reference.index == Some(index) || self.rest.contains(index);
        self.reference.id == target.id && target.index.is_none_or(has)
    }

    /// A copy that stands for the elements `indices` instead; `None` if `indices` is empty.
    pub fn with_indices(&self, mut indices: Indices) -> Option<Self> {
        let reference = JobRef { id: self.reference.id, index: Some(indices.pop_first()?) };
        Some(Self { reference, rest: indices, ..self.clone() })
    }

    /// Splits this value into the jobs that `selector` names and the elements that are left over.
    /// Returns `None` if the selector names none of them.
    pub fn selected(&self, selector: &JobSelector) -> Option<(Self, Option<Self>)> {
        let Some(indices) = &selector.indices else { return Some((self.clone(), None)) };
        let first = self.reference.index?;
        if self.rest.is_empty() && !indices.contains(first) {
            return None;
        }
        let (inside, outside) = self.rest.with_first(first).split(indices);
        Some((self.with_indices(inside)?, self.with_indices(outside)))
    }

    /// The jobs of this value that `selector` names. Unlike [`Self::selected`], this finds a single
    /// element without going through the others.
    pub fn narrowed(&self, selector: &JobSelector) -> Option<Self> {
        let Some(index) = selector.indices.as_ref().and_then(Indices::only) else {
            return Some(self.selected(selector)?.0);
        };
        let reference = JobRef { id: self.reference.id, index: Some(index) };
        self.covers(reference).then(|| Self { reference, rest: Indices::default(), ..self.clone() })
    }

    /// Ends a job that is not running.
    pub fn end_unstarted(&mut self, cause: EndCause, at: Timestamp) {
        let end = End { at, run: None, exit: None, cause, used: ResourceUse::default() };
        self.phase = Phase::Ended(Box::new(end));
    }

    /// Whether the job is running, or has run other than in a trial run that was thrown away.
    pub fn has_ever_started(&self) -> bool {
        self.run().is_some() || self.attempts > u32::from(self.spec.had_trial)
    }

    /// Takes a job that is to wait again back to its smallest size.
    pub fn shrink(&mut self) {
        if self.request.range.is_some() {
            self.request = Arc::new(self.request.at_size(0));
        }
    }

    /// The job's run, while it is running or suspended.
    pub fn run(&self) -> Option<&Run> {
        match &self.phase {
            Phase::Running(run) => Some(run),
            _ => None,
        }
    }

    /// The queues in which the job waits. Once it has started, it is in only one.
    pub fn queues(&self) -> &[Name] {
        let is_waiting = matches!(self.phase, Phase::Held | Phase::Pending);
        if is_waiting && !self.request.queues.is_empty() {
            &self.request.queues
        } else {
            std::slice::from_ref(&self.request.queue)
        }
    }

    /// Whether the job waits, runs or ran in this queue.
    pub fn is_in_queue(&self, name: &str) -> bool {
        self.queues().iter().any(|queue| **queue == *name)
    }

    /// Whether the job is running, in a trial run.
    pub fn is_on_trial(&self) -> bool {
        self.run().is_some_and(|run| run.trial_until.is_some())
    }

    /// The job's current run, or the run in which it ended.
    pub fn latest_run(&self) -> Option<&Run> {
        self.run().or_else(|| self.end()?.run.as_ref())
    }

    /// How the job ended, if it has.
    pub fn end(&self) -> Option<&End> {
        if let Phase::Ended(end) = &self.phase { Some(end) } else { None }
    }

    /// How many attempts came before the one that the job's record shows, if it shows one.
    pub fn earlier_attempts(&self) -> u32 {
        self.attempts.saturating_sub(self.latest_run().is_some().into())
    }

    /// Whether this value stands in for a stored record that cannot be read.
    pub fn is_damaged(&self) -> bool {
        self.end().is_some_and(|end| matches!(end.cause, EndCause::Damaged(_)))
    }

    /// The job's state in listings, assuming that its host is responding.
    pub fn state(&self) -> JobState {
        match &self.phase {
            Phase::Held => JobState::Psusp,
            Phase::Pending => JobState::Pend,
            Phase::Running(run) if run.suspension.by_user => JobState::Ususp,
            Phase::Running(run) if run.suspension.is_any() => JobState::Ssusp,
            Phase::Running(_) => JobState::Run,
            Phase::Ended(end) if end.is_success() => JobState::Done,
            Phase::Ended(_) => JobState::Exit,
        }
    }
}

/// The stages of a job's life.
#[derive(Debug, Clone, PartialEq)]
pub enum Phase {
    /// The job may not start until someone releases it.
    Held,
    /// The job is pending: it is not held, and has not started.
    Pending,
    /// The job holds resources, from dispatch until its last process is gone.
    Running(Box<Run>),
    /// The job has ended.
    Ended(Box<End>),
}

/// A job's state under LSF's names.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum JobState {
    /// The job is pending.
    Pend,
    /// The job is held.
    Psusp,
    /// The job is running.
    Run,
    /// A person suspended the job.
    Ususp,
    /// The scheduler suspended the job.
    Ssusp,
    /// The job succeeded.
    Done,
    /// The job ended in any other way.
    Exit,
    /// The job is on a host that has stopped responding.
    Unkwn,
}

impl JobState {
    /// The name in listings.
    pub fn name(self) -> &'static str {
        ["PEND", "PSUSP", "RUN", "USUSP", "SSUSP", "DONE", "EXIT", "UNKWN"][self as usize]
    }
}
