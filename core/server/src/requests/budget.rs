//! Bounds on what one request may stand for.
//!
//! A range, a pattern or a selector is a few bytes that name many things, and a request may have
//! thousands of them. Each is counted here as it is expanded, and the rest are refused.

use tonic::Status;

use super::invalid;

/// What a request's text stands for.
#[derive(Clone, Copy)]
pub(super) enum Item {
    /// Jobs that names in dependencies find, and that a listing's selectors find a second time.
    Jobs,
    /// Names that lists of hosts go through.
    Hosts,
    /// Array indices in ranges that have steps.
    Indices,
    /// Looks at a job or a name, to see whether it is meant.
    Comparisons,
    /// Bytes that are given once, for many jobs.
    SharedBytes,
}

const LIMITS: [(u64, &str); 5] = [
    (250_000, "jobs by name or by repeated selectors"),
    (5_000_000, "hosts"),
    (5_000_000, "array indices in ranges with steps"),
    (200_000_000, "comparisons of jobs"),
    (2_000_000_000, "bytes that its jobs share"),
];

/// A sort, or the reading of a record, costs about this many plain comparisons for each job.
pub(super) const SLOW_COMPARISON: usize = 100;

/// What one request has stood for so far.
#[derive(Default)]
pub(super) struct Budget([u64; LIMITS.len()]);

impl Budget {
    /// Counts so many more. Past a limit it fails, and so does every later call for that kind.
    pub(super) fn spend(&mut self, item: Item, count: usize) -> Result<(), Status> {
        let (spent, (most, what)) = (&mut self.0[item as usize], LIMITS[item as usize]);
        *spent = spent.saturating_add(count as u64);
        if *spent > most {
            return Err(invalid(format!(
                "the request stands for more than {most} {what}; name fewer, or split it"
            )));
        }
        Ok(())
    }
}
