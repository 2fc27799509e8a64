//! The engine's orders, as messages for agents.

use capstan_api::{
    millis,
    v1::{self, order::Order as Message},
};
use capstan_engine::{Engine, Order};
use capstan_model::{Job, Payload, Run};

/// The kernel refuses a variable over 128 KiB. A job that wide has `CB_MCPU_HOSTS` instead.
const MAX_HOST_LIST_BYTES: usize = 100_000;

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
        Order::Signal(attempt, number) => {
            Message::Signal(v1::Signal { attempt: v1::Attempt::of(attempt), number })
        }
        Order::Forget(attempt) => Message::Forget(attempt.into()),
    }
}

fn launch(engine: &Engine, host: &str, job: &Job, payload: Option<Payload>) -> Option<v1::Launch> {
    let (run, payload, general) = (job.run()?, payload?, &engine.config().general);
    let (seat, (settings, host_gpus)) =
        (run.seats.iter().find(|seat| *seat.host == *host)?, engine.host(host)?);
    let owner = &job.request.owner;
    Some(v1::Launch {
        attempt: v1::Attempt::of(job.attempt()),
        user: owner.name.to_string(),
        uid: owner.uid,
        gid: owner.gid,
        groups: Vec::new(),
        variables: variables(job, run, &payload),
        payload: (*run.seats[0].host == *host).then(|| payload.into()),
        interactive: job.spec.interactive,
        slots: seat.slots,
        signals_as_slurm: general.signals_as_slurm,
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

/// What a job is told of itself, under AIP's names and LSF's.
fn variables(job: &Job, run: &Run, payload: &Payload) -> Vec<Vec<u8>> {
    let list_bytes: usize =
        run.seats.iter().map(|seat| (seat.host.len() + 1) * seat.slots as usize).sum();
    let by_slot =
        run.seats.iter().flat_map(|seat| std::iter::repeat_n(&*seat.host, seat.slots as usize));
    let by_slot = if list_bytes <= MAX_HOST_LIST_BYTES { by_slot.collect() } else { Vec::new() };
    let counted: Vec<_> =
        run.seats.iter().map(|seat| format!("{} {}", seat.host, seat.slots)).collect();
    let values = [
        ("JOBID", job.reference.id.to_string()),
        ("JOBINDEX", job.reference.index.unwrap_or(0).to_string()),
        ("BATCH_JID", job.reference.to_string()),
        ("JOBNAME", job.display_name()),
        ("QUEUE", job.request.queue.to_string()),
        ("PROJECT_NAME", job.request.project.to_string()),
        ("SUB_HOST", job.spec.from_host.to_string()),
        ("DJOB_NUMPROC", job.request.slots.to_string()),
        ("HOSTS", by_slot.join(" ")),
        ("MCPU_HOSTS", counted.join(" ")),
    ];
    let named = values.iter().flat_map(|(name, value)| {
        ["CB", "LSB"].map(|family| format!("{family}_{name}={value}").into_bytes())
    });
    named
        .chain([
            format!("CB_ATTEMPT={}", job.attempts).into_bytes(),
            [b"LS_SUBCWD=", &payload.cwd[..]].concat(),
        ])
        .collect()
}
