//! The store's public methods, which delegate to the module for each group of tables.

use std::{collections::BTreeMap, path::Path, sync::Arc};

use capstan_model::{
    Job, JobId, JobRef, JobSelector, Owner, Payload, Record, Saved, StateCounts, Timestamp,
};

use crate::{
    Batch, Certificate, Environment, Error, Lock, Outline, Provenance, Purge, Result, Search,
    Secret, StoredConfig, Term, Url, Validity, certificates, configurations, copy,
    database::{Database, Postgres, Sqlite},
    directory, ends,
    environment::Bases,
    jobs::{JobCache, JobWriter, Jobs},
    lease,
    migrations::FORMAT,
    payloads, records, replies, secrets,
};

/// An open store.
///
/// Writes join one open transaction, and reads see them. Nothing is durable, and so nothing may be
/// acknowledged or dispatched, until [`Store::commit`] returns.
pub struct Store {
    pub(crate) db: Box<dyn Database>,
    epoch: u64,
    term: Option<Arc<Term>>,
    bases: Bases,
    job_writer: JobWriter,
    job_cache: JobCache,
    /// The largest job id that has been written through this value.
    written_id: Option<JobId>,
    /// The value of `written_id` at the last commit.
    committed_id: Option<JobId>,
}

impl Store {
    pub(crate) fn on(db: Box<dyn Database>) -> Self {
        Self {
            db,
            epoch: 0,
            term: None,
            bases: Bases::default(),
            job_writer: JobWriter::default(),
            job_cache: JobCache::default(),
            written_id: None,
            committed_id: None,
        }
    }

    /// The store of a controller that has just taken the lease of a PostgreSQL database.
    pub(crate) fn leased(mut db: Postgres, term: Arc<Term>) -> Self {
        db.term = Some(term.clone());
        let mut store = Self::on(Box::new(db));
        store.epoch = term.epoch();
        store.term = Some(term);
        store
    }

    /// Opens a directory's SQLite store for a new epoch. Creates the store or migrates it as needed.
    pub fn open(lock: &Lock, now: Timestamp) -> Result<Self> {
        let mut store = Self::on(Box::new(directory::open_store(&lock.dir)?));
        store.epoch = lease::begin_epoch(&*store.db, now)?;
        store.commit()?;
        Ok(store)
    }

    /// Works like [`Self::open`], except that a lost store is replaced by an empty store.
    pub fn open_for_restore(lock: &Lock, now: Timestamp) -> Result<Self> {
        if directory::has_lost_store(&lock.dir) {
            directory::make_store(&lock.dir)?;
        }
        Self::open(lock, now)
    }

    /// A store that lasts only as long as this value, for tests.
    pub fn in_memory() -> Result<Self> {
        Ok(Self::on(Box::new(Sqlite::in_memory()?)))
    }

    /// Connects a reader to the SQLite store of a state directory, which [`Self::open`] must have opened
    /// already. A reader cannot write, and unlike a snapshot, each of its queries sees the latest commit.
    pub fn reader_of_directory(dir: &Path) -> Result<Self> {
        let path = directory::file_in(dir);
        // Opening a missing file would create it.
        std::fs::metadata(&path).map_err(|error| Error::File(path.clone(), error))?;
        let db = Sqlite::open(&path, true)?;
        db.read("PRAGMA query_only = ON", &[], &mut |_| Ok(()))?;
        Ok(Self::on(Box::new(db)))
    }

    /// Connects a reader to a PostgreSQL database that has its tables already.
    pub fn reader_of_database(url: &Url) -> Result<Self> {
        let db = Postgres::connect(url)?;
        db.script("SET default_transaction_read_only = on")?;
        Ok(Self::on(Box::new(db)))
    }

    /// Runs a reader's queries so that all of them see the same commit.
    pub fn at_one_commit<T>(&self, queries: impl FnOnce(&Self) -> Result<T>) -> Result<T> {
        self.db.begin_reading()?;
        let result = queries(self);
        // The result stands even if the connection has broken since, as the next query will find.
        _ = self.db.roll_back();
        result
    }

