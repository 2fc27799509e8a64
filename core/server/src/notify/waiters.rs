//! Wakes commands such as `csub -K` when the submissions that they wait for have ended.

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex},
};

use capstan_model::JobId;
use tokio::sync::oneshot;

use crate::{
    sync::lock,
    txn::{Committed, Subscriber},
};

/// The waiters of each submission. A clone shares the same waiters.
///
/// Each waiter is an open request, so the rate limiter bounds them, and refuses a user's excess.
#[derive(Clone, Default)]
pub(crate) struct JobWaiters(Arc<Mutex<BTreeMap<JobId, Vec<oneshot::Sender<()>>>>>);

impl JobWaiters {
    /// Returns a signal for the end of a submission. Call this on the core's thread, having seen there
    /// that the submission is active, or its end could be missed.
    pub(crate) fn register(&self, id: JobId) -> oneshot::Receiver<()> {
        let (sender, receiver) = oneshot::channel();
        let mut all = lock(&self.0);
        let waiters = all.entry(id).or_default();
        waiters.retain(|waiter| !waiter.is_closed());
        waiters.push(sender);
        receiver
    }
}

impl Subscriber for JobWaiters {
    fn committed(&self, commit: &Committed<'_>) {
        let mut all = lock(&self.0);
        for job in commit.ended {
            let id = job.reference.id;
            if all.contains_key(&id) && !commit.has_active_jobs(id) {
                for waiter in all.remove(&id).unwrap_or_default() {
                    _ = waiter.send(());
                }
            }
        }
    }
}
