//! Queues the frames that wait for a command to read them, and bounds each user's streams and frames.

use std::{
    collections::BTreeMap,
    pin::Pin,
    sync::Arc,
    task::{Context, Poll},
    time::{Duration, Instant},
};

use capstan_api::{Window, v1};
use prost::Message;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc};
use tokio_stream::Stream;

use crate::error::{OperationError, Result};

/// The most output that is kept for all of one user's commands. The rest stays on the tasks' hosts.
const MAX_UNREAD_BYTES: usize = 256 << 20;
/// The most frames that wait for one command. Past this bound or [`MAX_UNREAD_BYTES`] the router
/// hangs up, and the command gets what it has missed when it connects again.
const MAX_UNREAD_FRAMES: usize = 8 * Window::FRAMES;
/// This many of a stream's frames are not counted against its user, so that the stream flows even if
/// the user's other streams have stopped.
const FREE_FRAMES: usize = 3;
/// Counting a user's slots costs a look at every running job, so a count is kept for this long.
const SLOT_COUNT_LIFETIME: Duration = Duration::from_secs(1);

type UnreadFrame = (v1::Frame, Option<OwnedSemaphorePermit>);

/// What one user's streams share.
struct UserQuota {
    unread_bytes: Arc<Semaphore>,
    /// Each open stream holds a clone, so the reference count tells how many are open.
    streams: Arc<()>,
    /// The slots of the user's started jobs, and when they were counted.
    slots: Option<(u64, Instant)>,
}

/// The quotas of the users who have had streams, by uid.
#[derive(Default)]
pub(super) struct UserQuotas(BTreeMap<u32, UserQuota>);

impl UserQuotas {
    fn of(&mut self, uid: u32) -> &mut UserQuota {
        self.0.entry(uid).or_insert_with(|| UserQuota {
            unread_bytes: Semaphore::new(MAX_UNREAD_BYTES).into(),
            streams: Arc::default(),
            slots: None,
        })
    }

    fn open_streams(&mut self, uid: u32) -> u64 {
        Arc::strong_count(&self.of(uid).streams) as u64 - 1
    }

    /// Refuses another stream to a user who has a stream for each of their slots, and `spare` more.
    pub(super) fn check(
        &mut self,
        uid: u32,
        spare: u64,
        count_slots: impl FnOnce() -> u64,
    ) -> Result<()> {
        let open = self.open_streams(uid);
        if open < spare {
            return Ok(());
        }
        let user = self.of(uid);
        let cached = user.slots.filter(|(_, counted)| counted.elapsed() < SLOT_COUNT_LIFETIME);
        let (slots, counted) = cached.unwrap_or_else(|| (count_slots(), Instant::now()));
        user.slots = Some((slots, counted));
        if open < spare + slots {
            Ok(())
        } else if cached.is_some() {
            // A job may have started since the count, so the command is to try again.
            Err(OperationError::Unavailable("your tasks are being counted".into()))
        } else {
            Err(OperationError::OverLimit(format!(
                "you have {} tasks open, which is {spare} more than your jobs have slots; let some end",
                spare + slots
            )))
        }
    }

    /// Makes both ends of a new stream to a user's command.
    pub(super) fn open(&mut self, uid: u32, task: u64) -> (CommandSender, CommandFrames) {
        let user = self.of(uid);
        let (sender, receiver) = mpsc::channel(MAX_UNREAD_FRAMES);
        // Task 0 is an interactive job's own command. Hanging up on that command would end the job,
        // so it may have a whole window of frames uncounted.
        let free_frames = if task == 0 { 2 * Window::FRAMES } else { FREE_FRAMES };
        let command =
            CommandSender { sender, unread_bytes: user.unread_bytes.clone(), free_frames };
        (command, CommandFrames { receiver, _counted: user.streams.clone() })
    }
}

/// Sends frames to a command. Dropping the sender ends the stream, after the frames that wait.
pub(super) struct CommandSender {
    sender: mpsc::Sender<UnreadFrame>,
    unread_bytes: Arc<Semaphore>,
    free_frames: usize,
}

impl CommandSender {
    /// Queues a frame without waiting, and says whether there was room for it.
    pub(super) fn send(&self, frame: v1::Frame) -> bool {
        let waiting = self.sender.max_capacity() - self.sender.capacity();
        let mut counted = None;
        if waiting >= self.free_frames {
            match self.unread_bytes.clone().try_acquire_many_owned(frame.encoded_len() as u32) {
                Ok(bytes) => counted = Some(bytes),
                Err(_) => return false,
            }
        }
        self.sender.try_send((frame, counted)).is_ok()
    }
}

/// The frames for a command, as its connection takes them.
pub(crate) struct CommandFrames {
    receiver: mpsc::Receiver<UnreadFrame>,
    _counted: Arc<()>,
}

impl Stream for CommandFrames {
    type Item = v1::Frame;

    fn poll_next(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<v1::Frame>> {
        self.receiver.poll_recv(context).map(|unread| unread.map(|(frame, _)| frame))
    }
}

#[test]
fn a_users_unread_output_is_bounded_and_every_stream_keeps_a_little_room() {
    let output = || {
        let body = Some(v1::frame::Body::Stdout(vec![0; (4 << 20) - 100]));
        v1::Frame { number: 1, acknowledged: 0, body }
    };
    let mut quotas = UserQuotas::default();
    let mut fill = |uid| {
        let (command, frames) = quotas.open(uid, 1);
        ((0..100).take_while(|_| command.send(output())).count(), frames)
    };
    let first = fill(7);
    let second = fill(7);
    assert_eq!([first.0, second.0, fill(8).0], [FREE_FRAMES + 64, FREE_FRAMES, FREE_FRAMES + 64]);
    drop(first);
    assert_eq!(fill(7).0, FREE_FRAMES + 64);
    assert_eq!(quotas.open_streams(7), 1);
}
