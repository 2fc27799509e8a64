//! Protects the supervisor from the kernel's OOM killer, without protecting its jobs.

use std::{fs, io};

const FILE: &str = "/proc/self/oom_score_adj";
/// The adjustment that exempts a process.
const EXEMPT: i32 = -1000;

/// The `oom_score_adj` to give jobs, or `None` if they can inherit the supervisor's.
pub(super) struct OomScore(Option<i32>);

impl OomScore {
    /// Exempts this process, since its death would lose every job of the host. That needs
    /// `CAP_SYS_RESOURCE`; without it the process keeps the adjustment that it inherited.
    pub(super) fn protect_supervisor() -> Self {
        let inherited = fs::read_to_string(FILE).ok().and_then(|text| text.trim().parse().ok());
        let inherited: i32 = inherited.unwrap_or(0);
        let own = if fs::write(FILE, EXEMPT.to_string()).is_ok() { EXEMPT } else { inherited };
        let for_jobs = inherited.max(0);
        if for_jobs == own { Self(None) } else { Self(Some(for_jobs)) }
    }

    /// Drops the protection in a job's process. When root does so, the kernel also stops the job's
    /// owner from restoring the protection.
    pub(super) fn unprotect_job(&self) -> io::Result<()> {
        match self.0 {
            Some(adjustment) => fs::write(FILE, adjustment.to_string()),
            None => Ok(()),
        }
    }
}
