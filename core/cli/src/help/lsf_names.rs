//! This module rewrites help text with the names of LSF's commands.

use clap::Subcommand;

use crate::registry::Tool;

/// Replaces the name of each native command in a text with its LSF name, if it has one.
pub(super) fn as_lsf(text: &str) -> String {
    let twin = |word: &str| match word {
        "cview" => Some("bpeek".into()),
        "csadmin" => Some("badmin".into()),
        _ => Some(format!("b{}", word.strip_prefix('c')?)).filter(|it| Tool::has_subcommand(it)),
    };
    let is_gap = |c: char| !c.is_ascii_alphanumeric();
    let piece = |piece: &str| {
        let (word, gap) = piece.split_at(piece.find(is_gap).unwrap_or(piece.len()));
        twin(word).unwrap_or(word.into()) + gap
    };
    text.split_inclusive(is_gap).map(piece).collect()
}
