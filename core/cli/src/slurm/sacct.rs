//! This module implements `sacct`. Its columns are in `fields`.

use anyhow::{Context, Result};
use capstan_api::v1;
use capstan_model::names;
use clap::Args;

use super::{
    TableLayout,
    choice::{JobQuery, me},
    job::{Job, megabytes, states_named},
    time::{instant, long, parse_instant},
};
use crate::{client::Client, output};

/// List jobs past and present, as in Slurm: by default yours since midnight
#[derive(Args)]
pub(crate) struct Sacct {
    /// Only these jobs, whatever their age
    #[arg(short, long, value_name = "IDS")]
    jobs: Vec<String>,
    /// Only those of these users
    #[arg(short, long, visible_alias = "uid", value_name = "USERS", value_delimiter = ',')]
    user: Vec<String>,
    /// Everyone's that you may see
    #[arg(short, long)]
    allusers: bool,
    /// Only those in these states
    #[arg(short, long, value_name = "STATES", value_delimiter = ',')]
    state: Vec<String>,
    /// Only those of these names
    #[arg(long, value_name = "NAMES", value_delimiter = ',')]
    name: Vec<String>,
    /// Only those in these partitions
    #[arg(short = 'r', long, value_name = "NAMES", value_delimiter = ',')]
    partition: Vec<String>,
    /// Only those of these accounts
    #[arg(short = 'A', long, value_name = "NAMES", value_delimiter = ',')]
    accounts: Vec<String>,
    /// Only those with these QOS
    #[arg(short, long, value_name = "NAMES", value_delimiter = ',')]
    qos: Vec<String>,
    /// Only those on these nodes
    #[arg(short = 'N', long, value_name = "NODES")]
    nodelist: Option<String>,
    /// This cluster's name, or `all`
    #[arg(short = 'M', long, value_name = "NAMES")]
    clusters: Option<String>,
    /// Only those that had not ended by then
    #[arg(short = 'S', long, value_name = "TIME")]
    starttime: Option<String>,
    /// Only those submitted by then
    #[arg(short = 'E', long, value_name = "TIME")]
    endtime: Option<String>,
    /// Leave out each job's batch step
    #[arg(short = 'X', long)]
    allocations: bool,
    /// A line for each element of an array
    #[arg(long)]
    array: bool,
    /// These fields; %N gives one a width, and %-N sets it to the left
    #[arg(
        short = 'o',
        long,
        visible_alias = "fields",
        value_name = "NAMES",
        value_delimiter = ','
    )]
    format: Vec<String>,
    /// Only the id, state and exit code
    #[arg(short, long)]
    brief: bool,
    /// Add times and usage
    #[arg(short, long)]
    long: bool,
    /// List the fields
    #[arg(short = 'e', long)]
    helpformat: bool,
    /// What -p and -P put between fields
    #[arg(long, value_name = "TEXT", default_value = "|")]
    delimiter: String,
    /// Print memory in this unit
    #[arg(long, value_name = "UNIT", value_parser = ["K", "M", "G", "T"])]
    units: Option<String>,
    /// As without it: there is one cluster, and ids never repeat
    #[arg(short = 'L', long, short_alias = 'D', visible_aliases = ["duplicates", "local", "noconvert"])]
    allclusters: bool,
    #[command(flatten)]
    layout: TableLayout,
}

/// One line of the listing: a job, or the `batch` step that stands for the job's script.
struct Row<'a> {
    job: &'a Job,
    is_step: bool,
    cluster: &'a str,
    unit: Option<&'a str>,
}

