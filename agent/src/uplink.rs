//! Queues the reports that wait to be sent to the controller, and decides their order.
//!
//! Tasks may write faster than the network carries. The host's own reports therefore go first, and
//! tasks take turns a frame at a time, so that no task can make its host seem silent or starve
//! another.

use std::{
    collections::{BTreeMap, VecDeque},
    ops::Bound::{Excluded, Unbounded},
    pin::Pin,
    sync::{Arc, Mutex, MutexGuard, PoisonError, Weak},
    task::{Context, Poll, Waker},
};

use capstan_api::{
    Window,
    v1::{self, report::Report},
};
use capstan_model::Attempt;
use tokio_stream::Stream;

/// Frames beyond this are dropped. A task can exceed it only if its client (`srun`, say)
/// acknowledges frames that it cannot have read.
const MAX_FRAMES_PER_TASK: usize = 2 * Window::FRAMES;

/// An attempt, and the number of a task in it.
type TaskId = (Attempt, u64);

#[derive(Default)]
struct Backlog {
    /// The host's own reports, which go before any frame. Ends are bounded by the attempts that the
    /// controller has ordered. The next status is not asked for until the controller has answered the
    /// last, and a controller that stays silent loses the connection, and this queue with it.
    reports: VecDeque<Report>,
    /// Each task's frames. A task is removed when its queue becomes empty.
    frames: BTreeMap<TaskId, VecDeque<v1::Frame>>,
    /// End reports that wait until their attempt's frames are sent, because the controller accepts
    /// no frame after an attempt's end.
    ends: BTreeMap<Attempt, v1::Ended>,
    /// The task that sent the latest frame. The task after it has the next turn.
    last_served: Option<TaskId>,
    /// Wakes the connection, while it is waiting for a report.
    waker: Option<Waker>,
}

impl Backlog {
    fn has_frames(&self, attempt: Attempt) -> bool {
        self.frames.range((attempt, 0)..=(attempt, u64::MAX)).next().is_some()
    }

    fn push(&mut self, report: Report) {
        match report {
            Report::Frame(v1::TaskFrame { attempt, task, frame: Some(frame) }) => {
                let queue = self.frames.entry((v1::Attempt::read(attempt), task)).or_default();
                // An acknowledgement, which has the number 0, replaces the previous
                // acknowledgement. A replayed frame replaces the queued frames from its number on.
                match frame.number {
                    0 => queue.retain(|waiting| waiting.number > 0),
                    number => queue.retain(|waiting| waiting.number < number),
                }
                if queue.len() < MAX_FRAMES_PER_TASK {
                    queue.push_back(frame);
                }
            }
            Report::Ended(ended) if self.has_frames(v1::Attempt::read(ended.attempt)) => {
                self.ends.insert(v1::Attempt::read(ended.attempt), ended);
            }
            report => self.reports.push_back(report),
        }
    }

    fn pop(&mut self) -> Option<Report> {
        if let Some(report) = self.reports.pop_front() {
            return Some(report);
        }
        let later = (self.last_served.map_or(Unbounded, Excluded), Unbounded);
        // After the last task, the turn wraps around to the first.
        let (&id, _) = self.frames.range(later).chain(&self.frames).next()?;
        let (attempt, task) = id;
        self.last_served = Some(id);
        let queue = self.frames.get_mut(&id)?;
        let frame = queue.pop_front();
        if queue.is_empty() {
            self.frames.remove(&id);
        }
        if !self.has_frames(attempt)
            && let Some(ended) = self.ends.remove(&attempt)
        {
            self.reports.push_back(Report::Ended(ended));
        }
        Some(Report::Frame(v1::TaskFrame { attempt: v1::Attempt::of(attempt), task, frame }))
    }
}

impl Drop for Backlog {
    fn drop(&mut self) {
        if let Some(waker) = self.waker.take() {
            waker.wake();
        }
    }
}

fn lock(backlog: &Mutex<Backlog>) -> MutexGuard<'_, Backlog> {
    backlog.lock().unwrap_or_else(PoisonError::into_inner)
}

/// The queue of reports for one connection to the controller.
#[derive(Default)]
pub(crate) struct Uplink(Arc<Mutex<Backlog>>);

impl Uplink {
    pub(crate) fn send(&self, report: Report) {
        let mut backlog = lock(&self.0);
        backlog.push(report);
        if let Some(waker) = backlog.waker.take() {
            waker.wake();
        }
    }

    /// Streams the reports in sending order. The stream ends when `self` is dropped.
    pub(crate) fn reports(&self) -> impl Stream<Item = v1::Report> + use<> {
        Reports(Arc::downgrade(&self.0))
    }
}

struct Reports(Weak<Mutex<Backlog>>);

impl Stream for Reports {
    type Item = v1::Report;

    fn poll_next(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<v1::Report>> {
        let Some(shared) = self.0.upgrade() else { return Poll::Ready(None) };
        let mut backlog = lock(&shared);
        match backlog.pop() {
            None => {
                backlog.waker = Some(context.waker().clone());
                Poll::Pending
            }
            report => Poll::Ready(Some(v1::Report { report })),
        }
    }
}

#[cfg(test)]
mod tests {
    use capstan_model::JobRef;

    use super::*;

    fn attempt(job: u64) -> Option<v1::Attempt> {
        v1::Attempt::of(Attempt { job: JobRef::plain(job), number: 1 })
    }

    fn frame(job: u64, number: u64) -> Report {
        let frame = Some(v1::Frame { number, ..Default::default() });
        Report::Frame(v1::TaskFrame { attempt: attempt(job), task: 1, frame })
    }

    fn in_order(reports: impl IntoIterator<Item = Report>) -> Vec<Report> {
        let mut backlog = Backlog::default();
        for report in reports {
            backlog.push(report);
        }
        std::iter::from_fn(|| backlog.pop()).collect()
    }

    #[test]
    fn reports_go_first_tasks_take_turns_and_an_end_follows_its_frames() {
        let end = |job| Report::Ended(v1::Ended { attempt: attempt(job), ..Default::default() });
        let status = Report::Status(v1::Status::default());
        assert_eq!(
            in_order([frame(1, 1), frame(1, 2), frame(2, 1), end(2), end(3), status.clone()]),
            [end(3), status, frame(1, 1), frame(2, 1), end(2), frame(1, 2)]
        );
    }

    #[test]
    fn neither_replays_nor_false_acknowledgements_pile_up() {
        let replayed = [5, 0, 6, 3, 4, 5, 6, 0].map(|number| frame(1, number));
        assert_eq!(in_order(replayed), [3, 4, 5, 6, 0].map(|number| frame(1, number)));
        assert_eq!(in_order((1..1000).map(|number| frame(1, number))).len(), MAX_FRAMES_PER_TASK);
    }
}
