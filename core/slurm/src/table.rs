//! This module prints the fixed-width and parsable tables of `sacctmgr`, `sprio` and `sshare`, and
//! has the layout options that `sacct` shares.

use anyhow::Result;
use capstan_cli_kit::{delimited::Delimiters, output};
use clap::Args;

/// The options that choose how a table looks.
#[derive(Args, Default)]
pub(crate) struct TableLayout {
    /// Leave out the heading
    #[arg(short, long)]
    pub(super) noheader: bool,
    /// End each field with |
    #[arg(short, long)]
    pub(super) parsable: bool,
    /// Put | between fields
    #[arg(short = 'P', long)]
    pub(super) parsable2: bool,
}

impl TableLayout {
    /// Returns the delimiter to escape in free text, which only a parsable table has.
    pub(super) fn delimiters(&self, delimiter: &str) -> Delimiters {
        Delimiters::one(if self.parsable || self.parsable2 { delimiter } else { "" })
    }

    /// Prints a table. A column is as wide as its widest cell and at least 10 wide, and is aligned
    /// to the right unless `left` is its index.
    pub(super) fn print(
        &self,
        headings: &[String],
        rows: impl IntoIterator<Item = Vec<String>> + Clone,
        left: Option<usize>,
        has_rule: bool,
    ) -> Result<u8> {
        let heading = (!self.noheader).then(|| headings.to_vec());
        if self.parsable || self.parsable2 {
            let end = if self.parsable2 { "" } else { "|" };
            let delimiters = self.delimiters("|");
            let line = |cells: Vec<String>| {
                let named = headings.iter().zip(cells);
                let fields = named.map(|(heading, cell)| delimiters.field(heading, cell));
                fields.collect::<Vec<_>>().join("|") + end
            };
            return output::print_lines(heading.into_iter().chain(rows).map(line)).map(|()| 0);
        }
        let mut widths = vec![10; headings.len()];
        for cells in rows.clone().into_iter().chain([headings.to_vec()]) {
            for (width, cell) in widths.iter_mut().zip(cells) {
                *width = cell.chars().count().max(*width);
            }
        }
        let rule = (has_rule && !self.noheader)
            .then(|| widths.iter().map(|width| "-".repeat(*width)).collect());
        let set = |(nth, (cell, width)): (usize, (&String, &usize))| {
            if left == Some(nth) { format!("{cell:<width$}") } else { format!("{cell:>width$}") }
        };
        let line = |cells: Vec<String>| {
            cells.iter().zip(&widths).enumerate().map(set).collect::<Vec<_>>().join(" ")
        };
        output::print_lines(heading.into_iter().chain(rule).chain(rows).map(line)).map(|()| 0)
    }
}
