//! Reads the `general` section, which holds the settings that apply to the whole cluster.

use std::{num::NonZeroU32, time::Duration};

use capstan_model::{
    Name, Size,
    TimeUnit::{Days, Minutes, Seconds},
    accounting::PreemptMode,
};

use crate::{
    policies::{self, PolicyChoices},
    queues,
    reader::Field,
};

const PREEMPT_TYPES: [(&str, PreemptType); 4] = [
    ("none", PreemptType::None),
    ("listed", PreemptType::Listed),
    ("tier", PreemptType::Tier),
    ("qos", PreemptType::Qos),
];

/// The settings that apply to the whole cluster.
#[derive(Debug, Clone, PartialEq)]
pub struct General {
    /// The queues to try, in order, for a job that names no queue.
    pub default_queues: Vec<Name>,
    /// The limits that cgroups enforce.
    pub cgroup: CgroupControls,
    /// Whether root may submit jobs.
    pub root_can_run: bool,
    /// Whether users see each other's jobs, and queues that they may not use.
    pub users_view_all: bool,
    /// The time between the INT, TERM and KILL signals that end a job.
    pub terminate_interval: Duration,
    /// The time between the warning signal at a job's run limit and INT.
    pub runaway_grace: Duration,
    /// How long a finished job stays in `cjobs -a`.
    pub keep_finished: Duration,
    /// How long a finished job stays in the store; `None` keeps it for ever.
    pub history_retention: Option<Duration>,
    /// How often agents report their load. [`Self::report_interval`] may be shorter.
    pub load_interval: Duration,
    /// Whether a bare `rusage[mem]` is for each slot, rather than for the whole job.
    pub memory_per_slot: bool,
    /// The rule that decides which jobs may preempt which.
    pub preempt_type: PreemptType,
    /// What happens to a preempted job, unless its queue or QOS says otherwise.
    pub preempt_mode: PreemptMode,
    /// Whether a preempted job may be requeued, if the job itself does not say.
    pub job_requeue: bool,
    /// Whether a job is ended once its dependency can never be met, if the job itself does not say.
    pub kill_invalid_depend: bool,
    /// How long a job runs before another job that shares its slots has a turn.
    pub time_slice: Duration,
    /// The rules of accounts and QOS that are enforced.
    pub enforces: Enforcement,
    /// Whether a job over its queue's run limit or size is refused, rather than left pending.
    pub refuses_over_queue_limits: bool,
    /// Whether a job's owner may raise its run limit.
    pub owners_raise_run_limits: bool,
    /// Whether jobs are ended with TERM and KILL alone, as Slurm ends them.
    pub signals_as_slurm: bool,
    /// The shell command that mails a job's owner. The message is the command's standard input.
    pub mail_program: Option<String>,
    /// The lease of a rerunnable job: how long its host may be silent before it runs elsewhere.
    pub host_timeout: Duration,
    /// How often the members of `@system` groups are looked up.
    pub system_group_interval: Duration,
    /// How often priority scores that change with time are recomputed.
    pub priority_interval: Duration,
    /// The longest time for which backfill puts off renewing its deeper reservations.
    pub backfill_interval: Duration,
    /// The time in which past usage loses half its weight; 0 if usage never decays.
    pub usage_half_life: Duration,
    /// The processor time that a call to a policy may take.
    pub policy_deadline: Duration,
    /// The memory that each instance of a policy may have.
    pub policy_memory: Size,
    /// How many requests each user may make in a second.
    pub user_request_rate: u32,
    /// How many connections each user may have open.
    pub user_connections: u32,
}

impl General {
    /// How often agents report. Each report also checks jobs' memory and renews their leases, so
    /// the interval is capped whatever `load_interval` says.
    pub fn report_interval(&self) -> Duration {
        self.load_interval.min(Duration::from_secs(15)).min(self.host_timeout / 4)
    }

    /// How long an agent or the controller waits for the other before suspecting the connection.
    pub fn patience(&self) -> Duration {
        (3 * self.report_interval()).max(Duration::from_secs(2))
    }
}

/// The rule that decides which jobs may preempt which.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum PreemptType {
    /// No job is preempted.
    None,
    /// A queue preempts the queues in its `preemption` list.
    Listed,
    /// A queue preempts every queue of lower priority.
    Tier,
    /// A job preempts the jobs whose QOS is in its own QOS's `Preempt` list.
    Qos,
}

impl PreemptType {
    /// The word for this rule in `cb.yaml`.
    pub fn name(self) -> &'static str {
        PREEMPT_TYPES.iter().find(|(_, kind)| *kind == self).map_or("", |(name, _)| name)
    }
}

/// The rules that `accounting_enforce` turns on.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Enforcement {
    /// Whether a user must be in an account.
    pub associations: bool,
    /// Whether the limits of associations and QOS are enforced.
    pub limits: bool,
    /// Whether a job's QOS must be listed by the job's association.
    pub qos: bool,
}

