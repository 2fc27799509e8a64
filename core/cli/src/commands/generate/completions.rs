//! This module implements `capstan completions`.

use std::{fs, path::PathBuf};

use anyhow::{Context, Result};
use capstan_cli_kit::{options::declaration, output};
use clap::Command;
use clap_complete::{Generator, Shell};

use super::dialects::Dialects;
use crate::catalog::Catalog;

/// The generated bash script is patched to offer no options before anything is typed, so that bash
/// falls back to file names.
const BASH_OFFER: &str = r#"compgen -W "${opts}" --"#;

const BASH_OFFER_NO_OPTIONS: &str =
    r#"compgen -W "${opts}" -X "$([ -n "${cur}" ] || echo '-*')" --"#;

/// Print a shell's completions of the commands and their options
#[derive(clap::Args)]
pub(crate) struct Completions {
    /// The shell
    shell: SupportedShell,
    /// Write a file for each command here instead
    #[arg(long, value_name = "DIR")]
    into: Option<PathBuf>,
    #[command(flatten)]
    dialects: Dialects,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum SupportedShell {
    Bash,
    Zsh,
    Fish,
}

/// Declares `capstan` with every tool as a subcommand. Any tool can follow `capstan`, though its
/// help does not list them all.
fn with_tools(catalog: &Catalog, capstan: &Command) -> Command {
    Command::new("capstan")
        .version(env!("CARGO_PKG_VERSION"))
        .disable_help_subcommand(true)
        .subcommands(catalog.subcommands(capstan).chain(catalog.tools.get_subcommands()).cloned())
}

impl Completions {
    pub(crate) fn run(self, catalog: &Catalog) -> Result<u8> {
        let shell = match self.shell {
            SupportedShell::Bash => Shell::Bash,
            SupportedShell::Zsh => Shell::Zsh,
            SupportedShell::Fish => Shell::Fish,
        };
        for command in self.dialects.commands(catalog) {
            let name = command.get_name().to_owned();
            let mut script = Vec::new();
            let mut command =
                if name == "capstan" { with_tools(catalog, &command) } else { command };
            clap_complete::generate(shell, &mut command, &name, &mut script);
            let script =
                declaration::with_one_dash(&script).replace(BASH_OFFER, BASH_OFFER_NO_OPTIONS);
            match &self.into {
                Some(dir) => {
                    let file = if shell == Shell::Bash { name } else { shell.file_name(&name) };
                    fs::create_dir_all(dir)
                        .and_then(|()| fs::write(dir.join(file), script))
                        .with_context(|| format!("cannot write in {}", dir.display()))?
                }
                None => output::print_raw_lines([script])?,
            }
        }
        Ok(0)
    }
}
