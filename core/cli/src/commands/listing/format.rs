//! This module prints a listing in the form that its options ask for: a table, details, JSON, or
//! the fields that `-o` chooses, as LSF prints them.

use std::{borrow::Borrow, collections::BTreeMap};

use anyhow::{Context, Result, ensure};
use capstan_cli_kit::{
    delimited::Delimiters,
    output::{self, Column, Sequence, cell},
};
use capstan_model::names;
use clap::Args;
use serde::Serialize;
use serde_json::{Map, Value, json};

/// The options that choose how a listing looks.
#[derive(Args)]
pub(super) struct Format {
    /// Print all that is known
    #[arg(short)]
    pub(super) long: bool,
    /// Cut nothing short
    #[arg(short)]
    pub(super) wide: bool,
    /// Leave out the heading
    #[arg(long)]
    pub(super) noheader: bool,
    /// Print JSON
    #[arg(long)]
    pub(super) json: bool,
    /// Only these fields, as in "jobid stat job_name:20 delimiter=','"; :-8 sets one to the right
    #[arg(short = 'o', value_name = "FIELDS", conflicts_with_all = ["long", "json"])]
    fields: Option<String>,
    /// Print those fields as LSF's JSON. The b commands spell this -json
    #[arg(long, conflicts_with_all = ["long", "json"])]
    pub(super) records: bool,
}

impl Format {
    pub(super) fn print<T: Serialize>(
        &self,
        rows: &[T],
        columns: &[Column<T>],
        details: impl Fn(&T) -> Vec<String>,
    ) -> Result<u8> {
        if self.json {
            output::json(rows)?;
        } else if self.is_chosen() {
            self.print_chosen(rows.iter(), columns, &[], &[])?;
        } else if self.long {
            print_paragraphs(rows.iter().map(details))?;
        } else {
            output::print_lines(
                output::table(columns, rows).into_iter().skip(self.noheader.into()),
            )?;
        }
        Ok(0)
    }

    /// Whether the listing is a table of the usual columns.
    pub(super) fn is_table(&self) -> bool {
        !self.json && !self.long && !self.is_chosen()
    }

    pub(super) fn is_chosen(&self) -> bool {
        self.fields.is_some() || self.records
    }

    /// Prints the fields that `-o` chose from the `usual` columns and from `more`. In LSF's JSON,
    /// each job in `not_found` gets a record with an error.
    pub(super) fn print_chosen<T>(
        &self,
        rows: impl Iterator<Item: Borrow<T>> + Clone,
        usual: &[Column<T>],
        more: &[Column<T>],
        not_found: &[String],
    ) -> Result<()> {
        let headings = usual.iter().map(|column| column.heading).collect::<Vec<_>>().join(" ");
        let (words, delimiter) = split(self.fields.as_deref().unwrap_or(&headings))?;
        let known: Vec<_> = more.iter().chain(usual).collect();
        let chosen = words
            .split_whitespace()
            .map(|word| choose(word, &known))
            .collect::<Result<Vec<_>>>()?;
        ensure!(!chosen.is_empty(), "-o names no field");
        if self.records {
            let missing = not_found
                .iter()
                .map(|id| json!({"JOBID": id, "ERROR": format!("Job <{id}> is not found")}));
            let count = rows.clone().count() + not_found.len();
            let records = Sequence(rows.map(|row| record(row.borrow(), &chosen)).chain(missing));
            let (command, what) = match usual[0].heading {
                "JOBID" => ("bjobs", "JOBS"),
                "QUEUE_NAME" => ("bqueues", "QUEUES"),
                _ => ("bhosts", "HOSTS"),
            };
            let count = [(what, count)].into();
            return output::json_object(&LsfListing { command, count, records });
        }
        let line = |value: &dyn Fn(&Chosen<'_, T>) -> String| {
            chosen
                .iter()
                .map(|it| cell(&value(it), it.width, it.is_right))
                .collect::<Vec<_>>()
                .join(delimiter)
        };
        let heading = (!self.noheader && rows.clone().next().is_some())
            .then(|| line(&|it| it.heading.into()));
        let filled = |value: String| if value.is_empty() { "-".into() } else { value };
        // A space is the default delimiter and is never escaped, because LSF's own fields contain
        // spaces.
        let delimiters = Delimiters::one(delimiter.trim());
        let row_line =
            |row: &T| line(&|it| filled(delimiters.field(it.heading, (it.column.value)(row))));
        output::print_raw_lines(heading.into_iter().chain(rows.map(|row| row_line(row.borrow()))))
    }
}

/// Prints groups of lines, with an empty line between them.
pub(super) fn print_paragraphs(paragraphs: impl Iterator<Item = Vec<String>>) -> Result<()> {
    let lines = paragraphs.flat_map(|lines| std::iter::once(String::new()).chain(lines));
    output::print_lines(lines.skip(1))
}

/// LSF's JSON.
#[derive(Serialize)]
#[serde(rename_all = "UPPERCASE")]
struct LsfListing<R> {
    command: &'static str,
    /// The number of records, under the name of what they are.
    #[serde(flatten)]
    count: BTreeMap<&'static str, usize>,
    records: R,
}

/// A column that `-o` chose, with the width and alignment that the user gave.
struct Chosen<'a, T> {
    heading: &'static str,
    column: &'a Column<T>,
    width: Option<usize>,
    is_right: bool,
}

/// Splits the value of `-o` into its field words and its delimiter.
fn split(format: &str) -> Result<(String, &str)> {
    let Some((before, after)) = format.split_once("delimiter=") else {
        return Ok((format.into(), " "));
    };
    let quoted =
        ['\'', '"'].into_iter().find_map(|quote| after.strip_prefix(quote)?.split_once(quote));
    let (delimiter, rest) = quoted.context("write the delimiter in quotes, as in delimiter=','")?;
    Ok((format!("{before} {rest}"), delimiter))
}

/// Finds the column that a word such as `job_name:20` names. A column's heading may be followed by
/// aliases, with spaces between them.
fn choose<'a, T>(word: &str, known: &[&'a Column<T>]) -> Result<Chosen<'a, T>> {
    let mut parts = word.split(':');
    let name = parts.next().unwrap_or_default();
    let width = parts.next().unwrap_or_default();
    let names = |column: &Column<T>| column.heading.split_whitespace();
    let column =
        known.iter().find(|column| names(column).any(|own| own.eq_ignore_ascii_case(name)));
    let Some(&column) = column else {
        let all: Vec<_> =
            known.iter().filter_map(|column| Some(names(column).next()?.to_lowercase())).collect();
        let near = names::did_you_mean(name, &all);
        ensure!(near.is_empty(), "there is no field `{name}`{near}");
        anyhow::bail!("there is no field `{name}`, only these: {}", all.join(" "));
    };
    let heading = names(column).next().unwrap_or_default();
    let is_right = width.starts_with('-');
    Ok(Chosen { heading, column, width: output::width(width.trim_start_matches('-'))?, is_right })
}

fn record<T>(row: &T, chosen: &[Chosen<'_, T>]) -> Value {
    // PSI/J asks for KILL_REASON and EXIT_REASON together, and stops polling if either has a value.
    let has_kill_reason = chosen.iter().any(|it| it.heading == "KILL_REASON");
    let field = |it: &Chosen<'_, T>| {
        let is_withheld = has_kill_reason && it.heading == "EXIT_REASON";
        let value = (it.column.value)(row);
        let value = if is_withheld || value == "-" { String::new() } else { value };
        (it.heading.to_owned(), value.into())
    };
    chosen.iter().map(field).collect::<Map<_, _>>().into()
}