/// The kernel enforcement that `cgroup:` turns on. Jobs are tracked whatever that key says.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct CgroupControls {
    /// Whether the kernel enforces memory limits.
    pub memory: bool,
    /// Whether a job is confined to as many processors as it has slots.
    pub cpu: bool,
    /// Whether a job is denied the GPUs that are not allocated to it.
    pub gpu: bool,
}

/// Reads the section. Also returns the policies that a queue has unless it chooses its own.
pub(crate) fn read(field: &Field<'_>, queue_names: &[Name]) -> (General, PolicyChoices) {
    let mut section = field.section();
    let secs = Duration::from_secs;
    let listed_queues = queues::listed_queues(&section.get("default_queue"), queue_names);
    // `preemption_suspend: yes` is AIP's way to say `preempt_mode: suspend`.
    let suspends = section.get("preemption_suspend").flag().unwrap_or(false);
    let default_preempt_mode = if suspends { PreemptMode::Suspend } else { PreemptMode::Requeue };
    let general = General {
        default_queues: if listed_queues.is_empty() { queue_names.to_vec() } else { listed_queues },
        cgroup: read_cgroup_controls(&section.get("cgroup")),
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
        history_retention: read_retention(&section.get("history_retention")),
        load_interval: section.get("load_interval").period(Seconds).unwrap_or(secs(5)),
        memory_per_slot: section
            .get("rusage_mem")
            .choice(&[("job", false), ("slot", true)])
            .unwrap_or(false),
        preempt_type: section
            .get("preempt_type")
            .choice(&PREEMPT_TYPES)
            .unwrap_or(PreemptType::Listed),
        preempt_mode: section
            .get("preempt_mode")
            .choice(&PreemptMode::NAMED)
            .unwrap_or(default_preempt_mode),
        job_requeue: section.get("job_requeue").flag().unwrap_or(true),
        kill_invalid_depend: section.get("kill_invalid_depend").flag().unwrap_or(false),
        time_slice: section.get("time_slice").period(Seconds).unwrap_or(secs(30)),
        enforces: read_enforcement(&section.get("accounting_enforce")),
        refuses_over_queue_limits: section.get("enforce_queue_limits").flag().unwrap_or(true),
        owners_raise_run_limits: section.get("user_raise_runlimit").flag().unwrap_or(true),
        signals_as_slurm: section
            .get("job_signals")
            .choice(&[("aip", false), ("slurm", true)])
            .unwrap_or(false),
        // The shell's empty command, `:`, turns mail off.
        mail_program: section.get("mailprog").phrase().filter(|command| command != ":"),
        host_timeout: section.get("host_timeout").period(Minutes).unwrap_or(secs(300)),
        system_group_interval: section
            .get("system_group_interval")
            .period(Minutes)
            .unwrap_or(secs(3600)),
        priority_interval: section.get("priority_interval").period(Seconds).unwrap_or(secs(10)),
        backfill_interval: section.get("backfill_interval").period(Seconds).unwrap_or(secs(120)),
        usage_half_life: section.get("usage_half_life").duration(Minutes).unwrap_or(secs(5 * 3600)),
        policy_deadline: section
            .get("policy_deadline")
            .period(Seconds)
            .unwrap_or(Duration::from_millis(250)),
        policy_memory: section.get("policy_memory").parse().unwrap_or(Size(256 * Size::MB)),
        user_request_rate: section.get("user_request_rate").number().map_or(2000, NonZeroU32::get),
        user_connections: section.get("user_connections").number().map_or(4096, NonZeroU32::get),
    };
    let default_policies = policies::read(&mut section, &PolicyChoices::built_in());
    section.finish(&[]);
    (general, default_policies)
}

fn read_retention(field: &Field<'_>) -> Option<Duration> {
    if field.text()?.eq_ignore_ascii_case("unlimited") { None } else { field.period(Days) }
}

/// Reads `accounting_enforce`, whose default is `limits qos`.
fn read_enforcement(field: &Field<'_>) -> Enforcement {
    let words = field.keywords(&["none", "associations", "limits", "qos"]);
    Enforcement {
        associations: words.contains(&"associations"),
        limits: words.contains(&"limits") || words.is_empty(),
        qos: words.contains(&"qos") || words.is_empty(),
    }
}

/// Reads `cgroup`, whose default is `acct mem`.
fn read_cgroup_controls(field: &Field<'_>) -> CgroupControls {
    let words = field.keywords(&["acct", "mem", "cpu", "gpu"]);
    CgroupControls {
        memory: words.contains(&"mem") || field.is_absent(),
        cpu: words.contains(&"cpu"),
        gpu: words.contains(&"gpu"),
    }
}
