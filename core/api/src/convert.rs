//! Converts between the model's types and their messages.

use std::{collections::BTreeMap, time::Duration};

use capstan_model::{
    Attempt, Command, DesiredState, Dialect, EndCause, Exit, Hardware, JobId, JobRef, Limits, Load,
    LoadIndex, Outcome, Output, Payload, Placeholders, Recipients, ResourceUse, Sample, Size,
    Timestamp, Warning,
};

use crate::v1::{self, ended, payload};

/// The most that a job's command and environment may take together.
pub const MAX_PAYLOAD_BYTES: usize = 16 << 20;

/// A duration in whole milliseconds.
pub fn millis(span: Duration) -> u64 {
    span.as_millis().try_into().unwrap_or(u64::MAX)
}

/// An instant that a message gives in seconds.
pub fn from_seconds(seconds: f64) -> Timestamp {
    Timestamp((seconds * 1e3).round() as u64)
}

impl From<JobRef> for v1::JobRef {
    fn from(job: JobRef) -> Self {
        Self { id: job.id.0, index: job.index }
    }
}

impl From<v1::JobRef> for JobRef {
    fn from(job: v1::JobRef) -> Self {
        Self { id: JobId(job.id), index: job.index }
    }
}

impl v1::Attempt {
    /// The field of a message that holds `attempt`.
    pub fn of(attempt: Attempt) -> Option<Self> {
        Some(attempt.into())
    }

    /// The attempt in such a field. An absent field gives an attempt of job 0, which does not exist.
    pub fn read(field: Option<Self>) -> Attempt {
        let Self { job, number } = field.unwrap_or_default();
        Attempt { job: job.unwrap_or_default().into(), number }
    }
}

impl From<Attempt> for v1::Attempt {
    fn from(attempt: Attempt) -> Self {
        Self { job: Some(attempt.job.into()), number: attempt.number }
    }
}

impl From<Payload> for v1::Payload {
    fn from(payload: Payload) -> Self {
        let Payload {
            command,
            arguments,
            environment,
            cwd,
            umask,
            stdout,
            stderr,
            stdin,
            pre_exec,
            login_shell,
        } = payload;
        let file = |Output { path, overwrite }| v1::OutputFile { path, overwrite };
        let command = Some(match command {
            Command::Shell(line) => payload::Command::Shell(line),
            Command::Argv(words) => payload::Command::Argv(v1::Argv { words }),
            Command::Script(text) => payload::Command::Script(text),
        });
        let stdout = Some(file(stdout));
        let stderr = stderr.map(file);
        Self {
            command,
            arguments,
            environment,
            cwd,
            umask,
            stdout,
            stderr,
            stdin,
            pre_exec,
            login_shell,
        }
    }
}

/// Whether any byte is zero. With no early exit the loop is vectorised, and for short texts it is far
/// quicker than a search.
fn has_zero(bytes: &[u8]) -> bool {
    bytes.iter().fold(false, |found, byte| found | (*byte == 0))
}

impl TryFrom<v1::Payload> for Payload {
    type Error = String;

    /// Refuses whatever the kernel could not be given.
    fn try_from(payload: v1::Payload) -> Result<Self, String> {
        if prost::Message::encoded_len(&payload) > MAX_PAYLOAD_BYTES {
            return Err(format!(
                "its command and environment take more than {}",
                Size(MAX_PAYLOAD_BYTES as u64)
            ));
        }
        let v1::Payload {
            command,
            arguments,
            environment,
            cwd,
            umask,
            stdout,
            stderr,
            stdin,
            pre_exec,
            login_shell,
        } = payload;
        let command = match command {
            Some(payload::Command::Shell(line)) if !line.trim_ascii().is_empty() => {
                Command::Shell(line)
            }
            Some(payload::Command::Script(text)) if !text.trim_ascii().is_empty() => {
                Command::Script(text)
            }
            Some(payload::Command::Argv(argv)) if !argv.words.is_empty() => {
                Command::Argv(argv.words)
            }
            _ => return Err("it has no command".into()),
        };
        let file = |v1::OutputFile { path, overwrite }| Output { path, overwrite };
        let stdout =
            stdout.map_or(Output { path: b"capstan-%J.out".into(), overwrite: false }, file);
        let stderr = stderr.map(file);
        let words = match &command {
            Command::Shell(line) => std::slice::from_ref(line),
            Command::Argv(words) => words,
            Command::Script(_) => &arguments,
        };
        let paths = || {
            [&cwd, &stdout.path]
                .into_iter()
                .chain(stderr.iter().map(|file| &file.path))
                .chain(&stdin)
                .chain(&login_shell)
        };
        if paths().chain(words).chain(&environment).chain(&pre_exec).any(|bytes| has_zero(bytes)) {
            return Err("a path, argument or variable holds a zero byte".into());
        }
        if paths().any(Vec::is_empty) || !cwd.starts_with(b"/") {
            return Err("a path is empty, or its working directory is not absolute".into());
        }
        Ok(Self {
            command,
            arguments,
            environment,
            cwd,
            umask: umask & 0o777,
            stdout,
            stderr,
            stdin,
            pre_exec,
            login_shell,
        })
    }
}

