//! This module has the `--dialect` option that the generating commands share.

use clap::Command;

use crate::{catalog::Catalog, dialect::Dialect};

/// The option that chooses the dialects to make links, man pages or completions for.
#[derive(clap::Args)]
pub(super) struct Dialects {
    /// Whose commands: the c commands, LSF's b and ls commands, or Slurm's s commands
    #[arg(long = "dialect", value_name = "NAMES", value_delimiter = ',', default_value = "native")]
    chosen: Vec<Dialect>,
}

impl Dialects {
    /// Returns the commands of the chosen dialects. `capstan` itself counts as native.
    pub(super) fn commands(&self, catalog: &Catalog) -> impl Iterator<Item = Command> + use<> {
        let mut commands = catalog.commands();
        commands.retain(|command| self.chosen.contains(&Dialect::of(command.get_name())));
        commands.into_iter()
    }
}
