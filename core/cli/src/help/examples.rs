//! This module looks up each command's examples in `examples.txt`.

use super::lsf_names::as_lsf;

/// A command's examples follow a line that has the command's words in brackets.
const EXAMPLES: &str = include_str!("examples.txt");

pub(super) fn sections() -> impl Iterator<Item = (&'static str, &'static str)> {
    EXAMPLES.split("\n[").filter_map(|section| section.split_once("]\n"))
}

/// Returns a command's example lines and their comments. An LSF command with no examples of its own
/// gets those of its native twin.
pub(super) fn of(path: &str) -> Option<String> {
    let own = sections().find(|(name, _)| *name == path).map(|(_, lines)| lines.into());
    own.or_else(|| {
        let twin = sections().find(|(name, _)| path.starts_with('b') && as_lsf(name) == path);
        Some(as_lsf(twin?.1))
    })
}
