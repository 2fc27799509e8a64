//! This module has `sbatch` and `salloc`, and the options that they share with `srun`.

mod allocation;
mod command_line;
pub(super) mod options;
pub(super) mod salloc;
pub(super) mod sbatch;
mod shape;
mod submission;
mod values;

pub(super) use allocation::Allocation;
pub(super) use command_line::{read_all, report_usage_error};
pub(super) use options::{SBATCH, SRUN};
pub(super) use shape::Shape;
pub(super) use submission::{StepOptions, Submission};
pub(super) use values::file_pattern;
