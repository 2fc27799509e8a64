//! A job: what was asked for, and how far it has come.

mod dialect;
mod end;
mod hold;
mod place;
mod run;

use std::{collections::BTreeMap, sync::Arc, time::Duration};

pub use dialect::{Dialect, Numbering, Recipients, Tasks, Warning};
pub use end::{End, EndCause, Exit, Outcome, ResourceUse};
pub use hold::{Authority, Hold};
pub use place::{Neighbour, Place};
pub use run::{DesiredState, HostAllocation, Limits, Run, Sample, StopCause, Suspension};

use crate::{
    Attempt, Dependency, Indices, JobRef, JobSelector, Name, Requirement, Size, Timestamp,
};

/// Who submitted a job, as the kernel named them.
#[derive(Debug, Clone, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Owner {
    /// The login name, or the uid in digits if it has none.
    pub name: Name,
    /// The user id.
    pub uid: u32,
    /// The primary group id at submission.
    pub gid: u32,
}

/// Everything that decides whether and where a job can start. Jobs with equal requests form a
/// class, share one copy of this, and are ruled out together.
#[derive(Debug, Clone, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Request {
    /// Its queue.
    pub queue: Name,
    /// Its owner.
    pub owner: Owner,
    /// Its project.
    pub project: Name,
    /// Its account; empty if it has none.
    pub account: Name,
    /// Its QOS; empty if it has none.
    pub qos: Name,
    /// How many slots it takes.
    pub slots: u32,
    /// Its own `-R`, without the queue's.
    pub requirement: Requirement,
    /// Its own run limit, without the queue's.
    pub run_limit: Option<Duration>,
    /// Its `-m` list of hosts, as written; empty for all of the queue's.
    pub hosts: Vec<Name>,
    /// Whether it must have its hosts to itself.
    pub exclusive: bool,
    /// The hosts that could not start it, though they start other jobs. Its next try is elsewhere.
    pub avoided_hosts: Vec<Name>,
}

/// The rest of a submission, less its [`Payload`](crate::Payload).
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct JobSpec {
    /// Its name in listings.
    pub name: String,
    /// When it was submitted.
    pub submitted: Timestamp,
    /// The host it was submitted from.
    pub from_host: Name,
    /// The memory that the kernel allows it on a host.
    pub memory_limit: Option<Size>,
    /// Free-form values for policies to read.
    pub labels: BTreeMap<Name, Name>,
    /// The earliest that it may start.
    pub begin: Option<Timestamp>,
    /// When it last went back to its queue, if it has a begin time from then or before. A clock that
    /// reads less than this has been set back, and the begin time no longer holds.
    pub requeued: Option<Timestamp>,
    /// What other jobs must do before its first start.
    pub after: Option<Dependency>,
    /// The most elements of its array that may run at once.
    pub array_limit: Option<u32>,
    /// Whether it runs again if its host fails; `None` leaves that to the queue.
    pub rerunnable: Option<bool>,
    /// Whether it goes back to its queue when it is preempted; `None` leaves that to the cluster.
    pub requeue: Option<bool>,
    /// What its owner has taken off its priority.
    pub nice: i32,
    /// What an administrator has added to it.
    pub site_factor: i32,
    /// Whether it is tied to its submitter's terminal, and so can run only once.
    pub interactive: bool,
    /// The commands that it came from.
    pub dialect: Dialect,
    /// Every index of its array; empty if it is not in one.
    pub array: Indices,
    /// How its slots make up tasks.
    pub tasks: Tasks,
    /// The signal that it wants before its run limit.
    pub warning: Option<Warning>,
    /// Why it is held or suspended, if that is not its owner's doing.
    pub hold: Option<Box<Hold>>,
    /// How many times in a row its hosts could not start it.
    pub failed_starts: u8,
}

impl JobSpec {
    /// Its begin time, if it has still to wait for that.
    pub fn future_begin(&self, now: Timestamp) -> Option<Timestamp> {
        let is_clock_set_back = self.requeued.is_some_and(|requeued| now < requeued);
        self.begin.filter(|begin| now < *begin && !is_clock_set_back)
    }
}

