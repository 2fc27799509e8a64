//! The engine's records.

use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
};

use capstan_model::{
    Event, Job, JobId, JobRef, Name, Phase, Record, Request, Saved, Tally, Timestamp,
};
use rusqlite::{Row, params};
use serde::de::DeserializeOwned;

use crate::{Result, Store, job_record::JobRecord};

pub(crate) fn json<T: DeserializeOwned>(row: &Row<'_>, column: usize) -> Result<T> {
    Ok(serde_json::from_str(row.get_ref(column)?.as_str().map_err(rusqlite::Error::from)?)?)
}

pub(crate) fn name(row: &Row<'_>, column: usize) -> Result<Name> {
    Ok(row.get::<_, String>(column)?.into())
}

fn element(job: JobRef) -> i64 {
    job.index.map_or(-1, i64::from)
}

fn reference(row: &Row<'_>) -> Result<JobRef> {
    Ok(JobRef { id: JobId(row.get(0)?), index: row.get::<_, i64>(1)?.try_into().ok() })
}

/// The requests that one query has read, by their text. Most jobs share theirs with many others.
#[derive(Default)]
struct Requests(HashMap<String, Arc<Request>>);

impl Requests {
    /// The job in a row that has its request and its record.
    fn job(&mut self, row: &Row<'_>) -> Result<Job> {
        let text = row.get_ref(0)?.as_str().map_err(rusqlite::Error::from)?;
        let request = match self.0.get(text) {
            Some(known) => known.clone(),
            None => self.0.entry(text.into()).or_insert(json(row, 0)?).clone(),
        };
        Ok(json::<JobRecord<'_>>(row, 1)?.into_job(request))
    }
}

/// SQLite's integers are signed. No job has a larger id, so a query for one finds nothing.
pub(crate) fn key(id: JobId) -> i64 {
    id.0.try_into().unwrap_or(-1)
}

impl Store {
    /// Stores a record in place of the last one of the same thing.
    pub fn put(&mut self, record: &Record) -> Result<()> {
        match record {
            Record::Job(job) => {
                let ended = if let Phase::Ended(end) = &job.phase { Some(end.at.0) } else { None };
                let row = params![
                    job.reference.id.0,
                    element(job.reference),
                    ended,
                    serde_json::to_string(&job.request)?,
                    serde_json::to_string(&JobRecord::of(job))?
                ];
                self.last_id = self.last_id.max(Some(job.numbering().last()));
                self.write("INSERT INTO jobs VALUES (?, ?, ?, ?, ?) ON CONFLICT DO UPDATE SET ended_ms = excluded.ended_ms, request = excluded.request, record = excluded.record", row)
            }
            Record::Event(Event { job, at, text }) => self.write(
                "INSERT INTO events VALUES (?, ?, ?, ?)",
                params![job.id.0, element(*job), at.0, text],
            ),
            Record::Usage(usage) => {
                let row = [
                    &*usage.queue,
                    &*usage.user.name,
                    &*usage.account,
                    &*usage.qos,
                    &serde_json::to_string(usage)?,
                ];
                self.write("INSERT OR REPLACE INTO usage VALUES (?, ?, ?, ?, ?)", row)
            }
            Record::Accounting(all) => self.write(
                "INSERT OR REPLACE INTO accounting VALUES (1, ?)",
                [serde_json::to_string(all)?],
            ),
            Record::Hardware(host, hardware) => self.write(
                "INSERT OR REPLACE INTO hardware VALUES (?, ?)",
                [&**host, &serde_json::to_string(hardware)?],
            ),
            Record::Switch(switch, name, Some(comment)) => self.write(
                "INSERT OR REPLACE INTO switches VALUES (?, ?, ?)",
                [&serde_json::to_string(switch)?, &**name, comment],
            ),
            Record::Switch(switch, name, None) => self.write(
                "DELETE FROM switches WHERE switch = ? AND name = ?",
                [&serde_json::to_string(switch)?, &**name],
            ),
        }
        .map(drop)
    }

