//! Files as people save them: their bytes as text, and all of their mistakes in one list.

use std::{collections::BTreeSet, fmt};

use crate::Name;

/// No more than this many of a file's mistakes are shown.
pub const MAX_MISTAKES: usize = 50;
/// What is wrong with text that [`is_garbled`].
pub const NOT_UTF8: &str = "it is not UTF-8, but perhaps GBK or Latin-1; save the file as UTF-8";

/// Bytes that cannot be read as text at all.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
#[error("it is not plain text; if it is UTF-16, save it as UTF-8")]
pub struct NotText {
    /// Where that shows, counted from 1.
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

/// A file's text, with LF at the end of each line. What is not UTF-8 in it is left for [`is_garbled`]
/// to find, where it matters.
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

/// Whether `word` is no more than a slip of the hand from `known`, for where words that are merely
/// alike may both be right.
pub fn is_slip(word: &str, known: &str) -> bool {
    let distance = strsim::damerau_levenshtein(&word.to_lowercase(), &known.to_lowercase());
    distance <= if known.len() < 8 { 1 } else { 2 }
}

/// A line of a file.
#[derive(Debug, Clone, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Place {
    /// What messages call the file; empty if they need not name it.
    pub file: Name,
    /// Counted from 1; 0 stands for the whole file.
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

/// What is wrong with a file. It prints a line for each mistake, in the order of their places.
#[derive(Debug, Clone, Default)]
pub struct Mistakes(BTreeSet<(Place, String)>);

impl Mistakes {
    /// Notes one, unless it has been noted already.
    pub fn add(&mut self, place: &Place, why: impl fmt::Display) {
        self.0.insert((place.clone(), why.to_string()));
        if self.0.len() > MAX_MISTAKES + 1 {
            self.0.pop_last();
        }
    }

    /// The value of a result, or else its error as a mistake.
    pub fn check<T>(&mut self, place: &Place, result: Result<T, impl fmt::Display>) -> Option<T> {
        result.map_err(|why| self.add(place, why)).ok()
    }

    /// Whether there is none.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Whether there are more than will be shown.
    pub fn is_full(&self) -> bool {
        self.0.len() > MAX_MISTAKES
    }

    /// An error if there is any.
    pub fn into_result(self) -> Result<(), Self> {
        if self.is_empty() { Ok(()) } else { Err(self) }
    }
}

impl fmt::Display for Mistakes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let shown = self.0.iter().take(MAX_MISTAKES).map(|(place, why)| format!("{place}: {why}"));
        let more = self.is_full().then(|| "there are more mistakes, which are not shown".into());
        f.write_str(&shown.chain(more).collect::<Vec<_>>().join("\n"))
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
        let (file, mut mistakes) = (Place::file("a"), Mistakes::default());
        (1..=99).rev().chain([2]).for_each(|line| mistakes.add(&file.at(line), "no"));
        let text = mistakes.to_string();
        assert!(text.starts_with("a, line 1: no\na, line 2: no\na, line 3: no\n"), "{text}");
        assert!(text.ends_with("a, line 50: no\nthere are more mistakes, which are not shown"));
    }
}
