//! This module implements `csub` and `cmod`, and `bsub` and `bmod`, which differ from them in
//! wording and in how they take a command.

use super::{
    directives::apply_directives,
    findings::{check_directives, locate_refusal},
    table::HelpFooter,
};
use std::{
    ffi::OsString,
    io::{self, IsTerminal},
    path::Path,
};

use anyhow::{Context, Result, bail, ensure};
use capstan_api::MAX_REQUEST_BYTES;
use capstan_api::v1::{
    self,
    control_request::{Action, Reach},
    payload::Command,
};
use capstan_model::text::{Mistakes, Place};
use prost::Message;

use super::{
    Draft, Interactive, RawArgs, Script, command_of, joined,
    table::{Style, Syntax},
};
use crate::{
    FAILED,
    client::Client,
    control,
    listing::JobFilters,
    output,
    task::{TaskIo, TaskSession},
    terminal,
};

const JOBS_PER_REQUEST: usize = 1000;

/// Reads a job's options and command. The options in `words` override the directives of the
/// job's script.
fn read_draft(
    syntax: &Syntax<Draft>,
    words: &[OsString],
    may_read_stdin: bool,
) -> Result<(Draft, Command)> {
    let mut given = Draft::default();
    let mut operands = syntax.read(&mut given, words)?.to_vec();
    if operands.is_empty() && given.interactive == Some(Interactive::Shell) {
        operands.push(super::user_shell());
    }
    let script = match &operands[..] {
        [] if may_read_stdin && !io::stdin().is_terminal() => Script::from_stdin()?,
        [] => bail!("give a command, or a script as a file or on standard input"),
        [first, rest @ ..] => match Script::named_by(Path::new(first))? {
            Some(script) if rest.is_empty() => script,
            script => {
                let command = make_command(syntax, operands, script, &mut given);
                return Ok((given, command));
            }
        },
    };
    let mut draft = Draft::default();
    apply_directives(&script, syntax, &mut draft);
    // An -R on the command line replaces the script's, although several -R options usually add up.
    let options = &words[..words.len().saturating_sub(operands.len())];
    if options.iter().any(|word| word.as_encoded_bytes().starts_with(b"-R")) {
        draft.options.requirement = None;
    }
    syntax.read(&mut draft, words)?;
    if let [file] = &operands[..] {
        ensure!(!script.is_blank(), "{} is empty", file.display());
        draft.options.name.get_or_insert_with(|| {
            Path::new(file).file_name().unwrap_or(file).to_string_lossy().into()
        });
    }
    Ok((draft, Command::Script(script.into_text())))
}

/// Makes a command of the operands. If the first operand is a script, the others are its
/// arguments.
fn make_command(
    syntax: &Syntax<Draft>,
    words: Vec<OsString>,
    script: Option<Script>,
    draft: &mut Draft,
) -> Command {
    let name = words[0].display();
    if script.as_ref().is_some_and(Script::has_directives) {
        draft.warn(format!("{name} is given arguments, so its directives are not read"));
    }
    let is_literal = |word: &OsString| {
        let is_plain = |byte: &u8| byte.is_ascii_alphanumeric() || b"-_.,:/=+@%".contains(byte);
        !word.is_empty() && word.as_encoded_bytes().iter().all(is_plain)
    };
    match script.filter(|script| script.needs_conversion) {
        Some(script) if syntax.style != Style::Lsf || words.iter().all(is_literal) => {
            script.warn_of_line_ends(draft);
            draft.arguments = words[1..].to_vec();
            draft.options.name.get_or_insert(words.join(" ".as_ref()).to_string_lossy().into());
            return Command::Script(script.into_text());
        }
        Some(_) => draft.warn(format!(
            "{name} has a byte order mark or CRLF, and a shell line runs it as it is; save it with neither"
        )),
        None => {}
    }
    if syntax.style == Style::Lsf { joined(&words) } else { command_of(words) }
}

/// Reads and checks one job's command line, and builds the job for the API.
async fn read_job(
    syntax: &Syntax<Draft>,
    client: &Client,
    words: &[OsString],
    may_read_stdin: bool,
) -> Result<(Draft, v1::NewJob)> {
    let (mut draft, command) = read_draft(syntax, words, may_read_stdin)?;
    check_directives(&mut draft, client, syntax.name()).await?;
    draft.resolve(client).await?;
    draft.print_warnings(syntax.name());
    let job = draft.job(
        command,
        if syntax.style == Style::Lsf { v1::Dialect::Lsf } else { v1::Dialect::Native },
    )?;
    Ok((draft, job))
}

