//! Defines the four kinds of policy.

use std::cmp::Ordering;

pub use crate::bindings::{host_order::exports::capstan::policy::host_order::Ranking, types::Term};
use crate::{Result, Row, Setup, Table};

impl Term {
    /// Makes one named part of an explanation.
    pub fn new(name: &str, value: f64) -> Self {
        Self { name: name.into(), value }
    }
}

/// Up to four sort keys, made with `Keys::from([a, b])`. They are compared in turn, and the smaller key sorts first.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Keys([f64; 4]);

impl<const N: usize> From<[f64; N]> for Keys {
    fn from(given: [f64; N]) -> Self {
        const { assert!(N <= 4, "a policy has at most four sort keys") };
        Self(std::array::from_fn(|key| given.get(key).copied().unwrap_or(0.0)))
    }
}

impl Keys {
    pub(crate) fn has_nan(&self) -> bool {
        self.0.iter().any(|key| key.is_nan())
    }

    pub(crate) fn compare(&self, other: &Self) -> Ordering {
        // Adding zero turns -0 into 0, which `total_cmp` would tell apart.
        let each = self.0.iter().zip(other.0).map(|(a, b)| (a + 0.0).total_cmp(&(b + 0.0)));
        each.fold(Ordering::Equal, Ordering::then)
    }
}

/// Orders the waiting jobs of a queue.
pub trait Priority: Sized + 'static {
    /// Reads the params and asks for columns and facts.
    fn configure(setup: &mut Setup) -> Result<Self>;

    /// Scores one job. The job with the highest score starts first, and ties go by id.
    fn score(&self, job: Row<'_>) -> f64;

    /// Returns the terms that make up a job's score, which `cjobs -l` shows.
    fn explain(&self, job: Row<'_>) -> Vec<Term> {
        vec![Term::new("score", self.score(job))]
    }

    /// Scores a whole batch. Override this to work on the facts only once, or to return an error.
    fn scores(&self, jobs: &Table) -> Result<Vec<f64>> {
        Ok(jobs.rows().map(|job| self.score(job)).collect())
    }
}

/// Turns shares and usage into a factor for each user.
pub trait FairShare: Sized + 'static {
    /// Reads the params and asks for columns and facts.
    fn configure(setup: &mut Setup) -> Result<Self>;

    /// Returns a factor for each node. The user with the largest factor has the next turn.
    fn factors(&self, tree: &Table) -> Result<Vec<f64>>;

    /// Returns the terms that make up a node's factor.
    fn explain(&self, node: Row<'_>) -> Vec<Term> {
        let factors = self.factors(node.table()).unwrap_or_default();
        factors.get(node.number()).map(|&factor| Term::new("factor", factor)).into_iter().collect()
    }
}

/// Chooses which running jobs are preempted for a waiting job.
pub trait Preemption: Sized + 'static {
    /// Reads the params and asks for columns and facts.
    fn configure(setup: &mut Setup) -> Result<Self>;

    /// Returns the victims' row numbers, the first choice first; see [`Table::sorted_by`]. A job that is left out is spared.
    fn victims(&self, running: &Table) -> Result<Vec<u32>>;

    /// Returns the terms that explain a job's place among the victims.
    fn explain(&self, job: Row<'_>) -> Vec<Term> {
        let victims = self.victims(job.table()).unwrap_or_default();
        match victims.iter().position(|&victim| victim as usize == job.number()) {
            Some(place) => vec![Term::new("place", place as f64 + 1.0)],
            None => vec![Term::new("spared", 1.0)],
        }
    }
}

/// Orders the hosts that a job could take.
pub trait HostOrder: Sized + 'static {
    /// Reads the params and asks for columns and facts.
    fn configure(setup: &mut Setup) -> Result<Self>;

    /// Returns a host's sort keys, or `None` to veto the host. The host with the smallest keys is taken first.
    fn keys(&self, host: Row<'_>) -> Option<Keys>;

    /// Returns the terms that make up a host's keys.
    fn explain(&self, host: Row<'_>) -> Vec<Term> {
        let Some(Keys(keys)) = self.keys(host) else { return vec![Term::new("vetoed", 1.0)] };
        (1..).zip(keys).map(|(n, key)| Term::new(&format!("key {n}"), key)).collect()
    }

    /// Ranks a whole batch. Override this to work on the facts only once, or to return an error.
    fn rank(&self, hosts: &Table) -> Result<Ranking> {
        let mut ranking = Ranking { keys: vec![Vec::new(); 4], vetoed: Vec::new() };
        for host in hosts.rows() {
            let Keys(keys) = self.keys(host).unwrap_or_else(|| {
                ranking.vetoed.push(host.number() as u32);
                Keys::from([])
            });
            ranking.keys.iter_mut().zip(keys).for_each(|(column, key)| column.push(key));
        }
        Ok(ranking)
    }
}
