//! Guesses what a line that is not valid YAML was meant to say.
//!
//! Each guess mends one common mistake, such as a tab or a missing colon, and names that mistake
//! better than the parser can. A repair never adds or removes a line, so line numbers stay true.

use crate::Diagnostic;

/// A mistake that many lines share is reported for only this many of them.
const MAX_LINES_PER_CAUSE: usize = 10;

pub(super) const TAB: &str = "is indented with a tab; YAML takes only spaces";
const PASTED: &str =
    "has a no-break space, a wide colon or a code fence, as pasted text may; retype it";
const UNQUOTED: &str = "has characters that mean something to YAML; put its value in quotes";
const RANGE_IN_LIST: &str = "has a range within a list; put the range in quotes";
const NO_COLON: &str = "is not `key: value`, with a colon and then a space";
const MISALIGNED: &str = "does not line up with the lines above it; check its indentation";

/// A guess at what the file was meant to say.
pub(super) struct Repair {
    /// The whole text, with the repair made.
    pub(super) text: String,
    /// The errors to report for the lines that the repair changed.
    pub(super) errors: Vec<Diagnostic>,
}

/// Lists the repairs that may help a parser that failed at `failed_line`, the likeliest first.
pub(super) fn candidates(text: &str, failed_line: usize) -> Vec<Repair> {
    let rewrite_failed_line =
        |cause, rewrite: &dyn Fn(&str) -> Option<String>| {
            rewrite_lines(text, Some(cause), |line, number| {
                if number == failed_line { rewrite(line) } else { None }
            })
        };
    let mut repairs = Vec::new();
    // A tab on a blank line or before a comment is harmless, so that repair reports no error.
    repairs.extend(rewrite_lines(text, None, |line, _| untab_blank_or_comment(line)));
    for width in [2, 4, 8, 1] {
        repairs.extend(rewrite_lines(text, Some(TAB), |line, _| expand_tabs(line, width)));
    }
    repairs.extend(rewrite_lines(text, Some(PASTED), |line, number| {
        if number <= failed_line { Some(retype_pasted(line)) } else { None }
    }));
    repairs.extend(rewrite_failed_line(RANGE_IN_LIST, &unwrap_list_with_range));
    repairs.extend(rewrite_failed_line(NO_COLON, &insert_colon));
    repairs.extend(rewrite_failed_line(UNQUOTED, &quote_value));
    for columns in [1, -1, 2, -2, 3, -3, 4, -4] {
        repairs.extend(rewrite_failed_line(MISALIGNED, &|line| shift_line(line, columns)));
    }
    repairs
}

/// Replaces each line for which `rewrite`, given the line and its number, returns a new line.
/// Every changed line is reported with `cause`, if there is one. Returns `None` if no line changes.
fn rewrite_lines(
    text: &str,
    cause: Option<&str>,
    rewrite: impl Fn(&str, usize) -> Option<String>,
) -> Option<Repair> {
    let mut repaired = String::new();
    let mut changed = Vec::new();
    for (line, number) in text.lines().zip(1..) {
        match rewrite(line, number) {
            Some(new_line) if new_line != line => {
                repaired.push_str(&new_line);
                changed.push((number, line));
            }
            _ => repaired.push_str(line),
        }
        repaired.push('\n');
    }
    if changed.is_empty() {
        return None;
    }
    let errors = match cause {
        Some(cause) => errors_with_shared_cause(
            changed.into_iter().map(|(number, line)| (number, describe(line, cause))),
        ),
        None => Vec::new(),
    };
    Some(Repair { text: repaired, errors })
}

/// Makes an error of each of the first few line numbers and messages, and counts the rest.
pub(super) fn errors_with_shared_cause(
    mut messages: impl Iterator<Item = (usize, String)>,
) -> Vec<Diagnostic> {
    let shown = messages.by_ref().take(MAX_LINES_PER_CAUSE);
    let mut errors: Vec<_> =
        shown.map(|(line, message)| Diagnostic::error(Some(line), message)).collect();
    let omitted = messages.count();
    if omitted > 0
        && let Some(last) = errors.last_mut()
    {
        last.message += &format!(" (the same on {omitted} more)");
    }
    errors
}

/// Quotes the start of a line, and says what is wrong with the line.
pub(super) fn describe(line: &str, cause: &str) -> String {
    format!("`{:.60}` {cause}", line.trim())
}

/// Splits a line after its indentation, which includes the dashes of list items.
fn split_indentation(line: &str) -> (&str, &str) {
    line.split_at(line.len() - line.trim_start_matches([' ', '\t', '-']).len())
}

pub(super) fn is_indented_with_tab(line: &str) -> bool {
    let (indentation, _) = split_indentation(line);
    indentation.contains('\t')
}

fn is_blank_or_comment(line: &str) -> bool {
    line.trim().is_empty() || line.trim().starts_with('#')
}

fn untab_blank_or_comment(line: &str) -> Option<String> {
    (is_blank_or_comment(line) && is_indented_with_tab(line)).then(|| line.replace('\t', " "))
}

/// Replaces each tab in a line's indentation with `width` spaces, or with one space after a dash.
fn expand_tabs(line: &str, width: usize) -> Option<String> {
    if is_blank_or_comment(line) {
        return None;
    }
    let (indentation, rest) = split_indentation(line);
    Some(indentation.replace("-\t", "- ").replace('\t', &" ".repeat(width)) + rest)
}

/// Removes what pasting from a web page leaves behind: a Markdown code fence, and no-break spaces
/// or a full-width colon around a key.
fn retype_pasted(line: &str) -> String {
    if line.starts_with("```") {
        return String::new();
    }
    let (key, rest) = line.split_at(line.find([':', '#']).unwrap_or(line.len()));
    let key = key.replace('\u{a0}', " ").replacen('\u{ff1a}', ": ", 1);
    key + &rest.replacen(":\u{a0}", ": ", 1)
}

/// Turns `key: [n[1-2], head]` into `key: n[1-2], head`, which Capstan reads as the same list.
fn unwrap_list_with_range(line: &str) -> Option<String> {
    let (key, list) = line.split_once(": [")?;
    let (items, _) = list.rsplit_once(']')?;
    let (before_range, _) = items.split_once('[')?;
    before_range.ends_with(char::is_alphanumeric).then(|| format!("{key}: {items}"))
}

/// Turns `key:value` or `key = value` into `key: value`.
fn insert_colon(line: &str) -> Option<String> {
    let (key, value) = line.split_once([':', '='])?;
    if line.contains(": ") || value.is_empty() {
        return None;
    }
    Some(format!("{key}: {value}"))
}

/// Puts an unquoted value in quotes, and drops the comment that follows it.
fn quote_value(line: &str) -> Option<String> {
    let (key, rest) = line.split_once(": ")?;
    let value = rest.split(" #").next()?.trim();
    if value.starts_with(['"', '\'']) {
        return None;
    }
    Some(format!("{key}: '{}'", value.replace('\'', "''")))
}

/// Moves a line to the right, or to the left if `columns` is negative.
fn shift_line(line: &str, columns: isize) -> Option<String> {
    let content = line.trim_start_matches(' ');
    let indentation = (line.len() - content.len()).checked_add_signed(columns)?;
    Some(" ".repeat(indentation) + content)
}
