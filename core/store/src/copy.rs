//! Whole stores: backups, their restoring, and the move to PostgreSQL.

use std::{fs, path::Path};

use capstan_model::{Event, JobEvent, JobId, Phase, Record, Timestamp};

use crate::{
    Error, Result, Store, Url,
    database::{Postgres, Sqlite},
};

/// Each comes after those that it refers to. Who is in charge, and where, is no part of a copy.
const TABLES: &str = "cluster secrets jobs events environments payloads usage accounting hardware switches \
    configurations modules configuration_modules certificates replies";

impl Store {
    /// A SQLite file as it is at this moment, for reading. A controller may be running on it.
    pub fn snapshot_of_file(path: &Path) -> Result<Self> {
        Sqlite::snapshot(path).map(Self::on)
    }

    /// The same for a PostgreSQL database.
    pub fn snapshot_of_database(url: &Url) -> Result<Self> {
        Postgres::snapshot(url).map(Self::on)
    }

    /// Whether no cluster has ever run on it.
    pub fn is_empty(&self) -> Result<bool> {
        Ok(self.config_serial()? == 0 && self.last_id()? == JobId(0))
    }

    /// Fills this store, which must be empty, with all of another. The caller commits.
    pub fn copy_from(&mut self, other: &Self) -> Result<()> {
        if !self.is_empty()? {
            return Err(Error::NotEmpty);
        }
        self.db.write("DELETE FROM cluster", &[])?;
        self.db.write("DELETE FROM secrets", &[])?;
        for table in TABLES.split_whitespace() {
            let mut insert = None;
            other.db.read(&format!("SELECT * FROM {table}"), &[], &mut |row| {
                let insert = insert.get_or_insert_with(|| {
                    let marks: Vec<_> = (1..=row.0.len()).map(|nth| format!("?{nth}")).collect();
                    format!("INSERT INTO {table} VALUES ({})", marks.join(", "))
                });
                self.db.write(insert, row.0)
            })?;
        }
        Ok(())
    }

    /// Writes all of it to a new SQLite file that only its owner can read, whole or not at all.
    pub fn back_up(&self, path: &Path) -> Result<()> {
        let partial = path.with_added_extension(format!("partial-{}", std::process::id()));
        let write = || {
            let mut copy = Self::on(Sqlite::open(&partial, false)?);
            copy.copy_from(self).and_then(|()| copy.commit())?;
            let folder = path
                .parent()
                .filter(|folder| !folder.as_os_str().is_empty())
                .unwrap_or(".".as_ref());
            let placed =
                fs::rename(&partial, path).and_then(|()| fs::File::open(folder)?.sync_all());
            placed.map_err(|error| Error::File(path.into(), error))
        };
        write().inspect_err(|_| _ = fs::remove_file(&partial))
    }

    /// Fills this store from a backup. Whatever that shows as waiting may have run since, so it is held;
    /// nothing that ran is launched again; and the next id is over `last_id`. Gives the number of jobs that it held.
    pub fn restore(&mut self, backup: &Self, last_id: JobId, now: Timestamp) -> Result<u64> {
        self.copy_from(backup)?;
        self.last_id = Some(last_id);
        let mut held = 0;
        for mut job in backup.saved()?.jobs {
            match &mut job.phase {
                Phase::Waiting => {
                    (job.phase, held) = (Phase::Held, held + job.count());
                    let what = JobEvent::HeldAfterRestore;
                    self.put(&Record::Event(Event { job: job.reference, at: now, what }))?;
                }
                Phase::Running(run) => {
                    run.limits.lease = None;
                    run.seats.iter_mut().for_each(|seat| seat.supervisor = 0);
                }
                Phase::Held | Phase::Ended(_) => continue,
            }
            self.put(&Record::Job(job))?;
        }
        self.commit().map(|()| held)
    }
}
