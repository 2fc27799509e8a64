//! Brings a store from an earlier format to the current one.
//!
//! A database runs all of a migration in one transaction, so an interrupted migration leaves the
//! store as it was. A released script never changes.

use crate::{
    Error, Result,
    database::Database,
    jobs::{JobCache, JobWriter, Jobs},
};

/// The script at index N takes the schema from format N to N + 1.
const SCRIPTS: [&str; 2] = [include_str!("migrations/1.sql"), include_str!("migrations/2.sql")];

/// The format that this release writes.
pub(crate) const FORMAT: usize = SCRIPTS.len();

/// Refuses the format of a later release.
pub(crate) fn check(format: usize) -> Result<usize> {
    if format > FORMAT { Err(Error::TooNew(format)) } else { Ok(format) }
}

/// Takes a store from one format to a later one, in the open transaction. `run` runs a script that
/// is in SQLite's dialect.
pub(crate) fn migrate(
    db: &dyn Database,
    from: usize,
    to: usize,
    run: impl Fn(&str) -> Result<()>,
) -> Result<()> {
    if from > 0 {
        tracing::info!("converting the store from format {from} to format {to}");
    }
    for script in &SCRIPTS[from..to] {
        run(script)?;
    }
    if from == 1 {
        convert_jobs_of_format_1(db)?;
    }
    Ok(())
}

/// Moves what arrays share out of their elements' rows, and indexes the jobs that have ended. A record
/// of format 1 is a record of format 2 that shares nothing, so the usual reader serves.
fn convert_jobs_of_format_1(db: &dyn Database) -> Result<()> {
    let cache = JobCache::default();
    let mut writer = JobWriter::default();
    Jobs::new(db, &cache).for_each_row(|job| {
        if job.reference.index.is_some() && !job.is_damaged() {
            writer.put(db, &job)
        } else {
            writer.index_end(db, &job)
        }
    })
}
