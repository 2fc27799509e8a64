//! `csub` and `cmod`.

mod begin;
mod environment;
mod options;
mod script;

use std::{
    ffi::OsString,
    fs,
    io::{self, IsTerminal},
    os::unix::{ffi::OsStringExt, fs::MetadataExt},
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, anyhow, bail};
use capstan_api::v1::{self, control_request::Action, payload::Command};
use nix::sys::stat::{Mode, umask};

use crate::{
    FAILED, client::Client, control, listing::Filters, output, task::Conversation, terminal,
};
use options::{Draft, Interactive, Use};
use script::Script;

const JOBS_PER_REQUEST: usize = 1000;

/// Arguments that are read by the table in `options`.
#[derive(clap::Args)]
#[command(disable_help_flag = true)]
pub(crate) struct Words {
    /// See its own --help
    pub(crate) words: Vec<OsString>,
}

/// One operand is a shell line, and several are a program and its exact arguments.
pub(crate) fn command_of(mut words: Vec<OsString>) -> Command {
    match words.len() {
        1 => Command::Shell(words.remove(0).into_vec()),
        _ => Command::Argv(v1::Argv { words: words.into_iter().map(OsString::into_vec).collect() }),
    }
}

/// The working directory as the shell names it. Through an automounter, that is the name which
/// works on other hosts.
fn working_directory() -> Result<PathBuf> {
    let identity = |dir: &Path| fs::metadata(dir).map(|found| (found.dev(), found.ino())).ok();
    let named = std::env::var_os("PWD")
        .map(PathBuf::from)
        .filter(|dir| dir.is_absolute() && identity(dir) == identity(Path::new(".")));
    named.map_or_else(
        || std::env::current_dir().context("the working directory cannot be found"),
        Ok,
    )
}

/// A command in this process's directory, umask and environment.
pub(crate) fn payload_here(command: Command) -> Result<v1::Payload> {
    let mask = umask(Mode::empty());
    umask(mask);
    let cwd = working_directory()?.into_os_string().into_vec();
    Ok(v1::Payload {
        command: Some(command),
        environment: environment::current(),
        cwd,
        umask: mask.bits(),
        ..Default::default()
    })
}

impl Draft {
    /// The job, with the options of its script beneath those of `words`.
    fn of(words: &[OsString], may_read_stdin: bool) -> Result<(Self, Command)> {
        let mut given = Self::default();
        let mut operands = given.read(words, Use::Submit)?.to_vec();
        if operands.is_empty() && given.interactive == Some(Interactive::Shell) {
            operands.push(std::env::var_os("SHELL").unwrap_or("/bin/sh".into()));
        }
        let script = match &operands[..] {
            [] if may_read_stdin && !io::stdin().is_terminal() => Script::from_stdin()?,
            [] => bail!("give a command, or a script as a file or on standard input"),
            [first, rest @ ..] => match Script::named_by(Path::new(first))? {
                Some(script) if rest.is_empty() => script,
                script => {
                    if script.is_some_and(|script| script.has_directives()) {
                        output::complain(format!(
                            "csub: warning: {} is given arguments, so its directives are not read",
                            first.display()
                        ));
                    }
                    return Ok((given, command_of(operands)));
                }
            },
        };
        let mut draft = Self::default();
        script.apply_directives(&mut draft)?;
        if given.options.requirement.is_some() {
            draft.options.requirement = None;
        }
        draft.read(words, Use::Submit)?;
        if let [file] = &operands[..] {
            draft.options.name.get_or_insert_with(|| {
                Path::new(file).file_name().unwrap_or(file).to_string_lossy().into()
            });
        }
        Ok((draft, Command::Script(script.into_text())))
    }

    fn job(&self, command: Command) -> Result<v1::NewJob> {
        self.warnings
            .iter()
            .for_each(|warning| output::complain(format!("csub: warning: {warning}")));
        if self.interactive.is_some() && (self.stdout.is_some() || self.stderr.is_some()) {
            bail!("an interactive job writes to this terminal, so it takes no -o or -e");
        }
        let here = payload_here(command)?;
        let cwd = PathBuf::from(OsString::from_vec(here.cwd));
        let cwd = self.cwd.as_ref().map_or(cwd.clone(), |dir| cwd.join(dir));
        let file = |(path, overwrite): &(PathBuf, bool), name_in_folder: &str| {
            let is_folder =
                path.as_os_str().as_encoded_bytes().ends_with(b"/") || cwd.join(path).is_dir();
            let path = if is_folder { path.join(name_in_folder) } else { path.clone() };
            v1::OutputFile { path: path.into_os_string().into_vec(), overwrite: *overwrite }
        };
        let bytes = |text: &Option<OsString>| text.clone().map(OsString::into_vec);
        let payload = v1::Payload {
            environment: environment::for_job(
                here.environment,
                self.environment.as_deref(),
                self.login_shell.is_some(),
            )?,
            stdout: self.stdout.as_ref().map(|stdout| file(stdout, "%J.out")),
            stderr: self.stderr.as_ref().map(|stderr| file(stderr, "%J.err")),
            stdin: bytes(&self.stdin),
            pre_exec: bytes(&self.pre_exec),
            login_shell: bytes(&self.login_shell),
            cwd: cwd.into_os_string().into_vec(),
            ..here
        };
        let (options, indices) = (Some(self.options.clone()), self.indices.clone());
        Ok(v1::NewJob {
            options,
            payload: Some(payload),
            indices,
            held: self.is_held,
            interactive: self.interactive.is_some(),
        })
    }

