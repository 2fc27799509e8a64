//! Submits jobs.

use std::sync::Arc;

use capstan_api::{MAX_JOBS_PER_REQUEST, MAX_PAYLOAD_BYTES, peer::Peer, v1};
use capstan_engine::Submission;
use capstan_model::{Indices, JobRef, JobSpec, Name, Payload, Request, Tasks};
use capstan_store::{Environment, Outline};

use super::{
    App, RequestId,
    auth::Client,
    request::{Budget, Item, JobNames, Lookups, known_signal, parse_options},
};
use crate::{
    error::{OperationError, Result},
    streams::StreamRouter,
    txn::{Transaction, View},
};

/// This is longer than the kernel allows a path to be. A bound is needed because a path's placeholders
/// are filled in at each start, which makes the path longer still.
const MAX_PATH_BYTES: usize = 16 << 10;

/// Submits each job of a request. A job that is refused does not affect the others.
pub(crate) async fn submit(
    app: &App,
    caller: Peer,
    request_id: Option<RequestId>,
    request: v1::SubmitRequest,
) -> Result<v1::SubmitReply> {
    if request.jobs.len() > MAX_JOBS_PER_REQUEST {
        return Err(OperationError::invalid(format!(
            "a request has at most {MAX_JOBS_PER_REQUEST} jobs"
        )));
    }
    let mut packer = Packer::default();
    let jobs: Arc<[_]> = request.jobs.into_iter().map(|job| packer.pack(job)).collect();
    // If the core's thread freed the jobs, it would put its own lasting data into the holes that they
    // leave, which doubles the memory of a pending job.
    let _freed_here = jobs.clone();
    let job_names = app.job_names.clone();
    let router = app.router.clone();
    app.write_once(caller, "submit", request_id, move |txn, client| {
        let mut lookups = Lookups::default();
        let mut results = Vec::with_capacity(jobs.len());
        for job in jobs.iter() {
            let submitted = match job {
                Ok(job) => submit_one(txn, client, job, &job_names, &router, &mut lookups),
                Err(error) => Err(error.clone()),
            };
            results.push(submitted.unwrap_or_else(|error| v1::Submitted {
                refusal: Some(error.into()),
                ..v1::Submitted::default()
            }));
        }
        Ok(v1::SubmitReply { results })
    })
    .await
}

/// A new job whose payload has been checked, and packed for the store.
struct PackedJob {
    /// The job without its payload.
    job: v1::NewJob,
    outline: Outline,
    environment: Environment,
}

/// Packs the jobs of one request. Packing needs no state of the cluster, so it is done before the
/// request reaches the core.
#[derive(Default)]
struct Packer {
    /// The environment of the job before, which the next job may share.
    last_environment: Option<Environment>,
    budget: Budget,
}

impl Packer {
    fn pack(&mut self, mut job: v1::NewJob) -> Result<PackedJob> {
        let payload = job.payload.take().unwrap_or_default();
        if !job.same_environment {
            self.last_environment = Environment::new(&payload.environment)
                .filter(|environment| environment.bytes() <= MAX_PAYLOAD_BYTES);
        }
        let payload = Payload::try_from(payload).map_err(OperationError::invalid)?;
        let outputs = [&payload.stdout].into_iter().chain(&payload.stderr).map(|file| &file.path);
        if outputs.chain(&payload.stdin).any(|path| path.len() > MAX_PATH_BYTES) {
            return Err(OperationError::invalid(format!(
                "a path is over {MAX_PATH_BYTES} bytes long"
            )));
        }
        let has_two_environments = job.same_environment && !payload.environment.is_empty();
        let environment = match &self.last_environment {
            Some(environment) if !has_two_environments => environment.clone(),
            _ => {
                return Err(OperationError::invalid(
                    "it is to have the environment of the job before it, but has its own, or that has none or too large a one",
                ));
            }
        };
        if job.same_environment {
            self.budget.spend(Item::SharedBytes, environment.bytes())?;
        }
        let outline = Outline(Payload { environment: Vec::new(), ..payload });
        Ok(PackedJob { job, outline, environment })
    }
}

fn parse_indices(text: &str, budget: &mut Budget) -> Result<Indices> {
    if text.is_empty() {
        return Ok(Indices::default());
    }
    // Only a list with steps can have ranges that must be expanded index by index.
    if !text.contains(':') {
        return text.parse().map_err(OperationError::invalid);
    }
    budget.spend(Item::Indices, 0)?;
    let mut work = 0;
    let indices = Indices::parse_counting(text, &mut work);
    budget.spend(Item::Indices, work)?;
    indices.map_err(OperationError::invalid)
}

