//! `cview`.

use std::{
    ffi::OsStr,
    fs::File,
    io::{self, Seek, SeekFrom, Write},
    os::unix::ffi::OsStrExt,
    path::Path,
    time::Duration,
};

use anyhow::{Context, Result, bail};
use capstan_api::v1;
use capstan_model::{JobRef, Output};
use clap::Args;

use super::conversation::Signals;
use crate::{client::Client, listing::Filters, submit, terminal::Piece};

const POLL: Duration = Duration::from_millis(250);

/// Print a job's output
///
/// The file is read here if it is here, with your own permissions. Otherwise, while your job runs,
/// it is read on the job's first host.
#[derive(Args)]
pub(crate) struct Cview {
    /// A job, such as 12 or "12[3]"
    job: JobRef,
    /// Wait for the job to start, and go on printing until it ends
    #[arg(short)]
    follow: bool,
    /// Print its standard error, if that has a file of its own
    #[arg(short)]
    errors: bool,
}

impl Cview {
    pub(crate) async fn run(self, client: Client) -> Result<u8> {
        // Once a task has caught these signals, they no longer end the process by themselves.
        let mut signals = Signals::catch()?;
        tokio::select! {
            result = self.print(client) => result,
            signal = async { loop { if let Some(signal) = signals.next().await { break signal } } } => Ok(128 + signal as u8),
        }
    }

    async fn print(self, client: Client) -> Result<u8> {
        let (job, mut printed, mut was_found) = (self.job, 0, false);
        loop {
            let info = self.look_up(&client).await?;
            let pattern =
                info.error_pattern.clone().filter(|_| self.errors).or(info.output_pattern.clone());
            let path = match pattern {
                Some(path) => Output { path, overwrite: false }.path_for(job),
                None if info.interactive => {
                    bail!("Job <{job}> is interactive, and has no output file")
                }
                None => bail!("Job <{job}>: User permission denied"),
            };
            let (has_started, has_ended) = (info.start_time.is_some(), info.end_time.is_some());
            if has_started {
                let read = match copy_local(Path::new(OsStr::from_bytes(&path)), printed)? {
                    None if !has_ended => copy_remote(&client, job, &path, printed).await?,
                    read => read,
                };
                was_found |= read.is_some();
                printed += read.unwrap_or(0);
            }
            match (self.follow && !has_ended, was_found, has_started) {
                (true, ..) => tokio::time::sleep(POLL).await,
                (_, true, _) => return Ok(0),
                (.., false) => bail!("Job <{job}> has not started"),
                _ => bail!("Job <{job}>: {} is not on this host", String::from_utf8_lossy(&path)),
            }
        }
    }

    async fn look_up(&self, client: &Client) -> Result<v1::JobInfo> {
        let filter = Some(Filters::default().with(vec![self.job.to_string()]));
        let found = client
            .jobs(v1::ListJobsRequest { filter, ..Default::default() })
            .await?
            .jobs
            .into_iter()
            .next();
        let info = found.with_context(|| format!("Job <{}> is not found", self.job))?;
        if info.index != self.job.index {
            bail!(
                "Job <{}> is an array; name an element, as in \"{0}[{}]\"",
                self.job,
                info.index()
            );
        }
        Ok(info)
    }
}

/// Prints a file from `offset` on. Gives how much that was, or `None` if there is no such file.
fn copy_local(path: &Path, offset: u64) -> Result<Option<u64>> {
    let mut file = match File::open(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
        file => file.with_context(|| format!("cannot read {}", path.display()))?,
    };
    file.seek(SeekFrom::Start(offset))?;
    let copied = io::copy(&mut file, &mut io::stdout())?;
    io::stdout().flush()?;
    Ok(Some(copied))
}

/// The same for a file on the job's first host.
async fn copy_remote(
    client: &Client,
    job: JobRef,
    path: &[u8],
    offset: u64,
) -> Result<Option<u64>> {
    let from = format!("+{}", offset + 1);
    let words =
        [b"tail", &b"-c"[..], from.as_bytes(), path].map(|word| OsStr::from_bytes(word).to_owned());
    let payload = v1::Payload {
        command: Some(submit::command_of(words.into())),
        cwd: b"/".into(),
        ..Default::default()
    };
    let ((output, pieces), (done, written)) =
        (std::sync::mpsc::channel::<Piece>(), tokio::sync::mpsc::unbounded_channel());
    let counter = tokio::task::spawn_blocking(move || {
        let print = |(is_error, bytes): Piece| {
            let bytes = if is_error { &[][..] } else { &bytes };
            _ = done.send(io::stdout().write_all(bytes).and_then(|()| io::stdout().flush()));
            bytes.len() as u64
        };
        pieces.into_iter().map(print).sum::<u64>()
    });
    let mut task = super::new_task(client, job, "", payload);
    task.divert(output, written);
    let code = task.hold(false).await?;
    Ok(Some(counter.await?).filter(|count| code == Some(0) || *count > 0))
}
