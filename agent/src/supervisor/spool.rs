//! Keeps on disk the outcomes that the controller is slow to take, in case the host goes down too.

use std::{
    fs,
    hash::{BuildHasher, RandomState},
    io,
    path::{Path, PathBuf},
    time::Duration,
};

use capstan_api::v1;
use capstan_model::{Attempt, Timestamp};
use prost::Message;

use super::attempts::Attempts;

/// How old an outcome must be to cause a write. The controller usually takes it much sooner.
const WRITE_DELAY: Duration = Duration::from_secs(1);

pub(super) struct Spool {
    path: PathBuf,
    supervisor: u64,
    /// The attempts whose outcomes the file has, in ascending order.
    on_disk: Vec<Attempt>,
    /// When [`Self::write_overdue`] last looked for outcomes to write.
    checked_at: Duration,
}

impl Spool {
    /// Loads the outcomes that the previous supervisor left into `attempts`.
    pub(super) fn open(dir: &Path, attempts: &mut Attempts, now: Duration) -> io::Result<Self> {
        let path = dir.join("spool");
        let left = fs::read(&path)
            .ok()
            .and_then(|bytes| v1::Spool::decode(&*bytes).ok())
            .unwrap_or_default();
        let since_written = capstan_api::now().since(Timestamp(left.written_ms));
        for (attempt, mut outcome) in left.ended.into_iter().map(v1::Ended::read) {
            outcome.ago += since_written;
            attempts.remember(attempt, outcome, now);
        }
        let supervisor = left.supervisor.unwrap_or_else(|| RandomState::new().hash_one(now));
        let mut spool =
            Self { path, supervisor, on_disk: attempts.ended().collect(), checked_at: now };
        // From here on a crash could lose track of a job, so the id is erased from the file: the
        // next supervisor may inherit it only after a clean exit.
        if left.supervisor.is_some() {
            spool.write(None, attempts, now)?;
        }
        Ok(spool)
    }

    /// Returns the supervisor's id. While the id stays the same, the controller knows that no
    /// launch can have been forgotten.
    pub(super) fn supervisor(&self) -> u64 {
        self.supervisor
    }

    /// Writes the file if it lacks an outcome that is older than [`WRITE_DELAY`].
    pub(super) fn write_overdue(&mut self, attempts: &Attempts, now: Duration) -> io::Result<()> {
        if now < self.checked_at + WRITE_DELAY {
            return Ok(());
        }
        self.checked_at = now;
        let is_overdue = |attempt: &Attempt| {
            attempts.outcome(*attempt, now).is_some_and(|outcome| outcome.ago >= WRITE_DELAY)
        };
        let is_stale = attempts
            .ended()
            .any(|attempt| is_overdue(&attempt) && self.on_disk.binary_search(&attempt).is_err());
        if is_stale { self.write(None, attempts, now) } else { Ok(()) }
    }

    /// Writes every outcome now, for a host that may be about to go down.
    pub(super) fn flush(&mut self, attempts: &Attempts, now: Duration) -> io::Result<()> {
        self.write(None, attempts, now)
    }

    /// Writes every outcome, and the id for the next supervisor to inherit. No attempt may be
    /// running.
    pub(super) fn close(mut self, attempts: &Attempts, now: Duration) -> io::Result<()> {
        self.write(Some(self.supervisor), attempts, now)
    }

    fn write(
        &mut self,
        supervisor: Option<u64>,
        attempts: &Attempts,
        now: Duration,
    ) -> io::Result<()> {
        let ended = attempts
            .ended()
            .filter_map(|attempt| Some(v1::Ended::of(attempt, attempts.outcome(attempt, now)?)));
        let spool =
            v1::Spool { supervisor, written_ms: capstan_api::now().0, ended: ended.collect() };
        capstan_api::write_private(&self.path, &spool.encode_to_vec())?;
        self.on_disk = attempts.ended().collect();
        Ok(())
    }
}
