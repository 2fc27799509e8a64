//! Guesses what a line that is not valid YAML was meant to say.

use crate::{Diagnostic, yaml::Failure};

/// A cause that many lines share is named for so many of them.
const MAX_ALIKE: usize = 10;

/// A guess at what was meant, and the mistakes that it puts right.
pub(super) struct Repair {
    pub(super) text: String,
    pub(super) found: Vec<Diagnostic>,
}

pub(super) fn alike(mut lines: impl Iterator<Item = (usize, String)>) -> Vec<Diagnostic> {
    let shown = lines.by_ref().take(MAX_ALIKE);
    let mut found: Vec<_> = shown.map(|(line, why)| Diagnostic::error(Some(line), why)).collect();
    if let (Some(last), more @ 1..) = (found.last_mut(), lines.count()) {
        last.message += &format!(" (the same on {more} more)");
    }
    found
}

/// A line's indentation, dashes included, and the rest.
fn split_lead(line: &str) -> (&str, &str) {
    line.split_at(line.len() - line.trim_start_matches([' ', '\t', '-']).len())
}

const TAB: &str = "is indented with a tab; YAML takes only spaces";
const PASTED: &str =
    "has a no-break space, a wide colon or a code fence, as pasted text may; retype it";
const UNQUOTED: &str = "has characters that mean something to YAML; put its value in quotes";
const RANGE_IN_LIST: &str = "has a range within a list; put the range in quotes";
const NO_COLON: &str = "is not `key: value`, with a colon and then a space";
const MISALIGNED: &str = "does not line up with the lines above it; check its indentation";

fn quoting(line: &str, cause: &str) -> String {
    format!("`{:.60}` {cause}", line.trim())
}

pub(super) fn unrepaired(text: &str, failure: &Failure) -> String {
    let line = failure.line.and_then(|line| text.lines().nth(line.checked_sub(1)?));
    match line.filter(|line| split_lead(line).0.contains('\t')) {
        Some(line) => quoting(line, TAB),
        None => format!("not valid YAML: {}", failure.cause),
    }
}

/// Changes each line for which `change` gives another. With no cause, that was no mistake.
fn repair(
    text: &str,
    cause: Option<&str>,
    change: impl Fn(&str, usize) -> Option<String>,
) -> Option<Repair> {
    let (mut repaired, mut changed) = (String::new(), Vec::new());
    for (line, number) in text.lines().zip(1..) {
        let new = change(line, number).filter(|new| new != line);
        repaired.extend([new.as_deref().unwrap_or(line), "\n"]);
        changed.extend(new.map(|_| (number, line)));
    }
    let found = changed.iter().filter_map(|(number, line)| Some((*number, quoting(line, cause?))));
    (!changed.is_empty()).then(|| Repair { text: repaired, found: alike(found) })
}

/// What may have been meant, the likelier first.
pub(super) fn repairs(text: &str, failure: &Failure) -> Vec<Repair> {
    let Some(failed) = failure.line else { return Vec::new() };
    let says_nothing = |line: &str| line.trim().is_empty() || line.trim().starts_with('#');
    let has_tab = |line: &str| split_lead(line).0.contains('\t');
    let idle = repair(text, None, |line, _| {
        (says_nothing(line) && has_tab(line)).then(|| line.replace('\t', " "))
    });
    let tabs = [2, 4, 8, 1].map(|width| {
        repair(text, Some(TAB), |line, _| {
            let (lead, rest) = split_lead(line);
            let lead = lead.replace("-\t", "- ").replace('\t', &" ".repeat(width));
            (!says_nothing(line)).then(|| lead + rest)
        })
    });
    let pasted = repair(text, Some(PASTED), |line, number| {
        let (key, rest) = line.split_at(line.find([':', '#']).unwrap_or(line.len()));
        let key = key.replace('\u{a0}', " ").replacen('\u{ff1a}', ": ", 1);
        let plain = key + &rest.replacen(":\u{a0}", ": ", 1);
        (number <= failed).then(|| if line.starts_with("```") { String::new() } else { plain })
    });
    let range = repair(text, Some(RANGE_IN_LIST), |line, number| {
        let (key, list) = line.split_once(": [").filter(|_| number == failed)?;
        let (items, _) = list.rsplit_once(']')?;
        let has_range = items.split_once('[')?.0.ends_with(char::is_alphanumeric);
        has_range.then(|| format!("{key}: {items}"))
    });
    let no_colon = repair(text, Some(NO_COLON), |line, number| {
        let (key, value) = line.split_once([':', '=']).filter(|_| number == failed)?;
        (!line.contains(": ") && !value.is_empty()).then(|| format!("{key}: {value}"))
    });
    let unquoted = repair(text, Some(UNQUOTED), |line, number| {
        let (key, value) = line.split_once(": ").filter(|_| number == failed)?;
        let value = value.split(" #").next()?.trim();
        (!value.starts_with(['"', '\''])).then(|| format!("{key}: '{}'", value.replace('\'', "''")))
    });
    let shifted = [1, -1, 2, -2, 3, -3, 4, -4].map(|shift| {
        repair(text, Some(MISALIGNED), |line, number| {
            let rest = Some(line.trim_start_matches(' ')).filter(|_| number == failed)?;
            Some(" ".repeat((line.len() - rest.len()).checked_add_signed(shift)?) + rest)
        })
    });
    [idle]
        .into_iter()
        .chain(tabs)
        .chain([pasted, range, no_colon, unquoted])
        .chain(shifted)
        .flatten()
        .collect()
}
