//! This module implements `capstan links`.

use std::{fs, os::unix::fs::symlink, path::PathBuf};

use anyhow::{Context, Result, ensure};

use super::dialects::Dialects;
use crate::catalog::Catalog;

const EXECUTABLE: &str = "capstan";

/// Put a link for each command in a directory, so that `csub` does for `capstan csub`
///
/// It replaces only links to a capstan. If anything else has one of the names, it changes nothing.
#[derive(clap::Args)]
pub(crate) struct Links {
    /// Where to: a directory on the PATH
    dir: PathBuf,
    #[command(flatten)]
    dialects: Dialects,
}

impl Links {
    pub(crate) fn run(self, catalog: &Catalog) -> Result<u8> {
        let dir = &self.dir;
        let own = std::env::current_exe()?;
        let is_beside = fs::canonicalize(dir.join(EXECUTABLE)).is_ok_and(|found| found == own);
        let target = if is_beside { EXECUTABLE.into() } else { own };
        let names = self.dialects.commands(catalog).map(|command| command.get_name().to_owned());
        let names: Vec<_> = names.filter(|name| name != EXECUTABLE).collect();
        let is_anothers = |name: &&str| {
            let is_ours = fs::read_link(dir.join(name))
                .is_ok_and(|to| to == target || to.ends_with(EXECUTABLE));
            !is_ours && dir.join(name).symlink_metadata().is_ok()
        };
        let taken: Vec<_> = names.iter().map(String::as_str).filter(is_anothers).collect();
        ensure!(
            taken.is_empty(),
            "{} has another program's {}; give another directory, or leave out that dialect",
            dir.display(),
            taken.join(", ")
        );
        let make_links = || {
            fs::create_dir_all(dir)?;
            for name in &names {
                _ = fs::remove_file(dir.join(name));
                symlink(&target, dir.join(name))?;
            }
            std::io::Result::Ok(0)
        };
        make_links().with_context(|| format!("cannot make links in {}", dir.display()))
    }
}
