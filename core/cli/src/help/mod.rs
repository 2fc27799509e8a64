//! This module builds the full declarations of the commands, from which help, man pages and
//! completions are made.
//!
//! A command line is parsed by the bare declarations in `registry`. The full declarations add
//! examples and the options of the tables, and are built only to be shown.

mod examples;
mod lsf_names;
#[cfg(test)]
mod manual;
#[cfg(test)]
mod tests;

use capstan_cli_kit::{options::declaration::declaration, output::wrap};
use capstan_slurm::{SALLOC, SBATCH, SRUN};
use clap::{Command, CommandFactory, Subcommand, builder::StyledStr};

use crate::{
    catalog::{Catalog, text},
    commands::submit::options::{BMOD, BSUB, CMOD, CSUB},
    dialect::Dialect,
    registry::{Capstan, Tool},
};
use lsf_names::as_lsf;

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
