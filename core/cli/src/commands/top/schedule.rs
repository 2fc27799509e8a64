//! This module decides when to query each topic. One query is in flight at a time, and a slow query
//! is repeated less often.

use std::time::{Duration, Instant};

use super::source::Topic;

/// The pause after an answer, as a multiple of the time that the answer took. A listing of jobs
/// costs the controller in proportion to all its jobs, however few of them are read.
const PAUSE_FACTOR: u32 = 20;

const MAX_PAUSE: Duration = Duration::from_secs(300);

const MAX_RETRY_INTERVAL: Duration = Duration::from_secs(1);

struct TopicState {
    topic: Topic,
    due: Instant,
    /// When the topic was last answered, and how long that answer took.
    answered: Option<(Instant, Duration)>,
    /// The error of the last query, if that query failed.
    error: Option<String>,
}

pub(super) struct Schedule {
    interval: Duration,
    /// The state of each topic. Only the latest `Topic::Job` is kept.
    asked: Vec<TopicState>,
}

impl Schedule {
    pub(super) fn new(interval: Duration) -> Self {
        Self { interval, asked: Vec::new() }
    }

    fn find(&self, topic: Topic) -> Option<&TopicState> {
        self.asked.iter().find(|asked| asked.topic == topic)
    }

    fn put(&mut self, new: TopicState) {
        let kind = std::mem::discriminant;
        self.asked.retain(|old| kind(&old.topic) != kind(&new.topic));
        self.asked.push(new);
    }

    /// Chooses which of these topics to query next, and when. A topic that has never been queried
    /// is due at `first`.
    pub(super) fn next(&self, topics: &[Topic], first: Instant) -> Option<(Topic, Instant)> {
        let due = |topic: &Topic| (*topic, self.find(*topic).map_or(first, |asked| asked.due));
        topics.iter().map(due).min_by_key(|(_, due)| *due)
    }

    pub(super) fn record_answer(&mut self, topic: Topic, began: Instant, now: Instant) {
        // One slow answer says more about the moment than about the query, so the quicker of the last
        // two answers counts.
        let took = now - began;
        let before = self.find(topic).and_then(|asked| asked.answered);
        let usual = before.map_or(took, |(_, before)| before.min(took));
        let due = now + (PAUSE_FACTOR * usual).min(MAX_PAUSE).max(self.interval);
        self.put(TopicState { topic, due, answered: Some((now, took)), error: None });
    }

    pub(super) fn record_error(&mut self, topic: Topic, error: String, now: Instant) {
        let answered = self.find(topic).and_then(|asked| asked.answered);
        let due = now + self.interval.min(MAX_RETRY_INTERVAL);
        self.put(TopicState { topic, due, answered, error: Some(error) });
    }

    /// Makes every topic due now.
    pub(super) fn make_all_due(&mut self, now: Instant) {
        for asked in &mut self.asked {
            asked.due = asked.due.min(now);
        }
    }

    pub(super) fn error(&self, topics: &[Topic]) -> Option<&str> {
        topics.iter().find_map(|topic| self.find(*topic)?.error.as_deref())
    }

    /// Returns the topic whose answer is the oldest, and that answer's age.
    pub(super) fn oldest(&self, topics: &[Topic], now: Instant) -> Option<(Topic, Duration)> {
        let age = |topic: &Topic| Some((*topic, now - self.find(*topic)?.answered?.0));
        topics.iter().filter_map(age).max_by_key(|(_, age)| *age)
    }
}

#[test]
fn a_question_that_is_always_slow_is_asked_less_often() {
    let zero = Instant::now();
    let at = |ms| zero + Duration::from_millis(ms);
    let mut schedule = Schedule::new(Duration::from_secs(2));
    let both = [Topic::Jobs, Topic::Queues];
    schedule.record_answer(Topic::Jobs, at(0), at(1000));
    assert_eq!(schedule.next(&both, zero), Some((Topic::Queues, zero)));
    schedule.record_answer(Topic::Queues, at(1000), at(1001));
    assert_eq!(schedule.next(&both, zero), Some((Topic::Queues, at(3001))));
    assert_eq!(schedule.next(&[Topic::Jobs], zero), Some((Topic::Jobs, at(21_000))));

    schedule.record_answer(Topic::Queues, at(3001), at(9000));
    assert_eq!(schedule.next(&both, zero), Some((Topic::Queues, at(11_000))), "slow only once");
    assert_eq!(schedule.oldest(&both, at(9000)), Some((Topic::Jobs, Duration::from_secs(8))));
    schedule.make_all_due(at(9500));
    assert_eq!(schedule.next(&both, zero), Some((Topic::Jobs, at(9500))));
}
