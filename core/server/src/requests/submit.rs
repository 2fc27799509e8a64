//! New jobs.

use std::sync::Arc;

use capstan_api::{MAX_PAYLOAD_BYTES, v1};
use capstan_engine::Submission;
use capstan_model::{Indices, JobRef, JobSpec, Name, Payload, Request, Tasks};
use capstan_store::{Environment, Outline};
use tonic::Status;

use super::{
    Client,
    budget::{Budget, Item},
    invalid, known_signal,
    lookups::Lookups,
    refused,
};
use crate::controller::Controller;

/// Longer than the kernel allows a path. Its marks are filled in at each start, which makes it longer still.
const MAX_PATH_BYTES: usize = 16 << 10;

/// A new job whose payload has been checked and packed, which needs nothing of the controller.
pub(crate) struct Prepared(v1::NewJob, Outline, Environment);

pub(crate) fn prepare(request: v1::SubmitRequest) -> Arc<[Result<Prepared, Status>]> {
    let (mut last, mut budget) = (None, Budget::default());
    let prepare = |mut job: v1::NewJob| {
        let payload = job.payload.take().unwrap_or_default();
        if !job.same_environment {
            last =
                Environment::new(&payload.environment).filter(|it| it.bytes() <= MAX_PAYLOAD_BYTES);
        }
        let payload = Payload::try_from(payload).map_err(invalid)?;
        let outputs = [&payload.stdout].into_iter().chain(&payload.stderr).map(|file| &file.path);
        if outputs.chain(&payload.stdin).any(|path| path.len() > MAX_PATH_BYTES) {
            return Err(invalid(format!("a path is over {MAX_PATH_BYTES} bytes long")));
        }
        let environment =
            last.clone().filter(|_| !job.same_environment || payload.environment.is_empty());
        let environment = environment.ok_or_else(|| {
            invalid("it is to have the environment of the job before it, but has its own, or that has none or too large a one")
        })?;
        if job.same_environment {
            budget.spend(Item::SharedBytes, environment.bytes())?;
        }
        Ok(Prepared(job, Outline(Payload { environment: Vec::new(), ..payload }), environment))
    };
    request.jobs.into_iter().map(prepare).collect()
}

fn indices(text: &str, budget: &mut Budget) -> Result<Indices, Status> {
    if text.is_empty() {
        return Ok(Indices::default());
    }
    // Only a list with steps can have ranges that must be spelt out.
    if !text.contains(':') {
        return text.parse().map_err(invalid);
    }
    budget.spend(Item::Indices, 0)?;
    let mut work = 0;
    let indices = Indices::parse_counting(text, &mut work);
    budget.spend(Item::Indices, work)?;
    indices.map_err(invalid)
}

impl Controller {
    pub(crate) fn submit(
        &mut self,
        client: &Client,
        jobs: Arc<[Result<Prepared, Status>]>,
    ) -> Result<v1::SubmitReply, Status> {
        let refusal = |status: Status| v1::Submitted {
            refusal: Some(super::refusal(status)),
            ..v1::Submitted::default()
        };
        let mut lookups = Lookups::default();
        let results = jobs.iter().map(|job| {
            job.as_ref()
                .map_err(Status::clone)
                .and_then(|job| self.submit_one(client, job, &mut lookups))
                .unwrap_or_else(refusal)
        });
        Ok(v1::SubmitReply { results: results.collect() })
    }

    fn submit_one(
        &mut self,
        Client { caller, host, .. }: &Client,
        Prepared(job, outline, environment): &Prepared,
        lookups: &mut Lookups,
    ) -> Result<v1::Submitted, Status> {
        let (dialect, tasks) = (job.dialect().into(), job.tasks.unwrap_or_default());
        job.warning.map(|warning| known_signal(warning.signal)).transpose()?;
        let indices = indices(&job.indices, &mut lookups.budget)?;
        let options = job.options.clone().unwrap_or_default();
        let queues = options.queues.iter().map(|queue| Name::from(&**queue)).collect();
        let asked = self.changes(caller, options, lookups)?;
        if indices.is_empty() && asked.array_limit.flatten().is_some() {
            return Err(invalid("only an array can have a limit on its running elements"));
        } else if job.interactive && !indices.is_empty() {
            return Err(invalid("an array cannot be interactive"));
        }
        let submission = Submission {
            queues,
            request: Request {
                queue: Name::default(),
                owner: caller.user.clone(),
                project: asked.project.unwrap_or("default".into()),
                account: asked.account.unwrap_or_default(),
                qos: asked.qos.unwrap_or_default(),
                slots: asked.slots.unwrap_or(1),
                requirement: asked.requirement.unwrap_or_default(),
                run_limit: asked.run_limit.flatten(),
                hosts: asked.hosts.unwrap_or_default(),
                exclusive: asked.exclusive.unwrap_or(false),
                avoided_hosts: Vec::new(),
            },
            spec: JobSpec {
                name: asked.name.unwrap_or_else(|| outline.0.command.summary().replace('\0', "")),
                submitted: self.now,
                from_host: host.clone(),
                memory_limit: asked.memory_limit.flatten(),
                labels: asked.labels,
                begin: asked.begin.flatten(),
                after: asked.after.flatten(),
                array_limit: asked.array_limit.flatten(),
                rerunnable: asked.rerunnable,
                requeue: asked.requeue,
                nice: asked.nice.unwrap_or(0),
                site_factor: asked.site_factor.unwrap_or(0),
                interactive: job.interactive,
                dialect,
                array: Indices::default(),
                tasks: Tasks {
                    are_counted: tasks.counted,
                    slots_each: tasks.slots_each.filter(|slots| *slots > 0),
                },
                warning: job.warning.map(Into::into),
                requeued: None,
                hold: None,
                failed_starts: 0,
            },
            indices,
            is_held: job.held,
            history: asked.history,
        };
        let Submission { queues, request, .. } = &submission;
        lookups.count_class(self.engine.config(), queues, request, &request.hosts)?;
        let name = submission.spec.name.clone();
        let accepted = self.engine.submit(caller, submission, self.now).map_err(refused)?;
        lookups.own_jobs.note(&name, accepted.id);
        self.names.note(caller.user.uid, name, accepted.id);
        self.store_only(|store| {
            store.put_payload(accepted.id, caller.user.uid, outline, environment)
        })?;
        if job.interactive {
            self.router.expect_command(JobRef { id: accepted.id, index: None });
        }
        Ok(v1::Submitted { id: accepted.id.0, queue: accepted.queue.to_string(), refusal: None })
    }
}
