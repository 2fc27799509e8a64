//! This module implements `sacct`. Its columns are in `fields`.

mod fields;

use anyhow::Result;
use capstan_api::{
    elements,
    v1::{self, JobInfo},
};
use capstan_cli_kit::output;
use capstan_client::{Client, JobListBuilder};
use capstan_model::names;
use clap::Args;

use crate::{
    job::Job,
    query::{JobQuery, me},
    table::TableLayout,
    terms::states_named,
    time::parse_instant,
};
use fields::{FIELDS, Field, Row};

/// List jobs past and present, as in Slurm: by default yours since midnight
#[derive(Args)]
pub struct Sacct {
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
    /// A line for each attempt of a job that was preempted, requeued or run again
    #[arg(short = 'D', long)]
    duplicates: bool,
    /// As without it: there is one cluster
    #[arg(short = 'L', long, visible_aliases = ["local", "noconvert"])]
    allclusters: bool,
    #[command(flatten)]
    layout: TableLayout,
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
    pub async fn run(self, client: Client) -> Result<u8> {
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
        let shows = |names: &[&str]| fields.iter().any(|(field, _)| names.contains(&field.names));
        let request = v1::ListJobsRequest {
            ended: true,
            ended_since: from,
            submitted_until: until.map(|until| until + 1.0),
            without_commands: !shows(&["StdErr", "StdOut", "WorkDir"]),
            without_dependencies: true,
            by_id: true,
            earlier_attempts: shows(&["Eligible", "Planned Reserved"]),
            any_attempt: self.duplicates,
            ..Default::default()
        };
        let mut list = JobListBuilder::default();
        let take = |Job { info, .. }| {
            if until.is_none_or(|until| info.submit_time.floor() <= until)
                && info.end_time.zip(from).is_none_or(|(end, from)| end >= from)
            {
                list.push((), info);
            }
        };
        let not_found = query.each_job(&client, request, take).await?;
        let cluster =
            if shows(&["Cluster"]) { client.cluster().await?.name } else { String::new() };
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
        let job_lines = |info: JobInfo| {
            let job = &Job::from(info);
            let has_step = has_steps && job.info.start_time.is_some() && !job.info.interactive;
            let line_of = |is_step| {
                let row = Row { job, is_step, cluster: &cluster, unit: self.units.as_deref() };
                line(&|field, _| delimiters.field(field.heading(), (field.value)(&row)))
            };
            [has_jobs.then(|| line_of(false)), has_step.then(|| line_of(true))]
        };
        list.finish(not_found).read(|entries| {
            let jobs: Box<dyn Iterator<Item = JobInfo>> = if self.array {
                Box::new(elements::in_order(entries.map(JobInfo::unfolded_without_array)))
            } else {
                Box::new(entries)
            };
            output::print_raw_lines(heading.into_iter().chain(jobs.flat_map(job_lines).flatten()))
        })?;
        Ok(0)
    }
}
