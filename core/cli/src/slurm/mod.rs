//! This crate has Slurm's commands, and the import of a slurm.conf. It reaches a cluster only
//! through the API, and must not depend on the server, the store or the sandbox.
//!
//! To add a column to a listing, add a row to `FIELDS` in `squeue`, `sinfo` or `sacct/fields`.

mod choice;
mod dump;
mod format;
mod import;
mod job;
mod load;
mod node;
mod sacct;
mod sacctmgr;
mod scancel;
mod scontrol;
mod shares;
mod sinfo;
mod squeue;
mod srun;
mod submit;
mod time;

use anyhow::{Context, Result, anyhow};
use capstan_model::text::{self, Place};
use clap::Args;

pub(crate) use import::Import;
pub(crate) use load::{fetch_accounts, read_accounts};
pub(crate) use sacct::Sacct;
pub(crate) use sacctmgr::Sacctmgr;
pub(crate) use scancel::Scancel;
pub(crate) use scontrol::Scontrol;
pub(crate) use shares::{Sprio, Sshare};
pub(crate) use sinfo::Sinfo;
pub(crate) use squeue::Squeue;
pub(crate) use srun::srun;

pub(crate) use submit::{SALLOC, SBATCH, SRUN};
pub(crate) use submit::{salloc, sbatch};

use crate::{delimited::Delimiters, output};

/// The release of Slurm that these commands follow. Launchers read it to choose their options.
pub(crate) const RELEASE: &str = "22.05.8";
/// The exit status of a Slurm command that failed.
pub(crate) const FAILED: u8 = 1;

/// The options that choose how a table looks.
#[derive(Args, Default)]
struct TableLayout {
    /// Leave out the heading
    #[arg(short, long)]
    noheader: bool,
    /// End each field with |
    #[arg(short, long)]
    parsable: bool,
    /// Put | between fields
    #[arg(short = 'P', long)]
    parsable2: bool,
}

impl TableLayout {
    /// Returns the delimiter to escape in free text, which only a parsable table has.
    fn delimiters(&self, delimiter: &str) -> Delimiters {
        Delimiters::one(if self.parsable || self.parsable2 { delimiter } else { "" })
    }

    /// Prints a table. A column is as wide as its widest cell and at least 10 wide, and is aligned
    /// to the right unless `left` is its index.
    fn print(
        &self,
        headings: &[String],
        rows: Vec<Vec<String>>,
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
        let width = |nth: usize| {
            let cells = rows.iter().map(|row| &row[nth]).chain([&headings[nth]]);
            cells.map(|cell| cell.chars().count()).fold(10, usize::max)
        };
        let widths: Vec<_> = (0..headings.len()).map(width).collect();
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

/// Reads a text file, whatever byte order mark and line ends an editor gave it.
fn read_text(path: &std::path::Path) -> Result<String> {
    let unreadable = || format!("cannot read {}", path.display());
    anyhow::ensure!(
        std::fs::metadata(path).with_context(unreadable)?.is_file(),
        "{} is not a regular file",
        path.display()
    );
    let bytes = std::fs::read(path).with_context(unreadable)?;
    let text = text::decode(&bytes)
        .map_err(|why| anyhow!("{}: {why}", Place::file(path.display()).at(why.line)))?;
    Ok(text.replace('\u{a0}', " "))
}
