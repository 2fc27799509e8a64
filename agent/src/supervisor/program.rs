//! A new process's way from the supervisor's fork to its job's command.
//!
//! It joins the job's cgroups, becomes the job's owner, and only then touches a path that the owner gave.

use std::{
    convert::Infallible,
    ffi::{CStr, CString, OsStr},
    fs::{self, File},
    io::{self, Write},
    os::{
        fd::{AsRawFd, OwnedFd, RawFd},
        unix::{ffi::OsStrExt, process::ExitStatusExt},
    },
    path::{Path, PathBuf},
};

use capstan_api::v1;
use capstan_model::{Command, EndCause, Output, Payload, variable_name};
use nix::{
    errno::Errno,
    sys::{
        signal::SigSet,
        stat::{Mode, umask},
    },
    unistd::{self, Gid, Uid},
};

use super::{environment::Environment, start_error::StartError, sys};

pub(super) const SHELL: &[u8] = b"/bin/sh";
pub(super) const DEFAULT_PATH: &[u8] = b"/usr/local/bin:/usr/bin:/bin";

/// Standard streams that the supervisor holds the other ends of.
pub(super) struct Streams {
    pub(super) fds: [OwnedFd; 3],
    pub(super) is_terminal: bool,
}

pub(super) struct Program<'a> {
    pub(super) launch: &'a v1::Launch,
    /// 0 for the job's command.
    pub(super) task: u64,
    /// Whether its cgroup limits its memory.
    pub(super) has_memory_limit: bool,
    /// Capstan's own, as `NAME=value`.
    pub(super) variables: Vec<Vec<u8>>,
    pub(super) payload: Payload,
    /// Where the payload's script has been written.
    pub(super) script: &'a Path,
    /// Writing 0 to each of these puts the process in its cgroups.
    pub(super) cgroup_files: Vec<PathBuf>,
    /// `None` to use the payload's files.
    pub(super) streams: Option<Streams>,
}

pub(super) fn path(bytes: &[u8]) -> &Path {
    Path::new(OsStr::from_bytes(bytes))
}

fn cannot(verb: &str, what: &[u8], error: impl Into<io::Error>) -> EndCause {
    EndCause::NotStarted(format!(
        "cannot {verb} {:.1000}: {}",
        String::from_utf8_lossy(what),
        error.into()
    ))
}

/// The interpreter of a script and its one optional argument, as the kernel would read them.
fn interpreter(script: &[u8]) -> Vec<Vec<u8>> {
    let line = script.strip_prefix(b"#!").and_then(|rest| rest.split(|byte| *byte == b'\n').next());
    let line = line.map(<[u8]>::trim_ascii).filter(|line| !line.is_empty()).unwrap_or(SHELL);
    line.splitn(2, u8::is_ascii_whitespace).map(|word| word.trim_ascii().to_vec()).collect()
}

fn quoted(word: &[u8]) -> Vec<u8> {
    [b"'", &word.split(|byte| *byte == b'\'').collect::<Vec<_>>().join(&b"'\\''"[..])[..], b"'"]
        .concat()
}

