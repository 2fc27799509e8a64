//! `sacct`.

use anyhow::{Context, Result};
use capstan_api::v1;
use capstan_model::names;
use clap::Args;

use super::{
    Layout,
    choice::{Choice, me},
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
    layout: Layout,
}

/// A job, or the step that stands for its script.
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

    /// That of a job which was ended from outside is its step's to show.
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
        let peak = self.job.info.peak_memory_bytes.filter(|_| self.is_step);
        peak.map(|bytes| self.size(bytes, format!("{}K", bytes >> 10))).unwrap_or_default()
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
        clock
            .strip_prefix("00:")
            .filter(|_| seconds > 0.0)
            .map_or(clock.clone(), |rest| format!("{rest}.{:03}", (seconds.fract() * 1e3) as u32))
    }
}

/// A field's heading and other names; its width, which is negative if it is set to the left; and its value.
struct Field(&'static str, isize, fn(&Row<'_>) -> String);

#[rustfmt::skip]
const FIELDS: &[Field] = &[
    Field("Account", 10, |row| row.job.info.account().into()),
    Field("AllocCPUS", 10, |row| row.job.cpus().to_string()),
    Field("AllocNodes", 10, |row| row.job.info.hosts.len().to_string()),
    Field("AllocTRES", 10, |row| row.job.info.start_time.map(|_| row.tres()).unwrap_or_default()),
    Field("Cluster", 10, |row| row.cluster.into()),
    Field("Comment", 14, |row| row.of_job(row.job.label("comment"))),
    Field("Constraints", 19, |row| row.of_job(row.job.features().replace("(null)", ""))),
    Field("CPUTime", 10, |row| long(row.elapsed_s() * f64::from(row.job.cpus()))),
    Field("CPUTimeRAW", 10, |row| (row.elapsed_s() * f64::from(row.job.cpus())).to_string()),
    Field("DerivedExitCode", 15, |row| row.of_job(row.exit_code())),
    Field("Elapsed", 10, |row| long(row.elapsed_s())),
    Field("ElapsedRaw", 10, |row| row.elapsed_s().to_string()),
    Field("Eligible", 19, |row| instant(Some(row.job.info.eligible_time), "")),
    Field("End", 19, |row| instant(row.job.info.end_time, "Unknown")),
    Field("ExitCode", 8, |row| row.exit_code()),
    Field("GID", 6, |row| row.of_job(row.job.info.gid)),
    Field("Group", 9, |row| row.of_job(row.job.group())),
    Field("JobID", -12, |row| row.id(row.job.id())),
    Field("JobIDRaw", -12, |row| row.id(row.job.number())),
    Field("JobName", 10, |row| if row.is_step { "batch".into() } else { row.job.info.name.clone() }),
    Field("MaxRSS", 10, |row| row.peak_memory()),
    Field("NCPUS", 10, |row| row.job.cpus().to_string()),
    Field("NNodes", 8, |row| row.job.nodes().to_string()),
    Field("NodeList", 15, |row| Some(row.job.node_list()).filter(|list| !list.is_empty()).unwrap_or("None assigned".into())),
    Field("NTasks", 8, |row| if row.is_step { "1" } else { "" }.into()),
    Field("Partition", 10, |row| row.of_job(&row.job.info.queue)),
    Field("Planned Reserved", 10, |row| row.of_job(long(row.job.info.start_time.or(row.job.info.end_time).unwrap_or(capstan_api::now().as_secs_f64()) - row.job.info.eligible_time))),
    Field("QOS", 10, |row| row.of_job(row.job.qos())),
    Field("Reason", 22, |row| row.of_job(row.job.reason())),
    Field("ReqCPUS", 8, |row| row.job.info.slots.to_string()),
    Field("ReqMem", 10, |row| row.of_job(row.size(row.job.memory(), megabytes(row.job.memory())))),
    Field("ReqNodes", 8, |row| row.job.nodes().to_string()),
    Field("ReqTRES", 10, |row| row.of_job(row.tres())),
    Field("Restarts", 8, |row| row.of_job(row.job.restarts())),
    Field("Start", 19, |row| instant(row.job.info.start_time, if row.job.is_pending() { "Unknown" } else { "None" })),
    Field("State", 10, |row| row.state()),
    Field("StdErr", 20, |row| row.of_job(row.job.stderr())),
    Field("StdOut", 20, |row| row.of_job(row.job.stdout())),
    Field("Submit", 19, |row| instant(Some(row.job.info.submit_time), "")),
    Field("Suspended", 10, |row| long(row.job.info.suspended_time_s())),
    Field("Timelimit", 10, |row| row.of_job(row.job.info.run_limit_s.map_or("UNLIMITED".into(), long))),
    Field("TimelimitRaw", 12, |row| row.of_job(row.job.info.run_limit_s.map_or("UNLIMITED".into(), |limit| (limit / 60.0).ceil().to_string()))),
    Field("TotalCPU", 10, |row| row.total_cpu()),
    Field("UID", 6, |row| row.of_job(row.job.info.uid)),
    Field("User", 9, |row| row.of_job(&row.job.info.user)),
    Field("WCKey", 10, |row| row.of_job(row.job.label("wckey"))),
    Field("WorkDir", 20, |row| row.of_job(row.job.info.cwd())),
    // Nothing measures these. They are empty, as in a Slurm that gathers no accounting.
    Field("AveCPU", 10, |_| String::new()),
    Field("AveRSS", 10, |_| String::new()),
    Field("MaxDiskRead", 12, |_| String::new()),
    Field("MaxDiskWrite", 14, |_| String::new()),
    Field("MaxVMSize", 10, |_| String::new()),
    Field("SystemCPU", 10, |_| String::new()),
    Field("UserCPU", 10, |_| String::new()),
];

