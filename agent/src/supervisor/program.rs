//! Takes a forked process from the supervisor to its job's command.
//!
//! The process joins the job's cgroups and becomes the job's owner. Only then does it touch any
//! path that the owner gave.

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
use prost::Message;

use super::{environment::Environment, start_error::StartError, sys};

pub(super) const SHELL: &[u8] = b"/bin/sh";
pub(super) const DEFAULT_PATH: &[u8] = b"/usr/local/bin:/usr/bin:/bin";

/// The standard input, output and error of a task. The supervisor holds their other ends.
pub(super) struct Streams {
    pub(super) fds: [OwnedFd; 3],
    pub(super) is_terminal: bool,
}

/// The account that a job runs as.
#[derive(Clone, Message)]
pub(super) struct Owner {
    #[prost(string, tag = 1)]
    name: String,
    #[prost(uint32, tag = 2)]
    uid: u32,
    #[prost(uint32, tag = 3)]
    gid: u32,
    #[prost(uint32, repeated, tag = 4)]
    groups: Vec<u32>,
}

impl Owner {
    pub(super) fn of(v1::Launch { user, uid, gid, groups, .. }: &v1::Launch) -> Self {
        Self { name: user.clone(), uid: *uid, gid: *gid, groups: groups.clone() }
    }
}

/// Everything that a forked process needs to run a task.
pub(super) struct Program {
    pub(super) owner: Owner,
    /// Whether the job is interactive.
    pub(super) is_interactive: bool,
    /// The task's number within its job.
    pub(super) task: u64,
    /// Whether the job's cgroup has a memory limit.
    pub(super) has_memory_limit: bool,
    /// The variables that Capstan adds, as `NAME=value`.
    pub(super) variables: Vec<Vec<u8>>,
    pub(super) payload: Payload,
    /// Where the payload's script has been written.
    pub(super) script: PathBuf,
    /// The files to which the process writes 0 to join the job's cgroups.
    pub(super) cgroup_files: Vec<PathBuf>,
    /// The streams of a task with a client. Any other task uses the files that its payload names.
    pub(super) streams: Option<Streams>,
}

pub(super) fn path(bytes: &[u8]) -> &Path {
    Path::new(OsStr::from_bytes(bytes))
}

/// Returns the zeroth argument that makes a shell a login shell, such as `-bash`.
pub(super) fn login_name(shell: &Path) -> Vec<u8> {
    [b"-", shell.file_name().unwrap_or_default().as_bytes()].concat()
}

fn cannot(verb: &str, what: &[u8], error: impl Into<io::Error>) -> EndCause {
    EndCause::NotStarted(format!(
        "cannot {verb} {:.1000}: {}",
        String::from_utf8_lossy(what),
        error.into()
    ))
}

/// Returns the interpreter of a script and its one optional argument, as the kernel would read
/// them.
fn interpreter(script: &[u8]) -> Vec<Vec<u8>> {
    let first_line = script.split(|byte| *byte == b'\n').next().unwrap_or_default();
    let named = first_line.strip_prefix(b"#!").unwrap_or_default().trim_ascii();
    let line = if named.is_empty() { SHELL } else { named };
    line.splitn(2, u8::is_ascii_whitespace).map(|word| word.trim_ascii().to_vec()).collect()
}

/// Quotes a word for the shell.
fn quoted(word: &[u8]) -> Vec<u8> {
    let parts: Vec<_> = word.split(|byte| *byte == b'\'').collect();
    let escaped = parts.join(&br"'\''"[..]);
    [b"'", &escaped[..], b"'"].concat()
}

/// Runs a pre-execution command in the shell, and waits for it.
fn run_pre_exec(line: &[u8], variables: &[&[u8]]) -> Result<(), EndCause> {
    let mut shell = std::process::Command::new(path(SHELL));
    shell.arg("-c").arg(path(line)).env_clear().stdin(std::process::Stdio::null());
    for variable in variables {
        let name = variable_name(variable);
        if let Some(value) = variable.get(name.len() + 1..) {
            shell.env(OsStr::from_bytes(name), OsStr::from_bytes(value));
        }
    }
    let status = shell.status().map_err(|error| cannot("run", SHELL, error))?;
    if status.success() {
        return Ok(());
    }
    let code = status.code().unwrap_or(128 + status.signal().unwrap_or(0));
    Err(EndCause::PreExecFailed(code))
}

/// Replaces this process with `program`, which is searched for in this process's PATH.
fn execute(program: &[u8], words: Vec<Vec<u8>>, variables: &[&[u8]]) -> io::Result<Infallible> {
    // After a fork each page that is written costs a fault, so the variables are copied only once,
    // into a single block.
    let block = [variables.join(&0), vec![0]].concat();
    let words = words.into_iter().map(CString::new).collect::<Result<Vec<_>, _>>()?;
    let variables: Vec<_> = block
        .split_inclusive(|byte| *byte == 0)
        .filter_map(|variable| CStr::from_bytes_with_nul(variable).ok())
        .collect();
    sys::exec(&CString::new(program)?, &words, &variables)
}

/// Opens an output file. The file is in append mode even after it is emptied, so that two streams
/// can share it.
fn open_output(output: &Output) -> Result<File, EndCause> {
    let open = || -> io::Result<File> {
        let file = File::options().create(true).append(true).open(path(&output.path))?;
        if output.overwrite && file.metadata()?.is_file() {
            file.set_len(0)?;
        }
        Ok(file)
    };
    open().map_err(|error| cannot("open the output file", &output.path, error))
}

