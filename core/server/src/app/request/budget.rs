//! Bounds how much work one request may expand to.
//!
//! A range, a pattern or a selector is a few bytes that name many things, and a request may have
//! thousands of them. Each is counted here as it is expanded, and whatever comes after a limit has been
//! reached is refused.

use crate::error::{OperationError, Result};

/// A kind of thing that a request's text can expand to.
#[derive(Clone, Copy)]
pub(in crate::app) enum Item {
    /// Jobs that names in dependencies find, and that a listing's selectors find a second time.
    Jobs,
    /// Host names that are visited while lists of hosts are resolved.
    Hosts,
    /// Array indices in ranges that have steps.
    Indices,
    /// Comparisons of a job or a name with a selector or a pattern.
    Comparisons,
    /// Bytes that a request gives once, and that are copied for each of many jobs.
    SharedBytes,
}

/// The limit on each [`Item`], in the same order, and the item's name in a refusal.
const LIMITS: [(u64, &str); 5] = [
    (250_000, "jobs by name or by repeated selectors"),
    (5_000_000, "hosts"),
    (5_000_000, "array indices in ranges with steps"),
    (200_000_000, "comparisons of jobs"),
    (2_000_000_000, "bytes that its jobs share"),
];

/// A sort, or the reading of a record, costs about this many plain comparisons for each job.
pub(in crate::app) const SLOW_COMPARISON: usize = 100;

/// How much of each item one request has used so far.
#[derive(Default)]
pub(in crate::app) struct Budget([u64; LIMITS.len()]);

impl Budget {
    /// Counts `count` more of an item. Past the limit this fails, and so does every later call for the
    /// same item. A count of 0 therefore checks the limit before slow work is begun.
    pub(in crate::app) fn spend(&mut self, item: Item, count: usize) -> Result<()> {
        let (limit, what) = LIMITS[item as usize];
        let spent = &mut self.0[item as usize];
        *spent = spent.saturating_add(count as u64);
        if *spent > limit {
            return Err(OperationError::invalid(format!(
                "the request stands for more than {limit} {what}; name fewer, or split it"
            )));
        }
        Ok(())
    }
}