impl Program<'_> {
    pub(super) fn fds(&self) -> impl Iterator<Item = RawFd> {
        self.streams.iter().flat_map(|streams| &streams.fds).map(AsRawFd::as_raw_fd)
    }

    /// Comes back only if the command could not be run. `set_up` is called after a pre-execution command.
    pub(super) fn exec(&self, set_up: impl FnOnce()) -> Result<Infallible, EndCause> {
        self.enter_job()?;
        let result = self.run_as_owner(set_up);
        if let Err(EndCause::NotStarted(why)) = &result {
            _ = writeln!(io::stderr(), "capstan: {why}");
        }
        result
    }

    fn enter_job(&self) -> Result<(), StartError> {
        // Once the process is in the job's cgroup, the kernel's allocations count against its limit.
        let over_limit: &[_] = if self.has_memory_limit { &[Errno::ENOMEM] } else { &[] };
        for file in &self.cgroup_files {
            fs::write(file, "0").map_err(|error| {
                StartError::of(&format!("write {}", file.display()), error, over_limit)
            })?;
        }
        self.take_streams()
            .map_err(|error| StartError::of("set up a session", error, over_limit))?;
        self.become_owner().map_err(|error| {
            // EINVAL is for too many groups, or for an id that this user namespace does not map.
            let job_errors = [over_limit, &[Errno::EINVAL]].concat();
            StartError::of(&format!("become user {}", self.launch.user), error, &job_errors)
        })?;
        umask(Mode::from_bits_truncate(self.payload.umask));
        SigSet::empty()
            .thread_set_mask()
            .map_err(|error| StartError::of("unblock signals", error, &[]))
    }

    fn take_streams(&self) -> io::Result<()> {
        unistd::setsid()?;
        let Some(Streams { fds: [stdin, stdout, stderr], is_terminal }) = &self.streams else {
            // Until its own files are open it must not write to the supervisor's log.
            return Ok(unistd::dup2_stderr(io::stdout())?);
        };
        unistd::dup2_stdin(stdin)
            .and(unistd::dup2_stdout(stdout))
            .and(unistd::dup2_stderr(stderr))?;
        is_terminal.then(sys::take_terminal).transpose()?;
        Ok(())
    }

    fn become_owner(&self) -> nix::Result<()> {
        let (uid, gid) = (Uid::from_raw(self.launch.uid), Gid::from_raw(self.launch.gid));
        if !unistd::geteuid().is_root() {
            // Only this account's own jobs have come this far.
            return Ok(());
        }
        let groups: Vec<_> = self.launch.groups.iter().copied().map(Gid::from_raw).collect();
        // Root of a user namespace may not set groups, and has no need to for its own jobs.
        unistd::setgroups(&groups)
            .or_else(|error| if uid.is_root() { Ok(()) } else { Err(error) })?;
        unistd::setresgid(gid, gid, gid).and_then(|()| unistd::setresuid(uid, uid, uid))
    }

    fn run_as_owner(&self, set_up: impl FnOnce()) -> Result<Infallible, EndCause> {
        let Payload { cwd, pre_exec, .. } = &self.payload;
        unistd::chdir(path(cwd))
            .map_err(|error| cannot("enter the working directory", cwd, error))?;
        self.open_files()?;
        let environment = Environment::of(self);
        let entries = environment.entries();
        if let Some(line) = pre_exec {
            let pairs = entries.iter().filter_map(|&variable| {
                Some((variable_name(variable), variable.get(variable_name(variable).len() + 1..)?))
            });
            let mut shell = std::process::Command::new(path(SHELL));
            shell
                .arg("-c")
                .arg(path(line))
                .env_clear()
                .envs(pairs.map(|(name, value)| (path(name), path(value))));
            let status = shell
                .stdin(std::process::Stdio::null())
                .status()
                .map_err(|error| cannot("run", SHELL, error))?;
            if !status.success() {
                return Err(EndCause::PreExecFailed(
                    status.code().unwrap_or(128 + status.signal().unwrap_or(0)),
                ));
            }
            set_up();
        }
        sys::set_search_path(OsStr::from_bytes(environment.get("PATH").unwrap_or(DEFAULT_PATH)));
        let (program, words) = self.command_line(environment.has_logged_in);
        // After a fork each page that is written costs a fault, so the variables are copied once, side by side.
        let block = [entries.join(&0), vec![0]].concat();
        let exec = || {
            let words = words.into_iter().map(CString::new).collect::<Result<Vec<_>, _>>()?;
            let variables = block.split_inclusive(|byte| *byte == 0).map(CStr::from_bytes_with_nul);
            let variables: Vec<_> = variables.flatten().collect();
            Ok::<_, io::Error>(unistd::execvpe(&CString::new(&*program)?, &words, &variables)?)
        };
        exec().map_err(|error| cannot("run", &program, error))
    }

    fn open_files(&self) -> Result<(), EndCause> {
        let Payload { stdin, stdout, stderr, .. } = &self.payload;
        let open = |output: &Output| {
            let name = &output.path;
            let file = File::options().create(true).append(true).open(path(name));
            // Appending even after emptying lets two streams share one file.
            let emptied = file.and_then(|file| {
                if output.overwrite && file.metadata()?.is_file() {
                    file.set_len(0).map(|()| file)
                } else {
                    Ok(file)
                }
            });
            emptied.map_err(|error| cannot("open the output file", name, error))
        };
        let redirect = |result: nix::Result<()>| {
            result.map_err(|error| EndCause::HostFailed(error.to_string()))
        };
        if self.streams.is_none() {
            let file = open(stdout)?;
            redirect(unistd::dup2_stdout(&file).and(unistd::dup2_stderr(&file)))?;
            stderr
                .as_ref()
                .map(|stderr| redirect(unistd::dup2_stderr(open(stderr)?)))
                .transpose()?;
        }
        if let Some(name) = stdin {
            redirect(unistd::dup2_stdin(
                File::open(path(name))
                    .map_err(|error| cannot("open the input file", name, error))?,
            ))?;
        }
        Ok(())
    }

    /// The program to run, and its arguments from the zeroth.
    fn command_line(&self, has_logged_in: bool) -> (Vec<u8>, Vec<Vec<u8>>) {
        let words = match &self.payload.command {
            Command::Shell(line) => vec![SHELL.to_vec(), b"-c".to_vec(), line.clone()],
            Command::Argv(words) => words.clone(),
            // The script is not executed itself, so the spool may be on a `noexec` file system.
            Command::Script(text) => [
                interpreter(text),
                vec![self.script.as_os_str().as_bytes().to_vec()],
                self.payload.arguments.clone(),
            ]
            .concat(),
        };
        let (Some(shell), false) = (&self.payload.login_shell, has_logged_in) else {
            return (words[0].clone(), words);
        };
        let command = words.iter().map(|word| quoted(word)).collect::<Vec<_>>().join(&b' ');
        let line = [b"cd ", &quoted(&self.payload.cwd)[..], b" && exec ", &command].concat();
        let as_login = [b"-", path(shell).file_name().unwrap_or_default().as_bytes()].concat();
        (shell.clone(), vec![as_login, b"-c".to_vec(), line])
    }
}

#[test]
fn a_scripts_first_line_is_read_as_the_kernel_reads_it() {
    let words = |script: &str| {
        interpreter(script.as_bytes())
            .into_iter()
            .map(|word| String::from_utf8(word).unwrap())
            .collect::<Vec<_>>()
    };
    assert_eq!(words("#! /usr/bin/env  -S a b \r\necho"), ["/usr/bin/env", "-S a b"]);
    assert_eq!(words("echo\n#!/bin/bash"), ["/bin/sh"]);
    assert_eq!(words("#!\n"), ["/bin/sh"]);
}
