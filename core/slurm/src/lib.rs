//! This crate has Slurm's commands, and the import of a slurm.conf. It reaches a cluster only
//! through the API, and must not depend on the server, the store or the sandbox.
//!
//! To add a column to a listing, add a row to `FIELDS` in `squeue`, `sinfo` or `sacct/fields`.
//! `squeue` fetches commands and scores only for the headings and sort letters that its `run` lists,
//! so a column that needs either goes there too. For a value that the API lacks, see
//! `core/cli/src/commands/listing`.

mod compat;
mod dependency;
mod dump;
mod format;
mod import;
mod job;
mod load;
mod node;
mod query;
mod sacct;
mod sacctmgr;
mod scancel;
mod scontrol;
mod shares;
mod sinfo;
mod squeue;
mod srun;
mod submit;
mod table;
mod terms;
mod text_file;
mod time;

pub use compat::{FAILED, RELEASE};
pub use import::Import;
pub use load::{fetch_accounts, read_accounts};
pub use sacct::Sacct;
pub use sacctmgr::Sacctmgr;
pub use scancel::Scancel;
pub use scontrol::Scontrol;
pub use shares::{Sprio, Sshare};
pub use sinfo::Sinfo;
pub use squeue::Squeue;
pub use srun::srun;
pub use submit::{
    Submission,
    options::{SALLOC, SBATCH, SRUN},
    salloc::salloc,
    sbatch::sbatch,
};
