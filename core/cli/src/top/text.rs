//! Lines of text, and fitting them to a width.

use capstan_model::names::printable;
use unicode_width::{UnicodeWidthChar, UnicodeWidthStr};

use crate::output::span;

/// How much attention a line deserves. Its words always say the same.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Tone {
    Plain,
    Heading,
    Good,
    Odd,
    Bad,
}

#[derive(Clone)]
pub(super) struct Text(pub(super) String, pub(super) Tone);

/// A duration in its two largest units.
pub(super) fn brief(seconds: f64) -> String {
    let unit = [(86_400.0, 3600.0), (3600.0, 60.0)].into_iter().find(|(from, _)| seconds >= *from);
    let unit = unit.map_or(1.0, |(_, unit)| unit);
    span((seconds / unit).floor() * unit)
}

/// The longest start of a text that fits in so many cells.
fn start(text: &str, width: usize) -> &str {
    let mut used = 0;
    let over = text.char_indices().find(|(_, c)| {
        used += c.width().unwrap_or(0);
        used > width
    });
    over.map_or(text, |(at, _)| &text[..at])
}

/// A text made safe, and ended with dots if it is wider than this.
pub(super) fn cut(text: &str, width: usize) -> String {
    match printable(text) {
        text if text.width() <= width => text.into(),
        text => format!("{}...", start(&text, width.saturating_sub(3))),
    }
}

/// A line made safe and broken, between words if it can be. The rest of a labelled value stays under that value.
pub(super) fn wrap(line: &str, width: usize) -> Vec<String> {
    const WIDEST_LABEL: usize = 24;
    let line = printable(line);
    let label = start(&line, WIDEST_LABEL.min(width / 3));
    let indent = label.rfind("  ").map_or(2.min(width / 3), |at| label[..at + 2].width());
    let (mut lines, mut rest, mut margin) = (Vec::new(), &*line, 0);
    loop {
        let mut piece = start(rest, width.max(2) - margin);
        if piece.len() < rest.len() && !rest[piece.len()..].starts_with(' ') {
            let words = piece.rsplit_once(' ').map(|(words, _)| words);
            piece = words.filter(|words| margin + words.width() > indent).unwrap_or(piece);
        }
        // A character may be wider than the whole line.
        let piece = &rest[..rest.ceil_char_boundary(piece.len().max(1))];
        lines.push(" ".repeat(margin) + piece);
        (rest, margin) = (rest[piece.len()..].trim_start(), indent);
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
