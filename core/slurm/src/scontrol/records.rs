//! This module writes the `KEY=VALUE` records of `scontrol show`.

use capstan_api::v1::{ClusterInfo, QueueInfo};
use capstan_cli_kit::delimited::escape_keyed_value;
use capstan_model::{
    Indices, Requirement, Size, names,
    requirement::{Per, Reserved},
};

use crate::{
    compat::RELEASE,
    job::Job,
    node::{Node, oversubscribe, partition_state},
    terms::{megabytes, or_null},
    time::{instant, long},
};

/// The lines that describe one job, node, partition or licence.
pub(super) type Record = Vec<String>;

pub(super) fn job(job @ Job { info, .. }: &Job, cluster: &ClusterInfo) -> Record {
    let throttle =
        info.array_limit.map(|limit| format!("ArrayTaskThrottle={limit} ")).unwrap_or_default();
    let array = job
        .indices()
        .map(|indices| format!("ArrayJobId={} ArrayTaskId={indices} {throttle}", info.id));
    let time = |seconds| instant(seconds, "Unknown");
    let (memory, per) = job.least_memory();
    let eligible = (info.eligible || !job.is_pending()).then_some(info.eligible_time);
    let gpus = Some(job.gpus_per_node()).filter(|gpus| gpus != "N/A");
    let mut lines = vec![
        format!(
            "JobId={} {}JobName={}",
            job.number(),
            array.unwrap_or_default(),
            escape_keyed_value(&info.name)
        ),
        format!("UserId={}({}) GroupId={}({})", info.user, info.uid, job.group(), info.gid),
        format!(
            "Priority={} Nice={} Account={} QOS={}",
            job.priority(),
            info.nice,
            or_null(escape_keyed_value(info.account())),
            escape_keyed_value(&job.qos())
        ),
        format!("JobState={} Reason={} Dependency={}", job.state(), job.reason(), job.dependency()),
        format!(
            "Requeue={} Restarts={} BatchFlag={} Reboot=0 ExitCode={}",
            u8::from(info.requeue.unwrap_or(cluster.job_requeue)),
            job.restarts(),
            u8::from(!info.interactive),
            job.exit_code()
        ),
        format!(
            "RunTime={} TimeLimit={} TimeMin=N/A",
            long(info.run_time_s()),
            info.run_limit_s.map_or("UNLIMITED".into(), long)
        ),
        format!("SubmitTime={} EligibleTime={}", time(Some(info.submit_time)), time(eligible)),
        format!(
            "StartTime={} EndTime={} Deadline=N/A",
            time(job.start_time()),
            time(job.end_time())
        ),
        format!("Partition={} AllocNode:Sid={}:0", info.queues.join(","), info.from_host),
        format!(
            "ReqNodeList={} ExcNodeList={}",
            or_null(job.named_nodes(false)),
            or_null(job.named_nodes(true))
        ),
        match &info.expected_hosts[..] {
            [] => format!("NodeList={}", job.node_list()),
            planned => format!(
                "NodeList={} SchedNodeList={}",
                job.node_list(),
                capstan_model::names::fold_ranges(planned)
            ),
        },
    ];
    lines.extend(info.hosts.first().map(|host| format!("BatchHost={host}")));
    lines.extend([
        format!(
            "NumNodes={} NumCPUs={} NumTasks={} CPUs/Task={}",
            job.node_range(),
            job.cpus(),
            job.tasks(),
            job.cpus_per_task()
        ),
        format!("TRES={}", job.tres().join(",")),
        format!("MinCPUsNode={} MinMemory{per}={memory} MinTmpDiskNode=0", job.cpus_per_task()),
        format!("Features={}", escape_keyed_value(&job.features())),
        format!(
            "OverSubscribe={} Contiguous=0 Licenses={}",
            if info.exclusive { "NO" } else { "OK" },
            job.licences()
        ),
        format!("Command={}", escape_keyed_value(&job.command())),
        format!("WorkDir={}", escape_keyed_value(info.cwd())),
    ]);
    let labels = [
        ("Comment", "comment"),
        ("WCKey", "wckey"),
        ("MailUser", "mail-user"),
        ("MailType", "mail-type"),
    ];
    for (name, key) in labels {
        if let Some(value) = info.labels.get(key) {
            lines.push(format!("{name}={}", escape_keyed_value(value)));
        }
    }
    if info.output_pattern.is_some() {
        let stdin = job.path(Some(info.input_pattern.as_ref().unwrap_or(&b"/dev/null".into())));
        lines.extend([
            format!("StdErr={}", escape_keyed_value(&job.stderr())),
            format!("StdIn={}", escape_keyed_value(&stdin)),
            format!("StdOut={}", escape_keyed_value(&job.stdout())),
        ]);
    }
    if let Some(kills) = info.kill_invalid_depend {
        // The key is spelt as Slurm spells it.
        lines.push(format!("KillOInInvalidDependent={}", if kills { "Yes" } else { "No" }));
    }
    lines.extend(gpus.map(|gpus| format!("TresPerNode={gpus}")));
    lines
}

