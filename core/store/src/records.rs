//! The engine's records.

use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
};

use capstan_model::{Event, Job, JobId, JobRef, Record, Request, Saved, Switch, Tally, Timestamp};
use serde_json::to_string;

use crate::{Error, Result, Store, database::Row, job_record::JobRecord, values};

fn element(job: JobRef) -> i64 {
    job.index.map_or(-1, i64::from)
}

fn reference(row: Row<'_>) -> Result<JobRef> {
    Ok(JobRef { id: JobId(row.count(0)?), index: row.integer(1)?.try_into().ok() })
}

fn name_of(switch: Switch) -> &'static str {
    match switch {
        Switch::HostClosed => "host-closed",
        Switch::QueueClosed => "queue-closed",
        Switch::QueueInactive => "queue-inactive",
    }
}

fn named(name: &str) -> Result<Switch> {
    let mut all = [Switch::HostClosed, Switch::QueueClosed, Switch::QueueInactive].into_iter();
    all.find(|it| name_of(*it) == name).ok_or_else(|| Error::Damaged(format!("the switch {name}")))
}

/// The requests that one query has read, by their text. Most jobs share theirs with many others.
#[derive(Default)]
struct Requests(HashMap<String, Arc<Request>>);

impl Requests {
    /// The job in a row that has its request and its record.
    fn job(&mut self, row: Row<'_>) -> Result<Job> {
        let request = match self.0.get(row.text(0)?) {
            Some(known) => known.clone(),
            None => self.0.entry(row.text(0)?.into()).or_insert(row.json(0)?).clone(),
        };
        Ok(row.json::<JobRecord<'_>>(1)?.into_job(request))
    }
}

impl Store {
    /// Stores a record in place of the last one of the same thing.
    pub fn put(&mut self, record: &Record) -> Result<()> {
        match record {
            Record::Job(job) => {
                self.last_id = self.last_id.max(Some(job.numbering().last()));
                let (request, record) = (to_string(&job.request)?, to_string(&JobRecord::of(job))?);
                self.db.write(
                    "INSERT INTO jobs VALUES (?1, ?2, ?3, ?4, ?5) ON CONFLICT (id, element) \
                     DO UPDATE SET ended_ms = ?3, request = ?4, record = ?5",
                    values![job.reference.id.0, element(job.reference), job.end().map(|end| end.at.0), &*request, &*record],
                )
            }
            Record::Event(Event { job, at, text }) => self.db.write(
                "INSERT INTO events VALUES (?1, ?2, \
                 (SELECT coalesce(max(nth), 0) + 1 FROM events WHERE id = ?1 AND element = ?2), ?3, ?4)",
                values![job.id.0, element(*job), at.0, &**text],
            ),
            Record::Usage(usage) => self.db.write(
                "INSERT INTO usage VALUES (?1, ?2, ?3, ?4, ?5) ON CONFLICT (queue, user_name, account, qos) \
                 DO UPDATE SET record = ?5",
                values![&*usage.queue, &*usage.user.name, &*usage.account, &*usage.qos, &*to_string(usage)?],
            ),
            Record::Accounting(all) => self.db.write(
                "INSERT INTO accounting VALUES (1, ?1) ON CONFLICT (id) DO UPDATE SET record = ?1",
                values![&*to_string(all)?],
            ),
            Record::Hardware(host, hardware) => self.db.write(
                "INSERT INTO hardware VALUES (?1, ?2) ON CONFLICT (host) DO UPDATE SET record = ?2",
                values![&**host, &*to_string(hardware)?],
            ),
            Record::Switch(switch, name, Some(comment)) => self.db.write(
                "INSERT INTO switches VALUES (?1, ?2, ?3) ON CONFLICT (switch, name) DO UPDATE SET comment = ?3",
                values![name_of(*switch), &**name, &**comment],
            ),
            Record::Switch(switch, name, None) => self.db.write(
                "DELETE FROM switches WHERE switch = ?1 AND name = ?2",
                values![name_of(*switch), &**name],
            ),
        }
    }

    /// The largest id that has been given.
    pub fn last_id(&self) -> Result<JobId> {
        let stored =
            self.read_one("SELECT last_job_id FROM cluster", &[], |row| row.count(0).map(JobId))?;
        Ok(stored.max(self.last_id).unwrap_or_default())
    }

    /// All that the engine starts from.
    pub fn saved(&self) -> Result<Saved> {
        let mut requests = Requests::default();
        let sql = "SELECT request, record FROM jobs WHERE ended_ms IS NULL ORDER BY id, element";
        let jobs = self.read(sql, &[], |row| requests.job(row))?;
        let dependencies = jobs.iter().filter_map(|job| job.spec.after.as_ref());
        let switch =
            |row: Row<'_>| Ok(((named(row.text(0)?)?, row.text(1)?.into()), row.text(2)?.into()));
        Ok(Saved {
            last_id: self.last_id()?,
            history: self.history(dependencies.flat_map(|after| after.targets()).copied())?,
            jobs,
            accounting: self.read_one("SELECT record FROM accounting", &[], |row| row.json(0))?,
            usage: self.read("SELECT record FROM usage", &[], |row| row.json(0))?,
            hardware: self.read("SELECT host, record FROM hardware", &[], |row| {
                Ok((row.text(0)?.into(), row.json(1)?))
            })?,
            switches: self
                .read("SELECT switch, name, comment FROM switches", &[], switch)?
                .into_iter()
                .collect(),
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
        let sql = "SELECT request, record FROM jobs WHERE id = ?1 AND +ended_ms IS NOT NULL ORDER BY element";
        self.read(sql, values![id.0], |row| requests.job(row))
    }

    /// A job of the latest submission whose id is not over `id`.
    pub fn job_at_or_before(&self, id: JobId) -> Result<Option<Job>> {
        let sql = "SELECT request, record FROM jobs WHERE id <= ?1 ORDER BY id DESC LIMIT 1";
        self.read_one(sql, values![id.0], |row| Requests::default().job(row))
    }

    /// The jobs that ended at or after `since`, in order.
    pub fn ended_since(&self, since: Timestamp) -> Result<Vec<JobRef>> {
        let mut jobs = self.read(
            "SELECT id, element FROM jobs WHERE ended_ms >= ?1",
            values![since.0],
            reference,
        )?;
        jobs.sort_unstable();
        Ok(jobs)
    }

    /// The record of one of those, unless it has been requeued.
    pub fn ended(&self, job: JobRef) -> Result<Option<Job>> {
        let sql = "SELECT request, record FROM jobs WHERE id = ?1 AND element = ?2 AND +ended_ms IS NOT NULL";
        self.read_one(sql, values![job.id.0, element(job)], |row| Requests::default().job(row))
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

    /// A job's events, in the order in which they were recorded.
    pub fn events(&self, job: JobRef) -> Result<Vec<Event>> {
        let event = |row: Row<'_>| {
            Ok(Event { job, at: Timestamp(row.count(0)?), text: row.text(1)?.into() })
        };
        let sql = "SELECT at_ms, text FROM events WHERE id = ?1 AND element = ?2 ORDER BY nth";
        self.read(sql, values![job.id.0, element(job)], event)
    }
}
