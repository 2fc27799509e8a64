//! Parses and formats the way in which a command names jobs.

use std::{fmt, str::FromStr};

use super::Indices;
use crate::{JobId, JobRef, ParseError};

/// The jobs that a command names: `12` for a whole submission, and `12[3]` or `12[1-5]` for
/// elements.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct JobSelector {
    /// The submission.
    pub id: JobId,
    /// The elements; `None` for all.
    pub indices: Option<Indices>,
}

impl From<JobRef> for JobSelector {
    fn from(job: JobRef) -> Self {
        Self { id: job.id, indices: job.index.map(|index| vec![index].into()) }
    }
}

impl FromStr for JobSelector {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        Self::parse_counting(text, &mut 0)
    }
}

impl JobSelector {
    /// Parses a selector, and adds to `work` as [`Indices::parse_counting`] does.
    pub fn parse_counting(text: &str, work: &mut usize) -> Result<Self, ParseError> {
        let (id, indices) = match text.strip_suffix(']').and_then(|rest| rest.split_once('[')) {
            Some((id, indices)) => (id, Some(Indices::parse_counting(indices, work)?)),
            None => (text, None),
        };
        let invalid =
            |_| ParseError::new(text, "a job id", "write a number, as in 12 or \"12[3]\"");
        Ok(Self { id: JobId(id.parse().map_err(invalid)?), indices })
    }
}

impl fmt::Display for JobSelector {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.indices {
            Some(indices) => write!(f, "{}[{indices}]", self.id),
            None => self.id.fmt(f),
        }
    }
}
