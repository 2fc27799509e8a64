//! Defines the ids of submissions, jobs and attempts.

use std::{fmt, ops::RangeInclusive, str::FromStr, sync::Arc};

use crate::ParseError;

/// The name of a user, host, queue, project or resource; cheap to clone.
pub type Name = Arc<str>;

/// A submission's number, which a cluster never uses twice.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct JobId(pub u64);

impl JobId {
    /// The range of references that the submission's jobs can have, for looking them up in an
    /// ordered map.
    pub fn all(self) -> RangeInclusive<JobRef> {
        JobRef { id: self, index: None }..=JobRef { id: self, index: Some(u32::MAX) }
    }
}

impl fmt::Display for JobId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// One job: a plain submission, written `12`, or one element of an array, written `12[3]`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct JobRef {
    /// The submission.
    pub id: JobId,
    /// The element, if the submission is an array.
    pub index: Option<u32>,
}

impl JobRef {
    /// The job of a submission that is not an array.
    pub const fn plain(id: u64) -> Self {
        Self { id: JobId(id), index: None }
    }
}

impl fmt::Display for JobRef {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.index {
            Some(index) => write!(f, "{}[{index}]", self.id),
            None => self.id.fmt(f),
        }
    }
}

impl FromStr for JobRef {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        let invalid = |_| ParseError::new(text, "a job id", "write a number, such as 12");
        let (id, index) = match text.strip_suffix(']').and_then(|rest| rest.split_once('[')) {
            Some((id, index)) => (id, Some(index.parse().map_err(invalid)?)),
            None => (text, None),
        };
        Ok(Self { id: JobId(id.parse().map_err(invalid)?), index })
    }
}

/// One run of a job. A message about an earlier attempt never affects a later attempt.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Attempt {
    /// The job.
    pub job: JobRef,
    /// The attempt's number, which is 1 for the job's first start.
    pub number: u32,
}

impl fmt::Display for Attempt {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}", self.job, self.number)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn references_read_back_as_written() {
        for text in ["12", "12[3]", "4294967297[0]"] {
            assert_eq!(text.parse::<JobRef>().unwrap().to_string(), text);
        }
        for text in ["", "x", "-1", "12[", "12[]", "12[a]", "99999999999999999999"] {
            assert!(text.parse::<JobRef>().is_err(), "{text}");
        }
    }
}
