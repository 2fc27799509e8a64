//! The frames that wait for a command to read them, and the bound on those for each user.

use std::{
    collections::BTreeMap,
    pin::Pin,
    sync::Arc,
    task::{Context, Poll},
    time::Instant,
};

use capstan_api::{Window, v1};
use prost::Message;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc};
use tokio_stream::Stream;
use tonic::Status;

/// The most output that is kept for all of one user's commands. The rest stays on the tasks' hosts.
const MAX_UNREAD_BYTES: usize = 256 << 20;
/// So many of a stream's frames are not counted, so that it flows even if its user's others have stopped.
const FREE_FRAMES: usize = 3;

type Unread = (v1::Frame, Option<OwnedSemaphorePermit>);

/// What one user's streams share.
pub(super) struct User {
    unread_bytes: Arc<Semaphore>,
    /// Each open stream holds a clone.
    streams: Arc<()>,
    /// The slots of the user's jobs, and when they were counted.
    pub(super) slots: Option<(u64, Instant)>,
}

impl User {
    pub(super) fn open_streams(&self) -> u64 {
        Arc::strong_count(&self.streams) as u64 - 1
    }
}

/// The users who have had streams, by uid.
#[derive(Default)]
pub(crate) struct Users(BTreeMap<u32, User>);

impl Users {
    pub(super) fn get(&mut self, uid: u32) -> &mut User {
        self.0.entry(uid).or_insert_with(|| User {
            unread_bytes: Semaphore::new(MAX_UNREAD_BYTES).into(),
            streams: Arc::default(),
            slots: None,
        })
    }

    /// The two ends of a new stream to a command.
    pub(super) fn connect(&mut self, uid: u32, task: u64) -> (Command, CommandFrames) {
        let (user, (sender, receiver)) = (self.get(uid), mpsc::channel(8 * Window::FRAMES));
        let unread_bytes = user.unread_bytes.clone();
        // To hang up on an interactive job's own command would end the job, so a whole window of its is free.
        let free_frames = if task == 0 { 2 * Window::FRAMES } else { FREE_FRAMES };
        let command = Command { sender, unread_bytes, free_frames };
        (command, CommandFrames { receiver, _counted: user.streams.clone() })
    }
}

/// The way to a command. Dropping it ends the command's stream, after the frames that wait.
pub(super) struct Command {
    sender: mpsc::Sender<Unread>,
    unread_bytes: Arc<Semaphore>,
    free_frames: usize,
}

impl Command {
    /// Says whether there was room for the frame.
    pub(super) fn send(&self, frame: v1::Frame) -> bool {
        let mut counted = None;
        if self.sender.max_capacity() - self.sender.capacity() >= self.free_frames {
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
    receiver: mpsc::Receiver<Unread>,
    _counted: Arc<()>,
}

impl Stream for CommandFrames {
    type Item = Result<v1::Frame, Status>;

    fn poll_next(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        self.receiver.poll_recv(context).map(|unread| unread.map(|(frame, _)| Ok(frame)))
    }
}

#[test]
fn a_users_unread_output_is_bounded_and_every_stream_keeps_a_little_room() {
    let output = || {
        let body = Some(v1::frame::Body::Stdout(vec![0; (4 << 20) - 100]));
        v1::Frame { number: 1, acknowledged: 0, body }
    };
    let mut users = Users::default();
    let mut fill = |uid| {
        let (command, frames) = users.connect(uid, 1);
        ((0..100).take_while(|_| command.send(output())).count(), frames)
    };
    let (first, second) = (fill(7), fill(7));
    assert_eq!([first.0, second.0, fill(8).0], [FREE_FRAMES + 64, FREE_FRAMES, FREE_FRAMES + 64]);
    drop(first);
    assert_eq!(fill(7).0, FREE_FRAMES + 64);
    assert_eq!(users.get(7).open_streams(), 1);
}
