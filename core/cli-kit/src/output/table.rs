//! This module lays out tables. A listing declares its columns as an array of [`Column`].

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

/// Lays out a heading line and then a line for each row. Each column is as wide as its widest cell.
pub fn table<'a, T: 'a>(
    columns: &[Column<T>],
    rows: impl IntoIterator<Item = &'a T>,
) -> Vec<String> {
    let mut lines = vec![columns.iter().map(|column| column.heading.to_owned()).collect()];
    for row in rows {
        lines.push(columns.iter().map(|column| (column.value)(row)).collect());
    }
    grid(lines, |nth| columns[nth].is_right)
}

/// Lays out lines of cells. Each column is as wide as its widest cell, and `is_right` says by a
/// column's index whether it is aligned to the right.
pub fn grid(mut lines: Vec<Vec<String>>, is_right: impl Fn(usize) -> bool) -> Vec<String> {
    for cell in lines.iter_mut().flatten() {
        *cell = printable(cell).into_owned();
    }
    let width = |nth: usize| lines.iter().map(|line| line[nth].width()).max().unwrap_or(0);
    let widths: Vec<_> = (0..lines.first().map_or(0, Vec::len)).map(width).collect();
    let set = |(nth, cell): (usize, &String)| {
        let padding = " ".repeat(widths[nth] - cell.width());
        if is_right(nth) { padding + cell } else { format!("{cell}{padding}") }
    };
    lines
        .iter()
        .map(|line| {
            line.iter().enumerate().map(set).collect::<Vec<_>>().join("  ").trim_end().into()
        })
        .collect()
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
