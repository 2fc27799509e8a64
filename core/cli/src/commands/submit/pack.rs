//! This module implements `csub -pack`, which submits a job for each line of a file.

use std::{ffi::OsString, path::Path};

use anyhow::{Result, ensure};
use capstan_api::{MAX_REQUEST_BYTES, v1};
use capstan_cli_kit::{FAILED, draft::Draft, options::Syntax, output, script::Script};
use capstan_client::Client;
use capstan_model::text::{Mistakes, Place};
use prost::Message;

use super::job::{announcer, read_job};

const JOBS_PER_REQUEST: usize = 1000;

/// What is needed to report on one job of a pack, once the controller has answered.
struct PackLine<F> {
    place: Place,
    announce: F,
    waits: bool,
}

/// Submits a job for each line of a file. If any line cannot be read, no job is submitted.
pub(super) async fn pack(
    syntax: &Syntax<Draft>,
    client: &Client,
    file: &Path,
    shared: &[OsString],
) -> Result<u8> {
    // The jobs of each request, and their lines. `bytes` is the size of the last request.
    let mut requests = Vec::<(Vec<v1::NewJob>, Vec<_>)>::new();
    let mut bytes = 0;
    let mut last_environment = Vec::new();
    let mut mistakes = Mistakes::default();
    for (place, words) in Script::read(file)?.lines_of_words() {
        let read = async {
            let (draft, job) = read_job(syntax, client, &[shared, &words?].concat(), false).await?;
            ensure!(draft.interactive.is_none(), "a pack cannot have an interactive job");
            anyhow::Ok((draft, job))
        };
        let (draft, mut job) = match read.await {
            Ok(read) => read,
            Err(_) if mistakes.is_full() => break,
            Err(error) => {
                for line in format!("{error:#}").lines() {
                    mistakes.add(&place, line);
                }
                continue;
            }
        };
        let begins_request = bytes > MAX_REQUEST_BYTES / 2
            || requests.last().is_none_or(|(jobs, _)| jobs.len() == JOBS_PER_REQUEST);
        if begins_request {
            requests.push((Vec::new(), Vec::new()));
            bytes = 0;
        }
        // Within a request, an environment that repeats the previous job's is not sent again.
        let own = &mut job.payload.get_or_insert_default().environment;
        job.same_environment = !begins_request && *own == last_environment;
        last_environment = if job.same_environment { std::mem::take(own) } else { own.clone() };
        bytes += job.encoded_len();
        if let Some((jobs, lines)) = requests.last_mut() {
            jobs.push(job);
            lines.push(PackLine { place, announce: announcer(syntax, &draft), waits: draft.waits });
        }
    }
    ensure!(mistakes.is_empty(), "{mistakes}\nNo job was submitted.");
    ensure!(!requests.is_empty(), "{} lists no job", file.display());
    let mut code = 0;
    let mut awaited = Vec::new();
    for (jobs, lines) in requests {
        let results = client.submit(jobs).await?;
        let mut announcements = Vec::new();
        for (submitted, PackLine { place, announce, waits }) in results.iter().zip(lines) {
            if let Some(refusal) = &submitted.refusal {
                output::print_error(format!(
                    "{}: {place}: {refusal}. Job not submitted.",
                    syntax.name()
                ));
                code = FAILED;
            } else {
                announcements.push(announce(submitted));
                if waits {
                    awaited.push(submitted.id);
                }
            }
        }
        output::print_lines(announcements)?;
    }
    for id in awaited {
        code = code.max(client.wait(id).await?);
    }
    Ok(code)
}