    fn announcement(&self, v1::Submitted { id, queue, .. }: &v1::Submitted) -> String {
        match (self.is_parsable, self.options.queues.is_empty()) {
            (true, _) => id.to_string(),
            (_, true) => format!("Job {id} has been submitted to the default queue [{queue}]."),
            (_, false) => format!("Job {id} has been submitted to the queue [{queue}]."),
        }
    }
}

async fn submit(client: &Client, jobs: Vec<v1::NewJob>) -> Result<Vec<v1::Submitted>> {
    Ok(client.check(client.api().submit(v1::SubmitRequest { jobs }).await)?.results)
}

pub(crate) async fn csub(client: Client, Words { words }: Words) -> Result<u8> {
    let mut given = Draft::default();
    let operands = given.read(&words, Use::Submit)?;
    if let Some(text) = given.information(Use::Submit) {
        return output::say_all(text.lines()).map(|()| 0);
    } else if let Some(file) = &given.pack {
        anyhow::ensure!(operands.is_empty(), "-pack takes its commands from its file");
        return pack(&client, file, &words).await;
    }
    let (draft, command) = Draft::of(&words, true)?;
    let submitted = submit(&client, vec![draft.job(command)?]).await?.pop().unwrap_or_default();
    if let Some(refusal) = &submitted.refusal {
        bail!("{refusal}. Job not submitted.");
    }
    let id = submitted.id;
    output::say(draft.announcement(&submitted))
        .with_context(|| format!("job {id} was submitted, but that cannot be printed"))?;
    if let Some(mode) = draft.interactive {
        output::complain(format!("Job {id} is waiting to be started..."));
        let attach = v1::Attach { job: Some(v1::JobRef { id, index: None }), ..Default::default() };
        let start =
            v1::Start { payload: None, window: (mode != Interactive::Pipes).then(terminal::size) };
        Conversation::new(client.clone(), attach, start).hold(draft.stdin.is_none()).await?;
    }
    if draft.waits || draft.interactive.is_some() { client.wait(id).await } else { Ok(0) }
}

/// Submits a job for each line of a file. A line that cannot be read stops them all.
async fn pack(client: &Client, file: &Path, shared: &[OsString]) -> Result<u8> {
    let script = Script::read(file)?;
    let job = |(place, words): (String, Result<Vec<OsString>>)| {
        let read = |words: Vec<OsString>| {
            let (draft, command) = Draft::of(&[shared, &words].concat(), false)?;
            anyhow::ensure!(draft.interactive.is_none(), "a pack cannot have an interactive job");
            Ok((draft.job(command)?, draft, place.clone()))
        };
        words.and_then(read).map_err(|error| anyhow!("{place}: {error:#}. No job was submitted."))
    };
    let jobs = script.lines_of_words().map(job).collect::<Result<Vec<_>>>()?;
    anyhow::ensure!(!jobs.is_empty(), "{} lists no job", file.display());
    let (mut code, mut awaited) = (0, Vec::new());
    for batch in jobs.chunks(JOBS_PER_REQUEST) {
        let results = submit(client, batch.iter().map(|(job, ..)| job.clone()).collect()).await?;
        let mut announcements = Vec::new();
        for (submitted, (_, draft, place)) in results.iter().zip(batch) {
            if let Some(refusal) = &submitted.refusal {
                output::complain(format!("csub: {place}: {refusal}. Job not submitted."));
                code = FAILED;
            } else {
                announcements.push(draft.announcement(submitted));
                awaited.extend(draft.waits.then_some(submitted.id));
            }
        }
        output::say_all(announcements)?;
    }
    for id in awaited {
        code = code.max(client.wait(id).await?);
    }
    Ok(code)
}

pub(crate) async fn cmod(client: Client, Words { words }: Words) -> Result<u8> {
    let (mut draft, mut jobs, mut rest) = (Draft::default(), Vec::new(), &words[..]);
    while let [job, after @ ..] = draft.read(rest, Use::Modify)? {
        jobs.push(job.to_string_lossy().into_owned());
        rest = after;
    }
    if let Some(text) = draft.information(Use::Modify) {
        return output::say_all(text.lines()).map(|()| 0);
    } else if jobs.is_empty() || draft.options == v1::JobOptions::default() {
        bail!("give what to change and a job, as in `cmod -W 2h 12`");
    } else if !draft.indices.is_empty() || draft.options.queues.len() > 1 {
        bail!("an array's indices cannot be changed, and a job moves to one queue");
    }
    draft.warnings.iter().for_each(|warning| output::complain(format!("cmod: warning: {warning}")));
    control::act(
        &client,
        Filters::default().with(jobs),
        false,
        Action::Modify(draft.options),
        "has its parameters changed",
    )
    .await
}
