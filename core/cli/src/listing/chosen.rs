//! Listings of the fields that `-o` chooses, as LSF prints them.

use anyhow::{Context, Result, ensure};
use capstan_model::names;
use serde_json::{Map, Value, json};

use super::Format;
use crate::{
    delimited::Delimiters,
    output::{self, Column, cell},
};

struct Chosen<'a, T> {
    heading: &'static str,
    column: &'a Column<T>,
    width: Option<usize>,
    is_right: bool,
}

/// The words of a format, and its delimiter.
fn split(format: &str) -> Result<(String, &str)> {
    let Some((before, after)) = format.split_once("delimiter=") else {
        return Ok((format.into(), " "));
    };
    let quoted =
        ['\'', '"'].into_iter().find_map(|quote| after.strip_prefix(quote)?.split_once(quote));
    let (delimiter, rest) = quoted.context("write the delimiter in quotes, as in delimiter=','")?;
    Ok((format!("{before} {rest}"), delimiter))
}

/// A column's heading may be followed by other names for it.
fn choose<'a, T>(word: &str, known: &[&'a Column<T>]) -> Result<Chosen<'a, T>> {
    let mut parts = word.split(':');
    let (name, width) = (parts.next().unwrap_or_default(), parts.next().unwrap_or_default());
    let names = |column: &Column<T>| column.0.split_whitespace();
    let column =
        known.iter().find(|column| names(column).any(|own| own.eq_ignore_ascii_case(name)));
    let column = *column.with_context(|| {
        let all: Vec<_> =
            known.iter().filter_map(|column| Some(names(column).next()?.to_lowercase())).collect();
        format!(
            "there is no field `{name}`{}",
            Some(names::did_you_mean(name, &all))
                .filter(|near| !near.is_empty())
                .unwrap_or(format!(", only these: {}", all.join(" ")))
        )
    })?;
    let (heading, is_right) = (names(column).next().unwrap_or_default(), width.starts_with('-'));
    Ok(Chosen { heading, column, width: output::width(width.trim_start_matches('-'))?, is_right })
}

impl Format {
    pub(super) fn is_chosen(&self) -> bool {
        self.fields.is_some() || self.records
    }

    /// `more` can be chosen beside the `usual` columns, and `not_found` are jobs that get a record with an error.
    pub(super) fn print_chosen<T>(
        &self,
        rows: &[T],
        usual: &[Column<T>],
        more: &[Column<T>],
        not_found: &[String],
    ) -> Result<()> {
        let headings = usual.iter().map(|column| column.0).collect::<Vec<_>>().join(" ");
        let (words, delimiter) = split(self.fields.as_deref().unwrap_or(&headings))?;
        let known: Vec<_> = more.iter().chain(usual).collect();
        let chosen = words
            .split_whitespace()
            .map(|word| choose(word, &known))
            .collect::<Result<Vec<_>>>()?;
        ensure!(!chosen.is_empty(), "-o names no field");
        if self.records {
            let records: Vec<_> = rows.iter().map(|row| record(row, &chosen)).collect();
            let missing = not_found
                .iter()
                .map(|id| json!({"JOBID": id, "ERROR": format!("Job <{id}> is not found")}));
            let records: Vec<_> = records.into_iter().chain(missing).collect();
            let (command, what) = match usual[0].0 {
                "JOBID" => ("bjobs", "JOBS"),
                "QUEUE_NAME" => ("bqueues", "QUEUES"),
                _ => ("bhosts", "HOSTS"),
            };
            return output::json_object(
                &json!({"COMMAND": command, what: records.len(), "RECORDS": records}),
            );
        }
        let line = |value: &dyn Fn(&Chosen<'_, T>) -> String| {
            chosen
                .iter()
                .map(|it| cell(&value(it), it.width, it.is_right))
                .collect::<Vec<_>>()
                .join(delimiter)
        };
        let heading = (!self.noheader && !rows.is_empty()).then(|| line(&|it| it.heading.into()));
        let filled = |value: String| if value.is_empty() { "-".into() } else { value };
        // A space is the usual delimiter, and LSF's own fields have spaces in them.
        let delimiters = Delimiters::one(delimiter.trim());
        let row_line = |row| line(&|it| filled(delimiters.field(it.heading, it.column.1(row))));
        output::say_as_is(heading.into_iter().chain(rows.iter().map(row_line)))
    }
}

fn record<T>(row: &T, chosen: &[Chosen<'_, T>]) -> Value {
    // PSI/J asks for these two together, and stops polling if either has a value.
    let has_kill_reason = chosen.iter().any(|it| it.heading == "KILL_REASON");
    let field = |it: &Chosen<'_, T>| {
        let is_withheld = has_kill_reason && it.heading == "EXIT_REASON";
        let value = Some(it.column.1(row)).filter(|value| value != "-" && !is_withheld);
        (it.heading.to_owned(), value.unwrap_or_default().into())
    };
    chosen.iter().map(field).collect::<Map<_, _>>().into()
}
