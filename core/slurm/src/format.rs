//! This module parses and prints the formats of `squeue` and `sinfo`: `-o "%.8i %j"` and
//! `-O jobid:.8,name`.

use std::{borrow::Borrow, cmp::Ordering};

use anyhow::{Context, Result};
use capstan_cli_kit::{
    delimited::Delimiters,
    output::{self, cell},
};
use capstan_model::names;

/// The width of a field of `-O` that gives no width.
const DEFAULT_WIDTH: usize = 20;

/// A field that a format can name.
pub(crate) struct Field<T> {
    /// The letter for `-o` and `--sort`, or a space if the field has no letter.
    pub(super) letter: char,
    /// The names for `-O`, with spaces between them.
    names: &'static str,
    pub(super) heading: &'static str,
    pub(super) value: fn(&T) -> String,
}

impl<T> Field<T> {
    pub(super) const fn new(
        letter: char,
        names: &'static str,
        heading: &'static str,
        value: fn(&T) -> String,
    ) -> Self {
        Self { letter, names, heading, value }
    }
}

struct Part<T: 'static> {
    field: &'static Field<T>,
    width: Option<usize>,
    is_right: bool,
    suffix: String,
}

pub(crate) struct Format<T: 'static> {
    prefix: String,
    parts: Vec<Part<T>>,
}

/// Splits a size such as `.8` into whether it aligns to the right, its digits, and the text that
/// follows it.
fn size(text: &str) -> (bool, &str, &str) {
    let rest = text.trim_start_matches(['.', '-', '#']);
    let (digits, rest) =
        rest.split_at(rest.find(|c: char| !c.is_ascii_digit()).unwrap_or(rest.len()));
    (text.starts_with('.'), digits, rest)
}

fn lettered<T>(known: &'static [Field<T>], letter: Option<char>) -> Result<&'static Field<T>> {
    let field = known.iter().find(|field| Some(field.letter) == letter && field.letter != ' ');
    field.with_context(|| format!("Invalid format specification: %{}", letter.unwrap_or(' ')))
}

impl<T> Format<T> {
    pub(super) fn of_letters(text: &str, known: &'static [Field<T>]) -> Result<Self> {
        anyhow::ensure!(text != "%all", "%all is not supported; name the fields");
        let mut pieces = text.split('%');
        let prefix = pieces.next().unwrap_or_default().into();
        let part = |piece| {
            let (is_right, digits, rest) = size(piece);
            let mut letters = rest.chars();
            let field = lettered(known, letters.next())?;
            Ok(Part { field, width: output::width(digits)?, is_right, suffix: letters.collect() })
        };
        Ok(Self { prefix, parts: pieces.map(part).collect::<Result<_>>()? })
    }

    pub(super) fn of_names(text: &str, known: &'static [Field<T>]) -> Result<Self> {
        let part = |word: &str| {
            let (name, sized) =
                word.split_once(':').map_or((word, None), |(name, rest)| (name, Some(size(rest))));
            let field = known.iter().find(|field| {
                field.names.split(' ').any(|own| own.eq_ignore_ascii_case(name.trim()))
            });
            let near =
                || names::did_you_mean(name, known.iter().flat_map(|field| field.names.split(' ')));
            let field =
                field.with_context(|| format!("Invalid format specification: {name}{}", near()))?;
            let width =
                sized.map_or(Ok(Some(DEFAULT_WIDTH)), |(_, digits, _)| output::width(digits))?;
            let (is_right, _, suffix) = sized.unwrap_or_default();
            Ok(Part { field, width, is_right, suffix: suffix.into() })
        };
        let words = text.split(',').filter(|word| !word.is_empty());
        Ok(Self { prefix: String::new(), parts: words.map(part).collect::<Result<_>>()? })
    }

    pub(super) fn fields(&self) -> impl Iterator<Item = &'static Field<T>> {
        self.parts.iter().map(|part| part.field)
    }

    fn line(&self, value: impl Fn(&Field<T>) -> String) -> String {
        let cells = self
            .parts
            .iter()
            .map(|part| cell(&value(part.field), part.width, part.is_right) + &part.suffix);
        self.prefix.clone() + &cells.collect::<String>()
    }

    /// Prints the rows. `is_dated` puts the time above the heading, as Slurm's long listings do.
    pub(super) fn print(
        &self,
        rows: impl IntoIterator<Item: Borrow<T>>,
        has_heading: bool,
        is_dated: bool,
    ) -> Result<u8> {
        let mut heading = Vec::new();
        if has_heading {
            if is_dated {
                let now = capstan_api::now().as_secs_f64();
                heading.push(output::local_time(now, "%a %b %d %H:%M:%S %Y"));
            }
            heading.push(self.line(|field| field.heading.into()));
        }
        let suffixes = self.parts.iter().map(|part| &*part.suffix);
        let delimiters = match self.parts.len() {
            0 | 1 => Delimiters::default(),
            _ => Delimiters::among(suffixes.chain([&*self.prefix])),
        };
        let line = |row: &T| self.line(|field| delimiters.field(field.heading, (field.value)(row)));
        let lines = rows.into_iter().map(|row| line(row.borrow()));
        output::print_raw_lines(heading.into_iter().chain(lines)).map(|()| 0)
    }
}

/// Sorts rows by field letters, as in `P,-t`. The numbers within a value are compared as numbers.
pub(crate) fn sort<T>(rows: &mut [T], order: &str, known: &'static [Field<T>]) -> Result<()> {
    let compare = |a: &str, b: &str| {
        let pieces = |text: &str| {
            let runs = text.as_bytes().chunk_by(|a, b| a.is_ascii_digit() == b.is_ascii_digit());
            runs.map(|run| {
                (if run[0].is_ascii_digit() { run.len() } else { usize::MAX }, run.to_vec())
            })
            .collect::<Vec<_>>()
        };
        // Of two durations, the one with more fields is the longer.
        let fields =
            |text: &str| if text.contains(':') { text.matches([':', '-']).count() } else { 0 };
        (fields(a), pieces(a)).cmp(&(fields(b), pieces(b)))
    };
    for key in order.rsplit(',').filter(|key| !key.is_empty()) {
        let field = lettered(known, key.trim_start_matches(['+', '-', '#']).chars().next())?;
        let signed = if key.starts_with('-') { Ordering::reverse } else { std::convert::identity };
        rows.sort_by(|a, b| signed(compare(&(field.value)(a), &(field.value)(b))));
    }
    Ok(())
}