    fn jobs(&self) -> Jobs<'_> {
        Jobs::new(&*self.db, &self.job_cache)
    }

    /// This controller's epoch, which is larger than the epoch of every earlier controller.
    pub fn epoch(&self) -> u64 {
        self.epoch
    }

    /// The lease under which the store is written, if it is in PostgreSQL.
    pub fn term(&self) -> Option<&Arc<Term>> {
        self.term.as_ref()
    }

    /// Makes every write so far durable. After an error, call [`Self::roll_back`]. With a [`Term`], a
    /// commit that failed may still have been made.
    pub fn commit(&mut self) -> Result<()> {
        if self.written_id != self.committed_id
            && let Some(id) = self.written_id
        {
            records::raise_last_id(&*self.db, id)?;
        }
        self.db.commit()?;
        self.committed_id = self.written_id;
        Ok(())
    }

    /// Whether anything has been written since the last commit.
    pub fn has_writes(&self) -> bool {
        self.db.is_open()
    }

    /// Forgets every write since the last commit.
    pub fn roll_back(&mut self) -> Result<()> {
        self.bases.clear();
        self.job_writer = JobWriter::default();
        self.written_id = self.committed_id;
        self.db.roll_back()
    }

    /// Stores a record, in place of the previous record of the same thing.
    pub fn put(&mut self, record: &Record) -> Result<()> {
        if let Record::Job(job) = record {
            self.written_id = self.written_id.max(Some(job.numbering().last()));
        }
        records::put(&*self.db, &mut self.job_writer, record)
    }

    /// The largest job id that has been given out.
    pub fn last_id(&self) -> Result<JobId> {
        Ok(records::last_id(&*self.db)?.max(self.written_id).unwrap_or_default())
    }

    /// Everything that the engine starts from, except the jobs whose records cannot be read.
    pub fn saved(&self) -> Result<Saved> {
        records::load(&*self.db, &self.jobs(), self.jobs().live()?.intact, self.last_id()?)
    }

    /// Works like [`Self::saved`], for a controller that is about to run. First ends the jobs whose
    /// records cannot be read, so that they are listed as failed and their dependents do not start.
    pub fn recover(&mut self, now: Timestamp) -> Result<Saved> {
        let live = self.jobs().live()?;
        for (job, error) in live.damaged {
            tracing::error!("job {job} has failed, because {error}");
            if let Some(failed) = self.jobs().end_damaged(job, now)? {
                self.job_writer.index_end(&*self.db, &failed)?;
            }
        }
        records::load(&*self.db, &self.jobs(), live.intact, self.last_id()?)
    }

    /// The time and the text of each of a job's events, in the order in which they were recorded.
    pub fn events(&self, job: JobRef) -> Result<Vec<(Timestamp, String)>> {
        records::events(&*self.db, job)
    }

    /// For each target of a dependency, counts its jobs that have ended. An element is found by its key.
    pub fn history(
        &self,
        targets: impl IntoIterator<Item = JobRef>,
    ) -> Result<BTreeMap<JobRef, StateCounts>> {
        self.jobs().count_ended(targets)
    }

    /// The jobs of one submission that have ended.
    pub fn ended_of(&self, id: JobId) -> Result<Vec<Job>> {
        self.ended(&JobSelector { id, indices: None })
    }

    /// The ended records among those that [`Self::selected`] gives.
    pub fn ended(&self, selector: &JobSelector) -> Result<Vec<Job>> {
        let mut jobs = Vec::new();
        self.find_ended(selector, |job| {
            jobs.push(job.clone());
            false
        })?;
        Ok(jobs)
    }

    /// The first of [`Self::ended`] that is `wanted`. The search holds few records at a time.
    pub fn find_ended(
        &self,
        selector: &JobSelector,
        wanted: impl FnMut(&Job) -> bool,
    ) -> Result<Option<Job>> {
        self.jobs().find_ended(selector, wanted)
    }

    /// The next records that a selector names. `from` is 0 at first, and then [`Batch::next`]. An
    /// element is in one of the batches even if its record is split between two calls.
    pub fn selected(&self, selector: &JobSelector, from: u32) -> Result<Batch> {
        self.jobs().selected(selector, from)
    }

    /// A job's attempts before the one that it shows, each as a job that ended with it, in order.
    pub fn earlier_attempts(&self, job: &Job) -> Result<Vec<Job>> {
        self.jobs().earlier_attempts(job)
    }

    /// A job of the latest submission whose id is at most `id`.
    pub fn job_at_or_before(&self, id: JobId) -> Result<Option<Job>> {
        self.jobs().at_or_before(id)
    }

    /// Takes one short step of a search of the history, and returns whether more remain.
    pub fn search(&self, search: &mut Search) -> Result<bool> {
        search.step(&*self.db)
    }

    /// Everyone who has had a job end.
    pub fn owners(&self) -> Result<Vec<Owner>> {
        ends::owners(&*self.db)
    }

    /// Up to `max` jobs that ended at or after `since`, have ids over `after`, and are `wanted`. The
    /// largest ids come first.
    pub fn latest_ended(
        &self,
        after: JobId,
        since: Timestamp,
        wanted: impl Fn(&Job) -> bool,
        max: usize,
    ) -> Result<Vec<Job>> {
        self.jobs().latest_ended(after, since, wanted, max)
    }

    /// Stores what a submission of the user `uid` runs.
    pub fn put_payload(
        &mut self,
        id: JobId,
        uid: u32,
        outline: &Outline,
        environment: &Environment,
    ) -> Result<()> {
        payloads::put(&*self.db, &mut self.bases, id, uid, outline, environment)
    }

    /// What a submission runs.
    pub fn payload(&self, id: JobId) -> Result<Payload> {
        payloads::get(&*self.db, id)
    }

    /// What a submission runs, without its environment. `None` if the row is missing or damaged.
    pub fn outline(&self, id: JobId) -> Result<Option<Outline>> {
        payloads::outline(&*self.db, id)
    }

    /// The configuration in force, or `None` if none has been stored.
    pub fn config(&self) -> Result<Option<StoredConfig>> {
        self.numbered_config(self.config_serial()?)
    }

    /// The serial number of the configuration in force. Numbers start at 1, and 0 means none.
    pub fn config_serial(&self) -> Result<u64> {
        configurations::last_serial(&*self.db)
    }

    /// The configuration with this serial number, if it exists.
    pub fn numbered_config(&self, serial: u64) -> Result<Option<StoredConfig>> {
        configurations::get(&*self.db, serial)
    }

    /// The serial number, provenance and text of the last `max` configurations, the oldest first.
    pub fn config_history(&self, max: u32) -> Result<Vec<(u64, Provenance, Vec<u8>)>> {
        configurations::history(&*self.db, max)
    }

    /// Puts a configuration in force, unless it already is, and returns its serial number. Each module
    /// is stored once, under the digest that `provenance` gives it.
    pub fn put_config(&mut self, config: &StoredConfig, provenance: &Provenance) -> Result<u64> {
        configurations::put(&*self.db, config, provenance)
    }

    /// A secret, or `None` if it has not been made yet.
    pub fn secret(&self, secret: Secret) -> Result<Option<String>> {
        secrets::get(&*self.db, secret)
    }

    /// Stores a secret, in place of its previous value.
    pub fn put_secret(&mut self, secret: Secret, value: &str) -> Result<()> {
        secrets::put(&*self.db, secret, value)
    }

    /// The certificate with this fingerprint, even if it has expired.
    pub fn certificate(&self, fingerprint: &str) -> Result<Option<Certificate>> {
        certificates::get(&*self.db, fingerprint)
    }

    /// All certificates, by host and then by age.
    pub fn certificates(&self) -> Result<Vec<Certificate>> {
        certificates::all(&*self.db)
    }

    /// Stores an invitation, in place of the host's earlier invitations.
    pub fn put_invitation(&mut self, fingerprint: &str, host: &str, valid: Validity) -> Result<()> {
        certificates::put_invitation(&*self.db, fingerprint, host, valid)
    }

    /// Stores a host's certificate. When a host joins, this replaces all its certificates and invitations.
    /// A certificate that it `renews` stays valid, because the new one may never reach the host's disk.
    pub fn put_certificate(
        &mut self,
        fingerprint: &str,
        host: &str,
        valid: Validity,
        renews: Option<&str>,
    ) -> Result<()> {
        certificates::put(&*self.db, fingerprint, host, valid, renews)
    }

    /// Revokes every certificate and invitation of a host.
    pub fn revoke(&mut self, host: &str) -> Result<()> {
        certificates::revoke(&*self.db, host)
    }

    /// The reply that was given to a request, if the request has been answered.
    pub fn reply(&self, request: &str) -> Result<Option<Vec<u8>>> {
        replies::get(&*self.db, request)
    }

    /// Stores a reply. The reply is committed together with the request's effects.
    pub fn put_reply(&mut self, request: &str, at: Timestamp, reply: &[u8]) -> Result<()> {
        replies::put(&*self.db, request, at, reply)
    }

    /// Deletes the replies that were given before this time.
    pub fn forget_replies(&mut self, before: Timestamp) -> Result<()> {
        replies::delete_before(&*self.db, before)
    }

    /// Takes one short step of a purge, and returns whether more remain. Submissions for which
    /// `is_needed` holds are kept, and so are usage and the last job id.
    pub fn purge(&mut self, purge: &mut Purge, is_needed: impl Fn(JobId) -> bool) -> Result<bool> {
        self.job_writer = JobWriter::default();
        purge.step(&*self.db, &mut self.bases, is_needed)
    }

    /// Whether no cluster has ever run on this store.
    pub fn is_empty(&self) -> Result<bool> {
        Ok(self.config_serial()? == 0 && self.last_id()? == JobId(0))
    }

    /// Fills this store, which must be empty, with the contents of another. The caller commits.
    pub fn copy_from(&mut self, other: &Self) -> Result<()> {
        if !self.is_empty()? {
            return Err(Error::NotEmpty);
        }
        copy::copy_tables(&*other.db, &*self.db, FORMAT)
    }

    /// Fills this store from a backup, commits, and returns the number of jobs that it held.
    ///
    /// A job that the backup shows as pending may have run since, so it is held. A job that was running
    /// is not launched again. The next job id is over `last_id`.
    pub fn restore(&mut self, backup: &Self, last_id: JobId, now: Timestamp) -> Result<u64> {
        self.copy_from(backup)?;
        self.written_id = Some(last_id);
        let held = copy::prevent_second_runs(self, backup.saved()?.jobs, now)?;
        self.commit()?;
        Ok(held)
    }
}

impl Drop for Store {
    fn drop(&mut self) {
        if let Some(term) = &self.term {
            term.resign();
        }
    }
}
