//! This module reads the files of hosts that `claunch -u` and `--nodelist` take.

use std::{fs, path::Path};

use anyhow::{Context, Result};

/// Reads a file that lists hosts.
pub fn read_host_file(path: &Path) -> Result<String> {
    let read = || anyhow::Ok(capstan_model::text::decode(&fs::read(path)?)?);
    read().with_context(|| format!("cannot read {}", path.display()))
}
