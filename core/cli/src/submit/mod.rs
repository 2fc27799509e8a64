//! This module has the native and LSF commands that submit and modify jobs: `csub`, `bsub`, `cmod`
//! and `bmod`.

mod begin;
mod csub;
pub(crate) mod directives;
mod draft;
pub(crate) mod environment;
pub(crate) mod findings;
mod line_ends;
pub(crate) mod options;
mod script;
pub(crate) mod table;
pub(crate) mod values;

use std::{
    ffi::OsString,
    fs,
    os::unix::{ffi::OsStringExt, fs::MetadataExt},
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};
use capstan_api::v1::{self, payload::Command};
use nix::sys::stat::{Mode, umask};

pub(crate) use csub::{modify, submit};
pub(crate) use draft::{Draft, Interactive};
pub(crate) use script::Script;
use table::put;

/// The raw arguments of a command that parses them by an option table.
#[derive(clap::Args)]
#[command(disable_help_flag = true)]
pub(crate) struct RawArgs {
    /// See its own --help
    pub(crate) words: Vec<OsString>,
}

/// Returns the user's shell, from `SHELL`.
pub(crate) fn user_shell() -> OsString {
    std::env::var_os("SHELL").unwrap_or("/bin/sh".into())
}

/// Reads a file that lists hosts.
pub(crate) fn read_host_file(path: &Path) -> Result<String> {
    let read = || anyhow::Ok(capstan_model::text::decode(&fs::read(path)?)?);
    read().with_context(|| format!("cannot read {}", path.display()))
}

/// Joins words into one line for the shell, as LSF does.
pub(crate) fn joined(words: &[OsString]) -> Command {
    Command::Shell(words.join(" ".as_ref()).into_vec())
}

/// Makes a native command: one operand is a shell line, and several operands are a program and its
/// exact arguments.
pub(crate) fn command_of(mut words: Vec<OsString>) -> Command {
    match words.len() {
        1 => Command::Shell(words.remove(0).into_vec()),
        _ => Command::Argv(v1::Argv { words: words.into_iter().map(OsString::into_vec).collect() }),
    }
}

/// Returns the working directory as the shell names it. Under an automounter, only that name works
/// on other hosts.
pub(crate) fn working_directory() -> Result<PathBuf> {
    let identity = |dir: &Path| fs::metadata(dir).map(|found| (found.dev(), found.ino())).ok();
    let named = std::env::var_os("PWD")
        .map(PathBuf::from)
        .filter(|dir| dir.is_absolute() && identity(dir) == identity(Path::new(".")));
    match named {
        Some(dir) => Ok(dir),
        None => std::env::current_dir().context("the working directory cannot be found"),
    }
}

/// Makes a payload that runs a command with this process's directory, umask and environment.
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
