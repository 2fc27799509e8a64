//! Describes what a job runs. The payload is the bulk of a submission, and its private part. It is
//! kept in the store and sent to the agent, and the engine never holds it. Its fields are bytes,
//! because arguments, variables and paths need not be UTF-8.

/// Everything needed to start a job's first process.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Payload {
    /// What to run.
    pub command: Command,
    /// The arguments of a script.
    pub arguments: Vec<Vec<u8>>,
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
    /// The file on standard input, with [`Placeholders`].
    pub stdin: Option<Vec<u8>>,
    /// A shell line that must succeed before the command runs.
    pub pre_exec: Option<Vec<u8>>,
    /// A shell whose login files make the job's environment.
    pub login_shell: Option<Vec<u8>>,
}

/// The name in a `NAME=value` entry of an environment.
pub fn variable_name(variable: &[u8]) -> &[u8] {
    variable.split(|byte| *byte == b'=').next().unwrap_or_default()
}

/// The value of a variable in an environment.
pub fn variable_value<'a>(all: &'a [Vec<u8>], name: &str) -> Option<&'a [u8]> {
    all.iter().find_map(|variable| variable.strip_prefix(name.as_bytes())?.strip_prefix(b"="))
}

/// Adds a variable to an environment, in place of any variable of the same name.
pub fn set_variable(all: &mut Vec<Vec<u8>>, name: &str, value: impl AsRef<[u8]>) {
    all.retain(|variable| variable_name(variable) != name.as_bytes());
    all.push([name.as_bytes(), value.as_ref()].join(&b'='));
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
    /// The command on one line, for listings. A script is shown without its comment lines.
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
    /// The file's path, which may be relative to the working directory and contain
    /// [`Placeholders`].
    pub path: Vec<u8>,
    /// Whether to truncate the file first, rather than append to it.
    pub overwrite: bool,
}

/// The values of the placeholders in the path of a job's file. A number after `%` is a width to pad
/// to with zeros, and `%%` stands for `%`.
#[derive(Debug, Clone, Copy)]
pub struct Placeholders<'a> {
    /// `%J` is the job's id, and `%I` is its array index or 0.
    pub job: crate::JobRef,
    /// `%E` is the job's [number](crate::Numbering).
    pub number: u64,
    /// `%H` is the job's first host, once it has one.
    pub host: Option<&'a str>,
}

impl Placeholders<'_> {
    /// Escapes text, so that none of it is taken for a placeholder.
    pub fn literal(text: &[u8]) -> Vec<u8> {
        text.split(|byte| *byte == b'%').collect::<Vec<_>>().join(&b"%%"[..])
    }

    /// Replaces each placeholder for whose letter and width `meaning` returns text. Everything else
    /// stays as it is.
    pub fn replace(pattern: &[u8], meaning: impl Fn(u8, usize) -> Option<Vec<u8>>) -> Vec<u8> {
        let mut path = Vec::new();
        let mut rest = pattern;
        while let Some((&byte, tail)) = rest.split_first() {
            if byte == b'%'
                && let Some((width, letter, after)) = split_placeholder(tail)
                && let Some(text) = meaning(letter, width)
            {
                path.extend(text);
                rest = after;
            } else {
                path.push(byte);
                rest = tail;
            }
        }
        path
    }

    /// Fills in a pattern's placeholders for this job.
    pub fn fill(&self, pattern: &[u8]) -> Vec<u8> {
        Self::replace(pattern, |letter, width| {
            let number = match letter {
                b'J' => self.job.id.0,
                b'I' => self.job.index.unwrap_or(0).into(),
                b'E' => self.number,
                b'H' => return self.host.map(Vec::from),
                b'%' => return Some(b"%".into()),
                _ => return None,
            };
            Some(format!("{number:0width$}").into())
        })
    }
}

/// Splits the text after a `%` into a width, a letter and the rest.
fn split_placeholder(text: &[u8]) -> Option<(usize, u8, &[u8])> {
    const MAX_WIDTH: usize = 10;
    let mut width = 0;
    for (position, &byte) in text.iter().enumerate() {
        if !byte.is_ascii_digit() {
            return Some((width, byte, &text[position + 1..]));
        }
        width = (width * 10 + usize::from(byte - b'0')).min(MAX_WIDTH);
    }
    None
}

#[test]
fn marks_are_filled_in_and_other_text_is_kept() {
    let job = crate::JobRef { id: crate::JobId(5), index: Some(3) };
    let marks = Placeholders { job, number: 7, host: Some("n1") };
    assert_eq!(marks.fill(b"%J.%3I.%E.%H.%%J.50%x%"), b"5.003.7.n1.%J.50%x%");
    assert_eq!(marks.fill(&Placeholders::literal(b"%J%%")), b"%J%%");
}