impl Row<'_> {
    fn id(&self, id: impl ToString) -> String {
        id.to_string() + if self.is_step { ".batch" } else { "" }
    }

    /// Returns a value that only the job's line shows, and the step's line leaves blank.
    fn of_job(&self, value: impl ToString) -> String {
        if self.is_step { String::new() } else { value.to_string() }
    }

    fn state(&self) -> String {
        let uid = |name: &str| {
            nix::unistd::User::from_name(name)
                .ok()
                .flatten()
                .map_or(name.into(), |user| user.uid.to_string())
        };
        match (self.job.state(), &self.job.info.killed_by) {
            ("COMPLETING", _) => "RUNNING".into(),
            ("TIMEOUT" | "PREEMPTED" | "NODE_FAIL" | "CANCELLED", _) if self.is_step => {
                "CANCELLED".into()
            }
            ("FAILED", _) if self.is_step && self.job.info.signal.is_some() => "CANCELLED".into(),
            (state, Some(user)) => format!("{state} by {}", uid(user)),
            (state, None) => state.into(),
        }
    }

    /// Returns the exit code. As in Slurm, a job that was cancelled or timed out shows 0:0, and its
    /// step shows the signal.
    fn exit_code(&self) -> String {
        if !self.is_step && ["CANCELLED", "TIMEOUT"].contains(&self.job.state()) {
            "0:0".into()
        } else {
            self.job.exit_code()
        }
    }

    fn size(&self, bytes: u64, usual: String) -> String {
        let Some(unit) = self.unit else { return usual };
        let number = bytes as f64 / 1024f64.powi(1 + "KMGT".find(unit).unwrap_or(0) as i32);
        if number.fract() == 0.0 { format!("{number}{unit}") } else { format!("{number:.2}{unit}") }
    }

    fn peak_memory(&self) -> String {
        match self.job.info.peak_memory_bytes {
            Some(bytes) if self.is_step => self.size(bytes, format!("{}K", bytes >> 10)),
            _ => String::new(),
        }
    }

    fn tres(&self) -> String {
        let mut all = self.job.tres();
        all.sort();
        all.join(",")
    }

    fn elapsed_s(&self) -> f64 {
        self.job.info.run_time_s().floor()
    }

    fn total_cpu(&self) -> String {
        let seconds = self.job.info.cpu_time_s();
        let clock = long(seconds);
        match clock.strip_prefix("00:") {
            Some(rest) if seconds > 0.0 => format!("{rest}.{:03}", (seconds.fract() * 1e3) as u32),
            _ => clock,
        }
    }
}

/// A column of `sacct`.
struct Field {
    /// The heading and then any aliases, with spaces between them.
    names: &'static str,
    /// The default width, which is negative for a column that is aligned to the left.
    width: isize,
    value: fn(&Row<'_>) -> String,
}

#[rustfmt::skip]
const FIELDS: &[Field] = &[
    Field::new("Account", 10, |row| row.job.info.account().into()),
    Field::new("AllocCPUS", 10, |row| row.job.cpus().to_string()),
    Field::new("AllocNodes", 10, |row| row.job.info.hosts.len().to_string()),
    Field::new("AllocTRES", 10, |row| row.job.info.start_time.map(|_| row.tres()).unwrap_or_default()),
    Field::new("Cluster", 10, |row| row.cluster.into()),
    Field::new("Comment", 14, |row| row.of_job(row.job.label("comment"))),
    Field::new("Constraints", 19, |row| row.of_job(row.job.features().replace("(null)", ""))),
    Field::new("CPUTime", 10, |row| long(row.elapsed_s() * f64::from(row.job.cpus()))),
    Field::new("CPUTimeRAW", 10, |row| (row.elapsed_s() * f64::from(row.job.cpus())).to_string()),
    Field::new("DerivedExitCode", 15, |row| row.of_job(row.exit_code())),
    Field::new("Elapsed", 10, |row| long(row.elapsed_s())),
    Field::new("ElapsedRaw", 10, |row| row.elapsed_s().to_string()),
    Field::new("Eligible", 19, |row| instant(Some(row.job.info.eligible_time), "")),
    Field::new("End", 19, |row| instant(row.job.info.end_time, "Unknown")),
    Field::new("ExitCode", 8, |row| row.exit_code()),
    Field::new("GID", 6, |row| row.of_job(row.job.info.gid)),
    Field::new("Group", 9, |row| row.of_job(row.job.group())),
    Field::new("JobID", -12, |row| row.id(row.job.id())),
    Field::new("JobIDRaw", -12, |row| row.id(row.job.number())),
    Field::new("JobName", 10, |row| if row.is_step { "batch".into() } else { row.job.info.name.clone() }),
    Field::new("MaxRSS", 10, |row| row.peak_memory()),
    Field::new("NCPUS", 10, |row| row.job.cpus().to_string()),
    Field::new("NNodes", 8, |row| row.job.nodes().to_string()),
    Field::new("NodeList", 15, |row| Some(row.job.node_list()).filter(|list| !list.is_empty()).unwrap_or("None assigned".into())),
    Field::new("NTasks", 8, |row| if row.is_step { "1" } else { "" }.into()),
    Field::new("Partition", 10, |row| row.of_job(&row.job.info.queue)),
    Field::new("Planned Reserved", 10, |row| row.of_job(long(row.job.info.start_time.or(row.job.info.end_time).unwrap_or(capstan_api::now().as_secs_f64()) - row.job.info.eligible_time))),
    Field::new("QOS", 10, |row| row.of_job(row.job.qos())),
    Field::new("Reason", 22, |row| row.of_job(row.job.reason())),
    Field::new("ReqCPUS", 8, |row| row.job.info.slots.to_string()),
    Field::new("ReqMem", 10, |row| row.of_job(row.size(row.job.memory(), megabytes(row.job.memory())))),
    Field::new("ReqNodes", 8, |row| row.job.nodes().to_string()),
    Field::new("ReqTRES", 10, |row| row.of_job(row.tres())),
    Field::new("Restarts", 8, |row| row.of_job(row.job.restarts())),
    Field::new("Start", 19, |row| instant(row.job.info.start_time, if row.job.is_pending() { "Unknown" } else { "None" })),
    Field::new("State", 10, |row| row.state()),
    Field::new("StdErr", 20, |row| row.of_job(row.job.stderr())),
    Field::new("StdOut", 20, |row| row.of_job(row.job.stdout())),
    Field::new("Submit", 19, |row| instant(Some(row.job.info.submit_time), "")),
    Field::new("Suspended", 10, |row| long(row.job.info.suspended_time_s())),
    Field::new("Timelimit", 10, |row| row.of_job(row.job.info.run_limit_s.map_or("UNLIMITED".into(), long))),
    Field::new("TimelimitRaw", 12, |row| row.of_job(row.job.info.run_limit_s.map_or("UNLIMITED".into(), |limit| (limit / 60.0).ceil().to_string()))),
    Field::new("TotalCPU", 10, |row| row.total_cpu()),
    Field::new("UID", 6, |row| row.of_job(row.job.info.uid)),
    Field::new("User", 9, |row| row.of_job(&row.job.info.user)),
    Field::new("WCKey", 10, |row| row.of_job(row.job.label("wckey"))),
    Field::new("WorkDir", 20, |row| row.of_job(row.job.info.cwd())),
    // Capstan does not measure the remaining fields. They are empty, as in a Slurm that gathers no
    // accounting.
    Field::new("AveCPU", 10, |_| String::new()),
    Field::new("AveRSS", 10, |_| String::new()),
    Field::new("MaxDiskRead", 12, |_| String::new()),
    Field::new("MaxDiskWrite", 14, |_| String::new()),
    Field::new("MaxVMSize", 10, |_| String::new()),
    Field::new("SystemCPU", 10, |_| String::new()),
    Field::new("UserCPU", 10, |_| String::new()),
];

impl Field {
    const fn new(names: &'static str, width: isize, value: fn(&Row<'_>) -> String) -> Self {
        Self { names, width, value }
    }