fn tres(cpus: u64, memory_mb: u64, gpus: u64) -> String {
    let gpus = if gpus > 0 { format!(",gres/gpu={gpus}") } else { String::new() };
    format!("cpu={cpus},mem={}{gpus}", megabytes(memory_mb.saturating_mul(Size::MB)))
}

pub(super) fn node(node: &Node, queues: &[QueueInfo]) -> Record {
    let host = &node.0;
    let (memory, used_memory) = node.amounts("mem");
    let (gpus, used_gpus) = node.amounts("gpu");
    let state = match node.state().1 {
        "down*" => "DOWN+NOT_RESPONDING".into(),
        "drained" => "IDLE+DRAIN".into(),
        "draining" => "MIXED+DRAIN".into(),
        other => other.to_uppercase(),
    };
    let partitions: Vec<_> =
        queues.iter().filter(|queue| node.is_in(queue)).map(|queue| &*queue.name).collect();
    let lines = [
        format!(
            "NodeName={} Arch={} CoresPerSocket=1",
            host.name,
            or_null(host.host_type().trim_end_matches("Linux"))
        ),
        format!(
            "CPUAlloc={} CPUEfctv={1} CPUTot={1} CPULoad={2}",
            node.busy_cpus(),
            node.cpus(),
            node.load("r1m", 2)
        ),
        format!("AvailableFeatures={}", node.features()),
        format!("ActiveFeatures={}", node.features()),
        format!("Gres={}", node.gres(false)),
        format!("NodeAddr={0} NodeHostName={0}", host.name),
        format!(
            "RealMemory={memory} AllocMem={used_memory} FreeMem={} Sockets={} Boards=1",
            node.load("mem", 0),
            node.cpus()
        ),
        format!("State={state} ThreadsPerCore=1 TmpDisk=0 Weight=1"),
        format!("Partitions={}", partitions.join(",")),
        format!("CfgTRES={}", tres(node.cpus(), memory, gpus)),
        format!(
            "AllocTRES={}",
            if node.busy_cpus() > 0 {
                tres(node.busy_cpus(), used_memory, used_gpus)
            } else {
                String::new()
            }
        ),
    ];
    lines
        .into_iter()
        .chain(node.reason().map(|reason| format!("Reason={}", escape_keyed_value(&reason))))
        .collect()
}

