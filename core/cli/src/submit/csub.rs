//! `csub` and `cmod`, and `bsub` and `bmod`, which differ in their wording and in how they take a command.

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
use capstan_model::text::Mistakes;
use prost::Message;

use super::{
    Draft, Interactive, Script, Words, command_of, joined,
    table::{Style, Syntax},
};
use crate::{
    FAILED,
    client::Client,
    control,
    listing::Filters,
    output,
    task::{Conversation, Wiring},
    terminal,
};

const JOBS_PER_REQUEST: usize = 1000;

impl Syntax<Draft> {
    fn is_lsf(&self) -> bool {
        self.style == Style::Lsf
    }

    /// The job, with the options of its script beneath those of `words`.
    fn draft(&self, words: &[OsString], may_read_stdin: bool) -> Result<(Draft, Command)> {
        let mut given = Draft::default();
        let mut operands = self.read(&mut given, words)?.to_vec();
        if operands.is_empty() && given.interactive == Some(Interactive::Shell) {
            operands.push(super::user_shell());
        }
        let script = match &operands[..] {
            [] if may_read_stdin && !io::stdin().is_terminal() => Script::from_stdin()?,
            [] => bail!("give a command, or a script as a file or on standard input"),
            [first, rest @ ..] => match Script::named_by(Path::new(first))? {
                Some(script) if rest.is_empty() => script,
                script => {
                    let command = self.command(operands, script, &mut given);
                    return Ok((given, command));
                }
            },
        };
        let mut draft = Draft::default();
        script.apply_directives(self, &mut draft);
        // An -R on the command line takes the place of the script's, where several would add up.
        if words[..words.len() - operands.len().min(words.len())]
            .iter()
            .any(|word| word.as_encoded_bytes().starts_with(b"-R"))
        {
            draft.options.requirement = None;
        }
        self.read(&mut draft, words)?;
        if let [file] = &operands[..] {
            ensure!(!script.is_blank(), "{} is empty", file.display());
            draft.options.name.get_or_insert_with(|| {
                Path::new(file).file_name().unwrap_or(file).to_string_lossy().into()
            });
        }
        Ok((draft, Command::Script(script.into_text())))
    }