/// A job and its present state.
#[derive(Debug, Clone, PartialEq)]
pub struct Job {
    /// Which job it is.
    pub reference: JobRef,
    /// Later elements of its array that are in just the same state. They stay folded into this
    /// one until something sets them apart, so an array costs what its running elements cost.
    pub rest: Indices,
    /// What it needs.
    pub request: Arc<Request>,
    /// What else was said of it.
    pub spec: Arc<JobSpec>,
    /// How often it has been started.
    pub attempts: u32,
    /// When it last became free to start.
    pub eligible_since: Timestamp,
    /// Where `ctop` or `cbot` put it.
    pub place: Option<Box<Place>>,
    /// How far it has come.
    pub phase: Phase,
}

impl Job {
    /// Its latest attempt.
    pub fn attempt(&self) -> Attempt {
        Attempt { job: self.reference, number: self.attempts }
    }

    /// The numbers that its submission's jobs go by.
    pub fn numbering(&self) -> Numbering<'_> {
        Numbering::new(self.reference.id, self.spec.dialect, &self.spec.array)
    }

    /// Its name, with its index if it has one.
    pub fn display_name(&self) -> String {
        self.reference
            .index
            .map_or(self.spec.name.clone(), |index| format!("{}[{index}]", self.spec.name))
    }

    /// How many jobs this stands for.
    pub fn count(&self) -> u64 {
        1 + self.rest.len()
    }

    /// Each job that this stands for.
    pub fn references(&self) -> impl Iterator<Item = JobRef> {
        let element = |index| JobRef { id: self.reference.id, index: Some(index) };
        std::iter::once(self.reference).chain(self.rest.iter().map(element))
    }

    /// Whether it is `target`, stands for it, or is an element of it.
    pub fn covers(&self, target: JobRef) -> bool {
        let has = |index| self.reference.index == Some(index) || self.rest.contains(index);
        self.reference.id == target.id && target.index.is_none_or(has)
    }

    /// The same job, standing for these elements instead; `None` if there are none.
    pub fn with_indices(&self, mut indices: Indices) -> Option<Self> {
        let reference = JobRef { id: self.reference.id, index: Some(indices.pop_first()?) };
        Some(Self { reference, rest: indices, ..self.clone() })
    }

    /// The part of it that `selector` names, if any, and the elements that are left over.
    pub fn selected(&self, selector: &JobSelector) -> Option<(Self, Option<Self>)> {
        let Some(indices) = &selector.indices else { return Some((self.clone(), None)) };
        let first = self.reference.index?;
        if self.rest.is_empty() && !indices.contains(first) {
            return None;
        }
        let (inside, outside) = self.rest.with_first(first).split(indices);
        Some((self.with_indices(inside)?, self.with_indices(outside)))
    }

    /// Ends a job that is not running.
    pub fn end_unstarted(&mut self, cause: EndCause, at: Timestamp) {
        let end = End { at, run: None, exit: None, cause, used: ResourceUse::default() };
        self.phase = Phase::Ended(Box::new(end));
    }

    /// Its run, while it has one.
    pub fn run(&self) -> Option<&Run> {
        match &self.phase {
            Phase::Running(run) => Some(run),
            _ => None,
        }
    }

    /// Its run, or the one that it ended in.
    pub fn latest_run(&self) -> Option<&Run> {
        self.run().or_else(|| self.end()?.run.as_ref())
    }

    /// How it ended, if it has.
    pub fn end(&self) -> Option<&End> {
        if let Phase::Ended(end) = &self.phase { Some(end) } else { None }
    }

    /// Its state in listings, assuming that its host is heard from.
    pub fn state(&self) -> JobState {
        match &self.phase {
            Phase::Held => JobState::Psusp,
            Phase::Waiting => JobState::Pend,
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
    /// Kept back until someone releases it.
    Held,
    /// Free to start.
    Waiting,
    /// Holding resources, from dispatch until its last process is gone.
    Running(Box<Run>),
    /// Over.
    Ended(Box<End>),
}

/// A job's state under LSF's names.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum JobState {
    /// Waiting.
    Pend,
    /// Held.
    Psusp,
    /// Running.
    Run,
    /// Suspended by a person.
    Ususp,
    /// Suspended by the scheduler.
    Ssusp,
    /// Ended well.
    Done,
    /// Ended any other way.
    Exit,
    /// On a host that has gone silent.
    Unkwn,
}

impl JobState {
    /// The name in listings.
    pub fn name(self) -> &'static str {
        ["PEND", "PSUSP", "RUN", "USUSP", "SSUSP", "DONE", "EXIT", "UNKWN"][self as usize]
    }
}
