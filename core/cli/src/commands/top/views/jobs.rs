//! This module has the view of jobs. The pending elements of an array share a row.

use capstan_api::v1::JobInfo;
use capstan_cli_kit::output::Column;

use super::table::{ASKING, Key, Table, TableRow};
use crate::commands::{
    listing::{
        job_columns::{shorten, waited_s},
        job_details, why,
    },
    top::{
        source::{MAX_JOBS, PENDING, Snapshot},
        text::{Text, Tone, brief, cut},
    },
};

const NAME_CELLS: usize = 20;

const COLUMNS: [Column<JobInfo>; 8] = [
    Column::left("JOBID", id),
    Column::left("USER", |job| job.user.clone()),
    Column::left("STAT", |job| job.state.clone()),
    Column::left("QUEUE", |job| job.queue.clone()),
    Column::right("SLOTS", |job| job.slots.to_string()),
    Column::right("TIME", |job| brief(job.run_time_s.unwrap_or_else(|| waited_s(job)))),
    Column::left("JOB_NAME", |job| cut(&job.name, NAME_CELLS)),
    Column::left("HOSTS OR REASON", |job| job.reason.clone().unwrap_or_else(|| hosts(job))),
];

fn id(job: &JobInfo) -> String {
    match job.index {
        Some(first) if !job.more_indices.is_empty() => {
            let joined = job.more_indices.strip_prefix(&format!("{}-", u64::from(first) + 1));
            let all = match joined.filter(|rest| !rest.contains(':')) {
                Some(rest) => format!("{first}-{rest}"),
                None => format!("{first},{}", job.more_indices),
            };
            format!("{}[{}]", job.id, cut(&all, 14))
        }
        _ => job.reference().to_string(),
    }
}

fn hosts(job: &JobInfo) -> String {
    let mut job = job.clone();
    shorten(&mut job);
    crate::commands::listing::job_columns::hosts(&job)
}

impl TableRow for JobInfo {
    fn key(&self) -> Key {
        Key::Job(self.reference())
    }

    fn tone(&self) -> Tone {
        match &*self.state {
            "RUN" => Tone::Good,
            "PSUSP" | "USUSP" | "SSUSP" => Tone::Warning,
            "UNKWN" | "EXIT" => Tone::Bad,
            _ => Tone::Plain,
        }
    }
}

pub(super) fn table(data: &Snapshot) -> Table {
    let jobs = data.jobs.as_ref();
    let cut = jobs.and_then(|jobs| match (jobs.has_more_started, jobs.has_more_pending) {
        (true, true) => Some(format!("started and {MAX_JOBS} waiting")),
        (true, false) => Some("started".into()),
        (false, true) => Some("waiting".into()),
        (false, false) => None,
    });
    let notice = |which| {
        Text(
            format!("Cut to the first {MAX_JOBS} {which} jobs; -u and -q narrow it."),
            Tone::Warning,
        )
    };
    let rows = jobs.map(|jobs| &jobs.rows[..]);
    let if_empty = "There is no unfinished job that you may see.";
    Table { notice: cut.map(notice), ..Table::new(&COLUMNS, rows, if_empty) }
}

/// Returns what `cjobs --why` says of a pending job, or what `cjobs -l` says of any other job.
pub(super) fn details(data: &Snapshot, key: &Key) -> Vec<String> {
    match data.job.as_ref().filter(|(job, _)| Key::Job(*job) == *key) {
        Some((_, Some(job))) if PENDING.contains(&&*job.state) => why::lines(job, false),
        Some((_, Some(job))) => job_details::details(job),
        Some((job, None)) => vec![format!("Job <{job}> is not found")],
        None => {
            let row = data.listed_jobs().iter().find(|job| job.key() == *key);
            let known = row.into_iter().flat_map(|job| why::lines(job, false).into_iter().take(1));
            known.chain([format!("  {ASKING}")]).collect()
        }
    }
}
