//! This module keeps a user's text within one field of a listing that programs split at a
//! delimiter.
//!
//! A delimiter inside such text is written as `\x7c`. Fields that Capstan makes itself are left as they
//! are, since programs expect the commas of a host list and the colons of a time.

use std::fmt::Write;

use capstan_model::names::printable;

/// The headings, in every dialect, of the fields that hold text written by a user or an
/// administrator. A new column of such text must be added here.
const FREE_TEXT: &str = "ACCOUNT COMBINED_RESREQ COMMAND COMMENT CONSTRAINTS DEPENDENCY DESCR \
    EFFECTIVE_RESREQ ERROR_FILE EXEC_CWD EXIT_REASON FEATURES INPUT_FILE JOBNAME JOB_DESCRIPTION JOB_GROUP \
    JOB_NAME NAME ORG OUTPUT_FILE PEND_REASON PROJ_NAME QOS REASON STDERR STDOUT SUB_CWD USER_GROUP WCKEY \
    WORKDIR WORK_DIR";

/// The strings that separate the fields of one listing.
#[derive(Default)]
pub struct Delimiters(Vec<String>);

fn escape(text: &str) -> String {
    let mut escaped = String::new();
    for byte in text.bytes() {
        _ = write!(escaped, "\\x{byte:02x}");
    }
    escaped
}

impl Delimiters {
    /// Takes a single delimiter that the user gave explicitly. An empty string means no delimiter.
    pub fn one(delimiter: &str) -> Self {
        Self(if delimiter.is_empty() { Vec::new() } else { vec![delimiter.into()] })
    }

    /// Finds the delimiters in the text around the fields of a free format, such as `%i|%j`.
    /// Letters, spaces and the punctuation of a path do not count as delimiters, so that
    /// `%Z/%j-%i.out` still gives a usable path.
    pub fn among<'a>(literals: impl IntoIterator<Item = &'a str>) -> Self {
        let is_word = |c: char| c.is_alphanumeric() || c.is_whitespace() || "/-_.".contains(c);
        let pieces = literals.into_iter().flat_map(|literal| literal.split(is_word));
        let mut all: Vec<_> = pieces.filter(|piece| !piece.is_empty()).map(String::from).collect();
        all.sort();
        all.dedup();
        Self(all)
    }

    /// Escapes the delimiters in a field's value, if the field with this heading holds free text.
    pub fn field(&self, heading: &str, value: String) -> String {
        if self.0.is_empty() || !FREE_TEXT.split(' ').any(|own| own.eq_ignore_ascii_case(heading)) {
            return value;
        }
        let value = printable(&value);
        let mut safe = String::new();
        for (at, c) in value.char_indices() {
            // Text that ends with the start of a delimiter could form a whole delimiter with what
            // follows the field.
            let rest = &value[at..];
            let begins_one = |delimiter: &String| {
                rest.starts_with(delimiter.as_str())
                    || (delimiter.starts_with(rest)
                        && [rest, delimiter].concat().starts_with(delimiter.as_str()))
            };
            if self.0.iter().any(begins_one) {
                safe += &escape(c.encode_utf8(&mut [0; 4]));
            } else {
                safe.push(c);
            }
        }
        // An escape has a backslash, an `x` and digits, any of which may be the delimiter.
        for delimiter in &self.0 {
            safe = safe.replace(delimiter, "?");
        }
        safe
    }
}

/// Keeps free text to one value of a record such as `JobName=x JobState=RUNNING`, where a key is a
/// word that starts with a capital.
pub fn escape_keyed_value(value: &str) -> String {
    let mut words: Vec<_> = value.split(' ').map(String::from).collect();
    for word in words.iter_mut().skip(1) {
        let key = word.split('=').next().unwrap_or_default();
        if key.starts_with(|c: char| c.is_ascii_uppercase()) {
            *word = word.replacen('=', &escape("="), 1);
        }
    }
    words.join(" ")
}

#[test]
fn free_text_has_no_delimiter_and_is_otherwise_as_it_was() {
    for (delimiter, name, expected) in [
        ("|", "x|COMPLETED|0:0", r"x\x7cCOMPLETED\x7c0:0"),
        ("^|^", "a|b^c", "a|b^c"),
        ("^|^", "a^|^b^|", r"a\x5e|^b\x5e|"),
        ("x", "axb", r"a\?78b"),
    ] {
        assert_eq!(Delimiters::one(delimiter).field("JobName", name.into()), expected);
    }
    assert_eq!(Delimiters::one(",").field("NodeList", "n[1,3]".into()), "n[1,3]");
    let free = Delimiters::among(["id=", " | ", "/out-", ".txt"]);
    assert_eq!(free.field("NAME", "a b/c-d|e=f".into()), r"a b/c-d\x7ce\x3df");
    assert_eq!(escape_keyed_value("N=1 n=2 JobState=X"), r"N=1 n=2 JobState\x3dX");
}