/// Checks a job's options, and turns them into the engine's submission.
fn to_submission(
    view: &mut View,
    Client { caller, host, .. }: &Client,
    PackedJob { job, outline, .. }: &PackedJob,
    job_names: &JobNames,
    lookups: &mut Lookups,
) -> Result<Submission> {
    if let Some(warning) = job.warning {
        known_signal(warning.signal)?;
    }
    let indices = parse_indices(&job.indices, &mut lookups.budget)?;
    let options = job.options.clone().unwrap_or_default();
    let queues = options.queues.iter().map(|queue| Name::from(&**queue)).collect();
    let asked = parse_options(view, caller, options, job_names, lookups)?;
    if indices.is_empty() && asked.array_limit.flatten().is_some() {
        return Err(OperationError::invalid(
            "only an array can have a limit on its running elements",
        ));
    }
    if job.interactive && !indices.is_empty() {
        return Err(OperationError::invalid("an array cannot be interactive"));
    }
    let tasks = job.tasks.unwrap_or_default();
    let mut submission = Submission {
        queues,
        request: Request {
            queue: Name::default(),
            queues: Vec::new(),
            owner: caller.user.clone(),
            project: asked.project.unwrap_or("default".into()),
            account: asked.account.unwrap_or_default(),
            qos: asked.qos.unwrap_or_default(),
            slots: asked.slots.unwrap_or(1),
            range: None,
            requirement: asked.requirement.unwrap_or_default(),
            run_limit: asked.run_limit.flatten(),
            hosts: asked.hosts.unwrap_or_default(),
            exclusive: asked.exclusive.unwrap_or(false),
            avoided_hosts: Vec::new(),
        },
        spec: JobSpec {
            name: asked.name.unwrap_or_else(|| outline.0.command.summary().replace('\0', "")),
            submitted: view.now(),
            from_host: host.clone(),
            memory_limit: asked.memory_limit.flatten(),
            labels: asked.labels,
            begin: asked.begin.flatten(),
            dependency: asked.dependency.flatten(),
            kill_invalid_depend: asked.kill_invalid_depend,
            array_limit: asked.array_limit.flatten(),
            rerunnable: asked.rerunnable,
            requeue: asked.requeue,
            nice: asked.nice.unwrap_or(0),
            site_factor: asked.site_factor.unwrap_or(0),
            interactive: job.interactive,
            dialect: job.dialect().into(),
            array: Indices::default(),
            tasks: Tasks {
                are_counted: tasks.counted,
                slots_each: tasks.slots_each.filter(|slots| *slots > 0),
            },
            warning: job.warning.map(Into::into),
            requeued: None,
            had_trial: false,
            hold: None,
            failed_starts: 0,
        },
        indices,
        is_held: job.held,
        history: asked.history,
    };
    let request = &mut submission.request;
    request.set_range(asked.max_slots, asked.max_hosts).map_err(OperationError::invalid)?;
    Ok(submission)
}

fn submit_one(
    txn: &mut Transaction,
    client: &Client,
    packed: &PackedJob,
    job_names: &JobNames,
    router: &StreamRouter,
    lookups: &mut Lookups,
) -> Result<v1::Submitted> {
    let submission = to_submission(txn, client, packed, job_names, lookups)?;
    let Submission { queues, request, .. } = &submission;
    lookups.count_class(txn.config(), queues, request, &request.hosts)?;
    let name = submission.spec.name.clone();
    let uid = client.caller.user.uid;
    let now = txn.now();
    let accepted = txn.engine_mut().submit(&client.caller, submission, now)?;
    lookups.note_submission(&name, accepted.id);
    job_names.note(uid, name, accepted.id);
    txn.write_store_unflushed(|store| {
        store.put_payload(accepted.id, uid, &packed.outline, &packed.environment)
    })?;
    if packed.job.interactive {
        router.expect_command(JobRef { id: accepted.id, index: None });
    }
    let mut warnings = Vec::new();
    for (queue, why) in &accepted.refused_by {
        warnings.push(format!("job {} does not wait in `{queue}`: {why}", accepted.id));
    }
    Ok(v1::Submitted {
        id: accepted.id.0,
        queue: accepted.queue.to_string(),
        refusal: None,
        warnings,
    })
}
