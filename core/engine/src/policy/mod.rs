//! The way to the four policies: the traits that a sandbox implements, and the tables they are given.

mod facts;
mod table;
mod vocabulary;

use std::sync::Arc;

use capstan_model::{PolicyKind, Timestamp};

pub(crate) use facts::{JobRow, job_value};
pub(crate) use table::{Decider, FactValue, Value};
pub use table::{Symbols, Table};
pub use vocabulary::{
    Capacity, Fact, HostColumn, JobColumn, Needs, PriorityColumn, ShareColumn, VictimColumn,
};

/// The most sort keys that a host-order policy may give.
pub const MAX_HOST_KEYS: usize = 4;

/// One of the contract's four interfaces.
pub trait Kind: Sized + Send + 'static {
    /// Which one.
    const KIND: PolicyKind;
    /// The columns that it offers.
    type Column: Clone + Send + Sync;
    /// What it decides.
    type Answer;

    /// The column of this name.
    fn column(name: &str) -> Option<Self::Column>;

    /// Whether it offers this column of the waiting job as a fact.
    fn describes_job(_column: &JobColumn) -> bool {
        false
    }

    /// Says what is wrong with an answer about this many rows, if anything is.
    fn check(answer: &Self::Answer, rows: usize) -> Result<(), String>;
}

/// A configured policy. It contains its own faults: an answer that it gives has passed
/// [`Kind::check`], and the engine falls back where it gives none.
pub trait Policy<K: Kind>: Send {
    /// What it reads.
    fn needs(&self) -> Arc<Needs<K>>;
    /// Equal for two policies that have the same module and params.
    fn identity(&self) -> &str;
    /// The most rows that it should be given at once, where rows can be divided.
    fn rows_per_call(&self) -> usize;
    /// Asks for a decision.
    fn decide(&mut self, table: &Table, now: Timestamp) -> Option<K::Answer>;
    /// Asks what makes up one row's part of a decision.
    fn explain(&mut self, table: &Table, row: usize, now: Timestamp) -> Option<Vec<Term>>;
    /// Another instance, which has seen no symbols.
    fn fork(&self) -> Box<dyn Policy<K>>;
}

/// One named part of an explanation.
pub type Term = (String, f64);

/// A queue's four policies.
pub struct Policies {
    /// Orders its waiting jobs.
    pub priority: Box<dyn Policy<Priority>>,
    /// Gives its users their factors.
    pub fair_share: Box<dyn Policy<FairShare>>,
    /// Chooses the victims of its jobs.
    pub preemption: Box<dyn Policy<Preemption>>,
    /// Orders hosts for its jobs.
    pub host_order: Box<dyn Policy<HostOrder>>,
}

/// The `priority` interface.
pub struct Priority;

impl Kind for Priority {
    const KIND: PolicyKind = PolicyKind::Priority;
    type Column = PriorityColumn;
    type Answer = Vec<f64>;

    fn column(name: &str) -> Option<PriorityColumn> {
        PriorityColumn::named(name)
    }

    fn check(scores: &Vec<f64>, rows: usize) -> Result<(), String> {
        check_numbers("score", scores, rows)
    }
}

/// The `fair-share` interface.
pub struct FairShare;

impl Kind for FairShare {
    const KIND: PolicyKind = PolicyKind::FairShare;
    type Column = ShareColumn;
    type Answer = Vec<f64>;

    fn column(name: &str) -> Option<ShareColumn> {
        ShareColumn::named(name)
    }

    fn check(factors: &Vec<f64>, rows: usize) -> Result<(), String> {
        check_numbers("factor", factors, rows)
    }
}

/// The `preemption` interface.
pub struct Preemption;

impl Kind for Preemption {
    const KIND: PolicyKind = PolicyKind::Preemption;
    type Column = VictimColumn;
    type Answer = Vec<u32>;

    fn column(name: &str) -> Option<VictimColumn> {
        VictimColumn::named(name)
    }

    fn describes_job(_: &JobColumn) -> bool {
        true
    }

    fn check(victims: &Vec<u32>, rows: usize) -> Result<(), String> {
        check_rows("victim", victims, rows)
    }
}

/// The `host-order` interface.
pub struct HostOrder;

/// A host-order policy's answer.
#[derive(Debug, Clone, PartialEq)]
pub struct Ranking {
    /// Lists of sort keys, each with one for every row.
    pub keys: Vec<Vec<f64>>,
    /// Rows that the job must not run on.
    pub vetoed: Vec<u32>,
}

impl Kind for HostOrder {
    const KIND: PolicyKind = PolicyKind::HostOrder;
    type Column = HostColumn;
    type Answer = Ranking;

    fn column(name: &str) -> Option<HostColumn> {
        HostColumn::named(name)
    }

    fn describes_job(column: &JobColumn) -> bool {
        use JobColumn::*;
        matches!(column, Asked(_) | RunLimit | User | Queue | Project)
    }

    fn check(ranking: &Ranking, rows: usize) -> Result<(), String> {
        if ranking.keys.len() > MAX_HOST_KEYS {
            let lists = ranking.keys.len();
            return Err(format!("it gave {lists} lists of keys, and the most is {MAX_HOST_KEYS}"));
        }
        ranking.keys.iter().try_for_each(|keys| check_numbers("key", keys, rows))?;
        check_rows("veto", &ranking.vetoed, rows)
    }
}

fn check_numbers(what: &str, numbers: &[f64], rows: usize) -> Result<(), String> {
    if numbers.len() != rows {
        return Err(format!("its answer has the wrong length: {} for {rows} rows", numbers.len()));
    }
    match numbers.iter().position(|number| number.is_nan()) {
        Some(row) => Err(format!("its {what} for row {row} is NaN")),
        None => Ok(()),
    }
}

fn check_rows(what: &str, chosen: &[u32], rows: usize) -> Result<(), String> {
    let mut seen = vec![false; rows];
    chosen.iter().try_for_each(|&row| {
        match seen.get_mut(row as usize).map(|seen| std::mem::replace(seen, true)) {
            None => Err(format!("its {what}, row {row}, was not among the {rows} offered")),
            Some(true) => Err(format!("it named row {row} as a {what} twice")),
            Some(false) => Ok(()),
        }
    })
}

/// A whole number that sorts as `number` does, the smallest first. `number` is not NaN.
pub(crate) fn sort_key(number: f64) -> u64 {
    // Adding zero turns -0 into 0.
    let bits = (number + 0.0).to_bits();
    if bits >> 63 == 1 { !bits } else { bits | 1 << 63 }
}

#[test]
fn sort_keys_keep_the_order_of_their_numbers() {
    let numbers = [f64::NEG_INFINITY, -2.5, -1e-300, 0.0, 1e-300, 7.0, f64::INFINITY];
    assert!(numbers.map(sort_key).is_sorted_by(|a, b| a < b));
    assert_eq!(sort_key(-0.0), sort_key(0.0));
    assert!(sort_key(f64::INFINITY) < u64::MAX, "the largest key is kept for unscored jobs");
}
