//! Runs commands and daemons so that they cannot outlive their test.

use std::{
    fs::File,
    io::{Read, Seek, Write},
    process::{Child, Command, Stdio},
};

use nix::{
    sys::signal::{Signal, kill},
    unistd::Pid,
};

/// A running process, which is killed when this value is dropped. Its output goes to files, so that
/// it never blocks on a full pipe.
pub(crate) struct Daemon {
    pub(crate) child: Child,
    output: [File; 2],
}

/// The exit code of a process, and what it printed.
#[derive(Debug)]
pub(crate) struct ProcessOutput {
    /// `None` if the process is still running, or was killed by a signal.
    pub(crate) code: Option<i32>,
    pub(crate) stdout: String,
    pub(crate) stderr: String,
}

pub(crate) trait Run {
    fn start(&mut self) -> Daemon;

    fn run(&mut self) -> ProcessOutput {
        self.start().finish()
    }
}

impl Run for Command {
    fn start(&mut self) -> Daemon {
        let output = [(); 2].map(|()| {
            File::options()
                .read(true)
                .append(true)
                .open(tempfile::NamedTempFile::new().unwrap())
                .unwrap()
        });
        self.stdin(Stdio::piped())
            .stdout(output[0].try_clone().unwrap())
            .stderr(output[1].try_clone().unwrap());
        Daemon { child: self.spawn().unwrap(), output }
    }
}

impl Daemon {
    pub(crate) fn signal(&self, signal: Signal) {
        kill(Pid::from_raw(self.child.id() as i32), signal).unwrap();
    }

    pub(crate) fn input(&mut self, text: &str) {
        self.child.stdin.as_mut().unwrap().write_all(text.as_bytes()).unwrap();
    }

    /// Returns what the process has printed so far.
    pub(crate) fn so_far(&self) -> ProcessOutput {
        let [stdout, stderr] = self.output.each_ref().map(|mut file| {
            let mut bytes = Vec::new();
            file.rewind().unwrap();
            file.read_to_end(&mut bytes).unwrap();
            String::from_utf8_lossy(&bytes).into_owned()
        });
        ProcessOutput { code: None, stdout, stderr }
    }

    /// Closes the process's standard input, and waits for it to exit.
    pub(crate) fn finish(self) -> ProcessOutput {
        self.finish_within(super::TIMEOUT)
    }

    /// Like [`Self::finish`], with the longer timeout that a compiler needs.
    pub(crate) fn finish_building(self) -> ProcessOutput {
        self.finish_within(super::BUILD_TIMEOUT)
    }

    pub(crate) fn is_running(&mut self) -> bool {
        self.child.try_wait().unwrap().is_none()
    }

    fn finish_within(mut self, timeout: std::time::Duration) -> ProcessOutput {
        self.child.stdin = None;
        super::wait_within(timeout, "a command to end", || {
            self.child.try_wait().unwrap().is_some()
        });
        ProcessOutput { code: self.child.wait().unwrap().code(), ..self.so_far() }
    }
}

impl Drop for Daemon {
    fn drop(&mut self) {
        _ = self.child.kill();
        _ = self.child.wait();
        if std::thread::panicking() {
            eprintln!(
                "process {}: {:#?}",
                self.child.id(),
                self.so_far().stderr.lines().collect::<Vec<_>>()
            );
        }
    }
}

impl ProcessOutput {
    /// Asserts that the process succeeded, and returns its standard output.
    #[track_caller]
    pub(crate) fn ok(self) -> String {
        assert_eq!(self.code, Some(0), "{self:#?}");
        self.stdout
    }

    /// Asserts that the process failed without a panic, and that its standard error has `message`.
    #[track_caller]
    pub(crate) fn refused(self, message: &str) {
        assert!(
            matches!(self.code, Some(1 | 2 | 255)) && self.stderr.contains(message),
            "expected `{message}`: {self:#?}"
        );
    }
}
