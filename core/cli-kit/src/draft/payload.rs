//! This module makes the payload of a job or task: its command, and this process's directory, umask
//! and environment.

use std::{
    ffi::OsString,
    fs,
    os::unix::{ffi::OsStringExt, fs::MetadataExt},
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};
use capstan_api::v1::{self, payload::Command};
use nix::sys::stat::{Mode, umask};

use super::environment;

/// Returns the user's shell, from `SHELL`.
pub fn user_shell() -> OsString {
    std::env::var_os("SHELL").unwrap_or("/bin/sh".into())
}

/// Joins words into one line for the shell, as LSF does.
pub fn joined(words: &[OsString]) -> Command {
    Command::Shell(words.join(" ".as_ref()).into_vec())
}

/// Makes a native command: one operand is a shell line, and several operands are a program and its
/// exact arguments.
pub fn command_of(mut words: Vec<OsString>) -> Command {
    match words.len() {
        1 => Command::Shell(words.remove(0).into_vec()),
        _ => Command::Argv(v1::Argv { words: words.into_iter().map(OsString::into_vec).collect() }),
    }
}

/// Returns the working directory as the shell names it. Under an automounter, only that name works
/// on other hosts.
pub fn working_directory() -> Result<PathBuf> {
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
pub fn payload_here(command: Command) -> Result<v1::Payload> {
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
