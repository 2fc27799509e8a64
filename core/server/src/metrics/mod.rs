//! Counts what the controller does, and renders the metrics that docs/operations.md lists.
//!
//! [`Metrics`] follows commits and counts events. The gauges are read from the engine at each scrape.

mod scrape;

use capstan_model::Name;
use prometheus_client::metrics::{counter::Counter, family::Family, histogram::Histogram};

pub(crate) use scrape::{Gauges, render};

use crate::txn::{Committed, Subscriber, Timings};

/// The buckets for jobs' waits, from a tenth of a second to a week.
const WAITS_S: [f64; 11] = [0.1, 1., 10., 60., 300., 900., 3600., 14400., 43200., 86400., 604800.];
/// The buckets for the controller's own work.
const WORK_S: [f64; 11] = [1e-4, 3e-4, 1e-3, 3e-3, 0.01, 0.03, 0.1, 0.3, 1., 3., 10.];

type Labels = Vec<(&'static str, String)>;

fn labels<const N: usize>(pairs: [(&'static str, &str); N]) -> Labels {
    pairs.into_iter().map(|(name, value)| (name, value.into())).collect()
}

/// What has happened since the controller took charge. A clone shares the same counts.
#[derive(Clone)]
pub(crate) struct Metrics {
    waits: Family<Labels, Histogram, fn() -> Histogram>,
    ended: Family<Labels, Counter>,
    passes: Histogram,
    commits: Histogram,
    failed_commits: Counter,
    started_s: f64,
}

impl Metrics {
    pub(crate) fn new() -> Self {
        Self {
            waits: Family::new_with_constructor(|| Histogram::new(WAITS_S)),
            ended: Family::default(),
            passes: Histogram::new(WORK_S),
            commits: Histogram::new(WORK_S),
            failed_commits: Counter::default(),
            started_s: capstan_api::now().as_secs_f64(),
        }
    }

    fn waits_in(&self, queue: &str) -> Histogram {
        self.waits.get_or_create(&labels([("queue", queue)])).clone()
    }

    fn ended_in(&self, queue: &str, state: &str) -> Counter {
        self.ended.get_or_create(&labels([("queue", queue), ("state", state)])).clone()
    }

    /// Creates a queue's series at zero. `rate()` would miss the first event of a series that appeared
    /// only with that event.
    fn create_series(&self, queue: &Name) {
        self.waits_in(queue);
        self.ended_in(queue, "DONE");
        self.ended_in(queue, "EXIT");
    }

    fn note_timings(&self, timings: &Timings) {
        for time in &timings.passes {
            self.passes.observe(time.as_secs_f64());
        }
        if let Some(time) = timings.commit {
            self.commits.observe(time.as_secs_f64());
        }
    }
}

impl Subscriber for Metrics {
    fn committed(&self, commit: &Committed<'_>) {
        self.note_timings(commit.timings);
        for (queue, waited) in commit.started {
            self.waits_in(queue).observe(waited.as_secs_f64());
        }
        for job in commit.ended {
            self.ended_in(&job.request.queue, job.state().name()).inc_by(job.count());
        }
    }

    fn commit_failed(&self, timings: &Timings) {
        self.note_timings(timings);
        self.failed_commits.inc();
    }
}
