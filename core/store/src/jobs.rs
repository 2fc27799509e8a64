//! Writes and reads the table `jobs`.
//!
//! A job whose record cannot be read counts as failed, and harms no other job. The damaged record is
//! never rewritten, so that an administrator can still look at it.

use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
};

use capstan_model::{
    EndCause, Indices, Job, JobId, JobRef, JobSpec, Owner, Phase, Request, StateCounts, Timestamp,
};

use crate::{
    Error, Result,
    database::{Database, Row},
    format::v2,
    values,
};

/// The start of every query for whole jobs.
const SELECT: &str = "SELECT id, element, ended_ms, request, record FROM jobs";

/// The value of the column `element`, which is -1 for a job that is not in an array.
pub(crate) fn element(job: JobRef) -> i64 {
    job.index.map_or(-1, i64::from)
}

/// Reads the columns `id` and `element` at the start of a row.
fn reference(row: Row<'_>) -> Result<JobRef> {
    Ok(JobRef { id: JobId(row.count(0)?), index: row.integer(1)?.try_into().ok() })
}

/// Reads the rows of one query.
#[derive(Default)]
struct JobReader {
    /// The requests so far, by their text. Many jobs have the same request, which is then parsed once
    /// and shared.
    requests: HashMap<String, Arc<Request>>,
}

