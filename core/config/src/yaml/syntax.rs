//! Reports all of a file's mistakes of encoding and YAML syntax at once.
//!
//! A parser stops at the first syntax error. To find the others, each error is repaired in a copy
//! of the text, which is then parsed again. A file that needed a repair is still refused.

use std::cmp::Reverse;

use capstan_model::text;

use super::{
    Document, Failure, Node,
    repair::{self, Repair, errors_with_shared_cause},
};
use crate::{Diagnostic, MAX_BYTES};

/// Each repair costs about a dozen parses, so a file gets only as many repairs as its size goes
/// into this number, though always at least one.
const REPAIR_BUDGET_BYTES: usize = 1 << 20;
const MAX_REPAIRS: usize = 20;

/// Returns the tree that a file would have without its mistakes of encoding and syntax, if they can
/// be repaired, and those mistakes. Where several repairs give valid YAML, the repair whose tree
/// has the lowest `count_diagnostics` is taken.
pub(crate) fn read(
    bytes: &[u8],
    count_diagnostics: impl Fn(&Node) -> usize,
) -> (Option<Document>, Vec<Diagnostic>) {
    if bytes.len() > MAX_BYTES {
        let message = format!("the file is larger than {} MB", MAX_BYTES >> 20);
        return (None, vec![Diagnostic::error(None, message)]);
    }
    let mut text = match text::decode(bytes) {
        Ok(text) => text,
        Err(error) => return (None, vec![Diagnostic::error(Some(error.line), error.to_string())]),
    };
    let mut errors = encoding_errors(bytes, &text);
    let mut repairs_left = (REPAIR_BUDGET_BYTES / text.len().max(1)).clamp(1, MAX_REPAIRS);
    let mut parsed = Document::parse(&text);
    loop {
        let failure = match parsed {
            Ok(document) => return (Some(document), errors),
            Err(failure) => failure,
        };
        if failure.is_past_limit {
            errors.push(Diagnostic::error(failure.line, failure.cause));
            return (None, errors);
        }
        if repairs_left == 0 {
            return (None, errors);
        }
        let Some((repair, reparsed)) = best_repair(&text, &failure, &count_diagnostics) else {
            errors.push(Diagnostic::error(failure.line, describe_unrepaired(&text, &failure)));
            return (None, errors);
        };
        if !repair.errors.is_empty() {
            repairs_left -= 1;
        }
        errors.extend(repair.errors);
        text = repair.text;
        parsed = reparsed;
    }
}

/// Reports the lines that are not UTF-8. `text` is the result of decoding `bytes`.
fn encoding_errors(bytes: &[u8], text: &str) -> Vec<Diagnostic> {
    // A valid file may really contain the character that decoding puts in place of bad bytes.
    if str::from_utf8(bytes).is_ok() {
        return Vec::new();
    }
    let garbled = text.lines().zip(1..).filter(|(line, _)| text::is_garbled(line));
    errors_with_shared_cause(garbled.map(|(_, number)| (number, text::NOT_UTF8.into())))
}

/// Parses every candidate repair, and returns the repair with which the parser gets furthest,
/// together with the result of parsing it. Returns `None` if no repair gets past the failure.
fn best_repair(
    text: &str,
    failure: &Failure,
    count_diagnostics: impl Fn(&Node) -> usize,
) -> Option<(Repair, Result<Document, Failure>)> {
    let attempts = repair::candidates(text, failure.line?).into_iter().map(|repair| {
        let parsed = Document::parse(&repair.text);
        (repair, parsed)
    });
    // Among equally good repairs `min_by_key` takes the first, which is the likeliest.
    let (repair, parsed) = attempts.min_by_key(|(_, parsed)| {
        let (line_reached, diagnostics) = match parsed {
            Ok(document) => (Some(usize::MAX), count_diagnostics(&document.root)),
            Err(next_failure) => (next_failure.line, 0),
        };
        (Reverse(line_reached), diagnostics)
    })?;
    match &parsed {
        Err(next_failure) if next_failure.line <= failure.line => None,
        _ => Some((repair, parsed)),
    }
}

/// Gives the message for a syntax error that no repair helps with.
fn describe_unrepaired(text: &str, failure: &Failure) -> String {
    let line = failure.line.and_then(|number| text.lines().nth(number.checked_sub(1)?));
    match line {
        Some(line) if repair::is_indented_with_tab(line) => repair::describe(line, repair::TAB),
        _ => format!("not valid YAML: {}", failure.cause),
    }
}
