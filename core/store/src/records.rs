//! The engine's records.

use capstan_model::{Event, Job, JobId, JobRef, Record, Saved, Timestamp};
use serde_json::to_string;

use crate::{Error, Result, Store, database::Row, format::v1, jobs::LiveJobs, values};

const DAMAGED_ACCOUNTS: &str = "that of all accounts and QOS; `csadmin restore` brings back a backup, \
    or delete the one row of the table `accounting` and run `sacctmgr load`";

pub(crate) fn element(job: JobRef) -> i64 {
    job.index.map_or(-1, i64::from)
}

impl Store {
    /// Stores a record in place of the last one of the same thing.
    pub fn put(&mut self, record: &Record) -> Result<()> {
        match record {
            Record::Job(job) => {
                self.last_id = self.last_id.max(Some(job.numbering().last()));
                let request = to_string(&v1::Request::from(&*job.request))?;
                let record = to_string(&v1::JobRecord::from(job))?;
                self.db.write(
                    "INSERT INTO jobs VALUES (?1, ?2, ?3, ?4, ?5) ON CONFLICT (id, element) \
                     DO UPDATE SET ended_ms = ?3, request = ?4, record = ?5",
                    values![job.reference.id.0, element(job.reference), job.end().map(|end| end.at.0), &*request, &*record],
                )
            }
            Record::Event(Event { job, at, what }) => self.db.write(
                "INSERT INTO events VALUES (?1, ?2, \
                 (SELECT coalesce(max(nth), 0) + 1 FROM events WHERE id = ?1 AND element = ?2), ?3, ?4)",
                values![job.id.0, element(*job), at.0, &*what.to_string()],
            ),
            Record::Usage(usage) => self.db.write(
                "INSERT INTO usage VALUES (?1, ?2, ?3, ?4, ?5) ON CONFLICT (queue, user_name, account, qos) \
                 DO UPDATE SET record = ?5",
                values![&*usage.queue, &*usage.user.name, &*usage.account, &*usage.qos, &*to_string(&v1::Usage::from(usage))?],
            ),
            Record::Accounting(all) => self.db.write(
                "INSERT INTO accounting VALUES (1, ?1) ON CONFLICT (id) DO UPDATE SET record = ?1",
                values![&*to_string(&v1::Accounting::from(&**all))?],
            ),
            Record::Hardware(host, hardware) => self.db.write(
                "INSERT INTO hardware VALUES (?1, ?2) ON CONFLICT (host) DO UPDATE SET record = ?2",
                values![&**host, &*to_string(&v1::Hardware::from(hardware))?],
            ),
            Record::Switch(switch, name, Some(comment)) => self.db.write(
                "INSERT INTO switches VALUES (?1, ?2, ?3) ON CONFLICT (switch, name) DO UPDATE SET comment = ?3",
                values![v1::switch_name(*switch), &**name, &**comment],
            ),
            Record::Switch(switch, name, None) => self.db.write(
                "DELETE FROM switches WHERE switch = ?1 AND name = ?2",
                values![v1::switch_name(*switch), &**name],
            ),
        }
    }

    /// The largest id that has been given.
    pub fn last_id(&self) -> Result<JobId> {
        let stored =
            self.read_one("SELECT last_job_id FROM cluster", &[], |row| row.count(0).map(JobId))?;
        Ok(stored.max(self.last_id).unwrap_or_default())
    }

    /// All that the engine starts from, less the jobs whose records cannot be read.
    pub fn saved(&self) -> Result<Saved> {
        self.saved_with(self.live_jobs()?.intact)
    }

    /// The same for a controller that is about to run. It first ends the jobs whose records cannot be
    /// read, so that they are listed as failed and what depends on them does not start.
    pub fn recover(&mut self, now: Timestamp) -> Result<Saved> {
        let LiveJobs { intact, damaged } = self.live_jobs()?;
        for (job, error) in damaged {
            tracing::error!("job {job} has failed, because {error}");
            self.end_damaged(job, now)?;
        }
        self.saved_with(intact)
    }

    fn saved_with(&self, jobs: Vec<Job>) -> Result<Saved> {
        let dependencies = jobs.iter().filter_map(|job| job.spec.after.as_ref());
        let key = |row: Row<'_>, nth| row.text(nth).unwrap_or("?").to_owned();
        let usage = self.read_intact(
            "SELECT record, user_name, queue FROM usage",
            &[],
            |row| format!("the usage of {} in queue {}", key(row, 1), key(row, 2)),
            |row| Ok(row.json::<v1::Usage>(0)?.into()),
        )?;
        let hardware = self.read_intact(
            "SELECT host, record FROM hardware",
            &[],
            |row| format!("the hardware of host {}", key(row, 0)),
            |row| Ok((row.text(0)?.into(), row.json::<v1::Hardware<'_>>(1)?.into())),
        )?;
        let switches = self.read_intact(
            "SELECT switch, name, comment FROM switches",
            &[],
            |row| format!("the closing of {}", key(row, 1)),
            |row| Ok(((v1::switch_named(row.text(0)?)?, row.text(1)?.into()), row.text(2)?.into())),
        )?;
        // To go on without the accounts would lift every limit, so their loss stops the start.
        let accounting = self.read_one("SELECT record FROM accounting", &[], |row| {
            row.json::<v1::Accounting<'_>>(0)
                .map(Into::into)
                .map_err(|_| Error::Damaged(DAMAGED_ACCOUNTS.into()))
        })?;
        let mut history = self.history(dependencies.flat_map(|after| after.targets()).copied())?;
        self.fail_lost_elements(&mut history, &jobs)?;
        Ok(Saved {
            last_id: self.last_id()?,
            history,
            jobs,
            accounting,
            usage,
            hardware,
            switches: switches.into_iter().collect(),
        })
    }

    /// The time and the text of each of a job's events, in the order in which they were recorded.
    pub fn events(&self, job: JobRef) -> Result<Vec<(Timestamp, String)>> {
        let event = |row: Row<'_>| Ok((Timestamp(row.count(0)?), row.text(1)?.into()));
        let sql = "SELECT at_ms, text FROM events WHERE id = ?1 AND element = ?2 ORDER BY nth";
        let name = |_: Row<'_>| format!("an event of job {job}");
        self.read_intact(sql, values![job.id.0, element(job)], name, event)
    }
}
