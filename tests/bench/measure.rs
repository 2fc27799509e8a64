//! Clocks, statistics and processes.

use std::{
    process::{Child, Command, Stdio},
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use nix::{
    sys::signal::{Signal, kill},
    unistd::Pid,
};

/// The longest that anything is waited for.
pub(crate) const PATIENCE: Duration = Duration::from_secs(900);

/// The seconds that some work takes, and its result.
pub(crate) fn timed<T>(work: impl FnOnce() -> Result<T>) -> Result<(f64, T)> {
    let began = Instant::now();
    let result = work()?;
    Ok((began.elapsed().as_secs_f64(), result))
}

/// The value that this part of them is not over.
pub(crate) fn quantile(values: &[f64], part: f64) -> f64 {
    let mut sorted = values.to_vec();
    sorted.sort_by(f64::total_cmp);
    sorted[((sorted.len() - 1) as f64 * part).ceil() as usize]
}

pub(crate) fn median(values: &[f64]) -> f64 {
    quantile(values, 0.5)
}

pub(crate) fn until(what: &str, mut is_so: impl FnMut() -> Result<bool>) -> Result<()> {
    let began = Instant::now();
    while !is_so()? {
        ensure!(began.elapsed() < PATIENCE, "gave up waiting for {what}");
        std::thread::sleep(Duration::from_millis(5).max(began.elapsed() / 200));
    }
    Ok(())
}

/// A directory on a real disk, which the system's temporary one may not be.
pub(crate) fn scratch() -> Result<tempfile::TempDir> {
    Ok(tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR"))?)
}

/// A line for the shell. Cargo's library path would slow every exec.
pub(crate) fn shell(line: &str) -> Command {
    let mut command = Command::new("sh");
    command.args(["-c", line]).env_remove("LD_LIBRARY_PATH").stdin(Stdio::null());
    command
}

/// Runs a command that must succeed. Gives its seconds and its output.
pub(crate) fn run(command: &mut Command) -> Result<(f64, String)> {
    let (time, output) = timed(|| Ok(command.output()?))?;
    ensure!(
        output.status.success(),
        "{command:?} failed: {}",
        String::from_utf8_lossy(&output.stderr)
    );
    Ok((time, String::from_utf8(output.stdout)?))
}

/// A process that is ended when this is dropped.
pub(crate) struct Daemon(Child);

impl Daemon {
    pub(crate) fn start(command: &mut Command) -> Result<Self> {
        Ok(Self(command.stdout(Stdio::null()).spawn()?))
    }

    pub(crate) fn is_running(&mut self) -> bool {
        matches!(self.0.try_wait(), Ok(None))
    }

    pub(crate) fn crash(&mut self) -> Result<()> {
        self.0.kill()?;
        Ok(self.0.wait().map(drop)?)
    }

    /// The bytes of a line of its status, such as `VmRSS`.
    pub(crate) fn memory(&self, key: &str) -> Result<f64> {
        let status = std::fs::read_to_string(format!("/proc/{}/status", self.0.id()))?;
        let value =
            status.lines().find_map(|line| line.strip_prefix(key)?.split_whitespace().nth(1));
        Ok(value.context("the process has gone")?.parse::<f64>()? * 1024.0)
    }
}

impl Drop for Daemon {
    fn drop(&mut self) {
        if self.is_running() {
            _ = kill(Pid::from_raw(self.0.id() as i32), Signal::SIGTERM);
            _ = self.0.wait();
        }
    }
}
