//! Holds the decision of any kind of policy, so that answers can be compared and shown alike.

use std::ops::Range;

use capstan_engine::policy::{MAX_HOST_KEYS, Ranking};

/// The decision of any kind of policy.
#[derive(Debug, Clone, PartialEq)]
pub enum Answer {
    /// A priority score or a fair-share factor for each row.
    Numbers(Vec<f64>),
    /// The rows to preempt, the first choice first.
    Victims(Vec<u32>),
    /// The sort keys of the hosts, and the hosts that are vetoed.
    Ranking(Ranking),
}

impl Answer {
    /// Gives a row's sort keys, by which the policy's first choice sorts lowest. Returns `None` for
    /// a job that is spared or a host that is vetoed.
    pub(crate) fn sort_keys(&self, row: usize) -> Option<Vec<f64>> {
        // Subtracting from 0, or adding 0, makes sure that a key is never -0.
        match self {
            Self::Numbers(numbers) => Some(vec![0.0 - numbers[row]]),
            Self::Victims(victims) => {
                let rank = victims.iter().position(|victim| *victim as usize == row)?;
                Some(vec![rank as f64])
            }
            Self::Ranking(ranking) if ranking.vetoed.contains(&(row as u32)) => None,
            Self::Ranking(ranking) => {
                let mut keys: Vec<_> = ranking.keys.iter().map(|keys| keys[row] + 0.0).collect();
                keys.resize(MAX_HOST_KEYS, 0.0);
                Some(keys)
            }
        }
    }

    /// Describes the answer for some rows, with a line of text for each row.
    pub fn describe(&self, rows: Range<usize>) -> impl Iterator<Item = String> {
        rows.map(move |row| match (self, self.sort_keys(row)) {
            (Self::Numbers(numbers), _) => numbers[row].to_string(),
            (Self::Victims(_), Some(keys)) => format!("choice {}", keys[0] + 1.0),
            (Self::Victims(_), None) => "spared".into(),
            (Self::Ranking(_), Some(keys)) => format!("{keys:?}"),
            (Self::Ranking(_), None) => "vetoed".into(),
        })
    }
}