impl<'a> From<&'a v1::JobInfo> for Placeholders<'a> {
    fn from(job: &'a v1::JobInfo) -> Self {
        Self {
            job: job.reference(),
            number: job.number,
            host: job.hosts.first().map(String::as_str),
        }
    }
}

impl From<v1::Dialect> for Dialect {
    fn from(dialect: v1::Dialect) -> Self {
        [Self::Native, Self::Lsf, Self::Slurm][dialect as usize]
    }
}

impl From<v1::Recipients> for Recipients {
    fn from(recipients: v1::Recipients) -> Self {
        [Self::All, Self::Command, Self::Tasks][recipients as usize]
    }
}

impl From<Recipients> for v1::Recipients {
    fn from(recipients: Recipients) -> Self {
        [Self::All, Self::Command, Self::Tasks][recipients as usize]
    }
}

impl From<v1::Warning> for Warning {
    fn from(warning: v1::Warning) -> Self {
        let before = Duration::from_millis(warning.before_ms);
        Self { signal: warning.signal, before, recipients: warning.recipients().into() }
    }
}

impl From<Warning> for v1::Warning {
    fn from(Warning { signal, before, recipients }: Warning) -> Self {
        Self {
            signal,
            before_ms: millis(before),
            recipients: v1::Recipients::from(recipients).into(),
        }
    }
}

impl From<DesiredState> for v1::Steering {
    fn from(
        DesiredState { paused, stop, hurried, has_finished, setup, grace, limits }: DesiredState,
    ) -> Self {
        Self {
            paused,
            stop,
            hurried,
            has_finished,
            setup_ms: millis(setup),
            grace_ms: millis(grace),
            run_limit_ms: limits.run.map(millis),
            memory_limit_bytes: limits.memory.map(|size| size.0),
            total_memory_limit_bytes: limits.total_memory.map(|size| size.0),
            lease_ms: limits.lease.map(millis),
        }
    }
}

impl From<v1::Steering> for DesiredState {
    fn from(steering: v1::Steering) -> Self {
        let limits = Limits {
            run: steering.run_limit_ms.map(Duration::from_millis),
            memory: steering.memory_limit_bytes.map(Size),
            total_memory: steering.total_memory_limit_bytes.map(Size),
            lease: steering.lease_ms.map(Duration::from_millis),
        };
        let v1::Steering { paused, stop, hurried, has_finished, setup_ms, grace_ms, .. } = steering;
        Self {
            paused,
            stop,
            hurried,
            has_finished,
            setup: Duration::from_millis(setup_ms),
            grace: Duration::from_millis(grace_ms),
            limits,
        }
    }
}

impl From<v1::Hardware> for Hardware {
    fn from(hardware: v1::Hardware) -> Self {
        Self {
            cores: hardware.cores,
            threads: hardware.threads,
            memory: Size(hardware.memory_bytes),
            swap: Size(hardware.swap_bytes),
            tmp: Size(hardware.tmp_bytes),
            gpus: hardware.gpus.min(u8::MAX.into()),
            host_type: hardware.host_type,
        }
    }
}

impl v1::Status {
    /// The field that holds a load.
    pub fn load_of(load: Load) -> BTreeMap<String, f64> {
        LoadIndex::ALL.into_iter().map(|index| (index.name().into(), load[index])).collect()
    }

