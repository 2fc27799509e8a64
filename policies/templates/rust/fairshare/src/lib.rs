//! This crate is a fair-share policy for Capstan.

use capstan_policy::{Column, FairShare, Result, Setup, Table};

/// A node's factor is its parent's, times its shares / (1 + its decayed slot-hours).
struct SharesOverUsage {
    columns: [Column; 4],
}

impl FairShare for SharesOverUsage {
    fn configure(setup: &mut Setup) -> Result<Self> {
        Ok(Self {
            columns: ["parent", "inherits", "shares", "usage"].map(|name| setup.column(name)),
        })
    }

    /// The user with the largest factor has the next turn. Parents come before children.
    fn factors(&self, tree: &Table) -> Result<Vec<f64>> {
        let mut factors = Vec::new();
        for node in tree.rows() {
            let [parent, inherits, shares, usage] = self.columns.map(|column| node[column]);
            let own = if inherits == 1.0 { 1.0 } else { shares / (1.0 + usage / 3600.0) };
            factors.push(if parent < 0.0 { 1.0 } else { factors[parent as usize] * own });
        }
        Ok(factors)
    }
}

capstan_policy::export_fair_share!(SharesOverUsage);

#[test]
fn usage_lowers_a_factor() -> Result<()> {
    let trial = capstan_policy::testing::Trial::new(SharesOverUsage::configure, &[])?;
    let tree = trial.table(&[
        ("parent", &[-1.0, 0.0, 0.0]),
        ("inherits", &[0.0; 3]),
        ("shares", &[1.0, 4.0, 4.0]),
        ("usage", &[3600.0, 3600.0, 0.0]),
    ]);
    assert_eq!(trial.policy.factors(&tree)?, [1.0, 2.0, 4.0]);
    Ok(())
}
