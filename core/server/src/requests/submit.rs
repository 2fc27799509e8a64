//! New jobs.

use std::sync::Arc;

use capstan_api::v1;
use capstan_engine::Submission;
use capstan_model::{Indices, JobRef, JobSpec, Name, Payload, Request, Tasks};
use capstan_store::{Environment, Outline};
use tonic::Status;

use super::{Client, invalid, known_signal, refused};
use crate::controller::Controller;

/// A new job whose payload has been checked and packed, which needs nothing of the controller.
pub(crate) struct Prepared(v1::NewJob, Outline, Environment);

pub(crate) fn prepare(request: v1::SubmitRequest) -> Arc<[Result<Prepared, Status>]> {
    let mut last = None;
    let prepare = |mut job: v1::NewJob| {
        let payload = job.payload.take().unwrap_or_default();
        if !job.same_environment {
            last = Environment::new(&payload.environment);
        }
        let payload = Payload::try_from(payload).map_err(invalid)?;
        let environment =
            last.clone().filter(|_| !job.same_environment || payload.environment.is_empty());
        let environment = environment.ok_or_else(|| {
            invalid("it is to have the environment of the job before it, but has its own, or that has none")
        })?;
        Ok(Prepared(job, Outline(Payload { environment: Vec::new(), ..payload }), environment))
    };
    request.jobs.into_iter().map(prepare).collect()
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
        let results = jobs.iter().map(|job| {
            job.as_ref()
                .map_err(Status::clone)
                .and_then(|job| self.submit_one(client, job))
                .unwrap_or_else(refusal)
        });
        Ok(v1::SubmitReply { results: results.collect() })
    }

    fn submit_one(
        &mut self,
        Client { caller, host, .. }: &Client,
        Prepared(job, outline, environment): &Prepared,
    ) -> Result<v1::Submitted, Status> {
        let (dialect, tasks) = (job.dialect().into(), job.tasks.unwrap_or_default());
        job.warning.map(|warning| known_signal(warning.signal)).transpose()?;
        let indices: Indices = if job.indices.is_empty() {
            Indices::default()
        } else {
            job.indices.parse().map_err(invalid)?
        };
        let options = job.options.clone().unwrap_or_default();
        let queues = options.queues.iter().map(|queue| Name::from(&**queue)).collect();
        let asked = self.changes(caller, options)?;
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
            },
            indices,
            is_held: job.held,
            history: asked.history,
        };
        let name = submission.spec.name.clone();
        let accepted = self.engine.submit(caller, submission, self.now).map_err(refused)?;
        self.names.note(caller.user.uid, name, accepted.id);
        self.store_only(|store| {
            store.put_payload(accepted.id, caller.user.uid, outline, environment)
        })?;
        if job.interactive {
            self.tasks.expect_command(JobRef { id: accepted.id, index: None });
        }
        Ok(v1::Submitted { id: accepted.id.0, queue: accepted.queue.to_string(), refusal: None })
    }
}
