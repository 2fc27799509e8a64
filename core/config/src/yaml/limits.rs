//! Limits the cost of parsing a YAML text. Aliases and deep nesting can make a small text expensive.

use std::cell::Cell;

use saphyr_parser::{Event, Parser};
use serde::de;

use super::Failure;

/// The deepest nesting of lists and maps. `serde_yaml` has the same limit, but applies it only
/// after a scan whose time grows with the square of the depth.
const MAX_DEPTH: usize = 128;
/// The most nodes that aliases may add to a file's tree.
const MAX_ALIASED_NODES: usize = 1_000_000;
/// The most text that aliases may add to a file's tree.
const MAX_ALIASED_BYTES: usize = 16 << 20;

/// Refuses a text that nests too deeply. Any other mistake is left for `serde_yaml` to judge.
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
            // The parser's scanner reads ahead of its events, and may reach its own limit first.
            Err(error) if error.info().contains("recursion limit") => {
                return Err(too_deep(error.marker().line()));
            }
            Err(_) => break,
        }
    }
    Ok(())
}

/// How much more a tree may grow while it is built, with every alias written out in full.
/// A count becomes `None` once it is overspent.
pub(super) struct SizeBudget {
    nodes_left: Cell<Option<usize>>,
    bytes_left: Cell<Option<usize>>,
}

impl SizeBudget {
    /// The budget covers the text itself, which has at most a node for each byte, and its aliases.
    pub(super) fn for_text(text: &str) -> Self {
        Self {
            nodes_left: Cell::new(Some(text.len() + MAX_ALIASED_NODES)),
            bytes_left: Cell::new(Some(text.len() + MAX_ALIASED_BYTES)),
        }
    }

    pub(super) fn spend_node<E: de::Error>(&self) -> Result<(), E> {
        spend(&self.nodes_left, 1)
    }

    pub(super) fn spend_text<E: de::Error>(&self, text: &str) -> Result<(), E> {
        spend(&self.bytes_left, text.len())
    }

    /// Rewrites a failure that aliases caused so that it names the limit, and leaves others alone.
    pub(super) fn explain(&self, failure: Failure) -> Failure {
        let is_overspent = self.nodes_left.get().is_none() || self.bytes_left.get().is_none();
        // `serde_yaml` has its own limit on the number of aliases that it follows.
        if !is_overspent && !failure.cause.contains("repetition limit") {
            return failure;
        }
        let cause = format!(
            "its aliases (`*name`) stand for too much; they may add {} MB and {MAX_ALIASED_NODES} values",
            MAX_ALIASED_BYTES >> 20
        );
        Failure { line: failure.line, cause, is_past_limit: true }
    }
}

fn spend<E: de::Error>(left: &Cell<Option<usize>>, amount: usize) -> Result<(), E> {
    left.set(left.get().and_then(|left| left.checked_sub(amount)));
    if left.get().is_none() {
        return Err(E::custom("it is too large"));
    }
    Ok(())
}