    fn heading(&self) -> &'static str {
        self.names.split(' ').next().unwrap_or_default()
    }

    /// Finds the field that a word such as `state%20` names or abbreviates, and returns it with its
    /// width.
    fn named(word: &str) -> Result<(&'static Self, isize)> {
        let (name, width) = word.trim().split_once('%').unwrap_or((word.trim(), ""));
        let lower = name.to_lowercase();
        let find = |fits: &dyn Fn(&str) -> bool| {
            FIELDS.iter().find(|field| field.names.to_lowercase().split(' ').any(fits))
        };
        let field = find(&|own| own == lower)
            .or_else(|| find(&|own| lower.len() > 2 && own.starts_with(&lower)));
        let near = || names::did_you_mean(name, FIELDS.iter().map(Self::heading));
        let field =
            field.with_context(|| format!("Invalid field requested: \"{name}\"{}", near()))?;
        let sign = if width.starts_with('-') { -1 } else { 1 };
        let width = output::width(width.trim_start_matches('-'))?;
        Ok((field, width.map_or(field.width, |width| sign * width as isize)))
    }
}

impl Sacct {
    fn fields(&self) -> Result<Vec<(&'static Field, isize)>> {
        let usual = match (self.brief, self.long) {
            (true, _) => "JobID,State,ExitCode".into(),
            (_, true) => "JobID,JobIDRaw,JobName,Partition,MaxRSS,TotalCPU,NTasks,AllocCPUS,Elapsed,State,ExitCode,ReqMem,ReqTRES,AllocTRES".into(),
            _ => std::env::var("SACCT_FORMAT").unwrap_or("JobID,JobName,Partition,Account,AllocCPUS,State,ExitCode".into()),
        };
        let list = if self.format.is_empty() { usual } else { self.format.join(",") };
        list.split(',').filter(|word| !word.trim().is_empty()).map(Field::named).collect()
    }

