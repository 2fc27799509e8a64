//! Printing: tables, JSON, times and messages. Text that users wrote is made safe for a terminal here.

use std::{
    fmt::Display,
    io::{self, IsTerminal, Write},
    sync::mpsc,
    time::Duration,
};

use anyhow::Result;
use capstan_model::{format_duration, names::printable};
use unicode_width::UnicodeWidthStr;

/// Writes lines to standard output.
pub(crate) fn say_all(lines: impl IntoIterator<Item: Display>) -> Result<()> {
    say_as_is(lines.into_iter().map(|line| printable(&line.to_string()).into_owned()))
}

/// The same for lines in a format of the reader's own, whose values have been made safe already.
pub(crate) fn say_as_is(lines: impl IntoIterator<Item = String>) -> Result<()> {
    let mut out = io::BufWriter::new(io::stdout().lock());
    lines.into_iter().try_for_each(|line| writeln!(out, "{line}"))?;
    Ok(out.flush()?)
}

pub(crate) fn say(line: impl Display) -> Result<()> {
    say_all([line])
}

/// Writes a line to standard error, if that can be written to.
pub(crate) fn complain(line: impl Display) {
    _ = io::stderr().write_all(format!("{}\n", printable(&line.to_string())).as_bytes());
}

/// Tells a terminal what is going on, unless what this gives is dropped within a moment.
pub(crate) fn notice_if_slow(line: String) -> mpsc::Sender<()> {
    let (guard, dropped) = mpsc::channel();
    std::thread::spawn(move || {
        let is_slow =
            dropped.recv_timeout(Duration::from_secs(2)) == Err(mpsc::RecvTimeoutError::Timeout);
        (is_slow && io::stderr().is_terminal()).then(|| complain(line));
    });
    guard
}

/// Whether the error is only that the reader of a pipe has seen enough.
pub(crate) fn is_broken_pipe(error: &anyhow::Error) -> bool {
    error.downcast_ref::<io::Error>().is_some_and(|error| error.kind() == io::ErrorKind::BrokenPipe)
}

/// Escapes the control characters that JSON allows in a string. Each write is of whole characters.
struct Inert<W>(W);

impl<W: Write> Write for Inert<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        for piece in
            String::from_utf8_lossy(bytes).split_inclusive(|c: char| c > '~' && c.is_control())
        {
            match piece.char_indices().next_back().filter(|(_, c)| *c > '~' && c.is_control()) {
                Some((at, control)) => {
                    write!(self.0, "{}\\u{:04x}", &piece[..at], u32::from(control))?
                }
                None => self.0.write_all(piece.as_bytes())?,
            }
        }
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        self.0.flush()
    }
}

/// Writes an array, an item at a time.
pub(crate) fn json(items: impl IntoIterator<Item: serde::Serialize>) -> Result<()> {
    let mut out = Inert(io::BufWriter::new(io::stdout().lock()));
    serde::Serializer::collect_seq(&mut serde_json::Serializer::pretty(&mut out), items)
        .map_err(io::Error::from)?;
    writeln!(out)?;
    Ok(out.flush()?)
}

/// Writes one value.
pub(crate) fn json_object(object: &impl serde::Serialize) -> Result<()> {
    Ok(writeln!(Inert(io::stdout()), "{}", serde_json::to_string_pretty(object)?)?)
}

/// A number, to six significant digits or to its units.
pub(crate) fn number(value: f64) -> String {
    match value.abs() {
        size if !size.is_normal() => (value + 0.0).to_string(),
        size if !(1e-4..1e18).contains(&size) => format!("{value:.5e}"),
        size => {
            let text = format!("{value:.*}", (5.0 - size.log10().floor()).max(0.0) as usize);
            if text.contains('.') {
                text.trim_end_matches('0').trim_end_matches('.').into()
            } else {
                text
            }
        }
    }
}

/// A value, or `-` for none.
pub(crate) fn or_dash(value: Option<impl Display>) -> String {
    value.map_or("-".into(), |value| value.to_string())
}

/// An instant in local time, in the format of `strftime`.
pub(crate) fn local_time(seconds: f64, format: &str) -> String {
    let time = jiff::Timestamp::from_second(seconds as i64)
        .map(|time| time.to_zoned_datetime(jiff::tz::TimeZone::system()));
    or_dash(time.ok().map(|time| time.strftime(format).to_string()))
}

/// A duration, to the second if it is over a minute.
pub(crate) fn span(seconds: f64) -> String {
    format_duration(
        Duration::try_from_secs_f64(if seconds < 60.0 { seconds } else { seconds.round() })
            .unwrap_or_default(),
    )
}

/// A value made safe, and cut or padded to a width if it has one.
pub(crate) fn cell(value: &str, width: Option<usize>, is_right: bool) -> String {
    match (printable(value), width) {
        (value, None) => value.into(),
        (value, Some(width)) if is_right => format!("{value:>width$.width$}"),
        (value, Some(width)) => format!("{value:<width$.width$}"),
    }
}

/// Reads the width of a column.
pub(crate) fn width(digits: &str) -> Result<Option<usize>> {
    const MOST: usize = 10_000;
    let width = if digits.is_empty() {
        Some(0)
    } else {
        digits.parse().ok().filter(|width| *width <= MOST)
    };
    let width =
        width.ok_or_else(|| anyhow::anyhow!("`{digits}` is not a width of up to {MOST}"))?;
    Ok(Some(width).filter(|width| *width > 0))
}

/// One column of a table of `T`. A heading that starts with a space is set to the right.
pub(crate) struct Column<T>(pub(crate) &'static str, pub(crate) fn(&T) -> String);

/// The heading and then a line for each row, with columns as wide as their widest cell.
pub(crate) fn table<'a, T: 'a>(
    columns: &[Column<T>],
    rows: impl IntoIterator<Item = &'a T>,
) -> Vec<String> {
    let heading = columns.iter().map(|column| column.0.trim().to_owned()).collect();
    let cells = rows.into_iter().map(|row| columns.iter().map(|column| column.1(row)).collect());
    grid(std::iter::once(heading).chain(cells).collect(), |nth| columns[nth].0.starts_with(' '))
}

/// Lines of cells, with each column as wide as its widest.
pub(crate) fn grid(mut lines: Vec<Vec<String>>, is_right: impl Fn(usize) -> bool) -> Vec<String> {
    lines.iter_mut().flatten().for_each(|cell| *cell = printable(cell).into_owned());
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
fn a_number_keeps_its_units_and_six_digits() {
    let numbers =
        [23.66604250000583, -0.0, 1800000000.25, 100.0, 0.00012345678, 3e-9, f64::NEG_INFINITY];
    assert_eq!(
        numbers.map(number),
        ["23.666", "0", "1800000000", "100", "0.000123457", "3.00000e-9", "-inf"]
    );
}

#[test]
fn columns_line_up_with_wide_characters_and_no_cell_can_drive_the_terminal() {
    let columns: [Column<(&str, u32)>; 2] =
        [Column("NAME", |row| row.0.into()), Column(" N", |row| row.1.to_string())];
    assert_eq!(
        table(&columns, &[("队列名", 5), ("a\n", 10)]),
        ["NAME     N", "队列名   5", "a\\n     10"]
    );
}
