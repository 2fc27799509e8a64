//! This crate has Slurm's commands, and the import of a slurm.conf. It reaches a cluster only
//! through the API, and must not depend on the server, the store or the sandbox.
//!
//! To add a column to a listing, add a row to `FIELDS` in `squeue`, `sinfo` or `sacct/fields`.

mod compat;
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

pub(crate) use compat::{FAILED, RELEASE};
pub(crate) use import::Import;
pub(crate) use load::{fetch_accounts, read_accounts};
pub(crate) use sacct::Sacct;
pub(crate) use sacctmgr::Sacctmgr;
pub(crate) use scancel::Scancel;
pub(crate) use scontrol::Scontrol;
pub(crate) use shares::{Sprio, Sshare};
pub(crate) use sinfo::Sinfo;
pub(crate) use squeue::Squeue;
pub(crate) use srun::srun;
pub(crate) use submit::{
    options::{SALLOC, SBATCH, SRUN},
    salloc::salloc,
    sbatch::sbatch,
};
