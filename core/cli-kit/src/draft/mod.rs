//! This module has [`Draft`], the one job request that the options of every dialect fill in.

pub mod environment;
pub mod payload;

use std::{ffi::OsString, os::unix::ffi::OsStringExt, path::PathBuf};

use anyhow::{Result, bail};
use capstan_api::v1::{self, payload::Command};
use capstan_client::Client;
use capstan_model::text::{Mistakes, Place};

use crate::output;
use payload::payload_here;

/// How an interactive job is connected to the submitter's terminal.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Interactive {
    /// The job's standard streams are pipes.
    Pipes,
    /// The job has a pseudo-terminal.
    Terminal,
    /// The job has a pseudo-terminal, and runs the user's shell if it is given no command.
    Shell,
}

/// A job as its options have described it so far. A later option overrides an earlier option.
#[derive(Default)]
pub struct Draft {
    /// The options that the API takes as they are.
    pub options: v1::JobOptions,
    /// The indices of an array, or an empty string for a single job.
    pub indices: String,
    /// Whether the job is submitted held.
    pub is_held: bool,
    /// How the job is connected to this terminal, if it is interactive.
    pub interactive: Option<Interactive>,
    /// How the job's slots divide into Slurm's tasks.
    pub tasks: v1::Tasks,
    /// The signal to send ahead of the run limit.
    pub warning: Option<v1::Warning>,
    /// The file for standard output, and whether to overwrite it.
    pub stdout: Option<(PathBuf, bool)>,
    /// The file for standard error, and whether to overwrite it.
    pub stderr: Option<(PathBuf, bool)>,
    /// The file for standard input.
    pub stdin: Option<OsString>,
    /// The job's working directory, which may be relative to the submitter's.
    pub cwd: Option<PathBuf>,
    /// A shell line to run before the job's command.
    pub pre_exec: Option<OsString>,
    /// The shell whose login files make the job's environment.
    pub login_shell: Option<OsString>,
    /// The arguments of the job's script.
    pub arguments: Vec<OsString>,
    /// Lists that change the environment, as `-env` takes them.
    pub environment: Vec<OsString>,
    /// The option that asked for whole hosts, and the words that say what the job gets instead if
    /// its queue takes no exclusive jobs.
    pub whole_hosts: Option<(&'static str, &'static str)>,
    /// Whether the command waits for the job to end.
    pub waits: bool,
    /// Whether the command prints only the job's id.
    pub is_parsable: bool,
    /// The file of `-pack`, which lists a job on each line.
    pub pack: Option<PathBuf>,
    /// The mistakes in the script's directives, and the line that gave each name.
    pub(crate) directives: Findings,
    /// The warnings that have not been printed yet.
    pub warnings: Vec<String>,
    /// Whether `--help` was given.
    pub wants_help: bool,
    /// Whether `--version` was given.
    pub wants_version: bool,
}

impl AsMut<Self> for Draft {
    fn as_mut(&mut self) -> &mut Self {
        self
    }
}

impl Draft {
    /// Adds a warning, unless the draft has it already.
    pub fn warn(&mut self, warning: String) {
        if !self.warnings.contains(&warning) {
            self.warnings.push(warning);
        }
    }

    /// Prints and forgets the warnings. `command` is the name that begins each line.
    pub fn print_warnings(&mut self, command: &str) {
        for warning in self.warnings.drain(..) {
            output::print_error(format!("{command}: warning: {warning}"));
        }
    }

    /// Settles the options that depend on the cluster: a job gets whole hosts only if its queue
    /// takes exclusive jobs.
    pub async fn resolve(&mut self, client: &Client) -> Result<()> {
        let Some((option, otherwise)) = self.whole_hosts else { return Ok(()) };
        if self.options.exclusive() {
            return Ok(());
        }
        let is_first = |queue: &v1::QueueInfo| {
            self.options.queues.first().map_or(queue.is_default, |name| *name == queue.name)
        };
        match client.queues().await?.into_iter().find(is_first).filter(|queue| !queue.exclusive) {
            Some(queue) => self.warn(format!(
                "{option}: queue `{}` takes no exclusive jobs, so {otherwise}",
                queue.name
            )),
            None => self.options.exclusive = Some(true),
        }
        Ok(())
    }

    /// Builds the job for the API, with this process's directory, umask and environment.
    pub fn job(&self, command: Command, dialect: v1::Dialect) -> Result<v1::NewJob> {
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
        let own = environment::without_job(here.environment);
        let payload = v1::Payload {
            arguments: self.arguments.iter().cloned().map(OsString::into_vec).collect(),
            environment: environment::changed(own, &self.environment, self.login_shell.is_some())?,
            stdout: self.stdout.as_ref().map(|stdout| file(stdout, "%E.out")),
            stderr: self.stderr.as_ref().map(|stderr| file(stderr, "%E.err")),
            stdin: bytes(&self.stdin),
            pre_exec: bytes(&self.pre_exec),
            login_shell: bytes(&self.login_shell),
            cwd: cwd.into_os_string().into_vec(),
            ..here
        };
        Ok(v1::NewJob {
            same_environment: false,
            options: Some(self.options.clone()),
            payload: Some(payload),
            indices: self.indices.clone(),
            held: self.is_held,
            interactive: self.interactive.is_some(),
            dialect: dialect.into(),
            tasks: Some(self.tasks),
            warning: self.warning,
        })
    }
}

/// What reading a script's directives has shown, besides their options.
#[derive(Default)]
pub(crate) struct Findings {
    /// The mistakes, each with its line.
    pub(crate) mistakes: Mistakes,
    /// The line that gave each name which only the cluster can check, by kind and name.
    pub(crate) origins: Vec<((&'static str, String), Place)>,
}
