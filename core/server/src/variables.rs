//! What a job is told of itself, in the names of each dialect.

use std::collections::BTreeMap;

use capstan_engine::Engine;
use capstan_model::{
    Dialect, Job, Payload, Run, Size,
    names::{fold_counts, fold_ranges},
    requirement::{Per, Reserved},
};

/// The kernel refuses a variable over 128 KiB. A longer list is left empty, for a shorter one or the file.
const MAX_HOST_LIST_BYTES: usize = 100_000;
/// The other hosts of a wider job are not sent the lists. Its tasks inherit them from their launcher.
const MAX_HOSTS_TOLD: usize = 64;
/// The most in the file that has a line for each slot.
const MAX_HOST_FILE_BYTES: usize = 8 << 20;

/// The host of each slot, followed by `end`; nothing if that is over `max_bytes`.
fn by_slot(run: &Run, end: char, max_bytes: usize) -> String {
    let bytes: usize =
        run.seats.iter().map(|seat| (seat.host.len() + 1) * seat.slots as usize).sum();
    let seats = run.seats.iter().filter(|_| bytes <= max_bytes);
    seats.map(|seat| format!("{}{end}", seat.host).repeat(seat.slots as usize)).collect()
}

/// Those of every process. A job from Slurm's commands has none of LSF's, lest a launcher take it for LSF's.
pub(crate) fn for_all(
    job: &Job,
    run: &Run,
    payload: &Payload,
    is_first_host: bool,
) -> Vec<Vec<u8>> {
    let lists = (is_first_host || run.seats.len() <= MAX_HOSTS_TOLD).then(|| {
        let counted: Vec<_> =
            run.seats.iter().map(|seat| format!("{} {}", seat.host, seat.slots)).collect();
        let counted = Some(counted.join(" ")).filter(|list| list.len() <= MAX_HOST_LIST_BYTES);
        [
            ("HOSTS", by_slot(run, ' ', MAX_HOST_LIST_BYTES).trim_end().into()),
            ("MCPU_HOSTS", counted.unwrap_or_default()),
        ]
    });
    let values = [
        ("JOBID", job.reference.id.to_string()),
        ("JOBINDEX", job.reference.index.unwrap_or(0).to_string()),
        ("BATCH_JID", job.reference.to_string()),
        ("JOBNAME", job.display_name()),
        ("QUEUE", job.request.queue.to_string()),
        ("PROJECT_NAME", job.request.project.to_string()),
        ("SUB_HOST", job.spec.from_host.to_string()),
        ("DJOB_NUMPROC", job.request.slots.to_string()),
        ("MAX_NUM_PROCESSORS", job.request.slots.to_string()),
    ];
    let array = job.spec.array.last().map(|last| {
        [("JOBINDEX_END", last.to_string()), ("JOBINDEX_STEP", job.spec.array.step().to_string())]
    });
    let families = if job.spec.dialect == Dialect::Slurm { &["CB"][..] } else { &["CB", "LSB"] };
    let named =
        values.iter().chain(lists.iter().chain(&array).flatten()).flat_map(|(name, value)| {
            families.iter().map(move |family| format!("{family}_{name}={value}").into_bytes())
        });
    let rest = [
        format!("CB_ATTEMPT={}", job.attempts).into_bytes(),
        [b"LS_SUBCWD=", &payload.cwd[..]].concat(),
    ];
    named.chain(rest).collect()
}

/// The files that its command has, each by the variable that names it.
pub(crate) fn files(job: &Job, run: &Run) -> BTreeMap<String, Vec<u8>> {
    let mut files = BTreeMap::new();
    let is_wide = job.request.slots > 1;
    if job.spec.dialect == Dialect::Slurm || is_wide {
        files.insert("CB_STEPS".into(), Vec::new());
    }
    if job.spec.dialect == Dialect::Lsf || (job.spec.dialect == Dialect::Native && is_wide) {
        files.insert("LSB_DJOB_HOSTFILE".into(), by_slot(run, '\n', MAX_HOST_FILE_BYTES).into());
    }
    files
}

