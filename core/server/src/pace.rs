//! Keeps listings from crowding out the work of a busy controller.
//!
//! A listing costs its reader several times what it costs here, often on this same machine. So each
//! step of one is followed by a rest, which grows with the share of the time that other work takes.

use std::time::{Duration, Instant};

/// The span over which that share is measured.
const WINDOW: Duration = Duration::from_millis(250);
/// Rests that add up to less than this are not taken, so an occasional listing never waits.
const CREDIT: Duration = Duration::from_millis(100);
/// The rest after a step, in lengths of that step, when other work takes all of the time.
const LONGEST_REST: f64 = 4.0;
/// One slow step does not hold up other people's listings for longer than this.
const MAX_DEBT: Duration = Duration::from_secs(1);

pub(crate) struct ReadThrottle {
    /// When the present window began, and the other work in it.
    window: (Instant, Duration),
    /// The share of other work in the last window.
    load: f64,
    rested_at: Instant,
}

impl ReadThrottle {
    pub(crate) fn new(now: Instant) -> Self {
        Self { window: (now, Duration::ZERO), load: 0.0, rested_at: now }
    }

    pub(crate) fn note_work(&mut self, began: Instant, now: Instant) {
        self.window.1 += now - began;
        if now - self.window.0 >= WINDOW {
            self.load = self.window.1.div_duration_f64(now - self.window.0).min(1.0);
            self.window = (now, Duration::ZERO);
        }
    }

    pub(crate) fn note_step(&mut self, began: Instant, now: Instant) {
        let rest = (now - began).mul_f64(LONGEST_REST * self.load);
        self.rested_at = (self.rested_at.max(now) + rest).min(now + MAX_DEBT);
    }

    /// How long the next step has to wait.
    pub(crate) fn wait(&self, now: Instant) -> Duration {
        self.rested_at.saturating_duration_since(now + CREDIT)
    }
}

#[test]
fn listings_rest_only_while_there_is_other_work() {
    let zero = Instant::now();
    let (at, mut pace) = (|ms| zero + Duration::from_millis(ms), ReadThrottle::new(zero));
    pace.note_step(at(0), at(200));
    assert_eq!(pace.wait(at(200)), Duration::ZERO);
    pace.note_work(at(200), at(400));
    pace.note_step(at(400), at(405));
    assert_eq!(pace.wait(at(405)), Duration::ZERO, "a short one is on credit");
    pace.note_step(at(405), at(505));
    assert_eq!(pace.wait(at(505)).as_millis(), 100);
}
