//! This module has styled lines of text, and fits them to a width.

use capstan_cli_kit::output::span;
use capstan_model::names::printable;
use unicode_width::{UnicodeWidthChar, UnicodeWidthStr};

/// How much attention a line deserves. A line's words always say as much as its colour does.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Tone {
    Plain,
    Heading,
    Good,
    Warning,
    Bad,
}

#[derive(Clone)]
pub(super) struct Text(pub(super) String, pub(super) Tone);

/// Formats a duration in its two largest units.
pub(super) fn brief(seconds: f64) -> String {
    let unit = [(86_400.0, 3600.0), (3600.0, 60.0)].into_iter().find(|(from, _)| seconds >= *from);
    let unit = unit.map_or(1.0, |(_, unit)| unit);
    span((seconds / unit).floor() * unit)
}

/// Returns the longest prefix of a text that fits in `width` cells.
fn start(text: &str, width: usize) -> &str {
    let mut used = 0;
    for (at, c) in text.char_indices() {
        used += c.width().unwrap_or(0);
        if used > width {
            return &text[..at];
        }
    }
    text
}

/// Makes a text safe for a terminal, and ends it with dots if it is wider than `width`.
pub(super) fn cut(text: &str, width: usize) -> String {
    match printable(text) {
        text if text.width() <= width => text.into(),
        text => format!("{}...", start(&text, width.saturating_sub(3))),
    }
}

/// Makes a line safe for a terminal and wraps it, between words where possible. The continuation of
/// a labelled value is indented to stay under that value.
pub(super) fn wrap(line: &str, width: usize) -> Vec<String> {
    const WIDEST_LABEL: usize = 24;
    let line = printable(line);
    let label = start(&line, WIDEST_LABEL.min(width / 3));
    let indent = label.rfind("  ").map_or(2.min(width / 3), |at| label[..at + 2].width());
    let mut lines = Vec::new();
    let mut rest = &*line;
    let mut margin = 0;
    loop {
        let mut piece = start(rest, width.max(2) - margin);
        if piece.len() < rest.len() && !rest[piece.len()..].starts_with(' ') {
            let words = piece.rsplit_once(' ').map(|(words, _)| words);
            piece = words.filter(|words| margin + words.width() > indent).unwrap_or(piece);
        }
        // A character may be wider than the whole line.
        let piece = &rest[..rest.ceil_char_boundary(piece.len().max(1))];
        lines.push(" ".repeat(margin) + piece);
        rest = rest[piece.len()..].trim_start();
        margin = indent;
        if rest.is_empty() {
            return lines;
        }
    }
}

#[test]
fn text_is_fitted_by_its_width_on_the_screen() {
    assert_eq!([cut("队列名字很长", 8), cut("队列名字", 8)], ["队列...", "队列名字"]);
    assert_eq!(wrap("一二三四五\x1b", 7), ["一二三", "  四五\\", "  u{1b}"]);
    assert_eq!(
        wrap("  Place  1 of 2 in queue main, behind job 7", 30),
        ["  Place  1 of 2 in queue main,", "         behind job 7"]
    );
    assert_eq!([wrap("", 0), wrap("一二", 0)], [vec![""], vec!["一", "二"]]);
    assert_eq!([59.9, 3599.0, 3725.0, 93_784.0].map(brief), ["59s", "59m59s", "1h2m", "1d2h"]);
}