    fn line(&self, cells: impl Iterator<Item = (String, isize)>) -> String {
        let is_parsable = self.layout.parsable || self.layout.parsable2;
        let set = |(value, signed): (String, isize)| {
            let width = signed.unsigned_abs();
            if is_parsable {
                output::cell(&value, None, false)
            } else if value.chars().count() > width {
                output::cell(&value, Some(width - 1), false) + "+"
            } else {
                output::cell(&value, Some(width), signed > 0)
            }
        };
        let between = if is_parsable { &self.delimiter } else { " " };
        cells.map(set).collect::<Vec<_>>().join(between)
            + if self.layout.parsable2 { "" } else { between }
    }

    /// Runs the command, and returns its exit status.
    pub(crate) async fn run(self, client: Client) -> Result<u8> {
        if self.helpformat {
            return output::print_lines(FIELDS.iter().map(Field::heading)).map(|()| 0);
        }
        let fields = self.fields()?;
        let now = jiff::ZonedDateTime::now();
        let time =
            |text: Option<&str>| text.map(|text| parse_instant(text, &now, true)).transpose();
        let from = time(self.starttime.as_deref().or(self.jobs.is_empty().then_some("midnight")))?;
        let until = time(self.endtime.as_deref())?;
        // An id may name a step. The only step that a job has here is `batch`.
        let ids: Vec<_> = self
            .jobs
            .iter()
            .flat_map(|list| names::split_list(list))
            .map(|id| id.split_once('.').unwrap_or((id, "")))
            .collect();
        anyhow::ensure!(ids.is_empty() == self.jobs.is_empty(), "Invalid job id: it is empty");
        let names_step = |name: &str| ids.is_empty() || ids.iter().any(|(_, step)| *step == name);
        let has_jobs = names_step("");
        let has_steps = !self.allocations && (has_jobs || names_step("batch"));
        let is_everyones = self.allusers || !ids.is_empty() || nix::unistd::getuid().is_root();
        let query = JobQuery {
            ids: ids.iter().map(|(id, _)| id.to_string()).collect(),
            users: if self.user.is_empty() && !is_everyones { me() } else { self.user.clone() },
            names: self.name.clone(),
            partitions: self.partition.clone(),
            accounts: self.accounts.clone(),
            qos: self.qos.clone(),
            nodes: self.nodelist.clone(),
            states: states_named(&self.state)?,
            clusters: self.clusters.clone(),
        };
        let request = v1::ListJobsRequest { ended: true, ended_since: from, ..Default::default() };
        let mut jobs = query.jobs(&client, request).await?.0;
        jobs.retain(|Job { info, .. }| {
            until.is_none_or(|until| info.submit_time.floor() <= until)
                && info.end_time.zip(from).is_none_or(|(end, from)| end >= from)
        });
        if self.array {
            jobs = jobs.into_iter().flat_map(|job| job.info.unfolded()).map(Job::from).collect();
        }
        jobs.sort_by_key(|job| job.info.reference());
        let cluster = if fields.iter().any(|(field, _)| field.names == "Cluster") {
            client.cluster().await?.name
        } else {
            String::new()
        };
        let mut rows = Vec::new();
        for job in &jobs {
            let row =
                |is_step| Row { job, is_step, cluster: &cluster, unit: self.units.as_deref() };
            if has_jobs {
                rows.push(row(false));
            }
            if has_steps && job.info.start_time.is_some() && !job.info.interactive {
                rows.push(row(true));
            }
        }
        let line = |value: &dyn Fn(&Field, isize) -> String| {
            self.line(fields.iter().map(|(field, width)| (value(field, *width), *width)))
        };
        let mut heading = Vec::new();
        if !self.layout.noheader {
            heading.push(line(&|field, _| field.heading().into()));
            if !self.layout.parsable && !self.layout.parsable2 {
                heading.push(line(&|_, width| "-".repeat(width.unsigned_abs())));
            }
        }
        let delimiters = self.layout.delimiters(&self.delimiter);
        let job_line =
            |row| line(&|field, _| delimiters.field(field.heading(), (field.value)(row)));
        output::print_raw_lines(heading.into_iter().chain(rows.iter().map(job_line))).map(|()| 0)
    }
}
