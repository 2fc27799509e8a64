//! This module lays out tables. A listing declares its columns as an array of [`Column`].

use std::borrow::Borrow;

use anyhow::Result;
use capstan_model::names::printable;
use unicode_width::UnicodeWidthStr;

/// Makes a value safe for a terminal, and cuts or pads it to `width` if a width is given.
pub fn cell(value: &str, width: Option<usize>, is_right: bool) -> String {
    match (printable(value), width) {
        (value, None) => value.into(),
        (value, Some(width)) if is_right => format!("{value:>width$.width$}"),
        (value, Some(width)) => format!("{value:<width$.width$}"),
    }
}

/// Reads the width of a column. No digits, or 0, means that the column has no fixed width.
pub fn width(digits: &str) -> Result<Option<usize>> {
    const MAX_WIDTH: usize = 10_000;
    if digits.is_empty() {
        return Ok(None);
    }
    match digits.parse() {
        Ok(0) => Ok(None),
        Ok(width @ 1..=MAX_WIDTH) => Ok(Some(width)),
        _ => anyhow::bail!("`{digits}` is not a width of up to {MAX_WIDTH}"),
    }
}

/// One column of a table whose rows are `T`.
pub struct Column<T> {
    /// The text above the column.
    pub heading: &'static str,
    /// Whether cells are aligned to the right.
    pub is_right: bool,
    /// Makes the cell of one row.
    pub value: fn(&T) -> String,
}

impl<T> Column<T> {
    /// Declares a column that is aligned to the left, as text is.
    pub const fn left(heading: &'static str, value: fn(&T) -> String) -> Self {
        Self { heading, is_right: false, value }
    }

    /// Declares a column that is aligned to the right, as numbers are.
    pub const fn right(heading: &'static str, value: fn(&T) -> String) -> Self {
        Self { heading, is_right: true, value }
    }
}

/// The widths of a table's columns, with which its rows can be laid out one at a time.
pub struct Layout<'a, T> {
    columns: &'a [Column<T>],
    widths: Vec<usize>,
}

impl<'a, T> Layout<'a, T> {
    /// Makes each column as wide as its widest cell.
    pub fn new(columns: &'a [Column<T>], rows: impl Iterator<Item: Borrow<T>>) -> Self {
        let mut widths: Vec<_> = columns.iter().map(|column| column.heading.width()).collect();
        for row in rows {
            for (column, width) in columns.iter().zip(&mut widths) {
                *width = printable(&(column.value)(row.borrow())).width().max(*width);
            }
        }
        Self { columns, widths }
    }

    /// The line of the headings.
    pub fn heading(&self) -> String {
        self.join(self.columns.iter().map(|column| column.heading))
    }

    /// The line of one row.
    pub fn line(&self, row: &T) -> String {
        self.join(self.columns.iter().map(|column| (column.value)(row)))
    }

    fn join(&self, cells: impl Iterator<Item: AsRef<str>>) -> String {
        join(cells, &self.widths, |nth| self.columns[nth].is_right)
    }
}

/// Makes cells safe for a terminal, pads them to their widths, and joins them to a line.
fn join(
    cells: impl Iterator<Item: AsRef<str>>,
    widths: &[usize],
    is_right: impl Fn(usize) -> bool,
) -> String {
    let mut line = String::new();
    for (nth, cell) in cells.enumerate() {
        let cell = printable(cell.as_ref());
        let padding = " ".repeat(widths[nth].saturating_sub(cell.width()));
        line.extend(if is_right(nth) {
            [&*padding, &cell, "  "]
        } else {
            [&*cell, &padding, "  "]
        });
    }
    line.truncate(line.trim_end().len());
    line
}

/// Lays out a heading line and then a line for each row. Each column is as wide as its widest cell.
pub fn table<'a, T: 'a>(
    columns: &[Column<T>],
    rows: impl IntoIterator<Item = &'a T>,
) -> Vec<String> {
    let rows: Vec<_> = rows.into_iter().collect();
    let layout = Layout::new(columns, rows.iter().copied());
    std::iter::once(layout.heading()).chain(rows.iter().map(|row| layout.line(row))).collect()
}

/// Lays out lines of cells. Each column is as wide as its widest cell, and `is_right` says by a
/// column's index whether it is aligned to the right.
pub fn grid(lines: Vec<Vec<String>>, is_right: impl Fn(usize) -> bool) -> Vec<String> {
    let width =
        |nth: usize| lines.iter().map(|line| printable(&line[nth]).width()).max().unwrap_or(0);
    let widths: Vec<_> = (0..lines.first().map_or(0, Vec::len)).map(width).collect();
    lines.iter().map(|line| join(line.iter(), &widths, &is_right)).collect()
}

#[test]
fn columns_line_up_with_wide_characters_and_no_cell_can_drive_the_terminal() {
    let columns: [Column<(&str, u32)>; 2] =
        [Column::left("NAME", |row| row.0.into()), Column::right("N", |row| row.1.to_string())];
    assert_eq!(
        table(&columns, &[("队列名", 5), ("a\n", 10)]),
        ["NAME     N", "队列名   5", "a\\n     10"]
    );
}