impl Program {
    pub(super) fn fds(&self) -> impl Iterator<Item = RawFd> {
        self.streams.iter().flat_map(|streams| &streams.fds).map(AsRawFd::as_raw_fd)
    }

    /// Replaces this process with the command, and returns only if that fails. `set_up` is called
    /// when a pre-execution command has succeeded.
    pub(super) fn exec(&self, set_up: impl FnOnce()) -> Result<Infallible, EndCause> {
        self.enter_job()?;
        let result = self.run_as_owner(set_up);
        if let Err(EndCause::NotStarted(why)) = &result {
            _ = io::stderr().write_all(format!("capstan: {why}\n").as_bytes());
        }
        result
    }

    /// Does the steps that need the supervisor's privileges, and then gives those privileges up.
    fn enter_job(&self) -> Result<(), StartError> {
        // Once the process is in the job's cgroup, the kernel's allocations count against its
        // limit.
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
            StartError::of(&format!("become user {}", self.owner.name), error, &job_errors)
        })?;
        umask(Mode::from_bits_truncate(self.payload.umask));
        SigSet::empty()
            .thread_set_mask()
            .map_err(|error| StartError::of("unblock signals", error, &[]))
    }

    /// Starts a session, and connects the task's streams if it has any.
    fn take_streams(&self) -> io::Result<()> {
        unistd::setsid()?;
        let Some(Streams { fds: [stdin, stdout, stderr], is_terminal }) = &self.streams else {
            // Standard error is the supervisor's log, which the job must not write to. Until the
            // job's own files are open, it goes to /dev/null, as standard output does.
            return Ok(unistd::dup2_stderr(io::stdout())?);
        };
        unistd::dup2_stdin(stdin)
            .and(unistd::dup2_stdout(stdout))
            .and(unistd::dup2_stderr(stderr))?;
        if *is_terminal {
            sys::take_terminal()?;
        }
        Ok(())
    }

    fn become_owner(&self) -> nix::Result<()> {
        let uid = Uid::from_raw(self.owner.uid);
        let gid = Gid::from_raw(self.owner.gid);
        if !unistd::geteuid().is_root() {
            // An agent that is not root has refused every job but its own user's already.
            return Ok(());
        }
        let groups: Vec<_> = self.owner.groups.iter().copied().map(Gid::from_raw).collect();
        // Root of a user namespace may not set groups, and has no need to for its own jobs.
        if let Err(error) = unistd::setgroups(&groups)
            && !uid.is_root()
        {
            return Err(error);
        }
        unistd::setresgid(gid, gid, gid)?;
        unistd::setresuid(uid, uid, uid)
    }

    fn run_as_owner(&self, set_up: impl FnOnce()) -> Result<Infallible, EndCause> {
        let Payload { cwd, pre_exec, .. } = &self.payload;
        unistd::chdir(path(cwd))
            .map_err(|error| cannot("enter the working directory", cwd, error))?;
        self.open_files()?;
        let environment = Environment::of(self);
        let entries = environment.entries();
        if let Some(line) = pre_exec {
            run_pre_exec(line, &entries)?;
            set_up();
        }
        sys::set_search_path(OsStr::from_bytes(environment.get("PATH").unwrap_or(DEFAULT_PATH)));
        let (program, words) = self.command_line(environment.has_logged_in);
        execute(&program, words, &entries).map_err(|error| cannot("run", &program, error))
    }

    /// Connects the standard streams to the files that the payload names.
    fn open_files(&self) -> Result<(), EndCause> {
        let Payload { stdin, stdout, stderr, .. } = &self.payload;
        let failed = |error: Errno| EndCause::HostFailed(error.to_string());
        if self.streams.is_none() {
            let file = open_output(stdout)?;
            unistd::dup2_stdout(&file).and(unistd::dup2_stderr(&file)).map_err(failed)?;
            if let Some(stderr) = stderr {
                unistd::dup2_stderr(open_output(stderr)?).map_err(failed)?;
            }
        }
        if let Some(name) = stdin {
            let file = File::open(path(name))
                .map_err(|error| cannot("open the input file", name, error))?;
            unistd::dup2_stdin(file).map_err(failed)?;
        }
        Ok(())
    }

    /// Returns the program to run, and its arguments, beginning with the zeroth.
    fn command_line(&self, has_logged_in: bool) -> (Vec<u8>, Vec<Vec<u8>>) {
        let words = match &self.payload.command {
            Command::Shell(line) => vec![SHELL.to_vec(), b"-c".to_vec(), line.clone()],
            Command::Argv(words) => words.clone(),
            // The interpreter is run directly, so that scripts may be on a `noexec` file system.
            Command::Script(text) => [
                interpreter(text),
                vec![self.script.as_os_str().as_bytes().to_vec()],
                self.payload.arguments.clone(),
            ]
            .concat(),
        };
        let shell = match &self.payload.login_shell {
            Some(shell) if !has_logged_in => shell,
            _ => return (words[0].clone(), words),
        };
        // Login files may change the directory, so the shell changes back before it runs the
        // command.
        let command = words.iter().map(|word| quoted(word)).collect::<Vec<_>>().join(&b' ');
        let line = [b"cd ", &quoted(&self.payload.cwd)[..], b" && exec ", &command].concat();
        (shell.clone(), vec![login_name(path(shell)), b"-c".to_vec(), line])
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