/// Returns the function that words the announcement of this draft's job, once it is accepted.
fn announcer(syntax: &Syntax<Draft>, draft: &Draft) -> impl Fn(&v1::Submitted) -> String + use<> {
    let default = if draft.options.queues.is_empty() { "default " } else { "" };
    let manner = (draft.is_parsable, syntax.style == Style::Lsf);
    move |v1::Submitted { id, queue, .. }| match manner {
        (true, _) => id.to_string(),
        (_, true) => format!("Job <{id}> is submitted to {default}queue <{queue}>."),
        (_, false) => format!("Job {id} has been submitted to the {default}queue [{queue}]."),
    }
}

/// Runs `csub` or `bsub`.
pub(crate) async fn submit(
    syntax: &Syntax<Draft>,
    client: Client,
    RawArgs { words }: RawArgs,
    footer: HelpFooter,
) -> Result<u8> {
    let mut given = Draft::default();
    let operands = syntax.read(&mut given, &words)?;
    if let Some(result) = syntax.print_help_or_version(&given, footer) {
        return result;
    }
    if let Some(file) = &given.pack {
        ensure!(operands.is_empty(), "-pack takes its commands from its file");
        return pack(syntax, &client, file, &words).await;
    }
    let (draft, job) = read_job(syntax, &client, &words, true).await?;
    let submitted = client.submit(vec![job]).await?.pop().unwrap_or_default();
    if let Some(why) = &submitted.refusal {
        let refusal = locate_refusal(&draft, &client, &why.message).await;
        bail!("{refusal}{} Job not submitted.", if refusal.ends_with('?') { "" } else { "." });
    }
    let id = submitted.id;
    let is_lsf = syntax.style == Style::Lsf;
    output::print_line(announcer(syntax, &draft)(&submitted))
        .with_context(|| format!("job {id} was submitted, but that cannot be printed"))?;
    if !draft.waits && draft.interactive.is_none() {
        return Ok(0);
    }
    if is_lsf {
        output::print_error("<<Waiting for dispatch ...>>");
    }
    if let Some(mode) = draft.interactive {
        if !is_lsf {
            output::print_error(format!("Job {id} is waiting to be started..."));
        }
        let task_io = TaskIo::here(draft.stdin.is_none()).when_started(move |host| {
            if is_lsf {
                output::print_error(format!("<<Starting on {host}>>"));
            } else {
                output::print_error(format!("Job {id} has started on host {host}."));
            }
        });
        let window = (mode != Interactive::Pipes).then(terminal::size);
        TaskSession::of_job(&client, id, window, task_io).run().await?;
    }
    let code = client.wait(id).await?;
    if is_lsf && draft.interactive.is_none() {
        output::print_error("<<Job is finished>>");
    }
    Ok(code)
}

/// What is needed to report on one job of a pack, once the controller has answered.
struct PackLine<F> {
    place: Place,
    announce: F,
    waits: bool,
}

/// Submits a job for each line of a file. If any line cannot be read, no job is submitted.
async fn pack(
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

/// Runs `cmod` or `bmod`.
pub(crate) async fn modify(
    syntax: &Syntax<Draft>,
    client: Client,
    RawArgs { words }: RawArgs,
    footer: HelpFooter,
) -> Result<u8> {
    let mut draft = Draft::default();
    let mut jobs = Vec::new();
    let mut rest = &words[..];
    while let [job, after @ ..] = syntax.read(&mut draft, rest)? {
        jobs.push(job.to_string_lossy().into_owned());
        rest = after;
    }
    if let Some(result) = syntax.print_help_or_version(&draft, footer) {
        return result;
    }
    if jobs.is_empty() || draft.options == v1::JobOptions::default() {
        bail!("give what to change and a job, as in `{} -W 2h 12`", syntax.name());
    }
    if !draft.indices.is_empty() || draft.options.queues.len() > 1 {
        bail!("an array's indices cannot be changed, and a job moves to one queue");
    }
    draft.print_warnings(syntax.name());
    let done = if syntax.style == Style::Lsf {
        "Parameters of job <{}> are being changed"
    } else {
        "Job <{}> has its parameters changed"
    };
    let filter = JobFilters::default().with(jobs);
    control::act(&client, filter, Reach::Selected, Action::Modify(draft.options), done).await
}
