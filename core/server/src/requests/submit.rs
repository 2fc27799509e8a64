//! New jobs, and the options that they share with `cmod`.

use std::{sync::Arc, time::Duration};

use capstan_api::v1;
use capstan_engine::{Caller, Changes, History, Submission};
use capstan_model::{
    Dependency, Indices, Job, JobRef, JobSpec, Name, Payload, Request, Size, Target, Tasks,
    Timestamp, names,
};
use capstan_store::{Environment, Outline};
use tonic::Status;

use super::{Client, invalid, known_signal, refused};
use crate::controller::Controller;

const MAX_NAME_BYTES: usize = 4096;
const MAX_WORD_BYTES: usize = 256;
const MAX_LABELS: usize = 32;
const MAX_LIST_BYTES: usize = 1 << 20;

/// Text that goes into listings and the job's environment.
fn text(what: &str, text: String, max_bytes: usize) -> Result<String, Status> {
    if text.len() > max_bytes || text.contains('\0') {
        return Err(invalid(format!(
            "its {what} is over {max_bytes} bytes long, or holds a zero byte"
        )));
    }
    Ok(text)
}

fn label((key, value): (String, String)) -> Result<(Name, Name), Status> {
    if !names::is_plain(&key) {
        return Err(invalid(format!("`{key:.80}` cannot name a label: {}", names::PLAIN_HINT)));
    }
    Ok((key.as_str().into(), text(&format!("label `{key}`"), value, MAX_NAME_BYTES)?.into()))
}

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

    /// Checks and parses the options that were given.
    pub(super) fn changes(
        &mut self,
        caller: &Caller,
        options: v1::JobOptions,
    ) -> Result<Changes, Status> {
        if options.labels.len() > MAX_LABELS {
            return Err(invalid(format!("a job has at most {MAX_LABELS} labels")));
        }
        let mut history = History::new();
        let after = options.dependency.map(|written| {
            match text("dependency", written, MAX_LIST_BYTES)?.trim() {
                "" => Ok::<_, Status>(None),
                written => {
                    let after = written
                        .parse::<Dependency<Target>>()
                        .map_err(invalid)?
                        .resolve(|target| self.find(caller, target))?;
                    history =
                        self.store(|store| store.history(after.targets().into_iter().copied()))?;
                    Ok(Some(after))
                }
            }
        });
        let hosts = options
            .hosts
            .map(|hosts| text("list of hosts", hosts.names.join(" "), MAX_LIST_BYTES))
            .transpose()?;
        Ok(Changes {
            after: after.transpose()?,
            queue: options.queues.first().map(|queue| Name::from(&**queue)),
            project: options
                .project
                .map(|project| text("project", project, MAX_WORD_BYTES))
                .transpose()?
                .map(Name::from),
            account: options
                .account
                .map(|name| text("account", name, MAX_WORD_BYTES))
                .transpose()?
                .map(Name::from),
            qos: options
                .qos
                .map(|name| text("QOS", name, MAX_WORD_BYTES))
                .transpose()?
                .map(Name::from),
            requeue: options.requeue,
            nice: options.nice,
            site_factor: options.site_factor,
            slots: options.slots,
            requirement: options
                .requirement
                .map(|written| written.parse())
                .transpose()
                .map_err(invalid)?,
            run_limit: options.run_limit_ms.map(|ms| (ms > 0).then(|| Duration::from_millis(ms))),
            hosts: hosts.map(|hosts| names::split_list(&hosts).map(Name::from).collect()),
            exclusive: options.exclusive,
            name: options
                .name
                .filter(|name| !name.is_empty())
                .map(|name| text("name", name, MAX_NAME_BYTES))
                .transpose()?,
            memory_limit: options
                .memory_limit_bytes
                .map(|bytes| (bytes > 0).then_some(Size(bytes))),
            begin: options
                .begin_time
                .map(|time| (time > 0.0).then(|| capstan_api::from_seconds(time))),
            array_limit: options.array_limit.map(|limit| (limit > 0).then_some(limit)),
            rerunnable: options.rerunnable,
            labels: options.labels.into_iter().map(label).collect::<Result<_, _>>()?,
            history,
        })
    }

    /// When the oldest job that still counts as recent may have ended.
    pub(super) fn recently(&self) -> Timestamp {
        Timestamp(
            self.now
                .0
                .saturating_sub(capstan_api::millis(self.engine.config().general.keep_finished)),
        )
    }

    /// A name stands for the caller's latest job of that name, and a pattern for all that fit it.
    fn find(&mut self, caller: &Caller, target: &Target) -> Result<Vec<JobRef>, Status> {
        let unknown = |what: String| Status::not_found(format!("it depends on {what}"));
        match target {
            Target::Job(job) => {
                let job =
                    &self.element_numbered(job.id)?.filter(|_| job.index.is_none()).unwrap_or(*job);
                let config = self.engine.config().clone();
                let is_it = |other: &Job| {
                    other.covers(*job) && caller.may_see(&config, &other.request.owner)
                };
                let exists = self.engine.live_jobs(Some(job.id)).any(is_it)
                    || self.store(|store| store.ended_of(job.id))?.iter().any(is_it);
                if exists {
                    Ok(vec![*job])
                } else {
                    Err(unknown(format!("job {job}, which is not found")))
                }
            }
            Target::Named(pattern) => Some(self.jobs_named(caller.user.uid, pattern)?)
                .filter(|found| !found.is_empty())
                .ok_or_else(|| {
                    unknown(format!("`{pattern:.80}`, and no recent job of yours has that name"))
                }),
        }
    }
}
