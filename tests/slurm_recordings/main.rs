//! Compares Capstan with recordings of real Slurm.
//!
//! Each recording's slurm.conf goes through `capstan import`, and its accounts through `sacctmgr`'s
//! language. The recordings are those in `recorded/`, or in the folder that `SLURM_RECORDINGS` names:
//! every `fairtree*.json`, `decay*.json`, `priority*.json` and `limits*.json` there.
#![allow(clippy::unwrap_used, reason = "a test fails by panicking")]

#[allow(dead_code, unused_imports, reason = "the other test binary uses the rest")]
#[path = "../harness/mod.rs"]
mod harness;
#[allow(dead_code, reason = "the other test binary uses the rest")]
#[path = "../scenarios"]
mod scenarios {
    mod checks;
    pub(crate) mod script;
    pub(crate) mod world;
}

mod headers;
mod limits;
mod preemption;
mod priority;
mod shares;
mod site;
