//! This module implements `squeue`, and declares its columns in `FIELDS`.

use anyhow::{Result, bail};
use capstan_api::v1::{self, JobInfo};
use capstan_client::{Client, JobListBuilder};
use clap::{ArgAction, Args};

use crate::{
    format::{self, Field, Format},
    job::Job,
    query::{FilterArgs, selectors},
    terms::or_null,
    time::{instant, short},
};

/// List jobs, as in Slurm
#[derive(Args)]
#[command(disable_help_flag = true)]
pub struct Squeue {
    /// Only these jobs
    #[arg(short, long, value_name = "IDS", num_args = 0..=1)]
    jobs: Vec<String>,
    /// The same
    #[arg(value_name = "IDS")]
    more_jobs: Vec<String>,
    #[command(flatten)]
    filters: FilterArgs,
    /// Only those of these names
    #[arg(short, long, value_name = "NAMES", value_delimiter = ',')]
    name: Vec<String>,
    /// These fields, by letter
    #[arg(short = 'o', long, value_name = "FORMAT", env = "SQUEUE_FORMAT", hide_env_values = true)]
    format: Option<String>,
    /// These fields, by name
    #[arg(short = 'O', long = "Format", value_name = "NAMES")]
    named_format: Option<String>,
    /// Sort by these letters; - reverses one
    #[arg(short = 'S', long, value_name = "LETTERS", allow_hyphen_values = true)]
    sort: Option<String>,
    /// Add the whole state and the time limit
    #[arg(short, long)]
    long: bool,
    /// Waiting jobs, with their expected starts
    #[arg(long)]
    start: bool,
    /// Only ids and states
    #[arg(long)]
    only_job_state: bool,
    /// A line for each element of an array
    #[arg(short = 'r', long)]
    array: bool,
    /// Leave out the heading
    #[arg(short = 'h', long)]
    noheader: bool,
    /// Every partition of this cluster, as without it
    #[arg(short, long, visible_aliases = ["local", "hide"])]
    all: bool,
    #[arg(long, action = ArgAction::Help, hide = true)]
    help: (),
}

fn place(job: &Job) -> String {
    let has_failed = job.info.end_time.is_some() && job.reason() != "None";
    if job.is_pending() || has_failed { format!("({})", job.reason()) } else { job.node_list() }
}

fn limit(job: &Job, used_s: f64) -> String {
    job.info.run_limit_s.map_or("UNLIMITED".into(), |limit| short(limit - used_s.floor()))
}

#[rustfmt::skip]
const FIELDS: &[Field<Job>] = &[
    Field::new('i', "JobArrayID", "JOBID", Job::id),
    Field::new('A', "JobID", "JOBID", |job| job.number().to_string()),
    Field::new('F', "ArrayJobID", "ARRAY_JOB_ID", |job| job.info.id.to_string()),
    Field::new('K', "ArrayTaskID", "ARRAY_TASK_ID", |job| job.indices().unwrap_or("N/A".into())),
    Field::new('j', "Name", "NAME", |job| job.info.name.clone()),
    Field::new('u', "UserName", "USER", |job| job.info.user.clone()),
    Field::new('U', "UserID", "UID", |job| job.info.uid.to_string()),
    Field::new('g', "GroupName", "GROUP", Job::group),
    Field::new('G', "GroupID", "GROUP", |job| job.info.gid.to_string()),
    Field::new('a', "Account", "ACCOUNT", |job| or_null(job.info.account())),
    Field::new('q', "QOS", "QOS", Job::qos),
    Field::new('P', "Partition", "PARTITION", |job| job.info.queues.join(",")),
    Field::new('t', "StateCompact", "ST", |job| job.state_code().into()),
    Field::new('T', "State", "STATE", |job| job.state().into()),
    Field::new('r', "Reason", "REASON", |job| job.reason().into()),
    Field::new('R', "ReasonList", "NODELIST(REASON)", place),
    Field::new('Q', "PriorityLong", "PRIORITY", |job| job.priority().to_string()),
    Field::new('p', "Priority", "PRIORITY", |job| format!("{:.14}", f64::from(job.priority()) / f64::from(u32::MAX))),
    Field::new('y', "Nice", "NICE", |job| job.info.nice.to_string()),
    Field::new('C', "NumCPUs", "CPUS", |job| job.cpus().to_string()),
    Field::new('c', "MinCpus", "MIN_CPUS", |job| job.cpus_per_task().to_string()),
    Field::new(' ', "cpus-per-task", "CPUS_PER_TASK", |job| job.cpus_per_task().to_string()),
    Field::new(' ', "NumTasks", "TASKS", |job| job.tasks().to_string()),
    Field::new('D', "NumNodes", "NODES", |job| job.nodes().to_string()),
    Field::new('m', "MinMemory", "MIN_MEMORY", |job| job.least_memory().0),
    Field::new('b', "tres-per-node gres", "TRES_PER_NODE", Job::gpus_per_node),
    Field::new(' ', "tres-alloc tres", "TRES_ALLOC", |job| job.tres().join(",")),
    Field::new('f', "Feature", "FEATURES", Job::features),
    Field::new('W', "Licenses", "LICENSES", Job::licences),
    Field::new('h', "OverSubscribe", "OVER_SUBSCRIBE", |job| if job.info.exclusive { "NO" } else { "OK" }.into()),
    Field::new('l', "TimeLimit", "TIME_LIMIT", |job| limit(job, 0.0)),
    Field::new('L', "TimeLeft", "TIME_LEFT", |job| limit(job, job.info.run_time_s())),
    Field::new('M', "TimeUsed", "TIME", |job| short(job.info.run_time_s())),
    Field::new('V', "SubmitTime", "SUBMIT_TIME", |job| instant(Some(job.info.submit_time), "")),
    Field::new(' ', "EligibleTime", "ELIGIBLE_TIME", |job| instant(Some(job.info.eligible_time), "")),
    Field::new('S', "StartTime", "START_TIME", |job| instant(job.start_time(), "N/A")),
    Field::new('e', "EndTime", "END_TIME", |job| instant(job.end_time(), "N/A")),
    Field::new('E', "Dependency", "DEPENDENCY", Job::dependency),
    Field::new('N', "NodeList", "NODELIST", Job::node_list),
    Field::new('n', "ReqNodes", "REQ_NODES", |job| job.named_nodes(false)),
    Field::new('x', "ExcNodes", "EXC_NODES", |job| job.named_nodes(true)),
    Field::new('B', "BatchHost", "EXEC_HOST", |job| job.info.hosts.first().cloned().unwrap_or("n/a".into())),
    Field::new('Y', "SchedNodes", "SCHEDNODES", |job| or_null(capstan_model::names::fold_ranges(&job.info.expected_hosts))),
    Field::new('v', "Reservation", "RESERVATION", |_| or_null("")),
    Field::new('Z', "WorkDir", "WORK_DIR", |job| job.info.cwd().into()),
    Field::new('o', "Command", "COMMAND", Job::command),
    Field::new('k', "Comment", "COMMENT", |job| or_null(job.label("comment"))),
    Field::new('w', "WCKey", "WCKEY", |job| or_null(job.label("wckey"))),
    Field::new(' ', "StdOut", "STDOUT", Job::stdout),
    Field::new(' ', "StdErr", "STDERR", Job::stderr),
    Field::new(' ', "exit_code", "EXIT_CODE", |job| job.info.signal.unwrap_or(job.info.exit_code() << 8).to_string()),
    Field::new(' ', "RestartCnt", "RESTART_COUNT", |job| job.restarts().to_string()),
];

