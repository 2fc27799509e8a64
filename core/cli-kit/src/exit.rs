//! This module has the exit status that the native and LSF commands share.

/// The exit status of a command that failed, as in LSF. Lower values are left for the exit codes of
/// the jobs that a command waits for.
pub const FAILED: u8 = 255;
