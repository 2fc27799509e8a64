//! The one request that the options of every dialect fill in.

use std::{ffi::OsString, os::unix::ffi::OsStringExt, path::PathBuf};

use anyhow::{Result, bail};
use capstan_api::v1::{self, payload::Command};

use super::{environment, findings, payload_here};
use crate::{client::Client, output};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Interactive {
    Pipes,
    Terminal,
    Shell,
}

/// What the options have said so far. A later one overrides an earlier.
#[derive(Default)]
pub(crate) struct Draft {
    pub(crate) options: v1::JobOptions,
    pub(crate) indices: String,
    pub(crate) is_held: bool,
    pub(crate) interactive: Option<Interactive>,
    pub(crate) tasks: v1::Tasks,
    pub(crate) warning: Option<v1::Warning>,
    /// Each with whether to overwrite it.
    pub(crate) stdout: Option<(PathBuf, bool)>,
    pub(crate) stderr: Option<(PathBuf, bool)>,
    pub(crate) stdin: Option<OsString>,
    pub(crate) cwd: Option<PathBuf>,
    pub(crate) pre_exec: Option<OsString>,
    pub(crate) login_shell: Option<OsString>,
    pub(crate) arguments: Vec<OsString>,
    /// Lists that change the environment, as `-env` takes them.
    pub(crate) environment: Vec<OsString>,
    /// The option that asks for whole hosts where its queue allows that, and what it gets where not.
    pub(crate) whole_hosts: Option<(&'static str, &'static str)>,
    pub(crate) waits: bool,
    pub(crate) is_parsable: bool,
    pub(crate) pack: Option<PathBuf>,
    pub(crate) directives: findings::Findings,
    pub(crate) warnings: Vec<String>,
    pub(crate) wants_help: bool,
    pub(crate) wants_version: bool,
}

impl AsMut<Self> for Draft {
    fn as_mut(&mut self) -> &mut Self {
        self
    }
}

impl Draft {
    pub(crate) fn warn(&mut self, warning: String) {
        if !self.warnings.contains(&warning) {
            self.warnings.push(warning);
        }
    }

    pub(crate) fn print_warnings(&mut self, command: &str) {
        self.warnings
            .drain(..)
            .for_each(|warning| output::complain(format!("{command}: warning: {warning}")));
    }

    /// Settles what depends on the cluster.
    pub(crate) async fn consult(&mut self, client: &Client) -> Result<()> {
        if !self.indices.is_empty() && self.options.dependency().contains("[*]") {
            self.warn(
                "elements are not paired with those of another array; each waits for all of it"
                    .into(),
            );
        }
        let Some((option, otherwise)) = self.whole_hosts.filter(|_| !self.options.exclusive())
        else {
            return Ok(());
        };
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

    pub(crate) fn job(&self, command: Command, dialect: v1::Dialect) -> Result<v1::NewJob> {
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
