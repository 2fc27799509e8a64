//! The engine's orders, as messages for agents.

use capstan_api::{
    millis,
    v1::{self, order::Order as Message},
};
use capstan_engine::{Engine, Order};
use capstan_model::{Attempt, Dialect, Job, JobId, Payload, Placeholders, Steering, set_variable};
use capstan_store::Store;

use crate::variables;

/// Turns one output's orders into messages. What a job's seats, or an array's elements, have in common is made once.
pub(crate) struct Messages<'a> {
    engine: &'a Engine,
    store: &'a Store,
    payload: &'a mut Option<(JobId, Payload)>,
    steering: Option<(Attempt, Steering)>,
}

impl<'a> Messages<'a> {
    /// `payload` keeps the last that was read.
    pub(crate) fn new(
        engine: &'a Engine,
        store: &'a Store,
        payload: &'a mut Option<(JobId, Payload)>,
    ) -> Self {
        Self { engine, store, payload, steering: None }
    }

    pub(crate) fn of(&mut self, order: Order) -> capstan_store::Result<Message> {
        Ok(match order {
            Order::Launch(job, nth) => {
                let (id, attempt) = (job.reference.id, job.attempt());
                let payload = match &mut *self.payload {
                    Some((known, payload)) if *known == id => payload,
                    other => &other.insert((id, self.store.payload(id)?)).1,
                };
                let known = self.steering.filter(|(known, _)| *known == attempt);
                self.steering = known.or_else(|| Some((attempt, job.run()?.steering())));
                let launch = self
                    .steering
                    .and_then(|(_, steering)| launch(self.engine, &job, nth, payload, steering));
                Message::Launch(launch.unwrap_or_default())
            }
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
        })
    }
}

fn launch(
    engine: &Engine,
    job: &Job,
    nth: usize,
    payload: &Payload,
    steering: Steering,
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
        payload: is_first.then(|| filled_in(engine, job, &seat.host, payload.clone()).into()),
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
fn filled_in(engine: &Engine, job: &Job, host: &str, mut payload: Payload) -> Payload {
    let number = job.numbering().of(job.reference.index);
    let marks = Placeholders { job: job.reference, number, host: Some(host) };
    let outputs = [&mut payload.stdout].into_iter().chain(&mut payload.stderr);
    for path in outputs.map(|output| &mut output.path).chain(&mut payload.stdin) {
        *path = marks.fill(path);
    }
    if job.spec.dialect == Dialect::Slurm {
        // The command alone gets these, since `srun` gives each task its own.
        for (name, value) in variables::slurm(engine, job, true) {
            set_variable(&mut payload.environment, &name, value);
        }
    }
    payload
}