impl Field {
    fn heading(&self) -> &'static str {
        self.0.split(' ').next().unwrap_or_default()
    }

    /// The field that a word such as `state%20` names, or starts to, and its width.
    fn named(word: &str) -> Result<(&'static Self, isize)> {
        let (name, width) = word.trim().split_once('%').unwrap_or((word.trim(), ""));
        let lower = name.to_lowercase();
        let find = |fits: &dyn Fn(&str) -> bool| {
            FIELDS.iter().find(|field| field.0.to_lowercase().split(' ').any(fits))
        };
        let field = find(&|own| own == lower)
            .or_else(|| find(&|own| lower.len() > 2 && own.starts_with(&lower)));
        let near = || names::did_you_mean(name, FIELDS.iter().map(Self::heading));
        let field =
            field.with_context(|| format!("Invalid field requested: \"{name}\"{}", near()))?;
        let sign = if width.starts_with('-') { -1 } else { 1 };
        Ok((
            field,
            output::width(width.trim_start_matches('-'))?
                .map_or(field.1, |width| sign * width as isize),
        ))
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
            match value.chars().count() > width {
                _ if is_parsable => output::cell(&value, None, false),
                true => output::cell(&value, Some(width - 1), false) + "+",
                false => output::cell(&value, Some(width), signed > 0),
            }
        };
        let between = if is_parsable { &self.delimiter } else { " " };
        cells.map(set).collect::<Vec<_>>().join(between)
            + if self.layout.parsable2 { "" } else { between }
    }

    pub(crate) async fn run(self, client: Client) -> Result<u8> {
        if self.helpformat {
            return output::say_all(FIELDS.iter().map(Field::heading)).map(|()| 0);
        }
        let (fields, now) = (self.fields()?, jiff::ZonedDateTime::now());
        let time =
            |text: Option<&str>| text.map(|text| parse_instant(text, &now, true)).transpose();
        let from = time(self.starttime.as_deref().or(self.jobs.is_empty().then_some("midnight")))?;
        let until = time(self.endtime.as_deref())?;
        // An id may name a step. Each job has one, `batch`.
        let ids: Vec<_> = self
            .jobs
            .iter()
            .flat_map(|list| names::split_list(list))
            .map(|id| id.split_once('.').unwrap_or((id, "")))
            .collect();
        anyhow::ensure!(ids.is_empty() == self.jobs.is_empty(), "Invalid job id: it is empty");
        let names_step = |name: &str| ids.is_empty() || ids.iter().any(|(_, step)| *step == name);
        let (has_jobs, has_steps) =
            (names_step(""), !self.allocations && (names_step("") || names_step("batch")));
        let is_everyones = self.allusers || !ids.is_empty() || nix::unistd::getuid().is_root();
        let choice = Choice {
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
        let mut jobs = choice.jobs(&client, request).await?.0;
        jobs.retain(|Job { info, .. }| {
            until.is_none_or(|until| info.submit_time.floor() <= until)
                && info.end_time.zip(from).is_none_or(|(end, from)| end >= from)
        });
        if self.array {
            jobs = jobs.into_iter().flat_map(|job| job.info.unfolded()).map(Job::from).collect();
        }
        jobs.sort_by_key(|job| job.info.reference());
        let cluster = if fields.iter().any(|(field, _)| field.0 == "Cluster") {
            client.cluster().await?.name
        } else {
            String::new()
        };
        let rows = jobs.iter().flat_map(|job| {
            let has_step = has_steps && job.info.start_time.is_some() && !job.info.interactive;
            [has_jobs.then_some(false), has_step.then_some(true)]
                .into_iter()
                .flatten()
                .map(|is_step| Row { job, is_step, cluster: &cluster, unit: self.units.as_deref() })
        });
        let line = |value: &dyn Fn(&Field, isize) -> String| {
            self.line(fields.iter().map(|(field, width)| (value(field, *width), *width)))
        };
        let rule = (!self.layout.parsable && !self.layout.parsable2)
            .then(|| line(&|_, width| "-".repeat(width.unsigned_abs())));
        let heading = [line(&|field, _| field.heading().into())]
            .into_iter()
            .chain(rule)
            .filter(|_| !self.layout.noheader);
        let delimiters = self.layout.delimiters(&self.delimiter);
        let job_line = |row| line(&|field, _| delimiters.field(field.heading(), field.2(&row)));
        output::say_as_is(heading.chain(rows.map(job_line))).map(|()| 0)
    }
}