impl Squeue {
    fn format(&self) -> Result<Format<Job>> {
        let letters = match (&self.named_format, &self.format) {
            (Some(names), _) => return Format::of_names(names, FIELDS),
            (_, Some(letters)) => letters,
            _ if self.only_job_state => "%.18i %.2t",
            _ if self.start => "%.18i %.9P %.8j %.8u %.2t %.19S %.6D %20Y %R",
            _ if self.long => "%.18i %.9P %.8j %.8u %.8T %.10M %.9l %.6D %R",
            _ => "%.18i %.9P %.8j %.8u %.2t %.10M %.6D %R",
        };
        Format::of_letters(letters, FIELDS)
    }

    /// Runs the command, and returns its exit status.
    pub async fn run(self, client: Client) -> Result<u8> {
        let format = self.format()?;
        let usual = if self.start {
            &["PENDING"][..]
        } else {
            &["PENDING", "RUNNING", "SUSPENDED", "COMPLETING"]
        };
        let mut query = self.filters.with([self.jobs, self.more_jobs].concat(), self.name)?;
        let ended = !query.states.is_empty();
        if query.states.is_empty() {
            query.states.extend(usual);
        }
        let order = self.sort.unwrap_or(if self.start { "S" } else { "" }.into());
        let details =
            format.fields().any(|field| field.heading == "PRIORITY") || order.contains(['p', 'Q']);
        let of_command = ["WORK_DIR", "COMMAND", "STDOUT", "STDERR"];
        let without_commands = !format.fields().any(|field| of_command.contains(&field.heading))
            && !order.contains(['Z', 'o']);
        let without_dependencies =
            !format.fields().any(|field| field.heading == "DEPENDENCY") && !order.contains('E');
        let request = v1::ListJobsRequest {
            ended,
            details,
            without_commands,
            without_dependencies,
            ..Default::default()
        };
        let mut list = JobListBuilder::default();
        let take = |job: Job| {
            let is_pending = job.is_pending();
            let Job { info, .. } = job;
            let key = (info.queue.clone(), info.end_time.is_some(), !is_pending, !info.eligible);
            list.push(key, info);
        };
        let not_found = query.each_job(&client, request, take).await?;
        if not_found.len() == 1 && selectors(&query.ids)?.len() == 1 {
            bail!("Invalid job id specified");
        }
        list.finish(not_found).read(|entries| {
            let jobs: Box<dyn Iterator<Item = Job>> = if self.array {
                Box::new(entries.flat_map(JobInfo::unfolded_without_array).map(Job::from))
            } else {
                Box::new(entries.map(Job::from))
            };
            if order.is_empty() {
                return format.print(jobs, !self.noheader, self.long);
            }
            let mut jobs: Vec<_> = jobs.collect();
            format::sort(&mut jobs, &order, FIELDS)?;
            format.print(jobs, !self.noheader, self.long)
        })
    }
}
