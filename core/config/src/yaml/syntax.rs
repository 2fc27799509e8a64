//! Names the lines that YAML cannot take. A parser stops at the first, so each is put right in a copy,
//! and the rest of the file's mistakes are found in that.

use std::cmp::Reverse;

use capstan_model::text;

use crate::{
    Diagnostic, MAX_BYTES,
    yaml::{
        Document, Failure, Node,
        repair::{Repair, alike, repairs, unrepaired},
    },
};

/// Each repair costs a dozen parses, so a large file gets fewer.
const REPAIRED_BYTES: usize = 1 << 20;
const MAX_REPAIRS: usize = 20;
/// Gives the mistakes in a file's encoding and syntax, and the tree that it would have without them.
/// Of two guesses the one is taken whose tree has fewer `doubts`.
pub(crate) fn read(
    bytes: &[u8],
    doubts: impl Fn(&Node) -> usize,
) -> (Option<Document>, Vec<Diagnostic>) {
    if bytes.len() > MAX_BYTES {
        let message = format!("the file is larger than {} MB", MAX_BYTES >> 20);
        return (None, vec![Diagnostic::error(None, message)]);
    }
    let mut text = match text::decode(bytes) {
        Ok(text) => text,
        Err(why) => return (None, vec![Diagnostic::error(Some(why.line), why.to_string())]),
    };
    let garbled = text.lines().zip(1..).filter(|(line, _)| text::is_garbled(line));
    let garbled = garbled.filter(|_| str::from_utf8(bytes).is_err());
    let mut found = alike(garbled.map(|(_, number)| (number, text::NOT_UTF8.into())));
    let mut repairs_left = (REPAIRED_BYTES / text.len().max(1)).clamp(1, MAX_REPAIRS);
    let mut parsed = Document::parse(&text);
    loop {
        let failure = match parsed {
            Ok(document) => return (Some(document), found),
            Err(Failure { line, cause, is_past_limit: true }) => {
                found.push(Diagnostic::error(line, cause));
                return (None, found);
            }
            Err(_) if repairs_left == 0 => return (None, found),
            Err(failure) => failure,
        };
        let tried = repairs(&text, &failure).into_iter().map(|it| (Document::parse(&it.text), it));
        let best = tried.min_by_key(|(parsed, _)| match parsed {
            Ok(document) => (Reverse(Some(usize::MAX)), doubts(&document.root)),
            Err(next) => (Reverse(next.line), 0),
        });
        let gets_further = |(parsed, _): &(Result<Document, Failure>, Repair)| {
            parsed.as_ref().err().is_none_or(|next| next.line > failure.line)
        };
        let Some((next, repair)) = best.filter(gets_further) else {
            found.push(Diagnostic::error(failure.line, unrepaired(&text, &failure)));
            return (None, found);
        };
        repairs_left -= usize::from(!repair.found.is_empty());
        found.extend(repair.found);
        (text, parsed) = (repair.text, next);
    }
}
