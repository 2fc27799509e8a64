//! Holds the decision of a policy of any kind.

use std::ops::Range;

use capstan_engine::policy::Ranking;

/// A decision of any kind.
#[derive(Debug, Clone, PartialEq)]
pub enum Answer {
    /// A score or a factor for each row.
    Numbers(Vec<f64>),
    /// Victims, the first choice first.
    Victims(Vec<u32>),
    /// Keys and vetoes for hosts.
    Ranking(Ranking),
}

impl Answer {
    /// What it says of one row, as keys that put the first choice first. `None` if the row is spared or vetoed.
    pub(crate) fn keys(&self, row: usize) -> Option<Vec<f64>> {
        match self {
            Self::Numbers(numbers) => Some(vec![0.0 - numbers[row]]),
            Self::Victims(rows) => rows
                .iter()
                .position(|victim| *victim as usize == row)
                .map(|place| vec![place as f64]),
            Self::Ranking(Ranking { keys, vetoed }) => {
                let keys = (0..capstan_engine::policy::MAX_HOST_KEYS)
                    .map(|nth| keys.get(nth).map_or(0.0, |keys| keys[row] + 0.0));
                (!vetoed.contains(&(row as u32))).then(|| keys.collect())
            }
        }
    }

    /// What it says of some rows, a line each.
    pub fn describe(&self, rows: Range<usize>) -> impl Iterator<Item = String> {
        rows.map(move |row| match (self, self.keys(row)) {
            (Self::Numbers(numbers), _) => numbers[row].to_string(),
            (Self::Victims(_), Some(keys)) => format!("choice {}", keys[0] + 1.0),
            (Self::Victims(_), None) => "spared".into(),
            (Self::Ranking(_), keys) => keys.map_or("vetoed".into(), |keys| format!("{keys:?}")),
        })
    }
}