    /// All that the engine starts from.
    pub fn saved(&self) -> Result<Saved> {
        let (sql, mut requests) = (
            "SELECT request, record FROM jobs WHERE ended_ms IS NULL ORDER BY id, element",
            Requests::default(),
        );
        let jobs: Vec<Job> = self.read(sql, [], |row| requests.job(row))?;
        let dependencies = jobs.iter().filter_map(|job| job.spec.after.as_ref());
        let last_id =
            self.read_one("SELECT last_job_id FROM cluster", [], |row| Ok(JobId(row.get(0)?)))?;
        Ok(Saved {
            last_id: last_id.max(self.last_id).unwrap_or_default(),
            history: self.history(dependencies.flat_map(|after| after.targets()).copied())?,
            jobs,
            accounting: self.read_one("SELECT record FROM accounting", [], |row| json(row, 0))?,
            usage: self.read("SELECT record FROM usage", [], |row| json(row, 0))?,
            hardware: self.read("SELECT host, record FROM hardware", [], |row| {
                Ok((name(row, 0)?, json(row, 1)?))
            })?,
            switches: self.read("SELECT switch, name, comment FROM switches", [], |row| {
                Ok(((json(row, 0)?, name(row, 1)?), row.get(2)?))
            })?,
        })
    }

    /// For each target, the part of it that has ended.
    pub fn history(
        &self,
        targets: impl IntoIterator<Item = JobRef>,
    ) -> Result<BTreeMap<JobRef, Tally>> {
        let mut history: BTreeMap<_, _> =
            targets.into_iter().map(|target| (target, Tally::default())).collect();
        for (target, tally) in &mut history {
            self.ended_of(target.id)?.iter().for_each(|job| tally.add(job, *target));
        }
        Ok(history)
    }

    /// The jobs of one submission that have ended.
    pub fn ended_of(&self, id: JobId) -> Result<Vec<Job>> {
        let mut requests = Requests::default();
        self.read(
            "SELECT request, record FROM jobs WHERE id = ? AND +ended_ms IS NOT NULL ORDER BY element",
            [key(id)],
            |row| requests.job(row),
        )
    }

    /// A job of the latest submission whose id is not over `id`.
    pub fn job_at_or_before(&self, id: JobId) -> Result<Option<Job>> {
        let sql = "SELECT request, record FROM jobs WHERE id <= ? ORDER BY id DESC LIMIT 1";
        self.read_one(sql, [key(id)], |row| Requests::default().job(row))
    }

    /// The jobs that ended at or after `since`, in order.
    pub fn ended_since(&self, since: Timestamp) -> Result<Vec<JobRef>> {
        let sql = "SELECT id, element FROM jobs WHERE ended_ms >= ?";
        let mut jobs: Vec<_> = self.read(sql, [since.0.min(i64::MAX as u64)], reference)?;
        jobs.sort_unstable();
        Ok(jobs)
    }

    /// The record of one of those, unless it has been requeued.
    pub fn ended(&self, job: JobRef) -> Result<Option<Job>> {
        let sql = "SELECT request, record FROM jobs WHERE id = ? AND element = ? AND +ended_ms IS NOT NULL";
        self.read_one(sql, [key(job.id), element(job)], |row| Requests::default().job(row))
    }

    /// The `most` newest of those that are `wanted` and whose ids are over `after`.
    pub fn latest_ended(
        &self,
        after: JobId,
        since: Timestamp,
        wanted: impl Fn(&Job) -> bool,
        most: usize,
    ) -> Result<Vec<Job>> {
        // With no lower bound on ids, the recent jobs are far fewer than all.
        let sql = match after {
            JobId(0) => {
                "SELECT id, element FROM jobs INDEXED BY jobs_by_end WHERE id > ? AND ended_ms >= ? ORDER BY id DESC"
            }
            _ => "SELECT id, element FROM jobs WHERE id > ? AND +ended_ms >= ? ORDER BY id DESC",
        };
        let jobs: Vec<_> = self.read(sql, params![key(after), since.0], reference)?;
        let records = jobs.into_iter().filter_map(|job| self.ended(job).transpose());
        records.filter(|job| job.as_ref().map_or(true, &wanted)).take(most).collect()
    }

    /// A job's events, in the order in which they were recorded.
    pub fn events(&self, job: JobRef) -> Result<Vec<Event>> {
        let event =
            |row: &Row<'_>| Ok(Event { job, at: Timestamp(row.get(0)?), text: row.get(1)? });
        self.read(
            "SELECT at_ms, text FROM events WHERE id = ? AND element = ? ORDER BY rowid",
            [key(job.id), element(job)],
            event,
        )
    }
}
