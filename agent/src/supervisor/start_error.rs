//! Describes why a process could not be started, and whether the job or the host is at fault.

use std::{fmt, io};

use capstan_model::EndCause;
use nix::errno::Errno;

/// The errors of `chown` that are the job's fault: its owner is over quota, or has a uid that this
/// user namespace does not map.
pub(super) const OWNER_ERRORS: &[Errno] = &[Errno::EDQUOT, Errno::EINVAL];

pub(super) enum StartError {
    /// The job or its owner is at fault, so other jobs can still start on this host.
    Job(String),
    /// The host is at fault, so the job may start on another host.
    Host(String),
    /// The job is too large for this host, which can still start other jobs.
    Declined(String),
}

impl StartError {
    /// Describes a step that failed. The job is at fault if the error is one of `job_errors`.
    pub(super) fn of(step: &str, error: impl Into<io::Error>, job_errors: &[Errno]) -> Self {
        let error = error.into();
        let why = format!("cannot {step}: {error}");
        match error.raw_os_error() {
            Some(number) if job_errors.contains(&Errno::from_raw(number)) => Self::Job(why),
            _ => Self::Host(why),
        }
    }
}

impl fmt::Display for StartError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (Self::Job(why) | Self::Host(why) | Self::Declined(why)) = self;
        f.write_str(why)
    }
}

impl From<StartError> for EndCause {
    fn from(error: StartError) -> Self {
        match error {
            StartError::Job(why) => Self::NotStarted(why),
            StartError::Host(why) => Self::HostFailed(why),
            StartError::Declined(why) => Self::Declined(why),
        }
    }
}

#[test]
fn only_the_errors_that_a_job_can_cause_are_its_own() {
    let cause = |errno: Errno| EndCause::from(StartError::of("write", errno, &[Errno::EDQUOT]));
    assert!(matches!(cause(Errno::EDQUOT), EndCause::NotStarted(_)));
    assert!(matches!(cause(Errno::EIO), EndCause::HostFailed(_)));
}
