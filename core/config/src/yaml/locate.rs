//! Finds the line of a place in the tree, for messages.
//!
//! `serde_yaml` decides whether a file is valid and what it means, but gives no positions. The
//! positions come from a second parse with `saphyr-parser`, which gives a span for each event.

use std::collections::BTreeMap;

use saphyr_parser::{Event, Parser, ScanError};

use super::Step;

/// Each adjustment for the stricter parser costs a parse, so a file gets only as many adjustments
/// as its size goes into this number.
const ADJUSTMENT_BUDGET_BYTES: usize = 32 << 20;
/// The indentation that is added to a line, which is meant to be deeper than any block around it.
const EXTRA_INDENTATION: usize = 80;
const BYTE_ORDER_MARK: char = '\u{feff}';

/// The line on which each node of a document begins.
#[derive(Default)]
pub(super) struct LineIndex {
    /// The nodes in the order of the text, so that the root is first.
    nodes: Vec<IndexedNode>,
}

struct IndexedNode {
    line: usize,
    kind: NodeKind,
    /// The indices of a list's items, or of a map's keys and values in turn. An alias has no node
    /// of its own, and stands here as the node that it refers to.
    children: Vec<usize>,
}

#[derive(PartialEq)]
enum NodeKind {
    Scalar(String),
    List,
    Map,
}

impl LineIndex {
    /// Indexes a text that `serde_yaml` has accepted. `saphyr-parser` is stricter, so the text is
    /// adjusted, without moving anything to another line, until that parser accepts it too.
    /// Returns `None` if no adjustment helps.
    pub(super) fn of(text: &str) -> Option<Self> {
        let mut text = replace_special_characters(text);
        let mut parsed_bytes = 0;
        while parsed_bytes < ADJUSTMENT_BUDGET_BYTES {
            parsed_bytes += text.len();
            match Self::parse(&text) {
                Ok(index) => return Some(index),
                Err(error) => text = adjust(&text, &error)?,
            }
        }
        None
    }

    /// Indexes the first document of a text.
    fn parse(text: &str) -> Result<Self, ScanError> {
        let mut index = Self::default();
        let mut anchors = BTreeMap::new();
        // The lists and maps that have begun and not ended, the innermost last.
        let mut open = Vec::new();
        for event in Parser::new_from_str(text) {
            let (event, span) = event?;
            let (kind, anchor) = match event {
                Event::Scalar(text, _, anchor, _) => (NodeKind::Scalar(text.into()), anchor),
                Event::SequenceStart(anchor, _) => (NodeKind::List, anchor),
                Event::MappingStart(anchor, _) => (NodeKind::Map, anchor),
                // A text without any document counts as an empty value at its end.
                Event::StreamEnd => (NodeKind::Scalar(String::new()), 0),
                Event::Alias(anchor) => {
                    index.add_child(open.last(), anchors[&anchor]);
                    continue;
                }
                Event::SequenceEnd | Event::MappingEnd => {
                    open.pop();
                    continue;
                }
                Event::DocumentEnd => break,
                Event::Nothing | Event::StreamStart | Event::DocumentStart(_) => continue,
            };
            let node = index.nodes.len();
            index.add_child(open.last(), node);
            // The parser numbers anchors from 1, and gives 0 for a node without an anchor.
            if anchor != 0 {
                anchors.insert(anchor, node);
            }
            if matches!(kind, NodeKind::List | NodeKind::Map) {
                open.push(node);
            }
            index.nodes.push(IndexedNode { line: span.start.line(), kind, children: Vec::new() });
        }
        Ok(index)
    }

    fn add_child(&mut self, parent: Option<&usize>, child: usize) {
        if let Some(&parent) = parent {
            self.nodes[parent].children.push(child);
        }
    }

    /// The line of a path's last key or item. If the text lacks part of the path, as it does for a
    /// missing key or a key that `<<` merged in, this is the line of the last node that it has.
    pub(super) fn line_of(&self, path: &[Step]) -> Option<usize> {
        let mut node = self.nodes.first()?;
        let mut line = node.line;
        for step in path {
            let Some((child_line, child)) = self.child(node, step) else { return Some(node.line) };
            line = child_line;
            node = child;
        }
        Some(line)
    }

    /// Takes a step down from `parent`. Returns the line of the key or item, and its value.
    fn child(&self, parent: &IndexedNode, step: &Step) -> Option<(usize, &IndexedNode)> {
        match (&parent.kind, step) {
            (NodeKind::List, Step::Item(position)) => {
                let item = &self.nodes[*parent.children.get(*position)?];
                Some((item.line, item))
            }
            (NodeKind::Map, Step::Key { key, occurrence }) => {
                let wanted = NodeKind::Scalar(key.replace(BYTE_ORDER_MARK, "_"));
                let (entries, _) = parent.children.as_chunks();
                let mut matches = entries.iter().filter(|[key, _]| self.nodes[*key].kind == wanted);
                let &[key, value] = matches.nth(*occurrence)?;
                Some((self.nodes[key].line, &self.nodes[value]))
            }
            _ => None,
        }
    }
}

/// Replaces the characters that the two parsers read differently. `serde_yaml` follows YAML 1.1,
/// which has three more line breaks than YAML 1.2. A byte order mark is also accepted, and counts
/// as a space at the start of a line and as a letter elsewhere.
fn replace_special_characters(text: &str) -> String {
    let mut replaced = String::with_capacity(text.len());
    for character in text.chars() {
        replaced.push(match character {
            '\u{85}' | '\u{2028}' | '\u{2029}' => '\n',
            BYTE_ORDER_MARK if replaced.is_empty() || replaced.ends_with('\n') => ' ',
            BYTE_ORDER_MARK => '_',
            other => other,
        });
    }
    replaced
}

/// Mends an error that only `saphyr-parser` finds: a comment with no space before it, a lone `-` in
/// brackets, or too little indentation in a value in brackets or quotes that spans several lines.
/// Returns `None` for any other error.
fn adjust(text: &str, error: &ScanError) -> Option<String> {
    let mut lines: Vec<_> = text.split_inclusive('\n').map(String::from).collect();
    let error_line = error.marker().line().checked_sub(1)?;
    let line = lines.get_mut(error_line)?;
    let (column, character) = line.char_indices().nth(error.marker().col())?;
    if character == '#' {
        line.insert(column, ' ');
    } else if error.info().contains("cannot start with '-'") {
        line.insert(column, '_');
    } else if error.info().contains("indentation") || error.info().contains("found a tab") {
        // The error for a quoted value is at its opening quote, and the fault is on a later line.
        let is_mid_line = !line[..column].trim().is_empty();
        let first_suspect = if is_mid_line { error_line + 1 } else { error_line };
        let indentation = " ".repeat(EXTRA_INDENTATION);
        let line =
            lines[first_suspect..].iter_mut().find(|line| !line.starts_with(&indentation))?;
        line.insert_str(0, &indentation);
    } else {
        return None;
    }
    Some(lines.concat())
}
