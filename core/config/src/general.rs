//! The `general` section.

use std::{num::NonZeroU32, time::Duration};

use capstan_model::{
    Name, Size,
    TimeUnit::{Days, Minutes, Seconds},
    accounting::PreemptMode,
};

use crate::{policies::Choices, queues, reader::Field};

const PREEMPT_TYPES: [(&str, PreemptType); 4] = [
    ("none", PreemptType::None),
    ("listed", PreemptType::Listed),
    ("tier", PreemptType::Tier),
    ("qos", PreemptType::Qos),
];

/// Settings for the whole cluster.
#[derive(Debug, Clone, PartialEq)]
pub struct General {
    /// Queues to try, in order, for a job that names none.
    pub default_queues: Vec<Name>,
    /// What cgroups enforce.
    pub cgroup: CgroupControls,
    /// Whether root may submit.
    pub root_can_run: bool,
    /// Whether users see each other's jobs, and queues that they may not use.
    pub users_view_all: bool,
    /// The gap between INT, TERM and KILL.
    pub terminate_interval: Duration,
    /// The gap between the warning at the run limit and INT.
    pub runaway_grace: Duration,
    /// How long a finished job stays in `cjobs -a`.
    pub keep_finished: Duration,
    /// How long it stays in the store; `None` for ever.
    pub history_retention: Option<Duration>,
    /// How often agents report their load.
    pub load_interval: Duration,
    /// Whether a bare `rusage[mem]` is for each slot, rather than for the job.
    pub memory_per_slot: bool,
    /// What decides who may displace whom.
    pub preempt_type: PreemptType,
    /// What a victim suffers, unless its queue or QOS says otherwise.
    pub preempt_mode: PreemptMode,
    /// Whether a job that does not say may be requeued when it is preempted.
    pub job_requeue: bool,
    /// How long a job runs before another that shares its slots has a turn.
    pub time_slice: Duration,
    /// What accounts and QOS are held to.
    pub enforces: Enforcement,
    /// Whether a job over its queue's run limit or size is refused, rather than left waiting.
    pub refuses_over_queue_limits: bool,
    /// Whether a job's owner may raise its run limit.
    pub owners_raise_run_limits: bool,
    /// Whether jobs are ended with TERM and KILL alone, as Slurm ends them.
    pub signals_as_slurm: bool,
    /// The shell line that takes a mail for a job's owner on its standard input.
    pub mail_program: Option<String>,
    /// The lease of a rerunnable job: how long its host may be silent before it runs elsewhere.
    pub host_timeout: Duration,
    /// How often the members of `@system` groups are looked up.
    pub system_group_interval: Duration,
    /// How often scores that change with time are renewed.
    pub priority_interval: Duration,
    /// The time in which past usage loses half its weight; 0 if it never does.
    pub usage_half_life: Duration,
    /// The processor time that one call to a policy may take.
    pub policy_deadline: Duration,
    /// The memory that one instance of a policy may have.
    pub policy_memory: Size,
    /// The requests that one user may make in a second.
    pub user_request_rate: u32,
    /// The connections that one user may have open.
    pub user_connections: u32,
}

/// What decides who may displace whom.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum PreemptType {
    /// Nobody may.
    None,
    /// Each queue's `preemption` list.
    Listed,
    /// A queue displaces every queue of lower priority.
    Tier,
    /// Each QOS's `Preempt` list.
    Qos,
}

impl PreemptType {
    /// Its name in cb.yaml.
    pub fn name(self) -> &'static str {
        PREEMPT_TYPES.iter().find(|(_, kind)| *kind == self).map_or("", |(name, _)| name)
    }
}

/// `accounting_enforce`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Enforcement {
    /// A user must be in an account.
    pub associations: bool,
    /// Limits hold.
    pub limits: bool,
    /// A job's QOS must be one that its association lists.
    pub qos: bool,
}

fn enforcement(field: &Field<'_>) -> Enforcement {
    let words = field.choices(&["none", "associations", "limits", "qos"].map(|word| (word, word)));
    let has = |word| words.contains(&word);
    Enforcement {
        associations: has("associations"),
        limits: has("limits") || words.is_empty(),
        qos: has("qos") || words.is_empty(),
    }
}

impl General {
    /// How often agents report. Memory is checked, and leases are renewed, with each report.
    pub fn report_interval(&self) -> Duration {
        self.load_interval.min(Duration::from_secs(15)).min(self.host_timeout / 4)
    }

