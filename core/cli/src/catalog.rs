//! This module has the catalog of full declarations, which `help` builds and the generating
//! commands read.

use clap::{Command, builder::StyledStr};

/// The full declarations of all commands.
pub(crate) struct Catalog {
    pub(crate) capstan: Command,
    /// A command whose subcommands are the tools.
    pub(crate) tools: Command,
}

impl Catalog {
    /// Returns every command that has a name on the PATH.
    pub(crate) fn commands(&self) -> Vec<Command> {
        std::iter::once(&self.capstan).chain(self.tools.get_subcommands()).cloned().collect()
    }

    /// Returns the visible subcommands that belong to a command. The tools that can follow
    /// `capstan` are commands in their own right, and are left out.
    pub(crate) fn subcommands<'a>(
        &'a self,
        command: &'a Command,
    ) -> impl Iterator<Item = &'a Command> {
        command.get_subcommands().filter(|inner| {
            let is_tool = command.get_name() == "capstan"
                && self.tools.find_subcommand(inner.get_name()).is_some();
            !is_tool && !inner.is_hide_set() && inner.get_name() != "help"
        })
    }
}

/// Returns a piece of help as plain text, which is empty if the piece is missing.
pub(crate) fn text(styled: Option<&StyledStr>) -> String {
    styled.map(StyledStr::to_string).unwrap_or_default()
}
