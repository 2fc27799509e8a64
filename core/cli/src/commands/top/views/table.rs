//! This module lays out the table of a view, with a key and a tone for each row.

use capstan_cli_kit::output::{self, Column};
use capstan_model::JobRef;

use crate::commands::top::text::{Text, Tone};

pub(super) const ASKING: &str = "Asking the controller...";

/// The identity of a row, which lasts from one refresh to the next.
#[derive(Clone, PartialEq)]
pub(crate) enum Key {
    Job(JobRef),
    Named(String),
}

/// A table that has been laid out as lines.
pub(crate) struct Table {
    pub(crate) heading: String,
    pub(crate) rows: Vec<(Key, Text)>,
    pub(crate) if_empty: &'static str,
    /// A line that says what the table leaves out.
    pub(crate) notice: Option<Text>,
}

/// A record that can be a row of a table.
pub(super) trait TableRow {
    fn key(&self) -> Key;
    fn tone(&self) -> Tone;
}

impl Table {
    /// Lays out a table. `items` is `None` until the controller has answered.
    pub(super) fn new<T: TableRow>(
        columns: &[Column<T>],
        items: Option<&[T]>,
        if_empty: &'static str,
    ) -> Self {
        let mut lines = output::table(columns, items.unwrap_or_default()).into_iter();
        let row = |(item, line): (&T, String)| (item.key(), Text(line, item.tone()));
        Self {
            heading: lines.next().unwrap_or_default(),
            rows: items.into_iter().flatten().zip(lines).map(row).collect(),
            if_empty: items.map_or(ASKING, |_| if_empty),
            notice: None,
        }
    }

    pub(super) fn into_lines(self) -> Vec<Text> {
        let none = self.rows.is_empty().then(|| Text(self.if_empty.into(), Tone::Plain));
        let rows = self.rows.into_iter().map(|(_, text)| text);
        let heading = Text(self.heading, Tone::Heading);
        [heading].into_iter().chain(rows).chain(none).chain(self.notice).collect()
    }
}
