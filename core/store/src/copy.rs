//! Copies whole stores, for a backup, a restore or a move to PostgreSQL.

use capstan_model::{Event, Job, JobEvent, Phase, Record, Timestamp};

use crate::{Result, Store, database::Database};

/// The tables that each format added, each after the tables that it refers to. The lease and the
/// candidates' addresses belong to the running controllers, and are left out.
const TABLES: [&str; 2] = [
    "cluster secrets jobs events environments payloads usage accounting hardware switches \
     configurations modules configuration_modules certificates replies",
    "shared attempts ends owners",
];

/// Copies one store into another that is empty. Both have this format.
pub(crate) fn copy_tables(from: &dyn Database, to: &dyn Database, format: usize) -> Result<()> {
    // Even a store that has never had a cluster may have rows in these two tables.
    to.write("DELETE FROM cluster", &[])?;
    to.write("DELETE FROM secrets", &[])?;
    for table in TABLES[..format].iter().flat_map(|tables| tables.split_whitespace()) {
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
