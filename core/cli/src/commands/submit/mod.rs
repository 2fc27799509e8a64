//! This module has the native and LSF commands that submit and modify jobs: `csub`, `bsub`, `cmod`
//! and `bmod`.

mod begin;
mod csub;
mod job;
mod modify;
mod option_table;
pub(crate) mod options;
mod pack;
mod values;

pub(crate) use csub::submit;
pub(crate) use modify::modify;
