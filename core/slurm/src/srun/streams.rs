//! This module writes the output of all the tasks of one `srun`.

use std::{
    collections::BTreeMap,
    fs::File,
    io::{self, Write},
    path::PathBuf,
    sync::{Arc, mpsc},
    thread,
};

use anyhow::{Context, Result};
use capstan_client::task::TaskIo;
use tokio::sync::mpsc as channel;

/// A line that grows past this size is written before it ends.
const MAX_LINE_BYTES: usize = 1 << 20;

/// Where one stream of a task goes.
#[derive(Clone)]
pub(super) enum Sink {
    Stdout,
    Stderr,
    File(Arc<File>),
}

/// The files that have been opened, so that tasks can share them.
#[derive(Default)]
pub(super) struct Files(BTreeMap<PathBuf, Arc<File>>);

impl Files {
    pub(super) fn open(&mut self, path: PathBuf, appends: bool) -> Result<Sink> {
        if !self.0.contains_key(&path) {
            let open = || {
                let file = File::options().create(true).append(true).open(&path)?;
                if !appends && file.metadata()?.is_file() {
                    file.set_len(0)?;
                }
                io::Result::Ok(file)
            };
            let file = open().with_context(|| format!("cannot open {}", path.display()))?;
            self.0.insert(path.clone(), file.into());
        }
        Ok(Sink::File(self.0[&path].clone()))
    }
}

/// One output stream of a task, with the line that the task has not yet ended.
pub(super) struct Stream {
    sink: Sink,
    /// The prefix of each line, or `None` if output is not held back until a line has ended.
    label: Option<String>,
    unended: Vec<u8>,
}

impl Stream {
    pub(super) fn new(sink: Sink, label: Option<String>) -> Self {
        Self { sink, label, unended: Vec::new() }
    }

    /// Writes a chunk of output. `None` marks the end of the stream, and flushes the last line.
    fn write(&mut self, bytes: Option<&[u8]>) -> io::Result<()> {
        self.unended.extend(bytes.unwrap_or_default());
        let is_held_back =
            self.label.is_some() && bytes.is_some() && self.unended.len() < MAX_LINE_BYTES;
        let last_line_end =
            || self.unended.iter().rposition(|byte| *byte == b'\n').map_or(0, |at| at + 1);
        let rest =
            self.unended.split_off(if is_held_back { last_line_end() } else { self.unended.len() });
        let mut ready = std::mem::replace(&mut self.unended, rest);
        if let Some(label) = self.label.as_ref().filter(|label| !label.is_empty()) {
            let lines = ready.split_inclusive(|byte| *byte == b'\n');
            ready = lines
                .flat_map(|line| {
                    [label.as_bytes(), line.strip_suffix(b"\n").unwrap_or(line), b"\n"].concat()
                })
                .collect();
        }
        match &self.sink {
            Sink::Stdout => io::stdout().write_all(&ready).and_then(|()| io::stdout().flush()),
            Sink::Stderr => io::stderr().write_all(&ready),
            Sink::File(file) => (&**file).write_all(&ready),
        }
    }
}

type Work = Box<dyn FnOnce(&mut Vec<[Stream; 2]>) + Send>;

/// The thread that writes for every task, so that their lines do not mingle.
///
/// A session acknowledges a chunk only after it has taken the result of the write. Each task's
/// [`Window`](capstan_api::Window) therefore bounds its share of the thread's inbox, and its results.
pub(super) struct Printer(mpsc::Sender<Work>);

impl Printer {
    /// Starts the thread. `streams` has each task's standard output and standard error.
    pub(super) fn new(mut streams: Vec<[Stream; 2]>) -> Self {
        let (sender, inbox) = mpsc::channel::<Work>();
        thread::spawn(move || {
            for work in inbox {
                work(&mut streams);
            }
        });
        Self(sender)
    }

    /// Returns a task's channels, and the senders of its input and its signals. The channel of
    /// signals has no limit, and gets at most one number for each signal that `srun` passes on.
    pub(super) fn task_io(
        &self,
        task: usize,
    ) -> (TaskIo, channel::Sender<Vec<u8>>, channel::UnboundedSender<i32>) {
        let (feed, input) = channel::channel(1);
        let (signal_sender, signals) = channel::unbounded_channel();
        let (done, written) = channel::unbounded_channel();
        let printer = self.0.clone();
        let output = Box::new(move |(is_error, bytes): (bool, Vec<u8>)| {
            let done = done.clone();
            printer
                .send(Box::new(move |streams| {
                    _ = done.send(streams[task][usize::from(is_error)].write(Some(&bytes)))
                }))
                .is_ok()
        });
        (
            TaskIo { input, output, written, signals: Some(signals), on_start: Vec::new() },
            feed,
            signal_sender,
        )
    }

    /// Writes the unfinished lines of a task that has ended.
    pub(super) async fn finish(&self, task: usize) -> Result<()> {
        let (done, result) = tokio::sync::oneshot::channel();
        _ = self.0.send(Box::new(move |streams| {
            _ = done.send(streams[task].iter_mut().try_for_each(|stream| stream.write(None)))
        }));
        Ok(result.await??)
    }
}
