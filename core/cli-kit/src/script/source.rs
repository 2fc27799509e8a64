//! This module reads job scripts and `-pack` files, however an editor saved them.

use std::{
    ffi::OsString,
    fs::{self, File},
    io::{self, Read},
    os::unix::{ffi::OsStringExt, fs::PermissionsExt},
    path::Path,
};

use anyhow::{Context, Result, anyhow, ensure};
use capstan_model::text::{self, Place};

use super::line_ends;
use crate::draft::Draft;

pub(super) const PREFIXES: [&str; 4] = ["#CSUB", "#BSUB", "#SBATCH", "#PBS"];

/// Splits a directive into its prefix, such as `#BSUB`, and its options. Returns `None` for any
/// other line.
pub(super) fn directive(line: &[u8]) -> Option<(&'static str, &[u8])> {
    PREFIXES.into_iter().find_map(|known| {
        let (prefix, rest) = line.trim_ascii_start().split_at_checked(known.len())?;
        let is_word = !rest.first().is_some_and(u8::is_ascii_alphanumeric);
        (known.as_bytes().eq_ignore_ascii_case(prefix) && is_word).then_some((known, rest))
    })
}

const MAX_BYTES: u64 = 8 << 20;

/// The text of a script, with its byte order mark dropped and its line ends converted.
pub struct Script {
    file: Place,
    text: Vec<u8>,
    /// The first line whose CR was kept, because the CR may be data.
    kept_cr_line: Option<usize>,
    /// Whether the script's path would run as a command, but for a byte order mark or CRLF line
    /// ends.
    pub needs_conversion: bool,
}

fn is_runnable(path: &Path) -> bool {
    fs::metadata(path).is_ok_and(|it| it.is_file() && it.permissions().mode() & 0o111 != 0)
}

impl Script {
    /// Reads a script, drops its byte order mark, and converts its line ends.
    pub(super) fn new(name: impl std::fmt::Display, source: impl Read) -> Result<Self> {
        let file = Place::file(name);
        let mut bytes = Vec::new();
        source
            .take(MAX_BYTES + 1)
            .read_to_end(&mut bytes)
            .with_context(|| format!("cannot read {file}"))?;
        ensure!(bytes.len() as u64 <= MAX_BYTES, "{file} is over {} MB", MAX_BYTES >> 20);
        let unmarked = text::unmarked(&bytes).map_err(|why| anyhow!("{file}: {why}"))?;
        let line_ends::Converted { text, kept_cr_line } = line_ends::convert(unmarked);
        Ok(Self { file, text, kept_cr_line, needs_conversion: false })
    }

    /// Reads a script from standard input. Fails if the script is blank.
    pub fn from_stdin() -> Result<Self> {
        let script = Self::new("standard input", io::stdin())?;
        ensure!(!script.is_blank(), "give a command, or a script as a file or on standard input");
        Ok(script)
    }

    /// Reads a script from a file.
    pub fn read(path: &Path) -> Result<Self> {
        let name = path.display();
        Self::new(&name, File::open(path).with_context(|| format!("cannot read {name}"))?)
    }

    /// Reads the file that an operand names, if that file is to be submitted as a script: it has
    /// directives, or the shell could not run it by that name or as it is saved. Returns `None` for
    /// any other operand, which is a command.
    pub fn named_by(path: &Path) -> Result<Option<Self>> {
        let is_small = fs::metadata(path).is_ok_and(|it| it.is_file() && it.len() <= MAX_BYTES);
        if !is_small {
            return Ok(None);
        }
        let Ok(bytes) = fs::read(path) else { return Ok(None) };
        if bytes.starts_with(b"\x7fELF") {
            return Ok(None);
        }
        let is_path = path.as_os_str().as_encoded_bytes().contains(&b'/');
        let shell_finds_it = if is_path {
            is_runnable(path)
        } else {
            std::env::split_paths(&std::env::var_os("PATH").unwrap_or_default())
                .any(|dir| is_runnable(&dir.join(path)))
        };
        let mut script = match Self::new(path.display(), &bytes[..]) {
            Err(_) if shell_finds_it && !is_path => return Ok(None),
            script => script?,
        };
        script.needs_conversion = shell_finds_it && is_path && script.text != bytes;
        let is_command = shell_finds_it && !script.needs_conversion && !script.has_directives();
        Ok((!is_command).then_some(script))
    }

    pub(super) fn lines(&self) -> impl Iterator<Item = (Place, &[u8])> {
        let lines = self.text.split(|byte| *byte == b'\n');
        lines.zip(1..).map(|(line, number)| (self.file.at(number), line))
    }

    /// Whether the script holds nothing but white space.
    pub fn is_blank(&self) -> bool {
        self.text.trim_ascii().is_empty()
    }

    /// Whether any line is a directive, for any scheduler.
    pub fn has_directives(&self) -> bool {
        self.lines().any(|(_, line)| directive(line).is_some())
    }

    /// Warns if a line keeps a CR that may be data.
    pub fn warn_of_line_ends(&self, draft: &mut Draft) {
        if let Some(line) = self.kept_cr_line {
            draft.warn(format!(
                "{}: it ends in a CR that the first line lacks, which is kept since it may be data",
                self.file.at(line)
            ));
        }
    }

    /// Splits each line that is not blank or a comment into words, and returns it with its place.
    pub fn lines_of_words(&self) -> impl Iterator<Item = (Place, Result<Vec<OsString>>)> {
        let words = |line: &[u8]| {
            let line = line.strip_suffix(b"\r").unwrap_or(line);
            let words = shlex::bytes::split(line).context("a quote is not closed")?;
            Ok(words.into_iter().map(OsString::from_vec).collect::<Vec<_>>())
        };
        self.lines()
            .map(move |(place, line)| (place, words(line)))
            .filter(|(_, words): &(_, Result<_>)| !words.as_ref().is_ok_and(Vec::is_empty))
    }

    /// Returns the script's text, as the job will run it.
    pub fn into_text(self) -> Vec<u8> {
        self.text
    }
}