impl JobReader {
    fn request(&mut self, row: Row<'_>) -> Result<Arc<Request>> {
        let text = row.text(3)?;
        if let Some(known) = self.requests.get(text) {
            return Ok(known.clone());
        }
        let request = Arc::new(Request::from(row.json::<v2::Request<'_>>(3)?));
        self.requests.insert(text.into(), request.clone());
        Ok(request)
    }

    /// The job in a row, or an error if the row is damaged.
    fn intact(&mut self, row: Row<'_>) -> Result<Job> {
        let job = row.json::<v2::JobRecord<'_>>(4)?.into_job(self.request(row)?);
        let agrees_with_row =
            job.reference == reference(row)? && job.end().is_some() == row.count(2).is_ok();
        let has_hosts = job.latest_run().is_none_or(|run| !run.allocations.is_empty());
        if !agrees_with_row || !has_hosts || job.request.slots == 0 {
            return Err(Error::Damaged("its fields contradict each other".into()));
        }
        Ok(job)
    }

    /// The job in a row. A damaged row gives a failed job, made of whatever can be read.
    fn job(&mut self, row: Row<'_>) -> Result<Job> {
        let why = match self.intact(row) {
            Err(Error::Damaged(why)) => why,
            other => return other,
        };
        let request = self.request(row).unwrap_or_else(|_| {
            let owner = Owner { name: "unknown".into(), uid: u32::MAX, gid: u32::MAX };
            Arc::new(Request { queue: "unknown".into(), owner, ..Request::default() })
        });
        let at = Timestamp(row.count(2).unwrap_or_default());
        let mut job = Job {
            reference: reference(row)?,
            rest: Indices::default(),
            request,
            spec: Arc::new(JobSpec { name: "unknown".into(), submitted: at, ..JobSpec::default() }),
            attempts: 0,
            eligible_since: at,
            place: None,
            phase: Phase::Pending,
        };
        job.end_unstarted(EndCause::Damaged(why), at);
        Ok(job)
    }
}

pub(crate) fn put(db: &dyn Database, job: &Job) -> Result<()> {
    let request = serde_json::to_string(&v2::Request::from(&*job.request))?;
    let record = serde_json::to_string(&v2::JobRecord::from(job))?;
    let ended_ms = job.end().map(|end| end.at.0);
    db.write(
        "INSERT INTO jobs VALUES (?1, ?2, ?3, ?4, ?5) ON CONFLICT (id, element) \
         DO UPDATE SET ended_ms = ?3, request = ?4, record = ?5",
        values![job.reference.id.0, element(job.reference), ended_ms, &*request, &*record],
    )
}

/// The jobs that have not ended, in the order of their ids.
#[derive(Default)]
pub(crate) struct LiveJobs {
    pub(crate) intact: Vec<Job>,
    pub(crate) damaged: Vec<(JobRef, Error)>,
}

pub(crate) fn live(db: &dyn Database) -> Result<LiveJobs> {
    let mut reader = JobReader::default();
    let mut jobs = LiveJobs::default();
    let sql = format!("{SELECT} WHERE ended_ms IS NULL ORDER BY id, element");
    db.read(&sql, &[], &mut |row| {
        match reader.intact(row) {
            Ok(job) => jobs.intact.push(job),
            Err(error) => jobs.damaged.push((reference(row)?, error)),
        }
        Ok(())
    })?;
    Ok(jobs)
}

/// Marks a damaged job as ended, and leaves its record as it is.
pub(crate) fn end_damaged(db: &dyn Database, job: JobRef, now: Timestamp) -> Result<()> {
    let sql = "UPDATE jobs SET ended_ms = ?3 WHERE id = ?1 AND element = ?2";
    db.write(sql, values![job.id.0, element(job), now.0])
}

pub(crate) fn count_ended(
    db: &dyn Database,
    targets: impl IntoIterator<Item = JobRef>,
) -> Result<BTreeMap<JobRef, StateCounts>> {
    let mut history: BTreeMap<_, _> =
        targets.into_iter().map(|target| (target, StateCounts::default())).collect();
    // Targets in the same array are next to each other, so each array is read once.
    let mut last_read = None;
    let mut ended = Vec::new();
    for (target, counts) in &mut history {
        if last_read != Some(target.id) {
            ended = ended_of(db, target.id)?;
            last_read = Some(target.id);
        }
        for job in &ended {
            counts.add(job, *target);
        }
    }
    Ok(history)
}

/// Counts an array element as failed if no readable record covers it and its array has a damaged
/// record. The damaged record must have covered the element, and with all counts at zero the element
/// would pass for done. `live` is in the order of ids.
pub(crate) fn fail_lost_elements(
    db: &dyn Database,
    history: &mut BTreeMap<JobRef, StateCounts>,
    live: &[Job],
) -> Result<()> {
    let is_damaged =
        |job: &Job| job.end().is_some_and(|end| matches!(end.cause, EndCause::Damaged(_)));
    for (target, counts) in history {
        if target.index.is_none() || *counts != StateCounts::default() {
            continue;
        }
        let later = &live[live.partition_point(|job| job.reference.id < target.id)..];
        let mut of_array = later.iter().take_while(|job| job.reference.id == target.id);
        let is_live = of_array.any(|job| job.covers(*target));
        if !is_live && ended_of(db, target.id)?.iter().any(is_damaged) {
            counts.exited = 1;
        }
    }
    Ok(())
}

// In the queries below, `+ended_ms` makes SQLite search by the primary key, not by the index of ends.

pub(crate) fn ended_of(db: &dyn Database, id: JobId) -> Result<Vec<Job>> {
    let mut reader = JobReader::default();
    let sql = format!("{SELECT} WHERE id = ?1 AND +ended_ms IS NOT NULL ORDER BY element");
    db.read_all(&sql, values![id.0], |row| reader.job(row))
}

pub(crate) fn at_or_before(db: &dyn Database, id: JobId) -> Result<Option<Job>> {
    let sql = format!("{SELECT} WHERE id <= ?1 ORDER BY id DESC LIMIT 1");
    db.read_one(&sql, values![id.0], |row| JobReader::default().job(row))
}

pub(crate) fn ended_since(db: &dyn Database, since: Timestamp) -> Result<Vec<JobRef>> {
    let sql = "SELECT id, element FROM jobs WHERE ended_ms >= ?1";
    let mut jobs = db.read_all(sql, values![since.0], reference)?;
    jobs.sort_unstable();
    Ok(jobs)
}

pub(crate) fn ended(db: &dyn Database, job: JobRef) -> Result<Option<Job>> {
    let sql = format!("{SELECT} WHERE id = ?1 AND element = ?2 AND +ended_ms IS NOT NULL");
    db.read_one(&sql, values![job.id.0, element(job)], |row| JobReader::default().job(row))
}

pub(crate) fn latest_ended(
    db: &dyn Database,
    after: JobId,
    since: Timestamp,
    wanted: impl Fn(&Job) -> bool,
    max: usize,
) -> Result<Vec<Job>> {
    let candidates = if after == JobId(0) {
        // With no lower bound on ids, a search by id would read every job. Far fewer ended recently.
        ended_since(db, since)?
    } else {
        let sql = "SELECT id, element FROM jobs WHERE id > ?1 AND +ended_ms >= ?2 ORDER BY id";
        db.read_all(sql, values![after.0, since.0], reference)?
    };
    let mut found = Vec::new();
    for candidate in candidates.into_iter().rev() {
        if found.len() == max {
            break;
        }
        if let Some(job) = ended(db, candidate)?
            && wanted(&job)
        {
            found.push(job);
        }
    }
    Ok(found)
}
