//! Builds the messages for agents from the engine's orders.

use std::{
    collections::{BTreeMap, btree_map::Entry},
    sync::Arc,
};

use capstan_api::{
    millis,
    v1::{self, order::Order as Message},
};
use capstan_engine::{Engine, Order};
use capstan_model::{
    Attempt, DesiredState, Dialect, Job, JobId, Payload, Placeholders, set_variable,
};
use capstan_store::Store;

use super::{Outgoing, variables};

/// Turns the orders of one output of the engine into messages. What a job's hosts or an array's
/// elements have in common is built once.
pub(crate) struct OrderBuilder<'a> {
    engine: &'a Engine,
    store: &'a Store,
    payloads: BTreeMap<JobId, Arc<Payload>>,
    last_payload: &'a mut Option<(JobId, Arc<Payload>)>,
    /// The desired state of the attempt that was launched last. A wide job needs it for each host.
    desired_state: Option<(Attempt, DesiredState)>,
}

impl<'a> OrderBuilder<'a> {
    /// `last_payload` carries the payload that was read last from one output to the next.
    pub(crate) fn new(
        engine: &'a Engine,
        store: &'a Store,
        last_payload: &'a mut Option<(JobId, Arc<Payload>)>,
    ) -> Self {
        let payloads = last_payload.iter().cloned().collect();
        Self { engine, store, payloads, last_payload, desired_state: None }
    }

    fn payload(&mut self, id: JobId) -> capstan_store::Result<Arc<Payload>> {
        let payload = match self.payloads.entry(id) {
            Entry::Occupied(known) => known.get().clone(),
            Entry::Vacant(place) => place.insert(self.store.payload(id)?.into()).clone(),
        };
        *self.last_payload = Some((id, payload.clone()));
        Ok(payload)
    }

    /// The launch for a job's `nth` host. Only the first host runs the command, and gets the payload.
    fn launch(&mut self, job: &Arc<Job>, nth: usize) -> capstan_store::Result<Outgoing> {
        let payload = self.payload(job.reference.id)?;
        let attempt = job.attempt();
        if self.desired_state.is_none_or(|(cached, _)| cached != attempt) {
            self.desired_state = job.run().map(|run| (attempt, run.desired_state()));
        }
        let launch = self
            .desired_state
            .and_then(|(_, state)| launch_without_payload(self.engine, job, nth, &payload, state))
            .unwrap_or_default();
        if nth > 0 {
            return Ok(Message::Launch(launch).into());
        }
        // Only the job's command gets Slurm's variables, since `srun` gives each task its own.
        let slurm_variables = match job.spec.dialect {
            Dialect::Slurm => variables::slurm(self.engine, job, true),
            Dialect::Native | Dialect::Lsf => BTreeMap::new(),
        };
        let job = job.clone();
        Ok(Outgoing::Deferred(Box::new(move || {
            let payload = payload_for_job(&job, Arc::unwrap_or_clone(payload), slurm_variables);
            Message::Launch(v1::Launch { payload: Some(payload.into()), ..launch })
        })))
    }

    pub(crate) fn build(&mut self, order: &Order) -> capstan_store::Result<Outgoing> {
        let message = match *order {
            Order::Launch(ref job, nth) => return self.launch(job, nth),
            Order::SetState(attempt, desired_state) => Message::Steer(v1::Steer {
                attempt: v1::Attempt::of(attempt),
                steering: Some(desired_state.into()),
            }),
            Order::Signal(attempt, number, recipients) => {
                let recipients = v1::Recipients::from(recipients).into();
                Message::Signal(v1::Signal {
                    attempt: v1::Attempt::of(attempt),
                    number,
                    recipients,
                })
            }
            Order::Forget(attempt) => Message::Forget(attempt.into()),
        };
        Ok(message.into())
    }
}

fn launch_without_payload(
    engine: &Engine,
    job: &Job,
    nth: usize,
    payload: &Payload,
    desired_state: DesiredState,
) -> Option<v1::Launch> {
    let run = job.run()?;
    let allocation = run.allocations.get(nth)?;
    let general = &engine.config().general;
    let owner = &job.request.owner;
    let is_first = nth == 0;
    let (settings, host_gpus) = engine.host(&allocation.host)?;
    Some(v1::Launch {
        attempt: v1::Attempt::of(job.attempt()),
        user: owner.name.to_string(),
        uid: owner.uid,
        gid: owner.gid,
        groups: Vec::new(),
        variables: variables::common(job, run, payload, is_first),
        files: if is_first { variables::files(job, run) } else { Default::default() },
        payload: None,
        warning: job.spec.warning.map(Into::into),
        interactive: job.spec.interactive,
        slots: engine.usable_slots(job, allocation),
        signals_as_slurm: general.signals_as_slurm || job.spec.dialect == Dialect::Slurm,
        slot_is_thread: settings.counts_threads,
        gpus: allocation.gpus.iter().map(|(device, _)| *device).collect(),
        host_gpus,
        gpu_devices: settings.gpu_devices.clone(),
        enforce_memory: general.cgroup.memory,
        enforce_cpu: general.cgroup.cpu,
        enforce_gpus: general.cgroup.gpu,
        terminate_interval_ms: millis(general.terminate_interval),
        run_limit_grace_ms: millis(general.runaway_grace),
        steering: Some(desired_state.into()),
    })
}

/// Adapts a submission's payload to one of its jobs: fills in the placeholders of its paths, and adds
/// `variables` to its environment.
fn payload_for_job(
    job: &Job,
    mut payload: Payload,
    variables: BTreeMap<String, String>,
) -> Payload {
    let host = job.run().map(|run| &*run.allocations[0].host);
    let number = job.numbering().of(job.reference.index);
    let placeholders = Placeholders { job: job.reference, number, host };
    let outputs = [&mut payload.stdout].into_iter().chain(&mut payload.stderr);
    for path in outputs.map(|output| &mut output.path).chain(&mut payload.stdin) {
        *path = placeholders.fill(path);
    }
    for (name, value) in variables {
        set_variable(&mut payload.environment, &name, value);
    }
    payload
}