pub(super) fn partition(queue: &QueueInfo, nodes: &[Node], cluster: &ClusterInfo) -> Record {
    let own: Vec<_> = nodes.iter().filter(|node| node.is_in(queue)).collect();
    let sum = |amount: fn(&Node) -> u64| own.iter().map(|node| amount(node)).sum::<u64>();
    let requirement = queue.requirement.parse::<Requirement>().unwrap_or_default();
    let memory = match requirement.rusage.get(&Reserved::Memory) {
        Some(amount)
            if amount.per == Some(Per::Slot)
                || (amount.per.is_none() && cluster.memory_per_slot) =>
        {
            format!("DefMemPerCPU={}", amount.value / Size::MB)
        }
        Some(amount) => format!("DefMemPerNode={}", amount.value / Size::MB),
        None => "DefMemPerNode=UNLIMITED".into(),
    };
    let users = if queue.users.is_empty() { "ALL".into() } else { queue.users.join(",") };
    vec![
        format!("PartitionName={}", queue.name),
        format!("AllowGroups={users} AllowAccounts=ALL AllowQos=ALL"),
        format!(
            "AllocNodes=ALL Default={} QoS={}",
            if queue.is_default { "YES" } else { "NO" },
            queue.qos.as_deref().unwrap_or("N/A")
        ),
        format!("DefaultTime={}", queue.default_run_limit_s.map_or("NONE".into(), long)),
        format!(
            "MaxNodes=UNLIMITED MaxTime={} MinNodes=0 MaxCPUsPerNode=UNLIMITED",
            queue.max_run_limit_s.map_or("UNLIMITED".into(), long)
        ),
        format!(
            "Nodes={}",
            or_null(names::fold_ranges(&own.iter().map(|node| &node.0.name).collect::<Vec<_>>()))
        ),
        format!(
            "PriorityJobFactor={} PriorityTier={} OverSubscribe={}",
            queue.job_factor,
            queue.priority,
            oversubscribe(queue)
        ),
        format!(
            "State={} TotalCPUs={} TotalNodes={}",
            partition_state(queue).to_uppercase(),
            sum(Node::cpus),
            own.len()
        ),
        format!("{memory} MaxMemPerNode=UNLIMITED"),
        format!(
            "TRES={},node={}",
            tres(
                sum(Node::cpus),
                sum(|node| node.amounts("mem").0),
                sum(|node| node.amounts("gpu").0)
            ),
            own.len()
        ),
    ]
}

pub(super) fn config(cluster: &ClusterInfo, queues: &[QueueInfo]) -> Vec<String> {
    let seconds = |seconds: f64| format!("{seconds:.0} sec");
    let usual = queues.iter().find(|queue| queue.is_default).or(queues.first());
    let priority =
        usual.and_then(|queue| queue.policies.get("priority")).map_or("fifo", |module| module);
    let enforced = cluster.accounting_enforce.join(",");
    let has_backfill = queues.iter().any(|queue| queue.backfill > 0);
    let settings = [
        ("AccountingStorageEnforce", if enforced.is_empty() { "none".into() } else { enforced }),
        ("ClusterName", cluster.name.clone()),
        ("EnforcePartLimits", if cluster.refuses_over_queue_limits { "ALL" } else { "NO" }.into()),
        ("JobRequeue", u8::from(cluster.job_requeue).to_string()),
        ("KillWait", seconds(cluster.terminate_interval_s)),
        ("MaxArraySize", Indices::MAX.to_string()),
        ("MinJobAge", seconds(cluster.keep_finished_s)),
        ("MpiDefault", "none".into()),
        ("PreemptMode", cluster.preempt_mode.to_uppercase()),
        (
            "PreemptType",
            format!("preempt/{}", cluster.preempt_type.replace("tier", "partition_prio")),
        ),
        ("PriorityDecayHalfLife", long(cluster.usage_half_life_s)),
        (
            "PriorityType",
            format!("priority/{}", if priority == "fifo" { "basic" } else { priority }),
        ),
        ("SchedulerTimeSlice", seconds(cluster.time_slice_s)),
        ("SchedulerType", if has_backfill { "sched/backfill" } else { "sched/builtin" }.into()),
        ("SelectType", "select/cons_tres".into()),
        ("SlurmctldHost[0]", cluster.controller_host.clone()),
        ("SLURM_VERSION", RELEASE.into()),
    ];
    let title =
        format!("Configuration data as of {}", instant(Some(capstan_api::now().as_secs_f64()), ""));
    [title].into_iter().chain(settings.map(|(key, value)| format!("{key:<23} = {value}"))).collect()
}
