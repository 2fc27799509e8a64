//! Copies whole stores, for a backup, a restore or a move to PostgreSQL.

use std::{fs, path::Path};

use capstan_model::{Event, Job, JobEvent, Phase, Record, Timestamp};

use crate::{
    Error, Result, Store,
    database::{Database, Sqlite},
};

/// The tables to copy, each after the tables that it refers to. The lease and the candidates'
/// addresses belong to the running controllers, and are left out.
const TABLES: &str = "cluster secrets jobs events environments payloads usage accounting hardware switches \
    configurations modules configuration_modules certificates replies";

pub(crate) fn copy_tables(from: &dyn Database, to: &dyn Database) -> Result<()> {
    // Even a store that has never had a cluster may have rows in these two tables.
    to.write("DELETE FROM cluster", &[])?;
    to.write("DELETE FROM secrets", &[])?;
    for table in TABLES.split_whitespace() {
        let mut insert = None;
        from.read(&format!("SELECT * FROM {table}"), &[], &mut |row| {
            let insert = insert.get_or_insert_with(|| insert_statement(table, row.0.len()));
            to.write(insert, row.0)
        })?;
    }
    Ok(())
}

fn insert_statement(table: &str, columns: usize) -> String {
    let parameters: Vec<_> = (1..=columns).map(|column| format!("?{column}")).collect();
    format!("INSERT INTO {table} VALUES ({})", parameters.join(", "))
}

pub(crate) fn back_up(store: &Store, path: &Path) -> Result<()> {
    let partial = path.with_added_extension(format!("partial-{}", std::process::id()));
    let result = write_and_rename(store, &partial, path);
    if result.is_err() {
        _ = fs::remove_file(&partial);
    }
    result
}

fn write_and_rename(store: &Store, partial: &Path, path: &Path) -> Result<()> {
    let mut copy = Store::on(Sqlite::open(partial, false)?);
    copy.copy_from(store)?;
    copy.commit()?;
    let folder = match path.parent() {
        Some(folder) if !folder.as_os_str().is_empty() => folder,
        _ => Path::new("."),
    };
    let failed = |error| Error::File(path.into(), error);
    fs::rename(partial, path).map_err(failed)?;
    fs::File::open(folder).and_then(|folder| folder.sync_all()).map_err(failed)
}

/// Rewrites the live jobs of a restored backup, so that none of them runs a second time without a
/// person's decision. Returns the number of jobs that were held.
pub(crate) fn prevent_second_runs(
    store: &mut Store,
    jobs: Vec<Job>,
    now: Timestamp,
) -> Result<u64> {
    let mut held = 0;
    for mut job in jobs {
        match &mut job.phase {
            Phase::Pending => {
                job.phase = Phase::Held;
                held += job.count();
                let what = JobEvent::HeldAfterRestore;
                store.put(&Record::Event(Event { job: job.reference, at: now, what }))?;
            }
            Phase::Running(run) => {
                // Only a run with a lease is rerun when its host is lost, and a launch is repeated
                // only to the supervisor that it was first sent to.
                run.limits.lease = None;
                for allocation in &mut run.allocations {
                    allocation.supervisor = 0;
                }
            }
            Phase::Held | Phase::Ended(_) => continue,
        }
        store.put(&Record::Job(job))?;
    }
    Ok(held)
}