    /// The load in this status. An index that is absent or not a number is 0.
    pub fn read_load(&self) -> Load {
        let mut load = Load::default();
        for index in LoadIndex::ALL {
            load[index] = self
                .load
                .get(index.name())
                .copied()
                .filter(|value| value.is_finite())
                .unwrap_or(0.0);
        }
        load
    }
}

impl From<v1::Sample> for Sample {
    fn from(sample: v1::Sample) -> Self {
        Self {
            attempt: v1::Attempt::read(sample.attempt),
            memory: Size(sample.memory_bytes),
            cpu: Duration::from_millis(sample.cpu_ms),
            setup: Duration::from_millis(sample.setup_ms),
        }
    }
}

impl v1::Ended {
    /// The report of an outcome.
    pub fn of(attempt: Attempt, Outcome { exit, cause, used, ago }: Outcome) -> Self {
        Self {
            attempt: v1::Attempt::of(attempt),
            exit: exit.map(|exit| match exit {
                Exit::Code(code) => ended::Exit::Code(code),
                Exit::Signal(signal) => ended::Exit::Signal(signal),
            }),
            starts_others: matches!(cause, Some(EndCause::Declined(_) | EndCause::Postponed(_))),
            is_passing: matches!(cause, Some(EndCause::Postponed(_))),
            cause: cause.and_then(|cause| match cause {
                EndCause::Finished => Some(ended::Cause::Finished(true)),
                EndCause::RunLimit(limit) => Some(ended::Cause::RunLimitMs(millis(limit))),
                EndCause::MemoryLimit(limit) => Some(ended::Cause::MemoryLimitBytes(limit.0)),
                EndCause::NotStarted(why) => Some(ended::Cause::NotStarted(why)),
                EndCause::PreExecFailed(code) => Some(ended::Cause::PreExecFailed(code)),
                EndCause::HostFailed(why) | EndCause::Declined(why) | EndCause::Postponed(why) => {
                    Some(ended::Cause::HostFailed(why))
                }
                EndCause::Lost(host) => Some(ended::Cause::Lost(host.to_string())),
                EndCause::OutOfMemory(host) => Some(ended::Cause::OutOfMemory(host.to_string())),
                // Only the controller knows of these causes, so no host reports them.
                EndCause::Stopped(_) | EndCause::Damaged(_) => None,
            }),
            cpu_ms: millis(used.cpu),
            peak_memory_bytes: used.peak_memory.0,
            ago_ms: millis(ago),
        }
    }

    /// The attempt and outcome in this report.
    pub fn read(self) -> (Attempt, Outcome) {
        let outcome = Outcome {
            exit: self.exit.map(|exit| match exit {
                ended::Exit::Code(code) => Exit::Code(code),
                ended::Exit::Signal(signal) => Exit::Signal(signal & 0x7f),
            }),
            cause: self.cause.map(|cause| match cause {
                ended::Cause::Finished(_) => EndCause::Finished,
                ended::Cause::RunLimitMs(limit) => EndCause::RunLimit(Duration::from_millis(limit)),
                ended::Cause::MemoryLimitBytes(limit) => EndCause::MemoryLimit(Size(limit)),
                ended::Cause::NotStarted(why) => EndCause::NotStarted(why),
                ended::Cause::PreExecFailed(code) => EndCause::PreExecFailed(code),
                ended::Cause::HostFailed(why) if self.is_passing => EndCause::Postponed(why),
                ended::Cause::HostFailed(why) if self.starts_others => EndCause::Declined(why),
                ended::Cause::HostFailed(why) => EndCause::HostFailed(why),
                ended::Cause::Lost(host) => EndCause::Lost(host.into()),
                ended::Cause::OutOfMemory(host) => EndCause::OutOfMemory(host.into()),
            }),
            used: ResourceUse {
                cpu: Duration::from_millis(self.cpu_ms),
                peak_memory: Size(self.peak_memory_bytes),
            },
            ago: Duration::from_millis(self.ago_ms),
        };
        (v1::Attempt::read(self.attempt), outcome)
    }
}

impl std::fmt::Display for v1::Refusal {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.message)
    }
}
