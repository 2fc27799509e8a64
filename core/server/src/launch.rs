//! The engine's orders, as messages for agents.

use capstan_api::{
    millis,
    v1::{self, order::Order as Message},
};
use capstan_engine::{Engine, Order};
use capstan_model::{Dialect, Job, Payload, Placeholders, set_variable};

use crate::variables;

/// `payload` is that of the job, for a launch.
pub(crate) fn message(
    engine: &Engine,
    host: &str,
    order: Order,
    payload: Option<Payload>,
) -> Message {
    match order {
        Order::Launch(job) => {
            Message::Launch(launch(engine, host, &job, payload).unwrap_or_default())
        }
        Order::Steer(attempt, steering) => Message::Steer(v1::Steer {
            attempt: v1::Attempt::of(attempt),
            steering: Some(steering.into()),
        }),
        Order::Signal(attempt, number, recipients) => {
            let recipients = v1::Recipients::from(recipients).into();
            Message::Signal(v1::Signal { attempt: v1::Attempt::of(attempt), number, recipients })
        }
        Order::Forget(attempt) => Message::Forget(attempt.into()),
    }
}

fn launch(engine: &Engine, host: &str, job: &Job, payload: Option<Payload>) -> Option<v1::Launch> {
    let (run, payload, general) = (job.run()?, payload?, &engine.config().general);
    let (seat, (settings, host_gpus)) =
        (run.seats.iter().find(|seat| *seat.host == *host)?, engine.host(host)?);
    let (owner, is_first) = (&job.request.owner, *run.seats[0].host == *host);
    Some(v1::Launch {
        attempt: v1::Attempt::of(job.attempt()),
        user: owner.name.to_string(),
        uid: owner.uid,
        gid: owner.gid,
        groups: Vec::new(),
        variables: variables::for_all(job, run, &payload),
        files: if is_first { variables::files(job, run) } else { Default::default() },
        payload: is_first.then(|| filled_in(engine, job, host, payload).into()),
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
        steering: Some(run.steering().into()),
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
