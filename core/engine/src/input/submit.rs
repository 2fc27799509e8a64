//! New jobs.

use std::sync::Arc;

use capstan_model::{
    Gpus, Indices, Job, JobId, JobRef, JobSpec, Name, Phase, Request, Size, Timestamp,
    format_duration, names,
};

use super::{Caller, History, Refusal};
use crate::{
    Engine,
    schedule::{describe, most_slots, place},
    state::{Amounts, Demand},
};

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
    ) -> Result<Accepted, Refusal> {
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
    ) -> Result<Arc<Request>, Refusal> {
        let config = self.config.clone();
        if caller.user.uid == 0 && !config.general.root_can_run && !caller.started_cluster {
            return Err(Refusal::Denied(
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
        Err(first_refusal.unwrap_or_else(|| Refusal::Denied(no_default())))
    }

    pub(crate) fn known_queue(&self, name: &str) -> Result<usize, Refusal> {
        let names = || self.queues.iter().map(|queue| &queue.config.name);
        let unknown =
            || format!("no queue is called `{name}`{}", names::did_you_mean(name, names()));
        names().position(|own| **own == *name).ok_or_else(|| Refusal::NotFound(unknown()))
    }

    /// Checks that the queue takes new jobs from this user.
    pub(super) fn check_entry(&self, request: &Request) -> Result<(), Refusal> {
        let (name, queue) = (&request.queue, &self.queues[self.known_queue(&request.queue)?]);
        if !self.config.admits(&queue.config, &request.owner) {
            return Err(Refusal::Denied(format!(
                "{} may not use queue `{name}`",
                request.owner.name
            )));
        }
        match queue.closed.as_deref() {
            Some("") => Err(Refusal::Invalid(format!("queue `{name}` is closed"))),
            Some(comment) => Err(Refusal::Invalid(format!("queue `{name}` is closed: {comment}"))),
            None => Ok(()),
        }
    }

    /// Checks that so many jobs with a request are within their queue's rules and their limits, and
    /// could start some day. `leaving` is the class that they are in now.
    pub(super) fn check_request(
        &mut self,
        request: &Arc<Request>,
        jobs: u64,
        leaving: Option<&Demand>,
    ) -> Result<(), Refusal> {
        let demand = self.demand(request);
        let (name, slots) = (&request.queue, request.slots);
        let queue = &self.queues[self.known_queue(name)?].config;
        let is_strict = self.config.general.refuses_over_queue_limits;
        let too_long =
            demand.queue_time_limit.filter(|most| is_strict && request.run_limit > Some(*most));
        let too_wide = self.slot_limits(request).find(|limit| slots > limit.most);
        Err(Refusal::Invalid(if slots == 0 {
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
            let anywhere = || Demand { hosts: self.hosts.list(None), ..(*demand).clone() };
            if !is_strict && request.hosts.is_empty() && self.shortfall(&anywhere()).is_none() {
                return Ok(());
            }
            why
        } else {
            self.waiting.set_possible(demand.class, self.hosts.revision);
            return Ok(());
        }))
    }

    /// Why no state of the configured hosts would let a job start, if that is so.
    pub(crate) fn impossibility(&self, demand: &Demand) -> Option<String> {
        let found = self.waiting.class(demand.class).and_then(|class| class.possible_on);
        (found != Some(self.hosts.revision)).then(|| self.shortfall(demand))?
    }

    fn shortfall(&self, demand: &Demand) -> Option<String> {
        let pool = &self.hosts.pool.total;
        if let Some((name, amount)) =
            demand.pooled.iter().find(|(name, amount)| **amount > pool.resource(name))
        {
            return Some(format!(
                "it asks for {amount} of `{name}`, and the cluster has {}",
                pool.resource(name)
            ));
        }
        if place(demand, self.conceivable_hosts(demand)).is_some() {
            return None;
        }
        let (queue, slots) = (&demand.request.queue, demand.request.slots);
        let rooms: Vec<_> = self.conceivable_hosts(demand).map(|(_, room)| room).collect();
        let mut all = Amounts::default();
        rooms.iter().for_each(|room| all.add(room));
        let gpus = Gpus(all.gpus.iter().sum());
        let short = |asked: String, had: String| {
            format!(
                "it asks for {asked}, and the hosts that it can use in queue `{queue}` have {had}"
            )
        };
        let lacking = demand.per_host.iter().find(|(name, amount)| **amount > all.resource(name));
        Some(if demand.hosts.ids().next().is_none() {
            let which = if demand.request.hosts.is_empty() {
                "no host"
            } else {
                "none of the hosts that it names"
            };
            format!("{which} runs jobs of queue `{queue}`")
        } else if rooms.is_empty() {
            format!("no host of queue `{queue}` can meet its select[]")
        } else if all.slots < slots.into() {
            short(format!("{slots} slots"), all.slots.to_string())
        } else if all.memory < demand.memory {
            short(format!("{} of memory", Size(demand.memory)), Size(all.memory).to_string())
        } else if gpus.0 < demand.total_gpus() {
            short(format!("{} GPUs", Gpus(demand.total_gpus())), gpus.to_string())
        } else if let Some((name, amount)) = lacking {
            short(format!("{amount} of `{name}`"), all.resource(name).to_string())
        } else {
            let most = rooms.iter().map(|room| most_slots(demand, room, slots)).max().unwrap_or(0);
            let (requirement, hosts) = (&demand.requirement, rooms.len());
            format!(
                "its {slots} slots cannot be laid out as `{requirement}` on the {hosts} hosts that it can use in queue `{queue}`; the largest could take {most}"
            )
        })
    }
}
