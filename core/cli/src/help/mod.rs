//! This module builds the full declarations of the commands, from which help, man pages and
//! completions are made.
//!
//! A command line is parsed by the bare declarations in `registry`. The full declarations add
//! examples and the options of the tables, and are built only to be shown.

mod completions;
mod examples;
mod links;
mod man;
mod tables;

use clap::{Command, CommandFactory, Subcommand, builder::StyledStr};

pub(crate) use completions::Completions;
pub(crate) use links::Links;
pub(crate) use man::Man;

use tables::declaration;

use crate::{
    Capstan,
    slurm::{SALLOC, SBATCH, SRUN},
    submit::options::{BMOD, BSUB, CMOD, CSUB},
    tools::{Dialect, Tool},
};

const ENVIRONMENT: &str = "Environment:
  CB_ENVDIR    The cluster's directory [default: ~/.local/state/capstan]
  CB_PATIENCE  How long to wait for a controller that is away [default: 60s]";

/// Corrections to help text that several commands share. Each row has the commands that the text
/// does not suit, the shared words, and their replacement.
#[rustfmt::skip]
const REWORDED: &[(&str, &str, &str)] = &[
    ("bjobs bhist bqueues bhosts", ". The b commands spell this", "; also spelt"),
    ("cqueues bqueues", "jobid stat job_name:20", "queue_name:20 njobs"),
    ("chosts bhosts", "jobid stat job_name:20", "host_name:20 status"),
    ("cinfo", "jobid stat job_name:20", "resource_name:20 type"),
    ("blaunch", "a shell line, or a program and its arguments", "the words of a shell line"),
    ("claunch", " blaunch joins its words into a line for the shell, and with no host runs that once for each of the job's slots.", ""),
];

/// The option that chooses the dialects to make links, man pages or completions for.
#[derive(clap::Args)]
struct Dialects {
    /// Whose commands: the c commands, LSF's b and ls commands, or Slurm's s commands
    #[arg(long = "dialect", value_name = "NAMES", value_delimiter = ',', default_value = "native")]
    chosen: Vec<Dialect>,
}

impl Dialects {
    /// Returns the commands of the chosen dialects. `capstan` itself counts as native.
    fn commands(&self, catalog: &Catalog) -> impl Iterator<Item = Command> + use<> {
        let mut commands = catalog.commands();
        commands.retain(|command| self.chosen.contains(&Dialect::of(command.get_name())));
        commands.into_iter()
    }
}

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

/// Builds the full declarations of all commands.
pub(crate) fn catalog() -> Catalog {
    Catalog { capstan: capstan(), tools: tools() }
}

/// Returns the full declaration of `capstan`. Its help describes the native tools, and only names
/// the LSF and Slurm tools.
pub(crate) fn capstan() -> Command {
    let named = |(heading, dialect)| {
        let names = Tool::names().into_iter().filter(|name| Dialect::of(name) == dialect);
        format!("{heading}:\n  {}", wrap(&names.collect::<Vec<_>>().join(" "), 2, 78))
    };
    let dialects = [("LSF's commands", Dialect::Lsf), ("Slurm's commands", Dialect::Slurm)];
    let capstan = Capstan::command().mut_subcommands(|command| {
        let name = command.get_name().to_owned();
        let is_foreign = Tool::has_subcommand(&name) && Dialect::of(&name) != Dialect::Native;
        if is_foreign { command.hide(true) } else { command }
    });
    with_examples(capstan.after_help(dialects.map(named).join("\n\n")), "capstan")
}

/// Returns the full declarations of all tools, including those whose options are in tables.
pub(crate) fn tools() -> Command {
    let mut tabled = [&CSUB, &CMOD, &BSUB, &BMOD].map(declaration).to_vec();
    tabled.extend([&SBATCH, &SRUN, &SALLOC].map(declaration));
    Tool::all().mut_subcommands(|declared| {
        let name = declared.get_name().to_owned();
        let tool = match tabled.iter().find(|tool| tool.get_name() == name) {
            Some(tool) => tool.clone(),
            None => reworded(declared, &name),
        };
        let tool = with_examples(tool, &name);
        let after = format!("{}\n\n{ENVIRONMENT}", text(tool.get_after_help()));
        tool.after_help(after)
    })
}

/// Returns the text that follows the options in a tool's help.
pub(crate) fn footer(name: &str) -> String {
    text(tools().find_subcommand(name).and_then(Command::get_after_help))
}

/// Returns a piece of help as plain text, which is empty if the piece is missing.
fn text(styled: Option<&StyledStr>) -> String {
    styled.map(StyledStr::to_string).unwrap_or_default()
}

/// Adds examples to a command and its subcommands. `path` is the words that call the command.
fn with_examples(command: Command, path: &str) -> Command {
    let own = command.get_after_help().map(StyledStr::to_string);
    let examples = examples::of(path).map(|lines| {
        lines.lines().fold(String::from("Examples:"), |all, line| format!("{all}\n  {line}"))
    });
    let sections: Vec<_> = own.into_iter().chain(examples).collect();
    command.after_help(sections.join("\n\n")).mut_subcommands(|inner| {
        let path = format!("{path} {}", inner.get_name());
        with_examples(inner, &path)
    })
}

/// Rewords a declaration that several tools share, so that it suits the tool called `name`.
fn reworded(mut command: Command, name: &str) -> Command {
    let reword = |styled: Option<&StyledStr>| {
        let own = REWORDED.iter().filter(|(tools, ..)| tools.split(' ').any(|tool| tool == name));
        let said = own.fold(styled?.to_string(), |said, (_, old, new)| said.replace(old, new));
        Some(StyledStr::from(if Dialect::of(name) == Dialect::Lsf { as_lsf(&said) } else { said }))
    };
    let long_about = reword(command.get_long_about());
    if let Some(about) = reword(command.get_about()) {
        command = command.about(about);
    }
    if let Some(long_about) = long_about {
        command = command.long_about(long_about);
    }
    command.mut_subcommands(|inner| reworded(inner, name)).mut_args(|mut arg| {
        if let Some(help) = reword(arg.get_help()) {
            arg = arg.help(help);
        }
        if let Some(long_help) = reword(arg.get_long_help()) {
            arg = arg.long_help(long_help);
        }
        arg
    })
}

/// Replaces the name of each native command in a text with its LSF name, if it has one.
fn as_lsf(text: &str) -> String {
    let twin = |word: &str| match word {
        "cview" => Some("bpeek".into()),
        "csadmin" => Some("badmin".into()),
        _ => Some(format!("b{}", word.strip_prefix('c')?)).filter(|it| Tool::has_subcommand(it)),
    };
    let is_gap = |c: char| !c.is_ascii_alphanumeric();
    let piece = |piece: &str| {
        let (word, gap) = piece.split_at(piece.find(is_gap).unwrap_or(piece.len()));
        twin(word).unwrap_or(word.into()) + gap
    };
    text.split_inclusive(is_gap).map(piece).collect()
}

/// Breaks text that starts at the column `indent` into lines that end by `width`.
pub(crate) fn wrap(text: &str, indent: usize, width: usize) -> String {
    let mut lines = Vec::<String>::new();
    for word in text.split(' ') {
        match lines.last_mut().filter(|line| indent + line.len() + 1 + word.len() <= width) {
            Some(line) => *line += &format!(" {word}"),
            None => lines.push(word.into()),
        }
    }
    lines.join(&format!("\n{:indent$}", ""))
}

#[cfg(test)]
mod tests;
