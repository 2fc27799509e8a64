//! Keeps the tasks of one job that have a client, such as `srun`, at the other end of their
//! streams.

use std::{collections::BTreeMap, time::Duration};

use capstan_api::v1;
use capstan_model::Attempt;
use nix::poll::PollFd;

use crate::supervisor::{
    program::Streams,
    start_error::{OWNER_ERRORS, StartError},
    task::{COMMAND_TASK, Task, TaskRequest},
};

/// The tasks, by number. A batch job's command has no client, so it has no entry, and calls about
/// it do nothing.
#[derive(Default)]
pub(in crate::supervisor) struct Tasks(BTreeMap<u64, Task>);

impl Tasks {
    /// Passes a frame to its task, and returns what the frame asks of the job.
    pub(super) fn receive(
        &mut self,
        task: u64,
        frame: v1::Frame,
        now: Duration,
    ) -> Option<TaskRequest> {
        // Only frame 1, the start, creates a task, so a connection that starts nothing costs
        // nothing.
        if frame.number != 1 && !self.0.contains_key(&task) {
            return None;
        }
        self.0.entry(task).or_default().receive(frame, now)
    }

    /// Opens a task's pipes, or a terminal if there is a window size.
    pub(super) fn open_streams(
        &mut self,
        task: u64,
        window: Option<v1::Window>,
        owner: u32,
    ) -> Result<Option<Streams>, StartError> {
        let Some(task) = self.0.get_mut(&task) else { return Ok(None) };
        match task.open_streams(window, owner) {
            Ok(streams) => Ok(Some(streams)),
            Err(error) => Err(StartError::of("open its streams", error, OWNER_ERRORS)),
        }
    }

    pub(super) fn count_with_pipes(&self) -> usize {
        self.0.values().filter(|task| task.has_pipes()).count()
    }

    pub(super) fn started(&mut self, task: u64, host: &str) {
        if let Some(task) = self.0.get_mut(&task) {
            task.started(host);
        }
    }

    pub(super) fn exited(&mut self, task: u64, code: i32) {
        if let Some(task) = self.0.get_mut(&task) {
            task.exited(code);
        }
    }

    /// Tells a task's client why the task cannot start.
    pub(in crate::supervisor) fn refuse(&mut self, task: u64, why: &str) {
        if let Some(task) = self.0.get_mut(&task) {
            task.refuse(why);
        }
    }

    pub(in crate::supervisor) fn poll_fds(&self) -> impl Iterator<Item = PollFd<'_>> {
        self.0.values().flat_map(Task::poll_fds)
    }

    /// Moves each task's input and output, and adds the frames to send to `frames`.
    pub(in crate::supervisor) fn pump(
        &mut self,
        attempt: Attempt,
        frames: &mut Vec<v1::TaskFrame>,
    ) {
        for (&number, task) in &mut self.0 {
            for frame in task.pump() {
                let attempt = v1::Attempt::of(attempt);
                frames.push(v1::TaskFrame { attempt, task: number, frame: Some(frame) });
            }
        }
    }

    /// Whether the submitter of an interactive job has yet to take the last of the job's output.
    pub(in crate::supervisor) fn command_owes_output(&self, now: Duration) -> bool {
        self.0.get(&COMMAND_TASK).is_some_and(|task| task.owes_output(now))
    }
}
