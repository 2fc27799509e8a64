//! This module copies one input to several tasks, each at its own pace.
//!
//! The input is read as fast as the quickest task takes it, and is kept in a temporary file for the
//! others. Most programs read their input in one task while the other tasks wait for that task, so
//! the slowest task cannot be allowed to set the pace.

use std::{
    fs::File,
    io::{self, Read},
    os::unix::fs::FileExt,
    sync::{Arc, mpsc},
    thread,
};

use capstan_api::Window;
use capstan_cli_kit::output;
use capstan_client::terminal;
use tokio::sync::{mpsc::Sender, watch};

/// The temporary file and its length, once there has been any input.
type Kept = Option<(Arc<File>, u64)>;

/// Copies the source to the temporary file. Each task sends on `wants` how much it has had, and
/// another chunk is read whenever a task has had everything so far.
fn keep(
    mut source: impl Read,
    wants: mpsc::Receiver<u64>,
    kept: watch::Sender<Kept>,
) -> io::Result<()> {
    let mut buffer = vec![0; Window::CHUNK_BYTES];
    let mut file = None;
    let mut length = 0;
    for had in wants {
        if had == length {
            let Ok(more @ 1..) = source.read(&mut buffer) else { break };
            let open = file.take().map_or_else(|| tempfile::tempfile().map(Arc::new), Ok)?;
            open.write_all_at(&buffer[..more], length)?;
            length += more as u64;
            kept.send_replace(Some((file.insert(open).clone(), length)));
        }
    }
    Ok(())
}

/// Sends the temporary file to one task, until the input or the task ends.
async fn feed(
    task: Sender<Vec<u8>>,
    wants: mpsc::Sender<u64>,
    mut kept: watch::Receiver<Kept>,
) -> Option<()> {
    let mut had = 0;
    loop {
        let has_more = |kept: &Kept| kept.as_ref().is_some_and(|(_, length)| *length > had);
        // A task asks only once it has had everything, and then waits for the file to grow. `wants`
        // therefore holds only a few requests for each task, even while the source is silent.
        if !has_more(&kept.borrow()) {
            _ = wants.send(had);
        }
        let (file, length) = kept.wait_for(has_more).await.ok()?.clone()?;
        let mut piece = vec![0; (length - had).min(Window::CHUNK_BYTES as u64) as usize];
        file.read_exact_at(&mut piece, had).ok()?;
        had += piece.len() as u64;
        task.send(piece).await.ok()?;
    }
}

pub(super) fn broadcast(source: impl Read + Send + 'static, mut tasks: Vec<Sender<Vec<u8>>>) {
    if tasks.len() == 1 {
        return terminal::read_input(source, tasks.remove(0));
    }
    let (wants, inbox) = mpsc::channel();
    let (kept, seen) = watch::channel(None);
    for task in tasks {
        tokio::spawn(feed(task, wants.clone(), seen.clone()));
    }
    thread::spawn(move || {
        if let Err(error) = keep(source, inbox, kept) {
            output::print_error(format!(
                "srun: error: the input is cut short, since it cannot be kept ({error}); try --input=0"
            ));
        }
    });
}
