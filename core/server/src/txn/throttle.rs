//! Keeps listings from crowding out the work of a busy controller.
//!
//! A listing costs the command that prints it several times what it costs the controller, and that
//! command often runs on the controller's machine. So each step of a listing is followed by a rest,
//! which grows with the share of the time that other work takes.

use std::time::{Duration, Instant};

/// The span over which the share of other work is measured.
const WINDOW: Duration = Duration::from_millis(250);
/// Rests that add up to less than this are not taken, so an occasional listing never waits.
const CREDIT: Duration = Duration::from_millis(100);
/// The rest after a step, as a multiple of the step's length, when other work takes all of the time.
const MAX_REST_FACTOR: f64 = 4.0;
/// One slow step does not hold up other users' listings for longer than this.
const MAX_DEBT: Duration = Duration::from_secs(1);

pub(super) struct ReadThrottle {
    window_began: Instant,
    /// The time that other work has taken in the present window.
    work_in_window: Duration,
    /// The share of other work in the last window, from 0 to 1.
    load: f64,
    /// When the rests that are owed will have passed.
    rest_ends: Instant,
}

impl ReadThrottle {
    pub(super) fn new(now: Instant) -> Self {
        Self { window_began: now, work_in_window: Duration::ZERO, load: 0.0, rest_ends: now }
    }

    /// Records a batch of work other than listings.
    pub(super) fn note_work(&mut self, began: Instant, now: Instant) {
        self.work_in_window += now - began;
        let window = now - self.window_began;
        if window >= WINDOW {
            self.load = self.work_in_window.div_duration_f64(window).min(1.0);
            self.window_began = now;
            self.work_in_window = Duration::ZERO;
        }
    }

    /// Records a step of a listing.
    pub(super) fn note_step(&mut self, began: Instant, now: Instant) {
        let rest = (now - began).mul_f64(MAX_REST_FACTOR * self.load);
        self.rest_ends = (self.rest_ends.max(now) + rest).min(now + MAX_DEBT);
    }

    /// How long the next step has to wait.
    pub(super) fn wait(&self, now: Instant) -> Duration {
        self.rest_ends.saturating_duration_since(now + CREDIT)
    }
}

#[test]
fn listings_rest_only_while_there_is_other_work() {
    let zero = Instant::now();
    let at = |ms| zero + Duration::from_millis(ms);
    let mut throttle = ReadThrottle::new(zero);
    throttle.note_step(at(0), at(200));
    assert_eq!(throttle.wait(at(200)), Duration::ZERO);
    throttle.note_work(at(200), at(400));
    throttle.note_step(at(400), at(405));
    assert_eq!(throttle.wait(at(405)), Duration::ZERO, "a short step is on credit");
    throttle.note_step(at(405), at(505));
    assert_eq!(throttle.wait(at(505)).as_millis(), 100);
}
