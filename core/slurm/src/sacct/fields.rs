//! This module declares the columns of `sacct` in `FIELDS`.

use anyhow::{Context, Result};
use capstan_cli_kit::output;
use capstan_model::names;

use crate::{
    job::Job,
    terms::megabytes,
    time::{instant, long},
};

/// One line of the listing: a job, or the `batch` step that stands for the job's script.
pub(super) struct Row<'a> {
    pub(super) job: &'a Job,
    pub(super) is_step: bool,
    pub(super) cluster: &'a str,
    pub(super) unit: Option<&'a str>,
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
            ("TIMEOUT" | "PREEMPTED" | "REQUEUED" | "NODE_FAIL" | "CANCELLED", _)
                if self.is_step =>
            {
                "CANCELLED".into()
            }
            ("FAILED", _) if self.is_step && self.job.info.signal.is_some() => "CANCELLED".into(),
            (state, Some(user)) => format!("{state} by {}", uid(user)),
            (state, None) => state.into(),
        }
    }

    /// Returns the exit code. As in Slurm, a job that was cancelled, requeued or timed out shows
    /// 0:0, and its step shows the signal.
    fn exit_code(&self) -> String {
        if !self.is_step && ["CANCELLED", "REQUEUED", "TIMEOUT"].contains(&self.job.state()) {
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

    /// The slot-seconds that the attempt is charged for. A trial run that was thrown away is free.
    fn charged_s(&self) -> f64 {
        if self.job.info.cause() == "trial" {
            return 0.0;
        }
        self.elapsed_s() * f64::from(self.job.cpus())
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
pub(super) struct Field {
    /// The heading and then any aliases, with spaces between them.
    pub(super) names: &'static str,
    /// The default width, which is negative for a column that is aligned to the left.
    width: isize,
    pub(super) value: fn(&Row<'_>) -> String,
}

#[rustfmt::skip]
pub(super) const FIELDS: &[Field] = &[
    Field::new("Account", 10, |row| row.job.info.account().into()),
    Field::new("AllocCPUS", 10, |row| row.job.cpus().to_string()),
    Field::new("AllocNodes", 10, |row| row.job.info.hosts.len().to_string()),
    Field::new("AllocTRES", 10, |row| row.job.info.start_time.map(|_| row.tres()).unwrap_or_default()),
    Field::new("Cluster", 10, |row| row.cluster.into()),
    Field::new("Comment", 14, |row| row.of_job(row.job.label("comment"))),
    Field::new("Constraints", 19, |row| row.of_job(row.job.features().replace("(null)", ""))),
    Field::new("CPUTime", 10, |row| long(row.charged_s())),
    Field::new("CPUTimeRAW", 10, |row| row.charged_s().to_string()),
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
    Field::new("Partition", 10, |row| row.of_job(row.job.info.queues.join(","))),
    Field::new("Planned Reserved", 10, |row| row.of_job(long(row.job.info.start_time.or(row.job.info.end_time).unwrap_or(capstan_api::now().as_secs_f64()) - row.job.info.eligible_time))),
    Field::new("QOS", 10, |row| row.of_job(row.job.qos())),
    Field::new("Reason", 22, |row| row.of_job(row.job.reason())),
    Field::new("ReqCPUS", 8, |row| row.job.requested().0.to_string()),
    Field::new("ReqMem", 10, |row| row.of_job(row.size(row.job.memory(), megabytes(row.job.memory())))),
    Field::new("ReqNodes", 8, |row| row.job.requested().1.to_string()),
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
    pub(super) const fn new(
        names: &'static str,
        width: isize,
        value: fn(&Row<'_>) -> String,
    ) -> Self {
        Self { names, width, value }
    }

    pub(super) fn heading(&self) -> &'static str {
        self.names.split(' ').next().unwrap_or_default()
    }

    /// Finds the field that a word such as `state%20` names or abbreviates, and returns it with its
    /// width.
    pub(super) fn named(word: &str) -> Result<(&'static Self, isize)> {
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
