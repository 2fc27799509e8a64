//! This module has the constants by which these commands pass for those of Slurm.

/// The release of Slurm that these commands follow. Launchers read it to choose their options.
pub const RELEASE: &str = "22.05.8";

/// The exit status of a Slurm command that failed.
pub const FAILED: u8 = 1;
