//! Job scripts and their directives, as people save them.

use std::{
    ffi::OsString,
    fs::{self, File},
    io::{self, Read},
    os::unix::{ffi::OsStringExt, fs::PermissionsExt},
    path::Path,
};

use anyhow::{Context, Result, anyhow, bail, ensure};

use super::{
    Draft,
    table::{Style, Syntax},
};

const MAX_BYTES: u64 = 8 << 20;
const CURLY_QUOTES: [&str; 5] = ["\u{2018}", "\u{2019}", "\u{201c}", "\u{201d}", "\u{201e}"];
const HARD_SPACE: &str = "\u{a0}";

pub(crate) struct Script {
    /// What messages call it.
    name: String,
    text: Vec<u8>,
}

/// The dialect of a directive, and what follows its prefix.
fn directive(line: &[u8]) -> Option<(&'static str, &[u8])> {
    ["#CSUB", "#BSUB", "#SBATCH", "#PBS"].into_iter().find_map(|known| {
        let (prefix, rest) = line.trim_ascii_start().split_at_checked(known.len())?;
        let is_word = !rest.first().is_some_and(u8::is_ascii_alphanumeric);
        (known.as_bytes().eq_ignore_ascii_case(prefix) && is_word).then_some((known, rest))
    })
}

/// Splits a directive at spaces that are not in quotes, up to a comment. Slurm lets that begin within a word.
fn words(mut line: &[u8], style: Style) -> Result<Vec<OsString>> {
    let (mut words, mut word, mut quote) = (Vec::new(), None::<Vec<u8>>, None);
    while let [byte, rest @ ..] = line {
        let is_typographic =
            CURLY_QUOTES.iter().chain([&HARD_SPACE]).any(|mark| line.starts_with(mark.as_bytes()));
        line = rest;
        match (quote, byte) {
            (None, _) if is_typographic => {
                bail!("it has a typographic quote or space; write a plain one")
            }
            (None, b'#') if word.is_none() || style == Style::Gnu => break,
            (None, b'"' | b'\'') => (quote, word) = (Some(*byte), Some(word.unwrap_or_default())),
            (None, b' ' | b'\t') => words.extend(word.take()),
            (Some(open), _) if open == *byte => quote = None,
            (None | Some(b'"'), b'\\')
                if quote.is_none() || rest.first().is_some_and(|next| b"\"\\$`".contains(next)) =>
            {
                word.get_or_insert_default().extend(line.split_off_first());
            }
            _ => word.get_or_insert_default().push(*byte),
        }
    }
    ensure!(quote.is_none(), "a quote is not closed");
    Ok(words.into_iter().chain(word).map(OsString::from_vec).collect())
}

/// Ends lines as a shell expects. A script with binary data in it, such as an installer, is left alone.
fn with_line_feeds(text: &[u8]) -> Vec<u8> {
    if text.contains(&0) {
        return text.into();
    }
    let line_end = if text.contains(&b'\n') { b'\n' } else { b'\r' };
    let lines =
        text.split(|byte| *byte == line_end).map(|line| line.strip_suffix(b"\r").unwrap_or(line));
    lines.collect::<Vec<_>>().join(&b'\n')
}

