//! Runs a policy natively, for its unit tests.

use crate::{Result, Setup, Table, bindings::types, host};

/// A configured policy, with the columns and facts that it asked for.
pub struct Trial<P> {
    /// The policy under test.
    pub policy: P,
    needs: types::Needs,
}

impl<P> Trial<P> {
    /// Configures a policy as Capstan would: `Trial::new(Mine::configure, &[("weight", "2")])`.
    pub fn new(configure: fn(&mut Setup) -> Result<P>, params: &[(&str, &str)]) -> Result<Self> {
        let param =
            |&(key, value): &(&str, &str)| types::Param { key: key.into(), value: value.into() };
        let (policy, needs) = Setup::run(params.iter().map(param).collect(), configure)?;
        Ok(Self { policy, needs })
    }

    /// Returns the names of the columns, and of the facts, that the policy reads.
    #[doc(hidden)]
    pub fn names(&self) -> (&[String], &[String]) {
        (&self.needs.columns, &self.needs.facts)
    }

    /// Makes a table from values that are in the order of [`Self::names`].
    #[doc(hidden)]
    pub fn table_in_order(&self, columns: Vec<Vec<f64>>, facts: Vec<Vec<f64>>) -> Table {
        Table(types::Table { rows: columns.first().map_or(0, Vec::len) as u32, columns, facts })
    }

    /// Makes a table from named columns and facts, given in any order.
    ///
    /// # Panics
    /// Panics if the policy reads a name that is not given.
    pub fn table(&self, values: &[(&str, &[f64])]) -> Table {
        let find = |name: &String| match values.iter().find(|(given, _)| given == name) {
            Some((_, values)) => values.to_vec(),
            None => panic!("the policy reads `{name}`, which the test does not give"),
        };
        let (columns, facts) = self.names();
        self.table_in_order(columns.iter().map(find).collect(), facts.iter().map(find).collect())
    }
}

/// Returns the value that stands for `text` in a text column.
pub fn symbol(text: &str) -> f64 {
    host::intern(text).into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    #[should_panic = "a sort key is NaN"]
    fn rows_are_not_sorted_by_nan() {
        let trial = Trial::new(|setup| Ok(setup.column("label.n")), &[]).unwrap();
        let jobs = trial.table(&[("label.n", &[1.0, f64::NAN])]);
        jobs.sorted_by(|job| Some([-job[trial.policy]].into()));
    }

    #[test]
    fn a_text_column_reads_back() {
        let trial = Trial::new(|setup| Ok(setup.column("user")), &[]).unwrap();
        let jobs = trial.table(&[("user", &["ann", "", "bo", "ann"].map(symbol))]);
        let users: Vec<_> = jobs.rows().map(|job| job.text(trial.policy).to_string()).collect();
        assert_eq!(users, ["ann", "", "bo", "ann"]);
    }
}
