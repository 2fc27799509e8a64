//! This module reads one job from a command line and its script, for `csub`, `bsub` and each line
//! of a pack.

use std::{
    ffi::OsString,
    io::{self, IsTerminal},
    path::Path,
};

use anyhow::{Result, bail, ensure};
use capstan_api::v1::{self, payload::Command};
use capstan_cli_kit::{
    draft::{
        Draft, Interactive,
        payload::{command_of, joined, user_shell},
    },
    options::{Style, Syntax},
    script::{Script, apply_directives, check_directives},
};
use capstan_client::Client;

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
        operands.push(user_shell());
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
pub(super) async fn read_job(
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
pub(super) fn announcer(
    syntax: &Syntax<Draft>,
    draft: &Draft,
) -> impl Fn(&v1::Submitted) -> String + use<> {
    let default = if draft.options.queues.is_empty() { "default " } else { "" };
    let manner = (draft.is_parsable, syntax.style == Style::Lsf);
    move |v1::Submitted { id, queue, .. }| match manner {
        (true, _) => id.to_string(),
        (_, true) => format!("Job <{id}> is submitted to {default}queue <{queue}>."),
        (_, false) => format!("Job {id} has been submitted to the {default}queue [{queue}]."),
    }
}
