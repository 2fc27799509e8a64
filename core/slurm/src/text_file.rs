//! This module reads Slurm's text files: a slurm.conf or a dump of accounts.

use anyhow::{Context, Result, anyhow};
use capstan_model::text::{self, Place};

/// Reads a text file, whatever byte order mark and line ends an editor gave it.
pub(crate) fn read_text(path: &std::path::Path) -> Result<String> {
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
