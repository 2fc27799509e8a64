//! Job scripts and packs, as people save them.

use std::{
    ffi::OsString,
    fs::{self, File},
    io::{self, Read},
    os::unix::{ffi::OsStringExt, fs::PermissionsExt},
    path::Path,
};

use anyhow::{Context, Result, anyhow, ensure};
use capstan_model::text::{self, Place};

use super::{Draft, directives::directive, line_ends};

const MAX_BYTES: u64 = 8 << 20;

pub(crate) struct Script {
    file: Place,
    text: Vec<u8>,
    /// A line whose CR is kept.
    doubtful_line: Option<usize>,
    /// Whether its path would be a command, but for a byte order mark or line ends.
    pub(super) is_unfit_command: bool,
}

fn is_runnable(path: &Path) -> bool {
    fs::metadata(path).is_ok_and(|it| it.is_file() && it.permissions().mode() & 0o111 != 0)
}

impl Script {
    /// Drops a byte order mark, and mends the line ends.
    pub(super) fn new(name: impl std::fmt::Display, source: impl Read) -> Result<Self> {
        let (file, mut bytes) = (Place::file(name), Vec::new());
        source
            .take(MAX_BYTES + 1)
            .read_to_end(&mut bytes)
            .with_context(|| format!("cannot read {file}"))?;
        ensure!(bytes.len() as u64 <= MAX_BYTES, "{file} is over {} MB", MAX_BYTES >> 20);
        let unmarked = text::unmarked(&bytes).map_err(|why| anyhow!("{file}: {why}"))?;
        let line_ends::Mended { text, doubtful_line } = line_ends::mend(unmarked);
        Ok(Self { file, text, doubtful_line, is_unfit_command: false })
    }

    pub(crate) fn from_stdin() -> Result<Self> {
        let script = Self::new("standard input", io::stdin())?;
        ensure!(!script.is_blank(), "give a command, or a script as a file or on standard input");
        Ok(script)
    }

    pub(crate) fn read(path: &Path) -> Result<Self> {
        let name = path.display();
        Self::new(&name, File::open(path).with_context(|| format!("cannot read {name}"))?)
    }

    /// The script in the file that an operand names: one with directives, or one that the shell
    /// could not run by that name or as it is saved. Anything else is a command.
    pub(crate) fn named_by(path: &Path) -> Result<Option<Self>> {
        let is_small = fs::metadata(path).is_ok_and(|it| it.is_file() && it.len() <= MAX_BYTES);
        let bytes = is_small.then(|| fs::read(path).ok()).flatten();
        let Some(bytes) = bytes.filter(|bytes| !bytes.starts_with(b"\x7fELF")) else {
            return Ok(None);
        };
        let is_path = path.as_os_str().as_encoded_bytes().contains(&b'/');
        let shell_finds_it = match is_path {
            true => is_runnable(path),
            false => std::env::split_paths(&std::env::var_os("PATH").unwrap_or_default())
                .any(|dir| is_runnable(&dir.join(path))),
        };
        let mut script = match Self::new(path.display(), &bytes[..]) {
            Err(_) if shell_finds_it && !is_path => return Ok(None),
            script => script?,
        };
        script.is_unfit_command = shell_finds_it && is_path && script.text != bytes;
        let is_command = shell_finds_it && !script.is_unfit_command && !script.has_directives();
        Ok((!is_command).then_some(script))
    }

    pub(super) fn lines(&self) -> impl Iterator<Item = (Place, &[u8])> {
        let lines = self.text.split(|byte| *byte == b'\n');
        lines.zip(1..).map(|(line, number)| (self.file.at(number), line))
    }

    pub(super) fn is_blank(&self) -> bool {
        self.text.trim_ascii().is_empty()
    }

    pub(crate) fn has_directives(&self) -> bool {
        self.lines().any(|(_, line)| directive(line).is_some())
    }

    pub(super) fn warn_of_line_ends(&self, draft: &mut Draft) {
        if let Some(line) = self.doubtful_line {
            draft.warn(format!(
                "{}: it ends in a CR that the first line lacks, which is kept since it may be data",
                self.file.at(line)
            ));
        }
    }

    /// Each line that is not blank or a comment, with its place.
    pub(crate) fn lines_of_words(&self) -> impl Iterator<Item = (Place, Result<Vec<OsString>>)> {
        let words = |line: &[u8]| {
            let line = line.strip_suffix(b"\r").unwrap_or(line);
            let words = shlex::bytes::split(line).context("a quote is not closed")?;
            Ok(words.into_iter().map(OsString::from_vec).collect::<Vec<_>>())
        };
        self.lines()
            .map(move |(place, line)| (place, words(line)))
            .filter(|(_, words): &(_, Result<_>)| !words.as_ref().is_ok_and(Vec::is_empty))
    }

    pub(crate) fn into_text(self) -> Vec<u8> {
        self.text
    }
}