/// Slurm's, for a job that runs; and if so asked, those too that are for its command's process.
pub(crate) fn slurm(engine: &Engine, job: &Job, is_for_command: bool) -> BTreeMap<String, String> {
    let (Some(run), request, spec) = (job.run(), &job.request, &job.spec) else {
        return BTreeMap::new();
    };
    let mut all = BTreeMap::new();
    let mut set = |names: &str, value: &dyn ToString| {
        all.extend(names.split(' ').map(|name| (format!("SLURM_{name}"), value.to_string())));
    };
    let hosts: Vec<_> = run.seats.iter().map(|seat| &*seat.host).collect();
    let cpus: Vec<_> = run.seats.iter().map(|seat| engine.usable_slots(job, seat)).collect();
    let tasks_in = |slots: u32| (slots / spec.tasks.slots_each.unwrap_or(1)).max(1);
    let tasks: Vec<_> = match spec.tasks.are_counted {
        true => run.seats.iter().map(|seat| tasks_in(seat.slots)).collect(),
        false => cpus.iter().copied().map(tasks_in).collect(),
    };
    set("JOB_ID JOBID", &job.numbering().of(job.reference.index));
    set("JOB_NAME", &spec.name);
    set("JOB_PARTITION", &request.queue);
    set("JOB_USER", &request.owner.name);
    set("JOB_UID", &request.owner.uid);
    set("JOB_GID", &request.owner.gid);
    set("CLUSTER_NAME", &engine.config().cluster.name);
    set("SUBMIT_HOST", &spec.from_host);
    set("JOB_NODELIST NODELIST", &fold_ranges(&hosts));
    set("JOB_NUM_NODES NNODES", &hosts.len());
    set("JOB_CPUS_PER_NODE", &fold_counts(&cpus));
    set("TASKS_PER_NODE", &fold_counts(&tasks));
    set("JOB_START_TIME", &(run.started.0 / 1000));
    let queue = engine.config().queue(&request.queue).map(|queue| &queue.requirement);
    let memory = [&request.requirement]
        .into_iter()
        .chain(queue)
        .find_map(|it| it.rusage.get(&Reserved::Memory));
    let memory_per = |per| memory.filter(|it| it.per == Some(per)).map(|it| it.value / Size::MB);
    for (names, number) in [
        ("JOB_END_TIME", run.limits.run.map(|limit| (run.started + limit).0 / 1000)),
        ("NTASKS NPROCS", spec.tasks.are_counted.then(|| tasks.iter().sum::<u32>().into())),
        ("CPUS_PER_TASK", spec.tasks.slots_each.map(u64::from)),
        ("RESTART_COUNT", (job.attempts > 1).then(|| (job.attempts - 1).into())),
        ("MEM_PER_CPU", memory_per(Per::Slot)),
        ("MEM_PER_NODE", memory_per(Per::Host)),
    ] {
        number.iter().for_each(|number| set(names, number));
    }
    for (name, value) in [("JOB_ACCOUNT", &request.account), ("JOB_QOS", &request.qos)] {
        (!value.is_empty()).then(|| set(name, value));
    }
    if let Some(index) = job.reference.index {
        set("ARRAY_JOB_ID", &job.reference.id);
        set("ARRAY_TASK_ID", &index);
        set("ARRAY_TASK_COUNT", &spec.array.len());
        set("ARRAY_TASK_MIN", &spec.array.iter().next().unwrap_or(index));
        set("ARRAY_TASK_MAX", &spec.array.last().unwrap_or(index));
        set("ARRAY_TASK_STEP", &spec.array.step());
    }
    if is_for_command {
        let gpus: Vec<_> = run.seats[0].gpus.iter().map(|(device, _)| device.to_string()).collect();
        if !gpus.is_empty() {
            set("GPUS_ON_NODE", &gpus.len());
            set("JOB_GPUS", &gpus.join(","));
        }
        set("CPUS_ON_NODE", &cpus[0]);
        set("NODEID PROCID LOCALID GTIDS", &0);
        set("TOPOLOGY_ADDR", &hosts[0]);
        set("TOPOLOGY_ADDR_PATTERN", &"node");
        all.insert("SLURMD_NODENAME".into(), hosts[0].into());
        all.insert("HOSTNAME".into(), hosts[0].into());
        all.insert("ENVIRONMENT".into(), "BATCH".into());
    }
    all
}