impl Script {
    /// Drops a byte order mark and, from a file that was saved with CRLF, the carriage returns.
    fn new(name: String, source: impl Read) -> Result<Self> {
        let mut text = Vec::new();
        source
            .take(MAX_BYTES + 1)
            .read_to_end(&mut text)
            .with_context(|| format!("cannot read {name}"))?;
        ensure!(text.len() as u64 <= MAX_BYTES, "{name} is over {} MB", MAX_BYTES >> 20);
        let is_wide = text.starts_with(b"\xff\xfe")
            || text.starts_with(b"\xfe\xff")
            || text.iter().take(2).any(|byte| *byte == 0);
        ensure!(!is_wide, "{name} is UTF-16; save it as UTF-8");
        let text = text.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&text);
        Ok(Self { name, text: with_line_feeds(text) })
    }

    pub(crate) fn from_stdin() -> Result<Self> {
        let script = Self::new("standard input".into(), io::stdin())?;
        ensure!(
            !script.text.trim_ascii().is_empty(),
            "give a command, or a script as a file or on standard input"
        );
        Ok(script)
    }

    pub(crate) fn read(path: &Path) -> Result<Self> {
        Self::new(
            path.display().to_string(),
            File::open(path).with_context(|| format!("cannot read {}", path.display()))?,
        )
    }

    /// The script in the file that an operand names: one with directives, or one that the shell
    /// could not run by that name. Anything else is a command.
    pub(crate) fn named_by(path: &Path) -> Result<Option<Self>> {
        let Some(found) =
            fs::metadata(path).ok().filter(|found| found.is_file() && found.len() <= MAX_BYTES)
        else {
            return Ok(None);
        };
        let Ok(bytes) = fs::read(path) else { return Ok(None) };
        if bytes.starts_with(b"\x7fELF") {
            return Ok(None);
        }
        let is_runnable = |path: &Path| {
            fs::metadata(path)
                .is_ok_and(|found| found.is_file() && found.permissions().mode() & 0o111 != 0)
        };
        let shell_runs_it = match path.as_os_str().as_encoded_bytes().contains(&b'/') {
            true => found.permissions().mode() & 0o111 != 0,
            false => std::env::split_paths(&std::env::var_os("PATH").unwrap_or_default())
                .any(|dir| is_runnable(&dir.join(path))),
        };
        match Self::new(path.display().to_string(), &bytes[..]) {
            Ok(script) => Ok((script.has_directives() || !shell_runs_it).then_some(script)),
            Err(_) if shell_runs_it => Ok(None),
            Err(error) => Err(error),
        }
    }

    fn lines(&self) -> impl Iterator<Item = (String, &[u8])> {
        self.text
            .split(|byte| *byte == b'\n')
            .zip(1..)
            .map(|(line, number)| (format!("{}, line {number}", self.name), line))
    }

    pub(crate) fn has_directives(&self) -> bool {
        self.text.split(|byte| *byte == b'\n').any(|line| directive(line).is_some())
    }

    /// Each line that is not blank or a comment, with its place.
    pub(crate) fn lines_of_words(&self) -> impl Iterator<Item = (String, Result<Vec<OsString>>)> {
        let words = |line| {
            let words = shlex::bytes::split(line).context("a quote is not closed")?;
            Ok(words.into_iter().map(OsString::from_vec).collect::<Vec<_>>())
        };
        self.lines()
            .map(move |(place, line)| (place, words(line)))
            .filter(|(_, words): &(_, Result<_>)| !words.as_ref().is_ok_and(Vec::is_empty))
    }

    /// Directives end at the first command, since a later one may be in a here-document.
    pub(crate) fn apply_directives<D: AsMut<Draft>>(
        &self,
        syntax: &Syntax<D>,
        into: &mut D,
    ) -> Result<()> {
        let own = if syntax.style == Style::Gnu { &["#SBATCH"][..] } else { &["#CSUB", "#BSUB"] };
        let is_own = |line: &[u8]| directive(line).is_some_and(|(prefix, _)| own.contains(&prefix));
        let mut lines = self.lines();
        let header = lines
            .by_ref()
            .take_while(|(_, line)| line.trim_ascii().first().is_none_or(|first| *first == b'#'));
        let (ours, others): (Vec<_>, Vec<_>) = header.partition(|(_, line)| is_own(line));
        for (place, line) in &ours {
            let (prefix, options) = directive(line).unwrap_or_default();
            if syntax.style == Style::Gnu && !line.starts_with(prefix.as_bytes()) {
                into.as_mut().warn(format!(
                    "{place}: as in Slurm, it is not read unless it starts with {prefix}"
                ));
                continue;
            }
            let apply = |words: Vec<OsString>| match syntax.read(into, &words)? {
                [] => Ok(()),
                [word, ..] => {
                    bail!("`{}` is not an option; quote a value that has spaces", word.display())
                }
            };
            words(options, syntax.style)
                .and_then(apply)
                .map_err(|error| anyhow!("{place}: {error}"))?;
            ensure!(into.as_mut().pack.is_none(), "{place}: -pack cannot be a directive");
        }
        // A script that has directives for several schedulers means each to read its own.
        let foreign = others.iter().find_map(|(place, line)| Some((place, directive(line)?.0)));
        if let Some((place, prefix)) = foreign.filter(|_| ours.is_empty()) {
            into.as_mut().warn(format!("{place}: {} does not read {prefix} lines", syntax.name));
        }
        if let Some((place, _)) = lines.find(|(_, line)| is_own(line)) {
            into.as_mut().warn(format!("{place}: directives after the first command are not read"));
        }
        Ok(())
    }

    pub(crate) fn into_text(self) -> Vec<u8> {
        self.text
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(text: &str) -> Result<(Draft, Vec<u8>)> {
        let (script, mut draft) =
            (Script::new("job.sh".into(), text.as_bytes())?, Draft::default());
        script
            .apply_directives(&crate::submit::options::CSUB, &mut draft)
            .map(|()| (draft, script.into_text()))
    }

    #[test]
    fn a_script_from_windows_reads_like_a_clean_one() {
        let clean =
            "#!/bin/sh\n\n#CSUB -J 'a b' # its name\n##CSUB -n 9\n  #csub -n 2\necho\n#CSUB -n 7\n";
        for text in [
            clean.into(),
            format!("\u{feff}{}", clean.replace('\n', "\r\n")),
            clean.replace('\n', "\r"),
        ] {
            let (draft, text) = read(&text).unwrap();
            assert_eq!(
                (draft.options.name(), draft.options.slots(), &text[..]),
                ("a b", 2, clean.as_bytes())
            );
        }
    }

    #[test]
    fn a_bad_directive_is_named_by_its_line() {
        for (line, message) in [
            ("-J a b", "`b` is not an option"),
            ("-J 'a", "not closed"),
            ("-J “a”", "typographic"),
            ("-P=‘a’", "typographic"),
            ("–n 2", "typographic"),
            ("--no–requeue", "typographic"),
        ] {
            let error = read(&format!("#!/bin/sh\n#CSUB {line}\n")).err().unwrap().to_string();
            assert!(error.starts_with("job.sh, line 2: ") && error.contains(message), "{error}");
        }
    }
}
