//! This module prints lines, tables, JSON, times and messages. Text that users wrote is made safe
//! for a terminal here.

mod table;

use std::{
    fmt::Display,
    io::{self, IsTerminal, Write},
    sync::mpsc,
    time::Duration,
};

use anyhow::Result;
use capstan_model::{format_duration, names::printable};

pub use capstan_client::terminal::print_error;
pub use table::{Column, Layout, cell, grid, table, width};

/// Writes lines to standard output.
pub fn print_lines(lines: impl IntoIterator<Item: Display>) -> Result<()> {
    print_raw_lines(lines.into_iter().map(|line| printable(&line.to_string()).into_owned()))
}

/// Writes lines to standard output without escaping them. The caller must have made the values safe
/// already; the rest of each line is the user's own format.
pub fn print_raw_lines(lines: impl IntoIterator<Item = String>) -> Result<()> {
    let mut out = io::BufWriter::new(io::stdout().lock());
    for line in lines {
        writeln!(out, "{line}")?;
    }
    Ok(out.flush()?)
}

/// Writes one line to standard output.
pub fn print_line(line: impl Display) -> Result<()> {
    print_lines([line])
}

/// Prints a progress notice to a terminal, unless the returned guard is dropped within two seconds.
pub fn notice_if_slow(line: String) -> mpsc::Sender<()> {
    let (guard, dropped) = mpsc::channel();
    std::thread::spawn(move || {
        let is_slow =
            dropped.recv_timeout(Duration::from_secs(2)) == Err(mpsc::RecvTimeoutError::Timeout);
        if is_slow && io::stderr().is_terminal() {
            print_error(line);
        }
    });
    guard
}

/// Whether the error means only that the reader of a pipe has closed it, as `head` does.
pub fn is_broken_pipe(error: &anyhow::Error) -> bool {
    error.downcast_ref::<io::Error>().is_some_and(|error| error.kind() == io::ErrorKind::BrokenPipe)
}

/// A writer that escapes the control characters which JSON allows in a string, so that they cannot
/// drive a terminal. Each write must hold whole characters.
struct ControlEscaper<W>(W);

impl<W: Write> Write for ControlEscaper<W> {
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

/// Items that are serialized as an array, one at a time.
pub struct Sequence<I>(pub I);

impl<I: Iterator<Item: serde::Serialize> + Clone> serde::Serialize for Sequence<I> {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_seq(self.0.clone())
    }
}

type JsonWriter = ControlEscaper<io::BufWriter<io::StdoutLock<'static>>>;
type JsonSerializer = serde_json::Serializer<JsonWriter, serde_json::ser::PrettyFormatter<'static>>;

fn write_json(write: impl FnOnce(&mut JsonSerializer) -> serde_json::Result<()>) -> Result<()> {
    let out = ControlEscaper(io::BufWriter::new(io::stdout().lock()));
    let mut serializer = serde_json::Serializer::pretty(out);
    write(&mut serializer).map_err(io::Error::from)?;
    let mut out = serializer.into_inner();
    writeln!(out)?;
    Ok(out.flush()?)
}

/// Writes a JSON array, one item at a time.
pub fn json(items: impl IntoIterator<Item: serde::Serialize>) -> Result<()> {
    write_json(|serializer| serde::Serializer::collect_seq(serializer, items))
}

/// Writes one JSON value.
pub fn json_object(object: &impl serde::Serialize) -> Result<()> {
    write_json(|serializer| object.serialize(serializer))
}

/// Formats a number to six significant digits, but never rounds away a digit before the point.
pub fn number(value: f64) -> String {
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

/// Formats a value, or `-` if there is none.
pub fn or_dash(value: Option<impl Display>) -> String {
    value.map_or("-".into(), |value| value.to_string())
}

/// Formats seconds since the epoch as a local time, with a `strftime` format.
pub fn local_time(seconds: f64, format: &str) -> String {
    let time = jiff::Timestamp::from_second(seconds as i64)
        .map(|time| time.to_zoned_datetime(jiff::tz::TimeZone::system()));
    or_dash(time.ok().map(|time| time.strftime(format).to_string()))
}

/// Formats a duration, rounded to seconds if it is a minute or more.
pub fn span(seconds: f64) -> String {
    let seconds = if seconds < 60.0 { seconds } else { seconds.round() };
    format_duration(Duration::try_from_secs_f64(seconds).unwrap_or_default())
}

/// Breaks text that starts at the column `indent` into lines that end by `width`.
pub fn wrap(text: &str, indent: usize, width: usize) -> String {
    let mut lines = Vec::<String>::new();
    for word in text.split(' ') {
        match lines.last_mut().filter(|line| indent + line.len() + 1 + word.len() <= width) {
            Some(line) => *line += &format!(" {word}"),
            None => lines.push(word.into()),
        }
    }
    lines.join(&format!("\n{:indent$}", ""))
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
