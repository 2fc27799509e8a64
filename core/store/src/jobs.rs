//! Reading jobs.
//!
//! A job whose record cannot be read has failed, and harms no other. Its row is never rewritten, so
//! that an administrator can still look at it.

use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
};

use capstan_model::{
    EndCause, Indices, Job, JobId, JobRef, JobSpec, Owner, Phase, Request, StateCounts, Timestamp,
};

use crate::{Error, Result, Store, database::Row, format::v1, records::element, values};

/// The start of every query for whole jobs.
const SELECT: &str = "SELECT id, element, ended_ms, request, record FROM jobs";

fn reference(row: Row<'_>) -> Result<JobRef> {
    Ok(JobRef { id: JobId(row.count(0)?), index: row.integer(1)?.try_into().ok() })
}

/// Reads the rows of one query. Most jobs share their request with many others, so each is parsed once.
#[derive(Default)]
struct JobReader(HashMap<String, Arc<Request>>);

impl JobReader {
    fn request(&mut self, row: Row<'_>) -> Result<Arc<Request>> {
        Ok(match self.0.get(row.text(3)?) {
            Some(known) => known.clone(),
            None => {
                let request = Arc::new(row.json::<v1::Request<'_>>(3)?.into());
                self.0.entry(row.text(3)?.into()).or_insert(request).clone()
            }
        })
    }

    fn intact(&mut self, row: Row<'_>) -> Result<Job> {
        let job = row.json::<v1::JobRecord<'_>>(4)?.into_job(self.request(row)?);
        let agrees_with_row =
            job.reference == reference(row)? && job.end().is_some() == row.count(2).is_ok();
        let has_hosts = job.latest_run().is_none_or(|run| !run.seats.is_empty());
        if !agrees_with_row || !has_hosts || job.request.slots == 0 {
            return Err(Error::Damaged("its fields contradict each other".into()));
        }
        Ok(job)
    }

    /// The job in a row, or else a failed job made of what can be read.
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
            phase: Phase::Waiting,
        };
        job.end_unstarted(EndCause::Damaged(why), at);
        Ok(job)
    }
}

/// The jobs that have not ended, in order.
#[derive(Default)]
pub(crate) struct LiveJobs {
    pub(crate) intact: Vec<Job>,
    pub(crate) damaged: Vec<(JobRef, Error)>,
}

impl Store {
    pub(crate) fn live_jobs(&self) -> Result<LiveJobs> {
        let (mut reader, mut jobs) = (JobReader::default(), LiveJobs::default());
        let sql = format!("{SELECT} WHERE ended_ms IS NULL ORDER BY id, element");
        self.db.read(&sql, &[], &mut |row| {
            match reader.intact(row) {
                Ok(job) => jobs.intact.push(job),
                Err(error) => jobs.damaged.push((reference(row)?, error)),
            }
            Ok(())
        })?;
        Ok(jobs)
    }

    pub(crate) fn end_damaged(&mut self, job: JobRef, now: Timestamp) -> Result<()> {
        let sql = "UPDATE jobs SET ended_ms = ?3 WHERE id = ?1 AND element = ?2";
        self.db.write(sql, values![job.id.0, element(job), now.0])
    }

    /// For each target, the part of it that has ended.
    pub fn history(
        &self,
        targets: impl IntoIterator<Item = JobRef>,
    ) -> Result<BTreeMap<JobRef, StateCounts>> {
        let mut history: BTreeMap<_, _> =
            targets.into_iter().map(|target| (target, StateCounts::default())).collect();
        let (mut last_read, mut ended) = (None, Vec::new());
        for (target, tally) in &mut history {
            if last_read.replace(target.id) != Some(target.id) {
                ended = self.ended_of(target.id)?;
            }
            for job in &ended {
                tally.add(job, *target);
            }
        }
        Ok(history)
    }

    /// Counts as failed each element that no record stands for, if its array has a damaged record. That
    /// record stood for it, and with an empty tally it would pass for done. `live` is in order.
    pub(crate) fn fail_lost_elements(
        &self,
        history: &mut BTreeMap<JobRef, StateCounts>,
        live: &[Job],
    ) -> Result<()> {
        let is_damaged =
            |job: &Job| job.end().is_some_and(|end| matches!(end.cause, EndCause::Damaged(_)));
        for (target, tally) in history {
            if target.index.is_none() || *tally != StateCounts::default() {
                continue;
            }
            let later = &live[live.partition_point(|job| job.reference.id < target.id)..];
            let mut of_array = later.iter().take_while(|job| job.reference.id == target.id);
            if !of_array.any(|job| job.covers(*target))
                && self.ended_of(target.id)?.iter().any(is_damaged)
            {
                tally.exited = 1;
            }
        }
        Ok(())
    }

    /// The jobs of one submission that have ended.
    pub fn ended_of(&self, id: JobId) -> Result<Vec<Job>> {
        let mut reader = JobReader::default();
        let sql = format!("{SELECT} WHERE id = ?1 AND +ended_ms IS NOT NULL ORDER BY element");
        self.read(&sql, values![id.0], |row| reader.job(row))
    }

    /// A job of the latest submission whose id is not over `id`.
    pub fn job_at_or_before(&self, id: JobId) -> Result<Option<Job>> {
        let sql = format!("{SELECT} WHERE id <= ?1 ORDER BY id DESC LIMIT 1");
        self.read_one(&sql, values![id.0], |row| JobReader::default().job(row))
    }

    /// The jobs that ended at or after `since`, in order.
    pub fn ended_since(&self, since: Timestamp) -> Result<Vec<JobRef>> {
        let sql = "SELECT id, element FROM jobs WHERE ended_ms >= ?1";
        let mut jobs = self.read(sql, values![since.0], reference)?;
        jobs.sort_unstable();
        Ok(jobs)
    }

    /// The record of one of those, unless it has been requeued.
    pub fn ended(&self, job: JobRef) -> Result<Option<Job>> {
        let sql = format!("{SELECT} WHERE id = ?1 AND element = ?2 AND +ended_ms IS NOT NULL");
        self.read_one(&sql, values![job.id.0, element(job)], |row| JobReader::default().job(row))
    }

    /// The `most` newest of those that are `wanted` and whose ids are over `after`.
    pub fn latest_ended(
        &self,
        after: JobId,
        since: Timestamp,
        wanted: impl Fn(&Job) -> bool,
        most: usize,
    ) -> Result<Vec<Job>> {
        let sql = "SELECT id, element FROM jobs WHERE id > ?1 AND +ended_ms >= ?2 ORDER BY id";
        // With no lower bound on ids, the recent jobs are far fewer than all.
        let jobs = match after {
            JobId(0) => self.ended_since(since)?,
            _ => self.read(sql, values![after.0, since.0], reference)?,
        };
        let records = jobs.into_iter().rev().filter_map(|job| self.ended(job).transpose());
        records.filter(|job| job.as_ref().map_or(true, &wanted)).take(most).collect()
    }
}
