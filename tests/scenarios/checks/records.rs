//! Checks that the store and the engine have the same jobs, and that every job that is not running
//! has a reason.

use capstan_engine::Engine;
use capstan_model::{JobState, Saved, Timestamp};

pub(super) fn check(engine: &Engine, saved: &Saved, now: Timestamp) {
    assert!(saved.jobs.iter().eq(engine.active_jobs(None)), "the store and the engine differ");
    for view in engine.jobs(None, |_| true, now) {
        let is_explained = view.state == JobState::Run || view.reason.is_some();
        assert!(is_explained, "job {} does not say why it is not running", view.job.reference);
    }
}
