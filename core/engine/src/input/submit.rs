//! New jobs.

use std::sync::Arc;

use capstan_model::{
    Indices, Job, JobId, JobRef, JobSpec, Name, Phase, Request, Timestamp, format_duration, names,
};

use super::{Caller, History, RequestError};
use crate::{Engine, schedule::describe, state::ResolvedRequest};

/// A job or an array, as it was asked for.
#[derive(Debug, Clone, Default)]
pub struct Submission {
    /// The queues to try, in order; empty for the default ones.
    pub queues: Vec<Name>,
    /// What it needs. The engine fills in the queue and the owner.
    pub request: Request,
    /// What else was said of it.
    pub spec: JobSpec,
    /// The indices of an array; empty for a plain job.
    pub indices: Indices,
    /// Whether it starts out held.
    pub is_held: bool,
    /// For each job that it depends on, the part that has ended.
    pub history: History,
}

/// The answer to a submission.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Accepted {
    /// Its id.
    pub id: JobId,
    /// The queue that took it.
    pub queue: Name,
}

impl Engine {
    /// Gives a submission to the first of its queues that takes it.
    pub fn submit(
        &mut self,
        caller: &Caller,
        submission: Submission,
        now: Timestamp,
    ) -> Result<Accepted, RequestError> {
        let Submission { queues, request, spec, indices, is_held, history } = submission;
        caller.may_adjust(&self.config, &JobSpec::default(), &spec)?;
        let request = self.choose_queue(caller, &queues, request, indices.len().max(1))?;
        self.last_id.0 += 1;
        let accepted = Accepted { id: self.last_id, queue: request.queue.clone() };
        let job = Job {
            reference: JobRef { id: accepted.id, index: None },
            rest: Indices::default(),
            request,
            spec: Arc::new(JobSpec { submitted: now, array: indices.clone(), ..spec }),
            attempts: 0,
            eligible_since: now,
            place: None,
            phase: if is_held { Phase::Held } else { Phase::Waiting },
        };
        self.last_id = job.numbering().last();
        self.watch(history);
        self.put(job.with_indices(indices).unwrap_or(job), now);
        Ok(accepted)
    }

    fn choose_queue(
        &mut self,
        caller: &Caller,
        named: &[Name],
        mut request: Request,
        jobs: u64,
    ) -> Result<Arc<Request>, RequestError> {
        let config = self.config.clone();
        if caller.user.uid == 0 && !config.general.root_can_run && !caller.started_cluster {
            return Err(RequestError::Denied(
                "root may not submit jobs; `rootcanrun: yes` under `general:` allows it".into(),
            ));
        }
        named.iter().try_for_each(|name| self.known_queue(name).map(drop))?;
        request.owner = caller.user.clone();
        self.admit(&mut request)?;
        let is_open_to_user = |name: &&Name| {
            config.queue(name).is_some_and(|queue| config.admits(queue, &caller.user))
        };
        let defaults = config
            .general
            .default_queues
            .iter()
            .filter(|name| named.is_empty() && is_open_to_user(name));
        let mut first_refusal = None;
        for queue in named.iter().chain(defaults) {
            let request = Arc::new(Request { queue: queue.clone(), ..request.clone() });
            match self.check_entry(&request).and_then(|()| self.check_request(&request, jobs, None))
            {
                Ok(()) => return Ok(request),
                Err(refusal) => _ = first_refusal.get_or_insert(refusal),
            }
        }
        let no_default =
            || format!("{} may use none of the default queues; name one with -q", caller.user.name);
        Err(first_refusal.unwrap_or_else(|| RequestError::Denied(no_default())))
    }

    pub(crate) fn known_queue(&self, name: &str) -> Result<usize, RequestError> {
        let names = || self.queues.iter().map(|queue| &queue.config.name);
        let unknown =
            || format!("no queue is called `{name}`{}", names::did_you_mean(name, names()));
        names().position(|own| **own == *name).ok_or_else(|| RequestError::NotFound(unknown()))
    }

    /// Checks that the queue takes new jobs from this user.
    pub(super) fn check_entry(&self, request: &Request) -> Result<(), RequestError> {
        let (name, queue) = (&request.queue, &self.queues[self.known_queue(&request.queue)?]);
        if !self.config.admits(&queue.config, &request.owner) {
            return Err(RequestError::Denied(format!(
                "{} may not use queue `{name}`",
                request.owner.name
            )));
        }
        match queue.closed.as_deref() {
            Some("") => Err(RequestError::Invalid(format!("queue `{name}` is closed"))),
            Some(comment) => {
                Err(RequestError::Invalid(format!("queue `{name}` is closed: {comment}")))
            }
            None => Ok(()),
        }
    }

    /// Checks that so many jobs with a request are within their queue's rules and their limits, and
    /// could start some day. `leaving` is the class that they are in now.
    pub(super) fn check_request(
        &mut self,
        request: &Arc<Request>,
        jobs: u64,
        leaving: Option<&ResolvedRequest>,
    ) -> Result<(), RequestError> {
        let demand = self.demand(request);
        let (name, slots) = (&request.queue, request.slots);
        let queue = &self.queues[self.known_queue(name)?].config;
        let is_strict = self.config.general.refuses_over_queue_limits;
        let too_long =
            demand.queue_time_limit.filter(|most| is_strict && request.run_limit > Some(*most));
        let too_wide = self.slot_limits(request).find(|limit| slots > limit.most);
        Err(RequestError::Invalid(if slots == 0 {
            "a job takes at least 1 slot".into()
        } else if let Some(problem) = &demand.problem {
            problem.clone()
        } else if request.exclusive && !queue.allows_exclusive {
            format!(
                "queue `{name}` takes no exclusive jobs; `exclusive: yes` in cb.yaml allows them"
            )
        } else if let Some(limit) = too_long {
            format!(
                "the run limit is over the {} that queue `{name}` allows",
                format_duration(limit)
            )
        } else if let Some(limit) = too_wide {
            format!(
                "it asks for {slots} slots, and {} `{}` allows a user {}",
                limit.level, limit.name, limit.most
            )
        } else if let Some(limits) = describe(self.refusing_breaches(&demand, jobs, leaving)) {
            limits
        } else if let Some(why) = self.impossibility(&demand) {
            let anywhere = || ResolvedRequest { hosts: self.hosts.list(None), ..(*demand).clone() };
            if !is_strict && request.hosts.is_empty() && self.shortfall(&anywhere()).is_none() {
                return Ok(());
            }
            why
        } else {
            self.waiting.set_possible(demand.class, self.hosts.revision);
            return Ok(());
        }))
    }
}
