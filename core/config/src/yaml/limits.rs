//! Bounds on what a YAML text may cost to read. Aliases and nesting can make that far more than its size.

use std::cell::Cell;

use saphyr_parser::{Event, Parser};
use serde::de;

use super::Failure;

/// `serde_yaml` stops at this depth too, but only after a scan whose time grows with the square of it.
const MAX_DEPTH: usize = 128;
/// What aliases may add to a file.
const MAX_ALIASED_NODES: usize = 1_000_000;
const MAX_ALIASED_BYTES: usize = 16 << 20;

/// Refuses a text that nests too deep. Any other mistake is left for `serde_yaml` to judge.
pub(super) fn check_depth(text: &str) -> Result<(), Failure> {
    let too_deep = |line| Failure {
        line: Some(line),
        cause: format!("lists and maps nest more than {MAX_DEPTH} deep"),
        is_past_limit: true,
    };
    let mut depth = 0;
    for event in Parser::new_from_str(text) {
        match event {
            Ok((Event::SequenceStart(..) | Event::MappingStart(..), span)) => {
                depth += 1;
                if depth > MAX_DEPTH {
                    return Err(too_deep(span.start.line()));
                }
            }
            Ok((Event::SequenceEnd | Event::MappingEnd, _)) => depth -= 1,
            Ok(_) => {}
            // The parser's scanner reads ahead of its events, and has a limit of its own.
            Err(error) if error.info().contains("recursion limit") => {
                return Err(too_deep(error.marker().line()));
            }
            Err(_) => break,
        }
    }
    Ok(())
}

/// What is left for a tree to take, with every alias written out. `None` once either has run out.
pub(super) struct Allowance {
    nodes: Cell<Option<usize>>,
    bytes: Cell<Option<usize>>,
}

fn take<E: de::Error>(left: &Cell<Option<usize>>, amount: usize) -> Result<(), E> {
    left.set(left.get().and_then(|left| left.checked_sub(amount)));
    left.get().map(drop).ok_or_else(|| E::custom("it is too large"))
}

impl Allowance {
    pub(super) fn for_text(text: &str) -> Self {
        Self {
            nodes: Some(text.len() + MAX_ALIASED_NODES).into(),
            bytes: Some(text.len() + MAX_ALIASED_BYTES).into(),
        }
    }

    pub(super) fn take_node<E: de::Error>(&self) -> Result<(), E> {
        take(&self.nodes, 1)
    }

    pub(super) fn take_text<E: de::Error>(&self, text: &str) -> Result<(), E> {
        take(&self.bytes, text.len())
    }

    /// Names the limit, if that is what a reading failed on.
    pub(super) fn explain(&self, failure: Failure) -> Failure {
        let has_run_out = self.nodes.get().is_none() || self.bytes.get().is_none();
        // `serde_yaml` has its own limit, on the number of aliases that it follows.
        if !has_run_out && !failure.cause.contains("repetition limit") {
            return failure;
        }
        let cause = format!(
            "its aliases (`*name`) stand for too much; they may add {} MB and {MAX_ALIASED_NODES} values",
            MAX_ALIASED_BYTES >> 20
        );
        Failure { line: failure.line, cause, is_past_limit: true }
    }
}
