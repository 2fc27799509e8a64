//! Describes the parts of a job that depend on which family of commands submitted it.

use std::time::Duration;

use crate::{Indices, JobId, JobRef};

/// A family of commands. The family decides which variables a job gets, and which signals end it.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Dialect {
    /// `csub`.
    #[default]
    Native,
    /// `bsub`.
    Lsf,
    /// `sbatch`, `srun` and `salloc`.
    Slurm,
}

/// How a job's slots are grouped into tasks, as far as its submitter said.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Tasks {
    /// Whether the submitter asked for a number of tasks, rather than letting it follow from the
    /// number of hosts.
    pub are_counted: bool,
    /// The number of slots for each task.
    pub slots_each: Option<u32>,
}

/// Which of a job's processes a signal is for.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Recipients {
    /// Every process of the job.
    #[default]
    All,
    /// Only the process of the job's command, which is usually a shell.
    Command,
    /// The process group of each task that the job has started through Capstan.
    Tasks,
}

/// A signal that a job has asked for ahead of its run limit.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Warning {
    /// The signal's number.
    pub signal: i32,
    /// How long before the run limit the signal is sent.
    pub before: Duration,
    /// The processes that get the signal.
    pub recipients: Recipients,
}

/// The job numbers of an array's elements.
///
/// Scripts for Slurm name files and directories after a job number that no other element has. An
/// array from Slurm's commands therefore takes as many ids as it has elements. As in Slurm, the
/// last element has the array's own id.
#[derive(Debug, Clone, Copy)]
pub struct Numbering<'a> {
    id: JobId,
    /// The array's indices, or `None` if every element has the submission's id as its number.
    indices: Option<&'a Indices>,
}

impl<'a> Numbering<'a> {
    /// The numbering of the submission `id`, whose elements are `indices`.
    pub fn new(id: JobId, dialect: Dialect, indices: &'a Indices) -> Self {
        let indices = if dialect == Dialect::Slurm { Some(indices) } else { None };
        Self { id, indices }
    }

    /// The largest id that the submission takes.
    pub fn last(self) -> JobId {
        JobId(self.id.0 + self.indices.map_or(0, |indices| indices.len().saturating_sub(1)))
    }

    /// The number of the element `index`, or of a plain job if `index` is `None`.
    pub fn of(self, index: Option<u32>) -> u64 {
        match self.indices.zip(index) {
            Some((all, index)) if all.last() != Some(index) => {
                self.id.0 + 1 + all.count_below(index)
            }
            _ => self.id.0,
        }
    }

    /// The element that has this number. Returns `None` for the array's own id, and for a number
    /// outside the array.
    pub fn element(self, number: JobId) -> Option<JobRef> {
        if number <= self.id || number > self.last() {
            return None;
        }
        let nth = number.0 - self.id.0 - 1;
        Some(JobRef { id: self.id, index: Some(self.indices?.nth(nth)?) })
    }
}

#[test]
fn each_element_of_a_slurm_array_has_a_number_that_leads_back_to_it() {
    let indices = "1-5:2,9".parse().unwrap();
    let numbering = Numbering::new(JobId(5), Dialect::Slurm, &indices);
    assert_eq!([1, 3, 5, 9].map(|index| numbering.of(Some(index))), [6, 7, 8, 5]);
    let found =
        [5, 6, 8, 9].map(|number| numbering.element(JobId(number)).and_then(|job| job.index));
    assert_eq!((found, numbering.last()), ([None, Some(1), Some(5), None], JobId(8)));
    assert_eq!(Numbering::new(JobId(5), Dialect::Lsf, &indices).of(Some(3)), 5);
}
