//! One input for several tasks, each at its own pace.
//!
//! It is read as fast as the quickest task takes it, and kept in a temporary file for the others.
//! Most programs read it in one task while the rest wait for that, so the slowest cannot set the pace.

use std::{
    fs::File,
    io::{self, Read},
    os::unix::fs::FileExt,
    sync::{Arc, mpsc},
    thread,
};

use capstan_api::Window;
use tokio::sync::{mpsc::Sender, watch};

use crate::{output, terminal};

/// The file and its length, once there has been any input.
type Kept = Option<(Arc<File>, u64)>;

/// Reads a piece whenever a task that has had all so far says how much that is.
fn keep(
    mut source: impl Read,
    wants: mpsc::Receiver<u64>,
    kept: watch::Sender<Kept>,
) -> io::Result<()> {
    let (mut buffer, mut file, mut length) = (vec![0; Window::CHUNK_BYTES], None, 0);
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

async fn feed(
    task: Sender<Vec<u8>>,
    wants: mpsc::Sender<u64>,
    mut kept: watch::Receiver<Kept>,
) -> Option<()> {
    let mut had = 0;
    loop {
        _ = wants.send(had);
        let has_more = |kept: &Kept| kept.as_ref().is_some_and(|(_, length)| *length > had);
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
    let ((wants, inbox), (kept, seen)) = (mpsc::channel(), watch::channel(None));
    tasks.into_iter().for_each(|task| _ = tokio::spawn(feed(task, wants.clone(), seen.clone())));
    thread::spawn(move || {
        if let Err(error) = keep(source, inbox, kept) {
            output::complain(format!(
                "srun: error: the input is cut short, since it cannot be kept ({error}); try --input=0"
            ));
        }
    });
}
