//! Decodes the text files that people write, and collects all of a file's mistakes in one list.

use std::{collections::BTreeSet, fmt};

use crate::Name;

/// No more than this many of a file's mistakes are shown.
pub const MAX_MISTAKES: usize = 50;
/// The message for text that [`is_garbled`].
pub const NOT_UTF8: &str = "it is not UTF-8, but perhaps GBK or Latin-1; save the file as UTF-8";

/// Bytes that cannot be read as text at all.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
#[error("it is not plain text; if it is UTF-16, save it as UTF-8")]
pub struct NotText {
    /// The first line that is not text, counted from 1.
    pub line: usize,
}

/// Drops a byte order mark, and refuses UTF-16.
pub fn unmarked(bytes: &[u8]) -> Result<&[u8], NotText> {
    match bytes {
        [0xff, 0xfe, ..] | [0xfe, 0xff, ..] | [0, _, 0, ..] | [_, 0, _, 0, ..] => {
            Err(NotText { line: 1 })
        }
        [0xef, 0xbb, 0xbf, rest @ ..] | rest => Ok(rest),
    }
}

/// Decodes a file, and ends each line with LF. Bytes that are not UTF-8 become replacement
/// characters, which a caller finds with [`is_garbled`] where they matter.
pub fn decode(bytes: &[u8]) -> Result<String, NotText> {
    let text = String::from_utf8_lossy(unmarked(bytes)?);
    let text = text.replace("\r\r\n", "\n").replace("\r\n", "\n").replace('\r', "\n");
    match text.split_once('\0') {
        Some((before, _)) => Err(NotText { line: before.split('\n').count() }),
        None => Ok(text),
    }
}

/// Whether some of the bytes that this text came from were not UTF-8.
pub fn is_garbled(text: &str) -> bool {
    text.contains(char::REPLACEMENT_CHARACTER)
}

/// Whether `word` is a likely typo for `known`. This is stricter than
/// [`did_you_mean`](crate::names::did_you_mean), for places where two similar words may both be
/// right.
pub fn is_slip(word: &str, known: &str) -> bool {
    let distance = strsim::damerau_levenshtein(&word.to_lowercase(), &known.to_lowercase());
    distance <= if known.len() < 8 { 1 } else { 2 }
}

/// A line of a file.
#[derive(Debug, Clone, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Place {
    /// The file's name in messages; empty if they need not name it.
    pub file: Name,
    /// The line, counted from 1; 0 stands for the whole file.
    pub line: usize,
}

impl Place {
    /// A whole file.
    pub fn file(name: impl fmt::Display) -> Self {
        Self { file: name.to_string().into(), line: 0 }
    }

    /// A line of the same file.
    pub fn at(&self, line: usize) -> Self {
        Self { file: self.file.clone(), line }
    }
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (&*self.file, self.line) {
            (file, 0) => f.write_str(file),
            ("", line) => write!(f, "line {line}"),
            (file, line) => write!(f, "{file}, line {line}"),
        }
    }
}

/// The mistakes in a file. `Display` prints a line for each, in the order of their places.
#[derive(Debug, Clone, Default)]
pub struct Mistakes(BTreeSet<(Place, String)>);

impl Mistakes {
    /// Adds a mistake, unless it is in the list already.
    pub fn add(&mut self, place: &Place, why: impl fmt::Display) {
        self.0.insert((place.clone(), why.to_string()));
        if self.0.len() > MAX_MISTAKES + 1 {
            self.0.pop_last();
        }
    }

    /// Returns the value of a result, or adds its error as a mistake.
    pub fn check<T>(&mut self, place: &Place, result: Result<T, impl fmt::Display>) -> Option<T> {
        match result {
            Ok(value) => Some(value),
            Err(why) => {
                self.add(place, why);
                None
            }
        }
    }

    /// Whether there are no mistakes.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Whether there are more mistakes than will be shown.
    pub fn is_full(&self) -> bool {
        self.0.len() > MAX_MISTAKES
    }

    /// Returns the list as an error if it has any mistake.
    pub fn into_result(self) -> Result<(), Self> {
        if self.is_empty() { Ok(()) } else { Err(self) }
    }
}

impl fmt::Display for Mistakes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let shown = self.0.iter().take(MAX_MISTAKES).map(|(place, why)| format!("{place}: {why}"));
        let mut lines: Vec<_> = shown.collect();
        if self.is_full() {
            lines.push("there are more mistakes, which are not shown".into());
        }
        f.write_str(&lines.join("\n"))
    }
}

impl std::error::Error for Mistakes {}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_kind_of_line_end_becomes_a_line_feed() {
        for saved in ["\u{feff}a\r\n\r\nb\r\n", "a\r\rb\r", "a\r\rb\r\n", "a\r\r\n\nb\n"] {
            assert_eq!(decode(saved.as_bytes()).unwrap(), "a\n\nb\n", "{saved:?}");
        }
    }

    #[test]
    fn utf_16_and_binary_data_are_not_text() {
        for (bytes, line) in
            [(&b"\xff\xfe\x1f\x96"[..], 1), (b"a\0b\0", 1), (b"\0a\0b", 1), (b"a\nbcd\0", 2)]
        {
            assert_eq!(decode(bytes), Err(NotText { line }));
        }
    }

    #[test]
    fn the_first_mistakes_are_listed_in_order_and_once() {
        let file = Place::file("a");
        let mut mistakes = Mistakes::default();
        for line in (1..=99).rev().chain([2]) {
            mistakes.add(&file.at(line), "no");
        }
        let text = mistakes.to_string();
        assert!(text.starts_with("a, line 1: no\na, line 2: no\na, line 3: no\n"), "{text}");
        assert!(text.ends_with("a, line 50: no\nthere are more mistakes, which are not shown"));
    }
}
