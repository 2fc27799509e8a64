//! Provides the benchmarks with timers, statistics and child processes.

use std::{
    process::{Child, Command, Stdio},
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use nix::{
    sys::signal::{Signal, kill},
    unistd::Pid,
};

/// The longest time that a benchmark waits for any condition.
pub(crate) const TIMEOUT: Duration = Duration::from_secs(900);

/// Runs `work`, and returns the seconds that it took together with its result.
pub(crate) fn timed<T>(work: impl FnOnce() -> Result<T>) -> Result<(f64, T)> {
    let began = Instant::now();
    let result = work()?;
    Ok((began.elapsed().as_secs_f64(), result))
}

/// Returns a quantile of `values`: a `fraction` of 0.5 gives the median, and 1.0 the maximum.
pub(crate) fn quantile(values: &[f64], fraction: f64) -> f64 {
    let mut sorted = values.to_vec();
    sorted.sort_by(f64::total_cmp);
    sorted[((sorted.len() - 1) as f64 * fraction).ceil() as usize]
}

pub(crate) fn median(values: &[f64]) -> f64 {
    quantile(values, 0.5)
}

/// Polls until `condition` holds. The pause grows to 0.5% of the time waited, so that polling
/// neither loads the machine nor distorts a timing.
pub(crate) fn wait_until(what: &str, mut condition: impl FnMut() -> Result<bool>) -> Result<()> {
    let began = Instant::now();
    while !condition()? {
        ensure!(began.elapsed() < TIMEOUT, "gave up waiting for {what}");
        std::thread::sleep(Duration::from_millis(5).max(began.elapsed() / 200));
    }
    Ok(())
}

/// Makes a temporary directory on a real disk. The system's temporary directory may be in memory.
pub(crate) fn temp_dir() -> Result<tempfile::TempDir> {
    Ok(tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR"))?)
}

/// Builds a command that runs a shell line. Cargo's library path is removed, because it would slow
/// down every exec.
pub(crate) fn shell(line: &str) -> Command {
    let mut command = Command::new("sh");
    command.args(["-c", line]).env_remove("LD_LIBRARY_PATH").stdin(Stdio::null());
    command
}

/// Runs a command that must succeed. Returns the seconds that it took, and its standard output.
pub(crate) fn run(command: &mut Command) -> Result<(f64, String)> {
    let (time, output) = timed(|| Ok(command.output()?))?;
    ensure!(
        output.status.success(),
        "{command:?} failed: {}",
        String::from_utf8_lossy(&output.stderr)
    );
    Ok((time, String::from_utf8(output.stdout)?))
}

/// A child process that is sent SIGTERM and awaited when this value is dropped.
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

    /// Returns the seconds of processor time that the process's present threads have had.
    pub(crate) fn processor_time(&self) -> Result<f64> {
        let mut nanoseconds = 0.0;
        for thread in std::fs::read_dir(format!("/proc/{}/task", self.0.id()))? {
            let Ok(line) = std::fs::read_to_string(thread?.path().join("schedstat")) else {
                continue;
            };
            nanoseconds += line.split(' ').next().unwrap_or_default().parse::<f64>()?;
        }
        Ok(nanoseconds / 1e9)
    }

    /// Returns a memory figure from `/proc/PID/status`, such as `VmRSS`, in bytes.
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
