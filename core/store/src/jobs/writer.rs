//! Writes the rows of jobs and attempts, and stores what an array's elements share only once.

use std::{collections::BTreeSet, sync::Arc};

use capstan_model::{Job, JobId, JobSpec, Owner};

use super::{cache::Cache, element};
use crate::{
    Result,
    database::Database,
    ends,
    format::v2::{self, Digest, Encoded, SharedParts, Slot, Tail},
    values,
};

/// A record holds its own further indices if they make no more ranges than this.
const MAX_INLINE_RANGES: usize = 4;

/// The writer knows what the open transaction has stored, so it must be replaced after a rollback or
/// a purge.
#[derive(Default)]
pub(crate) struct JobWriter {
    /// The value that was last stored in each slot, with its digest.
    stored: Cache<(JobId, Slot)>,
    owners: BTreeSet<Owner>,
}

/// The columns `request` and `record`.
struct Texts {
    request: String,
    record: String,
}

impl JobWriter {
    pub(crate) fn put(&mut self, db: &dyn Database, job: &Job) -> Result<()> {
        let Texts { request, record } = self.encode(db, job)?;
        let id = job.reference.id.0;
        let ended_ms = job.end().map(|end| end.at.0);
        let last = job.rest.last().map(i64::from);
        db.write(
            "INSERT INTO jobs VALUES (?1, ?2, ?3, ?4, ?5, ?6) ON CONFLICT (id, element) \
             DO UPDATE SET ended_ms = ?3, request = ?4, record = ?5, last_element = ?6",
            values![id, element(job.reference), ended_ms, &*request, &*record, last],
        )?;
        self.index_end(db, job)
    }

    /// Stores an attempt that is over, given as a job that ended with it.
    pub(crate) fn put_attempt(&mut self, db: &dyn Database, job: &Job) -> Result<()> {
        let Some(end) = job.end() else { return Ok(()) };
        let Texts { request, record } = self.encode(db, job)?;
        let id = job.reference.id.0;
        let number = i64::from(job.attempts);
        db.write(
            "INSERT INTO attempts VALUES (?1, ?2, ?3, -1, ?4, ?5, ?6) \
             ON CONFLICT (id, element, attempt, step) \
             DO UPDATE SET ended_ms = ?4, request = ?5, record = ?6",
            values![id, element(job.reference), number, end.at.0, &*request, &*record],
        )?;
        self.index_end(db, job)
    }

    /// Enters a job in the index of the history, if the job has ended.
    pub(crate) fn index_end(&mut self, db: &dyn Database, job: &Job) -> Result<()> {
        let Some(end) = job.end() else { return Ok(()) };
        let owner = &job.request.owner;
        if self.owners.insert(owner.clone()) {
            ends::put_owner(db, owner)?;
        }
        ends::put(db, job, end)
    }

    fn encode(&mut self, db: &dyn Database, job: &Job) -> Result<Texts> {
        let id = job.reference.id;
        let Some(index) = job.reference.index else {
            let record = serde_json::to_string(&v2::JobRecord::new(job, None))?;
            return Ok(Texts { request: job.request.encode()?, record });
        };
        let request = self.share(db, id, Slot::Request, &job.request)?.to_string();
        let spec = self.share_spec(db, id, &job.spec)?;
        let place = job.place.as_deref().map(|place| self.share(db, id, Slot::Place, place));
        let rest = self.share_rest(db, job, index)?;
        let parts = SharedParts { spec, place: place.transpose()?, rest };
        let record = serde_json::to_string(&v2::JobRecord::new(job, Some(parts)))?;
        Ok(Texts { request, record })
    }

    /// Stores the further indices of the record at `index`, unless they are few enough for the record
    /// to hold. As elements start, the indices stay a tail of one list, which is not written again.
    fn share_rest(&mut self, db: &dyn Database, job: &Job, index: u32) -> Result<Option<Tail>> {
        let id = job.reference.id;
        let last = job.rest.last().unwrap_or(index);
        let slot = Slot::Rest(last);
        let delete_lists = || {
            let sql = "DELETE FROM shared WHERE id = ?1 AND slot = ?2";
            db.write(sql, values![id.0, slot.column()])
        };
        let whole = job.rest.whole();
        let is_of_array = whole == job.spec.array;
        let needs_list = job.rest.runs() > MAX_INLINE_RANGES;
        let (true, Some(first)) = (needs_list, job.rest.first()) else {
            // The record may have had a list of its own. A start leaves that to the job's end.
            if job.run().is_none() && !is_of_array {
                delete_lists()?;
                self.stored.remove(&(id, slot));
            }
            return Ok(None);
        };
        if is_of_array {
            return Ok(Some(Tail { first, last, list: None }));
        }
        if self.known(id, slot, &whole).is_none() {
            delete_lists()?;
        }
        Ok(Some(Tail { first, last, list: Some(self.share(db, id, slot, &whole)?) }))
    }

    fn share_spec(&mut self, db: &dyn Database, id: JobId, spec: &Arc<JobSpec>) -> Result<Digest> {
        if let Some(digest) = self.known(id, Slot::Spec, spec) {
            return Ok(digest);
        }
        let array = self.share(db, id, Slot::Array, &spec.array)?;
        let dependency = spec.dependency.as_ref();
        let dependency = dependency.map(|after| self.share(db, id, Slot::Dependency, after));
        let text = v2::spec_text(spec, array, dependency.transpose()?)?;
        self.store(db, id, Slot::Spec, spec.clone(), &text)
    }

    fn share<T>(&mut self, db: &dyn Database, id: JobId, slot: Slot, value: &T) -> Result<Digest>
    where
        T: Encoded + Clone + PartialEq + Send + 'static,
    {
        match self.known(id, slot, value) {
            Some(digest) => Ok(digest),
            None => self.store(db, id, slot, value.clone(), &value.encode()?),
        }
    }

    /// The digest of a value that is known to be stored.
    fn known<T: PartialEq + 'static>(&self, id: JobId, slot: Slot, value: &T) -> Option<Digest> {
        let (stored, digest) = self.stored.get::<(T, Digest)>(&(id, slot))?;
        (stored == value).then_some(*digest)
    }

    fn store(
        &mut self,
        db: &dyn Database,
        id: JobId,
        slot: Slot,
        value: impl Send + 'static,
        text: &str,
    ) -> Result<Digest> {
        let digest = v2::digest(text);
        let sql = "INSERT INTO shared VALUES (?1, ?2, ?3, ?4) ON CONFLICT DO NOTHING";
        db.write(sql, values![id.0, slot.column(), digest, text])?;
        self.stored.insert((id, slot), (value, digest), text.len());
        Ok(digest)
    }
}
