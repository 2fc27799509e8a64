//! The engine's orders, as messages for agents.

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

use crate::{downlink::Outgoing, variables};

/// Turns one output's orders into messages. What a job's seats, or an array's elements, have in common is made once.
pub(crate) struct Messages<'a> {
    engine: &'a Engine,
    store: &'a Store,
    payloads: BTreeMap<JobId, Arc<Payload>>,
    last_payload: &'a mut Option<(JobId, Arc<Payload>)>,
    steering: Option<(Attempt, DesiredState)>,
}

impl<'a> Messages<'a> {
    /// `last_payload` keeps the last that was read, from one output to the next.
    pub(crate) fn new(
        engine: &'a Engine,
        store: &'a Store,
        last_payload: &'a mut Option<(JobId, Arc<Payload>)>,
    ) -> Self {
        let payloads = last_payload.iter().cloned().collect();
        Self { engine, store, payloads, last_payload, steering: None }
    }

    fn payload(&mut self, id: JobId) -> capstan_store::Result<Arc<Payload>> {
        let payload = match self.payloads.entry(id) {
            Entry::Occupied(known) => known.get().clone(),
            Entry::Vacant(place) => place.insert(self.store.payload(id)?.into()).clone(),
        };
        *self.last_payload = Some((id, payload.clone()));
        Ok(payload)
    }

    fn launch(&mut self, job: &Arc<Job>, nth: usize) -> capstan_store::Result<Outgoing> {
        let (payload, attempt) = (self.payload(job.reference.id)?, job.attempt());
        let known = self.steering.filter(|(known, _)| *known == attempt);
        self.steering = known.or_else(|| Some((attempt, job.run()?.steering())));
        let launch = self
            .steering
            .and_then(|(_, steering)| launch(self.engine, job, nth, &payload, steering))
            .unwrap_or_default();
        if nth > 0 {
            return Ok(Message::Launch(launch).into());
        }
        // The command alone gets these, since `srun` gives each task its own.
        let slurm_variables = match job.spec.dialect {
            Dialect::Slurm => variables::slurm(self.engine, job, true),
            Dialect::Native | Dialect::Lsf => BTreeMap::new(),
        };
        let job = job.clone();
        Ok(Outgoing::Deferred(Box::new(move || {
            let own = filled_in(&job, Arc::unwrap_or_clone(payload), slurm_variables);
            Message::Launch(v1::Launch { payload: Some(own.into()), ..launch })
        })))
    }

    pub(crate) fn of(&mut self, order: &Order) -> capstan_store::Result<Outgoing> {
        let message = match *order {
            Order::Launch(ref job, nth) => return self.launch(job, nth),
            Order::Steer(attempt, steering) => Message::Steer(v1::Steer {
                attempt: v1::Attempt::of(attempt),
                steering: Some(steering.into()),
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

/// A launch without its payload.
fn launch(
    engine: &Engine,
    job: &Job,
    nth: usize,
    payload: &Payload,
    steering: DesiredState,
) -> Option<v1::Launch> {
    let (run, general) = (job.run()?, &engine.config().general);
    let (seat, owner, is_first) = (run.seats.get(nth)?, &job.request.owner, nth == 0);
    let (settings, host_gpus) = engine.host(&seat.host)?;
    Some(v1::Launch {
        attempt: v1::Attempt::of(job.attempt()),
        user: owner.name.to_string(),
        uid: owner.uid,
        gid: owner.gid,
        groups: Vec::new(),
        variables: variables::for_all(job, run, payload, is_first),
        files: if is_first { variables::files(job, run) } else { Default::default() },
        payload: None,
        warning: job.spec.warning.map(Into::into),
        interactive: job.spec.interactive,
        slots: engine.usable_slots(job, seat),
        signals_as_slurm: general.signals_as_slurm || job.spec.dialect == Dialect::Slurm,
        slot_is_thread: settings.counts_threads,
        gpus: seat.gpus.iter().map(|(device, _)| *device).collect(),
        host_gpus,
        gpu_devices: settings.gpu_devices.clone(),
        enforce_memory: general.cgroup.memory,
        enforce_cpu: general.cgroup.cpu,
        enforce_gpus: general.cgroup.gpu,
        terminate_interval_ms: millis(general.terminate_interval),
        run_limit_grace_ms: millis(general.runaway_grace),
        steering: Some(steering.into()),
    })
}

/// The payload of a submission, for one of its jobs.
fn filled_in(job: &Job, mut payload: Payload, variables: BTreeMap<String, String>) -> Payload {
    let host = job.run().map(|run| &*run.seats[0].host);
    let number = job.numbering().of(job.reference.index);
    let marks = Placeholders { job: job.reference, number, host };
    let outputs = [&mut payload.stdout].into_iter().chain(&mut payload.stderr);
    for path in outputs.map(|output| &mut output.path).chain(&mut payload.stdin) {
        *path = marks.fill(path);
    }
    for (name, value) in variables {
        set_variable(&mut payload.environment, &name, value);
    }
    payload
}
