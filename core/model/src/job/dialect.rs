//! What a job has from the family of commands that submitted it.

use std::time::Duration;

use crate::{Indices, JobId, JobRef};

/// A family of commands. It decides which variables a job is given, and which signals end it.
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

/// How a job's slots make up tasks, as far as its submitter said.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Tasks {
    /// Whether their number was asked for, and does not only follow from that of its hosts.
    pub are_counted: bool,
    /// The slots of each.
    pub slots_each: Option<u32>,
}

/// Which of a job's processes a signal is for.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Recipients {
    /// Every one.
    #[default]
    All,
    /// That of its command alone, which is usually a shell.
    Command,
    /// The process group of each task that it has started through Capstan.
    Tasks,
}

/// A signal that a job has asked for ahead of its run limit.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Warning {
    /// Its number.
    pub signal: i32,
    /// How far ahead.
    pub before: Duration,
    /// Who gets it.
    pub recipients: Recipients,
}

/// The job numbers of an array's elements.
///
/// Slurm's scripts name files and directories after a number that no other element has. Such an array
/// therefore takes as many ids as it has elements. As in Slurm, the last has the array's own.
#[derive(Debug, Clone, Copy)]
pub struct Numbering<'a> {
    id: JobId,
    /// `None` if they all go by its id.
    indices: Option<&'a Indices>,
}

impl<'a> Numbering<'a> {
    /// That of the submission `id`, whose elements are `indices`.
    pub fn new(id: JobId, dialect: Dialect, indices: &'a Indices) -> Self {
        Self { id, indices: Some(indices).filter(|_| dialect == Dialect::Slurm) }
    }

    /// The largest id that it takes.
    pub fn last(self) -> JobId {
        JobId(self.id.0 + self.indices.map_or(0, |indices| indices.len().saturating_sub(1)))
    }

    /// The number of an element, or with `None` of a plain job.
    pub fn of(self, index: Option<u32>) -> u64 {
        match self.indices.zip(index) {
            Some((all, index)) if all.last() != Some(index) => {
                self.id.0 + 1 + all.count_below(index)
            }
            _ => self.id.0,
        }
    }

    /// The element that has this number, unless that is the array's own.
    pub fn element(self, number: JobId) -> Option<JobRef> {
        let nth = number.0.checked_sub(self.id.0 + 1).filter(|_| number <= self.last())?;
        Some(JobRef { id: self.id, index: Some(self.indices?.iter().nth(nth as usize)?) })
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