    /// The command of some operands. If the first is a script, the others are its arguments.
    fn command(&self, words: Vec<OsString>, script: Option<Script>, draft: &mut Draft) -> Command {
        let name = words[0].display();
        if script.as_ref().is_some_and(Script::has_directives) {
            draft.warn(format!("{name} is given arguments, so its directives are not read"));
        }
        let is_literal = |word: &OsString| {
            let is_plain = |byte: &u8| byte.is_ascii_alphanumeric() || b"-_.,:/=+@%".contains(byte);
            !word.is_empty() && word.as_encoded_bytes().iter().all(is_plain)
        };
        match script.filter(|script| script.is_unfit_command) {
            Some(script) if !self.is_lsf() || words.iter().all(is_literal) => {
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
        if self.is_lsf() { joined(&words) } else { command_of(words) }
    }

    async fn job(
        &self,
        client: &Client,
        words: &[OsString],
        may_read_stdin: bool,
    ) -> Result<(Draft, v1::NewJob)> {
        let (mut draft, command) = self.draft(words, may_read_stdin)?;
        draft.check_directives(client, self.name).await?;
        draft.consult(client).await?;
        draft.print_warnings(self.name);
        let job = draft
            .job(command, if self.is_lsf() { v1::Dialect::Lsf } else { v1::Dialect::Native })?;
        Ok((draft, job))
    }

    /// What says that the job of a draft was taken.
    fn announcer(&self, draft: &Draft) -> impl Fn(&v1::Submitted) -> String + use<> {
        let default = if draft.options.queues.is_empty() { "default " } else { "" };
        let manner = (draft.is_parsable, self.is_lsf());
        move |v1::Submitted { id, queue, .. }| match manner {
            (true, _) => id.to_string(),
            (_, true) => format!("Job <{id}> is submitted to {default}queue <{queue}>."),
            (_, false) => format!("Job {id} has been submitted to the {default}queue [{queue}]."),
        }
    }
}

pub(crate) async fn submit(
    syntax: &Syntax<Draft>,
    client: Client,
    Words { words }: Words,
) -> Result<u8> {
    let mut given = Draft::default();
    let operands = syntax.read(&mut given, &words)?;
    if let Some(result) = syntax.inform(&given) {
        return result;
    } else if let Some(file) = &given.pack {
        ensure!(operands.is_empty(), "-pack takes its commands from its file");
        return pack(syntax, &client, file, &words).await;
    }
    let (draft, job) = syntax.job(&client, &words, true).await?;
    let submitted = client.submit(vec![job]).await?.pop().unwrap_or_default();
    if let Some(why) = &submitted.refusal {
        let refusal = draft.placed(&client, &why.message).await;
        bail!("{refusal}{} Job not submitted.", if refusal.ends_with('?') { "" } else { "." });
    }
    let (id, is_lsf) = (submitted.id, syntax.is_lsf());
    output::say(syntax.announcer(&draft)(&submitted))
        .with_context(|| format!("job {id} was submitted, but that cannot be printed"))?;
    if !draft.waits && draft.interactive.is_none() {
        return Ok(0);
    } else if is_lsf {
        output::complain("<<Waiting for dispatch ...>>");
    }
    if let Some(mode) = draft.interactive {
        (!is_lsf).then(|| output::complain(format!("Job {id} is waiting to be started...")));
        let wiring = Wiring::here(draft.stdin.is_none()).then(move |host| match is_lsf {
            true => output::complain(format!("<<Starting on {host}>>")),
            false => output::complain(format!("Job {id} has started on host {host}.")),
        });
        Conversation::of_job(
            &client,
            id,
            (mode != Interactive::Pipes).then(terminal::size),
            wiring,
        )
        .hold()
        .await?;
    }
    let code = client.wait(id).await?;
    (is_lsf && draft.interactive.is_none()).then(|| output::complain("<<Job is finished>>"));
    Ok(code)
}

/// Submits a job for each line of a file. A line that cannot be read stops them all.
async fn pack(
    syntax: &Syntax<Draft>,
    client: &Client,
    file: &Path,
    shared: &[OsString],
) -> Result<u8> {
    let (mut jobs, mut last_environment) = (Vec::new(), Vec::new());
    // The jobs and bytes of the last request.
    let mut filled = (0, 0);
    let mut mistakes = Mistakes::default();
    for (place, words) in Script::read(file)?.lines_of_words() {
        let read = async {
            let (draft, mut job) = syntax.job(client, &[shared, &words?].concat(), false).await?;
            ensure!(draft.interactive.is_none(), "a pack cannot have an interactive job");
            let begins_request = filled.0 == JOBS_PER_REQUEST || filled.1 > MAX_REQUEST_BYTES / 2;
            let own = &mut job.payload.get_or_insert_default().environment;
            job.same_environment = *own == last_environment && filled.0 > 0 && !begins_request;
            last_environment = if job.same_environment { std::mem::take(own) } else { own.clone() };
            filled = if begins_request { (0, 0) } else { filled };
            filled = (filled.0 + 1, filled.1 + job.encoded_len());
            Ok((job, (syntax.announcer(&draft), draft.waits, place.clone(), begins_request)))
        };
        match read.await.map_err(|error: anyhow::Error| format!("{error:#}")) {
            Ok(job) => jobs.push(job),
            Err(_) if mistakes.is_full() => break,
            Err(why) => why.lines().for_each(|line| mistakes.add(&place, line)),
        }
    }
    ensure!(mistakes.is_empty(), "{mistakes}\nNo job was submitted.");
    ensure!(!jobs.is_empty(), "{} lists no job", file.display());
    let (mut code, mut awaited) = (0, Vec::new());
    let mut jobs = jobs.into_iter().peekable();
    while let Some(first) = jobs.next() {
        let more = std::iter::from_fn(|| jobs.next_if(|(_, (.., begins_request))| !begins_request));
        let (batch, notes): (_, Vec<_>) = [first].into_iter().chain(more).unzip();
        let results = client.submit(batch).await?;
        let mut announcements = Vec::new();
        for (submitted, (announce, waits, place, _)) in results.iter().zip(notes) {
            if let Some(refusal) = &submitted.refusal {
                output::complain(format!(
                    "{}: {place}: {refusal}. Job not submitted.",
                    syntax.name
                ));
                code = FAILED;
            } else {
                announcements.push(announce(submitted));
                awaited.extend(waits.then_some(submitted.id));
            }
        }
        output::say_all(announcements)?;
    }
    for id in awaited {
        code = code.max(client.wait(id).await?);
    }
    Ok(code)
}

pub(crate) async fn modify(
    syntax: &Syntax<Draft>,
    client: Client,
    Words { words }: Words,
) -> Result<u8> {
    let (mut draft, mut jobs, mut rest) = (Draft::default(), Vec::new(), &words[..]);
    while let [job, after @ ..] = syntax.read(&mut draft, rest)? {
        jobs.push(job.to_string_lossy().into_owned());
        rest = after;
    }
    if let Some(result) = syntax.inform(&draft) {
        return result;
    } else if jobs.is_empty() || draft.options == v1::JobOptions::default() {
        bail!("give what to change and a job, as in `{} -W 2h 12`", syntax.name);
    } else if !draft.indices.is_empty() || draft.options.queues.len() > 1 {
        bail!("an array's indices cannot be changed, and a job moves to one queue");
    }
    draft.print_warnings(syntax.name);
    let done = if syntax.is_lsf() {
        "Parameters of job <{}> are being changed"
    } else {
        "Job <{}> has its parameters changed"
    };
    control::act(
        &client,
        Filters::default().with(jobs),
        Reach::Selected,
        Action::Modify(draft.options),
        done,
    )
    .await
}
