//! This module implements `cview` and `bpeek`, which print a job's output.

use std::{
    ffi::OsStr,
    fs::File,
    io::{self, Seek, SeekFrom, Write},
    os::unix::ffi::OsStrExt,
    path::Path,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
    time::Duration,
};

use anyhow::{Context, Result, bail};
use capstan_api::v1;
use capstan_cli_kit::{draft::payload::command_of, filters::JobFilters, output};
use capstan_client::{
    Client,
    signals::catch,
    task::{TaskIo, TaskSession},
};
use capstan_model::{JobRef, Placeholders};
use clap::Args;
use nix::libc::{SIGHUP, SIGINT, SIGTERM};

const POLL: Duration = Duration::from_millis(250);

/// Print a job's output
///
/// The file is read here if it is here, with your own permissions. Otherwise, while your job runs,
/// it is read on the job's first host.
#[derive(Args)]
pub(crate) struct Cview {
    /// A job, such as 12 or "12[3]"; by default the newest that the options find
    job: Option<JobRef>,
    #[command(flatten)]
    filters: JobFilters,
    /// Wait for the job to start, and go on printing until it ends
    #[arg(short)]
    follow: bool,
    /// Print its standard error, if that has a file of its own
    #[arg(short)]
    errors: bool,
}

impl Cview {
    /// Prints the output. `has_heading` is for `bpeek`, which first says which stream it prints.
    pub(crate) async fn run(mut self, client: Client, has_heading: bool) -> Result<u8> {
        let job = match self.job {
            Some(job) => job,
            None => {
                let filter = Some(std::mem::take(&mut self.filters).with(Vec::new()));
                let jobs =
                    client.jobs(v1::ListJobsRequest { filter, ..Default::default() }).await?.jobs;
                let newest = jobs.iter().max_by_key(|job| (job.start_time.is_some(), job.id));
                newest.context("No matching job found")?.reference()
            }
        };
        if has_heading && look_up(&client, job).await?.start_time.is_some() {
            output::print_line(format!(
                "<< output from {} >>",
                if self.errors { "stderr" } else { "stdout" }
            ))?;
        }
        // Once a task session has caught these signals they no longer end the process, so they are
        // handled here throughout.
        let mut signals = catch(&[SIGINT, SIGTERM, SIGHUP])?;
        tokio::select! {
            result = self.print(client, job) => result,
            Some(signal) = signals.recv() => Ok(128 + signal as u8),
        }
    }

    async fn print(self, client: Client, job: JobRef) -> Result<u8> {
        let mut printed = 0;
        let mut was_found = false;
        loop {
            let info = look_up(&client, job).await?;
            let has_error_file = self.errors && info.error_pattern.is_some();
            let pattern = if has_error_file { &info.error_pattern } else { &info.output_pattern };
            let path = match pattern {
                Some(path) => Placeholders::from(&info).fill(path),
                None if info.interactive => {
                    bail!("Job <{job}> is interactive, and has no output file")
                }
                None => bail!("Job <{job}>: User permission denied"),
            };
            let has_started = info.start_time.is_some();
            let has_ended = info.end_time.is_some();
            if has_started {
                let read = match copy_local(Path::new(OsStr::from_bytes(&path)), printed)? {
                    None if !has_ended => {
                        copy_remote(&client, info.reference(), &path, printed).await?
                    }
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
}

async fn look_up(client: &Client, job: JobRef) -> Result<v1::JobInfo> {
    let found = client.jobs_named(vec![job.to_string()], false).await?.jobs.into_iter().next();
    let info = found.with_context(|| format!("Job <{job}> is not found"))?;
    if info.id == job.id.0 && info.index != job.index {
        bail!("Job <{job}> is an array; name an element, as in \"{job}[{}]\"", info.index());
    }
    Ok(info)
}

/// Prints a local file from `offset` on. Returns the number of bytes printed, or `None` if there is
/// no such file.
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

/// Prints a file on the job's first host from `offset` on, by running `tail` there. Returns the
/// number of bytes printed, or `None` if the file cannot be read.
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
        command: Some(command_of(words.into())),
        cwd: b"/".into(),
        ..Default::default()
    };
    let mut task_io = TaskIo::here(false);
    let count = Arc::new(AtomicU64::new(0));
    let counter = count.clone();
    let print = task_io.output;
    task_io.output = Box::new(move |(is_error, bytes)| {
        let bytes = if is_error { Vec::new() } else { bytes };
        counter.fetch_add(bytes.len() as u64, Ordering::Relaxed);
        print((false, bytes))
    });
    let start = v1::Start { payload: Some(payload), ..Default::default() };
    let code = TaskSession::of_task(client, job, "", start, task_io).run().await?;
    Ok(Some(count.load(Ordering::Relaxed)).filter(|count| code == Some(0) || *count > 0))
}
