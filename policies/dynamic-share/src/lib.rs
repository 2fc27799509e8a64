//! Computes a user's fair-share factor as shares / (1 + running slots + decayed slot-hours).
//!
//! Beneath a group or account, the result is multiplied by the parent's factor. A node that inherits its
//! shares gets the parent's factor unchanged, so the members of a joint share rise and fall together.

use capstan_policy::{Column, FairShare, Result, Row, Setup, Table, Term};

/// The `dynamic-share` policy. The params `running_weight` and `usage_weight`, both 1, weigh running slots and past usage.
pub struct DynamicShare {
    parent: Column,
    shares: Column,
    inherits: Column,
    usage: Column,
    running: Column,
    running_weight: f64,
    usage_weight: f64,
}

impl DynamicShare {
    fn slot_hours(&self, node: Row<'_>) -> f64 {
        node[self.usage] / 3600.0
    }

    fn own_factor(&self, node: Row<'_>) -> f64 {
        if node.is(self.inherits) {
            return 1.0;
        }
        let running = self.running_weight * node[self.running];
        node[self.shares] / (1.0 + running + self.usage_weight * self.slot_hours(node))
    }
}

fn weight(setup: &mut Setup, key: &str) -> Result<f64> {
    match setup.param::<f64>(key)?.unwrap_or(1.0) {
        weight if weight.is_finite() && weight >= 0.0 => Ok(weight),
        _ => Err(format!("param `{key}` must be a number of 0 or more")),
    }
}

impl FairShare for DynamicShare {
    fn configure(setup: &mut Setup) -> Result<Self> {
        Ok(Self {
            parent: setup.column("parent"),
            shares: setup.column("shares"),
            inherits: setup.column("inherits"),
            usage: setup.column("usage"),
            running: setup.column("running-slots"),
            running_weight: weight(setup, "running_weight")?,
            usage_weight: weight(setup, "usage_weight")?,
        })
    }

    fn factors(&self, tree: &Table) -> Result<Vec<f64>> {
        let mut factors = Vec::with_capacity(tree.rows().len());
        for node in tree.rows() {
            let parent = node[self.parent];
            let is_root = parent < 0.0;
            factors.push(if is_root {
                1.0
            } else {
                factors[parent as usize] * self.own_factor(node)
            });
        }
        Ok(factors)
    }

    fn explain(&self, node: Row<'_>) -> Vec<Term> {
        vec![
            Term::new("shares", node[self.shares]),
            Term::new("running slots", node[self.running]),
            Term::new("slot-hours", self.slot_hours(node)),
        ]
    }
}

capstan_policy::export_fair_share!(DynamicShare);

#[cfg(test)]
mod tests {
    use capstan_policy::testing::Trial;

    use super::*;

    /// Returns the factors of the root, an idle user, a busy user, a group, and a member who inherits the group's shares.
    fn factors(params: &[(&str, &str)]) -> Result<Vec<f64>> {
        let trial = Trial::new(DynamicShare::configure, params)?;
        trial.policy.factors(&trial.table(&[
            ("parent", &[-1.0, 0.0, 0.0, 0.0, 3.0]),
            ("shares", &[1.0, 1.0, 8.0, 3.0, 0.0]),
            ("inherits", &[0.0, 0.0, 0.0, 0.0, 1.0]),
            ("usage", &[7200.0, 0.0, 7200.0, 0.0, 0.0]),
            ("running-slots", &[2.0, 0.0, 1.0, 1.0, 0.0]),
        ]))
    }

    #[test]
    fn shares_are_divided_by_present_and_past_use() {
        assert_eq!(factors(&[]).unwrap(), [1.0, 1.0, 2.0, 1.5, 1.5]);
        assert_eq!(factors(&[("usage_weight", "0")]).unwrap()[2], 4.0);
        assert!(factors(&[("usage_weight", "-1")]).is_err());
    }
}