    /// How long either end of an agent's connection waits for the other before it doubts it.
    pub fn patience(&self) -> Duration {
        (3 * self.report_interval()).max(Duration::from_secs(2))
    }
}

/// The kernel enforcement that `cgroup:` turns on. Jobs are tracked whatever it says.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct CgroupControls {
    /// Memory limits.
    pub memory: bool,
    /// As many processors as the job has slots.
    pub cpu: bool,
    /// A fence around the GPUs that are not the job's.
    pub gpu: bool,
}

pub(crate) fn read(field: &Field<'_>, queue_names: &[Name]) -> (General, Choices) {
    let mut section = field.section();
    let secs = Duration::from_secs;
    let listed = queues::known_names(&section.get("default_queue"), queue_names);
    let suspends = section.get("preemption_suspend").flag().unwrap_or(false);
    let general = General {
        default_queues: if listed.is_empty() { queue_names.to_vec() } else { listed },
        cgroup: cgroup(&section.get("cgroup")),
        root_can_run: section.get("rootcanrun").flag().unwrap_or(false),
        users_view_all: section.get("user_view_alljobs").flag().unwrap_or(false),
        terminate_interval: section
            .get("job_terminate_interval")
            .duration(Seconds)
            .unwrap_or(secs(10)),
        runaway_grace: section
            .get("runaway_job_grace_period")
            .duration(Seconds)
            .unwrap_or(secs(300)),
        keep_finished: section.get("memperiod").duration(Seconds).unwrap_or(secs(3600)),
        history_retention: retention(&section.get("history_retention")),
        load_interval: section.get("load_interval").period(Seconds).unwrap_or(secs(5)),
        memory_per_slot: section.get("rusage_mem").choice(&[("job", false), ("slot", true)])
            == Some(true),
        preempt_type: section
            .get("preempt_type")
            .choice(&PREEMPT_TYPES)
            .unwrap_or(PreemptType::Listed),
        preempt_mode: section
            .get("preempt_mode")
            .choice(&PreemptMode::NAMED)
            .unwrap_or(if suspends { PreemptMode::Suspend } else { PreemptMode::Requeue }),
        job_requeue: section.get("job_requeue").flag().unwrap_or(true),
        time_slice: section.get("time_slice").period(Seconds).unwrap_or(secs(30)),
        enforces: enforcement(&section.get("accounting_enforce")),
        refuses_over_queue_limits: section.get("enforce_queue_limits").flag().unwrap_or(true),
        owners_raise_run_limits: section.get("user_raise_runlimit").flag().unwrap_or(true),
        signals_as_slurm: section.get("job_signals").choice(&[("aip", false), ("slurm", true)])
            == Some(true),
        mail_program: section.get("mailprog").phrase().filter(|line| line != ":"),
        host_timeout: section.get("host_timeout").period(Minutes).unwrap_or(secs(300)),
        system_group_interval: section
            .get("system_group_interval")
            .period(Minutes)
            .unwrap_or(secs(3600)),
        priority_interval: section.get("priority_interval").period(Seconds).unwrap_or(secs(10)),
        usage_half_life: section.get("usage_half_life").duration(Minutes).unwrap_or(secs(5 * 3600)),
        policy_deadline: section
            .get("policy_deadline")
            .period(Seconds)
            .unwrap_or(Duration::from_millis(250)),
        policy_memory: section.get("policy_memory").parse().unwrap_or(Size(256 * Size::MB)),
        user_request_rate: section.get("user_request_rate").number().map_or(2000, NonZeroU32::get),
        user_connections: section.get("user_connections").number().map_or(4096, NonZeroU32::get),
    };
    let policies = crate::policies::read(&mut section, &crate::policies::built_in());
    section.finish(&[]);
    (general, policies)
}

fn retention(field: &Field<'_>) -> Option<Duration> {
    if field.text()?.eq_ignore_ascii_case("unlimited") { None } else { field.period(Days) }
}

fn cgroup(field: &Field<'_>) -> CgroupControls {
    let words = field.choices(&["acct", "mem", "cpu", "gpu"].map(|word| (word, word)));
    let has = |word| words.contains(&word);
    CgroupControls { memory: has("mem") || field.is_absent(), cpu: has("cpu"), gpu: has("gpu") }
}
