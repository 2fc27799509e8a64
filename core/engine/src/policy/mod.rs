//! The four kinds of policy: the traits that a sandbox implements, and the tables that policies are given.
//!
//! This folder knows nothing of the cluster. `scheduler/policy_input.rs` reads the values to fill a table.

mod instances;
mod table;
mod vocabulary;

use std::sync::Arc;

use capstan_model::{PolicyKind, Timestamp};

pub(crate) use instances::{Instance, Policies};
pub(crate) use table::{FactValue, Value};
pub use table::{Symbols, Table};
pub use vocabulary::{
    Capacity, Fact, HostColumn, JobColumn, Needs, PriorityColumn, ShareColumn, VictimColumn,
};

/// The most sort keys that a host-order policy may give.
pub const MAX_HOST_KEYS: usize = 4;

/// One of the contract's four interfaces.
pub trait Kind: Sized + Send + 'static {
    /// Which of the four this is.
    const KIND: PolicyKind;
    /// The columns that the interface offers.
    type Column: Clone + Send + Sync;
    /// What a policy of this kind answers.
    type Answer;

    /// The column of this name.
    fn column(name: &str) -> Option<Self::Column>;

    /// Whether the interface offers this column of the pending job as a fact.
    fn describes_job(_column: &JobColumn) -> bool {
        false
    }

    /// Says what is wrong with an answer about this many rows, if anything is.
    fn check(answer: &Self::Answer, rows: usize) -> Result<(), String>;
}

/// A configured policy. An implementation deals with its own faults: any answer that it returns has
/// passed [`Kind::check`], and where it returns none, the engine falls back on a default.
pub trait Policy<K: Kind>: Send {
    /// The columns and facts that the policy reads.
    fn needs(&self) -> Arc<Needs<K>>;
    /// A text that is equal for two policies that have the same module and params.
    fn identity(&self) -> &str;
    /// The most rows to give the policy in one call, where the rows can be divided among calls.
    fn rows_per_call(&self) -> usize;
    /// Asks for a decision.
    fn decide(&mut self, table: &Table, now: Timestamp) -> Option<K::Answer>;
    /// Asks what makes up one row's part of a decision.
    fn explain(&mut self, table: &Table, row: usize, now: Timestamp) -> Option<Vec<Term>>;
    /// Starts another instance of the policy, which has seen no symbols.
    fn fork(&self) -> Box<dyn Policy<K>>;
}

/// One named part of an explanation.
pub type Term = (String, f64);

/// A queue's four policies.
pub struct PolicySet {
    /// Orders the queue's pending jobs.
    pub priority: Box<dyn Policy<Priority>>,
    /// Gives the queue's users their fair-share factors.
    pub fair_share: Box<dyn Policy<FairShare>>,
    /// Chooses the victims of the queue's jobs.
    pub preemption: Box<dyn Policy<Preemption>>,
    /// Orders hosts for the queue's jobs.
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
    /// Lists of sort keys, each with one key for every row.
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
        for keys in &ranking.keys {
            check_numbers("key", keys, rows)?;
        }
        check_rows("veto", &ranking.vetoed, rows)
    }
}

/// Checks that there is one number for each row, and that none is NaN.
fn check_numbers(what: &str, numbers: &[f64], rows: usize) -> Result<(), String> {
    if numbers.len() != rows {
        return Err(format!("its answer has the wrong length: {} for {rows} rows", numbers.len()));
    }
    match numbers.iter().position(|number| number.is_nan()) {
        Some(row) => Err(format!("its {what} for row {row} is NaN")),
        None => Ok(()),
    }
}

/// Checks that each chosen row was offered, and is chosen once.
fn check_rows(what: &str, chosen: &[u32], rows: usize) -> Result<(), String> {
    let mut seen = vec![false; rows];
    for &row in chosen {
        let Some(is_seen) = seen.get_mut(row as usize) else {
            return Err(format!("its {what}, row {row}, was not among the {rows} offered"));
        };
        if *is_seen {
            return Err(format!("it named row {row} as a {what} twice"));
        }
        *is_seen = true;
    }
    Ok(())
}

/// A whole number that sorts as `number` does, the smallest first. `number` is not NaN.
pub(crate) fn sort_key(number: f64) -> u64 {
    // Adding zero turns -0 into 0. A negative float's bits then sort in reverse, so they are flipped,
    // and any other float is lifted above all the negative ones.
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
