//! Writes the engine's records, and loads the state that an engine starts from.

use std::collections::BTreeMap;

use capstan_model::{
    Event, Hardware, Job, JobId, JobRef, Name, Record, Saved, Switch, Timestamp, Usage,
    accounting::Accounting,
};

use crate::{
    Error, Result,
    database::{Database, Row},
    format::v2,
    jobs::{JobWriter, Jobs, element},
    values,
};

const DAMAGED_ACCOUNTS: &str = "that of all accounts and QOS; `csadmin restore` brings back a backup, \
    or delete the one row of the table `accounting` and run `sacctmgr load`";

pub(crate) fn put(db: &dyn Database, jobs: &mut JobWriter, record: &Record) -> Result<()> {
    match record {
        Record::Job(job) => jobs.put(db, job),
        Record::Attempt(job) => jobs.put_attempt(db, job),
        Record::Event(Event { job, at, what }) => {
            let sql = "INSERT INTO events VALUES (?1, ?2, \
                (SELECT coalesce(max(nth), 0) + 1 FROM events WHERE id = ?1 AND element = ?2), ?3, ?4)";
            db.write(sql, values![job.id.0, element(*job), at.0, &*what.to_string()])
        }
        Record::Usage(usage) => {
            let sql = "INSERT INTO usage VALUES (?1, ?2, ?3, ?4, ?5) \
                ON CONFLICT (queue, user_name, account, qos) DO UPDATE SET record = ?5";
            let json = serde_json::to_string(&v2::Usage::from(usage))?;
            let Usage { queue, user, account, qos, .. } = usage;
            db.write(sql, values![&**queue, &*user.name, &**account, &**qos, &*json])
        }
        Record::Accounting(accounting) => {
            let sql = "INSERT INTO accounting VALUES (1, ?1) \
                ON CONFLICT (id) DO UPDATE SET record = ?1";
            let json = serde_json::to_string(&v2::Accounting::from(&**accounting))?;
            db.write(sql, values![&*json])
        }
        Record::Hardware(host, hardware) => {
            let sql = "INSERT INTO hardware VALUES (?1, ?2) \
                ON CONFLICT (host) DO UPDATE SET record = ?2";
            let json = serde_json::to_string(&v2::Hardware::from(hardware))?;
            db.write(sql, values![&**host, &*json])
        }
        Record::Switch(switch, name, Some(comment)) => {
            let sql = "INSERT INTO switches VALUES (?1, ?2, ?3) \
                ON CONFLICT (switch, name) DO UPDATE SET comment = ?3";
            db.write(sql, values![v2::switch_name(*switch), &**name, &**comment])
        }
        Record::Switch(switch, name, None) => {
            let sql = "DELETE FROM switches WHERE switch = ?1 AND name = ?2";
            db.write(sql, values![v2::switch_name(*switch), &**name])
        }
    }
}

/// The largest job id that the table `cluster` knows of.
pub(crate) fn last_id(db: &dyn Database) -> Result<Option<JobId>> {
    db.read_one("SELECT last_job_id FROM cluster", &[], |row| row.count(0).map(JobId))
}

pub(crate) fn raise_last_id(db: &dyn Database, id: JobId) -> Result<()> {
    db.write("UPDATE cluster SET last_job_id = ?1 WHERE last_job_id < ?1", values![id.0])
}

/// Loads all that the engine needs beside its live `jobs`.
pub(crate) fn load(
    db: &dyn Database,
    stored: &Jobs<'_>,
    jobs: Vec<Job>,
    last_id: JobId,
) -> Result<Saved> {
    let usage = usage(db)?;
    let hardware = hardware(db)?;
    let switches = switches(db)?;
    let accounting = accounting(db)?;
    let targets = jobs.iter().flat_map(Job::dependency_targets);
    let mut history = stored.count_ended(targets)?;
    stored.fail_lost_elements(&mut history, &jobs)?;
    Ok(Saved { last_id, jobs, history, accounting, usage, hardware, switches })
}

/// A column that helps to name a damaged row in the log.
fn label(row: Row<'_>, column: usize) -> &str {
    row.text(column).unwrap_or("?")
}

fn usage(db: &dyn Database) -> Result<Vec<Usage>> {
    db.read_intact(
        "SELECT record, user_name, queue FROM usage",
        &[],
        |row| format!("the usage of {} in queue {}", label(row, 1), label(row, 2)),
        |row| Ok(row.json::<v2::Usage>(0)?.into()),
    )
}

fn hardware(db: &dyn Database) -> Result<Vec<(Name, Hardware)>> {
    db.read_intact(
        "SELECT host, record FROM hardware",
        &[],
        |row| format!("the hardware of host {}", label(row, 0)),
        |row| Ok((row.text(0)?.into(), row.json::<v2::Hardware<'_>>(1)?.into())),
    )
}

fn switches(db: &dyn Database) -> Result<BTreeMap<(Switch, Name), String>> {
    let switches = db.read_intact(
        "SELECT switch, name, comment FROM switches",
        &[],
        |row| format!("the closing of {}", label(row, 1)),
        |row| {
            let key = (v2::switch_named(row.text(0)?)?, Name::from(row.text(1)?));
            Ok((key, row.text(2)?.to_owned()))
        },
    )?;
    Ok(switches.into_iter().collect())
}

/// A damaged record is an error here, because going on without the accounts would lift every limit.
fn accounting(db: &dyn Database) -> Result<Option<Accounting>> {
    db.read_one("SELECT record FROM accounting", &[], |row| {
        match row.json::<v2::Accounting<'_>>(0) {
            Ok(record) => Ok(record.into()),
            Err(_) => Err(Error::Damaged(DAMAGED_ACCOUNTS.into())),
        }
    })
}

pub(crate) fn events(db: &dyn Database, job: JobRef) -> Result<Vec<(Timestamp, String)>> {
    db.read_intact(
        "SELECT at_ms, text FROM events WHERE id = ?1 AND element = ?2 ORDER BY nth",
        values![job.id.0, element(job)],
        |_| format!("an event of job {job}"),
        |row| Ok((Timestamp(row.count(0)?), row.text(1)?.into())),
    )
}
