//! What a job runs. This is the bulk of a submission, and the private part of it: it lives in the
//! store and travels to the agent, and the engine never holds it. All of it is bytes, because
//! arguments, variables and paths need not be UTF-8.

/// Everything needed to start a job's first process.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Payload {
    /// What to run.
    pub command: Command,
    /// `NAME=value` entries, in the submitter's order.
    pub environment: Vec<Vec<u8>>,
    /// The working directory.
    pub cwd: Vec<u8>,
    /// The file mode mask.
    pub umask: u32,
    /// Where standard output goes.
    pub stdout: Output,
    /// Where standard error goes, if not with standard output.
    pub stderr: Option<Output>,
    /// The file on standard input, with `%J` and `%I` as in an [`Output`].
    pub stdin: Option<Vec<u8>>,
    /// A shell line that must succeed before the command runs.
    pub pre_exec: Option<Vec<u8>>,
    /// A shell whose login files make the job's environment.
    pub login_shell: Option<Vec<u8>>,
}

/// The three ways to say what a job runs.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Command {
    /// A line for `/bin/sh -c`.
    Shell(Vec<u8>),
    /// A program and its exact arguments.
    Argv(Vec<Vec<u8>>),
    /// The text of a script, run by its `#!` line or else by `/bin/sh`.
    Script(Vec<u8>),
}

impl Command {
    /// The command on one line, for listings. A script shows its lines that are not comments.
    pub fn summary(&self) -> String {
        const MAX_CHARS: usize = 240;
        let lossy = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
        let whole = match self {
            Self::Argv(words) => lossy(&words.join(&b' ')),
            Self::Shell(text) | Self::Script(text) => {
                let text = lossy(text);
                let lines = text.lines().map(str::trim);
                let code = lines.filter(|line| !line.is_empty() && !line.starts_with('#'));
                code.take(MAX_CHARS).collect::<Vec<_>>().join("; ")
            }
        };
        whole.chars().take(MAX_CHARS).collect()
    }
}

/// A file that takes a job's output.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Output {
    /// Its path from the working directory, in which `%J` is the job's id and `%I` its index.
    pub path: Vec<u8>,
    /// Whether to empty it first, rather than append.
    pub overwrite: bool,
}

impl Output {
    /// The path for one job.
    pub fn path_for(&self, job: crate::JobRef) -> Vec<u8> {
        let mut path = Vec::new();
        let mut rest = &self.path[..];
        loop {
            rest = match rest {
                [b'%', b'J', tail @ ..] => {
                    path.extend(job.id.to_string().bytes());
                    tail
                }
                [b'%', b'I', tail @ ..] => {
                    path.extend(job.index.unwrap_or(0).to_string().bytes());
                    tail
                }
                [byte, tail @ ..] => {
                    path.push(*byte);
                    tail
                }
                [] => return path,
            };
        }
    }
}
