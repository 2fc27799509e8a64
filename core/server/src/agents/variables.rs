//! Builds the environment variables and files that describe a job to itself, in each dialect's names.

use std::collections::BTreeMap;

use capstan_engine::Engine;
use capstan_model::{
    Dialect, Job, Payload, Run, Size,
    names::{fold_counts, fold_ranges},
    requirement::{Per, Reserved},
};

/// The kernel refuses a variable over 128 KiB. A longer list of hosts is left empty, and the job has
/// to use the shorter form of the list, or the host file.
const MAX_HOST_LIST_BYTES: usize = 100_000;
/// A job with more hosts than this gets the lists on its first host only. Tasks on the other hosts
/// inherit the lists from their launcher.
const MAX_HOSTS_WITH_LISTS: usize = 64;
/// The largest host file, which has a line for each slot.
const MAX_HOST_FILE_BYTES: usize = 8 << 20;

/// The host of each slot, each followed by `end`. The list is empty if it would be over `max_bytes`.
fn hosts_by_slot(run: &Run, end: char, max_bytes: usize) -> String {
    let bytes: usize = run
        .allocations
        .iter()
        .map(|allocation| (allocation.host.len() + 1) * allocation.slots as usize)
        .sum();
    if bytes > max_bytes {
        return String::new();
    }
    run.allocations
        .iter()
        .map(|allocation| format!("{}{end}", allocation.host).repeat(allocation.slots as usize))
        .collect()
}

/// Each host and its number of slots. The list is empty if it would be too long for a variable.
fn hosts_with_counts(run: &Run) -> String {
    let pairs: Vec<_> = run
        .allocations
        .iter()
        .map(|allocation| format!("{} {}", allocation.host, allocation.slots))
        .collect();
    let list = pairs.join(" ");
    if list.len() <= MAX_HOST_LIST_BYTES { list } else { String::new() }
}

/// The variables that every process of a job gets. A job from Slurm's commands gets no `LSB_`
/// variables, so that an MPI launcher does not take it for an LSF job.
pub(super) fn common(job: &Job, run: &Run, payload: &Payload, is_first_host: bool) -> Vec<Vec<u8>> {
    let max_slots = job.request.range.map_or(job.request.slots, |range| range.slots.1);
    let mut values = vec![
        ("JOBID", job.reference.id.to_string()),
        ("JOBINDEX", job.reference.index.unwrap_or(0).to_string()),
        ("BATCH_JID", job.reference.to_string()),
        ("JOBNAME", job.display_name()),
        ("QUEUE", job.request.queue.to_string()),
        ("PROJECT_NAME", job.request.project.to_string()),
        ("SUB_HOST", job.spec.from_host.to_string()),
        ("DJOB_NUMPROC", job.request.slots.to_string()),
        ("MAX_NUM_PROCESSORS", max_slots.to_string()),
    ];
    if is_first_host || run.allocations.len() <= MAX_HOSTS_WITH_LISTS {
        values.push(("HOSTS", hosts_by_slot(run, ' ', MAX_HOST_LIST_BYTES).trim_end().into()));
        values.push(("MCPU_HOSTS", hosts_with_counts(run)));
    }
    if let Some(last) = job.spec.array.last() {
        values.push(("JOBINDEX_END", last.to_string()));
        values.push(("JOBINDEX_STEP", job.spec.array.step().to_string()));
    }
    let prefixes = if job.spec.dialect == Dialect::Slurm { &["CB"][..] } else { &["CB", "LSB"] };
    let mut variables = Vec::with_capacity(values.len() * prefixes.len() + 2);
    for (name, value) in &values {
        for prefix in prefixes {
            variables.push(format!("{prefix}_{name}={value}").into_bytes());
        }
    }
    variables.push(format!("CB_ATTEMPT={}", job.attempts).into_bytes());
    variables.push([b"LS_SUBCWD=", &payload.cwd[..]].concat());
    variables
}

/// The files to make for a job's command, each under the variable that is to hold its path.
pub(super) fn files(job: &Job, run: &Run) -> BTreeMap<String, Vec<u8>> {
    let mut files = BTreeMap::new();
    let is_wide = job.request.slots > 1;
    if job.spec.dialect == Dialect::Slurm || is_wide {
        files.insert("CB_STEPS".into(), Vec::new());
    }
    if job.spec.dialect == Dialect::Lsf || (job.spec.dialect == Dialect::Native && is_wide) {
        files.insert(
            "LSB_DJOB_HOSTFILE".into(),
            hosts_by_slot(run, '\n', MAX_HOST_FILE_BYTES).into(),
        );
    }
    files
}

/// Slurm's variables for a running job. `is_for_command` adds those that describe the process of the
/// job's own command, which `srun` sets anew for each task.
pub(crate) fn slurm(engine: &Engine, job: &Job, is_for_command: bool) -> BTreeMap<String, String> {
    let Some(run) = job.run() else { return BTreeMap::new() };
    let Job { request, spec, .. } = job;
    let mut all = BTreeMap::new();
    let mut set = |names: &str, value: &dyn ToString| {
        all.extend(names.split(' ').map(|name| (format!("SLURM_{name}"), value.to_string())));
    };
    let hosts: Vec<_> = run.allocations.iter().map(|allocation| &*allocation.host).collect();
    let cpus: Vec<_> =
        run.allocations.iter().map(|allocation| engine.usable_slots(job, allocation)).collect();
    let tasks_in = |slots: u32| (slots / spec.tasks.slots_each.unwrap_or(1)).max(1);
    let tasks: Vec<_> = if spec.tasks.are_counted {
        run.allocations.iter().map(|allocation| tasks_in(allocation.slots)).collect()
    } else {
        cpus.iter().copied().map(tasks_in).collect()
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
    let queue = engine.config().queue(&request.queue);
    let queue_memory = queue.and_then(|queue| queue.requirement.rusage.get(&Reserved::Memory));
    let memory = request.requirement.rusage.get(&Reserved::Memory).or(queue_memory);
    let memory_per =
        |per| memory.filter(|memory| memory.per == Some(per)).map(|memory| memory.value / Size::MB);
    for (names, number) in [
        ("JOB_END_TIME", run.limits.run.map(|limit| (run.started + limit).0 / 1000)),
        ("NTASKS NPROCS", spec.tasks.are_counted.then(|| tasks.iter().sum::<u32>().into())),
        ("CPUS_PER_TASK", spec.tasks.slots_each.map(u64::from)),
        ("RESTART_COUNT", (job.attempts > 1).then(|| (job.attempts - 1).into())),
        ("MEM_PER_CPU", memory_per(Per::Slot)),
        ("MEM_PER_NODE", memory_per(Per::Host)),
    ] {
        if let Some(number) = number {
            set(names, &number);
        }
    }
    for (name, value) in [("JOB_ACCOUNT", &request.account), ("JOB_QOS", &request.qos)] {
        if !value.is_empty() {
            set(name, value);
        }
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
        let gpus: Vec<_> =
            run.allocations[0].gpus.iter().map(|(device, _)| device.to_string()).collect();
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
