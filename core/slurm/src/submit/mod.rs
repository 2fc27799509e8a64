//! This module has `sbatch` and `salloc`, and the options that they share with `srun`.

mod allocation;
mod command_line;
mod node_range;
pub(crate) mod options;
pub(crate) mod salloc;
pub(crate) mod sbatch;
mod shape;
mod submission;
mod values;

pub(crate) use allocation::Allocation;
pub(crate) use command_line::{read_all, report_usage_error};
pub(crate) use options::{SBATCH, SRUN};
pub(crate) use shape::Shape;
pub(crate) use submission::StepOptions;
pub use submission::Submission;
pub(crate) use values::file_pattern;
