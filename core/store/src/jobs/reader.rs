//! Turns the rows of jobs and attempts into jobs, joining each with the parts that it shares.
//!
//! A job whose record cannot be read counts as failed, and harms no other submission. The damaged
//! record is never rewritten, so that an administrator can still look at it.

use std::{cell::RefCell, sync::Arc};

use capstan_model::{
    EndCause, Indices, Job, JobId, JobRef, JobSpec, Owner, Phase, Request, Timestamp,
};

use super::{Jobs, cache::Cache};
use crate::{
    Error, Result,
    database::Row,
    format::v2::{self, Digest, Encoded, Slot, Tail},
    values,
};

/// The columns that [`StoredRow::read`] expects.
pub(super) const COLUMNS: &str = "id, element, ended_ms, request, record";

/// A copy of a row. Its shared parts can be read only once its own query is over.
pub(super) struct StoredRow {
    pub(super) reference: JobRef,
    pub(super) ended: Option<Timestamp>,
    request: Option<String>,
    record: Option<String>,
}

impl StoredRow {
    pub(super) fn read(row: Row<'_>) -> Result<Self> {
        Ok(Self {
            reference: JobRef { id: JobId(row.count(0)?), index: row.integer(1)?.try_into().ok() },
            ended: row.count(2).ok().map(Timestamp),
            request: row.text(3).ok().map(String::from),
            record: row.text(4).ok().map(String::from),
        })
    }
}

fn text(column: &Option<String>) -> Result<&str> {
    column.as_deref().ok_or_else(|| Error::Damaged("a column has no text".into()))
}

/// What has been parsed. Each key fixes its value's text, so no entry can be out of date.
#[derive(Default)]
pub(crate) struct JobCache {
    /// Many jobs have the same request, which they then share in memory too.
    requests: RefCell<Cache<String>>,
    parts: RefCell<Cache<(JobId, Slot, Digest)>>,
}

impl JobCache {
    /// A cache for reading jobs that are all kept, and so should share all that they can.
    pub(super) fn unbounded() -> Self {
        Self { requests: Cache::unbounded().into(), parts: Cache::unbounded().into() }
    }
}

impl Jobs<'_> {
    /// The job in a row, or an error if the row is damaged.
    pub(super) fn intact(&self, row: &StoredRow) -> Result<Job> {
        let id = row.reference.id;
        let record: v2::JobRecord<'_> = serde_json::from_str(text(&row.record)?)?;
        let parts = record.shared;
        let spec = parts.map(|parts| self.spec(id, parts.spec)).transpose()?;
        let mut job = record.into_job(self.request(row)?, spec)?;
        if let Some(digest) = parts.and_then(|parts| parts.place) {
            job.place = Some(Box::new(self.part(id, Slot::Place, digest)?));
        }
        let tail = parts.and_then(|parts| parts.rest);
        if let Some(Tail { first, last, list }) = tail {
            job.rest = match list {
                Some(digest) => self.part::<Indices>(id, Slot::Rest(last), digest)?.tail(first),
                None => job.spec.array.tail(first),
            };
        }
        let agrees_with_row = job.reference == row.reference
            && job.end().is_some() == row.ended.is_some()
            && tail.is_none_or(|tail| job.rest.last() == Some(tail.last));
        let has_hosts = job.latest_run().is_none_or(|run| !run.allocations.is_empty());
        let has_size = job.request.slots > 0 && job.request.range.is_none_or(|it| it.is_sound());
        if !agrees_with_row || !has_hosts || !has_size {
            return Err(Error::Damaged("its fields contradict each other".into()));
        }
        Ok(job)
    }

    /// The job in a row. A damaged row gives a failed job, made of whatever can be read.
    pub(super) fn job(&self, row: &StoredRow) -> Result<Job> {
        let why = match self.intact(row) {
            Err(Error::Damaged(why)) => why,
            other => return other,
        };
        let request = match self.request(row) {
            Err(Error::Damaged(_)) => {
                let owner = Owner { name: "unknown".into(), uid: u32::MAX, gid: u32::MAX };
                Arc::new(Request { queue: "unknown".into(), owner, ..Request::default() })
            }
            other => other?,
        };
        let at = row.ended.unwrap_or_default();
        let mut job = Job {
            reference: row.reference,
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

    fn request(&self, row: &StoredRow) -> Result<Arc<Request>> {
        let mut requests = self.cache.requests.borrow_mut();
        if let Some(known) = row.request.as_ref().and_then(|text| requests.get(text)) {
            return Ok(Arc::clone(known));
        }
        let text = text(&row.request)?;
        if let Ok(digest) = text.parse() {
            return self.part(row.reference.id, Slot::Request, digest);
        }
        let request = Arc::<Request>::decode(text)?;
        requests.insert(text.into(), request.clone(), text.len());
        Ok(request)
    }

    fn spec(&self, id: JobId, digest: Digest) -> Result<Arc<JobSpec>> {
        self.parsed(id, Slot::Spec, digest, |text| {
            let record: v2::SharedSpec<'_> = serde_json::from_str(text)?;
            let array = self.part(id, Slot::Array, record.array)?;
            let dependency = record.dependency.map(|after| self.part(id, Slot::Dependency, after));
            Ok(record.into_spec(array, dependency.transpose()?))
        })
    }

    fn part<T>(&self, id: JobId, slot: Slot, digest: Digest) -> Result<T>
    where
        T: Encoded + Clone + Send + 'static,
    {
        self.parsed(id, slot, digest, |text| Ok(T::decode(text)?))
    }

    /// A shared part, which is read and parsed unless it is in the cache.
    fn parsed<T: Clone + Send + 'static>(
        &self,
        id: JobId,
        slot: Slot,
        digest: Digest,
        parse: impl FnOnce(&str) -> Result<T>,
    ) -> Result<T> {
        let key = (id, slot, digest);
        if let Some(known) = self.cache.parts.borrow().get::<T>(&key) {
            return Ok(known.clone());
        }
        let sql = "SELECT record FROM shared WHERE id = ?1 AND slot = ?2 AND digest = ?3";
        let text = self
            .db
            .read_one(sql, values![id.0, slot.column(), digest], |row| Ok(row.text(0)?.to_owned()))?
            .ok_or_else(|| Error::Damaged("a part that its array shares is missing".into()))?;
        let value = parse(&text)?;
        self.cache.parts.borrow_mut().insert(key, value.clone(), text.len());
        Ok(value)
    }
}
